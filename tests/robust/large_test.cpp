// Runs kernels that are large enough to exhaust a budget, and so take the paths that only such kernels take.
#include <fmt/core.h>

#include <algorithm>
#include <catch2/catch.hpp>

#include <llvm/BinaryFormat/ELF.h>
#include <cstring>
#include "common/environment.h"
#include "driver/compile.h"
#include "sim/emulator.h"

namespace ptxng {
namespace {

constexpr uint32_t kLanes = 32;
constexpr std::string_view kLargeHeader = ".version 8.8\n.target sm_90\n.address_size 64\n";

/// `body` makes `sum` from the lane's index `t` and from `two`, and must leave what `expected` gives.
void checkLanes(const std::string& body, llvm::function_ref<uint32_t(uint32_t)> expected) {
  const std::string ptx = fmt::format(
      "{}.visible .entry k(.param .u64 out, .param .u32 n) {{ .reg .b32 t, two, i, x, sum; .reg .b64 a; .reg .pred p;\n"
      "ld.param.u32 two, [n]; mov.u32 t, %tid.x; mov.u32 sum, 0;\n{}"
      "ld.param.u64 a, [out]; mad.wide.u32 a, t, 4, a; st.global.u32 [a], sum; }}",
      kLargeHeader, body);
  std::vector<uint32_t> sums(kLanes);
  for (uint32_t lane = 0; lane < kLanes; ++lane) sums[lane] = expected(lane);
  for (const uint32_t level : {0, 3}) {
    CAPTURE(level);
    const CompileResult result =
        driver::compileModule(ptx, "large.ptx", {.architecture = "sm_90", .optimizationLevel = level, .verify = true});
    REQUIRE(result.log == "");
    const sim::Outcome outcome =
        sim::Program(result.cubin)
            .run(sim::parseLaunch("k grid=(1,1,1) block=(32,1,1) smem=0 args: u32[32] u32:2"), {.modelCycles = false});
    REQUIRE((outcome.fault ? outcome.fault->message : "") == "");
    CHECK(outcome.arguments[0].as<uint32_t>() == sums);
  }
}

std::string declareValues(uint32_t count) {
  std::string text = fmt::format(".reg .b32 v<{}>;\n", count);
  for (uint32_t j = 0; j < count; ++j) text += fmt::format("mad.lo.u32 v{0}, t, {0}, two;\n", j);
  return text;
}

std::vector<uint32_t> initialValues(uint32_t count, uint32_t lane) {
  std::vector<uint32_t> values(count);
  for (uint32_t j = 0; j < count; ++j) values[j] = lane * j + 2;
  return values;
}

std::string sumValues(uint32_t count) {
  std::string text;
  for (uint32_t j = 0; j < count; ++j) text += fmt::format("mad.lo.u32 sum, sum, 31, v{};\n", j);
  return text;
}

uint32_t sumOf(const std::vector<uint32_t>& values) {
  uint32_t sum = 0;
  for (const uint32_t value : values) sum = sum * 31 + value;
  return sum;
}

std::string twice(const std::string& body) {
  return "mov.u32 i, 0; TOP:\n" + body + "add.u32 i, i, 1; setp.lt.u32 p, i, two; @p bra TOP;\n";
}

TEST_CASE("values and predicates that are live across many blocks keep their contents") {
  constexpr uint32_t kCount = 600;
  std::string flags = fmt::format(".reg .pred c<{}>;\n", kCount);
  std::string steps;
  for (uint32_t j = 0; j < kCount; ++j) {
    flags += fmt::format("setp.lt.u32 c{}, t, {};\n", j, j % kLanes);
    steps += fmt::format(
        "@c{0} bra L{0}; mov.u32 x, v{0}; mad.lo.u32 v{0}, v{1}, 3, t; mov.u32 v{1}, x; L{0}: not.pred c{1}, c{1};\n",
        j, (7 * j + 2) % kCount);
  }
  checkLanes(declareValues(kCount) + flags + twice(steps) + sumValues(kCount), [](uint32_t lane) {
    std::vector<uint32_t> values = initialValues(kCount, lane);
    std::vector<bool> skips(kCount);
    for (uint32_t j = 0; j < kCount; ++j) skips[j] = lane < j % kLanes;
    for (uint32_t step = 0; step < 2 * kCount; ++step) {
      const uint32_t j = step % kCount;
      const uint32_t other = (7 * j + 2) % kCount;
      if (!skips[j]) values[other] = std::exchange(values[j], values[other] * 3 + lane);
      skips[other].flip();
    }
    return sumOf(values);
  });
}

TEST_CASE("a loop rotates more spilled values than are packed or ordered") {
  constexpr uint32_t kCount = 1500;
  std::string steps = "mov.u32 x, v0;\n";
  for (uint32_t j = 1; j < kCount; ++j) steps += fmt::format("mov.u32 v{}, v{};\n", j - 1, j);
  steps += fmt::format("mov.u32 v{}, x;\n.pragma \"nounroll\";\n", kCount - 1);
  checkLanes(declareValues(kCount) + twice(steps) + sumValues(kCount), [](uint32_t lane) {
    std::vector<uint32_t> values = initialValues(kCount, lane);
    std::ranges::rotate(values, values.begin() + 2);
    return sumOf(values);
  });
}

TEST_CASE("a value that is handed on through many phis is not taken for uniform") {
  constexpr uint32_t kCount = 50;
  std::string start = fmt::format(".reg .b32 v<{}>; mov.u32 i, 0;\n", kCount + 1);
  std::string steps = "TOP:\n";
  for (uint32_t j = 0; j < kCount; ++j) {
    start += fmt::format("add.u32 v{0}, two, {0};\n", j);
    steps += fmt::format("add.u32 v{}, v{}, 1;\n", j, j + 1);
  }
  checkLanes(
      start + "mov.u32 v50, t;\n" + steps + "add.u32 i, i, two; setp.lt.u32 p, i, 200; @p bra TOP; mov.u32 sum, v0;",
      [](uint32_t lane) { return lane + kCount; });
}

TEST_CASE("a nest of loops whose frontiers are too large gets its phis") {
  constexpr uint32_t kDepth = 400;
  std::string text = "mov.u32 x, t;\n";
  for (uint32_t j = 0; j < kDepth; ++j) text += fmt::format("L{0}: mad.lo.u32 sum, sum, 3, {0};\n", j);
  for (uint32_t j = kDepth; j-- > 0;)
    text += fmt::format("add.u32 x, x, 1; setp.eq.u32 p, x, {}; @p bra L{};\n", 20 + 3 * (kDepth - j), j);
  checkLanes(text, [](uint32_t lane) {
    uint32_t sum = 0;
    const auto enter = [&](uint32_t loop) {
      for (; loop < kDepth; ++loop) sum = sum * 3 + loop;
    };
    enter(0);
    for (uint32_t j = kDepth, x = lane; j-- > 0;) {
      if (++x != 20 + 3 * (kDepth - j)) continue;
      enter(std::exchange(j, uint32_t{kDepth}));
    }
    return sum;
  });
}

TEST_CASE("a switch whose table does not fit the bank finds its cases") {
  std::string text = "T: .branchtargets C0";
  for (uint32_t j = 1; j < 16400; ++j) text += fmt::format(", C{}", j / 100 % 5);
  text += "; mul.lo.u32 x, t, 529; brx.idx x, T;\n";
  for (uint32_t j = 0; j < 5; ++j) text += fmt::format("C{0}: add.u32 sum, t, {0}; bra END;\n", j);
  checkLanes(text + "END:\n", [](uint32_t lane) { return lane + lane * 529 / 100 % 5; });
}

TEST_CASE("a cubin whose sections all claim the whole file is refused") {
  std::string bytes = test::readFile(test::sourcePath("tests/golden/saxpy.cubin"));
  llvm::ELF::Elf64_Ehdr header;
  std::memcpy(&header, bytes.data(), sizeof(header));
  const llvm::ELF::Elf64_Shdr greedy = {.sh_type = llvm::ELF::SHT_PROGBITS, .sh_size = bytes.size()};
  for (size_t index = 4; index < header.e_shnum; ++index)
    std::memcpy(&bytes[header.e_shoff + index * sizeof(greedy)], &greedy, sizeof(greedy));
  CHECK_THROWS_WITH(cubin::File(bytes), "the sections overlap");
}

TEST_CASE("a cubin may have more sections than 16 bits can number") {
  constexpr uint32_t kKernels = 22000;
  std::string ptx = std::string(kLargeHeader) + ".global .u32 last = 7;\n";
  for (uint32_t j = 0; j < kKernels; ++j) ptx += fmt::format(".visible .entry k{}() {{ ret; }}\n", j);
  const CompileResult result =
      driver::compileModule(ptx, "many.ptx", {.architecture = "sm_90", .optimizationLevel = 0});
  const cubin::File file(result.cubin);
  CHECK(file.sections().size() > 3 * kKernels);
  CHECK(file.sections()[4].name == ".symtab_shndx");
  CHECK(file.kernels().size() == kKernels);
  CHECK(std::ranges::all_of(file.symbols(), [](const cubin::Symbol& symbol) {
    return !symbol.name.starts_with(".nv.constant0.") ||
           (symbol.section != nullptr && symbol.section->name == symbol.name);
  }));
  CHECK(file.findSymbol("last")->section->name == ".nv.global.init");
}

}  // namespace
}  // namespace ptxng
