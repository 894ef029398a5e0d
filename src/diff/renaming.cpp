#include "diff/renaming.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SmallVector.h>

#include <array>
#include <memory>

namespace ptxng::diff {
namespace {

using mercury::Mnemonic;
using mercury::OperandKind;

// All register files are numbered in one range.
constexpr uint16_t kFirstUniform = 256;
constexpr uint16_t kUniformCount = 80;
constexpr uint16_t kFirstPredicate = kFirstUniform + kUniformCount;
constexpr uint16_t kFirstUniformPredicate = kFirstPredicate + 8;
constexpr uint16_t kFirstBarrier = kFirstUniformPredicate + 8;
constexpr uint16_t kRegisterCount = kFirstBarrier + 16;
constexpr uint16_t kAnyRegister = 0xffff;

using Registers = llvm::SmallVector<uint16_t, 16>;

Registers registersOf(std::span<const mercury::Operand> operands) {
  Registers all;
  const auto add = [&](uint16_t file, uint32_t first, uint32_t count, uint32_t end) {
    for (uint32_t reg = first; first < end && reg < first + count; ++reg) all.push_back(file + std::min(reg, end - 1));
  };
  for (const mercury::Operand& operand : operands) {
    const bool isAddress = operand.kind == OperandKind::Mem || operand.kind == OperandKind::Const;
    if (operand.kind == OperandKind::Gpr || isAddress) add(0, operand.reg, operand.width, mercury::kRZ);
    if (operand.kind == OperandKind::UGpr) add(kFirstUniform, operand.reg, operand.width, kUniformCount);
    if (operand.kind == OperandKind::Pred) add(kFirstPredicate, operand.reg, 1, mercury::kPT);
    if (operand.kind == OperandKind::UPred) add(kFirstUniformPredicate, operand.reg, 1, mercury::kPT);
    if (operand.kind == OperandKind::Barrier) add(kFirstBarrier, operand.reg, 1, 16);
    add(kFirstUniform, operand.ureg, 1, kUniformCount);
    add(kFirstUniform, operand.descriptor, 2, kUniformCount);
  }
  return all;
}

Registers sourcesOf(const mercury::Instruction& instruction) {
  // BSSY has its barrier among the sources, but fills it.
  Registers sources = instruction.mnemonic == Mnemonic::BSSY ? Registers() : registersOf(instruction.uses());
  sources.append(registersOf({&instruction.guard, 1}));
  return sources;
}

Registers resultsOf(const mercury::Instruction& instruction) {
  Registers results = registersOf(instruction.defs());
  if (instruction.mnemonic == Mnemonic::BSSY) results.append(registersOf(instruction.uses()));
  return results;
}

/// For each register of each side, the register of the other side that was written together with it.
class Partners {
 public:
  Partners() { forget(); }

  void forget() {
    for (auto& side : sides_) side.fill(kAnyRegister);
  }
  void forget(size_t side, const Registers& registers) {
    for (const uint16_t reg : registers) sides_[side][reg] = kAnyRegister;
  }
  void join(const Registers& before, const Registers& after) {
    for (const auto [a, b] : llvm::zip(before, after)) {
      sides_[0][a] = b;
      sides_[1][b] = a;
    }
  }
  bool agree(const Registers& before, const Registers& after) const {
    const auto fits = [](uint16_t partner, uint16_t reg) { return partner == reg || partner == kAnyRegister; };
    return llvm::all_of(llvm::zip(before, after), [&](const auto& pair) {
      const auto [a, b] = pair;
      return fits(sides_[0][a], b) && fits(sides_[1][b], a);
    });
  }
  void merge(const Partners& other) {
    for (size_t side = 0; side < sides_.size(); ++side) {
      for (uint16_t reg = 0; reg < kRegisterCount; ++reg) {
        if (sides_[side][reg] != other.sides_[side][reg]) sides_[side][reg] = kAnyRegister;
      }
    }
  }

 private:
  std::array<std::array<uint16_t, kRegisterCount>, 2> sides_{};
};

bool endsPath(const mercury::Instruction& instruction) {
  const bool leaves =
      llvm::is_contained({Mnemonic::BRA, Mnemonic::BRX, Mnemonic::EXIT, Mnemonic::RET}, instruction.mnemonic);
  return leaves && !instruction.mods.has(mercury::Mod::DIV) &&
         llvm::none_of(sourcesOf(instruction), [](uint16_t reg) { return reg >= kFirstUniform; });
}

/// Follows the flow of the first side.
class RenamingFinder {
 public:
  RenamingFinder(const Listing& before, const Listing& after) : before_(before), after_(after) {}

  bool visit(const Pairing& pairing) {
    std::optional<mercury::Instruction> first;
    std::optional<mercury::Instruction> second;
    if (pairing.before != kUnpaired) {
      arrive(pairing.before);
      first = before_.instruction(pairing.before);
    }
    if (pairing.after != kUnpaired) second = after_.instruction(pairing.after);
    const bool alike = pairing.complete() && before_.keys()[pairing.before].shape == after_.keys()[pairing.after].shape;
    bool renamed = alike;
    if (alike && first && second) {
      renamed = partners_.agree(sourcesOf(*first), sourcesOf(*second));
      partners_.join(resultsOf(*first), resultsOf(*second));
    } else {
      // The difference is reported here, and need not be again wherever its result is read.
      if (first) partners_.forget(0, resultsOf(*first));
      if (second) partners_.forget(1, resultsOf(*second));
    }
    if (first) leave(pairing.before, *first);
    return renamed;
  }

 private:
  void arrive(uint32_t index) {
    if (const auto found = branches_.find(index); found != branches_.end()) {
      if (reached_) found->second->merge(partners_);
      partners_ = *found->second;
      branches_.erase(found);
    }
    reached_ = true;
  }

  void leave(uint32_t index, const mercury::Instruction& instruction) {
    const std::optional<uint32_t> target = before_.target(index);
    if (instruction.mnemonic == Mnemonic::BRA && target && *target > index) {
      std::unique_ptr<Partners>& waiting = branches_[*target];
      if (waiting == nullptr) waiting = std::make_unique<Partners>(partners_);
      waiting->merge(partners_);
    }
    reached_ = !endsPath(instruction);
    if (!reached_ || instruction.mnemonic == Mnemonic::CALL || instruction.mnemonic == Mnemonic::R2P)
      partners_.forget();
  }

  const Listing& before_;
  const Listing& after_;
  Partners partners_;
  bool reached_ = true;
  llvm::DenseMap<uint32_t, std::unique_ptr<Partners>> branches_;  ///< What forward branches bring to their targets.
};

}  // namespace

std::vector<bool> findRenamings(const Listing& before, const Listing& after, std::span<const Pairing> pairings) {
  RenamingFinder finder(before, after);
  std::vector<bool> renamed;
  renamed.reserve(pairings.size());
  for (const Pairing& pairing : pairings) renamed.push_back(finder.visit(pairing));
  return renamed;
}

}  // namespace ptxng::diff
