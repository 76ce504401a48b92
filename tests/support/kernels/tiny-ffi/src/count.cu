__global__ void fill(int* out) { *out = 1; }

int count() { return CUDART_VERSION; }
