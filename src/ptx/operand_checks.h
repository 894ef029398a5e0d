// Checks an instruction's operands against its signatures, and converts its immediates.
#pragma once

#include <span>

#include "ptx/signatures.h"

namespace ptxng::ptx {

class OperandChecker {
 public:
  OperandChecker(const Module& module, const Function& function, Body& body, Diagnostics& diagnostics)
      : module_(module), function_(function), body_(body), diagnostics_(diagnostics) {}

  /// The operands must be the last ones of the body's pool, since a call's are completed in place. Returns false
  /// if the instruction is to be left out.
  bool check(Instr& instr, const ResolvedSpelling& spelling);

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
    MixedKinds,
    Negation,
    BadSelector,
    BadValue,
    WrongSpace,
    ImmediateAddress,
    AddressType,
    HandleType,
  };

  Fault match(const Operand& operand, const OperandRule& rule) const;
  Fault matchScalar(const Operand& operand, const OperandRule& rule) const;
  Fault matchRegister(const Operand& operand, const OperandRule& rule) const;
  Fault matchSymbol(const Operand& operand, const OperandRule& rule) const;
  Fault matchVector(const Operand& operand, const OperandRule& rule) const;
  Fault matchPair(const Operand& operand, const OperandRule& rule) const;
  Fault matchAddress(const Operand& operand, const OperandRule& rule) const;
  Fault matchTuple(const Operand& operand, const OperandRule& rule) const;
  Fault matchLiteral(const Operand& operand, const OperandRule& rule) const;
  Fault matchBareAddress(const Operand& operand, const OperandRule& rule) const;
  Fault matchHandle(const Operand& operand, bool isSampler) const;
  Type elementType(const Operand& element) const;
  uint8_t oddityOf(const Operand& element) const;
  void explain(std::span<const Operand> operands);
  void checkAgainstSignatures(Instr& instr);
  void applyEffect(Effect effect);
  void checkScaleSelector(const Operand& selector, uint64_t threads);
  void checkRelations(const Instr& instr);
  void checkParameterAccess(const Instr& instr);
  void checkAddressTaken(const Operand& source, const OperandRule& rule);
  void noteAddressWidth(uint32_t bits);

  void finishAll(Instr& instr, const Signature& signature);
  void finish(Operand& operand, const OperandRule& rule);
  void finishValue(Operand& value, const OperandRule& rule, bool inVector);
  void finishAddress(Operand& address, const OperandRule& rule);
  void finishTuple(Operand& tuple, const OperandRule& rule);
  void widenScalar(Operand& scalar, const OperandRule& rule);
  Operand unusedRegister(Type type);
  void warnUnchecked(std::string_view consequence);
  void leaveOut();

  void checkCall(Instr& instr);
  void checkArguments(const Operand& list, const std::vector<Variable>& formals, bool areResults);
  void checkArgument(Operand& argument, const Variable& formal, bool isResult);
  void checkCallee(std::span<const Operand> operands, const std::vector<Variable>& results,
                   const std::vector<Variable>& parameters);
  void checkIndirectCall(std::span<const Operand> operands);

  std::span<Operand> elementsOf(const Operand& operand) {
    const std::span<const Operand> elements = body_.elements(operand);
    return {const_cast<Operand*>(elements.data()), elements.size()};
  }
  const Variable* variable(const Operand& operand) const { return variableOf(operand, module_, function_, body_); }
  void error(std::string text) { diagnostics_.report(Severity::Error, line_, std::move(text)); }
  void require(std::string_view feature, Gate gate);

  const Module& module_;
  const Function& function_;
  Body& body_;
  Diagnostics& diagnostics_;
  const ResolvedSpelling* spelling_ = nullptr;
  uint32_t line_ = 0;
  size_t position_ = 0;  ///< Of the operand that is being finished.
  bool kept_ = true;
};

/// The name of the registers into which the parser reads special ones.
inline constexpr std::string_view kSpecialCopy = "%special";

/// Whether a literal, whose type is still that of Constant, can stand for a value of `type`.
bool literalFits(const Operand& literal, Type type);
void convertLiteral(Operand& literal, Type type);

inline bool isIgnored(const Operand& operand, const OperandRule& rule) {
  return rule.ignored || (rule.offset && !operand.is(OperandKind::Vector));
}

inline bool hasType(uint64_t types, Type type) { return (types >> static_cast<uint8_t>(type) & 1) != 0; }

}  // namespace ptxng::ptx
