// Checks a call against the declaration of what it calls.
#include <fmt/format.h>
#include <llvm/ADT/SmallVector.h>

#include "ptx/operand_checks.h"

namespace ptxng::ptx {

void OperandChecker::checkCall(Instr& instr) {
  std::vector<Operand>& pool = body_.operandPool;
  for (const size_t position : {0, 2}) {
    const size_t at = instr.firstOperand + position;
    if (at > pool.size() || (at < pool.size() && pool[at].is(OperandKind::Arguments))) continue;
    pool.insert(pool.begin() + static_cast<ptrdiff_t>(at), {.kind = OperandKind::Arguments});
  }
  const std::span<const Operand> operands = std::span(pool).subspan(instr.firstOperand);
  if (operands.size() < 3 || operands.size() > 4) return error("Arguments mismatch for instruction 'call'");
  instr.operandCount = static_cast<uint8_t>(operands.size());
  const Operand& callee = operands[1];
  if (callee.is(OperandKind::Register) && operands.size() == 4) return checkIndirectCall(operands);
  if (!callee.is(OperandKind::Symbol) || callee.base != Base::Function || callee.value != 0) {
    return error("Label expected for argument 0 of instruction 'call'");
  }
  if (operands.size() == 4) return error("Arguments mismatch for instruction 'call'");
  const Function& function = module_.functions[callee.function()];
  if (function.isKernel) return error("Illegal call target, device function expected");
  checkCallee(operands, function.results, function.parameters);
}

void OperandChecker::checkIndirectCall(std::span<const Operand> operands) {
  const Type pointer = operands[1].type;
  const Operand& targets = operands[3];
  if (!hasType(registerTypesFor(Type::U32, false) | registerTypesFor(Type::U64, false), pointer)) {
    return error("Arguments mismatch for instruction 'call'");
  }
  if (targets.is(OperandKind::Prototype)) {
    const Prototype& prototype = body_.prototypes[targets.index];
    return checkCallee(operands, prototype.results, prototype.parameters);
  }
  llvm::SmallVector<FunctionId> callees;
  const Variable* table = targets.is(OperandKind::Symbol) ? variable(targets) : nullptr;
  if (targets.is(OperandKind::CallTargets)) {
    callees.append(body_.callTargets[targets.index].begin(), body_.callTargets[targets.index].end());
  } else if (table != nullptr && table->isArray) {
    for (const AddressInitializer& address : table->addresses) {
      const bool isWhole =
          address.maskedByte >= 0 || table->addresses.size() * address.size == table->initializer.size();
      if (address.base != Base::Function || !isWhole) return error("Call target not recognized");
      callees.emplace_back(address.index);
    }
  }
  if (callees.empty()) return error("Call target list or prototype expected for instruction 'call'");
  const Function& first = module_.functions[callees.front()];
  for (const FunctionId id : callees) {
    const Function& callee = module_.functions[id];
    if (callee.isKernel) return error("Illegal call target, device function expected");
    if (table != nullptr) continue;  // ptxas looks no further into a table.
    if (callee.parameters.size() != first.parameters.size() || callee.results.size() != first.results.size())
      return error("Call has wrong number of parameters");
  }
  checkCallee(operands, first.results, first.parameters);
}

void OperandChecker::checkCallee(std::span<const Operand> operands, const std::vector<Variable>& results,
                                 const std::vector<Variable>& parameters) {
  checkArguments(operands[0], results, true);
  checkArguments(operands[2], parameters, false);
}

void OperandChecker::checkArguments(const Operand& list, const std::vector<Variable>& formals, bool areResults) {
  const std::span<Operand> arguments = elementsOf(list);
  const bool omitsVariadic = arguments.size() + 1 == formals.size() && formals.back().unsized;
  if (arguments.size() != formals.size() && !omitsVariadic) return error("Call has wrong number of parameters");
  for (size_t at = 0; at < arguments.size(); ++at) checkArgument(arguments[at], formals[at], areResults);
}

void OperandChecker::checkArgument(Operand& argument, const Variable& formal, bool isResult) {
  const uint64_t types = registerTypesFor(formal.type, false);
  const bool isScalar = !formal.isArray && formal.vectorSize == 1;
  bool fits = false;
  bool aligned = true;
  if (argument.is(OperandKind::Register)) {
    fits = isScalar && hasType(types, argument.type) && !argument.negated && argument.value == 0;
  } else if (argument.is(OperandKind::Immediate)) {
    fits = isScalar && !isResult && formal.type != Type::Pred && literalFits(argument, formal.type);
    convertLiteral(argument, formal.type);
  } else if (argument.is(OperandKind::Vector)) {
    fits = !formal.isArray && argument.value == formal.vectorSize;
    for (const Operand& element : elementsOf(argument)) {
      fits = fits && element.is(OperandKind::Register) && hasType(types, element.type);
    }
  } else if (const Variable* actual = argument.is(OperandKind::Symbol) ? variable(argument) : nullptr) {
    if (actual->space != Space::Param)
      return error(fmt::format("Call argument '{}' has illegal state space", actual->name));
    if (argument.base != Base::BodyVariable) {
      return error(fmt::format("Formal parameter '{}' declared in .param space cannot be used as argument to call",
                               actual->name));
    }
    fits = argument.value == 0 && (formal.isArray || hasType(types, actual->type)) &&
           actual->isArray == formal.isArray && (actual->size == formal.size || formal.unsized);
    aligned = actual->alignment == formal.alignment;
  } else {
    fits = isResult && argument.is(OperandKind::Sink);
  }
  if (!fits) error(fmt::format("Type of argument does not match formal parameter '{}'", formal.name));
  if (!aligned) error(fmt::format("Alignment of argument does not match formal parameter '{}'", formal.name));
}

}  // namespace ptxng::ptx
