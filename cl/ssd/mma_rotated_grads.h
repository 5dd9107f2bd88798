/* What variant 1 adds to mma_chunk_grads.cl: each head's own G, biases and
   phases, and the gradients of the last two.  That of the phases is what
   ssd_phase_grads defines, and is found as

     the sum from t on of the cross products of q with dq and of k with dk
     - the chunk's sum of k_cross - exp (gamma_last) cross (S, dS)  */

#ifndef SMX_CL_SSD_MMA_ROTATED_GRADS_H
#define SMX_CL_SSD_MMA_ROTATED_GRADS_H

#include "cl/ssd/mma_chunk_grads.h"

/* Every term of the phase's gradient at a token holds that token's decay.  If
   that is below this, only their rounding is left.  */
#define LEAST_SPANNED_LOG_DECAY (-16)
#define STRETCH (TILE / STRETCHES)
/* In the sums, a work-item has one stretch of one pair at a time.  */
#define ROUNDS ((STRETCHES * PAIRS + ITEMS - 1) / ITEMS)

/* The first and the second line above.  */
enum
{
  BY_TOKEN,
  BY_CHUNK
};

struct rotated_share
{
  struct raw_fragment score_grads[3];
  struct fragment phases[2];
};

/* Returns RAW's diagonal, and leaves the rest.  */
FUNCTION struct raw_fragment
take_diagonal (struct raw_fragment *raw)
{
  struct raw_fragment diagonal = { { 0 }, KEEPS_WIDE };
  EACH (i, ENTRIES)
    {
      int word = KEEPS_WIDE ? i : i / 2;
      uint32_t bits = KEEPS_WIDE ? ~0U : 0xffffU << i % 2 * 16;
      bits = fragment_row (i) == fragment_column (i) ? bits : 0;
      diagonal.words[word] |= raw->words[word] & bits;
      raw->words[word] &= ~bits;
    }
  return diagonal;
}

FUNCTION void
rotate_sides (struct sides *sides, const struct fragment *rotations, bool back)
{
  EACH (side, 2)
    EACH (j, 2)
      sides->at[side][j] = rotated (sides->at[side][j], rotations[j], back);
}

/* Completes the head's gradients in TERMS, and rotates them back.  KEYS have
   no BIASES yet, and LAST_GRAD is that of the sequence's last k.  CROSSES gets
   the terms by token, and TERMS those by chunk.  G's diagonal comes only after
   the cross products, in which its terms would cancel.  */
FUNCTION void
finish_rotated (struct state_terms *terms, struct fragment *crosses,
                struct sides keys, struct rotated_share share,
                LOCAL const real (*biases)[COLUMNS], struct matrix last_grad,
                const struct head_data *h, bool has_pairs,
                LOCAL struct key_space *space,
                LOCAL struct mma_scratch *scratch)
{
  struct fragment rotations[2];
  EACH (side, 2)
    EACH (j, 2)
      keys.at[side][j]
          = sum_of (keys.at[side][j], repeated_row (biases[side] + 16 * j));
  if (has_pairs)
    {
      EACH (j, 2)
        rotations[j] = rotations_of (share.phases[j]);
      rotate_sides (&keys, rotations, false);
    }
  BARRIER ();
  struct raw_fragment diagonal = take_diagonal (&share.score_grads[0]);
  put_score_grads (space, share.score_grads);
  put_keys (space, &keys);
  EACH (side, 2)
    EACH (j, 2)
      keys.at[side][j] = as_multiplied (keys.at[side][j]);
  weigh_state_terms (terms, &keys, space);
  EACH (j, 2)
    terms->crosses[j] = add_crosses (
        product_of (terms->crosses[j], fragment_of (space->decay)),
        keys.at[K_SIDE][j], terms->grads.at[K_SIDE][j]);
  BARRIER ();
  add_intra_chunk_terms (&terms->grads, space);
  EACH (j, 2)
    {
      crosses[j] = fragment_of (0);
      EACH (side, 2)
        crosses[j] = add_crosses (crosses[j], keys.at[side][j],
                                  terms->grads.at[side][j]);
    }
  struct operand left = raw_operand (diagonal, LEFT, scratch);
  EACH (side, 2)
    add_key_block (&terms->grads, side, left, SUBGROUP_ID, space);
  if (last_grad.rows)
    EACH (j, 2)
      terms->grads.at[K_SIDE][j] = with_last_row (
          terms->grads.at[K_SIDE][j], last_grad,
          h->at.chunk.length - 1 - 16 * SUBGROUP_ID, h->column + j);
  if (has_pairs)
    rotate_sides (&terms->grads, rotations, true);
}

/* Only the first entry of each pair.  */
FUNCTION void
put_crosses (LOCAL real (*to)[PAIRS + 2], const struct fragment *crosses)
{
  EACH (j, 2)
    EACH (i, ENTRIES / 2)
      to[16 * SUBGROUP_ID + fragment_row (2 * i)]
        [8 * j + fragment_column (2 * i) / 2]
          = crosses[j].at[2 * i];
}

/* Leaves the sums over each stretch of tokens in SUMS.  */
FUNCTION void
sum_stretches (LOCAL struct token_terms *sums, const struct state_terms *terms,
               const struct fragment *crosses, bool has_pairs)
{
  BARRIER ();
  EACH (side, 2)
    EACH (j, 2)
      put_entries (&sums->grads[16 * SUBGROUP_ID][COLUMNS * side + 16 * j],
                   GRAD_PITCH, terms->grads.at[side][j]);
  if (has_pairs)
    {
      put_crosses (sums->crosses[BY_TOKEN], crosses);
      put_crosses (sums->crosses[BY_CHUNK], terms->crosses);
    }
  BARRIER ();
  EACH (round, ROUNDS)
    {
      int n = ITEMS * round + LOCAL_ID, stretch = n / PAIRS, pair = n % PAIRS;
      if (stretch >= STRETCHES)
        continue;
      real four[4] = { 0, 0, 0, 0 }, entries[4];
      EACH (t, STRETCH)
        {
          unpack4 (
              ((LOCAL const real4 *)sums->grads[STRETCH * stretch + t])[pair],
              entries);
          EACH (i, 4)
            four[i] += entries[i];
        }
      ((LOCAL real4 *)sums->grad_sums[stretch])[pair] = pack4 (four);
      if (has_pairs)
        EACH (line, 2)
          {
            real sum = 0;
            EACH (t, STRETCH)
              sum += sums->crosses[line][STRETCH * stretch + t][pair];
            sums->cross_sums[line][stretch][pair] = sum;
          }
    }
  BARRIER ();
}

/* The chunk's terms of the biases' gradients, in so many of its COLUMNS.  */
FUNCTION void
store_bias_terms (GLOBAL real *of_q, GLOBAL real *of_k, int columns,
                  LOCAL const struct token_terms *sums)
{
  int n = LOCAL_ID % COLUMNS;
  if (LOCAL_ID >= 2 * COLUMNS || n >= columns)
    return;
  real sum = 0;
  EACH (stretch, STRETCHES)
    sum += sums->grad_sums[stretch][LOCAL_ID];
  (LOCAL_ID < COLUMNS ? of_q : of_k)[n] = sum;
}

/* TO has the work-group's pairs.  */
FUNCTION void
store_phase_grads (struct matrix to, LOCAL const real *log_decays,
                   LOCAL const struct token_terms *sums)
{
  EACH (round, ROUNDS)
    {
      int n = ITEMS * round + LOCAL_ID, stretch = n / PAIRS, pair = n % PAIRS;
      if (pair >= to.columns || STRETCH * stretch >= to.rows)
        continue;
      real sum = 0;
      EACH (other, STRETCHES)
        sum -= sums->cross_sums[BY_CHUNK][other][pair];
      EACH (back, STRETCHES - 1)
        {
          real later = sums->cross_sums[BY_TOKEN][STRETCHES - 1 - back][pair];
          sum += STRETCHES - 1 - back > stretch ? later : 0;
        }
      /* Those past the end go where the last one then does.  */
      GLOBAL char *first = entry_at (to, 0, pair);
      EACH (back, STRETCH)
        {
          int t = STRETCH * stretch + STRETCH - 1 - back;
          sum += sums->crosses[BY_TOKEN][t][pair];
          *(GLOBAL real *)address_after (first,
                                         (int)(to.row_stride * sizeof (real)),
                                         min (t, to.rows - 1))
              = log_decays[t] < LEAST_SPANNED_LOG_DECAY ? 0 * sum : sum;
        }
    }
}

#endif
