// Links our objects with each other and with ptxas's, and runs what nvlink makes of them.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <catch2/catch.hpp>
#include <string>
#include <vector>

#include "common/environment.h"
#include "cubin/reader.h"
#include "execute/harness.h"

namespace ptxng::test {
namespace {

using Words = std::vector<std::string>;

constexpr uint32_t kThreads = 64;
constexpr const char* kHopper = "-arch=sm_90";

bool haveToolkit() { return haveNvidiaTool("ptxas") && haveNvidiaTool("nvlink") && haveNvidiaTool("cuobjdump"); }

void requireSilence(const Words& command) {
  const ProgramResult result = runProgram(command);
  CAPTURE(command, result.err, result.out.substr(0, 2000));
  REQUIRE(result.status == 0);
  CHECK(result.err.empty());
}

/// `compiler` is a program and its options. Returns the object's path.
std::string compileObject(Words compiler, const std::string& source, const std::string& arch = kHopper) {
  static int count = 0;
  std::string object = scratchPath(fmt::format("object{}.o", count++));
  compiler.insert(compiler.end(), {arch, "-c", source, "-o", object});
  requireSilence(compiler);
  return object;
}

ProgramResult link(const std::string& first, const std::string& second, const std::string& arch = kHopper) {
  return runProgram({"nvlink", arch, first, second, "-o", scratchPath("linked.cubin")});
}

std::vector<uint32_t> expectedWords() {
  constexpr std::array<uint32_t, 4> kGains = {2, 3, 5, 7};
  constexpr std::array<uint32_t, 3> kPicked = {1000, 2, 30};
  constexpr uint32_t kBias = 11;
  std::vector<uint32_t> words;
  for (uint32_t t = 0; t < kThreads; ++t) {
    const uint32_t scaled = t * kGains.at(t % 4) + kBias;
    const uint32_t n = t & 6;
    const bool even = t % 2 == 0;
    words.insert(words.end(), {scaled, t ^ 1, t + kPicked.at(t % 3), 2 * (t + 2000) + 20});
    words.insert(words.end(), {n * (n + 1) / 2, 5 * (t + 600), even ? scaled : 2 * t, even ? kGains[3] : 6});
    words.insert(words.end(), {t + 300, t + 400, kGains[1], kBias, 77, 1000, kGains[2], 100 + kThreads});
  }
  return words;
}

void checkProgram(const std::string& first, const std::string& second, const std::string& arch = kHopper) {
  const ProgramResult linked = link(first, second, arch);
  INFO(linked.err);
  REQUIRE(linked.status == 0);
  const std::string path = scratchPath("linked.cubin");
  requireSilence({programPath("cubin-check"), path});
  const sim::Program program(readFile(path));
  for (const bool fixedSchedule : {true, false}) {
    sim::RunOptions options;
    options.fixedSchedule = fixedSchedule;
    const sim::Outcome outcome = program.run({.kernel = "program",
                                              .block = {kThreads},
                                              .dynamicSharedBytes = 4 * kThreads,
                                              .arguments = {zeros<uint32_t>(size_t{16} * kThreads)}},
                                             options);
    REQUIRE((outcome.fault ? outcome.fault->message : "") == "");
    CHECK(outcome.arguments[0].as<uint32_t>() == expectedWords());
  }
}

TEST_CASE("Objects of both compilers link and run in every mix") {
  if (!haveToolkit()) return;
  const std::string ours = programPath("ptxas-ng");
  const std::vector<Words> compilers = {
      {"ptxas"}, {ours, "-O0"}, {ours, "-O3", "--verify-each"}, {ours, "-func-maxrregcount=24"}};
  Words mains;
  Words libraries;
  for (const Words& compiler : compilers) {
    mains.push_back(compileObject(compiler, sourcePath("tests/link/main.ptx")));
    libraries.push_back(compileObject(compiler, sourcePath("tests/link/library.ptx")));
    if (compiler.front() != ours) continue;
    for (const std::string& object : {mains.back(), libraries.back()}) {
      requireSilence({programPath("cubin-check"), "--strict", object});
      if (compiler[1] == "-O3") requireSilence({"cuobjdump", "-elf", "-sass", "-res-usage", object});
    }
  }
  for (size_t m = 0; m < compilers.size(); ++m) {
    for (size_t l = 0; l < compilers.size(); ++l) {
      CAPTURE(compilers[m], compilers[l]);
      // The order decides whose constants and jump tables move.
      const bool mainFirst = (m + l) % 2 == 0;
      checkProgram(mainFirst ? mains[m] : libraries[l], mainFirst ? libraries[l] : mains[m]);
    }
  }
}

TEST_CASE("Objects of both compilers link and run on every architecture") {
  if (!haveToolkit()) return;
  const auto forTuring = [](const std::string& name) {
    std::string text = readFile(sourcePath("tests/link/" + name));
    writeFile(scratchPath(name), text.replace(text.find("sm_90"), 5, "sm_75"));
    return scratchPath(name);
  };
  const std::string main = forTuring("main.ptx");
  const std::string library = forTuring("library.ptx");
  const Words ours = {programPath("ptxas-ng")};
  for (const std::string name : {"75", "80", "86", "87", "88", "89", "100", "103a", "110", "120f", "121"}) {
    const std::string arch = "-arch=sm_" + name;
    CAPTURE(arch);
    const std::string ourMain = compileObject(ours, main, arch);
    const std::string ourLibrary = compileObject(ours, library, arch);
    checkProgram(ourMain, ourLibrary, arch);
    checkProgram(ourMain, compileObject({"ptxas"}, library, arch), arch);
    checkProgram(ourLibrary, compileObject({"ptxas"}, main, arch), arch);
  }
}

std::string ourObject(const std::string& text, const Words& options = {}) {
  const std::string source = scratchPath("source.ptx");
  writeFile(source, fmt::format("{}{}", kPtxHeader, text));
  Words compiler = {programPath("ptxas-ng")};
  compiler.insert(compiler.end(), options.begin(), options.end());
  return compileObject(compiler, source);
}

TEST_CASE("The linker finds the mistakes between our objects") {
  if (!haveToolkit()) return;
  const std::string caller = ourObject(".extern .func f(.param .b32 x);\n.visible .entry k() { call f, (1); }");
  CHECK(link(caller, ourObject(".visible .func f(.param .b32 x) { ret; }")).status == 0);
  CHECK_THAT(link(caller, ourObject(".func f(.param .b32 x) { ret; }")).err, Catch::Contains("Undefined reference"));
  CHECK_THAT(link(caller, ourObject(".visible .func f(.param .b64 x) { ret; }")).err, Catch::Contains("Prototype"));
}

TEST_CASE("A device function's register limit is its own option, else that of kernels") {
  constexpr int kLiveValues = 80;
  std::string text = ".visible .func f(.reg .b64 p) {\n.reg .b32 %r<100>;\n";
  for (int i = 0; i < kLiveValues; ++i) text += fmt::format("ld.volatile.u32 %r{}, [p];\n", i);
  for (int i = 0; i < kLiveValues; ++i) text += fmt::format("st.volatile.u32 [p], %r{};\n", i);
  const auto registers = [&](const Words& options) {
    return cubin::File::load(ourObject(text + "}", options)).kernels().at(0).registerCount;
  };
  CHECK(registers({}) > kLiveValues);
  CHECK(registers({"-maxrregcount=40"}) <= 40);
  const uint32_t count = registers({"-maxrregcount=40", "--device-function-maxrregcount=64"});
  CHECK(count > 40);
  CHECK(count <= 64);
}

}  // namespace
}  // namespace ptxng::test
