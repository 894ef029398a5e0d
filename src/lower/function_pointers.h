// In a whole program, a function's address is the offset of its entry in a table that starts bank 2 of each kernel
// with an indirect call. It thus means the same in all kernels, although each has its own copy of the function.
#pragma once

#include <mutex>
#include <span>
#include <vector>

#include "ptx/body.h"

namespace ptxng::lower {

/// The parsed body of each function, or null.
using Bodies = IdMap<ptx::FunctionId, const ptx::Body*>;

/// Finding the entries means parsing each kernel once more, so that waits until some thread asks.
class FunctionPointers {
 public:
  static constexpr uint32_t kEntryBytes = 8;

  /// `bodies` must hold each defined device function.
  FunctionPointers(const ptx::Module& module, const Bodies& bodies) : module_(module), bodies_(bodies) {}

  /// The defined device functions whose address the module takes, in its order. Their entries follow a null one.
  std::span<const ptx::FunctionId> targets() const;
  /// The same for kernels, whose address is a handle of the driver's.
  std::span<const ptx::FunctionId> kernels() const;
  /// Empty unless somebody has asked. Not while threads may.
  std::span<const ptx::FunctionId> kernelsIfFound() const { return kernels_; }
  /// 0 if it is no target.
  uint32_t pointerTo(ptx::FunctionId function) const;
  uint32_t tableBytes() const { return static_cast<uint32_t>(targets().size() + 1) * kEntryBytes; }

 private:
  const ptx::Module& module_;
  const Bodies& bodies_;
  mutable std::once_flag found_;
  mutable std::vector<ptx::FunctionId> targets_;
  mutable std::vector<ptx::FunctionId> kernels_;
};

}  // namespace ptxng::lower
