# From seqmix.h, writes a library with a function for each enumeration, and one
# for the macros that are numbers.  libabigail sees only the types that
# functions take, and structs hold these constants as integers.

BEGIN { print "#include <seqmix.h>" }

/^typedef enum / { print "void takes_" $3 " (" $3 " value) {}" }

/^#define SEQMIX_[A-Z0-9_]+ [0-9]/ && $2 !~ /^SEQMIX_VERSION_/ {
  macros = macros "MACRO_" $2 " = " $2 ", "
}

END {
  print "enum macros { " macros "};"
  print "void takes_macros (enum macros value) {}"
}
