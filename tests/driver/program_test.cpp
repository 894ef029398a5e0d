// The ptxas-ng program, used as its callers use it.
#include <fmt/core.h>

#include <algorithm>
#include <catch2/catch.hpp>
#include <filesystem>
#include <regex>
#include <sstream>

#include "common/environment.h"
#include "cubin/reader.h"
#include "driver/option_table.h"
#include "ptxas-ng/compile.h"

namespace ptxng {
namespace {

using Catch::Contains;
using Words = std::vector<std::string>;

constexpr std::string_view kPtxHeader = ".version 8.5\n.target sm_90\n.address_size 64\n";

std::string saxpyText() { return test::readFile(test::sourcePath("examples/saxpy.ptx")); }

struct Assembly {
  test::ProgramResult result;
  std::string cubin;  ///< Empty if no file was written.
};

Assembly assembleWith(const std::string& program, std::string_view ptx, const Words& options) {
  const std::string input = test::scratchPath("in.ptx");
  const std::string output = test::scratchPath("out.cubin");
  test::writeFile(input, ptx);
  std::filesystem::remove(output);
  Words command = {program, input, "-o", output};
  command.insert(command.end(), options.begin(), options.end());
  const test::ProgramResult result = test::runProgram(command);
  return {result, std::filesystem::exists(output) ? test::readFile(output) : ""};
}

Assembly assemble(std::string_view ptx, const Words& options = {"-arch=sm_90"}) {
  return assembleWith(test::programPath("ptxas-ng"), ptx, options);
}

std::string cubinOf(std::string_view ptx, const Words& options = {"-arch=sm_90"}) {
  const Assembly assembly = assemble(ptx, options);
  INFO(assembly.result.err);
  REQUIRE(assembly.result.status == 0);
  REQUIRE(!assembly.cubin.empty());
  return assembly.cubin;
}

/// Catch2 would print both files if they differed.
bool sameBytes(const std::string& a, const std::string& b) { return a == b; }

test::ProgramResult runAssembler(Words words) {
  words.insert(words.begin(), test::programPath("ptxas-ng"));
  return test::runProgram(words);
}

TEST_CASE("Failures give ptxas's message and status") {
  if (!test::haveNvidiaTool("ptxas")) return;
  struct Case {
    std::string body;
    Words options;
  };
  const std::string kernel = ".entry k() { ret; }\n";
  const std::vector<Case> cases = {
      {kernel, {"--foo=3"}},
      {kernel, {"--arch=sm_90"}},
      {kernel, {"-arch"}},
      {kernel, {"-v=1"}},
      {kernel, {"-Ox"}},
      {kernel, {"-m32"}},
      {kernel, {"--fmad=0"}},
      {kernel, {"-maxrregcount=x"}},
      {kernel, {"-g", "-O3"}},
      {kernel, {"-Ofc=max", "-O3"}},
      {kernel, {"-e", "k,g"}},
      {kernel, {"-optf", "missing"}},
      {kernel, {"-Werror", "-maxrregcount=8"}},
      {".entry k(.param .b8 a[40000]) { ret; }\n", {}},
      {".entry k() { .shared .b8 a[50000]; st.shared.u8 [a], 1; ret; }\n", {}},
      {".const .b8 a[70000];\n" + kernel, {}},
      {".extern .global .b8 a[];\n" + kernel, {}},
      {".extern .func g();\n.entry k() { call g; ret; }\n", {}},
      {kernel + ".func unused() {\nmov.u32 %r9, 1; ret; }\n", {}},
      {".entry a() {\nmov.u32 %r1, 1; }\n.func f() {\nmov.u32 %r2, 1; }\n.entry b() {\nmov.u32 %r3, 1; }\n", {}},
  };
  // The parser's own tests compare its follow-up messages.
  const auto essence = [](const std::string& log) {
    return std::regex_replace(log, std::regex(".*(Arguments mismatch|Label expected).*\n"), "");
  };
  for (auto [body, options] : cases) {
    options.insert(options.begin(), "-arch=sm_90");
    CAPTURE(body, options);
    const std::string ptx = std::string(kPtxHeader) + body;
    const Assembly ours = assemble(ptx, options);
    const Assembly theirs = assembleWith("ptxas", ptx, options);
    CHECK(ours.result.status == 255);
    CHECK(theirs.result.status == 255);
    CHECK(essence(ours.result.err) == essence(theirs.result.err));
    CHECK(ours.result.out.empty());
    CHECK(ours.cubin.empty());
  }
}

TEST_CASE("-v and the warnings are ptxas's, apart from what the code decides") {
  if (!test::haveNvidiaTool("ptxas")) return;
  const auto essence = [](const std::string& log) {
    std::istringstream stream(std::regex_replace(log, std::regex(R"(Used \d+|= [\d.]+ ms)"), ""));
    Words lines;
    for (std::string line; std::getline(stream, line);) lines.push_back(line);
    std::sort(lines.begin(), lines.end());
    return lines;
  };
  for (const std::string name : {"signatures", "variables", "shared", "dynamic_shared"}) {
    const std::string ptx = test::readFile(test::sourcePath("tests/driver/container/" + name + ".ptx"));
    const Words options = {"-arch=sm_90", "-v", "-maxrregcount=32", "-O1", "-O3"};
    CHECK(essence(assemble(ptx, options).result.err) == essence(assembleWith("ptxas", ptx, options).result.err));
  }
}

TEST_CASE("A failure leaves an existing output alone") {
  const std::string output = test::scratchPath("kept.cubin");
  test::writeFile(output, "earlier");
  CHECK(runAssembler({"-arch=sm_90", "-ias", std::string(kPtxHeader) + "nonsense", "-o", output}).status == 255);
  CHECK(test::readFile(output) == "earlier");
}

TEST_CASE("The output may be the input, a link or a stream") {
  const std::string expected = cubinOf(saxpyText());
  const std::string path = test::scratchPath("both");
  test::writeFile(path, saxpyText());
  CHECK(runAssembler({"-arch=sm_90", "-o", path, path}).status == 0);
  CHECK(sameBytes(test::readFile(path), expected));

  const std::string link = test::scratchPath("link");
  test::writeFile(path, "");
  std::filesystem::create_symlink(path, link);
  CHECK(runAssembler({"-arch=sm_90", "-ias", saxpyText(), "-o", link}).status == 0);
  CHECK(std::filesystem::is_symlink(link));
  CHECK(sameBytes(test::readFile(path), expected));

  CHECK(sameBytes(runAssembler({"-arch=sm_90", "-ias", saxpyText(), "-o", "/dev/stdout"}).out, expected));

  const std::string nowhere = test::scratchPath("no/folder");
  const test::ProgramResult result = runAssembler({"-arch=sm_90", "-ias", saxpyText(), "-o", nowhere});
  CHECK(result.status == 255);
  CHECK(result.err == fmt::format("ptxas fatal   : Output file '{}' could not be opened\n", nowhere));
}

TEST_CASE("The way a file was saved changes nothing") {
  const std::string clean = saxpyText();
  const std::string expected = cubinOf(clean);
  CHECK(sameBytes(cubinOf(std::regex_replace(clean, std::regex("\n"), "\r\n")), expected));
  CHECK(sameBytes(cubinOf(std::regex_replace(clean, std::regex("    "), "\t")), expected));
  CHECK(sameBytes(cubinOf("\xef\xbb\xbf" + clean), expected));
  CHECK(sameBytes(cubinOf("// größer ≥ 1\n" + clean), expected));
  CHECK(sameBytes(cubinOf(clean.substr(0, clean.size() - 1)), expected));
}

TEST_CASE("Each spelling of the same options gives the same bytes") {
  const std::string expected = cubinOf(saxpyText(), {"-arch=sm_90", "-O2", "--fmad=false"});
  const std::string file = test::scratchPath("options file");
  test::writeFile(file, "\xef\xbb\xbf--gpu-name \"sm_90\"\r\n-O2\t-fmad=false");
  const std::vector<Words> spellings = {
      {"--gpu-name", "sm_90", "--opt-level", "2", "--fmad", "false", "-m64"},
      {"-arch", "sm_90", "-O=2", "-fmad=false", "-v", "--regAllocOptLevel=2", "--verify-each", "--time-phases"},
      {"-optf", file},
  };
  for (const Words& words : spellings) CHECK(sameBytes(cubinOf(saxpyText(), words), expected));
  CHECK(sameBytes(compile(saxpyText(), {"-arch=sm_90", "-O2", "--fmad=false"}).cubin, expected));
}

TEST_CASE("The number of threads changes neither bytes nor messages") {
  const std::string saxpy = saxpyText();
  std::string ptx(kPtxHeader);
  for (int i = 0; i < 40; ++i) {
    std::string kernel = saxpy.substr(saxpy.find(".visible"));
    kernel.insert(kernel.find('{'), fmt::format(".maxnreg {}\n", i + 1));
    ptx += kernel.insert(kernel.find('('), std::to_string(i));
  }
  const Assembly serial = assemble(ptx, {"-arch=sm_90", "-split-compile=1"});
  REQUIRE(cubin::File(serial.cubin).kernels().size() == 40);
  REQUIRE_THAT(serial.result.err, Contains("adjusting per thread register count"));
  for (const std::string threads : {"0", "3", "16"}) {
    const Assembly parallel = assemble(ptx, {"-arch=sm_90", "-split-compile=" + threads});
    CHECK(sameBytes(parallel.cubin, serial.cubin));
    CHECK(parallel.result.err == serial.result.err);
  }
}

TEST_CASE("compute_N checks the PTX and writes nothing") {
  const Assembly valid =
      assemble(std::string(kPtxHeader) + ".extern .func g();\n.entry k() { call g; ret; }", {"-arch=compute_100"});
  CHECK(valid.result.status == 0);
  CHECK(valid.result.err.empty());
  CHECK(valid.cubin.empty());
  CHECK(assemble(std::string(kPtxHeader) + ".entry k() { mov.u32 %r, 1; }", {"-arch=compute_90"}).result.status == 255);
}

TEST_CASE("Targets must suit the architecture") {
  const auto log = [](std::string_view target, std::string_view architecture) {
    return compile(fmt::format(".version 9.0\n.target {}\n", target), {"-arch", architecture}).log;
  };
  CHECK(log("sm_50", "sm_90a").empty());
  CHECK(log("sm_100f", "compute_103").empty());
  CHECK_THAT(log("sm_100", "sm_90"), Contains("SM version specified by .target is higher"));
  CHECK_THAT(log("sm_90a", "sm_90"), Contains("'sm_90a' cannot be compiled for architecture 'sm_90'"));
  CHECK_THAT(log("sm_90a", "compute_100a"), Contains("cannot be compiled to future architecture"));
  CHECK_THAT(log("sm_100f", "compute_120"), Contains("different SM-family"));
  CHECK(log("sm_50", "sm_70") == "ptxas fatal   : Value 'sm_70' is not defined for option 'gpu-name'\n");
}

TEST_CASE("What we cannot do is refused or announced, never ignored") {
  for (const std::string option : {"-astoolspatch", "-sanitize=memcheck"}) {
    const Assembly assembly = assemble(saxpyText(), {"-arch=sm_90", option});
    CHECK(assembly.result.status == 255);
    CHECK_THAT(assembly.result.err, Contains("ptxas-ng does not support --"));
    CHECK(assembly.cubin.empty());
  }
  const Assembly debug = assemble(saxpyText(), {"-arch=sm_90", "-g", "--dont-merge-basicblocks", "--return-at-end"});
  CHECK_THAT(debug.result.err, Contains("warning :  .debug_info section not found"));
  CHECK(sameBytes(debug.cubin, cubinOf(saxpyText(), {"-arch=sm_90", "-g"})));
  CHECK(assemble(saxpyText(), {"-arch=sm_90", "-g", "-lineinfo", "-Werror"}).result.status == 255);
  CHECK(assemble(saxpyText(), {"-arch=sm_90", "-g", "-lineinfo", "-Werror", "-w"}).result.status == 0);
  CHECK(assemble(saxpyText(), {"-arch=sm_90", "-lineinfo", "-suppress-debug-info"}).result.err.empty());
  CHECK(!compile(saxpyText(), {"-arch=sm_90", "-o", "elf.o"}).succeeded);
}

TEST_CASE("Each option in ptxas's help is known") {
  if (!test::haveNvidiaTool("ptxas")) return;
  const std::string help = test::runProgram({"ptxas", "--help"}).out;
  const std::regex heading(R"(\n--([\w-]+)[^\n]*\(-([\w-]+)\))");
  size_t count = 0;
  for (auto match = std::sregex_iterator(help.begin(), help.end(), heading); match != std::sregex_iterator(); ++match) {
    const auto table = driver::optionTable();
    INFO(match->str());
    CHECK(std::any_of(table.begin(), table.end(), [&](const driver::OptionInfo& option) {
      return option.name == match->str(1) && option.shortName == match->str(2);
    }));
    ++count;
  }
  CHECK(count > 40);
  CHECK(runAssembler({"--list-version"}).out == test::runProgram({"ptxas", "--list-version"}).out);
}

TEST_CASE("Triton and XLA find what they probe for") {
  const test::ProgramResult version = runAssembler({"--version"});
  CHECK(version.status == 0);
  CHECK(std::regex_search(version.out, std::regex(R"(release 13\.0, V13\.0\.88\nBuild ptxas-ng/[0-9a-f]{16})")));
  const test::ProgramResult probe = runAssembler({"--input-as-string", ".version 99.99"});
  CHECK(probe.status == 255);
  CHECK_THAT(probe.err, Contains("line 1; fatal   : Unsupported .version 99.99; current version is '9.0'"));
  CHECK(std::count(probe.err.begin(), probe.err.end(), '\'') == 2);
  CHECK_THAT(runAssembler({}).out, Contains("--gpu-name"));
}

TEST_CASE("Resource warnings are given on request") {
  const std::string ptx = std::string(kPtxHeader) + R"(
    .entry k(.param .u64 out, .param .u32 index) {
      .local .align 8 .b8 table[64];
      .reg .b64 %p, %q; .reg .b32 %i; .reg .f64 %x;
      ld.param.u64 %p, [out]; ld.param.u32 %i, [index];
      mov.u64 %q, table; mad.wide.u32 %q, %i, 8, %q;
      ld.volatile.global.b64 %x, [%p]; st.local.b64 [table], %x; st.local.b64 [table + 56], %x; ld.local.b64 %x, [%q];
      add.f64 %x, %x, %x;
      st.global.b64 [%p], %x;
    })";
  CHECK(assemble(ptx, {"-arch=sm_90", "-warn-spills"}).result.err.empty());
  CHECK(assemble(ptx, {"-arch=sm_90", "-warn-lmem-usage"}).result.err ==
        "ptxas warning : Local memory used for function 'k', size of stack frame: 64 bytes\n");
  CHECK_THAT(assemble(ptx, {"-arch=sm_90", "-warn-double-usage"}).result.err,
             Contains("line 11; warning : Program is doing double precision computations."));

  std::string pressure = std::string(kPtxHeader) + ".entry k(.param .u64 out) { .reg .b64 %p; .reg .b32 %r<40>;\n";
  pressure += "ld.param.u64 %p, [out];\n";
  for (int i = 0; i < 40; ++i) pressure += fmt::format("ld.volatile.global.u32 %r{}, [%p];\n", i);
  for (int i = 0; i < 40; ++i) pressure += fmt::format("st.volatile.global.u32 [%p], %r{};\n", i);
  CHECK_THAT(assemble(pressure + "}", {"-arch=sm_90", "-warn-spills", "-maxrregcount=24"}).result.err,
             Catch::Matches("ptxas warning : Registers are spilled to local memory in function 'k', [1-9]\\d+ bytes "
                            "spill stores, [1-9]\\d+ bytes spill loads\n"));
}

TEST_CASE("Phases can be listed, dumped, timed and switched off") {
  const std::string list = runAssembler({"--list-phases"}).out;
  CHECK(std::count(list.begin(), list.end(), '\n') == 159);
  const auto log = [](const std::string& option) { return assemble(saxpyText(), {"-arch=sm_90", option}).result.err; };
  CHECK_THAT(log("--dump-before=AllocateRegisters"), Contains("// before AllocateRegisters") && Contains("FFMA"));
  CHECK_THAT(log("--dump-after=AllocateRegisters"), Contains("// after AllocateRegisters") && Contains("FFMA"));
  CHECK_THAT(log("--time-phases"), Contains("all phases"));
  CHECK_THAT(log("--dump-after=Nothing"), Contains("Unknown phase 'Nothing'"));
  CHECK_THAT(log("--disable-phase=AllocateRegisters"), Contains("cannot be disabled"));
  CHECK(!sameBytes(cubinOf(saxpyText(), {"-arch=sm_90", "--disable-phase=all"}), cubinOf(saxpyText())));
}

}  // namespace
}  // namespace ptxng
