# Reads the table of each operator in seqmix.h, and writes its Fortran
# subroutines: one for each direction, type, and form that its tensors can take.

function add_tensor(op, field, role, type, shape, optional,    form, i)
{
  role_of[op, field] = role
  is_optional[op, field] = optional
  is_index[op, field] = type !~ /CALL|WIDE/
  form_count[op, field] = split(" " shape, form, "|")
  for (i = 1; i <= form_count[op, field]; i++)
    rank_of[op, field, i] = gsub(/[A-Z]/, "", form[i])
  # The forms of an index are its two kinds.
  if (is_index[op, field] && role != "SMX_OFFSETS")
    rank_of[op, field, form_count[op, field] = 2] = rank_of[op, field, 1]
}

function read_row(op, text,    cell)
{
  split(text, cell, / *[(,)] */)
  if (cell[1] ~ /REQUIRED|OPTIONAL/)
    add_tensor(op, cell[2], cell[3], cell[4], cell[5], cell[1] ~ /OPTIONAL/)
  else if (cell[1] == "SMX_TENSOR")
    add_tensor(op, cell[3], cell[4], cell[5], cell[6], cell[7] == "true")
  else if (cell[1] == "SMX_INDEX")
    add_tensor(op, cell[2], "SMX_INPUT", "INDEX", "BT", 0)
  else if (cell[1] == "SMX_STATE")
    {
      add_tensor(op, cell[2] "_in", "SMX_STATE_IN", "WIDE", cell[3], 1)
      add_tensor(op, cell[2] "_out", "SMX_STATE_OUT", "WIDE", cell[3], 1)
    }
  else
    {
      role_of[op, cell[2]] = cell[3] == "SMX_REAL" ? "real" \
        : cell[5] == "0" && cell[6] == "1" ? "logical" : "integer"
      initial["seqmix_" op "_args", cell[2]] \
        = cell[cell[1] == "SMX_CHOICE" ? 3 : 4]
    }
}

function read_table(op, path,    text, row)
{
  text = c_text(path)
  add_tensor(op, "offsets", "SMX_OFFSETS", "INDEX", "S", 1)
  while (match(text, "SMX_(REQUIRED|OPTIONAL|TENSOR|INDEX|STATE|NUMBER" \
                     "|CHOICE) [(][^)]*[)]"))
    {
      row = substr(text, RSTART, RLENGTH)
      text = substr(text, RSTART + RLENGTH)
      read_row(op, row)
    }
}

function read_operators(folder,    i, j, op)
{
  for (i = 1; i <= struct_count; i++)
    if (structs[i] ~ /_args$/ && structs[i] != "seqmix_module_args")
      {
        op = substr(structs[i], 8, length(structs[i]) - 12)
        operator_list = operator_list " " op
        read_table(op, folder op ".c")
        for (j = 2; j <= field_count[structs[i]]; j++)
          {
            parse(fields[structs[i], j])
            if (!((op, c_name) in role_of))
              fail("the table of " op " has no " c_name)
            operand[op, ++operand_count[op]] = c_name
          }
      }
}

# The subroutine being written has dummies in three groups, in this order.
function add_dummy(group, name, declaration, statement)
{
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

function add_attribute(field, role, type,    kind)
{
  kind = type == "tensor" ? "real64" : type
  add_dummy("attributes", field,
            role (role == "real" ? "(" kind ")" : "") ", intent(in), optional",
            "args%" field " = " (role == "real" ? "real(" field ", c_double)" \
            : role == "logical" ? "merge(1, 0, " field ")" : field))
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
  if (role !~ /^SMX/)
    return add_attribute(field, role, type)
  if (role == "SMX_OFFSETS")
    return add_dummy("optional", field,
                     "integer, dimension(:), intent(in), optional",
                     "call widen(offsets, wide_offsets, args%offsets)")
  rank = rank_of[op, field, form]
  is_output = role ~ /OUT/
  if (is_index[op, field] && type != "tensor")
    type = form == 1 ? "int32" : "int64"
  optional = is_optional[op, field] || (role == "SMX_STATE_IN" && !backward)
  if (!backward || !is_output)
    add_array(field, type, rank, is_output, optional, form == 1,
              "args%" field " = view(" field ")")
  # Without its gradient, a loss would give zeros in silence.
  if (backward && !is_index[op, field])
    add_array("grad_" field, type, rank, !is_output, !is_output || rank > 0, 1,
              "grads%" field " = view(grad_" field ")")
  if (role == "SMX_STATE_OUT")
    add_state_in_place(op, field, type, rank, backward)
}

# The digits of VARIANT choose each operand's form.
function write_specific(op, name, type, variant, backward,    i, field, forms)
{
  dummy_count = 0
  split("", group_names)
  for (i = 1; i <= operand_count[op]; i++)
    {
      forms = forms_of(op, field = operand[op, i])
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

function forms_of(op, field)
{
  return (op, field) in form_count ? form_count[op, field] : 1
}

function write_generic(op, backward, names_only,    name, variants, types, i,
                       variant, specific)
{
  name = op (backward ? "_backward" : "")
  variants = 1
  for (i = 1; i <= operand_count[op]; i++)
    variants *= forms_of(op, operand[op, i])
  if (names_only)
    emit("  public :: seqmix_" name "\n  interface seqmix_" name)
  split("real32 real64 tensor", types, " ")
  for (i = 1; i <= 3; i++)
    for (variant = 0; variant < (i < 3 ? variants : 1); variant++)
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
  count = split(operator_list, op, " ")
  for (i = 1; i <= count; i++)
    {
      write_generic(op[i], 0, names_only)
      write_generic(op[i], 1, names_only)
    }
}
