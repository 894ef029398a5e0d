// Cooperative groups and libcu++: tiles, scans, pipelines, barriers, atomics, semaphores and clusters.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

#include <cuda/annotated_ptr>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/latch>
#include <cuda/pipeline>
#include <cuda/semaphore>
#pragma nv_diag_suppress static_var_with_dynamic_init

namespace cg = cooperative_groups;

// launch: tiles grid=(1,1,1) block=(128,1,1) smem=0 args: i32[768]=0 i32[128]<50
extern "C" __global__ void tiles(int* out, const int* in) {
  const auto block = cg::this_thread_block();
  const int t = block.thread_rank(), v = in[t];
  const auto large = cg::tiled_partition<64>(block);
  const auto small = cg::tiled_partition<8>(block);
  out[t] = cg::reduce(large, v, cg::plus<int>()) + large.shfl(v, 40);
  out[128 + t] = cg::inclusive_scan(small, v) + cg::exclusive_scan(large, v);
  const auto labelled = cg::labeled_partition(cg::tiled_partition<32>(block), v % 3);
  out[256 + t] = cg::reduce(labelled, v, cg::greater<int>()) * 100 + labelled.thread_rank();
  out[384 + t] = cg::inclusive_scan(labelled, v, [](int a, int b) { return a ^ b; });
  const auto halves = cg::binary_partition(small, v & 1);
  out[512 + t] = halves.ballot(v > 20) + halves.shfl_up(v, 1);
  out[640 + t] = cg::invoke_one_broadcast(small, [&] { return in[small.meta_group_rank()]; });
}

// launch: staged grid=(2,1,1) block=(64,1,1) smem=0 args: f32[128]=0 f32[2560] i32:5
extern "C" __global__ void staged(float* out, const float* in, int rounds) {
  __shared__ alignas(16) float buffer[2][256];
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
  const auto block = cg::this_thread_block();
  auto pipeline = cuda::make_pipeline(block, &state);
  float sum = 0;
  for (int used = 0, fetched = 0; used < rounds; ++used) {
    for (; fetched < rounds && fetched < used + 2; ++fetched) {
      pipeline.producer_acquire();
      cuda::memcpy_async(block, buffer[fetched % 2], in + (blockIdx.x * rounds + fetched) * 256, 1024, pipeline);
      pipeline.producer_commit();
    }
    pipeline.consumer_wait();
    for (int i = 0; i < 4; ++i) sum += buffer[used % 2][(threadIdx.x * 5 + i) % 256];
    pipeline.consumer_release();
  }
  out[blockIdx.x * 64 + threadIdx.x] = sum;
}

// launch: phases grid=(1,1,1) block=(96,1,1) smem=0 args: u32[96]=0 u32[384]
extern "C" __global__ void phases(unsigned* out, const unsigned* in) {
  __shared__ alignas(16) unsigned buffer[96], more[96];
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  const auto block = cg::this_thread_block();
  if (threadIdx.x == 0) init(&barrier, block.size());
  cg::memcpy_async(block, more, in, sizeof more);
  cg::wait(block);
  const cuda::annotated_ptr<const unsigned, cuda::access_property::streaming> streamed(in);
  unsigned sum = more[95 - threadIdx.x] + streamed[threadIdx.x];
  for (int round = 1; round < 4; ++round) {
    cuda::memcpy_async(block, buffer, in + 96 * round, cuda::aligned_size_t<16>(sizeof buffer), barrier);
    barrier.arrive_and_wait();
    sum = sum * 7 + buffer[(threadIdx.x + round) % 96];
    barrier.wait(barrier.arrive());
  }
  out[threadIdx.x] = sum;
}

__device__ cuda::binary_semaphore<cuda::thread_scope_device> gate(1);
__device__ cuda::latch<cuda::thread_scope_device> everyone(80);

// launch: counters grid=(2,1,1) block=(40,1,1) smem=0 args: u64[84]=0 u8[4]=0 f32[2]=0 u32[80]<200
extern "C" __global__ void counters(unsigned long long* out, unsigned char* bytes, float* real, const unsigned* in) {
  const int t = blockIdx.x * 40 + threadIdx.x;
  cuda::atomic_ref<unsigned long long, cuda::thread_scope_system>(out[0]).fetch_add(in[t] * 0x100000001ULL);
  cuda::atomic_ref<unsigned char, cuda::thread_scope_device>(bytes[t % 4]).fetch_add(in[t], cuda::memory_order_acq_rel);
  cuda::atomic_ref<float, cuda::thread_scope_device>(real[t % 2]).fetch_max(in[t] * 0.5f);
  if (t % 8 == 0) {
    gate.acquire();
    out[1] += t;
    gate.release();
  }
  everyone.arrive_and_wait();
  out[4 + t] = out[0] + out[1] + bytes[t % 4];
}

// launch: neighbours grid=(4,1,1) block=(32,1,1) cluster=(4,1,1) smem=0 args: u32[128]=0 u32[128]<32
extern "C" __global__ void neighbours(unsigned* out, const unsigned* in) {
  __shared__ unsigned bins[32];
  const auto cluster = cg::this_cluster();
  bins[threadIdx.x] = 0;
  cluster.sync();
  const unsigned v = in[cluster.thread_rank()];
  atomicAdd(cluster.map_shared_rank(bins, v % cluster.num_blocks()) + v, threadIdx.x);
  cluster.sync();
  out[cluster.thread_rank()] = bins[threadIdx.x];
}

// launch: rotations grid=(3,1,1) block=(64,1,1) smem=0 args: u32[192]
extern "C" __global__ void rotations(unsigned* words) {
  const auto grid = cg::this_grid();
  for (int round = 1; round < 4; ++round) {
    const unsigned word = words[(grid.thread_rank() + 50 * round) % grid.num_threads()];
    grid.sync();
    words[grid.thread_rank()] += word;
    grid.sync();
  }
}
