# From baselines of libabigail's, writes C that compiles only while seqmix.h has
# their offsets and constants.  The layouts are pinned for 64-bit pointers.

function pin(condition)
{
  print "_Static_assert (" condition ", \"" condition "\");"
}

function pin_layout(condition)
{
  if (struct ~ /^seqmix_/)
    pin("sizeof (void *) != 8 || " condition)
}

# So that the attributes' values are the even fields.
BEGIN { FS = "'"; print "#include <seqmix.h>" }

/<class-decl / { struct = $2 }
/<class-decl name='seqmix_tensor'/ { pin_layout("8 * sizeof (" $2 ") == " $4) }
/<data-member / { bits = $4 }
/<var-decl / { pin_layout("8 * offsetof (" struct ", " $2 ") == " bits) }
/<enumerator name='(MACRO_)?SEQMIX_/ { sub(/^MACRO_/, "", $2); pin($2 " == " $4) }
