/* Chooses among the instruction sets that the kernels were compiled for.  */

#include <stdio.h>
#include <stdlib.h>

#include "config.h"
#include "cpu/cpu.h"

#ifdef HAVE_X86_VARIANTS
/* Every processor with these two also has the F16C that the kernels use,
   which not every compiler can ask about.  */
static bool
has_avx2 (void)
{
  __builtin_cpu_init ();
  return __builtin_cpu_supports ("avx2") && __builtin_cpu_supports ("fma");
}

static bool
has_avx512 (void)
{
  return has_avx2 () && __builtin_cpu_supports ("avx512f")
         && __builtin_cpu_supports ("avx512dq")
         && __builtin_cpu_supports ("avx512bw")
         && __builtin_cpu_supports ("avx512vl");
}
#endif

static bool
has_baseline (void)
{
  return true;
}

/* The best comes first.  */
static const struct smx_cpu_variant variants[] = {
#ifdef HAVE_X86_VARIANTS
  { "avx512", &smx_avx512_f32, &smx_avx512_f64, has_avx512 },
  { "avx2", &smx_avx2_f32, &smx_avx2_f64, has_avx2 },
#endif
  { "baseline", &smx_baseline_f32, &smx_baseline_f64, has_baseline },
};

const struct smx_cpu_variant *
smx_cpu_choose_variant (char *problem, size_t capacity)
{
  const char *wanted = getenv ("SEQMIX_CPU_ISA");
  char usable[64] = "";
  for (size_t i = 0; i < SMX_COUNT_OF (variants); i++)
    {
      if (!variants[i].supported ())
        continue;
      if (!wanted || !*wanted || strcmp (wanted, variants[i].name) == 0)
        return &variants[i];
      size_t used = strlen (usable);
      snprintf (usable + used, sizeof usable - used, "%s%s", used ? ", " : "",
                variants[i].name);
    }
  snprintf (problem, capacity,
            "SEQMIX_CPU_ISA is %.32s, but the choices here are: %s", wanted,
            usable);
  return NULL;
}
