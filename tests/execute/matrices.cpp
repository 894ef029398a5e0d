#include "execute/matrices.h"

#include <fmt/core.h>
#include <llvm/ADT/APFloat.h>
#include <llvm/ADT/StringSwitch.h>

#include <algorithm>
#include <cmath>

namespace ptxng::test {

MatrixType::MatrixType(std::string name)
    : name(std::move(name)),
      bits(this->name[0] == 'e' ? 8 : std::stoi(this->name.substr(this->name.find_first_of("123468")))) {}

uint64_t MatrixType::encode(double value) const {
  using llvm::APFloat;
  if (!isFloat()) return static_cast<uint64_t>(static_cast<int64_t>(value)) & ((uint64_t{1} << bits) - 1);
  const auto* semantics = llvm::StringSwitch<const llvm::fltSemantics*>(name)
                              .Case("e4m3", &APFloat::Float8E4M3FN())
                              .Case("e5m2", &APFloat::Float8E5M2())
                              .Case("e3m2", &APFloat::Float6E3M2FN())
                              .Case("e2m3", &APFloat::Float6E2M3FN())
                              .Case("e2m1", &APFloat::Float4E2M1FN())
                              .Case("f16", &APFloat::IEEEhalf())
                              .Case("bf16", &APFloat::BFloat())
                              .Case("f64", &APFloat::IEEEdouble())
                              .Default(&APFloat::IEEEsingle());
  APFloat number(value);
  bool inexact = false;
  number.convert(*semantics, APFloat::rmNearestTiesToEven, &inexact);
  // In a byte, four bits lie in the middle.
  return number.bitcastToAPInt().getZExtValue() << (name == "e2m1" && bits == 8 ? 2 : 0);
}

double MatrixType::draw(std::mt19937& random) const {
  if (isFloat()) return (static_cast<int>(random() % 9) - 4) / 2.0;
  const double range = std::ldexp(1, static_cast<int>(bits));
  // Sums start near either end, where they wrap or saturate.
  const double offset = bits == 32 ? static_cast<uint32_t>(random() % 512 - 256) : random() % (1U << bits);
  return name[0] == 's' ? offset - range / 2 : offset;
}

uint64_t MatrixType::drawRough(std::mt19937& random) const {
  if (!isFloat()) return encode(draw(random));
  return encode(std::ldexp(static_cast<int32_t>(random()) / 0x1.1p30, -static_cast<int>(random() % 8)));
}

HostMatrix::HostMatrix(uint32_t rows, uint32_t columns, const MatrixType& type, std::mt19937& random)
    : rows(rows), columns(columns), values(size_t{rows} * columns) {
  for (double& value : values) value = type.draw(random);
}

HostMatrix hostProduct(const std::string& instruction, const HostMatrix& a, const HostMatrix& b, HostMatrix c) {
  const bool differences = instruction.find(".xor") != std::string::npos;
  const bool saturates = instruction.find(".satfinite") != std::string::npos;
  for (uint32_t row = 0; row < c.rows; ++row) {
    for (uint32_t column = 0; column < c.columns; ++column) {
      double& sum = c.at(row, column);
      for (uint32_t k = 0; k < a.columns; ++k) {
        sum += differences ? std::abs(a.at(row, k) - b.at(k, column)) : a.at(row, k) * b.at(k, column);
      }
      if (saturates) sum = std::clamp(sum, -0x1p31, 0x1p31 - 1);
    }
  }
  return c;
}

void putElement(std::vector<uint32_t>& words, size_t index, uint32_t bits, uint64_t value) {
  const size_t first = index * bits;
  if (bits == 64) words.at(first / 32 + 1) = static_cast<uint32_t>(value >> 32);
  const uint32_t mask = (bits >= 32 ? ~0U : (1U << bits) - 1) << first % 32;
  uint32_t& word = words.at(first / 32);
  word = (word & ~mask) | static_cast<uint32_t>(value << first % 32);
}

std::string registerList(char name, uint32_t count) {
  std::string list;
  for (uint32_t index = 0; index < count; ++index) list += fmt::format("{}%{}{}", index == 0 ? "{" : ", ", name, index);
  return list + "}";
}

std::string transferRegisters(bool store, char name, uint32_t count, uint32_t bits) {
  std::string text =
      fmt::format("ld.param.u64 %at, [{}];\nmad.wide.u32 %at, %lane, {}, %at;\n", name, 4 * kFragmentWords);
  for (uint32_t index = 0; index < count; ++index) {
    const std::string reg = fmt::format("%{}{}", name, index);
    const std::string place = fmt::format("[%at+{}]", index * bits / 8);
    text += fmt::format("{}.global.b{} {}, {};\n", store ? "st" : "ld", bits, store ? place : reg, store ? reg : place);
  }
  return text;
}

std::string matrixKernel(size_t number, const std::string& body, bool wide) {
  return fmt::format(
      R"(.visible .entry k{}(.param .u64 a, .param .u64 b, .param .u64 c, .param .u64 d, .param .u64 e){} {{
.reg .b{} %a<8>, %b<8>, %c<8>, %d<8>;
.reg .b32 %e<4>, %lane, %word;
.reg .b64 %at, %to;
.reg .pred %p;
mov.u32 %lane, %tid.x;
{}ret;
}}
)",
      number, wide ? " .maxnreg 96" : "", wide ? 64 : 32, body);
}

}  // namespace ptxng::test
