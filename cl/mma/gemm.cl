/* c = a b^T, or c plus that, for 16-bit a and b, with sums in f32.  A
   work-group owns a square tile of c, and each subgroup a quarter of that.
   DEPTH values of k at a time pass through local memory, and the next are
   copied while the last are multiplied.  CUDA has cuBLAS instead.  */

#define VARIANTS 4

#if !defined __CUDACC__ && (TYPE == 3 || TYPE == 4)

#define MMA_F16 (TYPE == SMX_F16)
#define SAVES_REGISTERS 0

#include "cl/mma/mma.h"

#define TILE SMX_GEMM_TILE (SMX_MMA)
#define DEPTH 32
/* Only NVIDIA's copies go on in the background.  */
#define STAGES (SMX_MMA == SMX_MMA_SYNC ? 3 : 2)
/* The fragments along a side of a subgroup's quarter.  */
#define SPAN (TILE / 32)
/* The octets of an operand that a work-item copies in a stage.  */
#define SHARE (TILE * DEPTH / 8 / ITEMS)
/* The rows of tiles that are taken together, so as to share b in the cache. */
#define BAND 8

/* An operand's octets, in rows as in global memory.  */
struct panel
{
  uint4 at[TILE * DEPTH / 8];
};

#define WIDTH(transposed) (((transposed) ? TILE : DEPTH) / 8)

/* What is left of an operand, as rows in global memory.  */
struct source
{
  GLOBAL const element *data;
  int64_t row_stride, column_stride;
  int64_t depth;
  int width; /* along m or n, up to TILE */
  bool transposed, aligned;
};

FUNCTION struct source
source_of (GLOBAL const element *data, struct smx_view view, int64_t first,
           int64_t size, int64_t K, bool transposed, bool aligned)
{
  struct source source
      = { data + view.offset + first * view.stride[transposed],
          view.stride[0],
          view.stride[1],
          K,
          (int)min (size - first, (int64_t)TILE),
          transposed,
          aligned };
  return source;
}

/* Where a work-item's octet number I starts.  Neighbours share a row.  */

FUNCTION int
octet_row (bool transposed, int i)
{
  return LOCAL_ID / WIDTH (transposed) + ITEMS / WIDTH (transposed) * i;
}

FUNCTION int
octet_column (bool transposed)
{
  return LOCAL_ID % WIDTH (transposed) * 8;
}

FUNCTION LOCAL uint4 *
octet_at (LOCAL struct panel *panel, bool transposed, int row, int column)
{
  return panel->at + panel_slot (WIDTH (transposed), row, column / 8);
}

/* Any strides, with zeros past the ends.  */
FUNCTION void
copy_ragged (LOCAL struct panel *panel, struct source from)
{
  int depth = (int)min (from.depth, (int64_t)DEPTH);
  int rows = from.transposed ? depth : from.width;
  int columns = from.transposed ? from.width : depth;
  NO_UNROLL
  for (int i = 0; i < SHARE; i++)
    {
      int row = octet_row (from.transposed, i);
      int column = octet_column (from.transposed);
      int count = row < rows ? columns - column : 0;
      LOCAL uint4 *to = octet_at (panel, from.transposed, row, column);
      GLOBAL const element *entry
          = from.data + row * from.row_stride + column * from.column_stride;
      uint32_t words[4] = { 0, 0, 0, 0 };
      if (from.aligned && count >= 8)
        {
          copy_octet (to, entry);
          continue;
        }
      if (count > 0)
        EACH (j, 8)
          words[j / 2] |= (j < count ? entry[j * from.column_stride] : 0U)
                          << j % 2 * 16;
      uint4 octet;
      octet.x = words[0];
      octet.y = words[1];
      octet.z = words[2];
      octet.w = words[3];
      *to = octet;
    }
}

/* Whether its next DEPTH values of k need no tests.  */
FUNCTION bool
is_whole (struct source from)
{
  return from.aligned && from.width == TILE && from.depth >= DEPTH;
}

/* Starts to copy those, if there are any.  They may be known to be WHOLE.  */
FUNCTION void
copy_panel (LOCAL struct panel *panel, struct source *from, bool whole)
{
  bool transposed = from->transposed;
  if (whole || is_whole (*from))
    {
      int column = octet_column (transposed);
      GLOBAL const element *entry
          = from->data + octet_row (transposed, 0) * from->row_stride + column;
      EACH (i, SHARE)
        {
          copy_octet (
              octet_at (panel, transposed, octet_row (transposed, i), column),
              entry);
          entry += ITEMS / WIDTH (transposed) * from->row_stride;
        }
    }
  else if (from->depth > 0)
    copy_ragged (panel, *from);
  from->data += DEPTH * (transposed ? from->row_stride : from->column_stride);
  from->depth -= DEPTH;
}

/* For a and b.  */
FUNCTION void
copy_stage (LOCAL struct panel *panels, struct source *sources, bool whole)
{
  copy_panel (panels, sources, whole);
  copy_panel (panels + 1, sources + 1, whole);
  commit_copies ();
}

/* The subgroup's block I of a, or of b, for block K of a stage's PANELS.  */
FUNCTION struct mma_operand
operand_at (LOCAL struct panel *panels, bool right, int i, int k)
{
  bool transposed
      = VARIANT & (right ? SMX_GEMM_B_TRANSPOSED : SMX_GEMM_A_TRANSPOSED);
  int block = (right ? SUBGROUP_ID % 2 : SUBGROUP_ID / 2) * SPAN + i;
  return mma_get_staged (panels[right].at, WIDTH (transposed),
                         transposed ? k : block, transposed ? block : k, right,
                         transposed);
}

#if SMX_MMA == SMX_MMA_SYNC

/* All of those for one K.  */
struct operands
{
  struct mma_operand at[2][SPAN];
};

FUNCTION void
get_operands (struct operands *to, LOCAL struct panel *panels, int k)
{
  EACH (right, 2)
    EACH (i, SPAN)
      to->at[right][i] = operand_at (panels, right, i, k);
}

FUNCTION void
multiply_operands (struct fragment *sums, const struct operands *operands)
{
  EACH (f, SPAN * SPAN)
    mma (&sums[f], &operands->at[0][f / SPAN], &operands->at[1][f % SPAN]);
}

/* Multiplies the STAGE, whose first OPERANDS these are, and fills it anew.
   Returns the next stage, and leaves its first operands.  The barrier lies
   between two products, so that the matrix units have work during it.  */
FUNCTION int
take_stage (struct fragment *sums, struct operands *operands,
            LOCAL struct panel (*panels)[2], int stage, struct source *sources,
            bool whole)
{
  int next = stage + 1 < STAGES ? stage + 1 : 0;
  multiply_operands (sums, operands);
  get_operands (operands, panels[stage], 1);
  AWAIT_COPIES (STAGES - 2);
  BARRIER ();
  copy_stage (panels[stage], sources, whole);
  multiply_operands (sums, operands);
  get_operands (operands, panels[next], 0);
  return next;
}

FUNCTION void
multiply (struct fragment *sums, LOCAL struct panel (*panels)[2],
          struct source *sources)
{
  EACH (stage, STAGES)
    copy_stage (panels[stage], sources, false);
  AWAIT_COPIES (STAGES - 1);
  BARRIER ();
  struct operands operands;
  get_operands (&operands, panels[0], 0);
  int stage = 0;
  /* An emulation's compiler is spared the first loop.  */
  NO_UNROLL
  while (!SMX_MMA_EMULATED && is_whole (sources[0]) && is_whole (sources[1]))
    stage = take_stage (sums, &operands, panels, stage, sources, true);
  NO_UNROLL
  do
    stage = take_stage (sums, &operands, panels, stage, sources, false);
  while (sources->depth > -DEPTH * STAGES);
}

#else

/* The others have no registers to hold all the operands.  */
FUNCTION void
multiply (struct fragment *sums, LOCAL struct panel (*panels)[2],
          struct source *sources)
{
  int stage = 0;
  copy_stage (panels[stage], sources, false);
  do
    {
      BARRIER ();
      copy_stage (panels[!stage], sources, false);
      EACH (k, DEPTH / 16)
        {
          struct mma_operand rights[SPAN];
          EACH (j, SPAN)
            rights[j] = operand_at (panels[stage], true, j, k);
          EACH (i, SPAN)
            {
              struct mma_operand left
                  = operand_at (panels[stage], false, i, k);
              EACH (j, SPAN)
                mma (&sums[SPAN * i + j], &left, &rights[j]);
            }
        }
      stage = !stage;
    }
  while (sources->depth > -DEPTH);
}

#endif

/* Two neighbours in a row of c, of which COUNT exist.  */
FUNCTION void
store_pair (GLOBAL void *c, struct smx_gemm_params p, int64_t index,
            int64_t count, float first, float second)
{
  int64_t next = index + p.c.stride[1];
  if (p.accumulate)
    {
      first += load_either (c, p.c.dtype, index);
      second += count > 1 ? load_either (c, p.c.dtype, next) : 0;
    }
  store_either (c, p.c.dtype, index, first);
  if (count > 1)
    store_either (c, p.c.dtype, next, second);
}

FUNCTION void
store_aligned_pair (GLOBAL void *c, struct smx_gemm_params p, int64_t index,
                    float first, float second)
{
  if (p.c.dtype == SMX_F32)
    {
      GLOBAL float2 *to = (GLOBAL float2 *)((GLOBAL float *)c + index);
      float2 pair;
      pair.x = first + (p.accumulate ? to->x : 0);
      pair.y = second + (p.accumulate ? to->y : 0);
      *to = pair;
      return;
    }
  GLOBAL uint32_t *to = (GLOBAL uint32_t *)((GLOBAL element *)c + index);
  uint32_t old = p.accumulate ? *to : 0;
  first += widen ((element)old);
  second += widen ((element)(old >> 16));
  *to = MMA_F16 ? narrow (first) | (uint32_t)narrow (second) << 16
                : bf16_pair (first, second);
}

/* Intel's compiler will not unroll the stores, and an index would put the sums
   in memory.  So they are taken from the front, and the rest move up.  */
#if SUBGROUP < 32
#define UNROLL_STORES NO_UNROLL
#else
#define UNROLL_STORES UNROLL_IF_REAL
#endif

/* A fragment, from entry (M, N) of c on.  */
FUNCTION void
store_sums (GLOBAL void *c, struct smx_gemm_params p, int64_t m, int64_t n,
            struct fragment sums, bool whole)
{
  UNROLL_STORES
  for (int i = 0; i < ENTRIES; i += 2)
    {
      int64_t r = m + stored_index (fragment_row (i));
      int64_t s = n + stored_index (fragment_column (i));
      if (whole)
        store_aligned_pair (c, p, AT1 (p.c, r) + s, sums.at[0], sums.at[1]);
      else if (r < p.M && s < p.N)
        store_pair (c, p, AT2 (p.c, r, s), p.N - s, sums.at[0], sums.at[1]);
      EACH (j, ENTRIES - 2)
        sums.at[j] = sums.at[j + 2];
    }
}

KERNEL_OF_SIZE (mma_gemm, ITEMS)
(GLOBAL const element *a, GLOBAL const element *b, GLOBAL void *c,
 struct smx_gemm_params p)
{
  LOCAL_ARRAY struct panel panels[STAGES][2];
  int64_t band = GROUP_ID;
  int64_t n = peel (&band, BAND * ((p.N + TILE - 1) / TILE));
  int64_t rows = min ((p.M + TILE - 1) / TILE - BAND * band, (int64_t)BAND);
  int64_t m = (BAND * band + peel (&n, rows)) * TILE;
  n *= TILE;
  struct source sources[]
      = { source_of (a, p.a, m, p.M, p.K, VARIANT & SMX_GEMM_A_TRANSPOSED,
                     p.a_aligned),
          source_of (b, p.b, n, p.N, p.K, VARIANT & SMX_GEMM_B_TRANSPOSED,
                     p.b_aligned) };
  int row = SUBGROUP_ID / 2 * SPAN, column = SUBGROUP_ID % 2 * SPAN;
  struct fragment sums[SPAN * SPAN];
  EACH (i, SPAN * SPAN)
    sums[i] = fragment_of (0);
  multiply (sums, panels, sources);

  bool whole
      = p.c_aligned && sources[0].width == TILE && sources[1].width == TILE;
  UNROLL_STORES
  for (int f = 0; f < SPAN * SPAN; f++)
    {
      store_sums (c, p, m + 16 * (row + f / SPAN),
                  n + 16 * (column + f % SPAN), sums[0], whole);
      shift_in (sums, SPAN * SPAN, sums[0]);
    }
}

#endif
