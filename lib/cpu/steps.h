/* Steps of several tokens, and their snapshots.  */

#ifndef SMX_CPU_STEPS_H
#define SMX_CPU_STEPS_H

#include "cpu/cpu.h"

/* Two members of smx_backend.  */
bool smx_cpu_takes_step (struct smx_device *device,
                         const struct smx_call *call);
bool smx_cpu_steps_in_place (struct smx_device *device,
                             const struct smx_call *call, bool has_snapshots);

/* Runs the step CALL as a call of KERNEL for each token.  */
void smx_cpu_run_tokens (const struct smx_device *device,
                         struct smx_call *call, smx_cpu_operator *kernel);

#endif
