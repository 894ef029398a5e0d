// Writes table rows once for integer types of any width and signedness.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "execute/table.h"

namespace ptxng::test {

/// Holds any value of any integer type, and sums of them.
using Exact = __int128_t;

struct IntegerType {
  uint32_t bits;
  bool isSigned;
  Ty ty = bits == 16 ? Ty::B16 : bits == 64 ? Ty::B64 : Ty::B32;

  constexpr uint64_t truncate(Exact value) const { return static_cast<uint64_t>(value & ((Exact{1} << bits) - 1)); }
  /// The number that the low bits of `value` stand for.
  constexpr Exact operator()(uint64_t value) const {
    return Exact{truncate(value)} - (isSigned && (value >> (bits - 1) & 1) != 0 ? Exact{1} << bits : 0);
  }
  constexpr uint64_t highProduct(uint64_t a, uint64_t b) const {
    return truncate(
        static_cast<Exact>(static_cast<__uint128_t>((*this)(a)) * static_cast<__uint128_t>((*this)(b)) >> bits));
  }
  std::string name() const { return (isSigned ? 's' : 'u') + std::to_string(bits); }
};

inline constexpr IntegerType kU16 = {16, false}, kS16 = {16, true}, kU32 = {32, false}, kS32 = {32, true},
                             kU64 = {64, false}, kS64 = {64, true};
inline constexpr std::array kIntegerTypes = {kU16, kS16, kU32, kS32, kU64, kS64};

/// In a row's PTX, `$T` stands for the type and `$B` for the untyped bits of its width. Each row is also tried with
/// immediates and with uniform inputs.
class RowList {
 public:
  Row& add(const IntegerType& type, std::string_view ptx, Ty result, std::vector<Ty> inputs,
           std::function<uint64_t(In)> host) {
    std::string text(ptx);
    for (size_t at = 0; (at = text.find('$', at)) != std::string::npos;) {
      text.replace(at, 2, text[at + 1] == 'T' ? type.name() : 'b' + std::to_string(type.bits));
    }
    return rows_.emplace_back(Row{.ptx = text,
                                  .result = result,
                                  .inputs = std::move(inputs),
                                  .host = std::move(host),
                                  .immediates = kAllImmediates,
                                  .uniform = true});
  }
  /// For a result and inputs that all have the type.
  Row& add(const IntegerType& type, std::string_view ptx, size_t inputs, std::function<uint64_t(In)> host) {
    return add(type, ptx, type.ty, std::vector<Ty>(inputs, type.ty), std::move(host));
  }
  void check() const { checkRows(rows_, {.randomCases = 128}); }

 private:
  std::vector<Row> rows_;
};

}  // namespace ptxng::test
