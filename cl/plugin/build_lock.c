/* Lets one process at a time build a program in PoCL's cache.  Before version
   6, PoCL removes a program's bitcode to replace it, and a process that is
   reading or replacing it just then fails or aborts.  What it builds at a
   kernel's first launch appears by rename alone, and needs no lock.

   Each program has one byte of an empty file in that cache.  */

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cl/plugin/opencl.h"

/* Negative if there is none.  The folder is chosen as PoCL chooses it.  */
static int
open_locks (void)
{
  const char *keeps = secure_getenv ("POCL_KERNEL_CACHE");
  if (keeps && keeps[0] != '1')
    return -1;
  const char *base = secure_getenv ("POCL_CACHE_DIR"), *below = "";
  if (!base)
    {
      base = secure_getenv ("XDG_CACHE_HOME");
      below = "/pocl/kcache";
    }
  if (!base || !base[0])
    {
      base = secure_getenv ("HOME");
      below = base ? "/.cache/pocl/kcache" : "/tmp/pocl/kcache";
    }
  char path[PATH_MAX];
  if ((size_t)snprintf (path, sizeof path, "%s%s/seqmix.lock",
                        base ? base : "", below)
      >= sizeof path)
    return -1;
  return open (path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW,
               S_IRUSR | S_IWUSR | S_IRGRP | S_IWGRP);
}

int
smx_cl_lock_build (cl_device_id device, uint64_t key)
{
  int file = smx_cl_is_pocl (device) ? open_locks () : -1;
  struct flock byte = { .l_type = F_WRLCK,
                        .l_whence = SEEK_SET,
                        .l_start = (off_t)(key % INT32_MAX),
                        .l_len = 1 };
  while (file >= 0 && fcntl (file, F_SETLKW, &byte) != 0 && errno == EINTR)
    continue;
  return file;
}

void
smx_cl_unlock_build (int lock)
{
  if (lock >= 0)
    close (lock);
}
