/* Planes that are plain rows, as AMD, Intel and the emulation have them.  */

#ifndef SMX_CL_MMA_PLANES_H
#define SMX_CL_MMA_PLANES_H

FUNCTION int
stored_index (int index)
{
  return index;
}

FUNCTION void
copy_octet (LOCAL uint4 *to, GLOBAL const void *from)
{
  *to = *(GLOBAL const uint4 *)from;
}

FUNCTION void
commit_copies (void)
{
}

#define AWAIT_COPIES(pending) ((void)0)
#define prefetch_line(address, wanted) ((void)(address), (void)(wanted))

FUNCTION GLOBAL char *
address_after (GLOBAL char *address, int count, int bytes)
{
  return address + (int64_t)count * bytes;
}

/* A panel is made of planes.  */
FUNCTION int
panel_slot (int width, int row, int octet)
{
  return (row / 16 * width / 2 + octet / 2) * 32 + row % 16 * 2 + octet % 2;
}

#define mma_get_staged(panel, width, row, column, right, transposed)          \
  mma_get ((LOCAL const union plane *)(panel) + (row) * (width) / 2           \
               + (column),                                                    \
           right, transposed)

FUNCTION void
mma_put (LOCAL union plane *plane, struct packed words)
{
  EACH (i, ENTRIES / 2)
    plane->pairs[8 * fragment_row (2 * i) + fragment_column (2 * i) / 2]
        = words.at[i];
}

FUNCTION void
mma_put_run (LOCAL union plane *plane, int row, int column,
             const uint32_t *words)
{
  EACH (i, 2)
    plane->pairs[8 * row + column / 2 + i] = words[i];
}

/* An operand's entries K, which is even, and K + 1 of a row.  */
FUNCTION uint32_t
pair_along (LOCAL const union plane *plane, int row, int k, bool transposed)
{
  if (!transposed)
    return plane->pairs[8 * row + k / 2];
  return plane->at[16 * k + row]
         | (uint32_t)plane->at[16 * k + 16 + row] << 16;
}

FUNCTION struct packed
mma_take (LOCAL const union plane *plane, bool transposed)
{
  struct packed words;
  EACH (i, ENTRIES / 2)
    words.at[i] = pair_along (plane, fragment_row (2 * i),
                              fragment_column (2 * i), transposed);
  return words;
}

#endif
