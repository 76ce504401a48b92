// Each way of using a kernel has an instance of its own. A library exports only PyInit_ names.
#include <cuda_runtime.h>

__device__ int launches;

template <int N>
__global__ void store(int* out) {
  int value = N;
  *out = value + 100 * ++launches;
}

template <typename Function>
__global__ void apply(int* out, Function function) {
  *out = function();
}

static __global__ void plain(int* out) {
  *out = 42;
}

void use(int way, int* out, cudaStream_t stream) {
  void* arguments[] = {&out};
  int blocks = 0;
  cudaFuncAttributes attributes;
  cudaGraph_t graph = nullptr;
  cudaGraphNode_t node = nullptr;
  cudaGraphExec_t ready = nullptr;
  cudaLaunchConfig_t config = {dim3(1), dim3(1), 0, stream};
  cudaKernelNodeParams parameters = {(void*)store<7>, dim3(1), dim3(1), 0, arguments};
  cudaGraphNodeParams any = {cudaGraphNodeTypeKernel};
  switch (way) {
    case 0: store<0><<<1, 1, 0, stream>>>(out); break;
    case 1: cudaLaunchKernel((void*)store<1>, 1, 1, arguments, 0, stream); break;
    case 2: cudaLaunchKernelEx(&config, store<2>, out); break;
    case 3: cudaLaunchCooperativeKernel((void*)store<3>, 1, 1, arguments, 0, stream); break;
    case 4: cudaFuncGetAttributes(&attributes, store<4>); break;
    case 5: cudaFuncSetAttribute(store<5>, cudaFuncAttributeMaxDynamicSharedMemorySize, 9); break;
    case 6: cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, store<6>, 32, 0); break;
    case 7:
      cudaGraphCreate(&graph, 0);
      cudaGraphAddKernelNode(&node, graph, nullptr, 0, &parameters);
      break;
    case 8:
      any.kernel = {(void*)store<8>, dim3(1), dim3(1), 0, arguments};
      cudaGraphCreate(&graph, 0);
#if CUDART_VERSION < 13000
      cudaGraphAddNode(&node, graph, nullptr, 0, &any);
#else
      cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &any);
#endif
      break;
    case 9:
      cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed);
      store<9><<<1, 1, 0, stream>>>(out);
      cudaStreamEndCapture(stream, &graph);
      break;
    case 10: apply<<<1, 1, 0, stream>>>(out, [] __device__() { return 10; }); break;
    case 11: plain<<<1, 1, 0, stream>>>(out); break;
    case 12: store<12><<<1, 1, 0, stream>>>(out); break;
  }
  if (graph && cudaGraphInstantiate(&ready, graph) == cudaSuccess) cudaGraphLaunch(ready, stream);
}

// What the kernel stored, which is 0 without a GPU, or -1 after an exception.
extern "C" int PyInit_use(int way) {
  int result = 0, *out = nullptr;
  cudaStream_t stream = nullptr;
  cudaMalloc(&out, sizeof result);
  cudaMemset(out, 0, sizeof result);
  cudaStreamCreate(&stream);
  try {
    use(way, out, stream);
  } catch (...) {
    cudaGraph_t abandoned;
    cudaStreamEndCapture(stream, &abandoned);
    return -1;
  }
  cudaMemcpy(&result, out, sizeof result, cudaMemcpyDeviceToHost);
  return result;
}

const char* answer() { return ""; }
