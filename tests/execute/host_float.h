// Floating point on the host, in any format and rounding, as the PTX manual defines it.
#pragma once

#include <llvm/ADT/APFloat.h>

#include <array>
#include <string>
#include <vector>

#include "execute/table.h"

namespace ptxng::test {

struct HostRounding {
  std::string name;
  llvm::RoundingMode mode;
};
std::array<HostRounding, 4> hostRoundings();
inline constexpr llvm::RoundingMode kNearest = llvm::RoundingMode::NearestTiesToEven;

/// A scalar format, or a pair of halves.
struct HostFormat {
  std::string name;
  Ty type;
  const llvm::fltSemantics* semantics;
  uint32_t lanes = 1;

  uint32_t laneBits() const { return llvm::APFloat::getSizeInBits(*semantics); }
  uint64_t signBit() const { return uint64_t{1} << (laneBits() - 1); }
  /// Of the lowest lane. `flush` turns a subnormal into zero.
  llvm::APFloat decode(uint64_t bits, bool flush = false) const;
  double value(uint64_t bits, bool flush = false) const;
  uint64_t encode(llvm::APFloat number, llvm::RoundingMode mode = kNearest) const;
  uint64_t encode(double number) const { return encode(llvm::APFloat(number)); }
  /// Applies `.ftz`, `.sat` and `.relu`, where `modifiers` has them, to a result.
  uint64_t finish(uint64_t bits, std::string_view modifiers) const;

  /// `operation.NAME %0, %1, ...` with `host` for each lane. Any NaN matches any other.
  Row row(const std::string& operation, size_t inputs, const std::function<uint64_t(In)>& host) const;
};

/// "f16", "bf16", "f16x2", "bf16x2", "f32" or "f64".
HostFormat hostFormat(const std::string& name);

inline bool mentions(std::string_view text, std::string_view word) { return text.find(word) != std::string_view::npos; }

/// `operation` is add, sub, mul, div, fma or mad, with its modifiers.
Row arithmeticRow(const HostFormat& format, const std::string& operation, llvm::RoundingMode mode = kNearest);
/// `operation` is min or max, with its modifiers.
Row minMaxRow(const HostFormat& format, const std::string& operation);
/// `operation` is neg or abs, with its modifiers.
Row signRow(const HostFormat& format, const std::string& operation);

std::vector<std::string> floatRelations();
bool relationHolds(std::string_view relation, double a, double b);

}  // namespace ptxng::test
