/* seqmix devices: every device, and the probe's choice.  */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tool.h"

static void
print_device (const seqmix_device_info *info)
{
  printf ("%-10s", info->name);
  if (!info->usable)
    {
      printf (" unusable: %s\n", info->problem);
      return;
    }
  printf (" %s", info->is_gpu ? "GPU" : "CPU");
  for (int dtype = SEQMIX_F64; dtype <= SEQMIX_F16; dtype++)
    {
      const char *name = seqmix_dtype_name (dtype);
      printf (" %*s", (int)strlen (name),
              info->dtypes & SEQMIX_DTYPE_BIT (dtype) ? name : "-");
    }
  printf ("  %s%s\n", info->description,
          info->is_integrated ? ", integrated" : "");
}

static void
print_choice (void)
{
  seqmix_context *context = open_device ("auto", 0);
  const char *forced = getenv ("SEQMIX_DEVICE");
  printf ("\nauto chooses %s%s\n", device_of (context).name,
          forced && *forced ? ", as SEQMIX_DEVICE says" : "");
  for (const char *line = seqmix_context_passed_over (context); *line;)
    {
      int length = (int)strcspn (line, "\n");
      printf ("  passed over %.*s\n", length, line);
      line += length + (line[length] != '\0');
    }
  seqmix_context_destroy (context);
}

int
run_devices (const struct command_line *line)
{
  (void)line;
  for (int index = 0; index < seqmix_device_count (); index++)
    {
      seqmix_device_info info;
      seqmix_device_info_init (&info, sizeof info);
      require (NULL, seqmix_device_query (index, &info));
      print_device (&info);
    }
  print_choice ();
  return EXIT_SUCCESS;
}
