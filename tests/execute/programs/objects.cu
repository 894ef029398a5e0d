// Virtual functions, the heap, printf, assert, managed variables, wide integers and large values passed around.
#include <cassert>
#include <cstdarg>
#include <cstdio>
#include <new>

struct Shape {
  __device__ virtual ~Shape() {}
  __device__ virtual long long area(int scale) const = 0;
};
struct Named {
  __device__ virtual char letter() const { return '?'; }
};
struct Square : Shape, Named {
  int side;
  __device__ explicit Square(int s) : side(s) {}
  __device__ long long area(int scale) const override { return 1LL * side * side * scale; }
  __device__ char letter() const override { return 's'; }
};
struct Stack : Shape {
  Shape *top, *bottom;
  __device__ Stack(Shape* a, Shape* b) : top(a), bottom(b) {}
  __device__ ~Stack() override {
    delete top;
    delete bottom;
  }
  __device__ long long area(int scale) const override { return top->area(scale) + bottom->area(scale + 1); }
};

__managed__ unsigned calls = 3;

// launch: shapes grid=(2,1,1) block=(40,1,1) smem=0 args: i64[80]=0 i32[80]<1000
extern "C" __global__ void shapes(long long* out, const int* in) {
  const int t = blockIdx.x * blockDim.x + threadIdx.x;
  Shape* shape = new Square(in[t]);
  for (int i = 0; i < t % 4; ++i) shape = new Stack(new Square(i + t), shape);
  Square local(t);
  Named plain;
  const Named* named = in[t] & 1 ? &local : &plain;
  out[t] = shape->area(2) + named->letter();
  assert(out[t] > 0);
  if (t % 17 == 0) printf("%d: %lld %c %5.2f %s\n", t, out[t], named->letter(), in[t] / 7.0, t ? "more" : "first");
  atomicAdd(&calls, 1);
  delete shape;
}

// launch: wide grid=(1,1,1) block=(64,1,1) smem=0 args: u64[512]=0 u64[256] f64[128]=0
extern "C" __global__ void wide(unsigned __int128* out, const unsigned __int128* in, double* real) {
  const int t = threadIdx.x;
  const unsigned __int128 a = in[2 * t], b = in[2 * t + 1] >> (2 * t) | 1;
  out[4 * t] = a * b + (a << t) - (__int128)a / (__int128)b;
  out[4 * t + 1] = a % b;
  out[4 * t + 2] = (__int128)a % (__int128)b + (a < b);
  out[4 * t + 3] = (unsigned __int128)(double)b;
  real[2 * t] = (double)(__int128)a;
  real[2 * t + 1] = (float)b;
}

struct __attribute__((packed)) Packed {
  char tag;
  int value;
  short rest[3];
};
struct Matrix {
  double m[3][3];
  bool flag;
};

__device__ __noinline__ Matrix scaled(Matrix a, Packed p, float3 f, char c) {
  for (int i = 0; i < 9; ++i) a.m[(i + p.tag % 3 + 3) % 3][i / 3] += p.value * f.y + p.rest[i % 3] + c;
  a.flag = !a.flag;
  return p.tag & 4 ? scaled(a, {char(p.tag & 3), p.value + 1, {1, 2, 3}}, f, -c) : a;
}

__device__ __noinline__ double total(int count, ...) {
  va_list list;
  va_start(list, count);
  double* const kept = (double*)alloca(count * sizeof(double));
  for (int i = 0; i < count; ++i) kept[i] = i & 1 ? va_arg(list, double) : va_arg(list, int);
  va_end(list);
  double sum = 0;
  while (count-- > 0) sum = sum * 3 + kept[count];
  return sum;
}

// launch: values grid=(1,1,1) block=(48,1,1) smem=0 args: f64[48]=0 u8[528] {f32:1.5 f32:-2 f32:3}
extern "C" __global__ void values(double* out, const Packed* in, const __grid_constant__ float3 f) {
  const int t = threadIdx.x;
  Matrix a = {{{1.0 * t, 2, 3}, {4, 5, 6}, {7, 8, 9}}, t > 9};
  a = scaled(a, in[t], f, t);
  out[t] = a.m[t % 3][t / 16] + a.flag + total(1 + t % 4, t, 0.5, 7, (double)(&f.x)[t % 3]);
}
