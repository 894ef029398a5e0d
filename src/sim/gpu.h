// Runs launches on a real GPU, through the CUDA driver's library, which is loaded only when asked for.
#pragma once

#include <llvm/Support/DynamicLibrary.h>

#include <string>

#include "sim/emulator.h"

namespace ptxng::sim {

class Gpu {
 public:
  /// Opens the first device. Throws `std::runtime_error` if there is no driver or no device.
  Gpu();

  /// As the driver gives it.
  const std::string& name() const { return name_; }
  /// Uses a new context, so that a fault does not spoil the next launch. The outcome has only buffers, and no counts.
  Outcome run(const std::string& cubin, const Launch& launch) const;

 private:
  template <typename... Args>
  int tryCall(const char* function, Args... args) const;
  template <typename... Args>
  void call(const char* function, Args... args) const;
  uint64_t upload(const std::vector<uint8_t>& bytes) const;
  void encodeMap(ElementType type, const TensorShape& shape, uint64_t address, uint8_t* map) const;
  void start(void* function, const Launch& launch, void** values) const;
  void launchIn(const std::string& cubin, const Launch& launch, Outcome& outcome, FaultKind& blame) const;

  mutable llvm::sys::DynamicLibrary library_;
  int device_ = 0;
  std::string name_;
};

}  // namespace ptxng::sim
