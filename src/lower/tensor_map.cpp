// Changing, publishing and prefetching tensor maps.
#include "lower/tensor_map.h"

#include "lower/uniform_operands.h"
#include "target/tensor_map.h"

namespace ptxng::lower {
namespace {

namespace fields = target::tensor_map;

class TensorMapEditor {
 public:
  explicit TensorMapEditor(Lowering& l) : l_(l), map_(l.operand(0)) {}

  void replace(target::TensorMapField field, Operand value) {
    const Address word = at(field.wordOffset());
    if (field.width < 32) {
      const Operand old = l_.load(word, 4).low();
      value =
          l_.logic((kLutA & ~kLutB) | (kLutC & kLutB), old, imm(field.mask()), l_.shiftLeft(value, imm(field.shift())));
    }
    l_.store(word, 4, value);
  }

  Address at(uint32_t offset) {
    ptx::Operand place = map_;
    place.value += offset;
    return l_.address(place, l_.instr().space());
  }

  /// The two TF32 types are the F32 types with a flag, which no other type clears. The packed types take their numbers.
  void replaceElementType(uint32_t type) {
    constexpr uint32_t kF32 = 7;
    constexpr uint32_t kTf32 = 11;
    constexpr uint32_t kFirstPacked = 13;
    if (type >= kFirstPacked) return replace(fields::kElementType, imm(type - kFirstPacked + kTf32));
    if (type >= kTf32) replace(fields::kRoundsToTf32, imm(1));
    replace(fields::kElementType, imm(type >= kTf32 ? type - kTf32 + kF32 : type));
  }

 private:
  Lowering& l_;
  ptx::Operand map_;
};

}  // namespace

Vec genericAddress(Lowering& l, const ptx::Operand& operand, ptx::Space space) {
  if (!operand.is(ptx::OperandKind::Address)) return l.toGeneric(space, l.read(operand, ptx::Type::U64));
  Vec start = imm64(0);
  if (operand.base != ptx::Base::None) {
    const auto kind = operand.base == ptx::Base::Register ? ptx::OperandKind::Register : ptx::OperandKind::Symbol;
    start = l.read({kind, operand.base, operand.type, false, operand.index}, ptx::Type::U64);
  }
  return l.toGeneric(space, operand.value == 0 ? start : l.add64(start, imm64(operand.bits())));
}

void prefetchTensorMap(Lowering& l) {
  // A function's own parameter is out of the hardware's reach, and this is only advice.
  if (l.parameterStorage(l.operand(0)) != nullptr) return;
  l.fn().resources.compatibility.include(cubin::kUsesCopyEngine);
  emitOnUniforms(l, Opcode::UTMACCTL, {Mod::PF}, Repeat::PerValue,
                 {genericAddress(l, l.operand(0), l.instr().space())});
}

void lowerTensorMapReplace(Lowering& l) {
  using enum ptx::Mod;
  l.fn().resources.compatibility.include(cubin::kEditsTensorMaps);
  TensorMapEditor map(l);
  const Vec value = l.read(l.operandCount() - 1, ptx::Type::B64);
  const auto dimension = static_cast<uint32_t>(l.operandCount() == 3 ? l.operand(1).bits() : 0);
  const auto lessOne = [&] { return l.add(value.low(), imm(~0U)); };
  switch (l.instr().which({GlobalAddress, Rank, BoxDim, GlobalDim, GlobalStride, ElementStride, Elemtype,
                           InterleaveLayout, SwizzleMode, SwizzleAtomicity, FillMode})) {
    case GlobalAddress:
      return l.store(map.at(0), 8, value);
    case Rank:
      return map.replace(fields::kRank, value.low());
    case BoxDim:
      return map.replace(fields::kBox[dimension], lessOne());
    case GlobalDim:
      return map.replace(fields::kSize[dimension], lessOne());
    case ElementStride:
      return map.replace(fields::kStep[dimension], lessOne());
    case GlobalStride: {
      const Vec units = l.shiftRight64(Sign::Unsigned, value, imm(fields::kStrideShift));
      map.replace(fields::kStrideLow[dimension], units.low());
      return map.replace(fields::kStrideHigh[dimension], units.high());
    }
    case Elemtype:
      return map.replaceElementType(value.low().bits);
    case InterleaveLayout:
      return map.replace(fields::kInterleave, value.low());
    case SwizzleMode:
      map.replace(fields::kSwizzle, imm(value.low().bits % 4));
      return map.replace(fields::kSwizzleExtension, imm(value.low().bits / 4));
    case SwizzleAtomicity:
      return map.replace(fields::kSwizzleAtomicity, value.low());
    case FillMode:
      return map.replace(fields::kFill, value.low());
    default:
      l.unsupported();
  }
}

/// Each lane moves one word, with an atomic so that it goes past the first cache.
void lowerTensorMapPublish(Lowering& l) {
  l.fn().resources.compatibility.include(cubin::kUsesCopyEngine);
  const Operand offset = l.shiftLeft(l.readSpecial("SR_LANEID"), imm(2));
  Address from = sharedAddress(l, l.operand(1));
  from.base = l.add(from.base.low(), offset);
  Address to = l.address(l.operand(0), ptx::Space::Global);
  to.base = l.add64(to.base, {offset, kZero});
  const Vec word = l.load(from, 4);
  l.last().flags.aligned = true;
  l.last().flags.anchored = true;
  const Mods mods = {Mod::EXCH, Mod::STRONG, l.has(ptx::Mod::Sys) ? Mod::SYS : Mod::GPU};
  l.access({Opcode::ATOM, Opcode::ATOMG, Opcode::ATOMS, Opcode::ATOMS}, mods, to, {kZero, kTrue}, word);
}

}  // namespace ptxng::lower
