/* The kernels' steps take one token.  A few tokens are so many of those.  A
   thread takes a block of the states through all of them, so that it stays in
   that core's cache.  */

#include "cpu/steps.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "backend/pieces.h"

/* Well within a second-level cache.  */
static const int64_t block_bytes = 128 << 10;

/* With more, one chunk is quicker.  */
static int64_t
most_tokens (const struct smx_operator *op)
{
  switch (op->id)
    {
    case SMX_MAMBA2_SCAN:
    case SMX_MAMBA3_SCAN:
      return SMX_MOST_STEP_TOKENS;
    case SMX_MIMO_SCAN:
    case SMX_DELTA_SCAN:
    case SMX_KDN_SCAN:
      return 4;
    case SMX_MAMBA1_SCAN:
      return 2;
    default:
      return 1;
    }
}

bool
smx_cpu_takes_step (struct smx_device *device, const struct smx_call *call)
{
  (void)device;
  return call->sizes.T <= most_tokens (call->op);
}

/* Every kernel finds its states through slot_of, and reads any type.  But
   between tokens a state must lie, unrounded, in its slot.  */
bool
smx_cpu_steps_in_place (struct smx_device *device, const struct smx_call *call,
                        bool has_snapshots)
{
  (void)device, (void)has_snapshots;
  for (size_t i = 0; call->sizes.T > 1 && i < call->op->tensor_count; i++)
    {
      const struct smx_tensor_spec *spec = &call->op->tensors[i];
      if (spec->role != SMX_STATE_OUT)
        continue;
      struct smx_call counted = *call;
      counted.scratch = smx_new_scratch (SEQMIX_HOST, SMX_TOO_MUCH);
      int needed = smx_take_for_row (&counted, spec).dtype;
      if (needed && smx_tensor_in (call->args, spec)->dtype != needed)
        return false;
    }
  return true;
}

/* A block is a run of sequences, or a run of one sequence's heads: some whole
   groups, or a part of one.  Mamba-1's channels count as heads.  */
struct blocks
{
  const struct smx_call *call;
  smx_cpu_operator *kernel;
  struct smx_cpu_device device; /* with one thread */
  char letter;                  /* of the heads */
  int64_t heads, group_heads;
  int64_t block_sequences, block_heads;
  int64_t period; /* the heads after which a block starts afresh */
};

static int64_t
sequence_bytes (const struct smx_call *call)
{
  struct smx_call one = *call;
  one.sizes.S = 1;
  one.scratch = smx_new_scratch (SEQMIX_HOST, SMX_TOO_MUCH);
  int64_t bytes = 0;
  for (size_t i = 0; i < call->op->tensor_count; i++)
    if (call->op->tensors[i].role == SMX_STATE_IN)
      {
        seqmix_tensor state = smx_take_for_row (&one, &call->op->tensors[i]);
        bytes += smx_present (&state) ? smx_bytes (&state) : 0;
      }
  return smx_max (bytes, 1);
}

static void
choose_blocks (struct blocks *blocks)
{
  struct smx_sizes sizes = blocks->call->sizes;
  int64_t bytes = sequence_bytes (blocks->call);
  blocks->letter = sizes.H > 0 ? 'H' : 'C';
  blocks->heads = *smx_size_of (&sizes, blocks->letter);
  blocks->group_heads = sizes.G > 0 ? blocks->heads / sizes.G : 1;
  blocks->block_sequences = smx_max (block_bytes / bytes, 1);
  int64_t fitting = smx_min (
      smx_ceil_div (block_bytes, smx_ceil_div (bytes, blocks->heads)),
      blocks->heads);
  blocks->block_heads = fitting < blocks->group_heads
                            ? fitting
                            : fitting - fitting % blocks->group_heads;
  blocks->period = smx_max (blocks->block_heads, blocks->group_heads);
}

static int64_t
blocks_in_period (const struct blocks *blocks)
{
  return smx_ceil_div (blocks->period, blocks->block_heads);
}

static int64_t
blocks_in_sequence (const struct blocks *blocks)
{
  return smx_ceil_div (blocks->heads, blocks->period)
         * blocks_in_period (blocks);
}

/* Keeps COUNT places from FIRST of every axis that has LETTER.  ARGS are
   CALL's.  */
static void
narrow (struct smx_call *call, struct smx_args *args, char letter,
        int64_t first, int64_t count)
{
  *smx_size_of (&call->sizes, letter) = count;
  for (size_t i = 0; i < call->op->tensor_count; i++)
    {
      const struct smx_tensor_spec *spec = &call->op->tensors[i];
      seqmix_tensor *tensor = smx_tensor_in (args, spec);
      if (!smx_present (tensor))
        continue;
      int rank;
      const char *letters = smx_shape_form (spec, 0, &rank);
      for (int form = 1; rank != tensor->rank; form++)
        letters = smx_shape_form (spec, form, &rank);
      const char *found = memchr (letters, letter, (size_t)rank);
      if (found)
        *tensor = smx_simplified (
            smx_slice (*tensor, (int)(found - letters), first, count));
    }
}

/* ARGS is room for its arguments.  */
static struct smx_call
block_at (const struct blocks *blocks, int64_t item, struct smx_args *args)
{
  struct smx_call block = *blocks->call;
  block.args = memcpy (args, block.args, block.op->args_size);
  int64_t s = item / blocks_in_sequence (blocks) * blocks->block_sequences;
  int64_t count = smx_min (blocks->block_sequences, block.sizes.S - s);
  narrow (&block, args, 'B', s, count);
  if (smx_present (&block.snapshots))
    block.snapshots = smx_slice (block.snapshots, 0, s, count);
  if (smx_present (&block.indices))
    block.indices = smx_slice (block.indices, 0, s, count);
  else
    narrow (&block, args, 'S', s, count);
  block.sizes.S = count;

  item %= blocks_in_sequence (blocks);
  int64_t start = item / blocks_in_period (blocks) * blocks->period;
  int64_t h = start + item % blocks_in_period (blocks) * blocks->block_heads;
  count = smx_min (blocks->block_heads,
                   smx_min (start + blocks->period, blocks->heads) - h);
  narrow (&block, args, blocks->letter, h, count);
  if (block.sizes.G > 0)
    narrow (&block, args, 'G', h / blocks->group_heads,
            smx_ceil_div (count, blocks->group_heads));
  return block;
}

/* Few snapshots are read soon, and stores that pass the cache by need not read
   their lines first.  False if it has done nothing.  */
static bool
stream (const seqmix_tensor *to, const seqmix_tensor *from)
{
#ifdef __SSE2__
  const size_t least_streamed_bytes = 16 << 10;
  __m128i *target = smx_data (to);
  const __m128i *source = smx_data (from);
  size_t bytes = (size_t)smx_bytes (to);
  if (bytes < least_streamed_bytes || !smx_is_dense (to)
      || ((uintptr_t)target | bytes) % sizeof *target)
    return false;
  for (size_t i = 0; i < bytes / sizeof *target; i++)
    _mm_stream_si128 (target + i, _mm_loadu_si128 (source + i));
  _mm_sfence ();
  return true;
#else
  (void)to, (void)from;
  return false;
#endif
}

static void
copy_slot (struct smx_device *device, const struct smx_call *call, int64_t to,
           int64_t from)
{
  for (size_t i = 0; i < call->op->tensor_count; i++)
    {
      const struct smx_tensor_spec *spec = &call->op->tensors[i];
      const seqmix_tensor *pool = smx_tensor_in (call->args, spec);
      if (spec->role != SMX_STATE_OUT || !smx_present (pool))
        continue;
      seqmix_tensor target = smx_slice (*pool, 0, to, 1);
      seqmix_tensor source = smx_slice (*pool, 0, from, 1);
      if (!stream (&target, &source))
        smx_cpu_copy (device, &target, &source, false);
    }
}

static void
take_snapshots (struct smx_device *device, const struct smx_call *call,
                int64_t t)
{
  for (int64_t s = 0; s < call->sizes.S; s++)
    {
      int64_t own = smx_index_at (&call->indices, s, 0);
      int64_t marked = smx_index_at (&call->snapshots, s, t);
      if (own != SEQMIX_SKIP && marked != SEQMIX_SKIP)
        copy_slot (device, call, marked, own);
    }
}

static void
run_tokens (struct smx_device *device, struct smx_call *call,
            smx_cpu_operator *kernel)
{
  const struct smx_operator *op = call->op;
  seqmix_tensor carried[SMX_MAX_TENSORS];
  for (size_t i = 0; i < op->tensor_count; i++)
    if (op->tensors[i].role == SMX_STATE_OUT)
      {
        carried[i] = *smx_tensor_in (call->args, &op->tensors[i]);
        if (!smx_present (&carried[i]) && call->sizes.T > 1)
          carried[i] = smx_take_for_row (call, &op->tensors[i]);
      }
  struct smx_scratch most = call->scratch;
  for (int64_t t = 0; t < call->sizes.T; t++)
    {
      struct smx_args args;
      struct smx_call token = smx_piece_of (call, t, 1, &args);
      for (size_t i = 0; i < op->tensor_count; i++)
        if (op->tensors[i].role == SMX_STATE_OUT)
          {
            *smx_tensor_in (&args, &op->tensors[i]) = carried[i];
            if (t > 0)
              *smx_tensor_in (&args, smx_other_side (&op->tensors[i]))
                  = carried[i];
          }
      kernel (device, &token);
      most = token.scratch.used > most.used ? token.scratch : most;
      if (smx_present (&call->snapshots) && !call->measuring)
        take_snapshots (device, call, t);
    }
  call->scratch = most;
}

static void
run_block (const struct blocks *blocks, int64_t item, bool measuring,
           struct smx_scratch *scratch)
{
  struct smx_cpu_device device = blocks->device;
  struct smx_args args;
  struct smx_call block = block_at (blocks, item, &args);
  block.measuring = measuring;
  block.scratch = *scratch;
  run_tokens (&device.base, &block, blocks->kernel);
  *scratch = block.scratch;
}

/* No block is larger than the first.  */
static void
blocks_task (const void *data, int64_t first, int64_t end,
             struct smx_scratch *scratch)
{
  if (first == end)
    run_block (data, 0, true, scratch);
  for (int64_t item = first; item < end; item++)
    {
      struct smx_scratch own = *scratch;
      run_block (data, item, false, &own);
    }
}

void
smx_cpu_run_tokens (const struct smx_device *device, struct smx_call *call,
                    smx_cpu_operator *kernel)
{
  struct blocks blocks = { .call = call,
                           .kernel = kernel,
                           .device = *(const struct smx_cpu_device *)device };
  blocks.device.base.options.threads = 1;
  choose_blocks (&blocks);
  const struct smx_sizes *sizes = &call->sizes;
  struct smx_loop loop = smx_plan_loop (
      device,
      smx_ceil_div (sizes->S, blocks.block_sequences)
          * blocks_in_sequence (&blocks),
      (double)(sizes->S * sizes->T) * (double)sequence_bytes (call)
          / sizeof (float) * SMX_ELEMENT_WORK / 2);
  call->path = "step";
  smx_take_loop_scratch (&loop, call, blocks_task, &blocks);
  if (!call->measuring)
    smx_parallel_for (&loop, blocks_task, &blocks);
}
