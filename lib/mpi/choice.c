#include "mpi/choice.h"

#include <stdbool.h>
#include <string.h>

enum
{
  MOST_DEALT = 256
};

struct wish
{
  const char *backend; /* or the name of one of its devices; null: any */
  bool gpu, integrated;
  int64_t dtypes;
};

static bool
fits (const seqmix_device_info *device, const struct wish *wish)
{
  size_t length = strcspn (device->name, ":");
  if (wish->backend
      && (strcspn (wish->backend, ":") != length
          || strncmp (wish->backend, device->name, length) != 0))
    return false;
  return device->usable && (device->is_gpu != 0) == wish->gpu
         && (device->is_integrated != 0) == wish->integrated
         && !(wish->dtypes & ~device->dtypes);
}

/* Two drivers may list one card, and only its address can show that they do
   not.  What one driver lists at one address are parts of a card.  */
static bool
may_be_one_card (const seqmix_device_info *a, const seqmix_device_info *b)
{
  return a->is_gpu && strcmp (a->driver, b->driver) != 0
         && (!*a->pci_address || !*b->pci_address
             || strcmp (a->pci_address, b->pci_address) == 0);
}

/* Device INDEX among those that fit, modulo their number.  A card counts under
   the first driver that lists it.  */
static const seqmix_device_info *
deal (const seqmix_device_info *devices, int count, const struct wish *wish,
      int index)
{
  const seqmix_device_info *dealt[MOST_DEALT];
  int total = 0;
  for (int i = 0; i < count && total < MOST_DEALT; i++)
    {
      bool counts = fits (&devices[i], wish);
      for (int j = 0; j < total && counts; j++)
        counts = !may_be_one_card (dealt[j], &devices[i]);
      if (counts)
        dealt[total++] = &devices[i];
    }
  return total > 0 ? dealt[index % total] : NULL;
}

const seqmix_device_info *
smx_mpi_choose_device (const seqmix_device_info *devices, int count,
                       const char *asked, int64_t required_dtypes,
                       int local_rank)
{
  bool named = strcmp (asked, "auto") != 0;
  struct wish wish = { named ? asked : NULL, true, false, required_dtypes };
  const seqmix_device_info *first_gpu = deal (devices, count, &wish, 0);
  if (!first_gpu)
    {
      wish.integrated = true;
      first_gpu = deal (devices, count, &wish, 0);
    }
  /* OpenCL lists CUDA's GPUs again, so keep to one backend.  */
  if (first_gpu)
    wish.backend = first_gpu->name;
  else if (named)
    wish.gpu = wish.integrated = false;
  return deal (devices, count, &wish, local_rank);
}
