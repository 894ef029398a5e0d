// Checks PTX operations against values computed on the host, many to a module.
//
//     checkRows({{"add.s32 %0, %1, %2;", Ty::B32, {Ty::B32, Ty::B32}, [](In x) { return x[0] + x[1]; }}});
//
// PTXNG_ROWS keeps only the rows whose PTX contains its text.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "execute/harness.h"

namespace ptxng::test {

/// A type picks an operand's register and its test values. `Count` is a .b32 register with values mostly below 70.
/// The half types live in .b16 and .b32 registers.
enum class Ty : uint8_t { Pred, B16, B32, B64, Count, F16, BF16, F16x2, BF16x2, F32, F64 };

/// The bits of a row's inputs, zero-extended.
using Inputs = std::array<uint64_t, 4>;
using In = const Inputs&;

/// Whether `got` will do where the host function gave `want`.
using Accept = std::function<bool(uint64_t got, uint64_t want, In inputs)>;

struct Row {
  /// Statements in a scope of their own, which may declare registers and labels. `%0` is the result; `%1` to `%4` are
  /// the inputs, which must not be written.
  std::string ptx;
  Ty result = Ty::B32;
  std::vector<Ty> inputs;
  /// The result's bits. Those above its width are ignored.
  std::function<uint64_t(In)> host;
  /// Without one, the bits must be equal.
  Accept accept;
  /// Inputs for which this is false are run but not judged.
  std::function<bool(In)> defined;
  /// Tried besides the edge cases and the seeded values.
  std::vector<Inputs> cases;
  /// Bit i: also try input i as an immediate. If all are set, also try all at once, which a compiler folds.
  uint8_t immediates = 0;
  /// Also try the inputs as kernel parameters, which reach the uniform datapath.
  bool uniform = false;
  /// Inputs for which ptxas's own code is known to be wrong. Only ours is judged on them.
  std::function<bool(In)> ptxasIsWrong;
};

inline constexpr uint8_t kAllImmediates = 0xf;

struct TableOptions {
  CompileOptions compile;
  /// Each cubin runs once in each mode.
  std::vector<sim::MufuMode> mufu = {sim::MufuMode::Nearest};
  /// Seeded input tuples per row, besides the combinations of edge cases.
  uint32_t randomCases = 256;
  /// Also demand that our cubins give the same bits as ptxas's at the same level, for register inputs.
  bool sameAsPtxas = false;
};

/// Compiles all rows as one module with each compiler, and reports the first wrong value of each row and compiler.
void checkRows(const std::vector<Row>& rows, const TableOptions& options = {});

/// Accepts floats of `type` at most `ulps` apart, lane by lane; any NaN matches any other. With 0, signs of zero count.
Accept withinUlps(Ty type, uint64_t ulps);
inline Accept anyNaN(Ty type) { return withinUlps(type, 0); }

inline float f32(uint64_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits)); }
inline double f64(uint64_t bits) { return std::bit_cast<double>(bits); }
inline uint64_t bitsOf(float value) { return std::bit_cast<uint32_t>(value); }
inline uint64_t bitsOf(double value) { return std::bit_cast<uint64_t>(value); }

}  // namespace ptxng::test
