// Finds, in finished machine code, the faults that the chip would run without complaint.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cubin/reader.h"
#include "target/target.h"

namespace ptxng::check {

enum class Fault : uint8_t {
  Undecodable,
  ControlFlow,
  ControlField,
  ReadAfterWrite,
  WriteAfterRead,
  WriteAfterWrite,
  MissingWait,
  Reuse,
  Alignment,
  RegisterCount,
  DivergentUniformWrite,
  UnseenForm,
};

/// A name for programs to match on, such as `read-after-write`.
std::string_view spelling(Fault fault);

struct Finding {
  std::string function;
  Fault fault{};
  uint32_t address = 0;  ///< Of the instruction that goes wrong, in bytes from the start of its section.
  uint32_t cause = 0;    ///< Of the earlier instruction that it conflicts with; else the same as `address`.
  std::string message;
};

/// Ends the one message whose cause may be an address in the source.
inline constexpr std::string_view kMisalignedConstant = "reads 8 bytes from a misaligned constant";

struct Options {
  /// Adds the rules that our compiler keeps and ptxas does not.
  bool strict = false;
  /// Adds that ptxas must have been seen to emit each form and combination of modifiers.
  bool seenFormsOnly = false;
};

/// One code section. It is entered at 0.
struct Code {
  std::string_view name;
  cubin::Bytes bytes;
  uint32_t registerCount = 0;
  std::span<const cubin::IndirectBranch> indirectBranches = {};
  /// Functions that may be reached through a pointer only.
  std::span<const cubin::InternalFunction> functions = {};
  bool isKernel = true;
};

Code codeOf(const cubin::Kernel& kernel);

/// Throws cubin::FormatError if the file is for an architecture that we have no tables for.
const target::Target& targetOf(const cubin::File& file);

/// The findings come in order of address.
std::vector<Finding> checkCode(const target::Target& target, const Code& code, const Options& options = {});
std::vector<Finding> checkCubin(const cubin::File& file, const Options& options = {});

/// One line: function, address, fault and message.
std::string describe(const Finding& finding);

}  // namespace ptxng::check
