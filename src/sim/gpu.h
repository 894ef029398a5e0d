// Runs launches on a real GPU, through the CUDA driver's library, which is loaded only when asked for.
#pragma once

#include <llvm/ADT/DenseMap.h>
#include <llvm/Support/DynamicLibrary.h>

#include <string>

#include "sim/emulator.h"

namespace ptxng::sim {

/// The buffers that come back from a GPU. Addresses differ from run to run, so one that holds some is left out.
std::vector<Argument*> resultBuffers(std::vector<Argument>& arguments);

class Gpu {
 public:
  /// Opens the first device. Throws `std::runtime_error` if there is no driver or no device.
  Gpu();

  /// As the driver gives it, with a warning unless `isHardware`.
  const std::string& name() const { return name_; }
  /// Whether the library has opened a device of NVIDIA's kernel driver, which a stand-in for it does not.
  bool isHardware() const { return isHardware_; }
  /// 90 for sm_90.
  uint32_t capability() const;

  /// Starts from the variables' initial values. The outcome has only buffers, and no counts. After a fault the next
  /// launch gets a new context, though some faults spoil the whole process.
  Outcome run(const std::string& cubin, const Launch& launch) const;
  /// The least microseconds between two events around the kernel, over launches that each start from the same buffers.
  /// Throws `std::runtime_error` if one fails.
  float time(const std::string& cubin, const Launch& launch, uint32_t repeats) const;

 private:
  class Transfer;

  template <typename... Args>
  int tryCall(const char* function, Args... args) const;
  template <typename... Args>
  void call(const char* function, Args... args) const;
  void openContext() const;
  void closeContext() const;
  void* load(const std::string& cubin, const Launch& launch, FaultKind& blame) const;
  void start(void* function, const Launch& launch, void** values) const;

  mutable llvm::sys::DynamicLibrary library_;
  mutable void* context_ = nullptr;
  mutable llvm::DenseMap<uint64_t, void*> modules_;  ///< By a hash of the cubin.
  int device_ = 0;
  bool isHardware_ = false;
  std::string name_;
};

}  // namespace ptxng::sim
