#include <cub/block/block_scan.cuh>

extern "C" __global__ void running_sums(int* out) {
  using Scan = cub::BlockScan<int, 64>;
  __shared__ Scan::TempStorage storage;
  int value = threadIdx.x;
  Scan(storage).InclusiveSum(value, value);
  out[threadIdx.x] = value;
}

void fillWithSums(int* out) { running_sums<<<1, 64>>>(out); }
