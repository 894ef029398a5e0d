// Spreads the work on a module's functions over threads.
#pragma once

#include <llvm/ADT/STLFunctionalExtras.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "ptx/module.h"

namespace ptxng::driver {

class Threads {
 public:
  /// `requested` is the value of `--split-compile`. Without it, a thread needs enough text to pay for its start.
  Threads(const ptx::Module& module, std::optional<uint32_t> requested) : module_(module), requested_(requested) {}

  /// The threads that each of `jobs` may use while all of them run.
  Threads sharedAmong(size_t jobs) const;
  size_t countFor(std::span<const ptx::FunctionId> functions) const;
  /// With several threads the order is not fixed. What `work` throws reaches the caller once all of them have ended.
  void forEach(std::span<const ptx::FunctionId> functions, llvm::function_ref<void(ptx::FunctionId)> work) const;

 private:
  const ptx::Module& module_;
  std::optional<uint32_t> requested_;
  size_t sharers_ = 1;
};

}  // namespace ptxng::driver
