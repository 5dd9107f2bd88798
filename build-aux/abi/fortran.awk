# Usage: awk -f fortran.awk SOURCE
# Prints what a program that was compiled with these Fortran modules relies on:
# a line for each derived type, and for each procedure that it can call.  Debug
# information would not show which arguments are optional.
#
# An argument or a component is written NAME:TYPE(SHAPE), then the attributes
# that change how it is passed; "?" is optional, and (3) is (:,:,:).

# Splits TEXT at the commas outside parentheses, and drops its blanks.
function split_list(text, items,    count, depth, i, letter)
{
  split("", items)
  gsub(/ /, "", text)
  count = text != ""
  for (i = 1; i <= length(text); i++)
    {
      letter = substr(text, i, 1)
      depth += (letter == "(") - (letter == ")")
      if (letter == "," && depth == 0)
        count++
      else
        items[count] = items[count] letter
    }
  return count
}

function shape_of(text)
{
  sub(/^[^(]*/, "", text)
  return text ~ /^\([:,]+\)$/ ? "(" (length(text) - 1) / 2 ")" : text
}

# Fills form[NAME] for each name that the statement declares.
function declare(    at, count, specs, entities, i, shape, marks, name)
{
  at = index($0, "::")
  count = split_list(substr($0, 1, at - 1), specs)
  for (i = 2; i <= count; i++)
    if (specs[i] ~ /^dimension/)
      shape = shape_of(specs[i])
    else if (specs[i] ~ /^(allocatable|contiguous|optional|pointer|value)$/)
      marks = marks (specs[i] == "optional" ? "?" : "," specs[i])
  sub(/^real\(real/, "(real", specs[1])
  sub(/^integer\(int/, "(int", specs[1])
  sub(/^type\(/, "(", specs[1])
  if (specs[1] ~ /^\(/)
    specs[1] = substr(specs[1], 2, length(specs[1]) - 2)
  count = split_list(substr($0, at + 2), entities)
  for (i = 1; i <= count; i++)
    {
      sub(/=.*/, "", entities[i])
      name = entities[i]
      sub(/\(.*/, "", name)
      form[name] = specs[1] (name == entities[i] ? shape \
                             : shape_of(entities[i])) marks
      if (in_type)
        members[++member_count] = name
    }
}

function print_members(    i, line)
{
  for (i = 1; i <= member_count; i++)
    line = line " " members[i] ":" form[members[i]]
  print module " " subject line
}

function start_procedure(    list)
{
  subject = $0
  sub(/^.*(function|subroutine) +/, "", subject)
  list = subject
  sub(/ *\(.*/, "", subject)
  sub(/^[^(]*\(?/, "", list)
  sub(/\).*/, "", list)
  member_count = split_list(list, members)
  if (match($0, /result\([a-z0-9_]+/))
    members[++member_count] = substr($0, RSTART + 7, RLENGTH - 7)
  else if (/function /)
    members[++member_count] = subject
  split("", form)
  if (match($0, /[a-z]+ function /))
    form[subject] = substr($0, RSTART, RLENGTH - 10)
}

# The caller works out the length of a string result, with the last two.
BEGIN { callable = "^(seqmix_|length_of$|c_string$)" }

{
  sub(/^ *!.*/, "")
  $0 = continued tolower($0)
  continued = sub(/& *$/, "") ? $0 : ""
  if (continued != "")
    next
}

$1 == "module" && $2 != "procedure" { module = $2 }
$1 == "interface" { in_interface = 1; is_public = $2 ~ /^seqmix_/ }
$1 == "end" && $2 == "interface" { in_interface = 0 }

in_interface {
  if (is_public && sub(/^ *module procedure/, ""))
    for (i = split_list($0, names); i > 0; i--)
      specific[module, names[i]] = 1
  next
}

$1 == "end" {
  if (($2 == "type" && in_type) \
      || ($2 ~ /^(function|subroutine)$/ && --depth == 0 \
          && (subject ~ callable || (module, subject) in specific)))
    print_members()
  in_type = 0
  next
}

/^ *([a-z]+ +)*(function|subroutine) / { if (++depth == 1) start_procedure() }

depth == 0 && $1 ~ /^type,?$/ {
  in_type = 1
  subject = "type(" $NF ")"
  member_count = 0
  next
}

(in_type || depth == 1) && /::/ { declare() }
