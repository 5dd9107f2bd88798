/* Scans three tokens, then one more with the state carried over.  */

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <seqmix.h>

#define VIEW(data, rank, ...)                                                 \
  seqmix_host_tensor (data, SEQMIX_F32, rank, (int64_t[]){ __VA_ARGS__ })

static seqmix_context *context;

static void
check (seqmix_status status)
{
  if (status == SEQMIX_OK)
    return;
  fprintf (stderr, "%s\n", seqmix_last_error (context));
  exit (EXIT_FAILURE);
}

int
main (void)
{
  check (seqmix_context_create ("auto", &context));

  /* A step size of 1, and a state that halves at each token.  */
  float raw_step = logf (expm1f (1)), a_log = logf (logf (2));
  float dt[] = { raw_step, raw_step, raw_step }, ones[] = { 1, 1, 1 };
  float x[] = { 8, 0, 4 }, y[3] = { 0 }, state = 0;

  seqmix_mamba2_scan_args args;
  seqmix_mamba2_scan_init (&args, sizeof args);
  args.x = VIEW (x, 4, 1, 3, 1, 1); /* [B,T,H,P] */
  args.y = VIEW (y, 4, 1, 3, 1, 1);
  args.dt = VIEW (dt, 3, 1, 3, 1);
  args.a_log = VIEW (&a_log, 1, 1);
  args.b = args.c = VIEW (ones, 4, 1, 3, 1, 1);
  args.state_in = args.state_out = VIEW (&state, 4, 1, 1, 1, 1);
  check (seqmix_mamba2_scan (context, &args));
  printf ("y = %.2f %.2f %.2f\n", y[0], y[1], y[2]);

  /* A decoding step is the same call with one token.  */
  x[0] = 2;
  args.x = seqmix_slice (&args.x, 1, 0, 1);
  args.y = seqmix_slice (&args.y, 1, 0, 1);
  args.dt = seqmix_slice (&args.dt, 1, 0, 1);
  args.b = args.c = seqmix_slice (&args.b, 1, 0, 1);
  check (seqmix_mamba2_scan (context, &args));
  printf ("then %.2f\n", y[0]);

  seqmix_context_destroy (context);
  return EXIT_SUCCESS;
}
