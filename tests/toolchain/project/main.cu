#include <cstdio>

void fillWithSquares(int* out, int count);
void fillWithSums(int* out);
int total(const int* values, int count);

int main() {
  int* values = nullptr;
  if (cudaMalloc(&values, 128 * sizeof(int)) != cudaSuccess) return std::puts("no GPU") < 0;
  fillWithSquares(values, 64);
#ifdef WITH_LIBRARIES
  fillWithSums(values + 64);
  std::printf("%d\n", total(values, 128));
#endif
  return cudaDeviceSynchronize() != cudaSuccess;
}
