# Usage: awk -f trim.awk BASELINE NEW
# Prints NEW, a file of abidw's, without the members that were appended to the
# structs that start with `size': what a program built for BASELINE sees.
# libabigail's own suppression of appended members would also hide every other
# change in those structs.

function attribute(line, key)
{
  if (!match(line, " " key "='[^']*'"))
    return ""
  return substr(line, RSTART + length(key) + 3, RLENGTH - length(key) - 4)
}

/<class-decl / {
  struct = attribute($0, "name")
  bits = attribute($0, "size-in-bits") + 0
}

/<data-member / { offset = attribute($0, "layout-offset-in-bits") + 0 }

FILENAME == ARGV[1] {
  if (/<var-decl /) {
    known[struct, attribute($0, "name")] = 1
    if (offset == 0 && attribute($0, "name") == "size")
      old_bits[struct] = bits
  }
  next
}

/<class-decl / && struct in old_bits && bits > old_bits[struct] {
  sub(/size-in-bits='[0-9]*'/, "size-in-bits='" old_bits[struct] "'")
}

# An old member that was pushed past the old end stays, to be reported.
/<data-member /, /<\/data-member>/ {
  member = member $0 "\n"
  if (/<var-decl /)
    appended = struct in old_bits && offset >= old_bits[struct] \
               && !((struct, attribute($0, "name")) in known)
  if (/<\/data-member>/) {
    if (!appended)
      printf "%s", member
    member = ""
  }
  next
}

{ print }
