// The SIMD video instructions. The machine has only the absolute difference of bytes, so the rest go lane by lane.
#include "lower/compare.h"
#include "lower/integer.h"
#include "lower/packing.h"

namespace ptxng::lower {
namespace {

/// Which of the lanes of `{a, b}` each lane reads, one in each nibble.
uint32_t sourceLanes(const Lowering& l, size_t number, uint32_t lanes) {
  const ptx::Operand& source = l.operand(number);
  if (source.is(ptx::OperandKind::Register) && source.selector().laneBits != 0) return source.selector().digits;
  return lanes == 4 ? (number == 1 ? 0x3210 : 0x7654) : (number == 1 ? 0x10 : 0x32);
}

uint32_t resultLanes(const Lowering& l, uint32_t lanes) {
  const ptx::Selector selector = l.operand(0).selector();
  uint32_t mask = selector.laneBits == 0 ? (1U << lanes) - 1 : 0;
  for (uint32_t digit = 0; digit < selector.count; ++digit) mask |= 1U << (selector.digits >> (4 * digit) & 15);
  return mask;
}

Operand extractLane(Lowering& l, const Vec& pair, uint32_t lane, uint32_t bytes, ptx::Type type) {
  const uint32_t first = lane * bytes % 4;
  return l.permute(pair[lane * bytes / 4], kZero, extendingSelection(first, bytes, signOf(type)));
}

Operand combineLanes(Lowering& l, Operand a, Operand b) {
  using enum ptx::Opcode;
  switch (l.instr().opcode) {
    case Vadd2:
    case Vadd4:
      return l.add(a, b);
    case Vsub2:
    case Vsub4:
      return l.subtract(a, b);
    case Vavrg2:
    case Vavrg4: {
      // Halves round away from zero.
      const Operand sum = l.add(a, b);
      return l.shiftRight(Sign::Signed, l.add(sum, imm(1), l.shiftRight(Sign::Signed, sum, imm(31))), imm(1));
    }
    case Vabsdiff2:
    case Vabsdiff4:
      return addDistance(l, Sign::Signed, a, b, kZero);
    case Vmin2:
    case Vmin4:
      return l.minimum(Sign::Signed, a, b);
    case Vmax2:
    case Vmax4:
      return l.maximum(Sign::Signed, a, b);
    default:
      return l.select(l.compare(relationOf(l), Sign::Signed, a, b), imm(1), kZero);
  }
}

void lowerByLane(Lowering& l, uint32_t lanes) {
  const uint32_t bytes = 4 / lanes;
  const size_t sourceType = l.instr().spelling->typeCount - 2;
  const Operand first = l.read32(1);
  const Vec pair(first, l.read32(2));
  Operand result = l.read32(3);
  for (uint32_t lane = 0; lane < lanes; ++lane) {
    if ((resultLanes(l, lanes) >> lane & 1) == 0) continue;
    const Operand a = extractLane(l, pair, sourceLanes(l, 1, lanes) >> (4 * lane) & 15, bytes, l.type(sourceType));
    const Operand b = extractLane(l, pair, sourceLanes(l, 2, lanes) >> (4 * lane) & 15, bytes, l.type(sourceType + 1));
    Operand value = combineLanes(l, a, b);
    if (l.has(ptx::Mod::Sat)) {
      const uint32_t highest = (1U << (8 * bytes - (isSigned(l.type()) ? 1 : 0))) - 1;
      value =
          l.maximum(Sign::Signed, l.minimum(Sign::Signed, value, imm(highest)), imm(isSigned(l.type()) ? ~highest : 0));
    }
    result =
        l.has(ptx::Mod::Add) ? l.add(result, value) : l.permute(result, value, insertingSelection(lane * bytes, bytes));
  }
  l.result(result);
}

}  // namespace

void lowerVideo2(Lowering& l) { lowerByLane(l, 2); }

void lowerVideo4(Lowering& l) {
  const bool native = l.instr().opcode == ptx::Opcode::Vabsdiff4 && !l.has(ptx::Mod::Sat) && !isSigned(l.type(1)) &&
                      !isSigned(l.type(2)) && resultLanes(l, 4) == 15 && sourceLanes(l, 1, 4) == 0x3210 &&
                      sourceLanes(l, 2, 4) == 0x7654;
  if (!native || !l.supports(Mnemonic::VABSDIFF4)) return lowerByLane(l, 4);
  const Mods mods = {Mod::U8, l.has(ptx::Mod::Add) ? Mod::ACC : Mod::None};
  l.result(l.op(Opcode::VABSDIFF4, mods, {l.read32(1), l.read32(2), l.read32(3)}));
}

}  // namespace ptxng::lower
