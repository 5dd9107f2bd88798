/* The table that describes an operator.  Validation, staging, the tool and
   the tests all read it.  This folder uses none of the core's symbols, so that
   programs can link their own copy.  */

#ifndef SMX_OPERATOR_H
#define SMX_OPERATOR_H

#include "operators/list.h"
#include "tensors/views.h"

SEQMIX_BEGIN_DECLS

#define SMX_OPERATOR_ID(name, NAME) SMX_##NAME,
enum smx_operator_id
{
  SMX_OPERATORS (SMX_OPERATOR_ID) SMX_OPERATOR_COUNT
};

enum smx_role
{
  SMX_INPUT,
  SMX_STATE_IN,
  SMX_OFFSETS,
  SMX_INDICES, /* an input of i64 or i32, which has no gradient */
  SMX_SLOTS,   /* state_indices or snapshot_indices, which the core serves */
  SMX_OUTPUT,
  SMX_STATE_OUT,
  SMX_UPDATED /* read, then written */
};

enum smx_type_class
{
  SMX_CALL_TYPE,   /* the first tensor's */
  SMX_CALL_OR_F32, /* that, or f32 in a 16-bit call */
  SMX_WIDE_TYPE,   /* f32, or f64 in an f64 call */
  SMX_INDEX_TYPE
};

struct smx_tensor_spec
{
  const char *name;  /* in formulas and files: "state" */
  const char *field; /* in the struct and in messages: "state_in" */
  size_t position;
  enum smx_role role;
  enum smx_type_class type;
  /* A letter of smx_sizes for each axis.  Forms of different rank are
     separated by a bar: "H|HP".  */
  const char *shape;
  bool optional;
  bool may_be_narrow; /* forward, a state may have 16 bits in place of f32 */
};

enum smx_attribute_kind
{
  SMX_REAL,      /* a double */
  SMX_INTEGER,   /* an int64_t */
  SMX_ACTIVATION /* an int64_t that holds a seqmix_activation */
};

struct smx_attribute_spec
{
  const char *name;
  size_t position;
  enum smx_attribute_kind kind;
  unsigned activations; /* a bit for each that is allowed */
  double initial;       /* NaN: depends on a shape */
  double least, most;   /* inclusive */
};

/* The manual's letters; M is also W-1, or a matrix's rows.  Negative until
   known.  B, T, S, M and R may be zero.  L, which may too, is the slots that
   the states have in place of S if there are state_indices.  */
struct smx_sizes
{
  int64_t B, T, S, C, W, M, H, G, P, N, R, K, V, L;
};

struct smx_operator
{
  const char *name;
  enum smx_operator_id id;
  bool has_backward;
  size_t args_size;
  const struct smx_tensor_spec *tensors;
  size_t tensor_count;
  const struct smx_attribute_spec *attributes;
  size_t attribute_count;
  /* Optional.  Given the sizes of the required inputs, fills in those that
     follow from them and checks what shapes cannot say.  If it returns
     false, PROBLEM has the reason.  */
  bool (*relate) (const void *args, struct smx_sizes *sizes, char *problem,
                  size_t capacity);
};

#define SMX_MAX_TENSORS 30

/* Room for any operator's arguments.  */
struct smx_args
{
  int64_t words[SMX_MAX_TENSORS * sizeof (seqmix_tensor) / sizeof (int64_t)];
} __attribute__ ((may_alias));

/* Rows of a table.  ARGS is the struct's type, which each file defines.  */
/* clang-format off */
#define SMX_TENSOR(name, field, role, type, shape, optional)                  \
  { #name, #field, offsetof (ARGS, field), role, type, shape, optional, false }
#define SMX_REQUIRED(name, role, type, shape)                                 \
  SMX_TENSOR (name, name, role, type, shape, false)
#define SMX_OPTIONAL(name, role, type, shape)                                 \
  SMX_TENSOR (name, name, role, type, shape, true)
#define SMX_PACKING SMX_OPTIONAL (offsets, SMX_OFFSETS, SMX_INDEX_TYPE, "")
#define SMX_INDEX(name) SMX_REQUIRED (name, SMX_INDICES, SMX_INDEX_TYPE, "BT")
#define SMX_STATE(name, shape)                                                \
  SMX_TENSOR (name, name##_in, SMX_STATE_IN, SMX_WIDE_TYPE, shape, true),     \
  SMX_TENSOR (name, name##_out, SMX_STATE_OUT, SMX_WIDE_TYPE, shape, true)
#define SMX_NARROW_SIDE(name, field, role, shape)                             \
  { #name, #field, offsetof (ARGS, field), role, SMX_WIDE_TYPE, shape, true,  \
    true }
#define SMX_NARROW_STATE(name, shape)                                         \
  SMX_NARROW_SIDE (name, name##_in, SMX_STATE_IN, shape),                     \
  SMX_NARROW_SIDE (name, name##_out, SMX_STATE_OUT, shape)
/* The last two rows of an operator with states.  */
#define SMX_ROUTES                                                            \
  SMX_OPTIONAL (state_indices, SMX_SLOTS, SMX_INDEX_TYPE, "S"),               \
  SMX_OPTIONAL (snapshot_indices, SMX_SLOTS, SMX_INDEX_TYPE, "BT")
#define SMX_NUMBER(name, kind, initial, least, most)                          \
  { #name, offsetof (ARGS, name), kind, 0, initial, least, most }
#define SMX_CHOICE(name, initial, other)                                      \
  { #name, offsetof (ARGS, name), SMX_ACTIVATION,                             \
    1U << (initial) | 1U << (other), initial, 0, 0 }
/* clang-format on */

#define SMX_DECLARE_TABLE(name, NAME)                                         \
  extern const struct smx_operator smx_##name##_operator;
SMX_OPERATORS (SMX_DECLARE_TABLE)

extern const struct smx_operator *const smx_operators[SMX_OPERATOR_COUNT];

/* Null for an unknown name.  */
const struct smx_operator *smx_find_operator (const char *name);

static inline bool
smx_is_public (const struct smx_operator *op)
{
  return SMX_LIST_HAS (SMX_PUBLIC_OPERATORS, op->id);
}

/* Those whose first tensor is wide have no 16-bit form.  */
static inline bool
smx_takes_dtype (const struct smx_operator *op, int dtype)
{
  return op->tensors[0].type == SMX_CALL_TYPE || !smx_is_16_bit (dtype);
}

/* Fills a whole struct of OP: its size, no tensors, the defaults.  */
void smx_default_args (const struct smx_operator *op, void *args);

static inline seqmix_tensor *
smx_tensor_in (const void *args, const struct smx_tensor_spec *spec)
{
  return (seqmix_tensor *)((const char *)args + spec->position);
}

static inline bool
smx_is_output (const struct smx_tensor_spec *spec)
{
  return spec->role == SMX_OUTPUT || spec->role == SMX_STATE_OUT;
}

static inline bool
smx_is_state (const struct smx_tensor_spec *spec)
{
  return spec->role == SMX_STATE_IN || spec->role == SMX_STATE_OUT;
}

static inline bool
smx_is_per_token (const struct smx_tensor_spec *spec)
{
  return spec->shape[0] == 'B' && spec->shape[1] == 'T';
}

/* Whether it says where sequences or their states lie.  A backend finds no
   such tensor among the arguments.  */
static inline bool
smx_is_placing (const struct smx_tensor_spec *spec)
{
  return spec->role == SMX_OFFSETS || spec->role == SMX_SLOTS;
}

/* The row of state_indices, which that of snapshot_indices follows; or null.
 */
static inline const struct smx_tensor_spec *
smx_slots_row (const struct smx_operator *op)
{
  const struct smx_tensor_spec *last = &op->tensors[op->tensor_count - 1];
  return last->role == SMX_SLOTS ? last - 1 : NULL;
}

/* A state's two rows are adjacent.  */
static inline const struct smx_tensor_spec *
smx_other_side (const struct smx_tensor_spec *state)
{
  return state->role == SMX_STATE_IN ? state + 1 : state - 1;
}

double smx_get_attribute (const void *args,
                          const struct smx_attribute_spec *spec);
bool smx_is_default (const void *args, const struct smx_attribute_spec *spec);
void smx_set_attribute (void *args, const struct smx_attribute_spec *spec,
                        double value);

/* Null and 0 for unknown ones.  */
const char *smx_activation_name (int64_t activation);
int smx_activation_from_name (const char *name);

struct smx_sizes smx_unknown_sizes (void);
int64_t *smx_size_of (struct smx_sizes *sizes, char letter);

/* The letters of SPEC's form number FORM, which end at a bar or a null
   character, and their count in *RANK.  Null past the last form.  */
const char *smx_shape_form (const struct smx_tensor_spec *spec, int form,
                            int *rank);

/* For the relate functions: whether G divides H.  TENSOR has the groups.  */
bool smx_groups_divide_heads (const char *tensor,
                              const struct smx_sizes *sizes, char *problem,
                              size_t capacity);

/* Likewise, whether the R pairs that angle rotates fit in N.  */
bool smx_pairs_fit (const struct smx_sizes *sizes, char *problem,
                    size_t capacity);

/* Likewise, whether each of INDICES, which is [B,T] and called NAME, is below
   LIMIT and not negative, or else is *EXEMPT, unless that is null.  Only host
   memory is examined.  */
bool smx_indices_fit (const char *name, const seqmix_tensor *indices,
                      int64_t limit, const int64_t *exempt, char *problem,
                      size_t capacity);

/* The delta family's attributes, with NaN replaced by what it stands for.  */

static inline double
smx_info_scale (double given, const struct smx_sizes *sizes)
{
  return isnan (given) ? (double)sizes->K : given;
}

static inline double
smx_query_scale (double given, const struct smx_sizes *sizes)
{
  return isnan (given) ? 1 / sqrt ((double)sizes->K) : given;
}

/* kdn_scan's r_min, raised where need be, so that dividing by an r whose
   softplus has underflowed cannot overflow in a call of DTYPE.  */
static inline double
smx_least_r (double r_min, seqmix_dtype dtype)
{
  return fmax (r_min, dtype == SEQMIX_F64 ? 1e-150 : 1e-20);
}

SEQMIX_END_DECLS

#endif
