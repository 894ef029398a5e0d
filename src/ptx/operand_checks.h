// Checks an instruction's operands against its signatures, and converts its immediates.
#pragma once

#include <span>

#include "ptx/signatures.h"

namespace ptxng::ptx {

class OperandChecker {
 public:
  OperandChecker(const Module& module, const Function& function, Body& body, Diagnostics& diagnostics)
      : module_(module), function_(function), body_(body), diagnostics_(diagnostics) {}

  /// The operands must be the last ones of the body's pool, since a call's are completed in place.
  void check(Instr& instr, const ResolvedSpelling& spelling);

 private:
  enum class Fault : uint8_t {
    None,
    Mismatch,
    NeedsResultRegister,
    NeedsRegister,
    NeedsLabel,
    Discard,
    SpecialRegister,
    VectorSize,
    UnexpectedVector,
    MixedVector,
    Negation,
    BadSelector,
    BadValue,
    WrongSpace,
    ImmediateAddress,
    AddressType,
  };

  Fault match(const Operand& operand, const OperandRule& rule) const;
  Fault matchScalar(const Operand& operand, const OperandRule& rule) const;
  Fault matchRegister(const Operand& operand, const OperandRule& rule) const;
  Fault matchSymbol(const Operand& operand, const OperandRule& rule) const;
  Fault matchVector(const Operand& operand, const OperandRule& rule) const;
  Fault matchPair(const Operand& operand, const OperandRule& rule) const;
  Fault matchAddress(const Operand& operand, const OperandRule& rule) const;
  Fault matchTuple(const Operand& operand, const OperandRule& rule) const;
  bool isHandle(const Operand& operand) const;
  void finish(Operand& operand, const OperandRule& rule);
  void explain(std::span<const Operand> operands);
  void checkParameterAccess(const Instr& instr);
  void checkAddressTaken(const Operand& source);

  void checkCall(Instr& instr);
  void checkArguments(const Operand& list, const std::vector<Variable>& formals, bool areResults);
  void checkArgument(Operand& argument, const Variable& formal, bool isResult);
  void checkCallee(std::span<const Operand> operands, const std::vector<Variable>& results,
                   const std::vector<Variable>& parameters);
  void checkIndirectCall(std::span<const Operand> operands);

  std::span<Operand> elementsOf(const Operand& list) {
    return {body_.elementPool.data() + list.index, static_cast<size_t>(list.value)};
  }
  const Variable* variable(const Operand& operand) const { return variableOf(operand, module_, function_, body_); }
  void error(std::string text) { diagnostics_.report(Severity::Error, line_, std::move(text)); }

  const Module& module_;
  const Function& function_;
  Body& body_;
  Diagnostics& diagnostics_;
  const ResolvedSpelling* spelling_ = nullptr;
  uint32_t line_ = 0;
};

/// Whether a literal, whose type is still that of Constant, can stand for a value of `type`.
bool literalFits(const Operand& literal, Type type);
void convertLiteral(Operand& literal, Type type);

inline bool hasType(uint64_t types, Type type) { return (types >> static_cast<uint8_t>(type) & 1) != 0; }

}  // namespace ptxng::ptx
