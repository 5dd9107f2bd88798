/* The states between the segments of a sequence.  A segment maps a state to

     decay turn (state, -gains) + end

   where the decay and the gains are its passage.  Segments are few, so each
   item composes for itself those that come before it.  */

#ifndef SMX_CPU_MAMBA_SEGMENTS_H
#define SMX_CPU_MAMBA_SEGMENTS_H

#include "cpu/kernels/mamba_walk.h"

static void
mamba_clear_passages (const struct mamba_worker *worker)
{
  clear_tile (worker->passages, worker->crew.heads);
  for (int64_t i = 0; i < worker->crew.heads; i++)
    at (worker->passages, i)[PASSAGE_DECAY] = 1;
}

static void
mamba_extend_passage (const struct mamba_worker *worker, int64_t i, real decay,
                      const real *gains)
{
  real *passage = at (worker->passages, i), *sums = passage + PASSAGE_GAINS;
  passage[PASSAGE_DECAY] *= decay;
  for (int64_t r = 0; r < worker->R; r += LANES)
    store (sums + r, wrapped (load (sums + r) + load (gains + r)));
}

/* Adds the head's chunk to its passage.  */
static void
mamba_pass_chunk (const struct mamba_worker *worker, int64_t i)
{
  const struct decay_chunk *chunk = &worker->chunk;
  mamba_extend_passage (worker, i, chunk->from_start[chunk->length - 1],
                        worker->gains);
}

/* The crew's states after chunk INDEX.  TO may be FROM.  */
static void
mamba_advance (struct mamba_worker *worker, int64_t index, real *to,
               real *from)
{
  const seqmix_tensor *streams[] = { worker->args.x, NULL };
  mamba_enter_chunk (worker, index, false);
  for (int64_t i = 0; i < worker->crew.heads; i++)
    {
      mamba_enter_head (worker, worker->crew.first_head + i, false);
      mamba_look_ahead (worker, i, 1, streams);
      mamba_advance_head (worker, mamba_state (worker, to, i),
                          mamba_state (worker, from, i));
      mamba_pass_chunk (worker, i);
    }
}

static void
mamba_advance_segment (struct mamba_worker *worker, real *states)
{
  for (int64_t index = 0; index < worker->crew.chunks; index++)
    mamba_advance (worker, index, states, states);
}

/* Where the survey keeps the first of the crew's heads for SEGMENT.  */
static int64_t
mamba_surveyed_head (const struct mamba_worker *worker, int64_t segment)
{
  const struct crew *crew = &worker->crew;
  return (crew->item - crew->segment + segment) * worker->job->crews.heads;
}

static real *
mamba_surveyed_states (const struct mamba_worker *worker, struct tile all,
                       int64_t segment)
{
  return at (all, mamba_surveyed_head (worker, segment) * worker->chunk.N);
}

/* The crew's own among ALL, cleared.  */
static real *
mamba_begin_survey (const struct mamba_worker *worker, struct tile all)
{
  real *states = mamba_surveyed_states (worker, all, worker->crew.segment);
  clear_tile (mamba_state (worker, states, 0),
              worker->crew.heads * worker->chunk.N);
  return states;
}

static void
mamba_survey (struct mamba_worker *worker)
{
  const struct mamba_job *job = worker->job;
  int64_t first = mamba_surveyed_head (worker, worker->crew.segment);
  mamba_clear_passages (worker);
  mamba_advance_segment (worker, mamba_begin_survey (worker, job->ends));
  store_tile (as_grid (tile_from (job->passages, first)), worker->passages,
              worker->crew.heads, job->passages.pitch);
}

/* Takes STATES over a surveyed segment, with what it adds in ENDS.  States
   are turned back, and their gradients onward.  */
static void
mamba_leap (const struct mamba_worker *worker, real *states, int64_t segment,
            struct tile ends, enum sense sense)
{
  real *added = mamba_surveyed_states (worker, ends, segment);
  int64_t first = mamba_surveyed_head (worker, segment);
  for (int64_t i = 0; i < worker->crew.heads; i++)
    {
      const real *passage = at (worker->job->passages, first + i);
      const real *end = mamba_state (worker, added, i).data;
      struct tile state = mamba_state (worker, states, i);
      real decay = passage[PASSAGE_DECAY];
      turn_rows (state, passage + PASSAGE_GAINS, worker->R, sense);
      for (int64_t j = 0; j < worker->chunk.N * state.pitch; j += LANES)
        store (state.data + j, decay * load (state.data + j) + load (end + j));
      mamba_extend_passage (worker, i, decay, passage + PASSAGE_GAINS);
    }
}

/* Finds the crew's states, and its passages, before SEGMENT.  */
static void
mamba_seek (struct mamba_worker *worker, real *states, int64_t segment)
{
  mamba_load_states (worker, states, worker->args.state_in);
  mamba_clear_passages (worker);
  for (int64_t i = 0; worker->kind->enter_sequence && i < worker->crew.heads;
       i++)
    worker->kind->enter_sequence (worker, i, mamba_state (worker, states, i));
  for (int64_t earlier = 0; earlier < segment; earlier++)
    mamba_leap (worker, states, earlier, worker->job->ends, BACK);
}

/* Likewise after the sequence's last token.  */
static void
mamba_seek_end (struct mamba_worker *worker, real *states)
{
  bool surveyed = worker->crew.segments > 1;
  mamba_seek (worker, states, surveyed ? worker->crew.segments : 0);
  if (!surveyed)
    mamba_advance_segment (worker, states);
}

#endif
