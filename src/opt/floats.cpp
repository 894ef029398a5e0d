#include "opt/floats.h"

#include <llvm/ADT/APFloat.h>

#include <algorithm>
#include <bit>
#include <optional>

#include "opt/evaluate.h"

namespace ptxng::opt {
namespace {

using llvm::APFloat;
using ori::Instr;
using ori::Mod;
using ori::Mods;
using ori::Number;
using ori::Opcode;
using ori::Operand;

struct Half {
  Operand word;
  bool upper = false;

  bool operator==(const Half&) const = default;
};

/// Where `instr` takes one half of its result from, if it only moves that half.
std::optional<Half> movedHalf(const Instr* instr, bool upper) {
  if (instr == nullptr || instr->isGuarded()) return std::nullopt;
  if (isRightShift(*instr) && instr->use(1).is(16) && !upper) return Half{instr->use(2), true};
  if (!instr->is(Opcode::PRMT) || !instr->mods.empty() || !instr->use(1).isImm()) return std::nullopt;
  const uint32_t bytes = instr->use(1).bits >> (upper ? 8 : 0) & 0xff;
  const uint32_t half = (bytes & 0xf) / 2;
  if (half > 3 || bytes != 0x10 + 0x22 * half) return std::nullopt;
  return Half{instr->use(half < 2 ? 0 : 2), half % 2 != 0};
}

Half originOfHalf(const ori::Function& fn, Half half) {
  constexpr size_t kMostMoves = 4;
  for (size_t step = 0; step < kMostMoves; ++step) {
    const std::optional<Half> earlier = movedHalf(fn.defOf(half.word), half.upper);
    if (!earlier) break;
    half = *earlier;
  }
  return half;
}

void selectHalf(const ori::Function& fn, Operand& source) {
  using enum ori::Selector;
  if (source.selector > H1_H1) return;
  const Half low = originOfHalf(fn, {source.plain(), source.selector == H1_H1});
  if (source.selector == None && low != originOfHalf(fn, {source.plain(), true})) return;
  source.retarget(low.word);
  source.selector = low.upper ? H1_H1 : H0_H0;
}

/// Whether a source that is one slot wide is a half. F2F names its source's format last.
bool convertsHalf(const Instr& instr) {
  if (!instr.mods.has(Mod::F16) && !instr.mods.has(Mod::BF16)) return false;
  return instr.opcode != Opcode::F2F || instr.mods.without(Mod::FTZ)[1] != Mod::F32;
}

/// What kind of number the sources are, if they take `-` and `|x|`.
Number signedSources(const Instr& instr) {
  switch (instr.opcode) {
    case Opcode::MUFU:
      return instr.mods.size() == 1 && !instr.mods.has(Mod::RCP64H) && !instr.mods.has(Mod::RSQ64H) ? Number::F32
                                                                                                    : Number::Bits;
    case Opcode::F2F:
    case Opcode::F2I:
    case Opcode::FRND:
      return instr.use(0).width == 2 ? Number::F64 : convertsHalf(instr) ? Number::Bits : Number::F32;
    case Opcode::FSEL:  // It passes bits through, so a NaN would come out differently.
      return Number::Bits;
    default:
      return traits(instr.opcode).number;
  }
}

bool isNegativeZero(const Operand* slots) {
  return slots->negate && std::all_of(slots, slots + slots->width, [](Operand s) { return s.isImm() && s.bits == 0; });
}

/// The `x` of `x + -0`, with its modifiers.
const Operand* addedToNegativeZero(const Instr& sum) {
  const Operand* first = &sum.use(0);
  const Operand* second = first + first->width;
  return isNegativeZero(second) ? first : isNegativeZero(first) ? second : nullptr;
}

void absorbSignChange(const ori::Function& fn, const Instr& user, std::span<Operand> source, Opcode adder) {
  const Instr* sum = fn.defOf(source[0]);
  if (sum == nullptr || !sum->is(adder) || sum->isGuarded() || !defines(*sum, source.data())) return;
  const Mods format = {user.mods.has(Mod::BF16_V2) ? Mod::BF16_V2 : Mod::None};
  if ((user.mods.has(Mod::FTZ) ? sum->mods.without(Mod::FTZ) : sum->mods) != format) return;
  const Operand* changed = addedToNegativeZero(*sum);
  if (changed == nullptr || !changed->isValue()) return;
  for (size_t slot = 0; slot < source.size(); ++slot) source[slot].retarget(changed[slot]);
  if (changed->selector != ori::Selector::None) source[0].selector = changed->selector;
  if (source[0].absolute) return;
  source[0].negate = source[0].negate != changed->negate;
  source[0].absolute = changed->absolute;
}

const llvm::fltSemantics& semanticsOf(Mod format) {
  if (format == Mod::F16) return APFloat::IEEEhalf();
  if (format == Mod::BF16) return APFloat::BFloat();
  return format == Mod::F64 ? APFloat::IEEEdouble() : APFloat::IEEEsingle();
}

/// A constant source with its modifiers applied, rounded to nearest in another format.
std::optional<uint64_t> convertConstant(const Operand* source, Mod from, Mod to) {
  if (!std::all_of(source, source + source->width, [](Operand slot) { return slot.isImm(); })) return std::nullopt;
  uint64_t bits = source->width == 2 ? uint64_t{source[1].bits} << 32 | source->bits : source->bits;
  if (source->selector == ori::Selector::H1_H1) bits >>= 16;
  APFloat number(semanticsOf(from), llvm::APInt(64, bits).trunc(APFloat::getSizeInBits(semanticsOf(from))));
  if (number.isNaN()) return std::nullopt;
  if (source->absolute) number.clearSign();
  if (source->negate) number.changeSign();
  bool inexact = false;
  number.convert(semanticsOf(to), APFloat::rmNearestTiesToEven, &inexact);
  return number.bitcastToAPInt().getZExtValue();
}

}  // namespace

std::optional<uint64_t> foldConversion(const Instr& instr) {
  constexpr uint32_t kOne = 0x3f800000;
  const Mods& mods = instr.mods;
  switch (instr.opcode) {
    case Opcode::FADD:
    case Opcode::DADD: {
      const Operand* changed = mods.empty() ? addedToNegativeZero(instr) : nullptr;
      const Mod format = instr.opcode == Opcode::FADD ? Mod::F32 : Mod::F64;
      return changed != nullptr ? convertConstant(changed, format, format) : std::nullopt;
    }
    case Opcode::FMUL:
      if (!mods.empty() || (!instr.use(0).is(kOne) && !instr.use(1).is(kOne))) return std::nullopt;
      return convertConstant(&instr.use(instr.use(0).is(kOne) ? 1 : 0), Mod::F32, Mod::F32);
    case Opcode::HADD2_F32:
      return mods.empty() ? convertConstant(&instr.use(1), Mod::F16, Mod::F32) : std::nullopt;
    case Opcode::F2F:
      return mods.size() == 2 ? convertConstant(&instr.use(0), mods[1], mods[0]) : std::nullopt;
    case Opcode::F2FP: {
      if (mods.size() != 3 || !mods.has(Mod::PACK_AB) || !instr.use(1).isImm()) return std::nullopt;
      const std::optional<uint64_t> high = convertConstant(&instr.use(0), Mod::F32, mods[0]);
      const std::optional<uint64_t> low = convertConstant(&instr.use(1), Mod::F32, mods[0]);
      return high && low ? std::optional(*high << 16 | *low) : std::nullopt;
    }
    case Opcode::I2FP: {
      if (mods.size() != 2 || !instr.use(0).isImm()) return std::nullopt;
      const uint32_t bits = instr.use(0).bits;
      const int64_t value = mods.has(Mod::S32) ? int64_t{static_cast<int32_t>(bits)} : int64_t{bits};
      return std::bit_cast<uint32_t>(static_cast<float>(value));
    }
    default:
      return std::nullopt;
  }
}

void absorbSourceChanges(const ori::Function& fn, const Instr& instr, bool& sawSignChange) {
  const Number number = signedSources(instr);
  // XORSIGN reads the signs that its magnitudes hide.
  if (number < Number::F32 || instr.mods.has(Mod::XORSIGN)) return;
  const Opcode adder = number == Number::F32 ? Opcode::FADD : number == Number::F64 ? Opcode::DADD : Opcode::HADD2;
  // -RZ leaves the instruction's one constant free.
  for (Operand& source : number == Number::F32 ? instr.uses() : std::span<Operand>()) {
    if (source.is(0x80000000) && source.width != 0) source = -ori::kZero;
  }
  if (sawSignChange || number == Number::Half) {
    forEachOperand(instr.uses(), [&](std::span<Operand> source) {
      if (!source[0].isValue() || isPredicate(source[0].file)) return;
      if (number == Number::Half) selectHalf(fn, source[0]);
      absorbSignChange(fn, instr, source, adder);
    });
  }
  sawSignChange = sawSignChange || (instr.opcode == adder && addedToNegativeZero(instr) != nullptr);
}

void repackHalves(ori::Builder& builder, Instr& permute) {
  const ori::Function& fn = builder.fn();
  if (!movedHalf(&permute, false) || !movedHalf(&permute, true)) return;
  const Half low = originOfHalf(fn, {permute.def().plain(), false});
  const Half high = originOfHalf(fn, {permute.def().plain(), true});
  const auto conversionOf = [&](Half half) {
    const Instr* def = fn.defOf(half.word);
    return def != nullptr && def->is(Opcode::F2FP) && def->mods.has(Mod::PACK_AB) && !def->isGuarded() ? def : nullptr;
  };
  const Instr* lowConversion = conversionOf(low);
  const Instr* highConversion = conversionOf(high);
  if (lowConversion != nullptr && highConversion != nullptr && lowConversion != highConversion &&
      lowConversion->mods == highConversion->mods) {
    return builder.rewrite(permute, Opcode::F2FP, lowConversion->mods,
                           {highConversion->use(high.upper ? 0 : 1), lowConversion->use(low.upper ? 0 : 1)});
  }
  const bool oneWord = low.word == high.word;
  const uint32_t selection = (low.upper ? 0x32 : 0x10) | ((high.upper ? 0x32 : 0x10) + (oneWord ? 0 : 0x44)) << 8;
  builder.rewrite(permute, Opcode::PRMT, {}, {low.word, ori::imm(selection), oneWord ? ori::kZero : high.word});
}

}  // namespace ptxng::opt
