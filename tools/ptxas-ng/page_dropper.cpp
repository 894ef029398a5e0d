#include "page_dropper.h"

#include <sys/mman.h>

#include <chrono>
#include <system_error>
#include <vector>

namespace ptxng::cli {
namespace {

constexpr size_t kLargeFile = 8 << 20;
/// The quickest reader, the skim for the ends of functions, passes a few megabytes in this time.
constexpr std::chrono::milliseconds kDropInterval(5);

}  // namespace

PageDropper::PageDropper(std::span<const std::unique_ptr<llvm::MemoryBuffer>> files) {
  std::vector<llvm::StringRef> large;
  for (const auto& file : files) {
    if (file->getBufferKind() == llvm::MemoryBuffer::MemoryBuffer_MMap && file->getBufferSize() >= kLargeFile)
      large.push_back(file->getBuffer());
  }
  if (large.empty()) return;
  try {
    dropper_ = std::async(std::launch::async, [large, stopped = stop_.get_future()] {
      while (stopped.wait_for(kDropInterval) == std::future_status::timeout) {
        for (const llvm::StringRef text : large) madvise(const_cast<char*>(text.data()), text.size(), MADV_DONTNEED);
      }
    });
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): without a thread the pages simply stay.
  }
}

PageDropper::~PageDropper() { stop_.set_value(); }

}  // namespace ptxng::cli
