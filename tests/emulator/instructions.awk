# Rewrites a portable kernel's asm("a.b %0, %1;" : "=f"(y) : "f"(x)); as
# y = emulator::ptx::a_b (x); and replaces cl/mma/ptx.h.

/^ *asm *\("[a-z0-9.]+ %0, %1;" : "=."\(.*\) : "."\(.*\)\);$/ {
  split($0, part, "\"")
  name = part[2]
  sub(/ .*/, "", name)
  gsub(/\./, "_", name)
  sub(/ : $/, "", part[5])
  sub(/\);$/, ";", part[7])
  $0 = part[5] " = emulator::ptx::" name " " part[7]
}

/^#ifndef SMX_CL_MMA_PTX_H/ { print "#include \"mma_ptx.h\"" }

{ print }
