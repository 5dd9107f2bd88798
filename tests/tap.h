/* Test Anything Protocol output, set-up that cannot fail, and the devices that
   tests run on.  */

#ifndef TESTS_TAP_H
#define TESTS_TAP_H

#include <stdbool.h>

#include "seqmix.h"

#define SHAPE(...) ((int64_t[]){ __VA_ARGS__ })

/* Reports one test, and returns PASSED.  */
bool tap_ok (bool passed, const char *format, ...)
    __attribute__ ((format (printf, 2, 3)));
void tap_skip (const char *what, const char *reason);
void tap_note (const char *format, ...)
    __attribute__ ((format (printf, 1, 2)));
/* Prints the plan, and returns the exit status.  */
int tap_done (void);

/* Gives up on the whole program.  */
_Noreturn void tap_bail_out (const char *format, ...)
    __attribute__ ((format (printf, 1, 2)));
/* For set-up: bails out unless STATUS is SEQMIX_OK.  */
void tap_require (seqmix_context *context, seqmix_status status);
#define REQUIRE(call) tap_require (context, call)
/* COUNT items of zeros, and one more.  Never null.  */
void *zeroed (int64_t count, size_t size);

/* Whether STATUS is WANTED, with TEXT in the message.  Notes what it is if
   not.  */
bool refused_with (const seqmix_context *context, seqmix_status status,
                   seqmix_status wanted, const char *text);

/* A context on DEVICE that poisons its workspace.  */
seqmix_context *tap_context (const char *device);
seqmix_context *tap_context_with (const char *device,
                                  seqmix_context_options options);
/* The same on the cpu, with that many THREADS.  */
seqmix_context *tap_cpu_context (int threads);
seqmix_device_info device_of (const seqmix_context *context);
bool supports (const seqmix_device_info *device, seqmix_dtype dtype);

/* Whether SEQMIX_TEST_ONLY leaves the backend of DEVICE.  */
bool tap_is_wanted (const char *device);
/* Whether SEQMIX_TEST_REQUIRE names it.  */
bool tap_is_required (const char *device);
/* Whether SEQMIX_TEST_FULL is 1, so that nothing is left to check-release.  */
bool tap_is_full (void);

/* Runs TEST with a tap_context on every usable device, or on those whose
   backend is in the comma-separated BACKENDS, unless that is null.  A backend
   with no usable device is skipped, or fails if SEQMIX_TEST_REQUIRE names it.
   SEQMIX_TEST_ONLY narrows the backends further.  Unless SEQMIX_TEST_FULL is
   1, TEST is told that OpenCL on a CPU supports only f32; device_of has the
   truth.  */
void tap_each_device (const char *backends,
                      void (*test) (seqmix_context *context,
                                    const seqmix_device_info *device));

#endif
