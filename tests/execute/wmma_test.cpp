// wmma from memory to memory. Its fragments are compared with those of ptxas, since the manual leaves them open.
#include <fmt/core.h>

#include <array>
#include <catch2/catch.hpp>
#include <functional>

#include "common/environment.h"
#include "execute/harness.h"
#include "execute/matrices.h"

namespace ptxng::test {
namespace {

constexpr uint32_t kMatrixWords = 512;

struct WmmaCase {
  uint32_t m;
  uint32_t n;
  uint32_t k;
  std::array<std::string, 3> types;  ///< Of the factors, of C and of D.
  std::string option;
  uint32_t variant = 0;

  MatrixType type(char matrix) const { return MatrixType(types.at(std::max(matrix - 'b', 0))); }
  uint32_t rows(char matrix) const { return matrix == 'b' ? k : m; }
  uint32_t columns(char matrix) const { return matrix == 'a' ? k : n; }
  bool byRows(char matrix) const {
    return type(matrix).bits < 8 ? matrix == 'a' : (variant % 2 == 0) == (matrix == 'a' || matrix == 'd');
  }
  const char* layout(char matrix) const { return byRows(matrix) ? "row" : "col"; }
  /// Each matrix in turn has no stride, a constant one, or one from a register.
  uint32_t strideKind(char matrix) const { return (variant + matrix) % 3; }
  uint32_t stride(char matrix) const {
    return (byRows(matrix) ? columns(matrix) : rows(matrix)) + (strideKind(matrix) == 0 ? 0 : 256 / type(matrix).bits);
  }
  std::string space(char matrix) const { return std::array{".shared", ".global", ""}.at((variant / 2 + matrix) % 3); }
  uint32_t registerBits() const { return types[0] == "f64" ? 64 : 32; }
  uint32_t registers(char matrix) const {
    return matrix < 'c' && types[0] == "f16" ? 8
                                             : rows(matrix) * columns(matrix) * type(matrix).bits / 32 / registerBits();
  }
  std::string shape() const { return fmt::format("m{}n{}k{}", m, n, k); }
  std::string text() const {
    const bool bits = types[0] == "b1";
    return fmt::format("wmma.mma{}.sync.aligned.{}.{}.{}.{}{}.{}{}", bits ? option : "", layout('a'), layout('b'),
                       shape(), types[2], types[0] == "f16" ? "" : fmt::format(".{0}.{0}", types[0]), types[1],
                       bits ? "" : option);
  }
};

std::vector<WmmaCase> wmmaCases() {
  std::vector<WmmaCase> cases;
  const auto add = [&](WmmaCase test) {
    test.variant = cases.size();
    cases.push_back(std::move(test));
  };
  for (const auto& [m, n] : {std::pair(16U, 16U), {8U, 32U}, {32U, 8U}}) {
    add({m, n, 16, {"f16", "f16", "f16"}});
    add({m, n, 16, {"f16", "f32", "f32"}});
    add({m, n, 16, {"f16", m < n ? "f16" : "f32", m < n ? "f32" : "f16"}});
    add({m, n, 16, {"bf16", "f32", "f32"}});
    add({m, n, 16, {"s8", "s32", "s32"}, ".satfinite"});
    add({m, n, 16, {"u8", "s32", "s32"}});
    add({16, 16, 8, {"tf32", "f32", "f32"}});
  }
  add({8, 8, 4, {"f64", "f64", "f64"}});
  add({8, 8, 4, {"f64", "f64", "f64"}, ".rz"});
  add({8, 8, 32, {"s4", "s32", "s32"}, ".satfinite"});
  add({8, 8, 32, {"u4", "s32", "s32"}});
  add({8, 8, 128, {"b1", "s32", "s32"}, ".xor.popc"});
  add({8, 8, 128, {"b1", "s32", "s32"}, ".and.popc"});
  return cases;
}

/// Copies between the buffer at `%at` and shared memory.
std::string copySharedMatrix(char matrix) {
  const bool out = matrix == 'd';
  return fmt::format(R"(bar.sync 0;
shl.b32 %e0, %lane, 4;
copy_{0}:
cvt.u64.u32 %to, %e0;
add.u64 %to, %to, %at;
mov.u32 %word, staged;
add.u32 %word, %word, %e0;
ld.{1}.v2.b64 {{%x, %y}}, [{2}];
st.{3}.v2.b64 [{4}], {{%x, %y}};
add.u32 %e0, %e0, 512;
setp.lt.u32 %p, %e0, {5};
@%p bra copy_{0};
bar.sync 0;
)",
                     matrix, out ? "shared" : "global", out ? "%word" : "%to", out ? "global" : "shared",
                     out ? "%to" : "%word", 4 * kMatrixWords);
}

std::string wmmaKernel(size_t number, const WmmaCase& test) {
  std::string body = fmt::format(".shared .align 32 .b32 staged[{}];\n.reg .b64 %x, %y;\n", kMatrixWords);
  const auto fragment = [&](char matrix) { return registerList(matrix, test.registers(matrix)); };
  for (const char matrix : {'a', 'b', 'c', 'd'}) {
    const bool shared = test.space(matrix) == ".shared";
    const std::string place = shared ? "[staged]" : "[%at]";
    const std::string form = fmt::format("{}.sync.aligned.{}.{}{}.{}", matrix, test.layout(matrix), test.shape(),
                                         test.space(matrix), test.type(matrix).name);
    const std::array<std::string, 3> strides = {"", fmt::format(", {}", test.stride(matrix)), ", %e1"};
    const std::string& stride = strides.at(test.strideKind(matrix));
    body += fmt::format("ld.param.u64 %to, [e];\nld.global.u32 %e1, [%to+{}];\nld.param.u64 %at, [{}];\n",
                        4 * (matrix - 'a'), matrix);
    if (matrix == 'd') {
      body += fmt::format("{} {}, {}, {}, {};\nwmma.store.{} {}, {}{};\n{}", test.text(), fragment('d'), fragment('a'),
                          fragment('b'), fragment('c'), form, place, fragment('d'), stride,
                          shared ? copySharedMatrix(matrix) : "");
      continue;
    }
    body += fmt::format("{}wmma.load.{} {}, {}{};\n", shared ? copySharedMatrix(matrix) : "", form, fragment(matrix),
                        place, stride);
    // The fragment replaces the matrix.
    body += "bar.sync 0;\n" + transferRegisters(true, matrix, test.registers(matrix), test.registerBits());
  }
  return matrixKernel(number, body, test.registerBits() == 64);
}

/// Calls `visit` with each element's row, column and index in memory.
void forEachStored(const WmmaCase& test, char matrix, const std::function<void(uint32_t, uint32_t, size_t)>& visit) {
  const size_t stride = test.stride(matrix);
  const bool byRows = test.byRows(matrix);
  for (uint32_t row = 0; row < test.rows(matrix); ++row) {
    for (uint32_t column = 0; column < test.columns(matrix); ++column) {
      visit(row, column, byRows ? row * stride + column : column * stride + row);
    }
  }
}

void checkWmma(const Compiled& module, size_t number, const WmmaCase& test) {
  INFO(test.text() << " in k" << number);
  std::mt19937 random(number);
  std::vector<HostMatrix> matrices;
  for (const char matrix : {'a', 'b', 'c'}) {
    matrices.emplace_back(test.rows(matrix), test.columns(matrix), test.type(matrix), random);
  }
  matrices.push_back(hostProduct(test.text(), matrices[0], matrices[1], matrices[2]));
  const auto store = [&](char matrix, bool rough, std::vector<uint32_t> words = std::vector<uint32_t>(kMatrixWords)) {
    const MatrixType type = test.type(matrix);
    forEachStored(test, matrix, [&](uint32_t row, uint32_t column, size_t index) {
      putElement(words, index, type.bits,
                 rough ? type.drawRough(random) : type.encode(matrices[matrix - 'a'].at(row, column)));
    });
    return words;
  };
  const auto launch = [&](bool rough) {
    const std::vector<uint32_t> strides = {test.stride('a'), test.stride('b'), test.stride('c'), test.stride('d')};
    return sim::Launch{.kernel = fmt::format("k{}", number),
                       .block = {32},
                       .arguments = {buffer(store('a', rough)), buffer(store('b', rough)), buffer(store('c', rough)),
                                     zeros<uint32_t>(kMatrixWords), buffer(strides)}};
  };
  // A D that goes through shared memory lands on the A that was there.
  const std::vector<uint32_t> expected =
      test.space('d') == ".shared" ? store('d', false, store('a', false)) : store('d', false);
  for (const Run& run : module.run(launch(false))) {
    INFO(run.compiler);
    CHECK(run.buffer<uint32_t>(3) == expected);
  }
  module.checkSameAsPtxas(launch(true));
}

TEST_CASE("wmma loads, multiplies and stores matrices, with the fragments of ptxas", "[matrix]") {
  const std::vector<WmmaCase> cases = wmmaCases();
  std::string ptx;
  for (size_t number = 0; number < cases.size(); ++number) ptx += wmmaKernel(number, cases[number]);
  const Compiled module(ptx);
  for (size_t number = 0; number < cases.size(); ++number) checkWmma(module, number, cases[number]);
}

}  // namespace
}  // namespace ptxng::test
