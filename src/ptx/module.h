// A PTX module: its header and declarations. Function bodies are only located here; body.h reads them.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ptx/vocabulary.h"
#include "support/diagnostics.h"
#include "support/id.h"

namespace ptxng::ptx {

using FunctionId = Id<struct FunctionTag>;
using VariableId = Id<struct VariableTag>;

enum class Linkage : uint8_t { Internal, Visible, Extern, Weak, Common };

/// What an index refers to.
enum class Base : uint8_t {
  None,            ///< Nothing: an absolute address.
  Register,        ///< Body::registers
  ModuleVariable,  ///< Module::variables
  BodyVariable,    ///< Body::variables
  Parameter,       ///< Function::parameters
  Result,          ///< Function::results
  Function,        ///< Module::functions
};

/// An address in an initialiser. The bytes that it covers are zero in Variable::initializer.
struct AddressInitializer {
  uint64_t offset = 0;  ///< Within the initialised variable.
  int64_t addend = 0;
  uint32_t index = 0;
  Base base = Base::None;  ///< ModuleVariable, BodyVariable or Function.
  uint8_t size = 8;        ///< Of the element, in bytes.
  int8_t maskedByte = -1;  ///< With `0xff00(x)`, 1: only that byte of the address is stored. Without a mask, -1.
  bool generic = false;    ///< `generic(x)`
};

/// A variable, a parameter or a result.
struct Variable {
  std::string_view name;
  uint32_t line = 0;
  Space space = Space::Global;
  Type type = Type::None;
  Linkage linkage = Linkage::Internal;
  uint8_t vectorSize = 1;
  bool isArray = false;
  bool unsized = false;    ///< Declared with `[]` and no initialiser; its size is 0.
  bool wasExtern = false;  ///< An `.extern` declaration came before this definition.
  bool managed = false;
  bool unified = false;
  bool isPointer = false;               ///< A kernel parameter with `.ptr`.
  Space pointeeSpace = Space::Generic;  ///< With `.ptr`.
  uint32_t pointeeAlignment = 0;        ///< With `.ptr`; 0 if not written.
  uint32_t alignment = 1;               ///< As written, or else the natural one.
  uint64_t size = 0;                    ///< In bytes.
  uint32_t samplerModes = ~0U;  ///< `addr_mode_0` to `addr_mode_2` and `filter_mode`, a byte each; all ones if not set.
  std::optional<bool> forcesUnnormalized;
  bool initialized = false;
  std::vector<uint8_t> initializer;  ///< May be shorter than `size`; the rest is zero.
  std::vector<AddressInitializer> addresses;
};

/// Three extents. All are 0 if the directive is absent; otherwise those not written are 1.
using Extents = std::array<uint32_t, 3>;

/// A kernel or a device function. All declarations of one name share one entry, which describes the definition.
struct Function {
  std::string_view name;
  uint32_t line = 0;
  Linkage linkage = Linkage::Internal;
  bool isKernel = false;
  bool defined = false;          ///< It has a body.
  bool declaresStatics = false;  ///< The body declares `.global` or `.const` variables.
  bool mayUseGradients = false;  ///< False only if the body has no `tex.grad`.
  bool mayQueryHandles = false;  ///< False only if it has neither `txq` nor `suq`.
  bool noReturn = false;
  bool unified = false;
  bool explicitCluster = false;
  bool blocksAreClusters = false;
  FunctionId aliasOf;                ///< Valid if `.alias` makes this name stand for another function.
  std::vector<Variable> parameters;  ///< In Space::Param or Space::Reg.
  std::vector<Variable> results;
  Extents maxntid{};
  Extents reqntid{};
  Extents reqnctapercluster{};
  uint32_t minnctapersm = 0;  ///< 0 if absent, as are the next two.
  uint32_t maxnreg = 0;
  uint32_t maxclusterrank = 0;
  std::vector<std::string_view> pragmas;  ///< Those between the parameters and the body, without quotes.
  std::string_view bodyText;              ///< From `{` to `}`.
  uint32_t bodyLine = 0;
  uint32_t endLine = 0;                              ///< Of the closing brace, or of the `.alias`.
  std::array<std::optional<uint32_t>, 2> preserved;  ///< `.abi_preserve` and `.abi_preserve_control`.
};

/// `.file`
struct SourceFile {
  uint32_t index = 0;
  std::string name;
  uint64_t timestamp = 0;
  uint64_t size = 0;
};

/// A value in a `.section` that names a label, variable, function or section: `symbol - minus + addend`.
struct SectionReference {
  uint64_t offset = 0;
  uint8_t size = 0;
  std::string_view symbol;
  std::string_view minus;  ///< Empty unless the value is a difference of labels.
  int64_t addend = 0;
};

struct SectionLabel {
  std::string_view name;
  uint64_t offset = 0;
};

/// All `.section` blocks of one name, joined.
struct Section {
  std::string_view name;  ///< With its dot: `.debug_info`.
  std::vector<uint8_t> bytes;
  std::vector<SectionReference> references;
  std::vector<SectionLabel> labels;
};

/// `#line`: from physical line `from` on, messages name `file` and count from `line`.
struct LineMarker {
  uint32_t from = 0;
  uint32_t line = 0;
  std::string_view file;
};

struct SourcePosition {
  std::string_view file;
  uint32_t line = 0;
};

class ModuleNames;

/// Names are views into the input text, which must outlive the module.
struct Module {
  std::string fileName;
  std::string_view text;
  uint32_t version = 0;   ///< 78 for `.version 7.8`.
  uint32_t targetSm = 0;  ///< 90 for `.target sm_90a`.
  char targetSuffix = 0;  ///< 'a', 'f' or 0.
  std::string_view targetName;
  uint32_t targetLine = 0;
  bool debug = false;  ///< `.target ..., debug`
  bool independentTextures = false;
  bool withoutAbi = false;      ///< It has what the ABI rules out: several results, or thread state.
  bool hasThreadState = false;  ///< It declares `.reg` or `.local` variables outside functions.
  uint32_t addressSize = 64;    ///< 64 also if the directive is absent.
  IdMap<VariableId, Variable> variables;
  IdMap<FunctionId, Function> functions;
  std::vector<SourceFile> files;
  std::vector<Section> sections;
  std::vector<std::string_view> pragmas;
  std::vector<LineMarker> lineMarkers;
  Diagnostics whenCompiled;  ///< What a run that only checks does not report.
  std::shared_ptr<const ModuleNames> names;

  /// Where a message about a physical line should point, after `#line` markers.
  SourcePosition position(uint32_t physicalLine) const;
  /// The function of that name, or an invalid id.
  FunctionId findFunction(std::string_view name) const;
  VariableId findVariable(std::string_view name) const;
};

/// Reads everything but the function bodies. After a fatal message the module is incomplete, and no body may be parsed;
/// after mere errors the bodies may be, to collect theirs.
Module parseModule(std::string_view text, std::string_view fileName, Diagnostics& diagnostics);

}  // namespace ptxng::ptx
