// Writes a relocatable object, in which each function has its own sections and the linker fills in all addresses.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cubin/description.h"
#include "support/rope.h"

namespace ptxng::cubin {

/// A function that the module declares. One without code gets a symbol only if something refers to it.
struct FunctionSymbol {
  std::string name;
  Binding binding = Binding::Global;
  bool isEntry = false;
  std::optional<uint32_t> aliasOf;
  std::string prototype;  ///< The linker matches calls to callees by this text. Empty for a kernel.
};

struct CodeRelocation {
  enum class Target : uint8_t { Variable, Function, JumpTables, AddressSlot, Handle };

  uint32_t offset = 0;
  RelocationType type{};
  Target target{};
  /// Variables count through `ModuleData::variables`, then `FunctionLinks::shared`; slots through the relocations of
  /// bank 4; handles through `ModuleData::handles`, then the kernel's parameters.
  uint32_t index = 0;
  int64_t addend = 0;
};

/// What one function's code refers to. Functions are indices into `ObjectLinks::functions`.
struct FunctionLinks {
  uint32_t function = 0;
  std::vector<CodeRelocation> relocations;
  std::vector<DataVariable> shared;             ///< Those that a kernel's body declares.
  std::vector<uint32_t> listedCallees;          ///< The targets that its indirect calls list.
  std::vector<std::string> indirectPrototypes;  ///< Of its other indirect calls.
};

struct ObjectLinks {
  std::vector<FunctionSymbol> functions;
  std::vector<FunctionLinks> code;  ///< One for each of `ModuleDescription::kernels`.
};

/// The bytes of the file; without `module.relocatable`, of a program that was linked from this one object.
/// Throws CompileError if the module exceeds what the format can hold.
/// The result borrows the code of each function.
Rope writeObject(const ModuleDescription& module, const ObjectLinks& links);

}  // namespace ptxng::cubin
