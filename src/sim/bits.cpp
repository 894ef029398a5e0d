// Moves, logic, shifts and bit fields.
#include <llvm/Support/MathExtras.h>

#include <algorithm>

#include "sim/step.h"

namespace ptxng::sim {
namespace {

uint32_t applyTable(uint32_t table, uint32_t a, uint32_t b, uint32_t c) {
  const auto entry = [&](uint32_t row) { return 0U - (table >> row & 1); };
  const auto choose = [](uint32_t by, uint32_t ifSet, uint32_t ifClear) { return (by & ifSet) | (~by & ifClear); };
  return choose(a, choose(b, choose(c, entry(7), entry(6)), choose(c, entry(5), entry(4))),
                choose(b, choose(c, entry(3), entry(2)), choose(c, entry(1), entry(0))));
}

void moveBits(Step& step) {
  if (step.has(Mod::N64)) return step.writeWide(step.rawWide(0));
  if (step.op.valueCount > 1) step.lanes &= step.op.value(1).value * 0x11111111;  // Some lanes of each quad.
  step.write(step.bits(0));
}

void selectBits(Step& step) {
  if (step.has(Mod::N64)) {
    const std::array sources = {step.rawWide(1), step.rawWide(0)};
    return step.computeWide(true, [&](uint32_t lane) { return sources.at(step.predicate(0) >> lane & 1)[lane]; });
  }
  const bool isFloat = step.op.instruction.mnemonic == Mnemonic::FSEL;
  const Lanes a = isFloat ? step.floats(0) : step.bits(0), b = isFloat ? step.floats(1) : step.bits(1);
  const LaneMask first = step.predicate(0);
  step.compute([&](uint32_t lane) { return hasLane(first, lane) ? a[lane] : b[lane]; });
}

void logic(Step& step) {
  const Lanes a = step.bits(0), b = step.bits(1), c = step.bits(2);
  const auto table = static_cast<uint32_t>(step.op.value(3).value);
  Lanes result;
  for (uint32_t lane = 0; lane < kLaneCount; ++lane) result[lane] = applyTable(table, a[lane], b[lane], c[lane]);
  step.write(result);
  if (step.op.liveResults <= 1) return;
  const LaneMask nonzero = step.lanesWhere([&](uint32_t lane) { return result[lane] != 0; });
  step.writePredicate(0, step.has(Mod::PAND) ? nonzero & step.predicate(0) : nonzero | step.predicate(0, 0));
}

/// A register as a source stands for its sign.
void predicateLogic(Step& step) {
  std::array<LaneMask, 3> inputs{};
  size_t values = 0;
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Operand& operand = step.op.instruction.use(index);
    if (operand.kind == OperandKind::Pred || operand.kind == OperandKind::UPred) {
      inputs.at(index) = step.predicate(operand);
    } else {
      const Lanes word = step.raw(values++);
      inputs.at(index) = step.lanesWhere([&](uint32_t lane) { return word[lane] >> 31; });
    }
  }
  for (size_t result = 0; values + result < step.op.valueCount; ++result) {
    const auto table = static_cast<uint32_t>(step.op.value(values + result).value);
    step.writePredicate(result, applyTable(table, inputs[0], inputs[1], inputs[2]));
  }
}

void funnelShift(Step& step) {
  const Lanes low = step.bits(0), count = step.bits(1), high = step.bits(2);
  const uint32_t limit = step.has(Mod::U64) || step.has(Mod::S64) ? 64 : 32;
  const bool isSigned = step.has(Mod::S32) || step.has(Mod::S64), left = step.has(Mod::L), wraps = step.has(Mod::W);
  const uint32_t half = step.has(Mod::HI) ? 32 : 0;
  step.compute([&](uint32_t lane) {
    const uint32_t shift = wraps ? count[lane] % limit : std::min(count[lane], limit);
    const uint64_t pair = uint64_t{high[lane]} << 32 | low[lane];
    if (!left && isSigned) return static_cast<uint64_t>(static_cast<int64_t>(pair) >> std::min(shift, 63U)) >> half;
    return (shift == 64 ? 0 : left ? pair << shift : pair >> shift) >> half;
  });
}

void permuteBytes(Step& step) {
  struct Mode {
    Mod mod;
    std::array<uint16_t, 4> selectors;
  };
  static constexpr std::array<Mode, 6> kModes = {{{Mod::F4E, {0x3210, 0x4321, 0x5432, 0x6543}},
                                                  {Mod::B4E, {0x5670, 0x6701, 0x7012, 0x0123}},
                                                  {Mod::RC8, {0x0000, 0x1111, 0x2222, 0x3333}},
                                                  {Mod::ECL, {0x3210, 0x3211, 0x3222, 0x3333}},
                                                  {Mod::ECR, {0x0000, 0x1110, 0x2210, 0x3210}},
                                                  {Mod::RC16, {0x1010, 0x3232, 0x1010, 0x3232}}}};
  const auto* mode = std::ranges::find_if(kModes, [&](const Mode& each) { return step.has(each.mod); });
  const Lanes low = step.bits(0), control = step.bits(1), high = step.bits(2);
  step.compute([&](uint32_t lane) {
    const uint32_t selector = mode == kModes.end() ? control[lane] : mode->selectors[control[lane] & 3];
    const uint64_t pair = uint64_t{high[lane]} << 32 | low[lane];
    uint32_t result = 0;
    for (uint32_t i = 0; i < 4; ++i) {
      const uint32_t byte = pair >> 8 * (selector >> 4 * i & 7) & 0xff;
      result |= ((selector >> 4 * i & 8) != 0 ? (byte >> 7) * 0xff : byte) << 8 * i;
    }
    return result;
  });
}

uint32_t bitCount(const Step& step, uint32_t count) { return step.has(Mod::W) ? count % 32 : std::min(count, 32U); }

void bitMask(Step& step) {
  const Lanes start = step.bits(0), width = step.bits(1);
  step.compute([&](uint32_t lane) {
    return llvm::maskTrailingOnes<uint64_t>(bitCount(step, width[lane])) << bitCount(step, start[lane]);
  });
}

void extendField(Step& step) {
  const Lanes a = step.bits(0), width = step.bits(1);
  step.compute([&](uint32_t lane) -> uint32_t {
    const uint32_t bits = bitCount(step, width[lane]);
    if (bits == 0 || step.has(Mod::U32)) return a[lane] & llvm::maskTrailingOnes<uint32_t>(bits);
    return llvm::SignExtend32(a[lane], bits);
  });
}

void findLeadingOne(Step& step) {
  const Lanes a = step.bits(0);
  step.compute([&](uint32_t lane) {
    const uint32_t value = !step.has(Mod::U32) && a[lane] >> 31 != 0 ? ~a[lane] : a[lane];
    return value == 0 ? -1 : step.has(Mod::SH) ? std::countl_zero(value) : 31 - std::countl_zero(value);
  });
}

void countOnes(Step& step) {
  const Lanes a = step.bits(0);
  step.compute([&](uint32_t lane) { return std::popcount(a[lane]); });
}

void reverse(Step& step) {
  const Lanes a = step.bits(0);
  step.compute([&](uint32_t lane) { return llvm::reverseBits(a[lane]); });
}

void packPredicates(Step& step) {
  const size_t last = step.op.valueCount - 1;
  const Lanes rest = step.bits(last - 1), mask = step.bits(last);
  const std::string_view byte = spelling(step.op.instruction.mods[0]);
  const uint32_t shift = byte.empty() ? 0 : 8 * (byte.back() - '0');
  const auto& file =
      step.op.instruction.mnemonic == Mnemonic::UP2UR ? step.warp.uniformPredicates : step.warp.predicates;
  step.compute([&](uint32_t lane) {
    uint32_t packed = 0;
    for (uint32_t index = 0; index < target::kPredicateCount; ++index) packed |= (file[index] >> lane & 1) << index;
    const uint32_t chosen = (mask[lane] & 0xff) << shift;
    return (rest[lane] & ~chosen) | (packed << shift & chosen);
  });
}

void unpackPredicates(Step& step) {
  const Lanes packed = step.selected(0);
  const uint32_t mask = step.op.valueCount > 1 ? step.bits(1)[firstLane(step.lanes)] : 0xff;
  const bool uniform = step.op.instruction.mnemonic == Mnemonic::UR2UP;
  forLanes(mask & llvm::maskTrailingOnes<uint32_t>(target::kPredicateCount), [&](uint32_t index) {
    const LaneMask value = step.lanesWhere([&](uint32_t lane) { return packed[lane] >> index & 1; });
    if (uniform) {
      step.warp.uniformPredicates[index] = value != 0 ? kAllLanes : 0;
    } else {
      step.warp.predicates[index] = (step.warp.predicates[index] & ~step.lanes) | value;
    }
  });
}

constexpr std::array<Semantics, 16> kBitSemantics = {{
    {Mnemonic::MOV, moveBits, "64 SPILL"},
    {Mnemonic::SEL, selectBits, "64"},
    {Mnemonic::FSEL, selectBits, "FTZ"},
    {Mnemonic::LOP3, logic, "LUT PAND"},
    {Mnemonic::PLOP3, predicateLogic, "LUT"},
    {Mnemonic::SHF, funnelShift, "L R W U32 S32 U64 S64 HI"},
    {Mnemonic::PRMT, permuteBytes, "F4E B4E RC8 ECL ECR RC16"},
    {Mnemonic::BMSK, bitMask, "W"},
    {Mnemonic::SGXT, extendField, "W U32"},
    {Mnemonic::FLO, findLeadingOne, "U32 SH", Unit::Transcendental},
    {Mnemonic::POPC, countOnes, "", Unit::Transcendental},
    {Mnemonic::BREV, reverse, "", Unit::Transcendental},
    {Mnemonic::P2R, packPredicates, "B1 B2 B3"},
    {Mnemonic::UP2UR, packPredicates, "B1 B2 B3"},
    {Mnemonic::R2P, unpackPredicates, ""},
    {Mnemonic::UR2UP, unpackPredicates, ""},
}};

}  // namespace

std::span<const Semantics> bitSemantics() { return kBitSemantics; }

}  // namespace ptxng::sim
