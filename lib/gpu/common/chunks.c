/* Cuts a call's sequences into chunks.  */

#include "gpu/common/chunks.h"

#include "gpu/common/offsets.h"

static int64_t
chunks_in (int64_t tokens, int64_t length)
{
  return smx_max (smx_ceil_div (tokens, length), 1);
}

static void
fill_table (const struct smx_chunks *chunks, const int64_t *offsets,
            int row_bits, int64_t *pairs)
{
  int64_t *firsts = pairs + 2 * (chunks->count + 1);
  int64_t chunk = 0;
  for (int64_t s = 0; s <= chunks->sequences; s++)
    {
      int64_t tokens = s < chunks->sequences ? offsets[s + 1] - offsets[s] : 0;
      firsts[s] = chunk;
      for (int64_t i = 0; i < chunks_in (tokens << row_bits, chunks->length);
           i++, chunk++)
        {
          pairs[2 * chunk] = s;
          pairs[2 * chunk + 1] = (offsets[s] << row_bits) + i * chunks->length;
        }
    }
}

static int64_t
table_entries (const struct smx_chunks *chunks)
{
  return 2 * (chunks->count + 1) + chunks->sequences + 1;
}

static seqmix_status
cut_on_device (struct smx_gpu *gpu, struct smx_call *call,
               struct smx_gpu_cuts *cuts)
{
  struct smx_chunks *chunks = &cuts->chunks;
  chunks->count
      = smx_most_pieces (&call->sizes, chunks->length >> cuts->row_bits);
  int64_t entries = table_entries (chunks);
  cuts->longest = smx_min (chunks->tokens, chunks->length);
  cuts->table = smx_take (&call->scratch, SEQMIX_I64, 1, &entries);
  chunks->table_offset = smx_gpu_offset (&cuts->table);
  return smx_gpu_tabulate_chunks (gpu, call, cuts);
}

seqmix_status
smx_gpu_cut (struct smx_gpu *gpu, struct smx_call *call, int64_t length,
             struct smx_gpu_cuts *cuts)
{
  return smx_gpu_cut_rows (gpu, call, length, 0, cuts);
}

seqmix_status
smx_gpu_cut_rows (struct smx_gpu *gpu, struct smx_call *call, int64_t length,
                  int row_bits, struct smx_gpu_cuts *cuts)
{
  const struct smx_sizes *sizes = &call->sizes;
  struct smx_chunks *chunks = &cuts->chunks;
  int64_t T = sizes->T << row_bits;
  *cuts = (struct smx_gpu_cuts){
    .chunks = { .sequences = sizes->S, .length = length, .tokens = T },
    .row_bits = row_bits
  };
  if (smx_present (&call->device_offsets))
    return cut_on_device (gpu, call, cuts);
  if (!call->offsets)
    {
      chunks->per_sequence = chunks_in (T, length);
      chunks->count = sizes->S * chunks->per_sequence;
      cuts->longest = smx_min (T, length);
      return SEQMIX_OK;
    }

  for (int64_t s = 0; s < sizes->S; s++)
    {
      int64_t tokens = smx_sequence_of (call, s).length << row_bits;
      chunks->count += chunks_in (tokens, length);
      cuts->longest = smx_max (cuts->longest, smx_min (tokens, length));
    }
  int64_t *entries;
  SMX_TRY (smx_gpu_begin_table (gpu, call, table_entries (chunks),
                                &cuts->table, &entries));
  chunks->table_offset = smx_gpu_offset (&cuts->table);
  if (!call->measuring)
    fill_table (chunks, call->offsets, row_bits, entries);
  return smx_gpu_send_table (gpu, call, &cuts->table);
}
