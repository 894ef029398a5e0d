#include "check/program.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

#include "mercury/codec.h"

namespace ptxng::check {

using mercury::kInstructionBytes;
using mercury::Mnemonic;
using mercury::Mod;
using mercury::Operand;
using mercury::OperandKind;
using target::Port;
using target::RegisterFile;

namespace {

Condition conditionOf(const Operand& guard) {
  const RegisterFile file = guard.kind == OperandKind::UPred ? RegisterFile::UPred : RegisterFile::Pred;
  const uint32_t predicate = guard.reg == mercury::kPT ? 0 : target::flatRegister(file, guard.reg);
  return static_cast<Condition>(2 * predicate + (guard.invert ? 1 : 0));
}

const Operand* findUse(const mercury::Instruction& instruction, OperandKind kind) {
  const auto uses = instruction.uses();
  const auto found = std::ranges::find(uses, kind, &Operand::kind);
  return found == uses.end() ? nullptr : &*found;
}

bool isRealPredicate(const Operand& operand) {
  const bool predicate = operand.kind == OperandKind::Pred || operand.kind == OperandKind::UPred;
  return predicate && (operand.reg != mercury::kPT || operand.invert);
}

}  // namespace

std::string registerName(const Access& access) {
  static constexpr std::array<std::string_view, 5> kPrefixes = {"R", "UR", "P", "UP", "B"};
  return fmt::format("{}{}", kPrefixes[static_cast<size_t>(access.file)],
                     access.reg - target::flatRegister(access.file, 0));
}

void Report::add(Fault fault, uint32_t step, uint32_t cause, std::string message) {
  findings_.push_back(
      {std::string(function_), fault, step * kInstructionBytes, cause * kInstructionBytes, std::move(message)});
}

std::vector<Finding> Report::take() {
  const auto key = [](const Finding& finding) { return std::tuple(finding.address, finding.fault, finding.cause); };
  std::ranges::sort(findings_, {}, [&](const Finding& finding) { return std::pair(key(finding), finding.message); });
  findings_.erase(std::ranges::unique(findings_, {}, key).begin(), findings_.end());
  return std::move(findings_);
}

Program::Program(const target::Target& target, const Code& code, Report& report)
    : target_(target), code_(code), steps_(code.bytes.size() / kInstructionBytes) {
  for (uint32_t index = 0; index < size(); ++index) {
    const mercury::Word word = mercury::wordAt(code.bytes, index * kInstructionBytes);
    Step& step = steps_[index];
    const auto instruction = mercury::decode(target.isa(), word, index * kInstructionBytes);
    if (!instruction) {
      report.add(Fault::Undecodable, index,
                 fmt::format("{:#018x} {:#018x} is no known instruction", word.low, word.high));
      step.fallsThrough = false;
      continue;
    }
    step.decoded = true;
    step.instruction = *instruction;
    step.timing = target.timing().of(instruction->mnemonic, instruction->mods);
    step.condition = conditionOf(instruction->guard);
    addAccesses(step);
    addTransfer(index, report);
  }
  for (const cubin::InternalFunction& function : code.functions) {
    if (function.offset / kInstructionBytes < size()) functions_.push_back(function.offset / kInstructionBytes);
  }
  for (const uint32_t start : functions_) steps_[start].startsBlock = true;
}

std::string Program::text(uint32_t index) const { return mercury::print(target_.isa(), steps_[index].instruction); }

std::string Program::cite(uint32_t index) const {
  return fmt::format("`{}` at {:#x}", text(index), index * kInstructionBytes);
}

void Program::addAccesses(Step& step) {
  const mercury::Instruction& instruction = step.instruction;
  step.firstAccess = static_cast<uint32_t>(accesses_.size());
  if (step.condition == kNever) return;
  if (step.condition != kAlways) {
    const bool uniform = instruction.guard.kind == OperandKind::UPred;
    addRegisters(uniform ? RegisterFile::UPred : RegisterFile::Pred, instruction.guard.reg, 1, Port::Guard, false);
  }
  for (uint32_t use = 0; use < instruction.useCount; ++use) addOperand(step, instruction.use(use), false, use);
  for (uint32_t def = 0; def < instruction.defCount; ++def) addOperand(step, instruction.def(def), true, def);
  step.accessCount = static_cast<uint32_t>(accesses_.size()) - step.firstAccess;
}

void Program::addOperand(const Step& step, const Operand& operand, bool write, uint32_t position) {
  const Port port = step.timing.port;
  const size_t before = accesses_.size();
  switch (operand.kind) {
    case OperandKind::Gpr:
      for (uint32_t word = 0; word < operand.width && operand.reg != mercury::kRZ; ++word) {
        const Port exact = write ? step.timing.resultPort(word, operand.width) : step.timing.sourcePort(position, word);
        addRegisters(RegisterFile::Gpr, operand.reg + word, 1, exact, write);
      }
      break;
    case OperandKind::UGpr:
      addRegisters(RegisterFile::UGpr, operand.reg, operand.width, port, write);
      break;
    case OperandKind::Pred:
      addRegisters(RegisterFile::Pred, operand.reg, 1, port, write);
      break;
    case OperandKind::UPred:
      addRegisters(RegisterFile::UPred, operand.reg, 1, port, write);
      break;
    case OperandKind::PredFile: {
      const Operand* mask = findUse(step.instruction, OperandKind::Imm);
      const RegisterFile file = port == Port::Uniform ? RegisterFile::UPred : RegisterFile::Pred;
      for (uint32_t bit = 0; bit < target::kPredicateCount; ++bit) {
        if (mask == nullptr || (mask->value >> bit & 1) != 0) addRegisters(file, bit, 1, port, write);
      }
      break;
    }
    case OperandKind::Const:
      addRegisters(RegisterFile::Gpr, operand.reg, 1, Port::Constant, false);
      addRegisters(RegisterFile::UGpr, operand.ureg, 1, Port::Constant, false);
      break;
    case OperandKind::Mem:
      addRegisters(RegisterFile::Gpr, operand.reg, operand.baseWidth(), port, false);
      addRegisters(RegisterFile::UGpr, operand.ureg, operand.width, port, false);
      addRegisters(RegisterFile::UGpr, operand.descriptor, 2, port, false);
      break;
    default:
      break;
  }
  for (Access& access : std::span(accesses_).subspan(before)) access.operand = static_cast<uint8_t>(position);
}

void Program::addRegisters(RegisterFile file, uint32_t first, uint32_t count, Port port, bool write) {
  // Each file ends at its constant register.
  const uint32_t end = file == RegisterFile::Gpr    ? mercury::kRZ
                       : file == RegisterFile::UGpr ? target_.uniformRegisters
                                                    : target::kPredicateCount;
  for (uint32_t number = first; number < std::min(first + count, end); ++number) {
    accesses_.push_back({target::flatRegister(file, number), file, port, write, kGuardOperand});
  }
}

void Program::addTransfer(uint32_t index, Report& report) {
  Step& step = steps_[index];
  const mercury::Instruction& instruction = step.instruction;
  const Operand* label = findUse(instruction, OperandKind::Target);
  step.firstTarget = static_cast<uint32_t>(targets_.size());
  if (step.condition == kNever) return;
  switch (instruction.mnemonic) {
    case Mnemonic::BRA:
      step.transfer = Transfer::Jump;
      step.decidedByGuard = instruction.mods.empty();
      if (label != nullptr) addTarget(index, label->value, report);
      break;
    case Mnemonic::BRX:
    case Mnemonic::BRXU: {
      step.transfer = Transfer::Jump;
      const auto table =
          std::ranges::find(code_.indirectBranches, index * kInstructionBytes, &cubin::IndirectBranch::offset);
      if (table == code_.indirectBranches.end()) {
        report.add(Fault::ControlFlow, index, fmt::format("the file lists no targets for `{}`", text(index)));
      } else {
        for (const uint32_t address : table->targets) addTarget(index, address, report);
      }
      break;
    }
    case Mnemonic::CALL: {
      const bool direct = label != nullptr && !instruction.mods.has(Mod::ABS) &&
                          findUse(instruction, OperandKind::Gpr) == nullptr &&
                          findUse(instruction, OperandKind::UGpr) == nullptr;
      step.transfer = direct ? Transfer::Call : Transfer::CallOutside;
      if (direct) addTarget(index, label->value, report);
      break;
    }
    case Mnemonic::RET:
      step.transfer = Transfer::Return;
      break;
    case Mnemonic::BPT:
      if (instruction.mods.has(Mod::TRAP)) step.transfer = Transfer::Exit;
      break;
    case Mnemonic::EXIT:
    case Mnemonic::KILL:
      step.transfer = Transfer::Exit;
      break;
    default:
      break;
  }
  if (step.transfer == Transfer::None) return;
  step.decidedByGuard = step.decidedByGuard && std::ranges::none_of(instruction.uses(), isRealPredicate);
  const bool tests = instruction.mods.has(Mod::DIV) || instruction.mods.has(Mod::CONV);
  step.fallsThrough = step.condition != kAlways || tests || std::ranges::any_of(instruction.uses(), isRealPredicate);
  if (index + 1 < size()) steps_[index + 1].startsBlock = true;
}

void Program::addTarget(uint32_t index, int64_t address, Report& report) {
  if (address < 0 || address % kInstructionBytes != 0 || address / kInstructionBytes >= size()) {
    report.add(Fault::ControlFlow, index, fmt::format("`{}` leads to no instruction of its section", text(index)));
    return;
  }
  const auto destination = static_cast<uint32_t>(address / kInstructionBytes);
  targets_.push_back(destination);
  ++steps_[index].targetCount;
  steps_[destination].startsBlock = true;
}

}  // namespace ptxng::check
