/* 16-bit scans at the sizes that reach tensor cores, against the oracle.
   A failure's seed, as SEQMIX_TEST_SEED, repeats it on the same device.  */

#include "trials.h"

/* Each draws the sizes other than a head's, for about TOKENS tokens of one
   head in all.  */
typedef void draw_sizes (struct trial_random *random, struct smx_sizes *sizes,
                         int64_t tokens);

static void
short_sizes (struct trial_random *random, struct smx_sizes *sizes,
             int64_t tokens)
{
  static const int64_t edges[]
      = { 1, 2, 15, 17, 63, 64, 65, 127, 128, 129, 255, 256, 257 };
  sizes->G = trial_integer (random, 1, 3);
  sizes->H = sizes->G * trial_integer (random, 1, 4);
  sizes->B = trial_chance (random, 0.6) ? 1 : 2;
  sizes->T = trial_chance (random, 0.5)
                 ? edges[trial_integer (random, 0, SMX_COUNT_OF (edges) - 1)]
                 : trial_integer (random, 2, tokens / (sizes->B * sizes->H));
}

static void
long_sizes (struct trial_random *random, struct smx_sizes *sizes,
            int64_t tokens)
{
  sizes->B = 1;
  sizes->H = trial_integer (random, 1, 4);
  sizes->G = trial_chance (random, 0.7) ? 1 : sizes->H;
  sizes->T = trial_integer (random, tokens / 8, tokens / sizes->H);
  if (trial_chance (random, 0.3))
    sizes->T = smx_round_up (sizes->T, 256);
}

static void
wide_sizes (struct trial_random *random, struct smx_sizes *sizes,
            int64_t tokens)
{
  sizes->G = (int64_t)1 << trial_integer (random, 0, 3);
  sizes->H = 8 * trial_integer (random, 3, 8);
  sizes->B = smx_ceil_div (trial_integer (random, 140, 300), sizes->H);
  int64_t most = smx_max (tokens / (sizes->B * sizes->H), 2);
  sizes->T = trial_integer (random, most / 2, most);
}

static const struct family
{
  const char *name;
  draw_sizes *draw;
  /* On a CPU, and on a GPU.  The tokens are for P = N = 64.  */
  int cases[2];
  int64_t tokens[2];
} families[] = {
  { "short sequences", short_sizes, { 6, 48 }, { 800, 2400 } },
  { "long sequences of few heads", long_sizes, { 2, 9 }, { 4000, 20000 } },
  { "hundreds of heads", wide_sizes, { 1, 3 }, { 4000, 60000 } },
};

/* Half of the problems keep to layouts that vector loads can use.  */
static void
align (struct trial_choice *choices)
{
  for (int row = 0; row < SMX_MAX_TENSORS; row++)
    if (choices[row].layout != TRIAL_DENSE)
      choices[row].layout = TRIAL_PADDED;
}

/* Two in three have the sizes of real models.  */
static struct smx_sizes
draw_head (struct trial_random *random, uint64_t seed)
{
  struct smx_sizes sizes
      = { .P = 64 << (seed & 1), .N = 64 << (seed >> 1 & 1) };
  if (seed % 3 == 0)
    {
      sizes.P = 16 * trial_integer (random, 1, 16);
      sizes.N = 16 * trial_integer (random, 1, 8);
    }
  sizes.R = trial_chance (random, 0.5)
                ? sizes.N / 4 * trial_integer (random, 1, 2)
                : trial_integer (random, 0, sizes.N / 2);
  return sizes;
}

static struct trial_problem
draw_problem (const struct smx_operator *op, const struct family *family,
              bool is_gpu, uint64_t seed)
{
  struct trial_random random = { seed };
  struct smx_sizes sizes = draw_head (&random, seed);
  int64_t area = smx_min (smx_max (sizes.P * sizes.N, 4096), 16384);
  if (op->id == SMX_MIMO_SCAN)
    {
      sizes.M = trial_integer (&random, 1, 4);
      area *= sizes.M;
    }
  family->draw (&random, &sizes, family->tokens[is_gpu] * 4096 / area);
  sizes.K = sizes.N;
  sizes.V = sizes.P;
  seqmix_dtype dtype = trial_chance (&random, 0.6) ? SEQMIX_BF16 : SEQMIX_F16;
  struct trial_problem problem = trial_plain_problem (op, dtype, sizes);
  problem.seed = seed;
  trial_randomize (&problem);
  if (trial_chance (&random, 0.5))
    {
      align (problem.tensors);
      align (problem.gradients);
    }
  return problem;
}

/* On 132 multiprocessors, backward takes two slabs, a sequence is cut between
   them, and some chunks are shared among blocks.  */
static void
test_crowd (seqmix_context *context, const seqmix_device_info *device,
            const struct smx_operator *op)
{
  static const int64_t offsets[]
      = { 0, 1, 601, 601, 671, 674, 1774, 1838, 2288, 2418 };
  struct trial_problem problem = full_problem (
      op, SEQMIX_BF16,
      (struct smx_sizes){ .H = 48, .G = 8, .P = 16, .N = 16, .R = 4, .M = 2 });
  pack_problem (&problem, offsets, SMX_COUNT_OF (offsets) - 1);
  struct tally tally = { 0 };
  check_problem (&tally, context, &problem);
  report_tally (&tally, device, "%s: mixed lengths that fill a GPU", op->name);
}

static void
test_operator (seqmix_context *context, const seqmix_device_info *device,
               const struct smx_operator *op)
{
  bool is_gpu = device->is_gpu && !is_slow (device);
  for (size_t i = 0; i < SMX_COUNT_OF (families); i++)
    {
      int cases = families[i].cases[is_gpu];
      /* The delta rule's oracle is slower, and its kernels take longer to
         compile.  */
      if (has_delta_rule (op))
        cases = is_slow (device) ? 1 : (cases + 1) / 2;
      struct seeds seeds
          = sweep_seeds (is_slow (device) ? (cases + 1) / 2 : cases);
      struct tally tally = { 0 };
      for (uint64_t seed = seeds.first; seed < seeds.end; seed++)
        {
          struct trial_problem problem
              = draw_problem (op, &families[i], is_gpu, seed);
          check_problem (&tally, context, &problem);
        }
      report_tally (&tally, device, "%s: %s", op->name, families[i].name);
    }
  if (device->is_gpu && !has_delta_rule (op))
    test_crowd (context, device, op);
}

/* check_problem fails if such a head does not reach tensor cores.  */
static void
test_every_head (seqmix_context *context, const seqmix_device_info *device,
                 const struct smx_operator *op)
{
  struct tally tally = { 0 };
  struct smx_sizes sizes = { .B = 1, .T = 19, .H = 3, .G = 1, .M = 2 };
  for (sizes.P = 16; sizes.P <= 128; sizes.P += 16)
    for (sizes.N = 16; sizes.N <= 128; sizes.N += 16)
      {
        sizes.K = sizes.N;
        sizes.V = sizes.P;
        sizes.R = sizes.N / 4;
        struct trial_problem problem
            = trial_plain_problem (op, SEQMIX_BF16, sizes);
        trial_include (&problem, op->id == SMX_KDN_SCAN     ? "precision"
                                 : op->id == SMX_DELTA_SCAN ? "beta"
                                                            : "d");
        trial_include_gradients (&problem);
        check_problem (&tally, context, &problem);
      }
  report_tally (&tally, device, "%s: every multiple of 16 up to 128",
                op->name);
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  if (!supports (device, SEQMIX_BF16))
    {
      tap_skip (device->name, "its 16-bit types need SEQMIX_TEST_FULL=1");
      return;
    }
  for (int id = 0; id < SMX_OPERATOR_COUNT; id++)
    if (is_scan (smx_operators[id]))
      {
        test_operator (context, device, smx_operators[id]);
        if (strncmp (device->name, "cuda", 4) == 0)
          test_every_head (context, device, smx_operators[id]);
      }
}

int
main (void)
{
  tap_each_device ("cpu,opencl,cuda", test_device);
  return tap_done ();
}
