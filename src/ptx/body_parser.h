// The parser of one body. body.cpp has its statements, and operands.cpp its operands.
#pragma once

#include <llvm/ADT/DenseSet.h>

#include <array>
#include <deque>
#include <string>

#include "ptx/declarations.h"
#include "ptx/module_names.h"
#include "ptx/operand_checks.h"
#include "ptx/scopes.h"

namespace ptxng::ptx {

class BodyParser {
 public:
  BodyParser(const Module& module, const Function& function, Body& body, Diagnostics& diagnostics);
  void parse();

 private:
  std::vector<RegId> declareParameters(const std::vector<Variable>& parameters, Base base);
  void declare(Variable&& variable, std::optional<uint32_t> count);
  void parseDirective();
  void parseLocation();
  void followTarget();
  void parseLabelled(std::string_view name, uint32_t line);
  Operand parseBranchTargets();
  Operand parseCallTargets();
  Operand parsePrototype();
  void addPseudo(Opcode opcode, const Operand& operand, uint32_t line);
  void parseGuard(Instr& instr);
  void parseInstruction();
  const ResolvedSpelling& resolve(std::string_view text);
  void resolveLabels();

  bool find(std::string_view name, Meaning& meaning);
  Meaning moduleRegister(VariableId id);
  Operand parseOperand();
  Operand parseTerm();
  Operand parseScalar();
  Operand parseNamed();
  Operand parseAnyNamed();
  Operand parseUnknown(std::string_view name, uint32_t line);
  Operand parseSpecial(SpecialName name, uint32_t line);
  Operand parseRegisterSuffix(const Meaning& meaning);
  Operand parseArrayElement(Operand array);
  Operand parseIndex();
  Operand parseOffset(const Operand& base);
  void checkUnified(const Operand& address);
  Operand parseBrackets();
  Operand parseList(OperandKind kind, char close);
  Operand makeList(OperandKind kind, std::span<const Operand> elements);
  std::optional<uint32_t> acceptComponent(uint32_t count);
  Operand inRegister(const Operand& element);
  Operand compute(std::string_view opcode, Type type, std::initializer_list<Operand> sources);

  const Module& module_;
  const Function& function_;
  Body& body_;
  Scanner in_;
  DeclarationParser declarations_;
  Scopes scopes_;
  OperandChecker checker_;
  LocId loc_;
  const Module* gates_;  ///< Has the `.target` that holds here.
  SpellingCache* spellings_;
  llvm::DenseSet<SourcePlace> places_;  ///< Of the first `placesListed_` locations.
  size_t placesListed_ = 0;
  llvm::SmallDenseMap<uint32_t, RegId> moduleRegisters_;
  const ResolvedSpelling* spelling_ = nullptr;  ///< Of the instruction being read.
  Opcode opcode_ = Opcode::Label;
  std::vector<Operand> operands_;  ///< Of that instruction.
  bool inBrackets_ = false;
  bool inVector_ = false;
  std::string joinedSpelling_;
  std::deque<std::string> madeUpNames_;

  struct RecentSpelling {
    HashedName text;
    const ResolvedSpelling* spelling = nullptr;
  };
  /// Saves taking the lock of the module's cache for each instruction.
  std::array<RecentSpelling, 256> recent_{};
};

}  // namespace ptxng::ptx
