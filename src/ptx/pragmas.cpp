#include "ptx/pragmas.h"

#include <fmt/format.h>
#include <llvm/ADT/StringRef.h>

#include <algorithm>

#include "ptx/forms.h"

namespace ptxng::ptx {
namespace {

constexpr uint8_t placeBit(PragmaPlace place) { return 1U << static_cast<uint8_t>(place); }
constexpr uint8_t kInBodies = placeBit(PragmaPlace::KernelBody) | placeBit(PragmaPlace::FunctionBody);
constexpr uint8_t kAnywhere = 0xff;

struct KnownPragma {
  std::string_view name;
  bool takesNumber;
  uint8_t places;
  Gate gate{};
};

/// The last three are not in the manual.
constexpr KnownPragma kKnownPragmas[] = {
    {"nounroll", false, kAnywhere},
    {"used_bytes_mask", true, kInBodies, {83, 50}},
    {"enable_smem_spilling", false, placeBit(PragmaPlace::KernelBody), {87, 75}},
    {"frequency", true, kInBodies, {90}},
    {"abi_param_reg", true, placeBit(PragmaPlace::Module) | placeBit(PragmaPlace::FunctionBody)},
    {"call_abi_param_reg", true, kInBodies},
    {"local_maxnreg", true, kInBodies},
};

void checkPragma(Scanner& in, const Module& module, PragmaPlace place, std::string_view text,
                 Diagnostics& whenCompiled) {
  std::string_view argument = text;
  const auto* known = std::ranges::find(kKnownPragmas, takeUntil(argument, ' '), &KnownPragma::name);
  if (known == std::end(kKnownPragmas) || (!known->takesNumber && !argument.empty())) {
    if (place == PragmaPlace::Module)
      return whenCompiled.report(Severity::Error, in.line(), fmt::format("Pragma '{}' not supported", text));
    return whenCompiled.report(Severity::Warning, 0, fmt::format("Pragma '{}' unsupported", text));
  }
  require(in, module, known->name, known->gate);
  uint64_t number = 0;
  if ((known->places & placeBit(place)) == 0) {
    in.error(fmt::format("Pragma '{}' {}", text,
                         place == PragmaPlace::FunctionBody ? "cannot be specified for device functions"
                         : place == PragmaPlace::KernelBody ? "cannot be specified for kernels"
                                                            : "is allowed only within function scope"));
  } else if (known->takesNumber && argument.empty()) {
    in.error(fmt::format("Argument(s) to pragma '{}' cannot be empty", text));
  } else if (known->takesNumber && known->gate.version != 0 &&
             llvm::StringRef(argument).trim().getAsInteger(0, number)) {
    in.error(fmt::format("Invalid value '{}' specified for .pragma '{}'", argument, text));
  }
}

}  // namespace

void parsePragmas(Scanner& in, const Module& module, PragmaPlace place, std::vector<std::string_view>& pragmas,
                  Diagnostics& whenCompiled) {
  require(in, module, ".pragma directive", {20});
  do {
    checkPragma(in, module, place, pragmas.emplace_back(in.quoted()), whenCompiled);
  } while (in.accept(','));
  in.expect(';');
}

}  // namespace ptxng::ptx
