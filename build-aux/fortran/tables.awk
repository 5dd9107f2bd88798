# From the lines that list.c prints, writes the structs, and each operator's
# subroutines: one for each direction, type, and form that its tensors can take.

# The name, less PREFIX, of the constant that has PREFIX and VALUE.
function name_of(prefix, value,    name)
{
  for (name in constant_named)
    if (index(name, prefix) == 1 && constant_named[name] == value)
      return substr(name, length(prefix) + 1)
}

function read_field(    cell, table, field, form, i)
{
  split($0, cell, "\t")
  if (!((table = cell[1]) in field_count))
    {
      tables[++table_count] = table
      struct_of[table] = "seqmix_" table (cell[2] ? "_args" : "")
      bound["operators"] = bound["operators"] (cell[2] ? " " table : "")
    }
  field = fields[table, ++field_count[table]] = cell[3]
  kind_of[table, field] = name_of("SEQMIX_FIELD_", cell[4])
  role_of[table, field] = name_of("SEQMIX_ROLE_", cell[5])
  is_optional[table, field] = cell[6] + 0
  initial[table, field] = cell[7]
  # The forms of indices and offsets are their two kinds.
  if (role_of[table, field] ~ /INDICES|OFFSETS/)
    cell[8] = cell[8] "|" cell[8]
  form_count[table, field] = split(" " cell[8], form, "|")
  for (i = 1; i <= form_count[table, field]; i++)
    rank_of[table, field, i] = gsub(/[A-Z]/, "", form[i])
}

function component(field, kind, value)
{
  if (kind == "TENSOR")
    return "type(seqmix_tensor) :: " field " = seqmix_tensor()"
  if (kind == "POINTER")
    return "type(c_ptr) :: " field " = c_null_ptr"
  if (kind != "REAL")
    return "integer(c_int64_t) :: " field " = " value
  return "real(c_double) :: " field " = " (value ~ /nan|inf/ ? toupper(value) \
    : value (value ~ /[.e]/ ? "" : ".0") "_c_double")
}

function write_struct(table,    i, field, kind, bytes, pointers, components)
{
  for (i = 1; i <= field_count[table]; i++)
    {
      kind = kind_of[table, field = fields[table, i]]
      bytes += kind == "TENSOR" ? 144 : kind == "POINTER" ? 0 : 8
      pointers += kind == "TENSOR" ? 2 : kind == "POINTER"
      components = components "\n    " \
        component(field, kind, initial[table, field])
    }
  print "\n  type, bind(c) :: " struct_of[table]
  print "    integer(c_int64_t) :: size = " (8 + bytes) \
    (pointers ? " + " pointers " * pointer_size" : "") components "\n  end type"
}

# The subroutine being written has dummies in three groups, in this order.  A
# tensor that was added after the attributes follows them, so that calls without
# keywords keep their meaning.
function add_dummy(group, name, declaration, statement)
{
  if (group == "optional" && "attributes" in group_names)
    group = "attributes"
  group_names[group] = joined(group_names[group], name)
  declarations[++dummy_count] = declaration " :: " name
  if (declaration ~ /optional/)
    statement = "if (present(" name ")) " statement
  statements[dummy_count] = statement
}

# A generic cannot tell optional dummies apart, so only the first form is.
function add_array(name, type, rank, written, optional, first_form, statement)
{
  add_dummy(optional ? "optional" : "required", name,
            (written ? output(type, rank) : array(type, rank) ", intent(in)") \
            (optional && first_form ? ", optional" : ""), statement)
}

function add_attribute(field, kind, type)
{
  type = kind == "FLAG" ? "logical" : kind != "REAL" ? "integer" \
    : "real(" (type == "tensor" ? "real64" : type) ")"
  add_dummy("attributes", field, type ", intent(in), optional",
            "args%" field " = " (kind == "REAL" ? "real(" field ", c_double)" \
            : kind == "FLAG" ? "merge(1, 0, " field ")" : field))
}

# Fortran forbids passing one array as both NAME_in and NAME_out.
function add_state_in_place(op, field, type, rank, backward,    name, struct)
{
  sub(/_out$/, "", field)
  name = (backward ? "grad_" : "") field
  struct = backward ? "grads%" : "args%"
  add_array(name, type, rank, 1, 1, 1,
            "call in_place(context, '" op "', '" name "', view(" name "), " \
            struct field "_in, " struct field "_out, status)")
}

function add_operand(op, field, type, form, backward,    role, rank, is_output,
                     optional)
{
  role = role_of[op, field]
  if (role == "")
    return add_attribute(field, kind_of[op, field], type)
  if (role == "OFFSETS")
    {
      type = form == 1 ? "int32" : "int64"
      return add_dummy("optional", field, offsets(type), "call widen_" type \
                       "(offsets, wide_offsets, args%offsets)")
    }
  rank = rank_of[op, field, form]
  if (role == "SLOTS")
    return backward ? "" : add_dummy("attributes", field,
                     "integer, dimension(" (rank == 1 ? ":" : ":,:") \
                     "), intent(in), optional",
                     "call from_one(" field ", wide_" field ", args%" field ")")
  is_output = role ~ /OUT/
  if (role == "INDICES" && type != "tensor")
    type = form == 1 ? "int32" : "int64"
  optional = is_optional[op, field] || (role == "STATE_IN" && !backward)
  if (!backward || !is_output)
    add_array(field, type, rank, is_output, optional, form == 1,
              "args%" field " = view(" field ")")
  # Without its gradient, a loss would give zeros in silence.
  if (backward && role != "INDICES")
    add_array("grad_" field, type, rank, !is_output, !is_output || rank > 0, 1,
              "grads%" field " = view(grad_" field ")")
  if (role == "STATE_OUT")
    add_state_in_place(op, field, type, rank, backward)
}

# A view has its rank and kind within it, but offsets are always an array.
function forms_of(op, field, type)
{
  return type != "tensor" || role_of[op, field] == "OFFSETS" \
    ? form_count[op, field] : 1
}

function count_variants(op, type,    i, variants)
{
  variants = 1
  for (i = 1; i <= field_count[op]; i++)
    variants *= forms_of(op, fields[op, i], type)
  return variants
}

# The digits of VARIANT choose each operand's form.
function write_specific(op, name, type, variant, backward,    i, field, forms)
{
  dummy_count = 0
  split("", group_names)
  for (i = 1; i <= field_count[op]; i++)
    {
      forms = forms_of(op, field = fields[op, i], type)
      add_operand(op, field, type, variant % forms + 1, backward)
      variant = int(variant / forms)
    }
  emit("")
  emit("  subroutine " name "(context, " \
       joined(joined(group_names["required"], group_names["optional"]),
              group_names["attributes"]) ", stat, errmsg)")
  emit("    type(seqmix_context), intent(in) :: context")
  for (i = 1; i <= dummy_count; i++)
    emit("    " declarations[i])
  write_stat_dummies()
  emit("    type(seqmix_" op "_args), target :: args" \
       (backward ? ", grads" : ""))
  if (group_names["optional"] ~ /offsets/)
    emit("    integer(int64), allocatable, target :: wide_offsets(:)")
  if (group_names["attributes"] ~ /state_indices/)
    emit("    integer(int64), allocatable, target :: wide_state_indices(:), " \
         "wide_snapshot_indices(:,:)")
  emit("    integer(c_int) :: status")
  emit("    status = SEQMIX_OK")
  for (i = 1; i <= dummy_count; i++)
    emit("    " statements[i])
  emit("    if (status == SEQMIX_OK) &")
  emit("      status = c_seqmix_" op (backward ? "_backward" : "") \
       "(context%handle, c_loc(args)" (backward ? ", c_loc(grads))" : ")"))
  emit("    call seqmix_report(context, status, stat, errmsg)")
  emit("  end subroutine")
}

function write_generic(op, backward, names_only,    name, types, i, variant,
                       specific)
{
  name = op (backward ? "_backward" : "")
  if (names_only)
    emit("  public :: seqmix_" name "\n  interface seqmix_" name)
  split("real32 real64 tensor", types, " ")
  for (i = 1; i <= 3; i++)
    for (variant = 0; variant < count_variants(op, types[i]); variant++)
      {
        specific = name "_" types[i] "_" (variant + 1)
        if (names_only)
          emit("    module procedure " specific)
        else
          write_specific(op, specific, types[i], variant, backward)
      }
  if (names_only)
    emit("  end interface\n")
}

function write_operators(names_only,    op, count, i)
{
  count = split(bound["operators"], op, " ")
  for (i = 1; i <= count; i++)
    {
      write_generic(op[i], 0, names_only)
      write_generic(op[i], 1, names_only)
    }
}
