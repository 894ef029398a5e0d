#pragma once

#include <array>

#include "ori/builder.h"
#include "ori/operand_rules.h"

namespace ptxng::opt {

/// Collects the distinct inputs of a LOP3 or PLOP3 while its table is composed.
class TruthTable {
 public:
  /// The table that gives `operand`. A fourth distinct input makes `overflowed` true.
  uint32_t input(ori::Operand operand) {
    const uint32_t flip = operand.invert ? 0xff : 0;
    operand = operand.plain();
    if (operand.is(0)) return flip;
    if (operand.is(isPredicate(operand.file) ? 1 : ~0U)) return 0xff ^ flip;
    size_t index = 0;
    while (index < count_ && inputs_[index] != operand) ++index;
    if (index == inputs_.size()) {
      overflowed_ = true;
      return 0;
    }
    if (index == count_) inputs_[count_++] = operand;
    return kColumns[index] ^ flip;
  }

  /// The table of a whole LOP3 or PLOP3.
  uint32_t result(const ori::Instr& instr) {
    const uint32_t a = input(instr.use(0));
    const uint32_t b = input(instr.use(1));
    return ori::applyLut(instr.use(3).bits, a, b, input(instr.use(2))) & 0xff;
  }

  bool overflowed() const { return overflowed_; }
  size_t size() const { return count_; }
  ori::Operand operator[](size_t index) const { return inputs_[index]; }

  /// Gives `instr` this table over the collected inputs, without those that the table ignores.
  void store(const ori::Instr& instr, uint32_t table) const {
    const ori::Operand unused = instr.opcode == ori::Opcode::PLOP3 ? ori::kTrue : ori::kZero;
    std::array<uint32_t, 3> moved{};
    size_t kept = 0;
    for (size_t index = 0; index < count_; ++index) {
      const uint32_t column = kColumns[index];
      if ((table & column) >> (4 >> index) == (table & ~column & 0xff)) continue;
      moved[index] = kColumns[kept];
      instr.use(kept++) = inputs_[index];
    }
    for (; kept < 3; ++kept) instr.use(kept) = unused;
    instr.use(3) = ori::imm(ori::applyLut(table, moved[0], moved[1], moved[2]) & 0xff);
  }

 private:
  static constexpr std::array<uint32_t, 3> kColumns = {ori::kLutA, ori::kLutB, ori::kLutC};
  std::array<ori::Operand, 3> inputs_;
  size_t count_ = 0;
  bool overflowed_ = false;
};

}  // namespace ptxng::opt
