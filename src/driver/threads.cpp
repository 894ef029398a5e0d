#include "driver/threads.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/Threading.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <future>
#include <system_error>
#include <vector>

namespace ptxng::driver {
namespace {

/// Text for about 12 ms of compiling, against the 1 ms that a thread and its fresh memory cost.
constexpr size_t kBytesPerThread = 128 << 10;
/// Each thread holds a function in memory, and a parallel build runs many compilers at once.
constexpr size_t kMostUnaskedThreads = 8;

}  // namespace

Threads Threads::sharedAmong(size_t jobs) const {
  Threads share = *this;
  share.sharers_ *= std::max<size_t>(jobs, 1);
  return share;
}

size_t Threads::countFor(std::span<const ptx::FunctionId> functions) const {
  size_t useful = functions.size();
  if (!requested_) {
    size_t bytes = 0;
    for (const ptx::FunctionId id : functions) bytes += module_.functions[id].bodyText.size();
    useful = std::min(useful, bytes / kBytesPerThread);
  }
  if (useful <= 1) return 1;
  size_t allowed = llvm::hardware_concurrency(requested_.value_or(0)).compute_thread_count();
  if (!requested_) allowed = std::min(allowed, kMostUnaskedThreads);
  return std::clamp<size_t>(allowed / sharers_, 1, useful);
}

void Threads::forEach(std::span<const ptx::FunctionId> functions,
                      llvm::function_ref<void(ptx::FunctionId)> work) const {
  const size_t count = countFor(functions);
  if (count == 1) {
    llvm::for_each(functions, work);
    return;
  }
  // Starting with the longest keeps one of them from running alone at the end. Those of like size keep the order of
  // the file, so that little of it is in memory at a time.
  std::vector<ptx::FunctionId> order(functions.begin(), functions.end());
  const auto sizeClass = [&](ptx::FunctionId id) {
    const size_t size = module_.functions[id].bodyText.size();
    return std::bit_width(size * size);
  };
  std::ranges::stable_sort(order, std::greater<>(), sizeClass);
  std::atomic<size_t> next = 0;
  const auto drain = [&] {
    for (size_t index = next++; index < order.size(); index = next++) work(order[index]);
  };
  std::vector<std::future<void>> helpers;
  helpers.reserve(count - 1);
  while (helpers.size() < count - 1) {
    try {
      helpers.push_back(std::async(std::launch::async, drain));
    } catch (const std::system_error&) {
      break;  // The system allows no more threads.
    }
  }
  drain();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace ptxng::driver
