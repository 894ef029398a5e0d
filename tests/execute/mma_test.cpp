// mma, mma.sp, ldmatrix, stmatrix and movmatrix, against whole matrices in the PTX manual's fragment layouts.
#include <fmt/core.h>

#include <array>
#include <catch2/catch.hpp>
#include <cmath>
#include <functional>
#include <numeric>

#include "execute/harness.h"
#include "execute/matrices.h"

namespace ptxng::test {
namespace {

using Words = std::vector<uint32_t>;

struct MmaCase {
  uint32_t m;
  uint32_t k;
  std::array<std::string, 4> types;  ///< Of D, A, B and C.
  std::string option;
  int selector = -1;  ///< Sparse unless negative.
  std::string layouts = "row.col";
  uint32_t scales = 0;                       ///< For each row of A and each column of B.
  std::array<uint32_t, 4> scaleSelectors{};  ///< The byte and the thread, for A and then for B.

  MatrixType type(char matrix) const {
    MatrixType result(types.at(matrix == 'd' ? 0 : matrix - 'a' + 1));
    if (scales > 1 && matrix < 'c') result.bits = 4;
    return result;
  }
  bool sparse() const { return selector >= 0; }
  bool inQuadPairs() const { return k == 4 && types[1] == "f16"; }
  /// A lane's elements.
  uint32_t size(char matrix) const {
    const uint32_t whole = matrix == 'a' ? m * k / (sparse() ? 2 : 1) : matrix == 'b' ? k * 8 : m * 8;
    return whole / (inQuadPairs() ? 8 : 32);
  }
  uint32_t registerBits() const { return types[0] == "f64" ? 64 : 32; }
  uint32_t registers(char matrix) const { return size(matrix) * type(matrix).bits / registerBits(); }
  std::string text() const {
    return fmt::format("mma{}.sync.aligned.m{}n8k{}.{}.{}.{}.{}.{}{}",
                       !sparse()           ? ""
                       : selector % 2 == 0 ? ".sp::ordered_metadata"
                                           : ".sp",
                       m, k, layouts, types[0], types[1], types[2], types[3], option);
  }
};

std::vector<MmaCase> mmaCases() {
  std::vector<MmaCase> cases;
  const auto add = [&](const std::string& sum, const std::string& a, const std::string& b, uint32_t m, uint32_t k,
                       const std::string& option = "",
                       int selector = -1) { cases.push_back({m, k, {sum, a, b, sum}, option, selector}); };
  for (const auto& [sum, factor] : {std::pair("f16", "f16"), {"f32", "f16"}, {"f32", "bf16"}, {"f32", "tf32"}}) {
    const uint32_t k = 128 / MatrixType(factor).bits;
    add(sum, factor, factor, 16, k);
    add(sum, factor, factor, 16, 2 * k);
    add(sum, factor, factor, 16, 2 * k, "", static_cast<int>(cases.size() / 4));
    add(sum, factor, factor, 16, 4 * k, "", static_cast<int>(cases.size() / 4 % 2));
  }
  add("s32", "s4", "u4", 16, 64, "", 0);
  add("f64", "f64", "f64", 8, 4);
  add("f64", "f64", "f64", 16, 4, ".rz");
  add("f64", "f64", "f64", 16, 8, ".rp");
  add("f64", "f64", "f64", 16, 16, ".rn");
  for (const uint32_t bits : {8, 4}) {
    const std::string s = fmt::format("s{}", bits);
    const std::string u = fmt::format("u{}", bits);
    add("s32", s, u, 8, 128 / bits, ".satfinite");
    add("s32", u, s, 16, 128 / bits);
    add("s32", s, s, 16, 256 / bits, ".satfinite");
    add("s32", u, u, 16, 256 / bits, "", 1);
    add("s32", s, u, 16, 512 / bits, ".satfinite", 0);
  }
  for (const char* operation : {".and.popc", ".xor.popc"}) {
    for (const auto& [m, k] : {std::pair(8, 128), {16, 128}, {16, 256}}) add("s32", "b1", "b1", m, k, operation);
  }
  for (const char* sum : {"f16", "f32"}) {
    add(sum, "e4m3", "e5m2", 16, 16);
    add(sum, "e5m2", "e4m3", 16, 32);
  }
  add("f32", "e4m3", "e5m2", 16, 64, "", 0);
  cases.push_back({8, 4, {"f16", "f16", "f16", "f16"}, "", -1, "col.col"});
  cases.push_back({8, 4, {"f32", "f16", "f16", "f16"}, "", -1, "row.row"});
  cases.push_back({8, 4, {"f32", "f16", "f16", "f32"}, "", -1, "col.row"});
  return cases;
}

/// The row and column of a lane's element; of a sparse A, as if the zeros were squeezed out.
std::pair<uint32_t, uint32_t> placeInMatrix(const MmaCase& test, char matrix, uint32_t lane, uint32_t i) {
  const uint32_t group = lane / 4;
  const uint32_t thread = lane % 4;
  if (test.inQuadPairs()) {
    const uint32_t high = lane / 16 * 4;
    if (matrix == 'a')
      return test.layouts.starts_with("row") ? std::pair(thread + high, i) : std::pair(i + high, thread);
    if (matrix == 'b') return test.layouts.ends_with("row") ? std::pair(thread, i + high) : std::pair(i, thread + high);
    if (test.type(matrix).bits == 16) return {thread + high, i};
    return {(lane & 1) + (i & 2) + high, (i & 4) + (lane & 2) + (i & 1)};
  }
  if (matrix >= 'c') return {group + i / 2 * 8, thread * 2 + i % 2};
  const uint32_t packed = test.registerBits() / test.type(matrix).bits;
  const uint32_t reg = i / packed;
  const uint32_t along = thread * packed + i % packed;
  if (matrix == 'b') return {reg * 4 * packed + along, group};
  return {group + reg % 2 * 8, reg / 2 * 4 * packed + along};
}

/// Calls `element` with the number of the product, the row and the column.
Words fragmentsOf(const MmaCase& test, char matrix,
                  const std::function<uint64_t(size_t, uint32_t, uint32_t)>& element) {
  const uint32_t bits = test.type(matrix).bits;
  Words words(32 * kFragmentWords);
  for (uint32_t lane = 0; lane < 32; ++lane) {
    for (uint32_t i = 0; i < test.size(matrix); ++i) {
      const auto [row, column] = placeInMatrix(test, matrix, lane, i);
      putElement(words, lane * kFragmentWords * 32 / bits + i, bits,
                 element(test.inQuadPairs() ? lane / 4 % 4 : 0, row, column));
    }
  }
  return words;
}

/// Spreads each row of `packed` over twice the columns, and says where in `metadata`.
HostMatrix spreadSparse(const MmaCase& test, const HostMatrix& packed, Words& metadata, std::mt19937& random) {
  const uint32_t bits = test.type('a').bits;
  HostMatrix whole = packed;
  whole.columns *= 2;
  whole.values.assign(2 * packed.values.size(), 0);
  const uint32_t width = bits == 32 ? 2 : bits == 4 ? 8 : 4;
  const uint32_t chunks = test.k / width;
  for (uint32_t row = 0; row < 16; ++row) {
    for (uint32_t chunk = 0; chunk < chunks; ++chunk) {
      constexpr std::array<uint32_t, 6> kCodes = {0b0100, 0b1110, 0b1000, 0b1001, 0b1100, 0b1101};
      const uint32_t code = kCodes.at(random() % (bits == 32 ? 2 : 6));
      for (uint32_t kept = 0; kept < width / 2; ++kept) {
        const uint32_t index = code >> (kept * 4 / width * 2) & 3;
        const uint32_t column = index * width / 4 + (bits == 4 ? kept % 2 : 0);
        whole.at(row, chunk * width + column) = packed.at(row, chunk * width / 2 + kept);
      }
      const uint32_t thread = test.selector * chunks / 4 + (bits > 8 ? chunk / 4 : chunk / 8 * 2 + row / 8);
      const uint32_t nibble = bits > 8 ? row / 8 * 4 + chunk % 4 : chunk % 8;
      putElement(metadata, (row % 8 * 4 + thread) * kFragmentWords * 8 + nibble, 4, code);
    }
  }
  return whole;
}

/// Multiplies the blocks of A or of B by scales, which it puts into word 1 or 2 of `extras`.
HostMatrix applyScales(const MmaCase& test, bool ofA, HostMatrix matrix, Words& extras, std::mt19937& random) {
  const uint32_t byte = test.scaleSelectors.at(ofA ? 0 : 2);
  const uint32_t thread = test.scaleSelectors.at(ofA ? 1 : 3);
  for (uint32_t line = 0; line < (ofA ? 16 : 8); ++line) {
    const uint32_t lane = line % 8 * 4 + (ofA ? 2 * thread + line / 8 : thread);
    for (uint32_t block = 0; block < test.scales; ++block) {
      const int power = static_cast<int>(random() % 4) - 1;
      const double scale = std::ldexp(test.scales == 4 ? 1.5 : 1, power);
      putElement(extras, (lane * kFragmentWords + (ofA ? 1 : 2)) * 4 + byte + block, 8,
                 test.scales == 4 ? MatrixType("e4m3").encode(scale) : 127 + power);
      for (uint32_t k = block * test.k / test.scales; k < (block + 1) * test.k / test.scales; ++k)
        (ofA ? matrix.at(line, k) : matrix.at(k, line)) *= scale;
    }
  }
  return matrix;
}

std::string mmaKernel(size_t number, const MmaCase& test) {
  std::string body = transferRegisters(false, 'e', 3, 32);
  std::string operands = registerList('d', test.registers('d'));
  for (const char matrix : {'a', 'b', 'c'}) {
    body += transferRegisters(false, matrix, test.registers(matrix), test.registerBits());
    operands += ", " + registerList(matrix, test.registers(matrix));
  }
  if (test.sparse()) operands += fmt::format(", %e0, {}", test.selector);
  if (test.scales != 0) {
    const auto [byteOfA, threadOfA, byteOfB, threadOfB] = test.scaleSelectors;
    // Where it is 3, the last selector is not known until the kernel runs.
    body += fmt::format(
        ".reg .b16 thread;\nmov.u32 %word, %nctaid.x;\nadd.u32 %word, %word, 2;\ncvt.u16.u32 thread, %word;\n");
    operands += fmt::format(", %e1, {{{}, {}}}, %e2, {{{}, {}}}", byteOfA, threadOfA, byteOfB,
                            threadOfB == 3 ? "thread" : std::to_string(threadOfB));
  }
  body += fmt::format("{} {};\n", test.text(), operands);
  body += transferRegisters(true, 'd', test.registers('d'), test.registerBits());
  return matrixKernel(number, body, test.registerBits() == 64);
}

sim::Launch matrixLaunch(size_t number, const Words& a, const Words& b, const Words& c, const Words& e) {
  return {.kernel = fmt::format("k{}", number),
          .block = {32},
          .arguments = {buffer(a), buffer(b), buffer(c), zeros<uint32_t>(32 * kFragmentWords), buffer(e)}};
}

void checkProduct(const Compiled& module, size_t number, const MmaCase& test) {
  INFO(test.text());
  std::mt19937 random(number);
  Words metadata(32 * kFragmentWords, 0x44444444);
  std::array<std::vector<HostMatrix>, 4> matrices;
  auto& [a, b, c, d] = matrices;
  for (int product = 0; product < (test.inQuadPairs() ? 4 : 1); ++product) {
    a.emplace_back(test.m, test.sparse() ? test.k / 2 : test.k, test.type('a'), random);
    b.emplace_back(test.k, 8, test.type('b'), random);
    c.emplace_back(test.m, 8, test.type('c'), random);
    HostMatrix whole = test.sparse() ? spreadSparse(test, a.back(), metadata, random) : a.back();
    whole = applyScales(test, true, whole, metadata, random);
    d.push_back(hostProduct(test.text(), whole, applyScales(test, false, b.back(), metadata, random), c.back()));
  }
  const auto exact = [&](char matrix) {
    return fragmentsOf(test, matrix, [&, type = test.type(matrix)](size_t product, uint32_t row, uint32_t column) {
      return type.encode(matrices.at(matrix - 'a')[product].at(row, column));
    });
  };
  const Words expected = exact('d');
  for (const Run& run : module.run(matrixLaunch(number, exact('a'), exact('b'), exact('c'), metadata))) {
    INFO(run.compiler);
    CHECK(run.buffer<uint32_t>(3) == expected);
  }
  if (!test.type('d').isFloat()) return;
  const auto rough = [&](char matrix) {
    return fragmentsOf(test, matrix,
                       [&, type = test.type(matrix)](size_t, uint32_t, uint32_t) { return type.drawRough(random); });
  };
  module.checkSameAsPtxas(matrixLaunch(number, rough('a'), rough('b'), rough('c'), metadata));
}

void checkProducts(const std::vector<MmaCase>& cases, const CompileOptions& options = {}) {
  std::string ptx;
  for (size_t number = 0; number < cases.size(); ++number) ptx += mmaKernel(number, cases[number]);
  const Compiled module(ptx, options);
  for (size_t number = 0; number < cases.size(); ++number) checkProduct(module, number, cases[number]);
}

TEST_CASE("mma and mma.sp multiply whole matrices, and round as ptxas's code does", "[matrix]") {
  checkProducts(mmaCases());
}

TEST_CASE("mma multiplies small floats, with and without scales", "[matrix][blackwell]") {
  std::vector<MmaCase> cases;
  for (const int selector : {-1, 0}) {
    const uint32_t k = selector < 0 ? 32 : 64;
    cases.push_back({16, k, {"f32", "e2m1", "e3m2", "f32"}, ".kind::f8f6f4", selector});
    cases.push_back({16, k, {"f16", "e2m3", "e4m3", "f16"}, ".kind::f8f6f4", selector});
    const auto scaled = [&](const char* a, const char* b, uint32_t scales, std::array<uint32_t, 4> selectors) {
      const std::string option = fmt::format(".{}.kind::{}.block_scale.scale_vec::{}X", scales == 4 ? "ue4m3" : "ue8m0",
                                             scales == 1 ? "mxf8f6f4" : "mxf4nvf4", scales);
      cases.push_back(
          {16, scales == 1 ? k : 2 * k, {"f32", a, b, "f32"}, option, selector, "row.col", scales, selectors});
    };
    scaled("e4m3", "e2m1", 1, {});
    scaled("e3m2", "e5m2", 1, {3, 1, 1, 2});
    scaled("e2m1", "e2m1", 2, {2, 0, 2, 3});
    scaled("e2m1", "e2m1", 4, {0, 1, 0, 1});
  }
  checkProducts(cases, {.only = {120, 121}});
}

TEST_CASE("ldmatrix and stmatrix move tiles of bytes, and widen narrower elements", "[matrix][blackwell]") {
  struct Move {
    std::string form;
    uint32_t registers;
    uint32_t bits = 8;
  };
  const std::vector<Move> moves = {{"m16n16.x1.trans.b8", 2},          {"m16n16.x2.trans.b8x16.b6x16_p32", 4, 6},
                                   {"m8n16.x1.b8x16.b6x16_p32", 1, 6}, {"m8n16.x4.b8x16.b4x16_p64", 4, 4},
                                   {"m16n8.x1.trans.b8", 1},           {"m16n8.x4.trans.b8", 4}};
  std::string ptx;
  for (size_t number = 0; number < moves.size(); ++number) {
    const Move& move = moves[number];
    const std::string instruction =
        move.form.starts_with("m16n8")
            ? fmt::format("stmatrix.sync.aligned.shared.{} [%e0], {};\nbar.sync 0;\nld.shared.v4.b32 {}, [%e0]",
                          move.form, registerList('a', move.registers), registerList('a', 4))
            : fmt::format("ldmatrix.sync.aligned.shared.{} {}, [%e0]", move.form, registerList('a', move.registers));
    ptx += matrixKernel(number,
                        ".shared .align 16 .b8 rows[512];\n" + transferRegisters(false, 'a', 4, 32) +
                            fmt::format("mov.u32 %word, rows;\nmad.lo.u32 %e0, %lane, 16, %word;\n"
                                        "st.shared.v4.b32 [%e0], {};\nbar.sync 0;\n{};\n",
                                        registerList('a', 4), instruction) +
                            transferRegisters(true, 'a', 4, 32),
                        false);
  }
  const Compiled module(ptx, {.only = {100, 103, 110, 120, 121}});
  std::mt19937 random(1);
  Words input(32 * kFragmentWords);
  std::ranges::generate(input, std::ref(random));
  const auto element = [&](uint32_t lane, uint32_t index, uint32_t bits) {
    const size_t word = lane * kFragmentWords + index * bits / 32;
    return (uint64_t{input[word + 1]} << 32 | input[word]) >> index * bits % 32 & ((1U << bits) - 1);
  };
  for (size_t number = 0; number < moves.size(); ++number) {
    const Move& move = moves[number];
    Words expected = input;
    const auto put = [&](uint32_t lane, uint32_t index, uint64_t value) {
      putElement(expected, lane * kFragmentWords * 4 + index, 8, value);
    };
    // Lane `row` has the address of a row of 16 elements.
    for (uint32_t row = 0; row < 8 * move.registers; ++row) {
      for (uint32_t column = 0; column < 16; ++column) {
        if (move.form.starts_with("m16n8")) {
          put(row, column, element(column % 8 * 4 + row % 8 / 2, row / 8 * 4 + column / 8 * 2 + row % 2, 8));
        } else if (move.form.starts_with("m8")) {
          put(row % 8 * 4 + column / 4, row / 8 * 4 + column % 4, element(row, column, move.bits));
        } else {
          put(column % 8 * 4 + row % 16 / 4, row / 16 * 8 + column / 8 * 4 + row % 4, element(row, column, move.bits));
        }
      }
    }
    for (const Run& run : module.run(matrixLaunch(number, input, {0}, {0}, {0}))) {
      INFO(run.compiler << ": " << move.form);
      CHECK((run.buffer<uint32_t>(0) == expected));
    }
  }
}

TEST_CASE("ldmatrix, stmatrix and movmatrix move tiles, also after the warp has split", "[matrix]") {
  // Lane i has the row in a's slot i. The rows are then named in reverse, from a branch that only looks divergent.
  const auto kernel = [](size_t number, const std::string& instruction) {
    const std::string row = registerList('a', 4);
    return matrixKernel(
        number,
        ".shared .align 16 .b8 rows[512];\n" + transferRegisters(false, 'a', 4, 32) +
            fmt::format(R"(mov.u32 %word, rows;
mad.lo.u32 %e0, %lane, 16, %word;
st.shared.v4.b32 [%e0], {0};
bar.sync 0;
mad.lo.s32 %e1, %lane, -16, %word;
add.u32 %e1, %e1, 480;
cvt.u64.u32 %to, %e1;
cvta.shared.u64 %to, %to;
mov.b64 {{%d0, %d1}}, 0;
mov.b64 {{%d2, %d3}}, 0;
setp.lt.u32 %p, %a0, 65536;
@%p bra skip;
{1};
skip:
bar.sync 0;
{2}
)",
                        row, instruction,
                        instruction.starts_with("st") ? "ld.shared.v4.b32 {%d0, %d1, %d2, %d3}, [%e0];" : "") +
            transferRegisters(true, 'd', 4, 32),
        false);
  };
  std::vector<std::vector<uint16_t>> expected;
  std::vector<uint16_t> input(64 * kFragmentWords);
  std::iota(input.begin(), input.end(), 1);
  const auto slot = [](uint32_t lane, uint32_t half) { return lane * 2 * kFragmentWords + half; };
  std::string ptx;
  for (const bool store : {false, true}) {
    for (const auto& [count, transposed] : {std::pair(1U, true), {2U, false}, {4U, true}, {4U, false}}) {
      const std::string place = count == 2 ? "[%to+16]" : "[%e1+16]";
      const std::string tiles = registerList(store ? 'a' : 'd', count);
      ptx += kernel(expected.size(), fmt::format("{}matrix.sync.aligned.m8n8.x{}{}{}.b16 {}, {}", store ? "st" : "ld",
                                                 count, transposed ? ".trans" : "", count == 2 ? "" : ".shared",
                                                 store ? place : tiles, store ? tiles : place));
      std::vector<uint16_t>& result = expected.emplace_back(input.size());
      for (uint32_t at = 0; store && at < 256; ++at) result[slot(at / 8, at % 8)] = input[slot(at / 8, at % 8)];
      for (uint32_t at = 0; at < 64 * count; ++at) {
        const uint32_t tile = at / 64;
        const auto [row, column] = transposed ? std::pair(at % 8, at / 8 % 8) : std::pair(at / 8 % 8, at % 8);
        const size_t inMemory = slot(31 - at / 8, at % 8);
        const size_t inRegisters = slot(row * 4 + column / 2, tile * 2 + column % 2);
        result[store ? inMemory : inRegisters] = input[store ? inRegisters : inMemory];
      }
    }
  }
  ptx += kernel(expected.size(), "movmatrix.sync.aligned.m8n8.trans.b16 %d0, %a0");
  std::vector<uint16_t>& moved = expected.emplace_back(input.size());
  for (uint32_t at = 0; at < 64; ++at) moved[slot(at / 2, at % 2)] = input[slot(at % 8 * 4 + at / 16, at / 8 % 2)];

  const Compiled module(ptx);
  for (size_t number = 0; number < expected.size(); ++number) {
    sim::Launch launch = matrixLaunch(number, {}, {0}, {0}, {0});
    launch.arguments[0] = buffer(input);
    for (const Run& run : module.run(launch)) {
      INFO(run.compiler << ": " << launch.kernel);
      CHECK(run.buffer<uint16_t>(3) == expected[number]);
    }
  }
  // With a first word below 65536, one lane goes round the instruction.
  input[1] = 0;
  sim::Launch launch = matrixLaunch(expected.size() - 1, {}, {0}, {0}, {0});
  launch.arguments[0] = buffer(input);
  for (const Run& run : module.runAllowingFaults(launch)) {
    INFO(run.compiler);
    CHECK(run.outcome.fault.has_value());
  }
}

}  // namespace
}  // namespace ptxng::test
