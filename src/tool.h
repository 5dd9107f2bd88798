/* What the commands of the seqmix tool share.  A failure ends the program. */

#ifndef SRC_TOOL_H
#define SRC_TOOL_H

#include <stdbool.h>

#include "seqmix.h"

enum
{
  EXIT_USAGE = 2
};

struct command_line
{
  const char *device; /* null: auto */
  seqmix_dtype dtype; /* 0: not given */
  const char *model;  /* a checkpoint, or null */
  bool tsv, report;
  char **operands;
  int operand_count;
};

/* The commands, which return the exit status.  */
int run_devices (const struct command_line *line);
int run_check (const struct command_line *line);
int run_apply (const struct command_line *line);
int run_bench (const struct command_line *line);

/* report.c: what `check --report' prints before and after the check.  */
void report_system (void);
int report_speed (const struct command_line *line,
                  const seqmix_device_info *device);

_Noreturn void fail (const char *format, ...)
    __attribute__ ((format (printf, 1, 2)));
_Noreturn void fail_usage (const char *format, ...)
    __attribute__ ((format (printf, 1, 2)));
/* Fails with the context's message unless STATUS is SEQMIX_OK.  */
void require (const seqmix_context *context, seqmix_status status);

/* COUNT items of zeros.  */
void *allocate (size_t count, size_t size);

/* DTYPE, unless 0, is a type that the device must support.  */
seqmix_context *open_device (const char *device, seqmix_dtype dtype);
seqmix_device_info device_of (const seqmix_context *context);

#endif
