/* Which of a node's devices a rank gets.  Needs neither MPI nor a device.  */

#ifndef SEQMIX_MPI_CHOICE_H
#define SEQMIX_MPI_CHOICE_H

#include "seqmix.h"

/* DEVICES are the node's, in the probe's order.  ASKED is "auto" or a
   backend.  LOCAL_RANK is the rank's index in the node.  Null if no device
   will do; "auto" takes only GPUs.  */
const seqmix_device_info *
smx_mpi_choose_device (const seqmix_device_info *devices, int count,
                       const char *asked, int64_t required_dtypes,
                       int local_rank);

#endif
