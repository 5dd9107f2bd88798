/* Messages about files, and replacing one safely.  */

#include "formats/file.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum
{
  LONGEST_NAME_SHOWN = 300,
  TEMPORARY_NAME_TRIES = 1000
};

void
smx_path_say (struct smx_path *path, const char *format, ...)
{
  int cause = errno;
  size_t length = strlen (path->name);
  size_t cut = length > LONGEST_NAME_SHOWN ? length - LONGEST_NAME_SHOWN : 0;
  int start = snprintf (path->message, sizeof path->message,
                        "%s%s: ", cut ? "..." : "", path->name + cut);
  va_list values;
  va_start (values, format);
  errno = cause;
  vsnprintf (path->message + start, sizeof path->message - (size_t)start,
             format, values);
  va_end (values);
  errno = cause;
}

static seqmix_status
emit_and_close (struct smx_path *path, FILE *stream, bool durably,
                smx_emitter *emit, const void *data)
{
  seqmix_status status = SEQMIX_OK;
  if (!emit (stream, data) || fflush (stream) != 0
      || (durably && fsync (fileno (stream)) != 0))
    status = SMX_CANNOT (path, "write");
  if (fclose (stream) != 0 && status == SEQMIX_OK)
    status = SMX_CANNOT (path, "write");
  return status;
}

/* Not mkstemp, whose files ignore the umask.  The caller frees *NAME.  */
static FILE *
create_in (const char *folder, char **name)
{
  size_t capacity = strlen (folder) + 64;
  *name = malloc (capacity);
  for (int try = 0; *name && try < TEMPORARY_NAME_TRIES; try++)
    {
      snprintf (*name, capacity, "%s/.seqmix-%ld-%d", folder, (long)getpid (),
                try);
      FILE *stream = fopen (*name, "wbxe");
      if (stream || errno != EEXIST)
        return stream;
    }
  return NULL;
}

/* Some file systems cannot, and the new file is in place either way.  */
static void
sync_folder (const char *folder)
{
  int descriptor = open (folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0)
    return;
  fsync (descriptor);
  close (descriptor);
}

/* OLD describes the file that TARGET names now, or is null.  */
static seqmix_status
write_and_rename (struct smx_path *path, const char *target,
                  const struct stat *old, smx_emitter *emit, const void *data)
{
  char *copy = strdup (target), *temporary = NULL;
  if (!copy)
    return SMX_NO_MEMORY_FOR (path);
  const char *folder = dirname (copy);
  FILE *stream = create_in (folder, &temporary);
  seqmix_status status = stream ? SEQMIX_OK : SMX_CANNOT (path, "create");
  if (stream)
    {
      if (old)
        fchmod (fileno (stream), old->st_mode & ACCESSPERMS);
      status = emit_and_close (path, stream, true, emit, data);
      if (status == SEQMIX_OK && rename (temporary, target) != 0)
        status = SMX_CANNOT (path, "replace");
      if (status == SEQMIX_OK)
        sync_folder (folder);
      else
        unlink (temporary);
    }
  free (temporary);
  free (copy);
  return status;
}

seqmix_status
smx_replace_file (struct smx_path *path, smx_emitter *emit, const void *data)
{
  struct stat old;
  if (stat (path->name, &old) != 0)
    return write_and_rename (path, path->name, NULL, emit, data);
  if (!S_ISREG (old.st_mode))
    {
      FILE *stream = fopen (path->name, "wbe");
      return stream ? emit_and_close (path, stream, false, emit, data)
                    : SMX_CANNOT (path, "write");
    }
  /* A symbolic link stays, and what it points to is replaced.  */
  char *target = realpath (path->name, NULL);
  seqmix_status status
      = target && access (target, W_OK) == 0
            ? write_and_rename (path, target, &old, emit, data)
            : SMX_CANNOT (path, "write");
  free (target);
  return status;
}
