/* Keeps built programs in $XDG_CACHE_HOME/seqmix, one to a file.  A file
   appears whole, by rename, and its checksum is tested before a driver sees
   it, since drivers crash on damaged binaries.  */

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cl/plugin/opencl.h"

/* The binary follows it.  */
struct header
{
  uint64_t bytes;
  uint64_t checksum; /* starts from the key, so a renamed file fails */
};

/* FNV-1a.  */
static uint64_t
hash (uint64_t value, const void *data, size_t bytes)
{
  for (size_t i = 0; i < bytes; i++)
    value = (value ^ ((const unsigned char *)data)[i]) * 0x100000001b3;
  return value;
}

uint64_t
smx_cl_cache_key (cl_device_id device, const char *text, const char *options)
{
  static const cl_device_info identity[]
      = { CL_DEVICE_VENDOR, CL_DEVICE_NAME, CL_DEVICE_VERSION,
          CL_DRIVER_VERSION };
  uint64_t key = hash (0xcbf29ce484222325, text, strlen (text) + 1);
  key = hash (key, options, strlen (options) + 1);
  for (size_t i = 0; i < SMX_COUNT_OF (identity); i++)
    {
      char value[1024] = "";
      clGetDeviceInfo (device, identity[i], sizeof value - 1, value, NULL);
      key = hash (key, value, strlen (value) + 1);
    }
  return key;
}

struct path
{
  char text[PATH_MAX];
};

/* False if there is no such place.  Relative folders count as unset.  */
static bool
find_path (uint64_t key, const char *suffix, struct path *path)
{
  const char *base = secure_getenv ("XDG_CACHE_HOME"), *below = "";
  if (!base || base[0] != '/')
    {
      base = secure_getenv ("HOME");
      below = "/.cache";
    }
  return base && base[0] == '/'
         && (size_t)snprintf (path->text, sizeof path->text,
                              "%s%s/seqmix/%016" PRIx64 "%s", base, below, key,
                              suffix)
                < sizeof path->text;
}

static unsigned char *
read_binary (FILE *file, uint64_t key, size_t *bytes)
{
  struct stat status;
  struct header header;
  if (fstat (fileno (file), &status) != 0
      || fread (&header, sizeof header, 1, file) != 1 || header.bytes == 0
      || header.bytes != (uint64_t)status.st_size - sizeof header)
    return NULL;
  *bytes = header.bytes;
  unsigned char *binary = malloc (*bytes);
  if (binary && fread (binary, *bytes, 1, file) == 1
      && hash (key, binary, *bytes) == header.checksum)
    return binary;
  free (binary);
  return NULL;
}

unsigned char *
smx_cl_cache_read (uint64_t key, size_t *bytes)
{
  struct path path;
  FILE *file
      = find_path (key, ".bin", &path) ? fopen (path.text, "rbe") : NULL;
  if (!file)
    return NULL;
  unsigned char *binary = read_binary (file, key, bytes);
  fclose (file);
  return binary;
}

/* A caller's context may have other devices too, which have no binary.  */
static unsigned char *
binary_of (cl_program program, cl_device_id device, size_t *bytes)
{
  enum
  {
    MOST = 64
  };
  cl_device_id devices[MOST] = { NULL };
  size_t sizes[MOST] = { 0 }, used = 0, i = 0;
  unsigned char *binaries[MOST] = { NULL };
  if (clGetProgramInfo (program, CL_PROGRAM_DEVICES, sizeof devices, devices,
                        &used)
      || clGetProgramInfo (program, CL_PROGRAM_BINARY_SIZES, sizeof sizes,
                           sizes, NULL))
    return NULL;
  while (i < MOST && devices[i] != device)
    i++;
  if (i == MOST || sizes[i] == 0)
    return NULL;
  *bytes = sizes[i];
  binaries[i] = malloc (*bytes);
  if (binaries[i]
      && !clGetProgramInfo (program, CL_PROGRAM_BINARIES, used, binaries,
                            NULL))
    return binaries[i];
  free (binaries[i]);
  return NULL;
}

static void
make_parents (struct path *path)
{
  for (char *slash = path->text; (slash = strchr (slash + 1, '/'));)
    {
      *slash = '\0';
      mkdir (path->text, S_IRWXU);
      *slash = '/';
    }
}

void
smx_cl_cache_write (uint64_t key, const void *data, size_t bytes)
{
  struct path path, temporary;
  if (!find_path (key, ".bin", &path)
      || !find_path (key, ".XXXXXX", &temporary))
    return;
  make_parents (&path);
  int file = mkostemp (temporary.text, O_CLOEXEC);
  if (file < 0)
    return;
  struct header header = { bytes, hash (key, data, bytes) };
  bool whole = write (file, &header, sizeof header) == (ssize_t)sizeof header
               && write (file, data, bytes) == (ssize_t)bytes;
  if (close (file) != 0 || !whole || rename (temporary.text, path.text) != 0)
    unlink (temporary.text);
}

void
smx_cl_cache_program (uint64_t key, cl_program program, cl_device_id device)
{
  size_t bytes = 0;
  unsigned char *binary = binary_of (program, device, &bytes);
  if (binary)
    smx_cl_cache_write (key, binary, bytes);
  free (binary);
}
