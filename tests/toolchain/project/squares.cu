__device__ int square(int x);

extern "C" __global__ void squares(int* out) { out[threadIdx.x] = square(threadIdx.x) + 1; }

void fillWithSquares(int* out, int count) { squares<<<1, count>>>(out); }
