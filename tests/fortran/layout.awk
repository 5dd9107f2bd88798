# From the preprocessed header, writes a program in LANGUAGE, c or fortran, that
# prints each constant, each field's place and size, and each struct's bytes,
# both as it starts and with a number in every field.  It shares nothing with
# the module's generator.

function both(c, fortran)
{
  print language == "c" ? c : fortran
}

function number(label, c, fortran)
{
  both("printf (\"" label " %lld\\n\", (long long) (" c "));",
       "print '(a, 1x, i0)', '" label "', &\n" fortran)
}

function bytes()
{
  both("for (size_t i = 0; i < sizeof s; i++) " \
       "printf (\"%d\\n\", ((signed char *) &s)[i]);",
       "print '(i0)', transfer(s, [0_c_signed_char])")
}

function start_struct(name,    init)
{
  init = name
  if (name != "seqmix_module_args")
    sub(/_args$/, "", init)
  both("{ " name " s = { 0 };", "block\ntype(" name "), target :: s")
  if (name != "seqmix_tensor")
    both(init "_init (&s, sizeof s);", "")
  number(name, "sizeof s", "c_sizeof(s)")
  bytes()
}

function field(line,    name)
{
  name = line
  sub(/[[;].*/, "", name)
  sub(/.*[ *]/, "", name)
  number(struct "." name " at", "offsetof (" struct ", " name ")",
         "transfer(c_loc(s%" name "), 0_c_intptr_t) &\n" \
         "- transfer(c_loc(s), 0_c_intptr_t)")
  number(struct "." name " takes", "sizeof s." name, "c_sizeof(s%" name ")")
  if (line ~ /^ *(int|double)/ && line !~ /[[*]/)
    both("s." name " = 3;", "s%" name " = 3")
}

BEGIN {
  both("#include <stdio.h>\n#include <seqmix.h>\nint main (void) {",
       "use, intrinsic :: iso_c_binding\nuse seqmix_c\nimplicit none")
}
/^#define SEQMIX_[A-Z_0-9]* [0-9]/ { number($2, $2, $2) }
/^ *SEQMIX_[A-Z_0-9]* = / { number($1, $1, $1) }
/^typedef struct seqmix_[a-z_0-9]*$/ { start_struct(struct = $3) }
struct && /^}/ { bytes(); both("}", "end block"); struct = "" }
struct && /;/ { field($0) }
END { both("}", "end") }
