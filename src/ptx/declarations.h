// Declarations of variables and parameters, which look alike in a module, a body and a prototype.
#pragma once

#include <llvm/ADT/STLFunctionalExtras.h>

#include <optional>
#include <vector>

#include "ptx/forms.h"

namespace ptxng::ptx {

/// What a name in an initialiser stands for; Base::None if it is unknown.
struct InitializerSymbol {
  Base base = Base::None;
  uint32_t index = 0;
  Space space = Space::Generic;
};

enum class ParametersOf : uint8_t { Kernel, Function, Prototype };

class DeclarationParser {
 public:
  using Resolve = llvm::function_ref<InitializerSymbol(std::string_view)>;
  /// Takes a variable and, for `name<N>`, N.
  using Declare = llvm::function_ref<void(Variable&&, std::optional<uint32_t>)>;

  DeclarationParser(Scanner& in, const Module& module) : in_(in), module_(module) {}

  /// Reads `.space .type a, b[2] = {...};`.
  void parseVariables(Linkage linkage, Resolve resolve, Declare declare);
  /// Reads `(.param .u32 a, ...)`, or nothing if no parenthesis follows.
  std::vector<Variable> parseParameters(ParametersOf owner, bool areResults = false);
  /// Reads `.noreturn` and the `.abi_preserve` directives of a device function or a prototype.
  void parseCallingDirectives(Function& function);
  /// Reads the `(...)` after `.attribute`. A function has no `managed`.
  void parseAttributes(bool* managed, bool& unified);

 private:
  void require(std::string_view feature, Gate gate) { ptx::require(in_, module_, feature, gate); }
  Variable parseHead();
  void parseConstantBank();
  void checkType(const Variable& variable);
  void checkParameter(const Variable& parameter, ParametersOf owner, bool isResult);
  uint32_t parseAlignment();
  void parsePointerAttributes(Variable& parameter, bool ofKernel);
  void parseDimensions(Variable& variable);
  void checkStorage(const Variable& variable);
  void parseInitializer(Variable& variable, Resolve resolve);
  void parseOpaqueInitializer(Variable& variable);
  uint64_t parseAggregate(Variable& variable, size_t level, Resolve resolve);
  void parseElement(Variable& variable, Resolve resolve);
  AddressInitializer parseAddress(Resolve resolve);
  bool atMask() const;

  Scanner& in_;
  const Module& module_;
  /// Of the variable being read: array extents, then the vector size if it is one. An open extent is 0.
  std::vector<uint64_t> extents_;
  uint32_t bank_ = 0;
};

}  // namespace ptxng::ptx
