#include "sim/op.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

#include <algorithm>

#include "target/timing.h"

namespace ptxng::sim {
namespace {

/// A uniform instruction means what its vector twin does.
Mnemonic vectorTwin(Mnemonic mnemonic) {
  const std::string_view name = spelling(mnemonic);
  return name.starts_with('U') ? mercury::findMnemonic(name.substr(1)).value_or(mnemonic) : mnemonic;
}

const Semantics* findSemantics(Mnemonic mnemonic) {
  for (const auto family :
       {integerSemantics, bitSemantics, floatSemantics, halfSemantics, conversionSemantics, mufuSemantics,
        memorySemantics, atomicSemantics, textureSemantics, warpSemantics, warpgroupSemantics, matrixSemantics,
        tileSemantics, specialSemantics, controlSemantics, asyncSemantics, bulkCopySemantics, tensorMemorySemantics}) {
    for (const Semantics& row : family()) {
      if (row.mnemonic == mnemonic) return &row;
    }
  }
  return nullptr;
}

/// What takes a fixed time on sm_90 may need a scoreboard elsewhere.
Unit unitOf(const Op& op, const target::Target& target) {
  if (!op.uniform && op.semantics->unit != Unit::Fixed) return op.semantics->unit;
  const target::Timing timing = target.timing().of(op.instruction.mnemonic, op.instruction.mods);
  if (!timing.scoreboarded) return Unit::Fixed;
  switch (timing.writeQueue) {
    case target::Queue::Constant:
      return Unit::Constant;
    case target::Queue::Reduction:
      return Unit::Reduction;
    case target::Queue::Tensor:
      return Unit::Tensor;
    case target::Queue::Double:
      return Unit::Double;
    default:
      return Unit::Fixed;
  }
}

Rounding roundingOf(const Op& op) {
  if (op.has(Mod::RZ) || op.has(Mod::TRUNC)) return Rounding::Zero;
  if (op.has(Mod::RM) || op.has(Mod::FLOOR)) return Rounding::Down;
  return op.has(Mod::RP) || op.has(Mod::CEIL) ? Rounding::Up : Rounding::Nearest;
}

uint8_t relationsOf(const Op& op) {
  using enum Mod;
  constexpr std::array kByRelations = {F, LT, EQ, LE, GT, NE, GE, NUM, NaN, LTU, EQU, LEU, GTU, NEU, GEU, T};
  const auto* found = std::ranges::find_if(kByRelations, [&](Mod mod) { return op.has(mod); });
  return found == kByRelations.end() ? 0 : static_cast<uint8_t>(found - kByRelations.begin());
}

bool isPredicate(const Operand& operand) {
  return operand.kind == OperandKind::Pred || operand.kind == OperandKind::UPred;
}

void addRegisters(RegisterSet& set, const Operand& operand, uint32_t registerCount) {
  const auto addRun = [&](bool uniform, uint32_t first, uint32_t width) {
    if (first == (uniform ? mercury::kURZ : mercury::kRZ) || (uniform && first == mercury::kAbsent)) return;
    const std::string_view file = uniform ? "UR" : "R";
    if (first % std::min(std::bit_ceil(width), 4U) != 0) {
      throw Stop{FaultKind::BadCode, fmt::format("{}{} is misaligned for {} registers", file, first, width)};
    }
    if (uniform ? first + width > kFirstPredicateSlot - kFirstUniformSlot
                : first + width + target::kReservedRegisters > registerCount) {
      throw Stop{FaultKind::BadCode, fmt::format("{}{} is out of range; the kernel declares {} registers", file,
                                                 first + width - 1, registerCount)};
    }
    for (uint32_t i = 0; i < width; ++i) set.set((uniform ? kFirstUniformSlot : 0) + first + i);
  };
  if (operand.kind == OperandKind::Gpr || operand.kind == OperandKind::UGpr) {
    addRun(operand.kind == OperandKind::UGpr, operand.reg, operand.width);
  } else if (operand.kind == OperandKind::Mem || operand.kind == OperandKind::Const) {
    addRun(false, operand.reg, operand.kind == OperandKind::Mem ? operand.baseWidth() : 1);
    addRun(true, operand.ureg, 1);
    addRun(true, operand.descriptor, 2);
  } else if (isPredicate(operand) && operand.reg != mercury::kPT) {
    set.set((operand.kind == OperandKind::Pred ? kFirstPredicateSlot : kFirstUniformPredicateSlot) + operand.reg);
  }
}

}  // namespace

std::string registerName(uint32_t slot) {
  if (slot >= kFirstUniformPredicateSlot) return fmt::format("UP{}", slot - kFirstUniformPredicateSlot);
  if (slot >= kFirstPredicateSlot) return fmt::format("P{}", slot - kFirstPredicateSlot);
  return slot >= kFirstUniformSlot ? fmt::format("UR{}", slot - kFirstUniformSlot) : fmt::format("R{}", slot);
}

void unmodelled(std::string_view what) { throw Stop{FaultKind::Unmodelled, fmt::format("{} is not modelled", what)}; }

Op::Op(const target::Target& target, mercury::Word word, uint32_t address, uint32_t registerCount) : address(address) {
  const mercury::Isa& isa = target.isa();
  const auto decoded = mercury::decode(isa, word, address);
  if (!decoded) unmodelled(fmt::format("the word {:#018x} {:#018x}, which does not decode,", word.low, word.high));
  instruction = *decoded;
  const Mnemonic twin = vectorTwin(instruction.mnemonic);
  uniform = twin != instruction.mnemonic;
  semantics = findSemantics(twin);
  if (semantics == nullptr) unmodelled(spelling(instruction.mnemonic));
  for (const Mod mod : instruction.mods) {
    if (mod == Mod::TAGGED || mod == Mod::OPENING || mod == Mod::CLOSING) continue;
    // `64x` stands for all the shapes of a warpgroup product.
    const llvm::StringRef name = spelling(mod).starts_with("64x") ? "64x" : spelling(mod);
    if (!llvm::is_contained(llvm::split(semantics->modifiers, ' '), name)) {
      unmodelled(fmt::format("the modifier .{}", spelling(mod)));
    }
    mods.set(static_cast<size_t>(mod));
  }
  unit = unitOf(*this, target);
  rounding = roundingOf(*this);
  relations = relationsOf(*this);

  for (uint8_t index = 0; index < instruction.defCount; ++index) {
    const Operand& result = instruction.def(index);
    RegisterSet own;
    addRegisters(own, result, registerCount);
    writes |= own;
    if (isPredicate(result) && semantics->unit == Unit::Global) earlyResults |= own;
    writesUniform |= own.any() && (result.kind == OperandKind::UGpr || result.kind == OperandKind::UPred);
    if (own.any()) liveResults |= 1U << index;
    if (isPredicate(result)) predicateResults.at(predicateResultCount++) = index;
  }
  for (uint8_t index = instruction.defCount; index < instruction.defCount + instruction.useCount; ++index) {
    const Operand& source = instruction.operands.at(index);
    addRegisters(reads, source, registerCount);
    (isPredicate(source) ? predicates.at(predicateCount++) : values.at(valueCount++)) = index;
    if (source.kind == OperandKind::Special) special = specialRegisterName(isa, static_cast<uint8_t>(source.value));
  }
  lateReads = reads & (RegisterSet().set() >> (reads.size() - kFirstUniformSlot));
  const std::string_view name = spelling(instruction.mnemonic);
  readsUniformLate = name.starts_with("UTMA") || name.starts_with("UBLK") || name.ends_with("GR") ||
                     name == "UMEMSETS" || (name.starts_with("UTC") && name != "UTCSHIFT") ||
                     (name == "SYNCS" && has(Mod::EXCH));
  endsReads = instruction.mnemonic == Mnemonic::BAR && target.has(target::Feature::PromptBarriers);
  if (readsUniformLate) lateReads = reads & (RegisterSet().set() >> (reads.size() - kFirstPredicateSlot));
  addRegisters(reads, instruction.guard, registerCount);
  touched = reads | writes;
}

const Operand& Op::value(size_t index) const {
  if (index >= valueCount) unmodelled("this form");
  return instruction.operands[values[index]];
}

Mod Op::find(std::initializer_list<Mod> choices, size_t skip) const {
  for (const Mod mod : instruction.mods) {
    if (llvm::is_contained(choices, mod) && skip-- == 0) return mod;
  }
  return Mod::None;
}

}  // namespace ptxng::sim
