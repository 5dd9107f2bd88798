/* A decoding step of Mamba-3.  For each token,

       state = alpha (state + (1 - lambda) Delta last_x (x) last_k)
               + lambda Delta x (x) k
       y = (state . q + d x) silu (z)

   Every row needs the old phase and last_k, which may be replaced in place, so
   a work-group owns a whole head.  It takes that in the tiles of step.h; usual
   sizes, and the variant for one token, have only one.  While the state is on
   its way, the group stages the keys and the steps of the phase, and then
   rotates the keys where they lie.  It writes the small states last, from what
   it has staged.  */

#define VARIANTS 5
#define RESIDENT_GROUPS 2
#define ROWS SMX_MAMBA3_STEP_ROWS
#define HEIGHT SMX_MAMBA3_STEP_HEIGHT (THREADS)
#define PARTS SMX_MAMBA3_STEP_PARTS (THREADS, VARIANT)
#define HAS_LAST true

#include "cl/ssd/mamba3_discretize.h"
#include "cl/ssd/step_tokens.h"

#if HAS_STEP

struct tensors
{
  GLOBAL const element *b, *c, *x, *z;
  GLOBAL const void *dt, *a, *trap, *angle, *snapshots;
  GLOBAL const real *dt_bias, *b_bias, *c_bias, *d;
  GLOBAL const real *phase_in, *last_k_in, *last_x_in;
  GLOBAL real *phase_out, *last_k_out, *last_x_out;
};

/* Where entry I of the head's row lies, or null if the tensor is absent.  */
#define PARAMETER(name, i) prefetched (from.name, AT2 (p.name, at.head, i))
#define OLD_STATE(name, i)                                                    \
  prefetched (has_slot (at) ? from.name : 0,                                  \
              AT3 (p.name, (uint32_t)at.slot, at.head, i))

FUNCTION real
real_or_zero (GLOBAL const real *entry, int64_t index)
{
  return entry ? entry[index] : 0;
}

/* A work-item has a share of the tokens for a pair of columns, for a phase,
   and for a row.  Of these, it has at most one token's weights.  */

FUNCTION struct share
pair_share (struct smx_mamba3_step_params p, int id)
{
  return share_below (id, p.pair_bits, p.shape.pitch / 2);
}

/* For one token, a phase is its pair's, and needs no barrier.  */
FUNCTION struct share
phase_share (struct smx_mamba3_step_params p)
{
  return share_below (id_from (ONE_TOKEN ? 0 : 1), p.phase_bits, p.R);
}

/* What changes from token to token.  */
struct readers
{
  struct share pair, phase;
  GLOBAL const element *b, *c;
  GLOBAL const void *dt, *angle;
  struct row_reader row;
};

struct inputs
{
  fetched b[2], c[2], dt, angle;
  struct row_inputs row;
};

/* What it reads only once.  Null is for zero.  */
struct sources
{
  GLOBAL const real *b_bias, *c_bias, *last_k, *dt_bias, *phase, *last_x, *d;
  GLOBAL const void *dt, *a, *trap; /* for the weights */
};

struct values
{
  real b_bias[2], c_bias[2], last_k[2], dt_bias, phase, last_x, d;
  fetched dt, a, trap;
  int marked;
};

FUNCTION int
weighed_token (void)
{
  return LOCAL_SIZE - 1 - LOCAL_ID;
}

FUNCTION void
find_pair (struct readers *readers, struct sources *sources,
           struct smx_mamba3_step_params p, struct tensors from,
           struct place at)
{
  uint32_t t = readers->pair.token, column = 2 * readers->pair.entry;
  if (readers->pair.token >= p.shape.slots.tokens || (int)column >= p.shape.N)
    return;
  readers->b = from.b + AT4 (p.b, at.batch, t, at.group, column);
  readers->c = from.c + AT4 (p.c, at.batch, t, at.group, column);
  PREFETCH (readers->b);
  PREFETCH (readers->c);
  sources->b_bias = PARAMETER (b_bias, column);
  sources->c_bias = PARAMETER (c_bias, column);
  if (t == 0)
    sources->last_k = OLD_STATE (last_k_in, column);
}

FUNCTION void
find_phase (struct readers *readers, struct sources *sources,
            struct smx_mamba3_step_params p, struct tensors from,
            struct place at)
{
  uint32_t t = readers->phase.token, i = readers->phase.entry;
  if (readers->phase.token >= p.shape.slots.tokens)
    return;
  readers->dt
      = either_entry (from.dt, p.dt_type, AT3 (p.dt, at.batch, t, at.head));
  readers->angle = either_entry (from.angle, p.angle.dtype,
                                 AT4 (p.angle, at.batch, t, at.head, i));
  PREFETCH (readers->dt);
  PREFETCH (readers->angle);
  if (t == 0)
    sources->phase = OLD_STATE (phase_in, i);
}

FUNCTION void
find_weights (struct sources *sources, struct smx_mamba3_step_params p,
              struct tensors from, struct place at)
{
  uint32_t t = weighed_token ();
  if ((int)t >= p.shape.slots.tokens)
    return;
  sources->dt
      = either_entry (from.dt, p.dt_type, AT3 (p.dt, at.batch, t, at.head));
  sources->a
      = either_entry (from.a, p.a_type, AT3 (p.a, at.batch, t, at.head));
  sources->trap = either_entry (from.trap, p.trap_type,
                                AT3 (p.trap, at.batch, t, at.head));
  PREFETCH (sources->dt);
  PREFETCH (sources->a);
  PREFETCH (sources->trap);
}

/* While earlier kernels run.  Only the first tile stages keys.  */
FUNCTION void
find_inputs (struct readers *readers, struct sources *sources,
             struct smx_mamba3_step_params p, struct tensors from,
             struct place at)
{
  readers->pair = pair_share (p, LOCAL_ID);
  readers->phase = phase_share (p);
  if (at.top > 0)
    readers->pair.token = readers->phase.token = SMX_STEP_TOKENS;
  readers->row
      = start_rows (p.shape, at, id_from (2), from.x, p.x, from.z, p.z);
  find_pair (readers, sources, p, from, at);
  find_phase (readers, sources, p, from, at);
  find_weights (sources, p, from, at);
  sources->dt_bias = prefetched (from.dt_bias, AT1 (p.dt_bias, at.head));
  if (readers->row.is_inside && readers->row.share.token == 0)
    {
      uint32_t row = at.top + readers->row.share.entry;
      sources->last_x = OLD_STATE (last_x_in, row);
      sources->d = PARAMETER (d, row);
    }
}

FUNCTION bool
has_column (struct smx_mamba3_step_params p, struct share pair, int i)
{
  return pair.token < p.shape.slots.tokens && 2 * pair.entry + i < p.shape.N;
}

FUNCTION struct inputs
read_inputs (struct smx_mamba3_step_params p, struct readers from, bool has_z)
{
  struct inputs given = { { 0 } };
  if (from.phase.token < p.shape.slots.tokens)
    {
      given.dt = fetch_bits (from.dt, p.dt_type, 0);
      given.angle = fetch_bits (from.angle, p.angle.dtype, 0);
    }
  UNROLL
  for (int i = 0; i < 2; i++)
    if (has_column (p, from.pair, ALIGNED ? 0 : i))
      {
        given.b[i] = from.b[i * p.b.stride[3]];
        given.c[i] = from.c[i * p.c.stride[3]];
      }
  given.row = read_row (p.shape, from.row, has_z);
  return given;
}

FUNCTION struct values
read_values (struct smx_mamba3_step_params p, struct sources from,
             struct share pair, struct place at, GLOBAL const void *snapshots)
{
  struct values values = { { 0 } };
  values.dt_bias = real_or_zero (from.dt_bias, 0);
  values.phase = real_or_zero (from.phase, 0);
  if (weighed_token () < p.shape.slots.tokens)
    {
      values.dt = fetch_bits (from.dt, p.dt_type, 0);
      values.a = fetch_bits (from.a, p.a_type, 0);
      values.trap = fetch_bits (from.trap, p.trap_type, 0);
      values.marked = marked_slot (p.shape, at, snapshots, weighed_token ());
    }
  UNROLL
  for (int i = 0; i < 2; i++)
    if (has_column (p, pair, ALIGNED ? 0 : i))
      {
        values.b_bias[i] = real_or_zero (from.b_bias, i * p.b_bias.stride[1]);
        values.c_bias[i] = real_or_zero (from.c_bias, i * p.c_bias.stride[1]);
        values.last_k[i]
            = real_or_zero (from.last_k, i * p.last_k_in.stride[2]);
      }
  values.last_x = real_or_zero (from.last_x, 0);
  values.d = real_or_zero (from.d, 0);
  return values;
}

FUNCTION struct readers
next_tokens (struct readers readers, struct smx_mamba3_step_params p)
{
  uint32_t pairs = readers.pair.step, phases = readers.phase.step;
  readers.pair.token = later_token (readers.pair, readers.pair.token);
  readers.b += pairs * p.b.stride[1];
  readers.c += pairs * p.c.stride[1];
  readers.phase.token = later_token (readers.phase, readers.phase.token);
  readers.dt = either_entry (readers.dt, p.dt_type, phases * p.dt.stride[1]);
  readers.angle = either_entry (readers.angle, p.angle.dtype,
                                phases * p.angle.stride[1]);
  readers.row = next_row (readers.row, p.x, p.z);
  return readers;
}

FUNCTION LOCAL real *
pair_in (LOCAL struct stage *stage, struct smx_step_shape p, int start, int i)
{
  return stage->keys + start + key_index (p, 2 * i);
}

FUNCTION void
put_pair (LOCAL real *to, struct pair pair)
{
  to[0] = pair.x;
  to[1] = pair.y;
}

FUNCTION void
stage_pair (LOCAL struct stage *stage, struct smx_step_shape p,
            struct share share, struct inputs given, struct values values)
{
  struct pair k = { value_of (given.b[0], TYPE) + values.b_bias[0],
                    value_of (given.b[1], TYPE) + values.b_bias[1] };
  struct pair q = { value_of (given.c[0], TYPE) + values.c_bias[0],
                    value_of (given.c[1], TYPE) + values.c_bias[1] };
  struct pair last_k = { values.last_k[0], values.last_k[1] };
  put_pair (pair_in (stage, p, k_start (p, share.token), share.entry), k);
  put_pair (pair_in (stage, p, q_start (p, share.token), share.entry), q);
  if (share.token == 0)
    put_pair (pair_in (stage, p, k_start (p, -1), share.entry), last_k);
}

/* In turns.  The first token's starts from the old phase.  */
FUNCTION real
find_phase_step (struct smx_mamba3_step_params p, int t, struct inputs given,
                 struct values values)
{
  real raw = value_of (given.dt, p.dt_type) + values.dt_bias;
  return (t == 0 ? turns_of (values.phase) : 0)
         + phase_step (value_of (given.angle, p.angle.dtype),
                       p.activation.activated ? raw : softplus (raw));
}

FUNCTION struct weights
weights_of (struct smx_mamba3_step_params p, struct values values)
{
  real raw = value_of (values.dt, p.dt_type) + values.dt_bias;
  real a = value_of (values.a, p.a_type);
  real trap = value_of (values.trap, p.trap_type);
  real delta = p.activation.activated ? raw : quick_softplus (raw);
  real heavy_tail = a >= 0 ? 1 + a : quick_inverse (1 - a);
  real rate
      = clamped (p.activation.heavy_tail ? heavy_tail : quick_softplus (a),
                 real_of (p.activation.floor), INFINITY);
  real decay = quick_exp (p.activation.activated ? a : -rate * delta);
  struct weights weights
      = { decay, quick_sigmoid (trap) * delta,
          decay * quick_sigmoid (-trap) * delta, values.marked };
  return weights;
}

/* The steps of the phase, [T,R], go where the parts will be.  GIVEN is of the
   READERS' first tokens.  */
FUNCTION void
stage_tokens (LOCAL struct stage *stage, struct smx_mamba3_step_params p,
              struct readers readers, struct inputs given,
              struct values values, bool has_z)
{
  int T = p.shape.slots.tokens;
  struct share row = readers.row.share;
  NO_UNROLL
  do
    {
      struct readers now = readers;
      struct inputs next = { { 0 } };
      readers = next_tokens (readers, p);
      if (T > 1)
        next = read_inputs (p, readers, has_z);
      if (now.phase.token < T)
        stage->parts[now.phase.token * p.R + now.phase.entry]
            = find_phase_step (p, now.phase.token, given, values);
      if (now.pair.token < T)
        stage_pair (stage, p.shape, now.pair, given, values);
      stage_row (stage, p.shape, now.row.share, given.row, has_z);
      given = next;
    }
  while (T > 1
         && min (min (readers.pair.token, readers.phase.token),
                 readers.row.share.token)
                < T);
  if (row.token == 0)
    {
      stage->x[0][row.entry] = values.last_x;
      stage->d[row.entry] = values.d;
    }
  if (weighed_token () < T)
    stage->weights[weighed_token ()] = weights_of (p, values);
}

FUNCTION void
rotate_pair (LOCAL real *entries, struct pair by)
{
  struct pair pair = { entries[0], entries[1] };
  put_pair (entries, rotate (pair, by));
}

/* PHASES gets each token's, [T,R], in turns.  */
FUNCTION void
rotate_keys (LOCAL struct stage *stage, LOCAL real *phases,
             struct smx_mamba3_step_params p)
{
  struct share own = phase_share (p);
  NO_UNROLL
  for (int t = own.token; t < p.shape.slots.tokens; t = later_token (own, t))
    {
      real turns
          = phase_after (stage->parts + own.entry, p.R, ONE_TOKEN ? 0 : t);
      struct pair by = cos_sin (turns);
      rotate_pair (pair_in (stage, p.shape, k_start (p.shape, t), own.entry),
                   by);
      rotate_pair (pair_in (stage, p.shape, q_start (p.shape, t), own.entry),
                   by);
      phases[t * p.R + own.entry] = turns;
    }
}

/* Where the states after token T go: the snapshot's slot, or with I, the
   sequence's own.  Negative for none.  */
FUNCTION int
target_slot (LOCAL const struct stage *stage, struct smx_step_shape p,
             struct place at, int t, int i)
{
  return i == 0                    ? staged_mark (stage, t)
         : t == p.slots.tokens - 1 ? at.slot
                                   : -1;
}

/* A work-item's share of the small states, and where it lies in slot 0.  For
   one token, those who have no y to find write them.  */
struct targets
{
  struct share pair, row;
  int64_t phase, last_k, last_x;
};

FUNCTION struct targets
find_targets (struct smx_mamba3_step_params p, struct place at)
{
  struct targets to
      = { pair_share (p, id_from (2)),
          share_below (id_from (3), p.shape.height_bits, p.shape.P - at.top),
          0, 0, 0 };
  uint32_t pair = to.pair.entry, row = at.top + to.row.entry;
  if (to.pair.token < p.shape.slots.tokens)
    {
      to.phase = found_early (AT3 (p.phase_out, 0, at.head, pair));
      to.last_k = found_early (AT3 (p.last_k_out, 0, at.head, 2 * pair));
    }
  if (to.row.token < p.shape.slots.tokens)
    to.last_x = found_early (AT3 (p.last_x_out, 0, at.head, row));
  return to;
}

FUNCTION void
store_keys (LOCAL struct stage *stage, LOCAL const real *phases,
            struct smx_mamba3_step_params p, struct tensors from,
            struct place at, struct targets to)
{
  struct share own = to.pair;
  NO_UNROLL
  for (int t = own.token; t < p.shape.slots.tokens; t = later_token (own, t))
    {
      LOCAL const real *k
          = pair_in (stage, p.shape, k_start (p.shape, t), own.entry);
      UNROLL
      for (int i = 0; i < 2; i++)
        {
          int slot = target_slot (stage, p.shape, at, t, i);
          if (slot < 0 || !has_column (p, own, 0))
            continue;
          if (from.phase_out && own.entry < p.R)
            from.phase_out[to.phase + (uint32_t)slot * p.phase_out.stride[0]]
                = radians_of (phases[t * p.R + own.entry]);
          if (!from.last_k_out)
            continue;
          GLOBAL real *last_k = from.last_k_out + to.last_k
                                + (uint32_t)slot * p.last_k_out.stride[0];
          last_k[0] = k[0];
          if (ALIGNED || has_column (p, own, 1))
            last_k[p.last_k_out.stride[2]] = k[1];
        }
    }
}

FUNCTION void
store_last_x (LOCAL const struct stage *stage, struct smx_mamba3_step_params p,
              struct tensors from, struct place at, struct targets to)
{
  struct share own = to.row;
  NO_UNROLL
  for (int t = own.token; t < p.shape.slots.tokens; t = later_token (own, t))
    {
      UNROLL
      for (int i = 0; i < 2; i++)
        {
          int slot = target_slot (stage, p.shape, at, t, i);
          if (slot >= 0 && from.last_x_out)
            from.last_x_out[to.last_x
                            + (uint32_t)slot * p.last_x_out.stride[0]]
                = stage->x[1 + t][own.entry];
        }
    }
}

KERNEL_PREFETCHING (mamba3_step)
(GLOBAL const stored *state_in, GLOBAL stored *state_out,
 GLOBAL const element *b, GLOBAL const element *c, GLOBAL const element *x,
 GLOBAL const element *z, GLOBAL element *y, GLOBAL const void *dt,
 GLOBAL const void *a, GLOBAL const void *trap, GLOBAL const void *angle,
 GLOBAL const real *dt_bias, GLOBAL const real *b_bias,
 GLOBAL const real *c_bias, GLOBAL const real *d, GLOBAL const real *phase_in,
 GLOBAL const real *last_k_in, GLOBAL const real *last_x_in,
 GLOBAL real *phase_out, GLOBAL real *last_k_out, GLOBAL real *last_x_out,
 GLOBAL const void *indices, GLOBAL const void *snapshots,
 struct smx_mamba3_step_params p)
{
  LOCAL_ARRAY struct stage stage;
  LOCAL_ARRAY real phases[SMX_STEP_KEYS (THREADS) / 4];
  struct tensors from
      = { b,         c,         x,         z,          dt,        a, trap,
          angle,     snapshots, dt_bias,   b_bias,     c_bias,    d, phase_in,
          last_k_in, last_x_in, phase_out, last_k_out, last_x_out };
  p.shape.slots = known_slots (p.shape.slots);
  struct place at = find_place (p.shape, indices, (uint32_t)GROUP_ID);
  if (MAY_LEAVE && at.slot < 0)
    return;
  do
    {
      if (!ONE_TOKEN)
        forget_place (&at);
      struct patch patch = own_patch (p.shape, p.shape.state_in, at, at.slot);
      prefetch_patch (state_in, patch, ROWS);
      struct readers readers = { { 0 } };
      struct sources sources = { 0 };
      find_inputs (&readers, &sources, p, from, at);
      struct results results
          = find_results (p.shape, at, state_out, y, p.y, d);
      /* Several tokens leave no registers to find these so early.  */
      struct targets targets;
      if (ONE_TOKEN)
        targets = find_targets (p, at);
      AWAIT_EARLIER_KERNELS ();

      struct inputs given = read_inputs (p, readers, z);
      struct values values
          = read_values (p, sources, readers.pair, at, snapshots);
      /* Loads return in order, and this keeps the state's from being first. */
      if (ONE_TOKEN)
        AWAIT_EARLIER_KERNELS ();
      struct held state[ROWS];
      load_patch (state, state_in, patch, ROWS);
      stage_tokens (&stage, p, readers, given, values, z);
      if (!ONE_TOKEN)
        BARRIER ();
      if (at.top == 0)
        rotate_keys (&stage, phases, p);
      take_tokens (state, p.shape, at, &stage, results);
      if (!ONE_TOKEN)
        {
          forget_place (&at);
          targets = find_targets (p, at);
        }
      if (at.top == 0)
        store_keys (&stage, phases, p, from, at, targets);
      store_last_x (&stage, p, from, at, targets);
      BARRIER ();
      at.top += tile_height (p.shape);
    }
  while (!ONE_TOKEN && at.top < p.shape.P);
}

#endif
