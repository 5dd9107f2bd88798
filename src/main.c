/* seqmix: lists, checks and times devices, and applies operators to files.  */

#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "tensors/views.h"
#include "tool.h"

static const char help[]
    = "Usage: seqmix devices\n"
      "  or:  seqmix check [--device=D] [--dtype=T] [--report] [OPERATOR...]\n"
      "  or:  seqmix apply [--device=D] [--dtype=T] [--model=DIR] IN OUT\n"
      "  or:  seqmix bench [--device=D] [--dtype=T] [--tsv] [CASE...]\n"
      "Run recurrent sequence mixers on a CPU or a GPU.\n"
      "\n"
      "Commands:\n"
      "  devices  list every device, why any is unusable, and auto's choice\n"
      "  check    compare a device with the oracle on random problems; by "
      "default\n"
      "             for every OPERATOR and type\n"
      "  apply    run the operator, layer or model that the safetensors file "
      "IN\n"
      "             describes, and write its outputs and gradients to OUT\n"
      "  bench    time each CASE, such as mamba2_scan/train or '*/train*';\n"
      "             by default, those that suit the device\n"
      "\n"
      "Options:\n"
      "  -d, --device=D  auto (the default), oracle, cpu, opencl[:N] or "
      "cuda[:N]\n"
      "  -t, --dtype=T   f64, f32, bf16 or f16; by default f32, but bf16 for\n"
      "                    bench on CUDA\n"
      "  -m, --model=DIR the checkpoint folder, or the saved model, to apply\n"
      "      --report    add the versions, the devices and a short benchmark, "
      "to\n"
      "                    send to the maintainers\n"
      "      --tsv       print case, pass, ms, GFLOP/s and MiB between tabs\n"
      "  -h, --help      show this help and exit\n"
      "  -V, --version   show the version and exit\n"
      "\n"
      "SEQMIX_DEVICE, if set, replaces auto.  The exit status is 0 on "
      "success, 1 on\n"
      "failure and 2 for a wrong command line.  The manual: info seqmix\n";

static const struct command
{
  const char *name;
  int (*run) (const struct command_line *line);
  bool takes_device, takes_dtype, takes_model, takes_tsv, takes_report;
  int least_operands, most_operands;
} commands[] = {
  { "devices", run_devices, false, false, false, false, false, 0, 0 },
  { "check", run_check, true, true, false, false, true, 0, INT_MAX },
  { "apply", run_apply, true, true, true, false, false, 2, 2 },
  { "bench", run_bench, true, true, false, true, false, 0, INT_MAX },
};

enum
{
  OPTION_TSV = CHAR_MAX + 1,
  OPTION_REPORT
};

static const struct option options[] = {
  { "device", required_argument, NULL, 'd' },
  { "dtype", required_argument, NULL, 't' },
  { "model", required_argument, NULL, 'm' },
  { "report", no_argument, NULL, OPTION_REPORT },
  { "tsv", no_argument, NULL, OPTION_TSV },
  { "help", no_argument, NULL, 'h' },
  { "version", no_argument, NULL, 'V' },
  { NULL, 0, NULL, 0 },
};

_Noreturn static void
finish (int status)
{
  errno = 0;
  if (fflush (stdout) != 0 || ferror (stdout))
    fail ("cannot write to standard output%s%s", errno ? ": " : "",
          errno ? strerror (errno) : "");
  exit (status);
}

static seqmix_dtype
parse_dtype (const char *name)
{
  seqmix_dtype dtype = seqmix_dtype_from_name (name);
  if (!smx_is_float (dtype))
    fail_usage ("the type '%s' is none of f64, f32, bf16 and f16", name);
  return dtype;
}

static void
parse_options (int argc, char **argv, struct command_line *line)
{
  for (int option;
       (option = getopt_long (argc, argv, ":d:t:m:hV", options, NULL)) != -1;)
    switch (option)
      {
      case 'd':
        line->device = optarg;
        break;
      case 't':
        line->dtype = parse_dtype (optarg);
        break;
      case 'm':
        line->model = optarg;
        break;
      case OPTION_REPORT:
        line->report = true;
        break;
      case OPTION_TSV:
        line->tsv = true;
        break;
      case 'h':
        fputs (help, stdout);
        finish (EXIT_SUCCESS);
      case 'V':
        printf ("seqmix %s\nLicense Apache-2.0.  There is NO WARRANTY, to "
                "the extent permitted by law.\n",
                seqmix_version ());
        finish (EXIT_SUCCESS);
      case ':':
        fail_usage ("option '%s' needs a value", argv[optind - 1]);
      default:
        if (optopt > 0 && optopt <= CHAR_MAX && !strchr ("hV", optopt))
          fail_usage ("invalid option '-%c'", optopt);
        fail_usage ("invalid option '%s'", argv[optind - 1]);
      }
}

static const struct command *
find_command (const char *name)
{
  for (size_t i = 0; i < SMX_COUNT_OF (commands); i++)
    if (strcmp (commands[i].name, name) == 0)
      return &commands[i];
  fail_usage ("unknown command '%s'", name);
}

static void
check_usage (const struct command *command, const struct command_line *line)
{
  if (line->device && !command->takes_device)
    fail_usage ("%s does not take --device", command->name);
  if (line->dtype && !command->takes_dtype)
    fail_usage ("%s does not take --dtype", command->name);
  if (line->model && !command->takes_model)
    fail_usage ("%s does not take --model", command->name);
  if (line->tsv && !command->takes_tsv)
    fail_usage ("%s does not take --tsv", command->name);
  if (line->report && !command->takes_report)
    fail_usage ("%s does not take --report", command->name);
  if (line->operand_count < command->least_operands)
    fail_usage ("%s needs %d operands", command->name,
                command->least_operands);
  if (line->operand_count > command->most_operands)
    fail_usage ("extra operand '%s'", line->operands[command->most_operands]);
}

int
main (int argc, char **argv)
{
  struct command_line line = { 0 };
  parse_options (argc, argv, &line);
  if (optind >= argc)
    fail_usage ("a command is missing");
  const struct command *command = find_command (argv[optind]);
  /* Under POSIXLY_CORRECT, the first pass stopped at the command.  */
  if (getenv ("POSIXLY_CORRECT"))
    {
      argc -= optind;
      argv += optind;
      optind = 0;
      parse_options (argc, argv, &line);
    }
  else
    optind++;
  line.operands = argv + optind;
  line.operand_count = argc - optind;
  check_usage (command, &line);
  finish (command->run (&line));
}
