/* Work runs at once, unless its stream is being captured.  */

#ifndef SMX_EMULATOR_STREAMS_H
#define SMX_EMULATOR_STREAMS_H

#include <cuda_runtime_api.h>

#include <functional>

namespace emulator
{

cudaError_t enqueue (cudaStream_t stream, std::function<void ()> work);

}

#endif
