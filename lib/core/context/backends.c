/* Finds the backends, and opens those that are plugins.  */

#include "core/context/backends.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/context/services.h"

const char *const smx_backend_names[SMX_BACKEND_COUNT]
    = { "cuda", "opencl", "cpu", "oracle" };

/* Each entry is written once in a process.  */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool searched[SMX_BACKEND_COUNT];
static const struct smx_backend *inherited[SMX_BACKEND_COUNT];
static struct smx_found_backend found[SMX_BACKEND_COUNT];

#define UNAVAILABLE(error, ...)                                               \
  smx_services.fail (error, SEQMIX_ERROR_NO_DEVICE, __VA_ARGS__)

/* Runs in a forked child.  A plugin is disabled once it has been opened, even
   by a search that another thread, holding the lock, had not finished.  */
static void
disable_inherited_drivers (void)
{
  lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  for (int id = 0; id < SMX_BACKEND_CPU; id++)
    if (found[id].backend)
      {
        inherited[id] = found[id].backend;
        found[id] = (struct smx_found_backend){
          .error.message = SMX_INHERITED_DRIVER,
        };
        searched[id] = true;
      }
}

__attribute__ ((constructor)) static void
watch_forks (void)
{
  pthread_atfork (NULL, NULL, disable_inherited_drivers);
}

bool
smx_driver_is_inherited (const struct smx_device *device)
{
  for (int id = 0; id < SMX_BACKEND_CPU; id++)
    if (device->backend == inherited[id])
      return true;
  return false;
}

/* Beside the shared library, or where configure put them.  */
static void
default_folder (char *folder, size_t capacity)
{
#ifdef PIC
  Dl_info library;
  const char *slash = dladdr (smx_backend_names, &library) && library.dli_fname
                          ? strrchr (library.dli_fname, '/')
                          : NULL;
  if (slash)
    {
      snprintf (folder, capacity, "%.*s/%s", (int)(slash - library.dli_fname),
                library.dli_fname, PLUGIN_FOLDER);
      return;
    }
#endif
  snprintf (folder, capacity, "%s/%s", LIBDIR, PLUGIN_FOLDER);
}

static seqmix_status
locate_plugin (const char *name, char *path, size_t capacity,
               struct smx_error *error)
{
  char fallback[PATH_MAX];
  const char *folders = secure_getenv ("SEQMIX_PLUGIN_PATH");
  const char *separators = ":";
  if (!folders || !*folders)
    {
      default_folder (fallback, sizeof fallback);
      folders = fallback;
      separators = "";
    }
  for (const char *folder = folders; *folder;)
    {
      int length = (int)strcspn (folder, separators);
      int needed
          = snprintf (path, capacity, "%.*s/%s.so", length, folder, name);
      if (length > 0 && (size_t)needed < capacity && access (path, F_OK) == 0)
        return SEQMIX_OK;
      folder += length + (folder[length] != '\0');
    }
  return UNAVAILABLE (error, "the plugin %s.so is not installed in %s", name,
                      folders);
}

/* Plugins stay open: drivers do not survive being unloaded.  */
static seqmix_status
open_plugin (enum smx_backend_id id, struct smx_found_backend *entry)
{
  /* The CUDA plugin costs up to a second to open.  */
  if (id == SMX_BACKEND_CUDA
      && !dlopen ("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL))
    return UNAVAILABLE (&entry->error,
                        "no NVIDIA driver (libcuda.so.1) is installed");
  char path[PATH_MAX];
  SMX_TRY (
      locate_plugin (smx_backend_names[id], path, sizeof path, &entry->error));
  void *plugin = dlopen (path, RTLD_NOW | RTLD_LOCAL);
  if (!plugin)
    return UNAVAILABLE (&entry->error, "the plugin does not load: %s",
                        dlerror ());
  entry->backend = dlsym (plugin, "seqmix_plugin");
  if (!entry->backend || entry->backend->version != SMX_BACKEND_VERSION)
    return UNAVAILABLE (&entry->error, "%s is not a plugin for seqmix %s",
                        path, seqmix_version ());
  return SEQMIX_OK;
}

/* For such a card the driver has just installed a handler that it needs.  The
   loader starts all drivers at once, so that may lie under PoCL's.  */
static bool
has_intel_card (const struct smx_found_backend *entry)
{
  for (int index = 0; index < entry->devices; index++)
    {
      seqmix_device_info info = { .size = sizeof info };
      entry->backend->describe (index, &info);
      if (info.is_gpu && !info.is_integrated
          && strncmp (info.driver, "Intel", strlen ("Intel")) == 0)
        return true;
    }
  return false;
}

static seqmix_status
search (void *data)
{
  struct smx_found_backend *entry = data;
  enum smx_backend_id id = (enum smx_backend_id) (entry - found);
  if (id == SMX_BACKEND_CPU)
    entry->backend = &smx_cpu_backend;
  else if (id == SMX_BACKEND_ORACLE)
    entry->backend = &smx_oracle_backend;
  else
    SMX_TRY (open_plugin (id, entry));
  SMX_TRY (
      entry->backend->count (&smx_services, &entry->error, &entry->devices));
  if (id == SMX_BACKEND_OPENCL && has_intel_card (entry))
    smx_keep_fault_handler ();
  return SEQMIX_OK;
}

const struct smx_found_backend *
smx_find_backend (enum smx_backend_id id)
{
  pthread_mutex_lock (&lock);
  if (!searched[id]
      && smx_services.keeping_signals (search, &found[id]) != SEQMIX_OK)
    {
      found[id].backend = NULL;
      found[id].devices = 0;
    }
  searched[id] = true;
  pthread_mutex_unlock (&lock);
  return &found[id];
}

seqmix_device_info
smx_describe_device (enum smx_backend_id id, int index)
{
  const struct smx_found_backend *entry = smx_find_backend (id);
  seqmix_device_info info = { .size = sizeof info };
  if (entry->backend)
    entry->backend->describe (index, &info);
  else
    snprintf (info.problem, sizeof info.problem, "%.*s",
              (int)sizeof info.problem - 1, entry->error.message);
  if (entry->backend && entry->backend->memory != SEQMIX_HOST)
    snprintf (info.name, sizeof info.name, "%s:%d", smx_backend_names[id],
              index);
  else
    snprintf (info.name, sizeof info.name, "%s", smx_backend_names[id]);
  return info;
}
