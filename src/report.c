/* seqmix check --report: what we need to know of someone else's machine.  It
   names no user, host or folder.  */

#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "tensors/views.h"
#include "tool.h"

static void
print_device (const seqmix_device_info *info)
{
  printf ("%-10s %s\n", info->name,
          *info->description ? info->description : "absent");
  if (!info->usable)
    printf ("%10s unusable: %s\n", "", info->problem);
  if (!*info->driver)
    return;
  printf ("%10s driver: %s\n%10s %s, %.1f GiB", "", info->driver, "",
          !info->is_gpu         ? "CPU"
          : info->is_integrated ? "integrated GPU"
                                : "discrete GPU",
          (double)info->memory_bytes / (1 << 30));
  if (info->largest_buffer_bytes)
    printf (" in buffers of up to %.1f",
            (double)info->largest_buffer_bytes / (1 << 30));
  printf ("%s%s\n", *info->pci_address ? ", PCI " : "", info->pci_address);
}

void
report_system (void)
{
  /* One file then has the errors too, in their place, even after a crash.  */
  setvbuf (stdout, NULL, _IOLBF, 0);
  dup2 (STDOUT_FILENO, STDERR_FILENO);
  struct utsname system = { 0 };
  uname (&system);
  printf ("seqmix %s, compiled by %s %s\n%s %s on %s\n\n", seqmix_version (),
#ifdef __clang__
          "Clang", __clang_version__,
#else
          "GCC", __VERSION__,
#endif
          system.sysname, system.release, system.machine);
  for (int index = 0; index < seqmix_device_count (); index++)
    {
      seqmix_device_info info;
      seqmix_device_info_init (&info, sizeof info);
      require (NULL, seqmix_device_query (index, &info));
      print_device (&info);
    }
  putchar ('\n');
}

/* The cases are small enough for any GPU.  Only there does bf16 take other
   kernels.  */
int
report_speed (const struct command_line *line,
              const seqmix_device_info *device)
{
  static char *cases[] = { "gemm/2048", "mamba2_scan/cpu", "mamba2_scan/step1",
                           "delta_scan/cpu", "delta_scan/step1" };
  struct command_line bench
      = { .device = device->name,
          .dtype = line->dtype ? line->dtype : SEQMIX_F32,
          .operands = cases,
          .operand_count = SMX_COUNT_OF (cases) };
  putchar ('\n');
  int status = run_bench (&bench);
  if (line->dtype || !device->is_gpu)
    return status;
  bench.dtype = SEQMIX_BF16;
  putchar ('\n');
  return run_bench (&bench) == EXIT_SUCCESS ? status : EXIT_FAILURE;
}
