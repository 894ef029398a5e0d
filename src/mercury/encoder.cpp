#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <bit>

#include "mercury/codec.h"
#include "mercury/isa.h"

namespace ptxng::mercury {
namespace {

/// The modifiers of a request, which the groups of a form take in turn.
class ModifierPool {
 public:
  explicit ModifierPool(const Mods& mods) : mods_(mods) {
    for (size_t index = 0; index < Mods::kCapacity && mods[index] != Mod::None; ++index) {
      filter_ |= filterBit(mods[index]);
      all_ |= 1U << index;
    }
  }

  /// The form's modifier window, if its groups take every modifier.
  std::optional<uint64_t> fill(const Isa& isa, const Form& form) const {
    uint64_t window = 0;
    unsigned left = all_;
    for (const ModifierGroup& group : isa.groups(form)) {
      const std::span<const Choice> choices = isa.choices(group);
      const Choice* best = choices[0].count == 0 ? choices.data() : nullptr;
      unsigned bestTaken = 0;
      for (const Choice& choice : left != 0 ? choices : choices.first(0)) {
        if ((choice.filter & ~filter_) != 0) continue;
        // The longest spelling wins, and then the earliest, which tells IMMA.U8.S8 from IMMA.S8.U8.
        const unsigned taken = positions(choice, left);
        if (taken == 0) continue;
        if (best == nullptr || choice.count > best->count || (choice.count == best->count && taken < bestTaken)) {
          best = &choice;
          bestTaken = taken;
        }
      }
      if (best == nullptr) return std::nullopt;
      window |= best->bits;
      left &= ~bestTaken;
    }
    return left == 0 ? std::optional(window) : std::nullopt;
  }

 private:
  /// The places, among those `left`, of the choice's modifiers; 0 if one is missing.
  unsigned positions(const Choice& choice, unsigned left) const {
    unsigned taken = 0;
    for (size_t index = 0; index < choice.count; ++index) {
      unsigned rest = left & ~taken;
      while (rest != 0 && mods_[std::countr_zero(rest)] != choice.mods[index]) rest &= rest - 1;
      if (rest == 0) return 0;
      const unsigned position = rest & -rest;
      if (choice.ordered && position < taken) return 0;
      taken |= position;
    }
    return taken;
  }

  const Mods& mods_;
  uint64_t filter_ = 0;
  unsigned all_ = 0;
};

/// Collects the fields of one word, and whether all of them fitted.
class WordBuilder {
 public:
  WordBuilder(Bits bits, uint32_t address) : bits_(bits), address_(address) {}

  void put(Field field, uint64_t value) {
    fits_ &= value < field.limit();
    bits_ |= field.place(value);
  }

  void putOperand(const Slot& slot, const Operand& operand) {
    if (slot.regHigh.size != 0) {
      bits_ |= slot.reg.place(operand.reg) | slot.regHigh.place(operand.reg >> slot.reg.size);
    } else if (slot.kind == OperandKind::UGpr) {
      putUniform(slot.reg, operand.reg);
    } else if (slot.reg.size != 0) {
      const uint64_t number = operand.reg ^ (slot.reversed ? kPT : 0);
      // BAR names one register twice, in one field.
      fits_ &= slot.reg.start != lastRegister_ || slot.reg.read(bits_) == number;
      lastRegister_ = slot.reg.start;
      put(slot.reg, number);
    }
    if (operand.negate) putFlag(slot.negateBit);
    if (operand.absolute) putFlag(slot.absoluteBit);
    if (operand.invert) putFlag(slot.invertBit);
    if (operand.reuse) putFlag(slot.reuseBit);
    if (operand.selector != Selector::None) {
      put(slot.selector,
          std::find(slot.selectors.begin(), slot.selectors.end(), operand.selector) - slot.selectors.begin());
    }
    if (slot.kind == OperandKind::Mem || slot.kind == OperandKind::Const) putAddress(slot, operand);
    if (slot.value.size != 0) putValue(slot, operand.value);
  }

  void putOmitted(const Slot& slot) {
    fits_ &= slot.omitted != Omitted::Refused && slot.kind != OperandKind::Barrier;
    putOperand(slot, {.kind = slot.kind, .reg = neutralRegister(slot.kind), .invert = slot.omitted == Omitted::False});
  }

  std::optional<Word> finish() const { return fits_ ? std::optional(toWord(bits_)) : std::nullopt; }

 private:
  void putFlag(uint8_t bit) {
    fits_ &= bit != 0;
    bits_ |= Bits{1} << bit;
  }

  void putUniform(Field field, uint8_t reg) {
    fits_ &= reg == kURZ || reg < field.limit() - 1;
    bits_ |= field.place(reg);
  }

  void putAddress(const Slot& slot, const Operand& operand) {
    fits_ &= slot.reg.size != 0 || operand.reg == kRZ;
    if (slot.ureg.size != 0) putUniform(slot.ureg, operand.ureg == kAbsent ? kURZ : operand.ureg);
    if (slot.descriptor.size != 0) putUniform(slot.descriptor, operand.descriptor);
    fits_ &= slot.descriptor.size == 0 || operand.descriptor != kAbsent;
    fits_ &= slot.ureg.size != 0 || operand.ureg == kAbsent;
    fits_ &= slot.descriptor.size != 0 || operand.descriptor == kAbsent;
    put(slot.bank, operand.bank);
  }

  void putValue(const Slot& slot, int64_t value) {
    const unsigned size = slot.value.size + slot.valueHigh.size;
    if (slot.relative) value -= int64_t{address_} + kInstructionBytes;
    fits_ &= (value & ((int64_t{1} << slot.unitShift) - 1)) == 0;
    value >>= slot.unitShift;
    const bool isSigned = llvm::isIntN(size, value);
    const bool isUnsigned = llvm::isUIntN(size, value);
    if (slot.relative || slot.extended || slot.kind == OperandKind::Mem) {
      fits_ &= isSigned;
    } else {
      fits_ &= isUnsigned || (isSigned && (size % 32 == 0 || slot.kind == OperandKind::Const));
    }
    bits_ |= slot.value.place(value) | slot.valueHigh.place(value >> slot.value.size);
  }

  Bits bits_;
  uint32_t address_;
  uint8_t lastRegister_ = 0;
  bool fits_ = true;
};

std::optional<Word> encodeAs(const Isa& isa, const Form& form, uint64_t window, const Instruction& instruction,
                             uint32_t address) {
  if (instruction.guard.kind != form.guardKind && instruction.guard.reg != kPT) return std::nullopt;
  WordBuilder builder(toBits(form.fixedBits) | Bits{window} << kWindowShift, address);
  const std::span<const Slot> slots = isa.slots(form);
  size_t defs = 0;
  for (const Slot& slot : slots.first(form.resultCount)) {
    if (defs < instruction.defCount && instruction.def(defs).kind == slot.kind) {
      builder.putOperand(slot, instruction.def(defs++));
    } else {
      builder.putOmitted(slot);
    }
  }
  if (defs != instruction.defCount) return std::nullopt;
  size_t uses = 0;
  for (const Slot& slot : slots.subspan(form.resultCount)) {
    if (uses < instruction.useCount) {
      builder.putOperand(slot, instruction.use(uses++));
    } else {
      builder.putOmitted(slot);
    }
  }
  builder.put(kGuardField, instruction.guard.reg);
  builder.put(kGuardInvertField, instruction.guard.invert ? 1 : 0);
  builder.put(kStallField, instruction.control.stall);
  builder.put(kKeepWarpField, instruction.control.yield ? 0 : 1);
  builder.put(kWriteScoreboardField, instruction.control.writeScoreboard);
  builder.put(kReadScoreboardField, instruction.control.readScoreboard);
  builder.put(kWaitField, instruction.control.waitMask);
  return builder.finish();
}

/// All that chooses the forms to try.
struct Request {
  const Isa* isa = nullptr;
  Mods mods;
  uint64_t sourceKinds = 0;
  Mnemonic mnemonic{};
  uint8_t sourceCount = 0;

  bool operator==(const Request&) const = default;
  uint64_t hash() const {
    const auto [low, high] = std::bit_cast<std::array<uint64_t, 2>>(mods);
    const uint64_t mixed =
        low ^ std::rotl(high, 7) ^ std::rotl(sourceKinds, 41) ^ static_cast<uint64_t>(mnemonic) << 24;
    return (mixed ^ mixed >> 32) * 0x9e3779b97f4a7c15 >> 48;
  }
};

struct Match {
  Request request;
  uint64_t window = 0;
  uint32_t form = 0;  ///< The blank row if there is none.
};
constexpr size_t kRememberedMatches = 512;

/// The first form from row `first` on that takes these sources and modifiers.
Match findMatch(const Request& request, uint32_t first) {
  const Isa& isa = *request.isa;
  const uint64_t kindMask = (uint64_t{1} << 4 * request.sourceCount) - 1;
  const ModifierPool pool(request.mods);
  for (uint32_t row = first; row < isa.firstWithMnemonic[static_cast<size_t>(request.mnemonic) + 1]; ++row) {
    const Form& form = isa.forms[row];
    if ((form.sourceKinds & kindMask) != request.sourceKinds || request.sourceCount < form.requiredSources) continue;
    if (request.sourceCount > form.slots.count - form.resultCount) continue;
    if (const std::optional<uint64_t> window = pool.fill(isa, form)) return {request, *window, row};
  }
  return {request};
}

bool isNeutral(const Operand& operand) {
  if (operand.kind == OperandKind::Imm || operand.kind == OperandKind::Target) return operand.value == 0;
  return operand.kind <= OperandKind::UPred && operand.reg == neutralRegister(operand.kind);
}

bool sameOperand(const Operand& requested, const Operand& decoded) {
  if (requested.kind != decoded.kind || requested.negate != decoded.negate || requested.absolute != decoded.absolute ||
      requested.invert != decoded.invert || requested.reuse != decoded.reuse) {
    return false;
  }
  const bool implied =
      decoded.selector == Selector::Row || decoded.selector == Selector::Col || decoded.selector == Selector::HI_LO;
  if (requested.selector != decoded.selector && !(implied && requested.selector == Selector::None)) return false;
  const auto index = [](const Operand& operand) { return operand.ureg == kAbsent ? kURZ : operand.ureg; };
  const bool sameBase = requested.reg == decoded.reg && index(requested) == index(decoded);
  switch (requested.kind) {
    case OperandKind::PredFile:
      return true;
    case OperandKind::Imm:
      return requested.value == decoded.value || requested.value == static_cast<int32_t>(decoded.value);
    case OperandKind::Special:
    case OperandKind::Target:
      return requested.value == decoded.value;
    case OperandKind::Const:
      return sameBase && requested.bank == decoded.bank &&
             (requested.value == decoded.value || requested.value == static_cast<uint16_t>(decoded.value));
    case OperandKind::Mem:
      return sameBase && requested.descriptor == decoded.descriptor && requested.value == decoded.value;
    default:
      return requested.reg == decoded.reg;
  }
}

/// Either side may have neutral operands that the other leaves out, but only where the other has none of that kind.
bool sameOperands(std::span<const Operand> requested, std::span<const Operand> decoded) {
  while (!requested.empty() || !decoded.empty()) {
    if (!requested.empty() && !decoded.empty() && requested[0].kind == decoded[0].kind) {
      if (!sameOperand(requested[0], decoded[0])) return false;
      requested = requested.subspan(1);
      decoded = decoded.subspan(1);
    } else if (decoded.size() > requested.size() && isNeutral(decoded[0])) {
      decoded = decoded.subspan(1);
    } else if (requested.size() > decoded.size() && isNeutral(requested[0]) && !requested[0].invert) {
      requested = requested.subspan(1);
    } else {
      return false;
    }
  }
  return true;
}

/// The modifiers whose order has a meaning, because one field or another could take them.
Mods orderedMods(const Instruction& instruction) {
  Mods ordered;
  for (const Mod mod : instruction.mods) {
    const bool isFloat = mod == Mod::F16 || mod == Mod::BF16 || mod == Mod::F32 || mod == Mod::F64;
    const bool isByte = mod == Mod::U8 || mod == Mod::S8 || mod == Mod::E4M3 || mod == Mod::E5M2;
    if (isByte || mod == Mod::G || mod == Mod::S || (isFloat && instruction.mnemonic == Mnemonic::F2F))
      ordered.add(mod);
  }
  return ordered;
}

bool sameMods(const Instruction& requested, const Instruction& decoded) {
  if (requested.mods == decoded.mods) return true;
  return std::is_permutation(requested.mods.begin(), requested.mods.end(), decoded.mods.begin(), decoded.mods.end()) &&
         orderedMods(requested) == orderedMods(decoded);
}

}  // namespace

std::optional<Word> encode(const Isa& isa, const Instruction& instruction, uint32_t address) {
  uint64_t kinds = 0;
  unsigned kindBits = 0;
  for (const Operand& use : instruction.uses()) {
    kinds |= uint64_t{static_cast<uint8_t>(use.kind)} << kindBits;
    kindBits += 4;
  }
  // A program asks for a few hundred shapes again and again, so each thread remembers where their search ended.
  static constinit thread_local std::array<Match, kRememberedMatches> matches;
  const Request request = {&isa, instruction.mods, kinds, instruction.mnemonic, instruction.useCount};
  Match& known = matches[request.hash() % kRememberedMatches];
  const uint16_t first = isa.firstWithMnemonic[static_cast<size_t>(instruction.mnemonic)];
  if (known.request != request) known = findMatch(request, first);
  Match later;
  for (const Match* match = &known; match->form != 0;) {
    if (const std::optional<Word> word = encodeAs(isa, isa.forms[match->form], match->window, instruction, address))
      return word;
    later = findMatch(request, match->form + 1);
    match = &later;
  }
  return std::nullopt;
}

bool sameMeaning(const Instruction& requested, const Instruction& decoded) {
  const bool sameGuard = requested.guard.reg == decoded.guard.reg && requested.guard.invert == decoded.guard.invert &&
                         (requested.guard.kind == decoded.guard.kind || requested.guard.reg == kPT);
  return requested.mnemonic == decoded.mnemonic && requested.control == decoded.control && sameGuard &&
         sameMods(requested, decoded) && sameOperands(requested.defs(), decoded.defs()) &&
         sameOperands(requested.uses(), decoded.uses());
}

}  // namespace ptxng::mercury
