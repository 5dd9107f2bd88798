/* SSD on matrix units: the chunked scan as one kernel, with the state in
   registers.  It takes STEP tokens at a time, with the formulas of states.cl
   and outputs.h.  Forward, the state is read by q and written by k and x.  In
   reverse it is the state's gradient, which is read by k and written by q and
   dy, and the output is dx.  The rows are then taken last first, so that the
   same code serves.  Each step's loads are under way during the one before.

   A work-group owns 64 of a head's P rows, 16 to a subgroup, through one
   segment: a run of chunks in the scan's order, which may span sequences.
   Where a segment starts inside a sequence, a first pass has found what each
   earlier one adds to the state, and its decay.  Those lie in SEGMENTS,
   [segments,H,P + 1,N], with the decay in the last row.  Variant 1 rotates q
   and k.  */

#define VARIANTS 2

#if TYPE == 2 || (TYPE != 1 && !defined __CUDACC__)

#include "cl/ssd/fragments.h"

#define STEP 32

/* The keys pass through in two panels, of four blocks of columns.  */
struct scan_space
{
  struct block readers[2][4], writers[2][4], scores[2][2];
  /* What multiplies a token's reading of the state, and its writing.  */
  real reading[STEP], writing[STEP];
  struct token_weights tokens[STEP];
  real reader_bias[SMX_MMA_STATE_COLUMNS], writer_bias[SMX_MMA_STATE_COLUMNS];
  real d[TILE];
  real decay;
};

struct scan_buffers
{
  GLOBAL const int64_t *table;
  GLOBAL const real *weights, *initial;
  GLOBAL void *between;
  GLOBAL real *final, *segments;
  GLOBAL const void *values;
  struct key_data writers, readers;
  GLOBAL const real *d, *last_grad;
  GLOBAL const element *z, *dy;
  GLOBAL element *out;
  GLOBAL const real *scores;
};

/* What a work-group does throughout.  */
struct task
{
  struct scan_buffers b;
  int64_t head, group;
  int row; /* the subgroup's block of P */
  bool reverse, outputs;
};

/* Tokens, chunks and the batch count in 32 bits here.  */
struct step
{
  int position; /* of its chunk, in the scan's order */
  int batch, chunk_start, chunk_length;
  bool enters, leaves; /* its chunk begins or ends the scan of a sequence */
  int first, length;   /* its tokens in the chunk */
};

FUNCTION struct chunk
chunk_at (struct smx_ssd_mma_scan_params p, GLOBAL const int64_t *table,
          int64_t position)
{
  return find_chunk (p.shape.chunks, table,
                     p.reverse ? p.shape.chunks.count - 1 - position
                               : position);
}

/* The position at which the scan enters the sequence of CHUNK, which it
   reaches at POSITION.  */
FUNCTION int64_t
origin_of (struct smx_ssd_mma_scan_params p, GLOBAL const int64_t *table,
           struct chunk chunk, int64_t position)
{
  if (p.reverse ? chunk.last : chunk.first)
    return position;
  struct sequence sequence
      = find_sequence (p.shape.chunks, table, chunk.sequence);
  int64_t before = chunk.start - sequence.start;
  return position - (p.reverse ? sequence.length - 1 - before : before) / TILE;
}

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

/* The first of the chunk at POSITION; from END on, one with no tokens.  */
FUNCTION struct step
first_step (struct smx_ssd_mma_scan_params p, GLOBAL const int64_t *table,
            int position, int end)
{
  struct chunk chunk = chunk_at (p, table, min (position, end - 1));
  struct step step = { position,
                       (int)chunk.batch,
                       (int)chunk.start,
                       chunk.length,
                       p.reverse ? chunk.last : chunk.first,
                       p.reverse ? chunk.first : chunk.last,
                       p.reverse && chunk.length > STEP ? STEP : 0 };
  step.length = position < end ? min (chunk.length - step.first, STEP) : 0;
  return step;
}

/* Whether it is the chunk's last in time, or else its first.  */
FUNCTION bool
is_at_edge (struct step step, bool last)
{
  return last ? step.first + STEP >= step.chunk_length : step.first == 0;
}

FUNCTION struct step
next_step (struct smx_ssd_mma_scan_params p, GLOBAL const int64_t *table,
           struct step step, int end)
{
  if (is_at_edge (step, !p.reverse))
    return first_step (p, table, step.position + 1, end);
  step.first = STEP - step.first;
  step.length = min (step.chunk_length - step.first, STEP);
  return step;
}

/* The step's rows of one head or group of a tensor, in the scan's order.  */
FUNCTION struct matrix
step_rows (GLOBAL const void *data, struct smx_view view, int64_t head,
           int64_t columns, struct step step, bool reverse)
{
  int token = step.chunk_start + step.first + (reverse ? step.length - 1 : 0);
  int stride = (int)view.stride[1];
  struct matrix m = { data,
                      view.offset + head * view.stride[2]
                          + (uint32_t)step.batch * view.stride[0]
                          + (int64_t)token * stride,
                      reverse ? -stride : stride,
                      1,
                      step.length,
                      (int)columns };
  return m;
}

/* Of a tensor [B,T,H,P].  */
FUNCTION struct matrix
channel_rows (GLOBAL const void *data, struct smx_view view,
              struct smx_ssd_shape shape, struct task task, struct step step)
{
  return step_rows (data, view, task.head, shape.P, step, task.reverse);
}

FUNCTION struct matrix
value_rows (struct smx_ssd_mma_scan_params p, struct task task,
            struct step step)
{
  struct matrix m
      = channel_rows (task.b.values, p.values, p.shape, task, step);
  m.wide = p.values.dtype != TYPE;
  return as_values (m);
}

/* The biases and d, which are zero where they are absent.  */
FUNCTION void
put_parameters (LOCAL struct scan_space *space,
                struct smx_ssd_mma_scan_params p, struct task task)
{
  NO_UNROLL
  for (int i = LOCAL_ID; i < SMX_MMA_STATE_COLUMNS; i += ITEMS)
    {
      int channel = task.row / SUBGROUPS * TILE + i;
      if (ROTATED)
        space->writer_bias[i] = bias_of (task.b.writers.bias, p.writers.bias,
                                         task.head, i, p.shape.N);
      if (ROTATED && task.outputs)
        space->reader_bias[i] = bias_of (task.b.readers.bias, p.readers.bias,
                                         task.head, i, p.shape.N);
      if (task.outputs && i < TILE)
        space->d[i] = p.d.dtype && channel < p.shape.P
                          ? task.b.d[AT2 (p.d, task.head, channel)]
                          : 0;
    }
}

/* The weights of row LOCAL_ID, and those at the step's ends.  */
struct step_weights
{
  struct token_weights own, before, last;
};

FUNCTION struct step_weights
load_weights (struct smx_view view, struct task task, struct step step)
{
  struct step_weights w = { { 0 } };
  if (LOCAL_ID >= STEP || step.length <= 0)
    return w;
  /* Their tokens are contiguous.  */
  GLOBAL const real *weights = task.b.weights
                               + AT3 (view, (uint32_t)step.batch, 0, task.head)
                               + (step.chunk_start + step.first);
  int64_t field = view.stride[3];
  int last = step.length - 1;
  if (LOCAL_ID <= last)
    w.own = weights_at (weights + (task.reverse ? last - LOCAL_ID : LOCAL_ID),
                        field);
  if (step.first)
    w.before = weights_at (weights - 1, field);
  w.last = weights_at (weights + last, field);
  return w;
}

FUNCTION void
put_weights (LOCAL struct scan_space *space, struct step_weights w, int length,
             bool reverse)
{
  if (LOCAL_ID >= STEP)
    return;
  bool exists = LOCAL_ID < length;
  real from_start = exists ? decay_between (w.before, w.own) : 0;
  real to_end = exists ? decay_between (w.own, w.last) * w.own.past : 0;
  space->tokens[LOCAL_ID] = w.own;
  space->reading[LOCAL_ID] = reverse ? to_end : from_start;
  space->writing[LOCAL_ID] = reverse ? from_start : to_end;
  if (LOCAL_ID == 0)
    space->decay = decay_between (w.before, w.last);
}

/* A subgroup's share of a panel: one block of columns.  */
struct panel_share
{
  struct fragment readers[2], writers[2], phases[2];
};

FUNCTION void
load_panel (struct panel_share *share, struct smx_ssd_mma_scan_params p,
            struct task task, struct step step, int panel)
{
  int column = 4 * panel + SUBGROUP_ID;
  struct matrix readers
      = step_rows (task.b.readers.rows, p.readers.rows, task.group, p.shape.N,
                   step, task.reverse);
  struct matrix writers
      = step_rows (task.b.writers.rows, p.writers.rows, task.group, p.shape.N,
                   step, task.reverse);
  struct matrix phases = step_rows (task.b.writers.phases, p.shape.phases,
                                    task.head, p.shape.R, step, task.reverse);
  EACH (i, 2)
    {
      share->readers[i] = task.outputs ? load_fragment (readers, i, column)
                                       : fragment_of (0);
      share->writers[i] = load_fragment (writers, i, column);
      share->phases[i] = load_phases (phases, i, column);
    }
}

FUNCTION void
put_panel (LOCAL struct scan_space *space, struct panel_share *share,
           int pairs, int panel, bool outputs)
{
  EACH (i, 2)
    {
      struct fragment reader = share->readers[i], writer = share->writers[i];
      if (ROTATED)
        {
          int column = 4 * panel + SUBGROUP_ID;
          if (outputs)
            reader = biased (reader, space->reader_bias, column);
          writer = biased (writer, space->writer_bias, column);
          if (8 * column < pairs)
            rotate_both (&reader, &writer, share->phases[i]);
        }
      if (outputs)
        put_block (&space->readers[i][SUBGROUP_ID], reader);
      put_block (&space->writers[i][SUBGROUP_ID], writer);
    }
}

/* Takes a panel of the STATE through the step.  What it reads goes to Y, and
   the products of its keys to the subgroup's SCORES, unless it has those.  */
FUNCTION void
advance_panel (struct fragment *state, struct fragment *y,
               struct fragment *scores, const struct operand *written,
               bool outputs, bool has_scores, bool used,
               LOCAL const struct scan_space *space,
               LOCAL struct mma_scratch *scratch)
{
  /* An emulation has barriers in operand_of, which must not be skipped.  */
  if (!SMX_MMA_EMULATED && !used)
    return;
  struct fragment decay = fragment_of (space->decay);
  EACH (j, 4)
    {
      if (outputs)
        {
          struct operand right = operand_of (state[j], RIGHT, scratch);
          EACH (t, 2)
            multiply_add (
                &y[t], get_block (&space->readers[t][j], LEFT, false), right);
        }
      struct fragment kept = product_of (state[j], decay),
                      sum = begin_update (kept);
      EACH (u, 2)
        multiply_add (&sum, written[u],
                      get_block (&space->writers[u][j], RIGHT, true));
      state[j] = end_update (kept, sum);
    }
  if (outputs && !has_scores)
    EACH (j, 4)
      multiply_add (
          scores, get_block (&space->readers[SUBGROUP_ID / 2][j], LEFT, false),
          get_block (&space->writers[SUBGROUP_ID % 2][j], RIGHT, false));
}

/* The subgroup's fragment of the scores, where a group's heads share them.  */
FUNCTION struct fragment
load_scores (struct smx_ssd_mma_scan_params p, struct task task,
             struct step step)
{
  struct smx_view view = { SMX_F32,
                           p.scores,
                           { p.shape.chunks.tokens * p.score_stride,
                             p.score_stride, p.score_width } };
  struct matrix m = as_reals (step_rows (task.b.scores, view, task.group,
                                         step.length, step, task.reverse));
  m.offset += step.first + (task.reverse ? step.length - 1 : 0);
  m.column_stride = task.reverse ? m.row_stride : 1;
  m.row_stride = task.reverse ? -1 : m.row_stride;
  return gather_fragment (m, SUBGROUP_ID / 2, SUBGROUP_ID % 2);
}

/* A subgroup's fragment of the scores, times the decay mask.  */
FUNCTION struct fragment
masked (struct fragment scores, LOCAL const struct scan_space *space,
        bool reverse)
{
  EACH (i, ENTRIES)
    {
      int row = SUBGROUP_ID / 2 * 16 + fragment_row (i);
      int column = SUBGROUP_ID % 2 * 16 + fragment_column (i);
      struct token_weights r = space->tokens[row], c = space->tokens[column];
      real log_decay = log_decay_between (c, r);
      real factor = column == row
                        ? r.own
                        : quick_exp (reverse ? -log_decay : log_decay)
                              * (reverse ? r.past : c.past);
      scores.at[i] = column <= row ? scores.at[i] * factor : 0;
    }
  return scores;
}

/* VALUES are transposed.  */
FUNCTION void
add_intra_step_term (struct fragment *y, struct fragment *values,
                     LOCAL const struct scan_space *space,
                     LOCAL struct mma_scratch *scratch)
{
  struct mma_operand triangle
      = mma_operand_of (packed_ones (false), false, scratch);
  struct mma_operand square
      = mma_operand_of (packed_ones (true), false, scratch);
  struct fragment counts[2] = { fragment_of (0), fragment_of (0) };
  EACH (u, 2)
    {
      struct packed words = { { 0 } };
      flag_non_finite (&values[u], &words);
      struct mma_operand flags = mma_operand_of (words, true, scratch);
      struct operand right = operand_of (values[u], RIGHT, scratch);
      EACH (t, 2)
        if (t >= u)
          {
            multiply_add (&y[t], get_block (&space->scores[t][u], LEFT, false),
                          right);
            mma (&counts[t], t == u ? &triangle : &square, &flags);
          }
    }
  EACH (t, 2)
    y[t] = nan_where (y[t], counts[t]);
}

/* What the outputs need besides, with a row for each token.  */
struct output_inputs
{
  struct fragment values[2], z[2], dy[2];
};

FUNCTION struct output_inputs
load_output_inputs (struct smx_ssd_mma_scan_params p, struct task task,
                    struct step step)
{
  struct output_inputs in;
  EACH (t, 2)
    {
      in.values[t] = load_fragment (value_rows (p, task, step), t, task.row);
      in.z[t] = fragment_of (0);
      in.dy[t] = fragment_of (0);
    }
  if (p.z.dtype)
    EACH (t, 2)
      in.z[t] = load_fragment (
          channel_rows (task.b.z, p.z, p.shape, task, step), t, task.row);
  if (p.dy.dtype)
    EACH (t, 2)
      in.dy[t] = load_fragment (
          channel_rows (task.b.dy, p.dy, p.shape, task, step), t, task.row);
  return in;
}

/* Adds d times the values, and LAST_GRAD at a sequence's last token.  Then it
   applies the gate, or with dy, finds the gate's gradient.  */
FUNCTION void
store_outputs (struct fragment *y, const struct output_inputs *in,
               struct smx_ssd_mma_scan_params p, struct task task,
               struct step step, LOCAL const struct scan_space *space)
{
  if (p.d.dtype)
    EACH (t, 2)
      y[t] = fused (repeated_row (space->d + 16 * SUBGROUP_ID), in->values[t],
                    y[t]);
  if (ROTATED && p.last_grad.dtype && step.enters && is_at_edge (step, true))
    y[0] = with_last_row (y[0],
                          last_row (task.b.last_grad, p.last_grad,
                                    chunk_at (p, task.b.table, step.position),
                                    task.head, p.shape.P),
                          0, task.row);
  if (p.z.dtype)
    EACH (t, 2)
      EACH (i, ENTRIES)
        {
          real gate = in->z[t].at[i], s = quick_sigmoid (gate);
          y[t].at[i] *= s
                        * (p.dy.dtype ? in->dy[t].at[i] * (1 + gate * (1 - s))
                                      : gate);
        }
  EACH (t, 2)
    store_fragment (channel_rows (task.b.out, p.out, p.shape, task, step), t,
                    task.row, y[t]);
}

/* What is loaded a step ahead.  The values are transposed.  */
struct fetched_step
{
  struct panel_share keys;
  struct fragment values[2];
  struct step_weights weights;
};

FUNCTION void
fetch_values (struct fetched_step *fetched, struct smx_ssd_mma_scan_params p,
              struct task task, struct step step)
{
  EACH (i, 2)
    fetched->values[i] = gather_fragment (
        transposed (value_rows (p, task, step)), task.row, i);
  fetched->weights = load_weights (p.shape.weights, task, step);
}

/* Asks the cache for what no other work-group reads: a tensor to a subgroup.
 */
FUNCTION void
prefetch_step (struct smx_ssd_mma_scan_params p, struct task task,
               struct step step)
{
  int column = task.row / SUBGROUPS * TILE;
  /* Without outputs a step is shorter than the wait, so it asks for the one
     after.  */
  if (!task.outputs)
    {
      step.chunk_start += task.reverse ? -STEP : STEP;
      int first = step.chunk_start + step.first;
      if (first < 0 || first > (int)p.shape.chunks.tokens - STEP)
        return;
    }
  if (SUBGROUP_ID == 1)
    prefetch_row (value_rows (p, task, step), LANE, column);
  else if (task.outputs && SUBGROUP_ID == 2 && p.z.dtype)
    prefetch_row (channel_rows (task.b.z, p.z, p.shape, task, step), LANE,
                  column);
  else if (task.outputs && SUBGROUP_ID == 3 && p.dy.dtype)
    prefetch_row (channel_rows (task.b.dy, p.dy, p.shape, task, step), LANE,
                  column);
  if (ROTATED && SUBGROUP_ID == 3)
    prefetch_row (
        as_reals (step_rows (task.b.writers.phases, p.shape.phases, task.head,
                             p.shape.R, step, task.reverse)),
        LANE, 0);
}

/* FETCHED has STEP's operands, and gets those of NEXT.  Returns the step's
   decay.  */
FUNCTION real
take_step (struct fragment *state, struct fetched_step *fetched,
           struct smx_ssd_mma_scan_params p, struct task task,
           struct step step, struct step next, LOCAL struct scan_space *space,
           LOCAL struct mma_scratch *scratch)
{
  put_weights (space, fetched->weights, step.length, task.reverse);
  put_panel (space, &fetched->keys, (int)p.shape.R, 0, task.outputs);
  load_panel (&fetched->keys, p, task, step, 1);
  BARRIER ();
  real decay = space->decay;
  struct fragment values[2] = { fetched->values[0], fetched->values[1] };
  struct fragment y[2], scores = fragment_of (0);
  bool has_scores = (SMX_SSD_SHARES_SCORES (TYPE) & !ROTATED) && task.outputs
                    && p.score_width;
  if (has_scores)
    scores = load_scores (p, task, step);
  prefetch_step (p, task, next);
  struct operand written[2];
  EACH (i, 2)
    {
      y[i] = fragment_of (0);

      written[i] = operand_of (
          scaled_columns (values[i], space->writing + 16 * i), LEFT, scratch);
    }
  if (!task.outputs)
    fetch_values (fetched, p, task, next);
  advance_panel (state, y, &scores, written, task.outputs, has_scores, true,
                 space, scratch);
  BARRIER ();
  put_panel (space, &fetched->keys, (int)p.shape.R, 1, task.outputs);
  if (!task.outputs)
    load_panel (&fetched->keys, p, task, next, 0);
  BARRIER ();
  advance_panel (state + 4, y, &scores, written, task.outputs, has_scores,
                 p.shape.N > 64, space, scratch);
  if (!task.outputs)
    return decay;

  struct output_inputs in = load_output_inputs (p, task, step);
  put_block (&space->scores[SUBGROUP_ID / 2][SUBGROUP_ID % 2],
             masked (scores, space, task.reverse));
  EACH (t, 2)
    y[t] = scaled_rows (y[t], space->reading + 16 * t);
  BARRIER ();
  add_intra_step_term (y, values, space, scratch);
  /* In f32 there are not registers enough for both.  */
  if (!IS_16_BIT)
    store_outputs (y, &in, p, task, step, space);
  fetch_values (fetched, p, task, next);
  load_panel (&fetched->keys, p, task, next, 0);
  if (IS_16_BIT)
    store_outputs (y, &in, p, task, step, space);
  return decay;
}

/* The state at the start of SEGMENT, from those since FIRST.  */
FUNCTION void
join_segments (struct fragment *state, struct smx_ssd_mma_scan_params p,
               struct task task, int64_t first, int64_t segment)
{
  EACH (j, STATE_BLOCKS)
    state[j] = fragment_of (0);
  for (int64_t earlier = first; earlier < segment; earlier++)
    {
      struct matrix added
          = segment_state (task.b.segments, p, earlier, task.head);
      real decay = *(GLOBAL const real *)entry_at (added, added.rows, 0);
      EACH (j, STATE_BLOCKS)
        state[j] = fused (state[j], fragment_of (decay),
                          load_fragment (added, task.row, j));
    }
}

/* At the end of a chunk.  */
FUNCTION void
store_state (struct fragment *state, struct smx_ssd_mma_scan_params p,
             struct task task, struct step step)
{
  if (!step.leaves && !p.states.between.dtype)
    return;
  struct chunk chunk = chunk_at (p, task.b.table, step.position);
  if (step.leaves && !chunk.spare)
    scatter_state (edge_matrix (task.b.final, p.final, p.shape, chunk.sequence,
                                task.head),
                   task.row, state);
  else if (!step.leaves)
    EACH (j, STATE_BLOCKS)
      store_fragment (kept_state (task.b.between, p.states.between.offset,
                                  p.shape, chunk, task.head, !task.reverse),
                      task.row, j, state[j]);
}

FUNCTION void
scan (LOCAL struct scan_space *space, LOCAL struct mma_scratch *scratch,
      struct scan_buffers b, struct smx_ssd_mma_scan_params p, bool outputs)
{
  struct task task = { b, 0, 0, 0, p.reverse != 0, outputs };
  int64_t segment = GROUP_ID;
  task.row
      = (int)peel (&segment, tiles_in (p.shape.P)) * SUBGROUPS + SUBGROUP_ID;
  task.head = peel (&segment, p.shape.H);
  task.group = quotient (task.head, p.shape.group_heads);
  bool first_pass = !outputs && p.first_pass;
  int64_t start = segment * p.segment_chunks;
  int end = (int)min (start + p.segment_chunks, p.shape.chunks.count);
  /* The first pass needs only the sequence that goes on past the end.  */
  int64_t probe = first_pass ? end - 1 : start;
  struct chunk chunk = chunk_at (p, b.table, probe);
  if (first_pass && (task.reverse ? chunk.first : chunk.last))
    return;
  int64_t origin = origin_of (p, b.table, chunk, probe);
  struct step step = first_step (p, b.table, (int)max (start, origin), end);
  struct fetched_step fetched;
  load_panel (&fetched.keys, p, task, step, 0);
  fetch_values (&fetched, p, task, step);
  put_parameters (space, p, task);
  struct fragment state[STATE_BLOCKS];
  join_segments (state, p, task,
                 first_pass ? segment : quotient (origin, p.segment_chunks),
                 segment);

  real decay = 1;
  do
    {
      BARRIER ();
      if (step.enters && is_at_edge (step, task.reverse))
        gather_state (state,
                      state_matrix (b.initial, p.states.initial, 0,
                                    p.states.between, p.shape,
                                    chunk_at (p, b.table, step.position),
                                    task.head, task.reverse),
                      task.row);
      struct step next = next_step (p, b.table, step, end);
      decay
          *= take_step (state, &fetched, p, task, step, next, space, scratch);
      if (next.position != step.position && !first_pass)
        store_state (state, p, task, step);
      step = next;
    }
  while (step.position < end);

  BARRIER ();
  if (!first_pass)
    return;
  struct matrix added = segment_state (b.segments, p, segment, task.head);
  EACH (j, STATE_BLOCKS)
    store_fragment (added, task.row, j, state[j]);
  if (task.row == 0 && LANE == 0)
    *(GLOBAL real *)entry_at (added, added.rows, 0) = decay;
}

/* The first pass, or only the states between chunks and at the ends.  */
KERNEL_OF_SIZE (ssd_mma_states, ITEMS)
(GLOBAL const int64_t *table, GLOBAL const real *weights,
 GLOBAL const real *initial, GLOBAL void *between, GLOBAL real *final,
 GLOBAL real *segments, GLOBAL const void *values, GLOBAL const real *phases,
 GLOBAL const void *writers, GLOBAL const real *writer_bias,
 struct smx_ssd_mma_scan_params p)
{
  LOCAL_ARRAY struct scan_space space;
  LOCAL_ARRAY struct mma_scratch scratch;
  struct scan_buffers b
      = { table, weights,  initial, between,
          final, segments, values,  { writers, writer_bias, phases } };
  scan (&space, &scratch, b, p, false);
}

/* Those states, and the outputs.  */
KERNEL_OF_SIZE (ssd_mma_scan, ITEMS)
(GLOBAL const int64_t *table, GLOBAL const real *weights,
 GLOBAL const real *initial, GLOBAL void *between, GLOBAL real *final,
 GLOBAL real *segments, GLOBAL const void *values, GLOBAL const real *phases,
 GLOBAL const void *writers, GLOBAL const real *writer_bias,
 GLOBAL const void *readers, GLOBAL const real *reader_bias,
 GLOBAL const real *d, GLOBAL const real *last_grad, GLOBAL const element *z,
 GLOBAL const element *dy, GLOBAL element *out, GLOBAL const real *scores,
 struct smx_ssd_mma_scan_params p)
{
  LOCAL_ARRAY struct scan_space space;
  LOCAL_ARRAY struct mma_scratch scratch;
  struct scan_buffers b = { table,
                            weights,
                            initial,
                            between,
                            final,
                            segments,
                            values,
                            { writers, writer_bias, phases },
                            { readers, reader_bias, phases },
                            d,
                            last_grad,
                            z,
                            dy,
                            out,
                            scores };
  scan (&space, &scratch, b, p, true);
}

#endif
