// Compiles PTX with NVIDIA's ptxas and with ours, and runs each cubin on the emulator.
//
// PTXNG_COMPILERS picks among ptxas-O0, ptxas-O3, ours-O0, ours-O3 and ours-r24 by a comma-separated list of
// prefixes, such as `ptxas` or `ptxas-O3,ours-O0`. PTXNG_KEEP names a folder that receives each module and cubin,
// and the launch lines that ran without a fault.
// With PTXNG_LINKED set, each module is compiled with -c and linked.
// PTXNG_ARCH names another architecture than sm_90. Kernels that use what it lacks are left out.
#pragma once

#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "sim/emulator.h"

namespace ptxng::test {

/// The first lines of a module. `Compiled` adds them to text that has no `.version`.
inline constexpr std::string_view kPtxHeader = ".version 8.8\n.target sm_90\n.address_size 64\n";

template <typename T>
constexpr sim::ElementType elementTypeOf() {
  using enum sim::ElementType;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? F32 : F64;
  if (std::is_signed_v<T>) return sizeof(T) == 1 ? I8 : sizeof(T) == 2 ? I16 : sizeof(T) == 4 ? I32 : I64;
  return sizeof(T) == 1 ? U8 : sizeof(T) == 2 ? U16 : sizeof(T) == 4 ? U32 : U64;
}

template <typename T>
sim::Argument buffer(const std::vector<T>& values) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(values.data());
  return {true, elementTypeOf<T>(), {bytes, bytes + values.size() * sizeof(T)}};
}

template <typename T>
sim::Argument zeros(size_t count) {
  return buffer(std::vector<T>(count));
}

template <typename T>
sim::Argument scalar(T value) {
  sim::Argument argument = buffer(std::vector<T>{value});
  argument.isBuffer = false;
  return argument;
}

/// What one compiler's cubin left behind.
struct Run {
  std::string compiler;
  sim::Outcome outcome;

  template <typename T>
  std::vector<T> buffer(size_t argument) const {
    return outcome.arguments.at(argument).as<T>();
  }
};

struct CompileOptions {
  bool fmad = false;
  bool oursOnly = false;  ///< For input on which ptxas is known to be wrong.
  std::vector<std::string> flags;
  bool linked = false;       ///< With `-c`, and then through nvlink.
  std::string_view without;  ///< One compiler that is known to be wrong, such as `ptxas-O0`.
  /// The SMs that the module is for, if not all. Without PTXNG_ARCH the first one runs it, as an `a` target.
  std::vector<uint32_t> only;
  uint32_t tightLimit = 24;  ///< The registers of `ours-r24`.
};

/// One module from each compiler. A refusal, or a finding of `cubin-check --strict` in ours, fails the test.
///
///     const Compiled module(ptx);
///     for (const Run& run : module.run({.kernel = "k", .block = {32}, .arguments = {zeros<uint32_t>(32)}})) {
///       INFO(run.compiler);
///       CHECK(run.buffer<uint32_t>(0) == expected);
///     }
class Compiled {
 public:
  explicit Compiled(std::string_view ptx, const CompileOptions& options = {});

  /// A fault fails the test, and its run is left out.
  std::vector<Run> run(const sim::Launch& launch, const sim::RunOptions& options = {}) const;
  /// For tests that expect a fault.
  std::vector<Run> runAllowingFaults(const sim::Launch& launch, const sim::RunOptions& options = {}) const;
  /// Checks that each of our cubins leaves the same bits as ptxas's at the same level.
  void checkSameAsPtxas(const sim::Launch& launch, const sim::RunOptions& options = {}) const;

 private:
  struct Cubin {
    std::string compiler;
    sim::Program program;
  };
  std::vector<Cubin> cubins_;
  std::string stem_;
  std::vector<std::string> leftOut_;
};

}  // namespace ptxng::test
