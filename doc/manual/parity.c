/* Tracks the parity of a string of bits in the phase of a Mamba-3 head.  */

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <seqmix.h>

#define VIEW(data, rank, ...)                                                 \
  seqmix_host_tensor (data, SEQMIX_F32, rank, (int64_t[]){ __VA_ARGS__ })

int
main (void)
{
  const char bits[] = "01101001";
  enum
  {
    T = sizeof bits - 1
  };

  /* Only the first token writes to the state, which then hardly fades.  */
  float x[T] = { 1 }, y[T] = { 0 }, dt[T], a[T], trap[T], angle[T];
  float b[T][2], c[T][2];
  for (int t = 0; t < T; t++)
    {
      dt[t] = logf (expm1f (2)); /* a step size of 2 */
      a[t] = -20;
      trap[t] = 20;
      angle[t] = bits[t] == '1' ? atanhf (0.5F) : 0; /* half a turn */
      b[t][0] = 0.5F, c[t][0] = 1;
      b[t][1] = c[t][1] = 0;
    }

  seqmix_mamba3_scan_args args;
  seqmix_mamba3_scan_init (&args, sizeof args);
  args.x = VIEW (x, 4, 1, T, 1, 1); /* [B,T,H,P] */
  args.y = VIEW (y, 4, 1, T, 1, 1);
  args.dt = VIEW (dt, 3, 1, T, 1);
  args.a = VIEW (a, 3, 1, T, 1);
  args.trap = VIEW (trap, 3, 1, T, 1);
  args.angle = VIEW (angle, 3, 1, T, 1); /* [B,T,R] */
  args.b = VIEW (b, 4, 1, T, 1, 2);      /* [B,T,G,N] */
  args.c = VIEW (c, 4, 1, T, 1, 2);

  seqmix_context *context;
  int failed = seqmix_context_create ("auto", &context) != SEQMIX_OK
               || seqmix_mamba3_scan (context, &args) != SEQMIX_OK;
  if (failed)
    fprintf (stderr, "%s\n", seqmix_last_error (context));
  else
    for (int t = 0; t < T; t++)
      printf ("%c:%+.2f%c", bits[t], y[t], t + 1 < T ? ' ' : '\n');
  seqmix_context_destroy (context);
  return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
