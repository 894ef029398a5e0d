#pragma once

#include <llvm/Support/MemoryBuffer.h>

#include <future>
#include <memory>
#include <span>

namespace ptxng::cli {

/// While it lives, keeps large mapped inputs from staying in the process's memory once they have been read. Whatever
/// is read again comes back from the system's file cache.
class PageDropper {
 public:
  explicit PageDropper(std::span<const std::unique_ptr<llvm::MemoryBuffer>> files);
  ~PageDropper();

 private:
  std::promise<void> stop_;
  std::future<void> dropper_;
};

}  // namespace ptxng::cli
