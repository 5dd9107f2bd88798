/* What both Mambas do round the scalar-decay chunk, whose q, k and weights a
   `kind' fills in.  A crew's states stay in scratch from its first chunk to
   its last.

   Where pairs are turned, a state is held as seen from the current phase: q
   and k are turned only by what their chunk has gained so far, and the state
   is turned back by the whole gain when the chunk ends.  */

#ifndef SMX_CPU_MAMBA_WALK_H
#define SMX_CPU_MAMBA_WALK_H

#include "cpu/kernels/decay_chunk.h"
#include "cpu/kernels/scan.h"
#include "cpu/kernels/turns.h"

/* What the operators' arguments have in common.  */
struct mamba_tensors
{
  const seqmix_tensor *x, *dt, *dt_bias, *b, *c, *d, *z, *y;
  const seqmix_tensor *state_in, *state_out;
};

#define MAMBA_TENSORS(args)                                                   \
  ((struct mamba_tensors){ &(args)->x, &(args)->dt, &(args)->dt_bias,         \
                           &(args)->b, &(args)->c, &(args)->d, &(args)->z,    \
                           &(args)->y, &(args)->state_in,                     \
                           &(args)->state_out })

struct mamba_job
{
  const struct smx_call *call;
  struct mamba_tensors args;
  struct crews crews;
  /* Sequences of several segments are surveyed first.  That finds, for each
     item, its passages and the states that it would leave if it began at
     zero.  */
  bool surveying;
  struct tile passages, ends;
};

/* A passage is a row that says what a run of chunks does to a head's state. */
enum
{
  PASSAGE_DECAY = 0,
  PASSAGE_GAINS = LANE_COUNT
};

struct mamba_worker;

/* I numbers a head within its crew.  */
struct mamba_kind
{
  /* What the crew's heads share.  The state alone needs no q.  */
  void (*enter_chunk) (struct mamba_worker *worker, bool with_q);
  /* The rest of the chunk's inputs but x, and the gains.  */
  void (*enter_head) (struct mamba_worker *worker, int64_t h, bool with_q);
  /* Between the caller's state and the walk's, in place.  May be null.  */
  void (*enter_sequence) (struct mamba_worker *worker, int64_t i,
                          struct tile state);
  void (*leave_sequence) (struct mamba_worker *worker, int64_t i,
                          struct tile state);
};

struct mamba_worker
{
  const struct mamba_kind *kind;
  const struct mamba_job *job;
  struct mamba_tensors args;
  struct crew crew;
  int64_t R;
  int64_t start; /* the chunk's first token */
  struct decay_chunk chunk;
  struct upcoming upcoming;
  real *skip;           /* the head's d, [P] */
  real *gains;          /* its phase's, over the chunk, [R] */
  struct tile passages; /* of the chunks so far, for each head */
};

/* A d of rank 1 has a stride of 0 along P.  */
INLINE struct smx_row
mamba_skip (const seqmix_tensor *d, int64_t h)
{
  return row_of (d, 1, h, 0, 0);
}

/* The forward pass's work.  */
static double
mamba_work (const struct smx_sizes *sizes)
{
  return (double)sizes->B * (double)sizes->T * (double)sizes->H
         * (double)padded (sizes->P)
         * (4 * (double)sizes->N + 4 * SMX_ELEMENT_WORK);
}

static int64_t
mamba_surveyed_heads (const struct mamba_job *job)
{
  return job->surveying ? job->crews.count * job->crews.heads : 0;
}

/* Room for a state for each of those.  */
static struct tile
mamba_take_surveyed (struct smx_call *call, const struct mamba_job *job)
{
  return take_tile (&call->scratch,
                    smx_product (mamba_surveyed_heads (job), call->sizes.N),
                    call->sizes.P);
}

static struct mamba_job
mamba_plan (struct smx_call *call, struct mamba_tensors args)
{
  const struct smx_sizes *sizes = &call->sizes;
  struct mamba_job job
      = { .call = call,
          .args = args,
          .crews = crews_of (call, decay_chunk_length (call)) };
  job.surveying = job.crews.segments > 1;
  job.passages = take_tile (&call->scratch, mamba_surveyed_heads (&job),
                            PASSAGE_GAINS + sizes->R);
  job.ends = mamba_take_surveyed (call, &job);
  return job;
}

/* TASK is given JOB, which may begin a larger struct.  */
static void
mamba_run (const struct smx_team *team, smx_task *task, struct mamba_job *job)
{
  if (job->surveying)
    smx_team_run (team, task, job);
  job->surveying = false;
  smx_team_run (team, task, job);
}

static void
mamba_take (struct mamba_worker *worker, const struct mamba_kind *kind,
            const struct mamba_job *job, struct smx_scratch *scratch)
{
  const struct smx_sizes *sizes = &job->call->sizes;
  *worker = (struct mamba_worker){
    .kind = kind, .job = job, .args = job->args, .R = sizes->R
  };
  decay_take (&worker->chunk, scratch, job->crews.chunk_length, sizes->P,
              sizes->N);
  worker->skip = take_reals (scratch, sizes->P);
  worker->gains = take_reals (scratch, sizes->R);
  worker->passages
      = take_tile (scratch, job->crews.heads, PASSAGE_GAINS + sizes->R);
  /* A small head's products are too short to hide anything behind.  */
  if (has_large_states (sizes))
    worker->chunk.upcoming = &worker->upcoming;
}

/* Room for a crew's states.  */
static real *
mamba_take_states (const struct mamba_job *job, struct smx_scratch *scratch)
{
  const struct smx_sizes *sizes = &job->call->sizes;
  return take_tile (scratch, smx_product (job->crews.heads, sizes->N),
                    sizes->P)
      .data;
}

/* Whether the item has anything to do.  */
static bool
mamba_enter_item (struct mamba_worker *worker, int64_t item)
{
  worker->crew = crew_at (worker->job->call, &worker->job->crews, item);
  return worker->crew.segment < worker->crew.segments;
}

/* The chunk's rows of a per-token tensor, for one head or group.  */
static struct grid
mamba_rows (const struct mamba_worker *worker, const seqmix_tensor *tensor,
            int64_t index)
{
  return grid_of (tensor, 1, 3, worker->crew.sequence.batch, worker->start,
                  index);
}

/* Likewise of a [B,T,H] tensor.  */
static struct smx_row
mamba_column (const struct mamba_worker *worker, const seqmix_tensor *tensor,
              int64_t h)
{
  return row_of (tensor, 1, worker->crew.sequence.batch, worker->start, h);
}

/* The sequence's tokens from the chunk's first on.  */
static int64_t
mamba_tokens_left (const struct mamba_worker *worker)
{
  const struct smx_sequence *sequence = &worker->crew.sequence;
  return sequence->start + sequence->length - worker->start;
}

/* The state of the crew's head number I, among STATES.  */
static struct tile
mamba_state (const struct mamba_worker *worker, real *states, int64_t i)
{
  int64_t pitch = padded (worker->chunk.P);
  return (struct tile){ states + i * worker->chunk.N * pitch, pitch };
}

static void
mamba_load_states (const struct mamba_worker *worker, real *states,
                   const seqmix_tensor *from)
{
  const struct crew *crew = &worker->crew;
  for (int64_t i = 0; i < crew->heads; i++)
    if (smx_present (from))
      load_tile (mamba_state (worker, states, i),
                 grid_of (from, 3, 2, crew->s, crew->first_head + i, 0),
                 worker->chunk.N, worker->chunk.P);
    else
      clear_tile (mamba_state (worker, states, i), worker->chunk.N);
}

static void
mamba_store_states (const struct mamba_worker *worker, const seqmix_tensor *to,
                    real *states)
{
  const struct crew *crew = &worker->crew;
  for (int64_t i = 0; i < crew->heads; i++)
    store_tile (grid_of (to, 3, 2, crew->s, crew->first_head + i, 0),
                mamba_state (worker, states, i), worker->chunk.N,
                worker->chunk.P);
}

/* INDEX counts within the segment.  */
static void
mamba_locate_chunk (struct mamba_worker *worker, int64_t index)
{
  const struct crew *crew = &worker->crew;
  int64_t L = worker->job->crews.chunk_length;
  worker->start = crew->sequence.start + (crew->first_chunk + index) * L;
  worker->chunk.length = smx_min (L, mamba_tokens_left (worker));
}

static void
mamba_enter_chunk (struct mamba_worker *worker, int64_t index, bool with_q)
{
  mamba_locate_chunk (worker, index);
  worker->kind->enter_chunk (worker, with_q);
}

static void
mamba_enter_head (struct mamba_worker *worker, int64_t h, bool with_q)
{
  struct decay_chunk *chunk = &worker->chunk;
  load_tile (chunk->x, mamba_rows (worker, worker->args.x, h), chunk->length,
             chunk->P);
  load_row (worker->skip, mamba_skip (worker->args.d, h), chunk->P);
  worker->kind->enter_head (worker, h, with_q);
  decay_accept_head (chunk);
}

/* Finite, so that a gradient of zero can multiply it.  */
INLINE vec
mamba_log_decay (vec rate, vec delta)
{
  return at_least (-rate * delta, -REAL_MAX);
}

/* Lists for prefetching what follows the crew's head number I: the next
   head's rows of TENSORS, and a share of the next chunk's keys.  DIRECTION is
   1, or -1 back through time.  */
static void
mamba_look_ahead (struct mamba_worker *worker, int64_t i, int direction,
                  const seqmix_tensor *const *tensors)
{
  const struct crew *crew = &worker->crew;
  struct upcoming *upcoming = worker->chunk.upcoming;
  if (!upcoming)
    return;
  upcoming->next = upcoming->count = 0;
  int64_t P = worker->chunk.P, N = worker->chunk.N, b = crew->sequence.batch;
  int64_t L = worker->job->crews.chunk_length;
  int64_t next = worker->start + direction * L;
  int64_t left = crew->sequence.start + crew->sequence.length - next;
  int64_t rows = next < crew->sequence.start ? 0 : smx_min (L, left);
  for (; *tensors; tensors++)
    if (i + 1 < crew->heads)
      upcoming_add (upcoming,
                    mamba_rows (worker, *tensors, crew->first_head + i + 1), 0,
                    worker->chunk.length, P);
    else if (rows > 0)
      upcoming_add (upcoming,
                    grid_of (*tensors, 1, 3, b, next, crew->first_head), 0,
                    rows, P);
  const seqmix_tensor *keys[] = { worker->args.b, worker->args.c };
  for (size_t j = 0; rows > 0 && j < SMX_COUNT_OF (keys); j++)
    upcoming_add (upcoming, grid_of (keys[j], 1, 3, b, next, crew->group),
                  rows * i / crew->heads, rows * (i + 1) / crew->heads, N);
}

/* The head's output before its gate.  */
INLINE vec
mamba_ungated (const struct mamba_worker *worker, int64_t t, int64_t p)
{
  return load (at (worker->chunk.y, t) + p)
         + load (worker->skip + p) * load (at (worker->chunk.x, t) + p);
}

/* The state after the head's chunk.  TO may be FROM.  */
static void
mamba_advance_head (const struct mamba_worker *worker, struct tile to,
                    struct tile from)
{
  decay_advance (&worker->chunk, to, from);
  turn_rows (to, worker->gains, worker->R, BACK);
}

#endif
