#include "value.h"

__global__ void fill(int* out) { out[threadIdx.x] = 1; }

const char* answer() { return VALUE; }
