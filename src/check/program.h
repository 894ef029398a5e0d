// A code section as the checks see it: decoded, with the registers that each instruction touches and where it leads.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "check/check.h"
#include "mercury/instruction.h"
#include "target/timing.h"

namespace ptxng::check {

struct Access {
  uint16_t reg = 0;  ///< By `target::flatRegister`.
  target::RegisterFile file{};
  target::Port port{};
  bool write = false;
  uint8_t operand = 0;  ///< Its place among the results or the sources, or `kGuardOperand`.
};
inline constexpr uint8_t kGuardOperand = 0xff;

std::string registerName(const Access& access);

/// Which lanes run an instruction: twice the flat number of a predicate, plus 1 if it is negated.
using Condition = uint16_t;
inline constexpr Condition kAlways = 0;
inline constexpr Condition kNever = 1;
constexpr Condition opposite(Condition condition) { return condition ^ 1U; }

enum class Transfer : uint8_t {
  None,
  Jump,
  Call,
  CallOutside,  ///< To another section, or through a pointer.
  Return,
  Exit,
};

struct Step {
  mercury::Instruction instruction;
  target::Timing timing;
  Condition condition = kAlways;
  Transfer transfer = Transfer::None;
  bool decoded = false;
  bool fallsThrough = true;
  /// The transfer happens for exactly the lanes that meet `condition`.
  bool decidedByGuard = true;
  bool startsBlock = false;
  uint32_t firstAccess = 0;
  uint32_t accessCount = 0;
  uint32_t firstTarget = 0;
  uint32_t targetCount = 0;

  bool isLate(const Access& access) const { return access.write ? timing.scoreboarded : timing.readsLate(access.file); }
  uint32_t cycles() const { return instruction.control.stall == 0 ? target::kDrainCycles : instruction.control.stall; }
};

/// Collects findings, one for each fault, place and cause.
class Report {
 public:
  explicit Report(std::string_view function) : function_(function) {}

  /// `step` and `cause` count instructions.
  void add(Fault fault, uint32_t step, uint32_t cause, std::string message);
  void add(Fault fault, uint32_t step, std::string message) { add(fault, step, step, std::move(message)); }
  std::vector<Finding> take();

 private:
  std::string_view function_;
  std::vector<Finding> findings_;
};

class Program {
 public:
  /// Reports words that do not decode and targets outside the code.
  Program(const target::Target& target, const Code& code, Report& report);

  const target::Target& target() const { return target_; }
  const Code& code() const { return code_; }
  uint32_t size() const { return static_cast<uint32_t>(steps_.size()); }
  const Step& operator[](uint32_t index) const { return steps_[index]; }
  /// Reads come before writes.
  std::span<const Access> accesses(const Step& step) const {
    return std::span(accesses_).subspan(step.firstAccess, step.accessCount);
  }
  std::span<const uint32_t> targets(const Step& step) const {
    return std::span(targets_).subspan(step.firstTarget, step.targetCount);
  }
  /// The starts of the functions other than the one at 0.
  std::span<const uint32_t> functions() const { return functions_; }
  void setWaits(uint32_t index, uint8_t mask) { steps_[index].instruction.control.waitMask = mask; }
  std::string text(uint32_t index) const;
  /// The text and the address, for naming the cause of a finding.
  std::string cite(uint32_t index) const;

 private:
  void addAccesses(Step& step);
  void addOperand(const Step& step, const mercury::Operand& operand, bool write, uint32_t position);
  void addRegisters(target::RegisterFile file, uint32_t first, uint32_t count, target::Port port, bool write);
  void addTransfer(uint32_t index, Report& report);
  void addTarget(uint32_t index, int64_t address, Report& report);

  const target::Target& target_;
  Code code_;
  std::vector<Step> steps_;
  std::vector<Access> accesses_;
  std::vector<uint32_t> targets_;
  std::vector<uint32_t> functions_;
};

}  // namespace ptxng::check
