// The global address space of one launch.
#pragma once

#include <llvm/ADT/DenseMap.h>

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "sim/emulator.h"

namespace ptxng::sim {

/// Each allocation has a slot of the address space to itself, so that no stray access reaches a neighbour. It
/// straddles a multiple of 4 GiB there, so that a lost carry shows.
inline constexpr uint32_t kSlotBits = 33;

struct Allocation {
  std::string name;
  uint64_t address = 0;
  std::vector<uint8_t> bytes;
  bool writable = true;
  bool written = false;
};

/// An address in endless memory, far from those of other numbers and just below a multiple of 4 GiB. Unless `contents`
/// is `None`, it says what the memory around it holds.
uint64_t endlessPointer(uint64_t number, EndlessMemory contents);
/// Two bf16 values of moderate size side by side are also a moderate f32, two such f16 and half such an f64.
constexpr uint32_t moderateWord(uint64_t random) { return (random & 0x80ff80ff) | 0x3f003f00; }
/// As an f32 or the upper half of an f64: zero, subnormal, tiny, huge or moderate.
uint32_t extremeWord(uint64_t random);

class GlobalMemory {
 public:
  explicit GlobalMemory(EndlessMemory endless) : endless_(endless) {}

  /// The address depends only on the name and the size, so that two cubins agree on it. The result stays valid.
  Allocation& allocate(std::string name, std::vector<uint8_t> bytes, uint64_t alignment = 256);
  /// The bytes of an aligned access. Throws `Stop` unless all of them may be accessed.
  uint8_t* locate(uint64_t address, uint32_t size, bool write, uint32_t lane);
  /// Adds the pages of endless memory that were changed.
  void reportPages(Outcome& outcome) const;

 private:
  std::vector<uint8_t> freshPage(uint64_t address) const;

  EndlessMemory endless_;
  std::deque<Allocation> allocations_;
  llvm::DenseMap<uint64_t, Allocation*> slots_;
  llvm::DenseMap<uint64_t, Allocation*> pages_;
  Allocation* latest_ = nullptr;
};

}  // namespace ptxng::sim
