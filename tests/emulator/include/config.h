/* The build's configuration, with code for the emulated device.  */

#include_next "config.h"

#undef CUDA_ARCHITECTURES
#define CUDA_ARCHITECTURES "80 90a"
