#include "opt/evaluate.h"

#include <algorithm>
#include <bit>

#include "ori/operand_rules.h"

namespace ptxng::opt {
namespace {

using ori::Instr;
using ori::Mod;
using ori::Mods;
using ori::Opcode;
using ori::Operand;

uint32_t constant32(Operand operand) {
  return operand.negate ? 0 - operand.bits : operand.invert ? ~operand.bits : operand.bits;
}

uint64_t extendTo64(const Mods& mods, uint32_t bits) {
  return mods.has(Mod::U32) ? bits : static_cast<uint64_t>(static_cast<int64_t>(static_cast<int32_t>(bits)));
}

uint32_t onesBelow(uint32_t count) { return count >= 32 ? ~0U : (1U << count) - 1; }

uint32_t funnelShift(const Mods& mods, uint32_t low, uint32_t count, uint32_t high) {
  const uint32_t width = mods.has(Mod::U64) || mods.has(Mod::S64) ? 64 : 32;
  count = mods.has(Mod::W) ? count % width : std::min(count, width);
  const bool negative = (mods.has(Mod::S32) || mods.has(Mod::S64)) && static_cast<int32_t>(high) < 0;
  const uint64_t fill = negative && mods.has(Mod::R) ? ~uint64_t{0} : 0;
  const uint64_t pair = uint64_t{high} << 32 | low;
  const uint64_t shifted = count == 64 ? fill : mods.has(Mod::L) ? pair << count : ((pair ^ fill) >> count) ^ fill;
  return static_cast<uint32_t>(mods.has(Mod::HI) ? shifted >> 32 : shifted);
}

uint32_t permuteBytes(uint32_t a, uint32_t selection, uint32_t b) {
  uint32_t result = 0;
  for (uint32_t byte = 0; byte < 4; ++byte, selection >>= 4) {
    const auto chosen = static_cast<uint32_t>((uint64_t{b} << 32 | a) >> (8 * (selection & 7)) & 0xff);
    result |= ((selection & 8) != 0 ? (chosen >> 7) * 0xff : chosen) << (8 * byte);
  }
  return result;
}

uint32_t extendField(const Mods& mods, uint32_t a, uint32_t length) {
  const uint32_t mask = onesBelow(length);
  const bool negative = !mods.has(Mod::U32) && (a & mask & ~(mask >> 1)) != 0;
  return negative ? a | ~mask : a & mask;
}

std::optional<uint64_t> evaluateWideProduct(const Instr& instr, uint32_t a, uint32_t b) {
  const std::optional<uint64_t> addend = constant64(&instr.use(2));
  if (!addend) return std::nullopt;
  const uint64_t sum = extendTo64(instr.mods, a) * extendTo64(instr.mods, b) + *addend;
  return instr.mods.has(Mod::HI) ? sum >> 32 : sum;
}

uint32_t possibleOnesWithin(const ori::Function& fn, Operand operand, uint32_t depth) {
  if (operand.hasModifiers()) return ~0U;
  if (operand.isImm()) return operand.bits;
  const Instr* def = fn.defOf(operand);
  if (def == nullptr || depth == 0 || def->form != ori::Form::Machine || def->isGuarded()) return ~0U;
  const auto ones = [&](size_t slot) { return possibleOnesWithin(fn, def->use(slot), depth - 1); };
  switch (def->opcode) {
    case Opcode::LD:
    case Opcode::LDG:
    case Opcode::LDS:
    case Opcode::LDL:
    case Opcode::LDC:
      return def->mods.has(Mod::U8) ? 0xff : def->mods.has(Mod::U16) ? 0xffff : ~0U;
    case Opcode::SEL:
      return ones(0) | ones(1);
    case Opcode::POPC:
      return 63;
    case Opcode::SHF:
      return def->use(1).isImm() ? funnelShift(def->mods, ones(0), def->use(1).bits, ones(2)) : ~0U;
    case Opcode::PRMT:
      return def->use(1).isImm() && def->mods.empty() ? permuteBytes(ones(0), def->use(1).bits, ones(2)) : ~0U;
    case Opcode::LOP3: {
      const auto zeros = [&](size_t slot) { return def->use(slot).isImm() ? ~def->use(slot).bits : ~0U; };
      const std::array<std::array<uint32_t, 2>, 3> can = {
          {{zeros(0), ones(0)}, {zeros(1), ones(1)}, {zeros(2), ones(2)}}};
      uint32_t result = 0;
      for (uint32_t row = 0; row < 8; ++row) {
        if ((def->use(3).bits >> row & 1) != 0) result |= can[0][row >> 2] & can[1][row >> 1 & 1] & can[2][row & 1];
      }
      return result;
    }
    case Opcode::IADD3: {
      if (!isPlainAdd(*def)) return ~0U;
      return onesBelow(static_cast<uint32_t>(std::bit_width(uint64_t{ones(0)} + ones(1) + ones(2))));
    }
    default:
      return ~0U;
  }
}

bool isShiftByConstant(const Instr& instr) {
  return instr.is(Opcode::SHF) && !instr.isGuarded() && instr.use(1).isImm() && instr.use(1).bits < 32;
}

}  // namespace

std::optional<uint64_t> constant64(const Operand* slots) {
  if (!slots[0].isImm() || !slots[1].isImm()) return std::nullopt;
  const uint64_t bits = uint64_t{slots[1].bits} << 32 | slots[0].bits;
  return slots[0].negate ? 0 - bits : bits;
}

bool compareConstants(const Mods& mods, uint32_t a, uint32_t b) {
  const auto left = static_cast<int64_t>(extendTo64(mods, a));
  const auto right = static_cast<int64_t>(extendTo64(mods, b));
  if (left == right) return mods.has(Mod::EQ) || mods.has(Mod::LE) || mods.has(Mod::GE);
  return mods.has(Mod::NE) ||
         (left < right ? mods.has(Mod::LT) || mods.has(Mod::LE) : mods.has(Mod::GT) || mods.has(Mod::GE));
}

std::optional<uint64_t> evaluate(const Instr& instr) {
  if (instr.useCount == 0 || !instr.use(0).isImm() || !std::ranges::all_of(instr.uses(), &Operand::isImm))
    return std::nullopt;
  if (instr.defCount != instr.def().width || instr.mods.has(Mod::X)) return std::nullopt;
  const Mods& mods = instr.mods;
  const uint32_t a = constant32(instr.use(0));
  const uint32_t b = instr.useCount > 1 ? constant32(instr.use(1)) : 0;
  const uint32_t c = instr.useCount > 2 ? constant32(instr.use(2)) : 0;
  if (instr.form == ori::Form::Int64) {
    const uint64_t first = constant64(&instr.use(0)).value_or(0);
    return instr.opcode == Opcode::SHF ? first << c : first + constant64(&instr.use(2)).value_or(0);
  }
  switch (instr.opcode) {
    case Opcode::IADD3:
      return a + b + c;
    case Opcode::IMAD:
      return mods.has(Mod::HI) ? evaluateWideProduct(instr, a, b) : a * b + c;
    case Opcode::IMAD_WIDE:
      return evaluateWideProduct(instr, a, b);
    case Opcode::LOP3:
      return ori::applyLut(instr.use(3).bits, a, b, c);
    case Opcode::SHF:
      return funnelShift(mods, a, b, c);
    case Opcode::PRMT:
      return mods.empty() ? std::optional(permuteBytes(a, b, c)) : std::nullopt;
    case Opcode::SGXT:
      return extendField(mods, a, mods.has(Mod::W) ? b % 32 : b);
    case Opcode::BMSK:
      return mods.has(Mod::W) ? onesBelow(b % 32) << (a % 32) : a < 32 ? onesBelow(b) << a : 0;
    case Opcode::POPC:
      return std::popcount(a);
    case Opcode::IABS:
      return static_cast<int32_t>(a) < 0 ? 0 - a : a;
    case Opcode::VIMNMX:
      if (!mods.without(Mod::U32).empty()) return std::nullopt;
      return compareConstants(mods.with(Mod::LT), a, b) == (c != 0) ? a : b;
    default:
      return std::nullopt;
  }
}

uint32_t possibleOnes(const ori::Function& fn, Operand operand) { return possibleOnesWithin(fn, operand, 3); }

bool sameOperation(const Instr& a, const Instr& b) {
  const auto sameShape = [](Operand x, Operand y) {
    return x.kind == y.kind && x.file == y.file && x.width == y.width;
  };
  return a.opcode == b.opcode && a.form == b.form && a.offset == b.offset && a.mods == b.mods && a.flags == b.flags &&
         a.useCount == b.useCount && std::ranges::equal(a.defs(), b.defs(), sameShape);
}

bool isLeftShift(const Instr& instr) { return isShiftByConstant(instr) && instr.mods == Mods{Mod::L, Mod::U32}; }

bool isRightShift(const Instr& instr) {
  return isShiftByConstant(instr) &&
         (instr.mods == Mods{Mod::R, Mod::U32, Mod::HI} || instr.mods == Mods{Mod::R, Mod::S32, Mod::HI});
}

bool defines(const Instr& instr, const Operand* slots) {
  return std::ranges::equal(instr.defs(), std::span(slots, slots->width), {}, &Operand::plain, &Operand::plain);
}

bool isPlainAdd(const Instr& instr) {
  return instr.is(Opcode::IADD3) && instr.defCount == 1 && instr.mods.empty() && !instr.isGuarded();
}

}  // namespace ptxng::opt
