// What call sequences and prologues share: keeping registers in the frame.
#pragma once

#include <array>
#include <bitset>

#include "ori/builder.h"

namespace ptxng::emit {

/// A set of registers of all files.
class RegisterSet {
 public:
  void set(ori::Operand slot, bool member = true) {
    if (slot.isReg()) bits_.set(indexOf(slot), member);
  }
  bool has(ori::Operand reg) const { return bits_.test(indexOf(reg)); }
  /// Returns whether it grew.
  bool add(const RegisterSet& other) {
    const auto before = bits_;
    bits_ |= other.bits_;
    return bits_ != before;
  }
  /// The members from `file` that `keep` accepts, lowest first.
  template <typename Keep>
  std::vector<ori::Operand> members(ori::RegFile file, Keep keep) const {
    std::vector<ori::Operand> found;
    const auto index = static_cast<size_t>(file);
    for (uint32_t reg = 0; reg < kFirstIndex[index + 1] - kFirstIndex[index]; ++reg) {
      if (bits_.test(kFirstIndex[index] + reg) && keep(reg)) found.push_back(ori::Operand::ofReg(reg, file));
    }
    return found;
  }

  static constexpr size_t kCapacity = 352;
  static size_t indexOf(ori::Operand reg) { return kFirstIndex[static_cast<size_t>(reg.file)] + reg.bits; }

 private:
  /// By RegFile.
  static constexpr std::array<uint32_t, ori::kRegFileCount + 1> kFirstIndex = {0, 256, 264, 328, 336, kCapacity};
  std::bitset<kCapacity> bits_;
};

constexpr ori::Operand gpr(uint32_t number) { return ori::Operand::ofReg(number, ori::RegFile::Gpr); }

/// Gives each register that it is asked to save a word at the top of the frame.
class SaveArea {
 public:
  SaveArea(ori::Builder& builder, ori::Operand frame) : builder_(builder), frame_(frame) {}

  /// A predicate or barrier passes through R3, and a barrier is left clear.
  void save(ori::Operand reg);
  void restore(ori::Operand reg);
  /// Grows the frame if `reg` has no place yet.
  int32_t placeOf(ori::Operand reg);

 private:
  ori::Builder& builder_;
  ori::Operand frame_;
  std::array<uint32_t, RegisterSet::kCapacity> ends_{};
};

}  // namespace ptxng::emit
