/* One step of mma_segment.h, with the formulas of states.cl and outputs.h.

   The keys pass through local memory in panels of a few blocks of columns.
   While the state takes in one panel, the next is on its way, and is then put
   there.  The values and the weights come a step ahead.  No load is under way
   when the next starts: NVIDIA's compiler would wait for both.  */

#ifndef SMX_CL_SSD_MMA_STEP_H
#define SMX_CL_SSD_MMA_STEP_H

#include "cl/ssd/mma_piece.h"

#define PANEL_BLOCKS (PARTS == 1 || !OUTPUTS ? 4 : 2)
#define PANELS (STATE_BLOCKS / PANEL_BLOCKS)
/* A subgroup brings so many strips, below each other, from that token and that
   block of columns on.  */
#define OWN_KEYS (2 * PANEL_BLOCKS / SUBGROUPS)
#define STRIPS_ACROSS (PANEL_BLOCKS / STRIP_BLOCKS)
#define KEY_ROW (SUBGROUP_ID / STRIPS_ACROSS * OWN_KEYS * STRIP_ROWS)
#define KEY_COLUMN (SUBGROUP_ID % STRIPS_ACROSS * STRIP_BLOCKS)

/* Each subgroup has one of the four fragments of the scores.  That above the
   diagonal is not needed, so its subgroup finds the next step's factors.  */
#define FINDS_FACTORS (SUBGROUP_ID == 1)

/* The numbers in a step's weights, and those that a work-item brings.  */
#define WEIGHTS (4 * (STEP + 1))
#define OWN_WEIGHTS ((WEIGHTS + ITEMS - 1) / ITEMS)

/* The extra columns spread the rows over the banks.  */
#define PITCH (TILE + 4)
#define TERM_PITCH (TILE + 16)

/* Only outputs need the readers.  */
enum
{
  WRITERS,
  READERS = OUTPUTS
};

struct key_panel
{
  struct block blocks[READERS + 1][2][PANEL_BLOCKS];
};

struct step_factors
{
  /* What multiplies a token's reading of the state, and its writing.  */
  real reading[STEP], writing[STEP];
  /* After the step's, that before it in time, or zeros.  */
  struct token_weights tokens[STEP + 1];
  real decay[4]; /* one, and room that keeps the next aligned */
};

struct scan_space
{
  struct key_panel panels[2];
  struct block scores[3];
#if PARTS == 1
  struct block values[2][SUBGROUPS];
#else
  real values[STEP][PITCH];
#endif
  real d_terms[16][TERM_PITCH];
  struct step_factors factors[2];
  real reader_bias[SMX_MMA_STATE_COLUMNS], writer_bias[SMX_MMA_STATE_COLUMNS];
  real d[TILE];
};

/* The subgroup's share of a piece's tensors.  */
struct piece_views
{
  struct lane_view readers, writers, phases, values, z, dy, gated, out, scores;
  GLOBAL const real *weights; /* the work-item's field, at the piece's start */
};

struct fetched_keys
{
  struct raw_fragment readers[OWN_KEYS], writers[OWN_KEYS];
  struct fragment phases[OWN_KEYS];
};

FUNCTION void
fetch_keys (struct fetched_keys *keys, struct piece_views views,
            struct step step, int panel, int pairs)
{
  int column = PANEL_BLOCKS * panel;
  EACH (i, OWN_KEYS)
    {
      if (OUTPUTS)
        keys->readers[i] = fetch_aligned (shifted_view (
            in_step (views.readers, step), STRIP_ROWS * i, 16 * column));
      keys->writers[i] = fetch_aligned (shifted_view (
          in_step (views.writers, step), STRIP_ROWS * i, 16 * column));
    }
  if (8 * column < pairs)
    EACH (i, OWN_KEYS)
      keys->phases[i]
          = load_phases (in_step (views.phases, step), STRIP_ROWS * i, column);
}

FUNCTION void
put_rotated_keys (LOCAL struct scan_space *space,
                  const struct fetched_keys *keys, int panel, int pairs)
{
  LOCAL struct key_panel *to = &space->panels[panel % 2];
  int column = PANEL_BLOCKS * panel + KEY_COLUMN;
  struct fragment readers[OWN_KEYS], writers[OWN_KEYS];
  EACH (i, OWN_KEYS)
    {
      readers[i] = OUTPUTS ? biased (widened (keys->readers[i]),
                                     space->reader_bias, column)
                           : fragment_of (0);
      writers[i]
          = biased (widened (keys->writers[i]), space->writer_bias, column);
    }
  if (8 * column < pairs)
    EACH (i, OWN_KEYS)
      rotate_both (&readers[i], &writers[i], keys->phases[i]);
  EACH (i, OWN_KEYS)
    {
      int row = KEY_ROW + STRIP_ROWS * i;
      if (OUTPUTS)
        put_strip (&to->blocks[READERS][row / 16][KEY_COLUMN], row % 16,
                   readers[i]);
      put_strip (&to->blocks[WRITERS][row / 16][KEY_COLUMN], row % 16,
                 writers[i]);
    }
}

FUNCTION void
put_keys (LOCAL struct scan_space *space, const struct fetched_keys *keys,
          int panel, int pairs)
{
  LOCAL struct key_panel *to = &space->panels[panel % 2];
  if (ROTATED)
    put_rotated_keys (space, keys, panel, pairs);
  else
    EACH (i, OWN_KEYS)
      {
        int row = KEY_ROW + STRIP_ROWS * i;
        if (OUTPUTS)
          put_raw_strip (&to->blocks[READERS][row / 16][KEY_COLUMN], row % 16,
                         keys->readers[i]);
        put_raw_strip (&to->blocks[WRITERS][row / 16][KEY_COLUMN], row % 16,
                       keys->writers[i]);
      }
}

/* Both blocks of the step's tokens.  */
FUNCTION void
fetch_step (struct raw_fragment *raw, struct lane_view view, struct step step)
{
  EACH (t, 2)
    raw[t] = fetch_aligned (view_at (in_step (view, step), t, 0));
}

FUNCTION void
store_step (struct lane_view view, struct step step, const struct fragment *f)
{
  EACH (t, 2)
    store_aligned (view_at (in_step (view, step), t, 0), f[t]);
}

FUNCTION void
put_values (LOCAL struct scan_space *space, const struct raw_fragment *values)
{
  EACH (t, 2)
#if PARTS == 1
    put_raw (&space->values[t][SUBGROUP_ID], values[t]);
#else
    put_entries (&space->values[16 * t][16 * SUBGROUP_ID], PITCH,
                 widened (values[t]));
#endif
}

/* The subgroup's, for block T of the tokens.  */
FUNCTION struct fragment
get_values (LOCAL const struct scan_space *space, int t, bool transposed)
{
#if PARTS == 1
  return take_block (&space->values[t][SUBGROUP_ID], transposed);
#else
  LOCAL const real *own = &space->values[16 * t][16 * SUBGROUP_ID];
  return transposed ? get_transposed (own, PITCH) : get_entries (own, PITCH);
#endif
}

FUNCTION void
fetch_weights (real *weights, struct piece_views views, struct piece piece,
               struct step step, bool reverse)
{
  int earliest = earliest_of (step, piece, reverse);
  EACH (i, OWN_WEIGHTS)
    {
      int t = (ITEMS * i + LOCAL_ID) / 4;
      bool exists = t < STEP ? t < step.length
                             : t == STEP && step.length > 0 && earliest % TILE;
      t = t >= STEP ? -1 : reverse ? step.length - 1 - t : t;
      weights[i] = exists ? views.weights[earliest + t] : 0;
    }
}

FUNCTION void
put_weights (LOCAL struct step_factors *factors, const real *weights)
{
  EACH (i, OWN_WEIGHTS)
    if (ITEMS * i + LOCAL_ID < WEIGHTS)
      ((LOCAL real *)factors->tokens)[ITEMS * i + LOCAL_ID] = weights[i];
}

/* One subgroup finds the rest from those.  */
FUNCTION void
find_factors (LOCAL struct step_factors *factors, int length, bool reverse)
{
  struct token_weights before = factors->tokens[STEP];
  struct token_weights last
      = factors->tokens[reverse ? 0 : max (length - 1, 0)];
  EACH (i, (STEP + SUBGROUP - 1) / SUBGROUP)
    {
      int t = (SUBGROUP * i + LANE) % STEP;
      struct token_weights own = factors->tokens[t];
      real from_start = quick_exp (log_decay_between (before, own));
      real to_end = quick_exp (log_decay_between (own, last)) * own.past;
      if (SUBGROUP * i + LANE >= STEP)
        continue;
      factors->reading[t] = t >= length ? 0 : reverse ? to_end : from_start;
      factors->writing[t] = t >= length ? 0 : reverse ? from_start : to_end;
    }
  if (LANE == 0)
    factors->decay[0] = decay_between (before, last);
}

/* Takes a PANEL of the STATE through the step.  What it reads goes to Y, and
   the products of its keys to the subgroup's SCORES, unless it has those.  */
FUNCTION void
advance_panel (struct fragment *state, struct fragment *y,
               struct fragment *scores, const struct operand *written,
               real decay, bool has_scores,
               LOCAL const struct key_panel *panel,
               LOCAL struct mma_scratch *scratch)
{
  if (OUTPUTS)
    EACH (j, PANEL_BLOCKS)
      {
        struct operand right = operand_of (state[j], RIGHT, scratch);
        multiply_add_two (
            y, get_block (&panel->blocks[READERS][0][j], LEFT, false), right,
            get_block (&panel->blocks[READERS][1][j], LEFT, false), right);
      }
  EACH (pair, PANEL_BLOCKS / 2)
    {
      int j = 2 * pair;
      struct fragment kept[2], sums[2];
      EACH (i, 2)
        {
          kept[i] = product_of (state[j + i], fragment_of (decay));
          sums[i] = begin_update (kept[i]);
        }
      EACH (u, 2)
        multiply_add_two (
            sums, written[u],
            get_block (&panel->blocks[WRITERS][u][j], RIGHT, true), written[u],
            get_block (&panel->blocks[WRITERS][u][j + 1], RIGHT, true));
      EACH (i, 2)
        state[j + i] = end_update (kept[i], sums[i]);
    }
  if (OUTPUTS && !has_scores)
    EACH (j, PANEL_BLOCKS)
      multiply_add (
          scores,
          get_block (&panel->blocks[READERS][SUBGROUP_ID / 2][j], LEFT, false),
          get_block (&panel->blocks[WRITERS][SUBGROUP_ID % 2][j], RIGHT,
                     false));
}

/* The subgroup's fragment of the scores, where a group's heads share them.
   Their columns count from the start of a chunk.  */
FUNCTION struct fragment
load_scores (struct lane_view view, struct step step, int earliest,
             int64_t stride, bool reverse)
{
  int last = reverse ? step.length - 1 : 0;
  move_view (&view, (int64_t)(earliest + last) * (int)stride
                        + (earliest % TILE + last));
  view.rows -= STEP - step.length;
  view.columns -= STEP - step.length;
  return gather_view (view);
}

/* The subgroup's fragment of the scores, times the decay mask.  */
FUNCTION struct fragment
masked (struct fragment scores, LOCAL const struct token_weights *tokens,
        bool reverse)
{
  EACH (i, ENTRIES)
    {
      int row = SUBGROUP_ID / 2 * 16 + fragment_row (i);
      int column = SUBGROUP_ID % 2 * 16 + fragment_column (i);
      struct token_weights r = tokens[row], c = tokens[column];
      real log_decay = log_decay_between (c, r);
      real factor = quick_exp (reverse ? -log_decay : log_decay)
                    * (reverse ? r.past : c.past);
      factor = column == row ? r.own : factor;
      scores.at[i] = column <= row ? scores.at[i] * factor : 0;
    }
  return scores;
}

/* VALUES are transposed.  */
FUNCTION void
add_intra_step_term (struct fragment *y, struct fragment *values,
                     LOCAL const struct block *scores,
                     LOCAL struct mma_scratch *scratch)
{
  struct mma_operand triangle
      = mma_operand_of (packed_ones (false), false, scratch);
  struct mma_operand flags[2];
  struct operand right[2];
  struct fragment counts[2];
  EACH (u, 2)
    {
      struct packed words = { { 0 } };
      flag_non_finite (&values[u], &words);
      flags[u] = mma_operand_of (words, true, scratch);
      right[u] = operand_of (values[u], RIGHT, scratch);
      counts[u] = fragment_of (0);
      mma (&counts[u], &triangle, &flags[u]);
    }
  struct mma_operand square
      = mma_operand_of (packed_ones (true), false, scratch);
  mma (&counts[1], &square, &flags[0]);
  multiply_add_two (y, get_block (&scores[0], LEFT, false), right[0],
                    get_block (&scores[1], LEFT, false), right[0]);
  multiply_add (&y[1], get_block (&scores[2], LEFT, false), right[1]);
  EACH (t, 2)
    y[t] = nan_where (y[t], counts[t]);
}

/* z and dy, where they are present.  */
struct gate
{
  struct raw_fragment z[2], dy[2];
};

FUNCTION struct gate
fetch_gate (struct piece_views views, struct task task, struct step step)
{
  struct gate gate = { { { { 0 } } } };
  if (task.b.z)
    fetch_step (gate.z, views.z, step);
  if (task.b.dy)
    fetch_step (gate.dy, views.dy, step);
  return gate;
}

/* Applies the gate to Y, or with dy, makes Y the gate's gradient.  In the
   backward pass it also keeps dy after the gate, and adds its products with
   the values to d's terms.  */
FUNCTION void
apply_gate (struct fragment *y, const struct gate *gate,
            struct piece_views views, struct task task, struct step step,
            LOCAL struct scan_space *space)
{
  struct fragment dy[2] = { widened (gate->dy[0]), widened (gate->dy[1]) };
  if (task.b.z)
    EACH (t, 2)
      EACH (i, ENTRIES)
        {
          real z = widened (gate->z[t]).at[i], s = quick_sigmoid (z);
          y[t].at[i] *= s * (task.b.dy ? dy[t].at[i] * (1 + z * (1 - s)) : z);
          dy[t].at[i] *= z * s;
        }
  if (task.b.gated)
    store_step (views.gated, step, dy);
  if (!task.b.d_terms)
    return;
  LOCAL real *terms = &space->d_terms[0][16 * SUBGROUP_ID];
  struct fragment sum = get_entries (terms, TERM_PITCH);
  EACH (t, 2)
    sum = fused (dy[t], get_values (space, t, false), sum);
  put_entries (terms, TERM_PITCH, sum);
}

/* Asks the cache for COUNT columns of the STEP's tokens, a token to each lane.
   The lane's own entry of the VIEW is at ROW and COLUMN of those.  */
FUNCTION void
prefetch_lines (struct lane_view view, struct step step, int row, int column,
                int count)
{
  view = shifted_view (in_step (view, step), LANE - row, -column);
  EACH (line, count * 4 / 128)
    if (128 * line < count * view.bytes)
      {
        struct lane_view start
            = shifted_view (view, 0, is_wide (view) ? 32 * line : 64 * line);
        prefetch_line (start.first, has_entry (start, 0));
      }
}

/* Asks the cache for each tensor about a step before it is fetched.  The
   subgroups deal them out, as a request costs the cache as much as a load.  */
FUNCTION void
prefetch_step (struct piece_views views, struct task task, struct piece piece,
               struct step step)
{
  struct step next = next_step (step, piece), later = next_step (next, piece);
  struct step of_keys = PANELS > 2 ? next : later;
  prefetch_line (views.weights + earliest_of (later, piece, task.reverse)
                     + LOCAL_ID / 4,
                 LOCAL_ID / 4 < later.length);
  int row = fragment_row (0), column = 16 * SUBGROUP_ID + fragment_column (0);
  int key_row = KEY_ROW + strip_row (0),
      key_column = 16 * KEY_COLUMN + strip_column (0);
  if (SUBGROUP_ID == 0)
    {
      prefetch_lines (views.values, later, row, column, TILE);
      if (ROTATED)
        prefetch_lines (views.phases, of_keys, key_row, key_column / 2,
                        SMX_MMA_STATE_COLUMNS / 2);
    }
  else if (SUBGROUP_ID == 1)
    {
      if (task.b.z)
        prefetch_lines (views.z, step, row, column, TILE);
      if (task.b.dy)
        prefetch_lines (views.dy, step, row, column, TILE);
    }
  else if (SUBGROUP_ID == 2)
    prefetch_lines (views.writers, of_keys, key_row, key_column,
                    SMX_MMA_STATE_COLUMNS);
  else if (OUTPUTS)
    prefetch_lines (views.readers, of_keys, key_row, key_column,
                    SMX_MMA_STATE_COLUMNS);
}

/* Leaves everything as take_step wants it for the piece's first STEP.  */
FUNCTION void
begin_piece (struct smx_ssd_mma_scan_params p, struct task task,
             struct piece_views views, struct piece piece, struct step step,
             LOCAL struct scan_space *space)
{
  struct fetched_keys keys = { 0 };
  struct raw_fragment values[2];
  real weights[OWN_WEIGHTS];
  fetch_keys (&keys, views, step, 0, (int)p.shape.R);
  fetch_step (values, views.values, step);
  fetch_weights (weights, views, piece, step, task.reverse);
  BARRIER ();
  put_keys (space, &keys, 0, (int)p.shape.R);
  put_values (space, values);
  put_weights (space->factors, weights);
  BARRIER ();
  if (FINDS_FACTORS)
    find_factors (space->factors, step.length, task.reverse);
}

/* Steps take the two sets of factors by turns, and this one has that of
   PARITY.  Returns the step's decay.  */
FUNCTION real
take_step (struct fragment *state, struct smx_ssd_mma_scan_params p,
           struct task task, struct piece_views views, struct piece piece,
           struct step step, int parity, LOCAL struct scan_space *space,
           LOCAL struct mma_scratch *scratch)
{
  struct step next = next_step (step, piece);
  LOCAL const struct step_factors *factors = &space->factors[parity];
  int pairs = (int)p.shape.R;
  struct fragment y[2] = { fragment_of (0), fragment_of (0) };
  struct fragment scores = fragment_of (0), values[2];
  bool has_scores
      = (SMX_SSD_SHARES_SCORES (TYPE) & !ROTATED) && OUTPUTS && task.b.scores;
  prefetch_step (views, task, piece, step);

  BARRIER ();
  real weights[OWN_WEIGHTS];
  fetch_weights (weights, views, piece, next, task.reverse);
  real decay = factors->decay[0];
  struct operand written[2];
  EACH (u, 2)
    written[u] = operand_of (scaled_columns (get_values (space, u, true),
                                             factors->writing + 16 * u),
                             LEFT, scratch);
  UNROLL
  for (int panel = 0; panel < PANELS; panel++)
    {
      if (panel > 0)
        BARRIER ();
      struct fetched_keys keys = { 0 };
      fetch_keys (&keys, views, panel + 1 < PANELS ? step : next,
                  (panel + 1) % PANELS, pairs);
      if (has_scores && panel == PANELS - 1)
        scores = load_scores (views.scores, step,
                              earliest_of (step, piece, task.reverse),
                              p.score_stride, task.reverse);
      /* This runs once at most.  Were it an `if', ptxas would convert the keys
         before it, and wait for them there.  An emulation has barriers in
         operand_of, which must not be skipped.  */
      NO_UNROLL
      for (int left
           = SMX_MMA_EMULATED ? 1 : (int)p.shape.N - 16 * PANEL_BLOCKS * panel;
           left > 0; left -= SMX_MMA_STATE_COLUMNS)
        advance_panel (state + PANEL_BLOCKS * panel, y, &scores, written,
                       decay, has_scores, &space->panels[panel % 2], scratch);
      put_keys (space, &keys, (panel + 1) % PANELS, pairs);
      if (panel == 0)
        put_weights (&space->factors[!parity], weights);
    }

  bool fetches_early = !SAVES_REGISTERS | (PARTS == 1);
  struct gate gate = fetch_gate (views, task, step);
  struct raw_fragment next_values[2];
  if (fetches_early)
    fetch_step (next_values, views.values, next);
  if (FINDS_FACTORS)
    find_factors (&space->factors[!parity], next.length, task.reverse);
  else if (OUTPUTS)
    put_block (&space->scores[SUBGROUP_ID / 2 + SUBGROUP_ID % 2],
               masked (scores, factors->tokens, task.reverse));
  if (OUTPUTS)
    {
      EACH (t, 2)
        {
          y[t] = scaled_rows (y[t], factors->reading + 16 * t);
          values[t] = get_values (space, t, true);
        }
      BARRIER ();
      add_intra_step_term (y, values, space->scores, scratch);
      if (task.b.d)
        EACH (t, 2)
          y[t] = fused (repeated_row (space->d + 16 * SUBGROUP_ID),
                        get_values (space, t, false), y[t]);
      if (ROTATED && task.b.last_grad && piece.enters && step.first == 0)
        y[0] = with_last_row (
            y[0],
            last_row (task.b.last_grad, p.last_grad,
                      chunk_at (p, task.b.table, piece.position), task.head,
                      p.shape.P),
            0, task.row);
    }
  if (!fetches_early)
    fetch_step (next_values, views.values, next);
  apply_gate (y, &gate, views, task, step, space);
  if (OUTPUTS)
    store_step (views.out, step, y);
  put_values (space, next_values);
  return decay;
}

#endif
