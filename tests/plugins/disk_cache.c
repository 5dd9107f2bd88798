/* The caches of built OpenCL programs: PoCL's, and on other drivers, such as
   Oclgrind, the plugin's.  The program runs itself again, with a device as its
   argument, for each process that uses a cache.  */

#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../trials.h"
#include "operators/primitives.h"

static char *program;
static char folder[PATH_MAX];

/* Needs one program, and a small one.  */
static bool
sums_columns (const char *device)
{
  float x[] = { 1, 2, 3, 4 }, sum[] = { 10, 20 };
  smx_column_sum_args args = {
    .size = sizeof args,
    .x = seqmix_host_tensor (x, SEQMIX_F32, 2, (int64_t[]){ 2, 2 }),
    .sum = seqmix_host_tensor (sum, SEQMIX_F32, 1, (int64_t[]){ 2 }),
  };
  seqmix_context *context = tap_context (device);
  seqmix_status status = seqmix_call (context, "column_sum", &args, NULL);
  if (status != SEQMIX_OK)
    tap_note ("%s", seqmix_last_error (context));
  seqmix_context_destroy (context);
  return status == SEQMIX_OK && sum[0] == 14 && sum[1] == 26;
}

static void
start_processes (const char *device, int count)
{
  char *arguments[] = { program, (char *)device, NULL };
  for (int i = 0; i < count; i++)
    posix_spawn (&(pid_t){ 0 }, program, NULL, NULL, arguments, environ);
}

static int
count_successes (void)
{
  int succeeded = 0, status;
  while (wait (&status) > 0)
    if (status == 0)
      succeeded++;
    else
      tap_note ("a process ended with the wait status %#x", (unsigned)status);
  return succeeded;
}

static bool
processes_succeed (const char *device, int count)
{
  start_processes (device, count);
  return count_successes () == count;
}

struct path
{
  char text[PATH_MAX + 64];
};

static struct path
inside (const char *name)
{
  struct path path;
  snprintf (path.text, sizeof path.text, "%s/%s", folder, name);
  return path;
}

/* False unless the cache holds exactly one file.  */
static bool
find_entry (struct path *path, struct stat *status)
{
  glob_t found;
  bool single = glob (inside ("cache/seqmix/*").text, 0, NULL, &found) == 0
                && found.gl_pathc == 1;
  if (single)
    snprintf (path->text, sizeof path->text, "%s", found.gl_pathv[0]);
  globfree (&found);
  return single && stat (path->text, status) == 0;
}

/* Whether a process succeeds, and replaces the entry just if it should.  A
   second link keeps the old file's number from being used again.  */
static bool
renews (const char *device, bool should)
{
  struct path path;
  struct stat before, after;
  bool right = find_entry (&path, &before)
               && link (path.text, inside ("old").text) == 0
               && processes_succeed (device, 1) && find_entry (&path, &after)
               && (before.st_ino != after.st_ino) == should;
  unlink (inside ("old").text);
  return right;
}

static bool
flip_byte (const char *path, long position)
{
  FILE *file = fopen (path, "r+b");
  if (!file)
    return false;
  fseek (file, position, SEEK_SET);
  int byte = fgetc (file);
  fseek (file, position, SEEK_SET);
  fputc (~byte, file);
  return fclose (file) == 0;
}

static int
remove_file (const char *path, const struct stat *status, int kind,
             struct FTW *place)
{
  (void)status, (void)kind, (void)place;
  return remove (path);
}

static void
test_faults (const char *name)
{
  struct path path;
  struct stat entry = { 0 };
  setenv ("XDG_CACHE_HOME", inside ("cache").text, 1);
  if (!tap_ok (processes_succeed (name, 8) && find_entry (&path, &entry),
               "%s: 8 processes on an empty cache leave one file", name))
    return;
  tap_ok (renews (name, false), "%s: the next process uses it", name);
  tap_ok (flip_byte (path.text, entry.st_size / 2) && renews (name, true),
          "%s: a damaged file is replaced", name);
  tap_ok (truncate (path.text, entry.st_size / 2) == 0 && renews (name, true),
          "%s: a truncated file is replaced", name);
  tap_ok (truncate (path.text, 0) == 0 && renews (name, true),
          "%s: an empty file is replaced", name);

  /* Not even root can make a folder inside a file.  */
  unsetenv ("XDG_CACHE_HOME");
  setenv ("HOME", path.text, 1);
  tap_ok (processes_succeed (name, 1), "%s: a home that cannot be written",
          name);
}

/* Holds every program's lock.  A process that took none would find its program
   built, and finish well within the time.  */
static bool
waits_for_builder (const char *device)
{
  int file = open (inside ("pocl/seqmix.lock").text, O_WRONLY | O_CLOEXEC);
  if (file < 0)
    return false;
  bool held = lockf (file, F_LOCK, 0) == 0;
  start_processes (device, 1);
  sleep (2);
  bool waiting = waitpid (-1, NULL, WNOHANG) == 0;
  close (file);
  return count_successes () == 1 && held && waiting;
}

static void
test_pocl_cache (const char *name)
{
  setenv ("XDG_CACHE_HOME", inside ("unused").text, 1);
  setenv ("POCL_CACHE_DIR", inside ("pocl").text, 1);
  setenv ("POCL_KERNEL_CACHE", "1", 1);
  tap_ok (processes_succeed (name, 8) && processes_succeed (name, 1),
          "%s: 8 processes on PoCL's empty cache, and one more", name);
  tap_ok (waits_for_builder (name), "%s: a process waits while another builds",
          name);
  setenv ("POCL_KERNEL_CACHE", "0", 1);
  tap_ok (processes_succeed (name, 1) && processes_succeed (name, 4),
          "%s: one process without PoCL's cache, and 4 more", name);
  tap_ok (access (inside ("unused/seqmix").text, F_OK) != 0,
          "%s: PoCL's programs are left to PoCL", name);
  unsetenv ("XDG_CACHE_HOME");
  unsetenv ("POCL_CACHE_DIR");
  setenv ("POCL_KERNEL_CACHE", "1", 1);
  setenv ("HOME", inside ("pocl/seqmix.lock").text, 1);
  tap_ok (processes_succeed ("auto", 1),
          "%s: auto runs where PoCL cannot write its cache", name);
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  char name[] = "disk_cache.XXXXXX";
  if (!mkdtemp (name) || !realpath (name, folder))
    tap_require (context, SEQMIX_ERROR_FILE);
  if (strstr (device->description, "(Portable Computing Language)"))
    test_pocl_cache (device->name);
  else
    test_faults (device->name);
  nftw (folder, remove_file, 16, FTW_DEPTH | FTW_PHYS);
}

int
main (int argc, char **argv)
{
  if (argc > 1)
    return sums_columns (argv[1]) ? EXIT_SUCCESS : EXIT_FAILURE;
  program = argv[0];
  tap_each_device ("opencl", test_device);
  return tap_done ();
}
