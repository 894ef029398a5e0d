#include "large_heap.h"

#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <climits>
#include <cstdlib>

namespace ptxng::cli {

void prepareHeap(size_t inputBytes) {
  constexpr size_t kLargeInput = 8 << 20;
  constexpr size_t kHeapPerInputByte = 40;
  constexpr size_t kMostReserved = INT_MAX / 8 * 7;
  constexpr size_t kHugePage = 2 << 20;
  // The reserve is only address space, but under a limit the threads may need that.
  rlimit space = {};
  if (inputBytes < kLargeInput || ::getrlimit(RLIMIT_AS, &space) != 0 || space.rlim_cur != RLIM_INFINITY) return;
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, INT_MAX);
  const size_t bytes = std::min(kHeapPerInputByte * inputBytes, kMostReserved);
  void* reserve = std::aligned_alloc(kHugePage, bytes / kHugePage * kHugePage);
  if (reserve != nullptr) ::madvise(reserve, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  std::free(reserve);
}

}  // namespace ptxng::cli
