// variables_test.cpp stops at the lines that end in a comment, and reads the variables that it names.
struct Pair {
  int first, second;
};

__device__ __forceinline__ int square(int side) {
  int area = side * side;
  return area;  // stop: side=7 area=49
}

#if PART != 2
__device__ int weigh(Pair pair, long long scale) {
  int table[4] = {pair.first, pair.second, 30, 40};
  int unusedLater = pair.first + 1;
  int chosen = table[pair.first & 3];
  return chosen * (int)(scale >> 32);  // stop: table=5 table[1]=6 table[3]=40 unusedLater=6 chosen=6 scale[1]=2 pair[1]=6
}
#else
__device__ int weigh(Pair pair, long long scale);
#endif

#if PART != 1
__device__ int sum(int count) {
  int total = 0;
  for (int step = 0; step < count; ++step) {
    total += step;  // stop: count=5 step=0 total=0; step=1 total=0; step=2 total=1; step=3 total=3; step=4 total=6
  }
  Pair pair = {count, count + 1};
  return total + weigh(pair, 2LL << 32);  // stop: total=10 pair=5 pair[1]=6 count=5
}

extern "C" __global__ void k(int* out) {
  __shared__ int all[32];
  int thread = threadIdx.x;
  int doubled = 2 * thread;
  if (thread >= 16) return;
  all[thread] = square(thread + 2);
  __syncthreads();
  if (thread % 2 == 1) {
    int result = sum(thread);
    out[thread] = result + all[thread - 1];  // stop: result=22 doubled=10 thread=5 out=528
  }
}
#endif
