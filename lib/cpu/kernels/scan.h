/* What any chunked scan needs beside its arithmetic: a division of heads and
   time into items, sums over the heads of a group, and a walk back through
   time.  */

#ifndef SMX_CPU_SCAN_H
#define SMX_CPU_SCAN_H

#include "cpu/kernels/sums.h"

enum
{
  SPAN_CHUNKS = 32
};

/* An item is a crew: some heads of one group, through one segment of a
   sequence.  A sequence's segments are consecutive items.  */
struct crews
{
  int64_t group_heads, heads; /* in a group, and at most in a crew */
  int64_t in_group, count;
  int64_t chunk_length;
  int64_t segments, segment_chunks; /* at most, in a sequence and a segment */
};

struct crew
{
  int64_t item;
  int64_t s, group, index; /* the last counts within the group */
  int64_t first_head, heads;
  struct smx_sequence sequence;
  /* A short sequence has fewer segments, and leaves some items idle.  An
     empty one has one.  */
  int64_t segment, segments;
  int64_t first_chunk, chunks;
};

static int64_t
longest_sequence (const struct smx_call *call)
{
  int64_t longest = call->offsets ? 0 : call->sizes.T;
  for (int64_t s = 0; call->offsets && s < call->sizes.S; s++)
    longest = smx_max (longest, smx_sequence_of (call, s).length);
  return longest;
}

/* Segments cost a pass of their own to find the states between them, which
   pays only where there are very few crews.  */
static void
cut_into_segments (struct crews *crews, int64_t chunks)
{
  const int64_t few_crews = 4, enough_items = 16;
  int64_t wanted = crews->count <= few_crews ? enough_items / crews->count : 1;
  crews->segments = smx_max (smx_min (wanted, chunks / SPAN_CHUNKS), 1);
  crews->segment_chunks = smx_ceil_div (chunks, crews->segments);
  crews->count *= crews->segments;
}

/* Large crews share more work, and small ones occupy more threads.  */
static struct crews
crews_of (const struct smx_call *call, int64_t chunk_length)
{
  const struct smx_sizes *sizes = &call->sizes;
  const int64_t most_heads = 8, enough_crews = 8;
  struct crews crews
      = { .group_heads = sizes->H / sizes->G, .chunk_length = chunk_length };
  int64_t groups = sizes->S * sizes->G;
  int64_t wanted = smx_max (smx_ceil_div (crews.group_heads, most_heads),
                            smx_ceil_div (enough_crews, groups));
  crews.heads = smx_ceil_div (crews.group_heads, wanted);
  crews.in_group = smx_ceil_div (crews.group_heads, crews.heads);
  crews.count = groups * crews.in_group;
  cut_into_segments (&crews,
                     smx_ceil_div (longest_sequence (call), chunk_length));
  return crews;
}

static struct crew
crew_at (const struct smx_call *call, const struct crews *crews, int64_t item)
{
  int64_t whole = item / crews->segments;
  struct crew crew = { .item = item,
                       .s = whole / crews->in_group / call->sizes.G,
                       .group = whole / crews->in_group % call->sizes.G,
                       .index = whole % crews->in_group,
                       .segment = item % crews->segments };
  int64_t skipped = crew.index * crews->heads;
  crew.first_head = crew.group * crews->group_heads + skipped;
  crew.heads = smx_min (crews->heads, crews->group_heads - skipped);
  crew.sequence = smx_sequence_of (call, crew.s);
  int64_t chunks = smx_ceil_div (crew.sequence.length, crews->chunk_length);
  crew.segments = smx_max (smx_ceil_div (chunks, crews->segment_chunks), 1);
  crew.first_chunk = crew.segment * crews->segment_chunks;
  crew.chunks = smx_min (crews->segment_chunks, chunks - crew.first_chunk);
  return crew;
}

/* The gradient of a [B,T,G,N] tensor that a group's heads share.  If they
   form several crews, each writes a copy, and the copies are then summed.  */
struct shared_gradient
{
  const seqmix_tensor *total;
  seqmix_tensor copies; /* [B,T,G,crews,N], or absent */
};

static struct shared_gradient
take_shared_gradient (struct smx_call *call, int64_t crews,
                      const seqmix_tensor *total)
{
  struct shared_gradient shared = { .total = total };
  if (!smx_present (total) || crews == 1)
    return shared;
  const int64_t *size = total->shape;
  int64_t shape[] = { size[0], size[1], size[2], crews, size[3] };
  shared.copies = smx_take (&call->scratch, REAL_DTYPE, 5, shape);
  return shared;
}

/* Where CREW writes its tokens from START on.  */
static struct grid
shared_gradient_rows (const struct shared_gradient *shared,
                      const struct crew *crew, int64_t start)
{
  int64_t b = crew->sequence.batch;
  if (!smx_present (&shared->copies))
    return grid_of (shared->total, 1, 3, b, start, crew->group);
  struct grid rows = grid_of (&shared->copies, 1, 4, b, start, crew->group);
  rows.row = moved (rows.row, crew->index * shared->copies.strides[3]);
  return rows;
}

static void
shared_gradient_task (const void *data, int64_t first, int64_t end,
                      struct smx_scratch *scratch)
{
  (void)scratch;
  const struct shared_gradient *shared = data;
  const int64_t *shape = shared->copies.shape;
  for (int64_t token = first; token < end; token++)
    for (int64_t g = 0, b = token / shape[1], t = token % shape[1];
         g < shape[2]; g++)
      sum_rows (row_of (shared->total, 3, b, t, g),
                grid_of (&shared->copies, 3, 4, b, t, g), shape[3], shape[4],
                false);
}

static void
sum_shared_gradient (const struct smx_device *device,
                     const struct shared_gradient *shared)
{
  const seqmix_tensor *copies = &shared->copies;
  if (!smx_present (copies))
    return;
  struct smx_team team
      = smx_team_for (device, copies->shape[0] * copies->shape[1],
                      (double)smx_elements (copies) * SMX_ELEMENT_WORK);
  smx_team_run (&team, shared_gradient_task, shared);
}

/* Backward needs the state before each chunk, last first.  A first pass keeps
   one for each span of chunks, and those within a span are recomputed when
   its turn comes.  A state here is all that a crew carries, as one row.  */
struct rewind
{
  struct tile spans, chunks; /* the caller puts the first state in spans */
  /* Gives the state after a chunk.  TO may be FROM.  */
  void (*advance) (void *worker, int64_t chunk, real *to, real *from);
  /* Takes the gradients back through a chunk.  */
  void (*retreat) (void *worker, int64_t chunk, real *state);
};

static void
rewind_take (struct rewind *walk, struct smx_scratch *scratch,
             int64_t most_chunks, int64_t state_size)
{
  /* No memory holds a state of this size, and rounding it cannot overflow.  */
  state_size = smx_min (state_size, INT64_MAX / 2);
  walk->spans = take_tile (scratch, smx_ceil_div (most_chunks, SPAN_CHUNKS),
                           state_size);
  walk->chunks = take_tile (scratch, smx_min (most_chunks, SPAN_CHUNKS) - 1,
                            state_size);
}

/* The state before chunk I of SPAN.  */
static real *
rewind_state (const struct rewind *walk, int64_t span, int64_t i)
{
  return i == 0 ? at (walk->spans, span) : at (walk->chunks, i - 1);
}

static void
rewind_run (const struct rewind *walk, void *worker, int64_t chunks)
{
  int64_t spans = smx_ceil_div (chunks, SPAN_CHUNKS);
  for (int64_t span = 0; span < spans - 1; span++)
    for (int64_t i = 0; i < SPAN_CHUNKS; i++)
      walk->advance (worker, span * SPAN_CHUNKS + i,
                     at (walk->spans, span + 1),
                     at (walk->spans, span + (i > 0)));
  for (int64_t span = spans - 1; span >= 0; span--)
    {
      int64_t first = span * SPAN_CHUNKS;
      int64_t count = smx_min (SPAN_CHUNKS, chunks - first);
      for (int64_t i = 0; i < count - 1; i++)
        walk->advance (worker, first + i, rewind_state (walk, span, i + 1),
                       rewind_state (walk, span, i));
      for (int64_t i = count - 1; i >= 0; i--)
        walk->retreat (worker, first + i, rewind_state (walk, span, i));
    }
}

#endif
