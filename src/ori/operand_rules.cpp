#include "ori/operand_rules.h"

#include <algorithm>
#include <array>
#include <bit>

#include "ori/builder.h"
#include "ori/handles.h"

namespace ptxng::ori {
namespace {

/// Where a whole operand comes from.
enum class Origin : uint8_t { Register, Zero, Immediate, Uniform, Bank, Mixed };

Origin originOfSlot(Operand slot) {
  if (slot.isUndef()) return Origin::Mixed;
  if (slot.isBank()) return Origin::Bank;
  if (slot.isImm()) return slot.bits == 0 ? Origin::Zero : Origin::Immediate;
  return isUniform(slot.file) ? Origin::Uniform : Origin::Register;
}

Origin originOfRun(const Operand* operand, Number number) {
  const Origin first = originOfSlot(*operand);
  // Only the high word of a double has room in the instruction.
  if (number == Number::F64 && first == Origin::Zero && originOfSlot(operand[1]) == Origin::Immediate) {
    return Origin::Immediate;
  }
  const bool alike =
      std::all_of(operand, operand + operand->width, [&](Operand s) { return originOfSlot(s) == first; });
  return alike && first != Origin::Immediate ? first : Origin::Mixed;
}

Origin originOf(const Operand* operand, Number number) {
  return operand->width == 1 ? originOfSlot(*operand) : originOfRun(operand, number);
}

/// The usual case, found quickly. It is false for anything wider than a pair.
bool isInOrdinaryRegisters(const Operand* operand) {
  const auto isOrdinary = [](Operand slot) { return (slot.isValue() || slot.isReg()) && !isUniform(slot.file); };
  return isOrdinary(operand[0]) && (operand->width == 1 || (operand->width == 2 && isOrdinary(operand[1])));
}

bool fitsRegisterField(Origin origin) { return origin == Origin::Register || origin == Origin::Zero; }

/// False where ptxas was never seen to put a uniform register.
bool takesUniformSource(const Instr& instr, size_t index) {
  using enum Opcode;
  constexpr std::array kNever = {FSEL, FMNMX, FSET, IABS, SGXT, BMSK};
  if (traits(instr.opcode).number == Number::Half || std::ranges::find(kNever, instr.opcode) != kNever.end())
    return false;
  return index < 2 || (instr.opcode != SHF && instr.opcode != PRMT && !instr.mods.has(Mod::HI));
}

/// Their one source may be a word of a bank, though not an immediate.
bool convertsBankSource(Opcode opcode) {
  using enum Opcode;
  return opcode == I2F || opcode == F2I || opcode == F2F || opcode == MUFU || opcode == IABS;
}

void foldModifiersIntoConstant(Operand* operand, Number number) {
  if (!operand->hasModifiers() || operand->selector > Selector::H1_H1) return;
  if (originOf(operand, number) != Origin::Immediate || number == Number::Bits) return;
  uint32_t& bits = operand[operand->width - 1].bits;
  if (operand->selector != Selector::None)
    bits = (operand->selector == Selector::H0_H0 ? bits & 0xffff : bits >> 16) * 0x10001;
  const uint32_t signs = number == Number::Half ? 0x80008000 : 0x80000000;
  if (operand->absolute) bits &= ~signs;
  // Negating any integer but zero gives the same carry whether the compiler or the adder does it.
  if (operand->negate) bits = number == Number::Int ? 0 - bits : bits ^ signs;
  if (operand->invert) bits = ~bits;
  operand->negate = operand->absolute = operand->invert = false;
  operand->selector = Selector::None;
}

Mods mirrorRelation(const Mods& mods) {
  constexpr std::array<std::pair<Mod, Mod>, 4> kMirrors = {
      {{Mod::LT, Mod::GT}, {Mod::LE, Mod::GE}, {Mod::LTU, Mod::GTU}, {Mod::LEU, Mod::GEU}}};
  Mods mirrored;
  for (Mod mod : mods) {
    for (const auto& [less, greater] : kMirrors) {
      if (mod == less || mod == greater) mod = mod == less ? greater : less;
    }
    mirrored.add(mod);
  }
  return mirrored;
}

/// Exchanges the second source, the one that need not be a register, with source `other` (0 or 2).
void exchangeWithSecond(Instr& instr, size_t other) {
  const size_t width = instr.use(0).width;
  std::swap_ranges(&instr.use(width), &instr.use(width) + width, &instr.use(other * width));
  switch (traits(instr.opcode).symmetry) {
    case Symmetry::LookupTable: {
      uint32_t& table = instr.use(3).bits;
      table = (other == 0 ? applyLut(table, kLutB, kLutA, kLutC) : applyLut(table, kLutA, kLutC, kLutB)) & 0xff;
      break;
    }
    case Symmetry::Comparison:
      instr.mods = mirrorRelation(instr.mods);
      break;
    case Symmetry::Selection:
      instr.use(2) = inverted(instr.use(2));
      break;
    default:
      break;
  }
}

/// See opt/packed_handles.h.
std::string_view packedHandleKinds(const Instr& instr) {
  if (isSurfaceAccess(instr.opcode)) return instr.opcode == Opcode::SULD ? "vh" : "vvh";
  const bool bindless = instr.mods.has(Mod::BINDLESS);
  if (instr.opcode == Opcode::TXQ) return bindless ? "vk" : "vhk";
  if (bindless) return "vvk";
  return instr.mods.without(Mod::CL) == Mods{Mod::LZ, Mod::N1D, Mod::SCR} && instr.opcode == Opcode::TLD ? "vrhk"
                                                                                                         : "vvhk";
}

/// The usual case: no modifiers, the first source in registers, and a third that has no use for the second's place.
bool isPlainlyArranged(const Instr& instr, Symmetry symmetry) {
  const size_t count = instr.useCount;
  if (count < 2 || count > 6) return false;
  const Operand* uses = &instr.use(0);
  uint64_t all = 0;
  for (const size_t slot : {size_t{0}, size_t{1}, (count - 1) / 2, count / 2, count - 2, count - 1})
    all |= std::bit_cast<uint64_t>(uses[slot]);
  if (std::bit_cast<Operand>(all).hasModifiers() || !isInOrdinaryRegisters(uses)) return false;
  if (symmetry != Symmetry::AllThree && symmetry != Symmetry::LookupTable) return true;
  return uses[0].width == 1 && uses[2].width == 1 && (uses[2].is(0) || isInOrdinaryRegisters(&uses[2]));
}

}  // namespace

bool isMultimemLoad(const Instr& instr) {
  constexpr std::array kReductions = {Mod::ADD, Mod::MIN, Mod::MAX, Mod::AND, Mod::OR, Mod::XOR, Mod::F32ADD};
  return instr.opcode == Opcode::LDG && std::ranges::any_of(kReductions, [&](Mod mod) { return instr.mods.has(mod); });
}

std::string_view sourceKinds(const Instr& instr) {
  if ((instr.opcode == Opcode::LEA || instr.opcode == Opcode::ULEA) && instr.mods.has(Mod::HI) &&
      !instr.mods.has(Mod::SX32))
    return "rfrkp";
  const bool atomic = instr.opcode == Opcode::ATOM || instr.opcode == Opcode::ATOMG;
  if (atomic && (instr.mods.has(Mod::CAS) || instr.mods.has(Mod::CAST))) return "arr";
  if (instr.isStaged() && takesHandle(instr.opcode)) {
    return instr.use(0).width + kHandleSourceCount == instr.useCount ? "vkii" : "vvkii";
  }
  if (takesHandle(instr.opcode) && std::ranges::none_of(instr.uses(), [](Operand use) { return isUniform(use.file); }))
    return packedHandleKinds(instr);
  if (instr.opcode == Opcode::LDG && instr.defCount == 8) return "gkdd";
  if (instr.opcode == Opcode::STG && instr.mods.has(Mod::N256)) return "grrkdd";
  if (instr.isStaged()) return "iiiiiiiiiiiiiiiiiiii";
  if (instr.opcode == Opcode::CCTL && instr.mods.has(Mod::LDCU)) return "A";
  if (instr.opcode == Opcode::DEPBAR && instr.mods.empty()) return "k";
  if (instr.opcode == Opcode::SYNCS_BASIC && instr.mods.has(Mod::CCTL)) return "an";
  if (isDeviceReduction(instr)) return "Au";
  return isMultimemLoad(instr) ? "a" : traits(instr.opcode).sources;
}

std::span<Operand> cachePolicyOf(const Instr& instr) {
  if (!traits(instr.opcode).effects.mayFault || sourceKinds(instr).find('d') == std::string_view::npos) return {};
  const std::span<Operand> descriptor = instr.uses().last(instr.opcode == Opcode::LDGSTS ? 3 : 2).first(2);
  return descriptor[0].width == 1 ? descriptor : std::span<Operand>();
}

bool loadsWholeWords(const Instr& load) {
  return load.mods.without(Mod::N64).empty() && load.use(1).is(0) && !variableOfBank(load.use(0).bits) &&
         load.offset % 4 == 0;
}

std::optional<size_t> findIllegalSource(const Instr& instr) {
  if (instr.isPhi() || instr.isMark()) return std::nullopt;
  const std::string_view kinds = sourceKinds(instr);
  const Number number = traits(instr.opcode).number;
  const bool uniformUnit = instr.defCount > 0 && isUniform(instr.def().file) && spelling(instr.opcode).front() == 'U';
  bool flexibleTaken = false;
  size_t index = 0;
  for (size_t slot = 0; slot < instr.useCount; slot += instr.use(slot).width, ++index) {
    const Operand& source = instr.use(slot);
    if (isInOrdinaryRegisters(&source)) continue;
    const bool isMask = instr.form == Form::Masked && slot + 1 == instr.useCount;
    const char kind = isMask || isPredicate(source.file) ? 'p' : index < kinds.size() ? kinds[index] : 'r';
    const Origin origin = originOf(&source, number);
    if (origin == Origin::Mixed || ((kind == 'v' || kind == 'h') && origin == Origin::Zero)) return slot;
    if (instr.form == Form::Abi) continue;
    if (fitsRegisterField(origin) || (uniformUnit && origin == Origin::Uniform)) continue;
    if (origin == Origin::Immediate && (source.hasModifiers() || instr.opcode == Opcode::I2FP)) return slot;
    if (origin == Origin::Bank && (kind != 'f' || uniformUnit || std::exchange(flexibleTaken, true))) {
      if (kind != 'h' && !convertsBankSource(instr.opcode)) return slot;
    }
    if (origin == Origin::Bank) continue;
    const bool fitsFlexible = origin == Origin::Immediate || takesUniformSource(instr, index);
    if (kind == 'f' && fitsFlexible && !std::exchange(flexibleTaken, true)) continue;
    const std::string_view takers = origin == Origin::Immediate ? "ipkscoBndw" : "upAdwz";
    if (takers.find(kind) == std::string_view::npos) return slot;
  }
  return std::nullopt;
}

void arrangeSources(Instr& instr) {
  if (instr.form != Form::Machine) return;
  const OpcodeTraits& opcode = traits(instr.opcode);
  if (opcode.symmetry == Symmetry::None && opcode.number == Number::Bits) return;
  if (isPlainlyArranged(instr, opcode.symmetry)) return;
  // XORSIGN reads the signs that its magnitudes hide, and DSETP.MIN and MAX name a source by its place.
  if (instr.mods.has(Mod::XORSIGN)) return;
  if (instr.opcode == Opcode::DSETP && (instr.mods.has(Mod::MIN) || instr.mods.has(Mod::MAX))) return;
  for (Operand& source : instr.uses()) {
    if (source.hasModifiers() && source.isImm() && source.width != 0) foldModifiersIntoConstant(&source, opcode.number);
  }
  if (opcode.symmetry == Symmetry::None) return;

  const size_t width = instr.use(0).width;
  const auto inRegister = [&](size_t index) {
    const Operand* source = &instr.use(index * width);
    return isInOrdinaryRegisters(source) || fitsRegisterField(originOf(source, opcode.number));
  };
  const bool three = opcode.symmetry == Symmetry::AllThree || opcode.symmetry == Symmetry::LookupTable;
  if (!inRegister(0)) {
    if (inRegister(1)) exchangeWithSecond(instr, 0);
  } else if (three && !inRegister(2) && inRegister(1)) {
    exchangeWithSecond(instr, 2);
  }
  // A product's sign goes on its second factor, where ptxas puts it.
  if ((instr.opcode == Opcode::FMUL || instr.opcode == Opcode::DMUL) && instr.use(0).negate) {
    instr.use(0).negate = false;
    instr.use(width) = -instr.use(width);
    foldModifiersIntoConstant(&instr.use(width), opcode.number);
  }
  // The adder cannot negate both of its first two sources.
  if (opcode.symmetry == Symmetry::AllThree && instr.use(0).hasModifiers() && instr.use(1).hasModifiers()) {
    std::swap(instr.use(0), instr.use(2));
  }
}

}  // namespace ptxng::ori
