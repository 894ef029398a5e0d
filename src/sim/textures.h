// Stand-ins for the textures and surfaces that a program would create: every handle names one.
#pragma once

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/STLFunctionalExtras.h>
#include <llvm/ADT/StringRef.h>

#include <array>
#include <cstdint>
#include <optional>

#include "cubin/handles.h"
#include "sim/emulator.h"

namespace ptxng::sim {

/// A surface's texel has four channels of 32 bits.
inline constexpr uint32_t kTexelBytes = 16;

/// Width in texels, height, and depth or layers.
std::array<uint32_t, 3> extentsOf(uint32_t handle);

/// The handle that the loader gives a named texture, sampler or surface.
uint32_t handleOfName(std::string_view name);

/// The records that the driver keeps for the first handles, as seeded words.
std::vector<uint8_t> descriptorTable(const cubin::DescriptorTable& table);
uint32_t descriptorBytes(const cubin::DescriptorTable& table);

/// The words that the driver's function `name` leaves from R4 on, if it is one for `tex.grad`. It reads the registers
/// and the words of the stack at their byte offsets.
std::optional<std::array<uint32_t, 5>> fetchInDriver(llvm::StringRef name, llvm::function_ref<uint32_t(uint32_t)> reg,
                                                     llvm::function_ref<uint32_t(uint32_t)> stack);

class Surfaces {
 public:
  /// Seeded bytes, row by row. Each `geometry` of a handle has its own, so that a wrong one shows.
  std::vector<uint8_t>& bytesOf(uint32_t handle, std::string_view geometry, size_t size);
  /// Adds those that were changed.
  void report(Outcome& outcome);

 private:
  std::vector<Region> regions_;
  llvm::DenseMap<std::pair<uint64_t, const char*>, size_t> indices_;
};

}  // namespace ptxng::sim
