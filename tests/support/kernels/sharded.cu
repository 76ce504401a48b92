// Each kernel uses something that the kernels of other shards use too. On a GPU, answer() runs them.
#include <cassert>
#include <cstdio>

__device__ int total;
__constant__ int weights[4] = {1, 10, 100, 1000};
template <int N>
__device__ int per_instance = N;

__device__ int& counter() {
  static int count;
  return count;
}

__device__ int reversed(int value) {
  __shared__ int buffer[32];
  buffer[threadIdx.x] = value;
  __syncthreads();
  return buffer[31 - threadIdx.x];
}

__noinline__ __device__ int sum(const int* values, int count) {
  int result = 0;
  for (int i = 0; i < count; ++i) result += values[i];
  return result;
}

namespace {
template <int N>
__global__ void step(int* values, int count) {
  __shared__ int own[N + 32];
  extern __shared__ int dynamic[];
  own[threadIdx.x] = count > 9 ? dynamic[0] : values[0];
  if (count < 0) __assert_fail("count >= 0", __FILE__, __LINE__, __func__);
  if (count > 99) printf(N % 2 ? "odd %d\n" : "even %d\n", N);
  int value = reversed(threadIdx.x) + own[1] + sum(values, count) + weights[N % 4];
  if constexpr (N % 3 == 0) value += per_instance<N>;
  if (threadIdx.x == 0) total += value, counter() += 1;
}

template <typename Function>
__global__ void apply(int* values, Function function) {
  values[0] = function(values[0]);
}

__global__ void collect(int* values) { values[1] = total, values[2] = counter(); }
}  // namespace

template <int N>
void launch(int* values) {
  step<N><<<1, 32>>>(values, 1);
  apply<<<1, 1>>>(values, [] __device__(int value) { return value + N; });
  if constexpr (N > 0) launch<N - 1>(values);
}

const char* answer() {
  static char text[40];
  int values[3] = {}, *on_device;
  if (cudaMalloc(&on_device, sizeof values) != cudaSuccess) return "no GPU";
  cudaMemcpy(on_device, values, sizeof values, cudaMemcpyHostToDevice);
  launch<7>(on_device);
  collect<<<1, 1>>>(on_device);
  cudaMemcpy(values, on_device, sizeof values, cudaMemcpyDeviceToHost);
  std::snprintf(text, sizeof text, "%d %d %d", values[0], values[1], values[2]);
  return text;
}
