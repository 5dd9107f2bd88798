/* The delta rule on matrix units, backward, once mma_scan.cl has kept the
   states and their gradients: the terms that pass between a chunk's
   sub-chunks, or its edges.  backward.cl has the formulas.  As there, a log
   decay's gradient is the sum of the terms that span its token; here none is
   found as a difference.  */

#if TYPE == 2 || (TYPE != 1 && !defined __CUDACC__)

#include "cl/delta_rule/fragments.h"

/* The gradients of a sub-chunk's Qhat, -Khat and Kcheck, and what the states
   multiply to give them: dY, dR and U.  */
enum vector
{
  Q_HAT,
  MINUS_K_HAT,
  K_CHECK,
  VECTORS
};

/* The pairs of different sub-chunks.  */
#define PAIRS (SUB_CHUNKS * (SUB_CHUNKS - 1) / 2)

union grad_space
{
  struct block values[VECTORS][SUB_CHUNKS];
  struct block scores[2][PAIRS]; /* of dQ and -dM */
  real passing[SUB_CHUNKS][TILE][4];
};

/* A number for each run of a fragment, and so for its channel.  */
struct by_run
{
  real at[RUNS];
};

FUNCTION struct by_run
row_products (struct by_run sums, struct fragment a, struct fragment b)
{
  EACH (i, ENTRIES)
    sums.at[i / 4] += a.at[i] * b.at[i];
  return sums;
}

FUNCTION struct fragment
decayed (struct fragment f, struct by_run decays)
{
  EACH (i, ENTRIES)
    f.at[i] *= decays.at[i / 4];
  return f;
}

/* Adds TERMS, times the DECAYS of the sub-chunks [FIRST, END), to *SUMS.  */
FUNCTION void
add_decayed (struct by_run *sums, struct by_run terms,
             const struct by_run *decays, int first, int end)
{
  EACH (run, RUNS)
    {
      EACH (b, SUB_CHUNKS)
        if (b >= first && b < end)
          terms.at[run] *= decays[b].at[run];
      sums->at[run] += terms.at[run];
      FORGET_ON_AMD (sums->at[run]);
    }
}

/* GRADS = the state before the chunk times dY and dR, and the gradient of that
   after it times U.  STATES are those two, as K x V.  Returns their products.
 */
FUNCTION struct by_run
multiply_by_states (struct fragment (*grads)[SUB_CHUNKS],
                    const struct matrix *states, const struct matrix *values,
                    int row, LOCAL union grad_space *space,
                    LOCAL struct mma_scratch *scratch)
{
  struct by_run through = { { 0 } };
  struct fragment own[VECTORS], edges[2];
  EACH (v, VECTORS)
    {
      own[v] = load_fragment (values[v], SUBGROUP_ID, 0);
      EACH (b, SUB_CHUNKS)
        grads[v][b] = fragment_of (0);
    }
  EACH (i, 2)
    edges[i] = gather_view (paired_view (states[i], row, 0));
  int column = 0;
  do
    {
      column++;
      BARRIER ();
      EACH (v, VECTORS)
        {
          put_block (&space->values[v][SUBGROUP_ID], own[v]);
          own[v] = load_fragment (values[v], SUBGROUP_ID, column);
        }
      through = row_products (through, edges[0], edges[1]);
      struct operand left[2];
      EACH (i, 2)
        {
          left[i] = operand_of (edges[i], LEFT, scratch);
          edges[i] = gather_view (paired_view (states[i], row, column));
        }
      BARRIER ();
      EACH (v, VECTORS)
        EACH (b, SUB_CHUNKS)
          multiply_add (&grads[v][b], left[v == K_CHECK],
                        get_block (&space->values[v][b], RIGHT, false));
    }
  while (16 * column < values[K_CHECK].columns);
  return through;
}

/* Takes GRADS from the chunk's edges to their own sub-chunks', by Horner's
   rule in the DECAYS, and adds the terms between different sub-chunks on the
   way. PASSING gets the terms that pass over each.  Each gradient goes to OUTS
   when it is whole.  Those and the VECTORS are K x tokens.  */
FUNCTION void
add_other_sub_chunks (struct fragment (*grads)[SUB_CHUNKS],
                      struct by_run *passing, const struct matrix *vectors,
                      const struct matrix *outs, const struct by_run *decays,
                      int row, LOCAL const union grad_space *space,
                      LOCAL struct mma_scratch *scratch)
{
  const struct by_run zeros = { { 0 } };
  struct operand k_checks[SUB_CHUNKS - 1];
  EACH (v, VECTORS)
    {
      int b = v == K_CHECK ? SUB_CHUNKS - 1 : 0;
      store_paired (outs[v], row, b, grads[v][b]);
    }
  EACH (u, SUB_CHUNKS - 1)
    {
      struct fragment k_check = load_paired (vectors[K_CHECK], row, u);
      struct by_run terms = row_products (zeros, k_check, grads[K_CHECK][u]);
      EACH (b, SUB_CHUNKS)
        if (b > u)
          add_decayed (&passing[b], terms, decays, u + 1, SUB_CHUNKS);
      k_checks[u] = operand_of (k_check, LEFT, scratch);
    }
  EACH (step, SUB_CHUNKS - 1)
    EACH (v, 2)
      {
        int t = SUB_CHUNKS - 1 - step;
        struct fragment reader = load_paired (vectors[v], row, t);
        struct operand left = operand_of (reader, LEFT, scratch);
        EACH (u, SUB_CHUNKS - 1)
          if (u < t)
            {
              LOCAL const struct block *scores
                  = &space->scores[v][t * (t - 1) / 2 + u];
              grads[v][t] = decayed (grads[v][t], decays[u]);
              add_decayed (&passing[u],
                           row_products (zeros, reader, grads[v][t]), decays,
                           u + 1, t);
              multiply_add (&grads[v][t], k_checks[u],
                            get_block (scores, RIGHT, false));
              if (v == 0)
                grads[K_CHECK][u] = decayed (grads[K_CHECK][u], decays[t]);
              multiply_add (&grads[K_CHECK][u], left,
                            get_block (scores, RIGHT, true));
            }
        store_paired (outs[v], row, t, grads[v][t]);
        if (v == 1)
          store_paired (outs[K_CHECK], row, t - 1, grads[K_CHECK][t - 1]);
      }
}

/* The gradients of each sub-chunk's Qhat, -Khat and Kcheck, in DQ, DK and
   DKAPPA, and the sum of the terms PASSING over it.  A work-group owns 64 of
   the K channels of one head's chunk, and a subgroup 16, which are the rows of
   its fragments, as paired_row has them.  */
KERNEL_OF_SIZE (delta_chunk_grads, ITEMS)
(GLOBAL const int64_t *table, GLOBAL const element *dy, GLOBAL const real *dr,
 GLOBAL const real *u, GLOBAL const real *minus_dm,
 GLOBAL const real *dq_matrix, GLOBAL const real *initial,
 GLOBAL const real *between, GLOBAL const real *final_grad,
 GLOBAL const real *between_grads, GLOBAL const real *q_hat,
 GLOBAL const real *minus_k_hat, GLOBAL const real *k_check,
 GLOBAL const real *sub_chunk_decays, GLOBAL real *dq, GLOBAL real *dk,
 GLOBAL real *dkappa, GLOBAL real *passing_terms,
 struct smx_delta_mma_grad_params p)
{
  LOCAL_ARRAY union grad_space space;
  LOCAL_ARRAY struct mma_scratch scratch;
  int K = (int)p.shape.K;
  int64_t index = GROUP_ID;
  int tile = (int)peel (&index, tiles_in (K));
  int row = SUBGROUPS * tile + SUBGROUP_ID;
  int64_t head = peel (&index, p.shape.H);
  struct chunk chunk = find_chunk (p.shape.chunks, table, index);
  struct matrix states[] = {
    transposed (state_at (initial, p.states.initial, between, p.states.between,
                          p.shape, chunk, head, false)),
    transposed (state_at (final_grad, p.state_grads.initial, between_grads,
                          p.state_grads.between, p.shape, chunk, head, true))
  };
  struct matrix values[]
      = { as_elements (token_rows (dy, p.dy, chunk, head, p.shape.V)),
          head_rows (dr, p.dr, p.shape, chunk, head, p.shape.V),
          head_rows (u, p.u, p.shape, chunk, head, p.shape.V) };
  /* A round of the products is shorter than the wait for memory.  */
  EACH (i, 2)
    if (i ? !chunk.last : !chunk.first)
      prefetch_row (transposed (states[i]), LOCAL_ID, TILE * tile);
  EACH (v, VECTORS)
    prefetch_row (values[v], LOCAL_ID % TILE, LOCAL_ID / TILE * TILE);
  struct fragment grads[VECTORS][SUB_CHUNKS];
  struct by_run through
      = multiply_by_states (grads, states, values, row, &space, &scratch);

  struct matrix vectors[] = {
    transposed (head_rows (q_hat, p.in.q_hat, p.shape, chunk, head, K)),
    transposed (
        head_rows (minus_k_hat, p.in.minus_k_hat, p.shape, chunk, head, K)),
    transposed (head_rows (k_check, p.in.k_check, p.shape, chunk, head, K))
  };
  EACH (v, VECTORS)
    prefetch_row (transposed (vectors[v]), LOCAL_ID, TILE * tile);
  struct by_run decays[SUB_CHUNKS], passing[SUB_CHUNKS];
  EACH (b, SUB_CHUNKS)
    EACH (run, RUNS)
      {
        int channel = 16 * row + paired_row (4 * run);
        int64_t at = chunk_decays_at (p.in.decays, p.shape,
                                      SUB_CHUNKS * index + b, head);
        decays[b].at[run] = SPAN * b < chunk.length && channel < K
                                ? sub_chunk_decays[at + channel]
                                : 1;
        passing[b].at[run] = 0;
      }
  /* Two subgroups bring each matrix.  */
  bool of_m = SUBGROUP_ID / 2;
  struct matrix scores = head_rows (of_m ? minus_dm : dq_matrix,
                                    of_m ? p.minus_dm : p.dq_matrix, p.shape,
                                    chunk, head, TILE);
  struct fragment own[PAIRS / 2];
  EACH (i, PAIRS / 2)
    own[i] = SUBGROUP_ID % 2 ? load_fragment (scores, 3, i)
                             : load_fragment (scores, 1 + (i > 0), i / 2);
  BARRIER ();
  EACH (i, PAIRS / 2)
    put_block (&space.scores[of_m][SUBGROUP_ID % 2 * PAIRS / 2 + i], own[i]);
  BARRIER ();
  EACH (b, SUB_CHUNKS)
    add_decayed (&passing[b], through, decays, 0, SUB_CHUNKS);
  struct matrix outs[]
      = { transposed (head_rows (dq, p.dq, p.shape, chunk, head, K)),
          transposed (head_rows (dk, p.dk, p.shape, chunk, head, K)),
          transposed (head_rows (dkappa, p.dkappa, p.shape, chunk, head, K)) };
  add_other_sub_chunks (grads, passing, vectors, outs, decays, row, &space,
                        &scratch);
  BARRIER ();
  EACH (b, SUB_CHUNKS)
    EACH (run, RUNS)
      space.passing[b][16 * SUBGROUP_ID + paired_row (4 * run)]
                   [fragment_column (4 * run) / 4]
          = passing[b].at[run];
  BARRIER ();
  for (int i = LOCAL_ID; i < SUB_CHUNKS * TILE; i += ITEMS)
    if (TILE * tile + i % TILE < K)
      passing_terms[chunk_decays_at (p.passing, p.shape,
                                     SUB_CHUNKS * index + i / TILE, head)
                    + TILE * tile + i % TILE]
          = sum_run (space.passing[i / TILE][i % TILE], 4);
}

#endif
