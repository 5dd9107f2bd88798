/* Stores values under keys with the delta rule, and replaces one.  */

#include <stdio.h>
#include <stdlib.h>

#include <seqmix.h>

#define VIEW(data, rank, ...)                                                 \
  seqmix_host_tensor (data, SEQMIX_F32, rank, (int64_t[]){ __VA_ARGS__ })

int
main (void)
{
  enum
  {
    T = 4,
    K = 2
  };
  /* Every token asks for what is under the first key.  */
  float q[T][K] = { { 1, 0 }, { 1, 0 }, { 1, 0 }, { 1, 0 } };
  float k[T][K] = { { 1, 0 }, { 0, 1 }, { 1, 0 }, { 1, 0 } };
  float v[T] = { 3, 8, 5, 9 }, beta[T] = { 1, 1, 1, 0.5F };
  float log_decay[T] = { 0 }, y[T] = { 0 };

  seqmix_delta_scan_args args;
  seqmix_delta_scan_init (&args, sizeof args);
  args.q = VIEW (q, 4, 1, T, 1, K); /* [B,T,G,K] */
  args.k = VIEW (k, 4, 1, T, 1, K);
  args.v = VIEW (v, 4, 1, T, 1, 1); /* [B,T,H,V] */
  args.y = VIEW (y, 4, 1, T, 1, 1);
  args.log_decay = VIEW (log_decay, 3, 1, T, 1); /* [B,T,H] */
  args.beta = VIEW (beta, 3, 1, T, 1);
  args.scale = 1;

  seqmix_context *context;
  seqmix_status status = seqmix_context_create ("auto", &context);
  if (status == SEQMIX_OK)
    status = seqmix_delta_scan (context, &args);
  if (status == SEQMIX_OK)
    printf ("y = %.2f %.2f %.2f %.2f\n", y[0], y[1], y[2], y[3]);
  else
    fprintf (stderr, "%s\n", seqmix_last_error (context));
  seqmix_context_destroy (context);
  return status == SEQMIX_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
