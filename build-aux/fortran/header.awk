# Reads seqmix.h, and writes its constants, structs and functions in Fortran.

function constant(name, value)
{
  constants[++constant_count] = name " = " value
}

# Splits a C declaration into c_type, c_stars, c_name and c_extent.
function parse(text,    word, count)
{
  c_extent = ""
  if (match(text, /\[.*\]/))
    {
      c_extent = substr(text, RSTART + 1, RLENGTH - 2)
      text = substr(text, 1, RSTART - 1)
    }
  c_stars = gsub(/\*/, " ", text)
  count = split(text, word, " ")
  c_type = word[count - 1]
  c_name = word[count]
}

function read_enum(name, body,    item, count, i, word)
{
  is_enum[name] = 1
  count = split(body, item, ",")
  for (i = 1; i <= count; i++)
    if (split(item[i], word, " ") == 3)
      constant(word[1], word[3])
    else if (item[i] ~ /[A-Z]/)
      fail(item[i] " has no value")
}

function read_struct(name, body,    item, i)
{
  structs[++struct_count] = name
  field_count[name] = split(body, item, ";") - 1
  for (i = 1; i <= field_count[name]; i++)
    fields[name, i] = item[i]
}

function read_header(path,    text, word, start, end, body, item, count, i)
{
  text = c_text(path)
  while (match(text, /typedef (enum|struct) [a-z_0-9]+ [{][^}]*[}]/))
    {
      start = RSTART
      end = RSTART + RLENGTH
      body = substr(text, start, RLENGTH - 1)
      split(body, word, " ")
      body = substr(body, index(body, "{") + 1)
      if (word[2] == "enum")
        read_enum(word[3], body)
      else
        read_struct(word[3], body)
      text = substr(text, 1, start - 1) substr(text, end)
    }
  count = split(text, item, ";")
  for (i = 1; i <= count; i++)
    if (item[i] ~ /\(/)
      functions[++function_count] = item[i]
}

# Of the declaration last parsed.
function fortran_type()
{
  if (c_stars)
    return "type(c_ptr)"
  if (c_type in is_enum)
    return "integer(c_int)"
  if (c_type ~ /^(int|int32_t|int64_t|size_t)$/)
    return "integer(c_" c_type ")"
  if (c_type == "double")
    return "real(c_double)"
  if (c_type == "char")
    return "character(kind=c_char)"
  if (c_type in field_count)
    return "type(" c_type ")"
  fail(c_name " has the unknown type " c_type)
}

function write_constants(    i)
{
  for (i = 1; i <= constant_count; i++)
    emit("  integer, parameter :: " constants[i])
}

# Adds the size of STRUCT, which has no padding, to bytes and pointers.
function measure(struct,    i, count)
{
  for (i = 1; i <= field_count[struct]; i++)
    {
      parse(fields[struct, i])
      count = c_extent == "" ? 1 : number(c_extent)
      if (c_stars)
        pointers += count
      else if (c_type in field_count)
        measure(c_type)
      else
        bytes += count * (c_type == "char" ? 1 : c_type == "int32_t" ? 4 : 8)
    }
}

function number(text,    i, word)
{
  for (i = 1; i <= constant_count; i++)
    if (split(constants[i], word, " ") && word[1] == text)
      return word[3] + 0
  return text + 0
}

# Of the field last parsed.
function initial_value(struct,    value)
{
  if (c_stars)
    return "c_null_ptr"
  if (c_type in field_count)
    return c_type "()"
  if (c_type == "char")
    return "c_null_char"
  if (c_name == "size")
    {
      bytes = pointers = 0
      measure(struct)
      return bytes (pointers ? " + " pointers " * pointer_size" : "")
    }
  value = (struct, c_name) in initial ? initial[struct, c_name] : 0
  if (c_type != "double" || value ~ /^[A-Z]/)
    return value
  return value (value ~ /[.e]/ ? "" : ".0") "_c_double"
}

function write_structs(are_internal,    i, j, struct, declaration)
{
  for (i = 1; i <= struct_count; i++)
    if (((struct = structs[i]) in internal) == are_internal)
      {
        emit("")
        emit("  type, bind(c) :: " struct)
        for (j = 1; j <= field_count[struct]; j++)
          {
            parse(fields[struct, j])
            declaration = fortran_type() " :: " c_name \
              (c_extent == "" ? "" : "(" c_extent ")")
            emit("    " declaration " = " initial_value(struct))
          }
        emit("  end type")
      }
}

function parameter_declaration(function_name)
{
  if (c_stars == 2)
    return "type(c_ptr), intent(out) :: " c_name
  if (c_type == "char" && !((function_name, c_name) in nullable))
    return "character(kind=c_char), intent(in) :: " c_name "(*)"
  return fortran_type() ", value :: " c_name
}

function write_function(text,    part, item, count, i, name, result, kind,
                        names, declarations)
{
  split(text, part, /[()]/)
  parse(part[1])
  name = c_name
  result = c_type == "void" && !c_stars ? "" : fortran_type()
  # What returns one of these only answers a question.
  kind = result == "" ? "subroutine" \
    : c_type ~ /^(char|void|int64_t|size_t|seqmix_dtype)$/ ? "pure function" \
    : "function"
  count = part[2] == "void" ? 0 : split(part[2], item, ",")
  for (i = 1; i <= count; i++)
    {
      parse(item[i])
      names = joined(names, c_name)
      declarations[i] = parameter_declaration(name)
    }
  emit("    " kind " c_" name "(" names ") &")
  emit("        bind(c, name='" name "')")
  emit("      import")
  for (i = 1; i <= count; i++)
    emit("      " declarations[i])
  if (result != "")
    emit("      " result " :: c_" name)
  emit("    end " (result == "" ? "subroutine" : "function"))
}

function write_functions(    i)
{
  for (i = 1; i <= function_count; i++)
    write_function(functions[i])
}
