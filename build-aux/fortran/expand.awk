# Writes the Fortran module's source from its templates.
#
#   list | awk -f expand.awk -f header.awk -f tables.awk seqmix.h - TEMPLATE...
#
# In a template:
#   #for X in A B ... #end    repeats lines, with @X@ replaced by each word
#   @array(real32,2)@         real(real32), dimension(:,:), target
#   @array(tensor,2)@         type(seqmix_tensor), target
#   @pointer(real32,2)@       real(real32), dimension(:,:), pointer
#   @output(real32,2)@        as array, with the intent of an output
#   @input(int32,3)@          as array, but tokens lack the first dimension
#   @offsets(int32)@          the declaration of offsets of that kind
#   @dtype(real32)@           SEQMIX_F32
#   @subscripts(i,2)@         (i(1), i(2)), or nothing for rank 0
# directive() lists the other lines that start with `#'; `&' continues them.

function fail(message)
{
  print "build-aux/fortran: " message | "cat >&2"
  exit 1
}

function joined(list, item)
{
  return list (list == "" || item == "" ? "" : ", ") item
}

# Breaks a long statement after commas.
function emit(line,    indent, cut)
{
  if (line ~ /^ *interface$/ || line ~ /^ *end interface$/)
    in_interface = line !~ /end/
  # Otherwise a compiler may keep locals in static memory, which threads share.
  if (!in_interface && match(line, /^ *(pure )?(subroutine|function) /))
    sub(/subroutine|function/, "recursive &", line)
  match(line, /^ */)
  indent = substr(line, 1, RLENGTH) "    "
  while (length(line) > 79 && line !~ /^ *!/)
    {
      for (cut = 77; cut > 0 && substr(line, cut, 2) != ", "; cut--)
        continue
      if (cut == 0)
        break
      print substr(line, 1, cut) " &"
      line = indent substr(line, cut + 2)
    }
  print line
}

function array(type, rank,    colons)
{
  if (type == "tensor")
    return "type(seqmix_tensor), target"
  while (rank-- > 0)
    colons = colons (colons == "" ? ":" : ",:")
  return (type ~ /^real/ ? "real(" : "integer(") type ")" \
    (colons == "" ? "" : ", dimension(" colons ")") ", target"
}

# What a view points to is written, not the view, which may be an expression.
function output(type, rank)
{
  return array(type, rank) ", intent(" (type == "tensor" ? "in" : "inout") ")"
}

# A generic cannot tell optional dummies apart, so only one kind is.
function offsets(kind)
{
  return "integer(" kind "), dimension(:), intent(in)" \
    (kind == "int32" ? ", optional" : "")
}

function macro(name, first, second,    i, list)
{
  if (name == "array")
    return array(first, second + 0)
  if (name == "output")
    return output(first, second + 0)
  if (name == "offsets")
    return offsets(first)
  if (name == "input")
    return array(first, second - (first ~ /^int/))
  if (name == "pointer")
    {
      list = array(first, second + 0)
      sub(/target/, "pointer", list)
      return list
    }
  if (name == "dtype")
    return "SEQMIX_" (first ~ /^real/ ? "F" : "I") \
      substr(first, length(first) - 1)
  if (name != "subscripts")
    fail("there is no macro " name)
  for (i = 1; i <= second + 0; i++)
    list = joined(list, first "(" i ")")
  return list == "" ? "" : "(" list ")"
}

function substituted(line,    name, part, start, end)
{
  for (name in bound)
    gsub("@" name "@", bound[name], line)
  while (match(line, /@[a-z]+\([^@]*\)@/))
    {
      start = RSTART
      end = RSTART + RLENGTH
      split(substr(line, start + 1, RLENGTH - 3), part, /[(,]/)
      line = substr(line, 1, start - 1) macro(part[1], part[2], part[3]) \
        substr(line, end)
    }
  return line
}

function write_stat_dummies()
{
  emit("    integer, intent(out), optional :: stat")
  emit("    character(*), intent(inout), optional :: errmsg")
}

# Ends the declarations with NAME_address, which is null if NAME is absent.
function write_addresses(name, count,    i)
{
  for (i = 2; i <= count; i++)
    emit("    type(c_ptr) :: " name[i] "_address")
  for (i = 2; i <= count; i++)
    {
      emit("    " name[i] "_address = c_null_ptr")
      emit("    if (present(" name[i] ")) " \
           name[i] "_address = c_loc(" name[i] ")")
    }
}

function directive(line,    word, count, i)
{
  count = split(line, word, " ")
  if (word[1] == "#stat")
    write_stat_dummies()
  else if (word[1] == "#call")          # FUNCTION ARGUMENTS-AFTER-THE-CONTEXT
    {
      sub(/^#call [a-z_]+ */, "", line)
      emit("    call seqmix_report(context, c_seqmix_" word[2] "(" \
           joined("context%handle", line) "), stat, errmsg)")
    }
  else if (word[1] == "#addresses")     # OPTIONAL-DUMMY...
    write_addresses(word, count)
  else if (word[1] == "#nullable")      # FUNCTION STRING-PARAMETER
    nullable[word[2], word[3]] = 1
  else if (word[1] == "#constants")
    write_constants()
  else if (word[1] == "#struct")        # TABLE
    write_struct(word[2])
  else if (word[1] == "#structs_but")   # TABLE
    {
      for (i = 1; i <= table_count; i++)
        if (tables[i] != word[2])
          write_struct(tables[i])
    }
  else if (word[1] == "#functions")
    for (i = 1; i <= function_count; i++)
      write_function(functions[i])
  else if (word[1] == "#operators")     # generics or procedures
    write_operators(word[2] == "generics")
  else
    fail("there is no directive " word[1])
}

function end_of_loop(start,    i, depth)
{
  for (i = start; i <= line_count; i++)
    if ((depth += (lines[i] ~ /^#for /) - (lines[i] == "#end")) == 0)
      return i
  fail("there is no #end for " lines[start])
}

function expand(first, last,    i, j, line, word, count, end)
{
  for (i = first; i <= last; i++)
    if ((line = substituted(lines[i])) ~ /^#for /)
      {
        count = split(line, word, " ")
        end = end_of_loop(i)
        for (j = 4; j <= count; j++)
          {
            bound[word[2]] = word[j]
            expand(i + 1, end - 1)
          }
        delete bound[word[2]]
        i = end
      }
    else if (line ~ /^#/)
      directive(line)
    else
      emit(line)
}

FNR == 1 { file++ }
file == 1 { read_header_line(); next }
file == 2 { read_field(); next }
FNR == 1 && file > 3 { lines[++line_count] = "" }
lines[line_count] ~ /^#.*&$/ {
  sub(/^ +/, "")
  sub(/&$/, "", lines[line_count])
  lines[line_count] = lines[line_count] $0
  next
}
{ lines[++line_count] = $0 }
END { expand(1, line_count) }
