#include "sim/argument_roles.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/STLExtras.h>

#include <algorithm>

#include "sim/op.h"

namespace ptxng::sim {
namespace {

using mercury::Instruction;

/// The parameter words that a register comes from.
struct Origin {
  WordSet summands;    ///< By moves and additions alone.
  WordSet loadedVia;   ///< The upper halves of the pointers through which a summand was loaded.
  WordSet influences;  ///< In any way.
  uint32_t constant = 0;

  void add(const Origin& other) {
    summands |= other.summands;
    loadedVia |= other.loadedVia;
    influences |= other.influences;
    if (other.constant != 0) constant = other.constant;
  }
};

class RoleFinder {
 public:
  RoleFinder(const mercury::Isa& isa, const cubin::Kernel& kernel) : isa_(isa), kernel_(kernel) {}

  ArgumentRoles run() && {
    for (uint32_t address = 0; address < kernel_.code.size(); address += mercury::kInstructionBytes) {
      const mercury::Word word = mercury::wordAt(kernel_.code, address);
      const uint32_t index = address / mercury::kInstructionBytes;
      if (const auto jumped = ahead_.find(index); jumped != ahead_.end()) {
        if (!fallsThrough_) origins_ = jumped->second;
        join(origins_, jumped->second);
        ahead_.erase(jumped);
      }
      if (const std::optional<Instruction> instruction = mercury::decode(isa_, word, address))
        visit(*instruction, index);
    }
    assignRoles();
    return std::move(result_);
  }

 private:
  using Origins = std::vector<Origin>;
  /// What a register held before does not reach a reader under the same guard, nor survive the opposite one.
  struct GuardedWrite {
    uint32_t guard = 0;
    Origin origin;
  };

  static void join(Origins& into, const Origins& from) {
    for (size_t slot = 0; slot < into.size(); ++slot) into[slot].add(from[slot]);
  }

  Origin* slotOf(OperandKind kind, uint32_t reg, uint32_t word) {
    if (kind == OperandKind::Gpr && reg + word < mercury::kAbsent) return &origins_[reg + word];
    if (kind == OperandKind::UGpr && reg + word < kFirstPredicateSlot - kFirstUniformSlot)
      return &origins_[kFirstUniformSlot + reg + word];
    if (kind == OperandKind::Pred && reg < mercury::kPT) return &origins_[kFirstPredicateSlot + reg];
    if (kind == OperandKind::UPred && reg < mercury::kPT) return &origins_[kFirstUniformPredicateSlot + reg];
    return nullptr;
  }

  Origin originOf(const Operand& operand, uint32_t word = 0) {
    Origin origin;
    const auto addSlot = [&](OperandKind kind, uint32_t reg) {
      const Origin* slot = slotOf(kind, reg, word);
      if (slot == nullptr) return;
      const GuardedWrite& last = guardedWrites_[slot - origins_.data()];
      origin.add(guard_ != 0 && last.guard == guard_ ? last.origin : *slot);
    };
    if (operand.kind == OperandKind::Mem) {
      addSlot(OperandKind::Gpr, operand.reg);
      addSlot(OperandKind::UGpr, operand.ureg);
    } else if (operand.kind == OperandKind::Special) {
      origin.influences.set(kShapeWord);
      const std::string_view name = specialRegisterName(isa_, static_cast<uint8_t>(operand.value));
      if (name.starts_with("SR_TID."))
        result_.blockDimensions = std::max(result_.blockDimensions, name.back() - 'X' + 1U);
    } else if (operand.kind == OperandKind::Const && operand.bank == 0) {
      const uint64_t number = static_cast<uint64_t>(operand.value - kernel_.parameterBase) / 4 + word;
      if (number < kShapeWord) origin.influences = origin.summands.set(number);
    } else {
      addSlot(operand.kind, operand.reg);
    }
    return origin;
  }

  /// A uniform instruction goes by the name of its vector twin.
  static std::string_view nameOf(const Instruction& instruction) {
    const std::string_view name = spelling(instruction.mnemonic);
    return name.substr(name.starts_with('U') ? 1 : 0);
  }

  static bool isSummand(const Instruction& instruction, size_t source) {
    static constexpr auto kSums =
        std::to_array<std::string_view>({"MOV", "R2UR", "LDC", "SEL", "FSEL", "IADD", "IADD3", "VIADD", "IMNMX",
                                         "VIMNMX", "VIADDMNMX", "PRMT", "IABS", "SHFL"});
    const std::string_view name = nameOf(instruction);
    const Operand& factor = instruction.use(1);
    if (name == "IMAD") return source == 2 || (factor.kind == OperandKind::Imm && factor.value == 1);
    return name == "LEA" ? source == 1 : llvm::is_contained(kSums, name);
  }

  static bool readsUpperHalf(const Instruction& instruction, size_t source) {
    const mercury::Mods& mods = instruction.mods;
    if (nameOf(instruction) == "LEA") return mods.has(Mod::X) && source != 0;
    if (nameOf(instruction) == "SHF") return source == 2 && (mods.has(Mod::U64) || mods.has(Mod::S64));
    return mods.has(Mod::EX) || (mods.has(Mod::X) && isSummand(instruction, source));
  }

  void noteUse(const Instruction& instruction, size_t source) {
    const Operand& operand = instruction.use(source);
    const std::string_view name = nameOf(instruction);
    const mercury::Mods& mods = instruction.mods;
    const WordSet words = originOf(operand).summands;
    const bool comparesIntegers = name == "ISETP" || name == "IMNMX" || name == "VIMNMX";
    if (operand.width == 2 && (comparesIntegers || name == "IADD")) uppers_ |= originOf(operand, 1).summands;
    if (operand.kind == OperandKind::Mem) {
      if (operand.width != 2) return;
      const Origin upper = originOf(operand, 1);
      pointers_ |= upper.summands >> 1;
      tables_ |= upper.loadedVia >> 1;
    } else if (name == "LDC" && llvm::any_of(mods, [](Mod mod) { return mod != Mod::N64; })) {
      flags_ |= words;
    } else if (name.starts_with('D') || (name == "F2F" && operand.width == 2)) {
      doubles_ |= words;
    } else if ((name.starts_with('F') && name != "FSEL" && name != "FLO") || name.starts_with('H') || name == "MUFU") {
      floats_ |= words;
    } else if (readsUpperHalf(instruction, source)) {
      uppers_ |= words;
    } else if (comparesIntegers) {
      compared_ |= words;
    } else if ((name == "IMAD" || name == "LEA") && !isSummand(instruction, source)) {
      multiplied_ |= words;
      if (mods.has(Mod::WIDE)) (mods.has(Mod::U32) ? lowerFactors_ : signed_) |= words;
    } else if (name == "SHF" && mods.has(Mod::S32)) {
      signed_ |= words;
    }
  }

  void visit(const Instruction& instruction, uint32_t index) {
    const Operand& guard = instruction.guard;
    guard_ = guard.reg == mercury::kPT ? 0 : 2 * (guard.reg + 1) + (guard.invert ? 1 : 0);
    Origin common = originOf(guard);
    common.summands = common.loadedVia = {};
    std::array<Origin, 2> sums;
    for (size_t source = 0; source < instruction.useCount; ++source) {
      const Operand& operand = instruction.use(source);
      noteUse(instruction, source);
      const bool global = operand.kind == OperandKind::Mem && operand.width == 2;
      if (global) common.influences |= common.loadedVia = originOf(operand, 1).summands;
      if (operand.kind == OperandKind::Imm && nameOf(instruction) == "ISETP") common.constant = operand.value;
      const bool wide = operand.width == 2 || instruction.mods.has(Mod::N64);
      for (uint32_t word = 0; word < (wide ? 2U : 1U) && operand.kind != OperandKind::Mem; ++word) {
        const Origin origin = originOf(operand, word);
        common.add({.influences = origin.influences, .constant = common.constant == 0 ? origin.constant : 0});
        if (isSummand(instruction, source)) sums.at(word).add(origin);
      }
    }
    for (const Operand& result : instruction.defs()) {
      const bool isPredicate = result.kind == OperandKind::Pred || result.kind == OperandKind::UPred;
      for (uint32_t word = 0; word < result.width; ++word) {
        Origin* slot = slotOf(result.kind, result.reg, word);
        if (slot == nullptr) continue;
        Origin fresh = common;
        if (!isPredicate && word < sums.size()) fresh.add(sums.at(word));
        GuardedWrite& last = guardedWrites_[slot - origins_.data()];
        if (guard_ == 0 || last.guard == (guard_ ^ 1)) *slot = guard_ == 0 ? Origin() : last.origin;
        slot->add(fresh);
        last = {guard_, fresh};
      }
    }
    noteControl(instruction, index, common);
    const auto isAddress = [](const Operand& source) { return source.kind == OperandKind::Mem; };
    result_.reachesMemory |= llvm::any_of(instruction.uses(), isAddress) || nameOf(instruction).starts_with("SU") ||
                             nameOf(instruction).starts_with("TMA") || nameOf(instruction).starts_with("BLK");
  }

  void noteControl(const Instruction& instruction, uint32_t index, const Origin& sources) {
    const bool branches = instruction.mnemonic == Mnemonic::BRA;
    const bool guarded = instruction.guard.reg != mercury::kPT;
    const auto target =
        static_cast<uint32_t>(branches ? instruction.uses().back().value / mercury::kInstructionBytes : index);
    const Origin deciding = branches ? sources : originOf(instruction.guard);
    if (deciding.influences.any()) result_.decisions.push_back({index, target, deciding.influences, deciding.constant});
    if (target > index) join(ahead_.try_emplace(target, origins_).first->second, origins_);
    fallsThrough_ = guarded || (branches ? instruction.useCount > 1 : instruction.mnemonic != Mnemonic::EXIT);
  }

  Role roleOf(size_t word) const {
    if (word >= kShapeWord) return Role::Count;
    // The bits of a made-up float are a valid pointer too, which suits a union of both.
    const bool isInteger = !pointers_[word] && (compared_[word] || lowerFactors_[word] || signed_[word]);
    if (doubles_[word] && !isInteger && word % 2 == 0) return Role::Double;
    if (floats_[word] && !isInteger && !uppers_[word]) return Role::Float;
    if (tables_[word]) return Role::PointerTable;
    if (pointers_[word]) return Role::Pointer;
    if (flags_[word]) return Role::Flags;
    const bool followsLowerFactor = word % 2 != 0 && multiplied_[word] && lowerFactors_[word - 1] && !signed_[word - 1];
    if ((uppers_[word] && word % 2 != 0) || (followsLowerFactor && !signed_[word])) return Role::UpperHalf;
    return multiplied_[word] && !compared_[word] ? Role::Stride : Role::Count;
  }

  void assignRoles() {
    std::vector<Role>& roles = result_.roles;
    for (size_t word = 0; word < (kernel_.parameterBytes + 7) / 8 * 2; ++word) roles.push_back(roleOf(word));
    for (const cubin::Parameter& parameter : kernel_.parameters) {
      const size_t word = parameter.offset / 4;
      if (word + 1 >= roles.size()) continue;
      if (parameter.size < 4 && roles[word] != Role::Float) roles[word] = Role::Flags;
      if (parameter.size != 8 || word % 2 != 0 || roles[word] == Role::Float) continue;
      // A pointer that passes through memory looks unused.
      const bool used = word < kShapeWord && (compared_[word] || multiplied_[word]);
      if (roles[word] == Role::Count && !used) roles[word] = Role::Pointer;
      roles[word + 1] = Role::UpperHalf;
    }
    for (size_t word = 0; word < roles.size(); ++word) {
      if (roles[word] < Role::Double || roles[word] == Role::UpperHalf) continue;
      if (word % 2 == 0) roles[word + 1] = Role::UpperHalf;
      if (word % 2 != 0) roles[word] = Role::Count;
    }
  }

  const mercury::Isa& isa_;
  const cubin::Kernel& kernel_;
  Origins origins_ = Origins(RegisterSet().size());
  llvm::DenseMap<uint32_t, Origins> ahead_;
  std::vector<GuardedWrite> guardedWrites_ = std::vector<GuardedWrite>(origins_.size());
  uint32_t guard_ = 0;  ///< Of the current instruction; 0 if it has none.
  bool fallsThrough_ = true;
  WordSet pointers_, tables_, doubles_, floats_, flags_, uppers_, compared_, multiplied_;
  WordSet lowerFactors_, signed_;  ///< Widened without a sign, and with one.
  ArgumentRoles result_;
};

}  // namespace

ArgumentRoles guessRoles(const mercury::Isa& isa, const cubin::Kernel& kernel) { return RoleFinder(isa, kernel).run(); }

}  // namespace ptxng::sim
