/* SSD on matrix units: the chunked scan as one kernel, with the state in
   registers.  Forward, the state is read by q and written by k and x.  In
   reverse it is the state's gradient, which is read by k and written by q and
   dy, and the output is dx.  The rows are then taken last first, so that the
   same code serves.  The forward scan of a backward pass also takes dy through
   the gate, and finds the terms of d's gradient, [segments,H,P].

   A work-group owns 64 of a head's P rows, 16 to a subgroup, through one
   segment.  Where a segment starts inside a sequence, a first pass has found
   what each earlier one adds to the state, and its decay.  Those lie in
   SEGMENTS, [segments,H,P + 1,N], with the decay in the last row.  Variant 1
   rotates q and k.  The kernel's file defines OUTPUTS as 0 or 1.  */

#ifndef SMX_CL_SSD_MMA_SEGMENT_H
#define SMX_CL_SSD_MMA_SEGMENT_H

#include "cl/ssd/mma_step.h"

FUNCTION struct matrix
segment_state (GLOBAL const real *segments, struct smx_ssd_mma_scan_params p,
               int64_t segment, int64_t head)
{
  struct matrix m
      = { segments,
          p.segments_offset
              + (segment * p.shape.H + head) * (p.shape.P + 1) * p.shape.N,
          p.shape.N,
          1,
          (int)p.shape.P,
          (int)p.shape.N,
          true };
  return m;
}

/* The state at the start of the task's segment, from those since FIRST.  */
FUNCTION void
join_segments (struct fragment *state, struct smx_ssd_mma_scan_params p,
               struct task task, int64_t first)
{
  EACH (j, STATE_BLOCKS)
    state[j] = fragment_of (0);
  for (int64_t earlier = first; earlier < task.segment; earlier++)
    {
      struct matrix added
          = segment_state (task.b.segments, p, earlier, task.head);
      real decay = *(GLOBAL const real *)entry_at (added, added.rows, 0);
      EACH (j, STATE_BLOCKS)
        state[j] = fused (state[j], fragment_of (decay),
                          load_fragment (added, task.row, j));
    }
}

/* The biases and d, which are zero where they are absent.  */
FUNCTION void
put_parameters (LOCAL struct scan_space *space,
                struct smx_ssd_mma_scan_params p, struct task task)
{
  NO_UNROLL
  for (int i = LOCAL_ID; i < SMX_MMA_STATE_COLUMNS; i += ITEMS)
    {
      if (ROTATED)
        space->writer_bias[i] = bias_of (task.b.writers.bias, p.writers.bias,
                                         task.head, i, p.shape.N);
      if (ROTATED && OUTPUTS)
        space->reader_bias[i] = bias_of (task.b.readers.bias, p.readers.bias,
                                         task.head, i, p.shape.N);
      if (OUTPUTS && i < TILE)
        space->d[i] = bias_of (task.b.d, p.d, task.head,
                               task.row / SUBGROUPS * TILE + i, p.shape.P);
    }
}

FUNCTION struct lane_view
key_view (GLOBAL const void *data, struct smx_view view,
          struct smx_ssd_shape shape, struct task task, struct piece piece)
{
  return strip_view_of (
      piece_rows (data, view, task.group, shape.N, piece, task.reverse),
      KEY_ROW, KEY_COLUMN);
}

/* Of a tensor [B,T,H,P], which may be WIDE.  */
FUNCTION struct lane_view
channel_view (GLOBAL const void *data, struct smx_view view, bool wide,
              struct smx_ssd_shape shape, struct task task, struct piece piece)
{
  struct matrix m
      = piece_rows (data, view, task.head, shape.P, piece, task.reverse);
  m.wide = wide;
  return aligned_view_of (m, 0, task.row);
}

/* At the piece's first token in time: see load_scores.  In reverse they are
   transposed, and both axes run backward.  */
FUNCTION struct lane_view
score_view (struct smx_ssd_mma_scan_params p, struct task task,
            struct piece piece)
{
  struct smx_view view = { SMX_F32,
                           p.scores,
                           { p.shape.chunks.tokens * p.score_stride,
                             p.score_stride, p.score_width } };
  struct matrix m = as_reals (
      piece_rows (task.b.scores, view, task.group, STEP, piece, false));
  m.column_stride = task.reverse ? -m.row_stride : 1;
  m.row_stride = task.reverse ? -1 : m.row_stride;
  return lane_view_of (m, SUBGROUP_ID / 2, SUBGROUP_ID % 2);
}

/* Of struct token_weights.  */
FUNCTION int
field_of_member (int member)
{
  return member < 2 ? SMX_GAMMA_HIGH + member : SMX_PAST_WEIGHT + member - 2;
}

FUNCTION struct piece_views
views_of (struct smx_ssd_mma_scan_params p, struct task task,
          struct piece piece)
{
  struct scan_buffers b = task.b;
  struct smx_ssd_shape shape = p.shape;
  struct piece_views views = {
    key_view (b.readers.rows, p.readers.rows, shape, task, piece),
    key_view (b.writers.rows, p.writers.rows, shape, task, piece),
    phase_strip_view_of (piece_rows (b.writers.phases, shape.phases, task.head,
                                     shape.R, piece, task.reverse),
                         KEY_ROW, KEY_COLUMN),
    channel_view (b.values, p.values, has_wide_values (p.values), shape, task,
                  piece),
    channel_view (b.z, p.z, false, shape, task, piece),
    channel_view (b.dy, p.dy, false, shape, task, piece),
    channel_view (b.gated,
                  dense_view (p.gated, shape.chunks, shape.H, shape.P),
                  KEEPS_WIDE, shape, task, piece),
    channel_view (b.out, p.out, false, shape, task, piece),
    score_view (p, task, piece),
    b.weights
        + AT4 (shape.weights, piece.chunk.batch, piece.start, task.head,
               field_of_member (LOCAL_ID % 4))
  };
  return views;
}

/* Takes the STATE through the PIECE, and returns the decay over it.  */
FUNCTION real
scan_piece (struct fragment *state, struct smx_ssd_mma_scan_params p,
            struct task task, struct piece piece, bool first_pass,
            LOCAL struct scan_space *space, LOCAL struct mma_scratch *scratch)
{
  if (piece.enters)
    gather_state (
        state,
        end_state (task.b.initial, p.initial, p.shape, piece.chunk, task.head),
        task.row);
  else
    join_segments (state, p, task,
                   first_pass ? task.segment
                              : quotient (piece.origin, p.segment_chunks));
  struct piece_views views = views_of (p, task, piece);
  struct step step = first_step (piece, task.reverse);
  struct lane_view kept
      = aligned_view_of (kept_state (task.b.between, p.between, p.shape,
                                     piece.chunk, task.head, !task.reverse),
                         task.row, 0);
  int64_t boundary = p.shape.H * p.shape.P * p.shape.N;
  begin_piece (p, task, views, piece, step, space);

  real decay = 1;
  int parity = 0;
  do
    {
      decay *= take_step (state, p, task, views, piece, step, parity, space,
                          scratch);
      parity = !parity;
      step = next_step (step, piece);
      int edge = task.reverse ? piece.length - step.first : step.first;
      if (task.b.between && edge % TILE == 0 && (step.length || !piece.leaves))
        {
          EACH (j, STATE_BLOCKS)
            store_aligned (view_at (kept, 0, j), state[j]);
          move_view (&kept, task.reverse ? -boundary : boundary);
        }
    }
  while (step.length > 0);
  return decay;
}

/* Adds up the rows of d's terms.  */
FUNCTION void
store_d_terms (struct smx_ssd_mma_scan_params p, struct task task,
               LOCAL struct scan_space *space)
{
  BARRIER ();
  int channel = task.row / SUBGROUPS * TILE + LOCAL_ID;
  if (!task.b.d_terms || LOCAL_ID >= TILE || channel >= p.shape.P)
    return;
  real sum = 0;
  EACH (t, 16)
    sum += space->d_terms[t][LOCAL_ID];
  task.b.d_terms[p.d_terms + (task.segment * p.shape.H + task.head) * p.shape.P
                 + channel]
      = sum;
}

FUNCTION void
scan (LOCAL struct scan_space *space, LOCAL struct mma_scratch *scratch,
      struct scan_buffers b, struct smx_ssd_mma_scan_params p)
{
  struct task task = { b, GROUP_ID, 0, 0, 0, p.reverse != 0 };
  task.row = (int)peel (&task.segment, tiles_in (p.shape.P)) * SUBGROUPS
             + SUBGROUP_ID;
  task.head = peel (&task.segment, p.shape.H);
  task.group = quotient (task.head, p.shape.group_heads);
  bool first_pass = !OUTPUTS && p.first_pass;
  int position = (int)(task.segment * p.segment_chunks);
  int end = (int)min (position + p.segment_chunks, p.shape.chunks.count);
  /* The first pass needs only the sequence that goes on past the end.  */
  if (first_pass)
    position = max (position, find_piece (p, b.table, end - 1, end).origin);
  put_parameters (space, p, task);
  put_entries (&space->d_terms[0][16 * SUBGROUP_ID], TERM_PITCH,
               fragment_of (0));

  do
    {
      struct piece piece = find_piece (p, b.table, position, end);
      struct fragment state[STATE_BLOCKS];
      real decay
          = scan_piece (state, p, task, piece, first_pass, space, scratch);
      if (first_pass)
        {
          struct matrix added
              = segment_state (b.segments, p, task.segment, task.head);
          EACH (j, STATE_BLOCKS)
            store_fragment (added, task.row, j, state[j]);
          if (task.row == 0 && LANE == 0)
            *(GLOBAL real *)entry_at (added, added.rows, 0) = decay;
        }
      else if (piece.leaves)
        scatter_state (end_state (b.final, p.final, p.shape,
                                  chunk_at (p, b.table, position), task.head),
                       task.row, state);
      position += chunks_in (piece);
    }
  while (position < end);
  store_d_terms (p, task, space);
}

#endif
