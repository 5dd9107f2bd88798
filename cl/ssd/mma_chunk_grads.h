/* The terms of dq and dk that mma_chunk_grads.cl finds in both variants.  */

#ifndef SMX_CL_SSD_MMA_CHUNK_GRADS_H
#define SMX_CL_SSD_MMA_CHUNK_GRADS_H

#include "cl/ssd/mma_slice.h"

/* The two sides.  That of q has dy and the state before the chunk, and that of
   k has x and the gradient of the state after it.  */
enum
{
  Q_SIDE,
  K_SIDE
};

#define COLUMNS SMX_SSD_KEY_COLUMNS
#define PAIRS (COLUMNS / 2)
/* The sums over a chunk's tokens are first found for each of these parts.  */
#define STRETCHES 8

/* The subgroup's 16 tokens of both sides, in the work-group's columns.  */
struct sides
{
  struct fragment at[2][2];
};

/* For the sums over the tokens.  The extra columns spread the rows over the
   banks.  */
#define GRAD_PITCH (2 * COLUMNS + 16)

struct token_terms
{
  real grads[TILE][GRAD_PITCH], grad_sums[STRETCHES][2 * COLUMNS];
  real crosses[2][TILE][PAIRS + 2], cross_sums[2][STRETCHES][PAIRS];
};

struct key_space
{
  union
  {
    struct
    {
      struct block sides[2][4][2]; /* of the states, or of the keys */
      struct block score_grads[10];
    } blocks;
    struct token_terms terms;
  } large;
  real biases[ROTATED ? SMX_SSD_MOST_SLICE_HEADS : 1][2][COLUMNS];
  real dots[SMX_SSD_DOTS][TILE][4]; /* the lanes' parts */
  /* The decay between each token and the side's state, and the token's w.  */
  real edges[2][TILE], past[TILE], log_decays[TILE];
  real decay; /* over the chunk */
};

/* The states between chunks, and those at one end of the sequences.  */
struct state_data
{
  struct lane_view between; /* the subgroup's rows; none at that end */
  GLOBAL const real *end;   /* null unless the chunk is there */
  struct smx_view end_view;
};

/* The views move on from head to head.  */
struct head_data
{
  struct slice at;
  int column; /* the work-group's first block */
  struct lane_view values[2];
  struct state_data states[2];
  GLOBAL const real *weights;
  struct lane_view angles, score_grads;
};

/* What passes from the products with the states to the rest.  */
struct state_terms
{
  struct sides grads;
  /* The terms of S . dS, and of each pair's cross product.  */
  real through[RUNS];
  struct fragment crosses[2];
};

FUNCTION void
add_dots (real *dots, struct fragment a, struct fragment b)
{
  EACH (i, ENTRIES)
    dots[i / 4] += a.at[i] * b.at[i];
}

/* SUMS, with each pair's cross product added to its first entry.  */
FUNCTION struct fragment
add_crosses (struct fragment sums, struct fragment a, struct fragment b)
{
  EACH (i, ENTRIES / 2)
    sums.at[2 * i] += cross_of (pair_in (&a, i), pair_in (&b, i));
  return sums;
}

/* F as the workspace would give it back.  */
FUNCTION struct raw_fragment
as_if_kept (struct fragment f)
{
  struct raw_fragment raw = { { 0 }, KEEPS_WIDE };
  EACH (i, ENTRIES)
    if (KEEPS_WIDE)
      raw.words[i] = AS_UINT (f.at[i]);
    else if (i % 2)
      raw.words[i / 2] = bf16_pair (f.at[i - 1], f.at[i]);
  return raw;
}

/* The subgroup's fragments of a state, from block ROW on.  */
FUNCTION void
fetch_state (struct raw_fragment *raw, struct state_data state,
             struct smx_ssd_shape shape, const struct head_data *h, int row)
{
  if (state.end)
    {
      int head = (int)h->at.head, column = h->column;
      FORGET (head);
      FORGET (column);
      EACH (j, 2)
        raw[j] = as_if_kept (gather_fragment (
            end_state (state.end, state.end_view, shape, h->at.chunk, head),
            row + SUBGROUP_ID, column + j));
    }
  else
    EACH (j, 2)
      raw[j] = fetch_aligned (view_at (state.between, row, j));
}

/* What the products with the states need, for four blocks of P.  */
struct fetched_head
{
  struct raw_fragment states[2][2], values[2][4];
  struct token_weights token, last;
  real log_decay;
};

FUNCTION void
fetch_operands (struct fetched_head *fetched, const struct head_data *h,
                struct smx_ssd_shape shape, int row)
{
  EACH (side, 2)
    fetch_state (fetched->states[side], h->states[side], shape, h, row);
  EACH (side, 2)
    EACH (i, 4)
      fetched->values[side][i]
          = fetch_aligned (view_at (view_at (h->values[side], 0, row), 0, i));
  fetched->token = token_at (h->weights, shape, h->at, LOCAL_ID);
  fetched->last = token_at (h->weights, shape, h->at, h->at.chunk.length - 1);
  fetched->log_decay
      = LOCAL_ID < h->at.chunk.length ? h->weights[LOCAL_ID] : 0;
}

FUNCTION void
put_factors (LOCAL struct key_space *space, struct token_weights token,
             struct token_weights last, real log_decay, int length)
{
  int t = LOCAL_ID;
  if (t >= TILE)
    return;
  space->edges[Q_SIDE][t]
      = t < length ? quick_exp (token.high + token.low) : 0;
  space->edges[K_SIDE][t]
      = t < length ? quick_exp (log_decay_between (token, last)) : 0;
  space->past[t] = token.past;
  if (ROTATED)
    space->log_decays[t] = log_decay;
  if (t == 0)
    space->decay = quick_exp (last.high + last.low);
}

/* dy S and x dS.  It also puts the head's factors in SPACE.  */
FUNCTION void
multiply_by_states (struct state_terms *terms, const struct head_data *h,
                    struct smx_ssd_shape shape, LOCAL struct key_space *space,
                    LOCAL struct mma_scratch *scratch)
{
  EACH (j, 2)
    {
      terms->grads.at[Q_SIDE][j] = fragment_of (0);
      terms->grads.at[K_SIDE][j] = fragment_of (0);
      terms->crosses[j] = fragment_of (0);
    }
  EACH (run, RUNS)
    terms->through[run] = 0;
  int row = 0;
  NO_UNROLL
  do
    {
      struct fetched_head fetched;
      fetch_operands (&fetched, h, shape, row);
      BARRIER ();
      EACH (j, 2)
        {
          struct fragment state = widened (fetched.states[Q_SIDE][j]);
          struct fragment grad = widened (fetched.states[K_SIDE][j]);
          add_dots (terms->through, state, grad);
          terms->crosses[j] = add_crosses (terms->crosses[j], state, grad);
          EACH (side, 2)
            put_raw (&space->large.blocks.sides[side][SUBGROUP_ID][j],
                     fetched.states[side][j]);
        }
      put_factors (space, fetched.token, fetched.last, fetched.log_decay,
                   h->at.chunk.length);
      BARRIER ();
      EACH (i, 4)
        EACH (side, 2)
          {
            LOCAL const struct block *state
                = space->large.blocks.sides[side][i];
            struct operand left
                = raw_operand (fetched.values[side][i], LEFT, scratch);
            multiply_add_two (terms->grads.at[side], left,
                              get_block (state, RIGHT, true), left,
                              get_block (state + 1, RIGHT, true));
          }
    }
  while (16 * (row += 4) < shape.P);
}

FUNCTION void
put_dots (LOCAL real (*to)[4], const real *dots)
{
  EACH (run, RUNS)
    to[16 * SUBGROUP_ID + fragment_row (4 * run)]
      [fragment_column (4 * run) / 4]
        = dots[run];
}

/* Applies the factors, and leaves the dot products with the KEYS in SPACE.  */
FUNCTION void
weigh_state_terms (struct state_terms *terms, const struct sides *keys,
                   LOCAL struct key_space *space)
{
  EACH (side, 2)
    {
      real dots[RUNS] = { 0 };
      EACH (j, 2)
        {
          struct fragment *grads = &terms->grads.at[side][j];
          *grads = scaled_rows (*grads, space->edges[side] + 16 * SUBGROUP_ID);
          add_dots (dots, keys->at[side][j], *grads);
          if (side == K_SIDE)
            *grads = scaled_rows (*grads, space->past + 16 * SUBGROUP_ID);
        }
      put_dots (space->dots[side == K_SIDE ? SMX_K_DOT : SMX_Q_DOT], dots);
    }
  put_dots (space->dots[SMX_STATE_DOT], terms->through);
}

/* After a barrier, adds those up.  */
FUNCTION void
store_dots (GLOBAL real *to, LOCAL const struct key_space *space)
{
  EACH (round, (SMX_SSD_DOTS * TILE + ITEMS - 1) / ITEMS)
    {
      int i = ITEMS * round + LOCAL_ID;
      real parts[4];
      if (i >= SMX_SSD_DOTS * TILE)
        continue;
      unpack4 (((LOCAL const real4 *)space->dots)[i], parts);
      to[i] = (parts[0] + parts[1]) + (parts[2] + parts[3]);
    }
}

/* A subgroup brings its own block on G's diagonal, and up to two below it.  */
FUNCTION void
fetch_score_grads (struct raw_fragment *raw, struct lane_view grads)
{
  raw[0] = fetch_aligned (view_at (grads, SUBGROUP_ID, SUBGROUP_ID));
  raw[1]
      = fetch_aligned (view_at (grads, 3, SUBGROUP_ID < 3 ? SUBGROUP_ID : 4));
  raw[2]
      = fetch_aligned (view_at (grads, SUBGROUP_ID ? 2 : 1, SUBGROUP_ID / 2));
}

FUNCTION LOCAL struct block *
score_block (LOCAL struct key_space *space, int t, int u)
{
  return &space->large.blocks.score_grads[t * (t + 1) / 2 + u];
}

FUNCTION void
put_score_grads (LOCAL struct key_space *space, const struct raw_fragment *raw)
{
  put_raw (score_block (space, SUBGROUP_ID, SUBGROUP_ID), raw[0]);
  if (SUBGROUP_ID < 3)
    {
      put_raw (score_block (space, 3, SUBGROUP_ID), raw[1]);
      put_raw (score_block (space, SUBGROUP_ID ? 2 : 1, SUBGROUP_ID / 2),
               raw[2]);
    }
}

FUNCTION void
put_keys (LOCAL struct key_space *space, const struct sides *keys)
{
  EACH (side, 2)
    EACH (j, 2)
      put_block (&space->large.blocks.sides[side][SUBGROUP_ID][j],
                 keys->at[side][j]);
}

/* Adds LEFT times block U of the other side's keys to the SIDE of SUMS.  */
FUNCTION void
add_key_block (struct sides *sums, int side, struct operand left, int u,
               LOCAL const struct key_space *space)
{
  LOCAL const struct block *keys = space->large.blocks.sides[!side][u];
  multiply_add_two (sums->at[side], left, get_block (keys, RIGHT, true), left,
                    get_block (keys + 1, RIGHT, true));
}

/* Adds G k to dq, and G^T q to dk.  */
FUNCTION void
add_intra_chunk_terms (struct sides *sums, LOCAL struct key_space *space)
{
  NO_UNROLL
  for (int u = 0; u <= SUBGROUP_ID; u++)
    add_key_block (
        sums, Q_SIDE,
        get_block (score_block (space, SUBGROUP_ID, u), LEFT, false), u,
        space);
  NO_UNROLL
  for (int t = SUBGROUP_ID; t < 4; t++)
    add_key_block (sums, K_SIDE,
                   get_block (score_block (space, t, SUBGROUP_ID), LEFT, true),
                   t, space);
}

#endif
