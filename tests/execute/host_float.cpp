#include "execute/host_float.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace ptxng::test {

using llvm::APFloat;

std::array<HostRounding, 4> hostRoundings() {
  using enum llvm::RoundingMode;
  return {{{".rn", NearestTiesToEven}, {".rz", TowardZero}, {".rm", TowardNegative}, {".rp", TowardPositive}}};
}

HostFormat hostFormat(const std::string& name) {
  if (name == "f32") return {name, Ty::F32, &APFloat::IEEEsingle()};
  if (name == "f64") return {name, Ty::F64, &APFloat::IEEEdouble()};
  const uint32_t lanes = name.ends_with("x2") ? 2 : 1;
  if (name.starts_with("bf")) return {name, lanes == 2 ? Ty::BF16x2 : Ty::BF16, &APFloat::BFloat(), lanes};
  return {name, lanes == 2 ? Ty::F16x2 : Ty::F16, &APFloat::IEEEhalf(), lanes};
}

APFloat HostFormat::decode(uint64_t bits, bool flush) const {
  const APFloat number(*semantics, llvm::APInt(64, bits).trunc(laneBits()));
  return flush && number.isDenormal() ? APFloat::getZero(*semantics, number.isNegative()) : number;
}

double HostFormat::value(uint64_t bits, bool flush) const { return decode(bits, flush).convertToDouble(); }

uint64_t HostFormat::encode(APFloat number, llvm::RoundingMode mode) const {
  bool inexact = false;
  number.convert(*semantics, mode, &inexact);
  return number.bitcastToAPInt().getZExtValue();
}

uint64_t HostFormat::finish(uint64_t bits, std::string_view modifiers) const {
  const double number = value(bits, mentions(modifiers, ".ftz"));
  if (mentions(modifiers, ".sat") && !mentions(modifiers, ".satfinite"))
    return encode(number > 0 ? std::min(number, 1.0) : 0.0);
  if (std::isnan(number)) return bits;
  return mentions(modifiers, ".relu") && number <= 0 ? 0 : encode(number);
}

Row HostFormat::row(const std::string& operation, size_t inputs, const std::function<uint64_t(In)>& host) const {
  std::string ptx = fmt::format("{}.{} %0", operation, name);
  for (size_t input = 1; input <= inputs; ++input) ptx += fmt::format(", %{}", input);
  const auto byLanes = [host](In x) {
    return host({x[0] & 0xffff, x[1] & 0xffff, x[2] & 0xffff}) | host({x[0] >> 16, x[1] >> 16, x[2] >> 16}) << 16;
  };
  return {ptx + ";", type, std::vector(inputs, type), lanes == 2 ? byLanes : host, anyNaN(type)};
}

Row arithmeticRow(const HostFormat& format, const std::string& operation, llvm::RoundingMode mode) {
  const bool fused = operation.starts_with("fma") || operation.starts_with("mad");
  const bool flush = mentions(operation, ".ftz");
  return format.row(operation, fused ? 3 : 2, [=](In x) {
    APFloat a = format.decode(x[0], flush);
    const APFloat b = format.decode(x[1], flush);
    if (fused) a.fusedMultiplyAdd(b, format.decode(x[2], flush), mode);
    if (operation.starts_with("add")) a.add(b, mode);
    if (operation.starts_with("sub")) a.subtract(b, mode);
    if (operation.starts_with("mul")) a.multiply(b, mode);
    if (operation.starts_with("div")) {
      // `div.ftz` flushes before it rounds.
      const double quotient = a.convertToDouble() / b.convertToDouble();
      if (flush && std::abs(quotient) < 0x1p-126) return format.encode(std::copysign(0.0, quotient));
      a.divide(b, mode);
    }
    return format.finish(format.encode(a), operation);
  });
}

Row minMaxRow(const HostFormat& format, const std::string& operation) {
  return format.row(operation, 2, [=](In x) {
    const uint64_t ignored = mentions(operation, ".abs") ? format.signBit() : 0;
    const APFloat a = format.decode(x[0] & ~ignored, mentions(operation, ".ftz"));
    const APFloat b = format.decode(x[1] & ~ignored, mentions(operation, ".ftz"));
    APFloat result = operation.starts_with("min") ? llvm::minimum(a, b) : llvm::maximum(a, b);
    if (result.isNaN() && !mentions(operation, ".NaN")) result = a.isNaN() ? b : a;
    return format.encode(result) | ((x[0] ^ x[1]) & ignored);
  });
}

Row signRow(const HostFormat& format, const std::string& operation) {
  return format.row(operation, 1, [=](In x) {
    return format.finish(operation.starts_with("neg") ? x[0] ^ format.signBit() : x[0] & ~format.signBit(), operation);
  });
}

std::vector<std::string> floatRelations() {
  return {"eq", "ne", "lt", "le", "gt", "ge", "equ", "neu", "ltu", "leu", "gtu", "geu", "num", "nan"};
}

bool relationHolds(std::string_view relation, double a, double b) {
  if (std::isunordered(a, b)) return relation == "nan" || relation.ends_with("u");
  if (relation == "num" || relation == "nan") return relation == "num";
  if (relation.starts_with("ne")) return a != b;
  return a == b ? mentions(relation, "e") : relation.starts_with(a < b ? "l" : "g");
}

}  // namespace ptxng::test
