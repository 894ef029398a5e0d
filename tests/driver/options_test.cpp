// Each option of ptxas, in each spelling, given to both compilers: the status, the streams and the effect must agree.
#include <fmt/core.h>
#include <llvm/ADT/StringExtras.h>

#include <algorithm>
#include <catch2/catch.hpp>
#include <filesystem>
#include <functional>
#include <regex>
#include <set>

#include "common/environment.h"
#include "cubin/reader.h"
#include "driver/option_table.h"

namespace ptxng::option_test {
namespace {

using Words = std::vector<std::string>;
/// Sums up one aspect of a cubin in a way that does not depend on who made it.
using Aspect = std::function<std::string(const std::string& path)>;

Words split(llvm::StringRef text, char separator = ' ') {
  Words words;
  for (const llvm::StringRef word : llvm::split(text, separator)) {
    if (!word.empty()) words.push_back(word.str());
  }
  return words;
}

/// The distinct matches, each as its groups.
std::string matchesIn(const std::string& text, const std::string& pattern) {
  const std::regex expression(pattern);
  std::set<std::string> found;
  for (auto match = std::sregex_iterator(text.begin(), text.end(), expression); match != std::sregex_iterator();
       ++match) {
    found.insert(match->format("$1$2"));
  }
  return llvm::join(found, " ");
}

Aspect code(const std::string& pattern) {
  return [=](const std::string& path) {
    return matchesIn(test::runProgram({test::programPath("cubin-dis"), path}).out, pattern);
  };
}

Aspect sections(const std::string& pattern) {
  return [=](const std::string& path) {
    const cubin::File file = cubin::File::load(path);
    std::string names;
    for (const cubin::Section& section : file.sections()) names += fmt::format("{}\n", section.name);
    return matchesIn(names, pattern);
  };
}

std::string linkage(const std::string& path) {
  const cubin::File file = cubin::File::load(path);
  const cubin::Section* bank = file.findSection(".nv.constant4");
  const bool relocated = std::ranges::any_of(file.findKernel("first")->text->relocations, [&](const auto& each) {
    return file.symbols()[each.symbol].name == "seed";
  });
  return fmt::format("type {:#x}, {} segments, bank 4 {:#x}, relocated {}, data {:#x}, symbol {}", file.type(),
                     !file.segments().empty(), bank != nullptr ? bank->type : 0, relocated,
                     file.findSection(".nv.global.init")->type, file.findSymbol("seed")->type);
}

std::string bounds(const std::string& path) {
  const cubin::File file = cubin::File::load(path);
  std::set<std::string> kernels;
  for (const cubin::Kernel& kernel : file.kernels()) {
    const auto [x, y, z] = kernel.maxThreads.value_or(cubin::Dim3());
    kernels.insert(fmt::format("{}: {} registers, {} {} {}", kernel.name, kernel.registerLimit, x, y, z));
  }
  return llvm::join(kernels, "; ");
}

std::string architecture(const std::string& path) { return cubin::File::load(path).architecture(); }

std::string fitsFewRegisters(const std::string& path) {
  const cubin::File file = cubin::File::load(path);
  return file.findKernel("crowded")->registerCount <= 32 ? "fits" : "needs more";
}

/// What the records of the safeguards say, and whether they point at traps.
std::string safeguards(const std::string& path) {
  const cubin::File file = cubin::File::load(path);
  std::set<std::string> found;
  for (const cubin::Section& section : file.sections()) {
    for (const cubin::Attribute& record : section.attributes) {
      if (record.code == cubin::AttributeCode::ErrorBarrierAtExit) found.insert("barrier at exit");
      if (record.code != cubin::AttributeCode::CanaryTrapOffsets) continue;
      constexpr uint8_t kTrapOpcode = 0x5c;
      found.insert(file.sections()[section.info].data[record.words.at(0)] == kTrapOpcode ? "canary" : "stray offset");
    }
  }
  return llvm::join(found, " ") + code(R"(\b(ERRBAR|SR_LMEMHIOFF|c\[0x0\]\[0xc0\]))")(path);
}

std::string cacheOperators(const std::string& path) { return code(R"(\b((?:LD|ST)G?\.E[\w.]*) .*(\+0x\w+)\])")(path); }

std::string inputPath(const std::string& name) {
  if (name != "pressure") return test::sourcePath("tests/driver/options/" + name + ".ptx");
  std::string body = "(.param .u64 out) { .reg .b64 %p; .reg .b32 %r<40>; ld.param.u64 %p, [out];\n";
  for (int i = 0; i < 40; ++i) body += fmt::format("ld.volatile.global.u32 %r{}, [%p];\n", i);
  for (int i = 0; i < 40; ++i) body += fmt::format("st.volatile.global.u32 [%p], %r{};\n", i);
  const std::string path = test::scratchPath("pressure.ptx");
  test::writeFile(
      path,
      fmt::format(".version 8.5\n.target sm_90\n.address_size 64\n.visible .func crowded{0} ret; }}\n.entry k{0} }}",
                  body));
  return path;
}

struct Outcome {
  int status = 0;
  std::string out;
  std::string err;     ///< Its distinct lines, sorted, and without the figures that follow from the code.
  std::string cubin;   ///< The bytes.
  std::string aspect;  ///< Empty without a cubin.

  std::string summary() const {
    return fmt::format("status {}, stdout {}, cubin {}, {}\n{}", status, !out.empty(), !cubin.empty(), aspect, err);
  }
};

Outcome invoke(bool ours, const std::string& input, const Words& words, const Aspect& aspect = {}) {
  const std::string output = test::scratchPath("options.cubin");
  std::filesystem::remove(output);
  Words command = {ours ? test::programPath("ptxas-ng") : "ptxas", inputPath(input)};
  const auto names = [&](const char* part) { return llvm::join(words, " ").find(part) != std::string::npos; };
  if (!names("-arch") && !names("gpu-name")) command.emplace_back("-arch=sm_90");
  if (!names("OUT")) command.insert(command.end(), {"-o", output});
  for (const std::string& word : words) command.push_back(std::regex_replace(word, std::regex("OUT"), output));
  const test::ProgramResult result = test::runProgram(command);
  static const std::regex kFigures(
      R"(\d+ (bytes|registers)|[\d.]+ ms|, \d+ bytes cumulative stack size|.*section not found\n)");
  Words lines = split(std::regex_replace(result.err, kFigures, ""), '\n');
  std::ranges::sort(lines);
  lines.erase(std::unique(lines.begin(), lines.end()), lines.end());
  Outcome outcome = {result.status, result.out, llvm::join(lines, "\n")};
  if (!std::filesystem::exists(output)) return outcome;
  outcome.cubin = test::readFile(output);
  if (aspect) outcome.aspect = aspect(output);
  return outcome;
}

/// What must tell a run with the option from one without.
enum class Shows : uint8_t { Nothing, Something };

struct Row {
  std::string option;  ///< Its long name.
  std::string value{};
  Aspect aspect{};
  std::string beside{};  ///< Further words.
  std::string input = "kernels";
  Shows shows = Shows::Something;
};

Row idle(std::string option, std::string value = "") {
  return {.option = std::move(option), .value = std::move(value), .input = "accesses", .shows = Shows::Nothing};
}

std::vector<Row> rows() {
  const std::string optionsFile = test::scratchPath("options.txt");
  test::writeFile(optionsFile, "-maxrregcount\n\"40\"");
  const Aspect fusing = code(R"(\b(FFMA)\b)");
  const Aspect debugging = sections(R"((\.nv_debug_line_sass|\.nv_debug_info_reg_sass)\n)");
  const Aspect kernels = sections(R"(\.text\.(\w+))");
  return {
      {"Ofast-compile", "max", fusing},
      {"compile-only", "", linkage},
      {"def-load-cache", "cg", cacheOperators, "", "accesses"},
      {"def-store-cache", "wt", cacheOperators, "", "accesses"},
      {"device-debug", "", debugging},
      {"device-function-maxrregcount", "32", fitsFewRegisters, "-c", "pressure"},
      {"device-stack-protector", "true", safeguards},
      {"disable-optimizer-constants", "", sections(R"((\.nv\.constant2))"), "-e second"},
      {"disable-warnings", "", {}, "-maxrregcount=8 -Werror", "accesses"},
      {"entry", "second", kernels},
      {"extensible-whole-program", "", linkage},
      {"fmad", "false", fusing},
      {"force-load-cache", "cs", cacheOperators, "", "accesses"},
      {"force-store-cache", "cg", cacheOperators, "", "accesses"},
      {"g-tensor-memory-access-check"},
      {"generate-line-info", "", debugging},
      {"gno-tensor-memory-access-check"},
      {"gpu-name", "sm_90a", architecture},
      {"help"},
      {"input-as-string",
       ".version 8.0 .target sm_80 .address_size 64 .entry third(.param .u32 a, .param .u32 b) { ret; }", kernels},
      {"legacy-bar-warp-wide-behavior"},
      {"list-version"},
      {"make-errors-visible-at-exit", "", safeguards},
      {"maxntid", "32,16,2", bounds},
      {"maxrregcount", "40", bounds},
      {"minnctapersm", "8", bounds, "-maxntid=256"},
      {"opt-level", "0", fusing},
      {"options-file", optionsFile, bounds},
      {"override-directive-values", "", bounds, "-maxrregcount=40"},
      {"position-independent-code", "false", linkage},
      {"position-independent-code", "true", linkage, "-c"},
      {"position-independent-code", "true", linkage, "-g"},
      {"preserve-relocs"},
      {"sp-bounds-check", "", safeguards},
      {"suppress-debug-info", "", debugging, "-lineinfo"},
      {"suppress-stack-size-warning", "", {}, "-pic=false"},
      {"verbose", "", {}, "", "accesses"},
      {"version"},
      {"warn-on-double-precision-use"},
      {"warn-on-local-memory-usage", "", {}, "-maxrregcount=24", "pressure"},
      {"warn-on-spills", "", {}, "-maxrregcount=24", "pressure"},
      {"warning-as-error", "", {}, "-maxrregcount=8", "accesses"},
      idle("allow-expensive-optimizations", "false"),
      idle("compiler-annotations"),
      idle("dont-merge-basicblocks"),
      idle("machine", "64"),
      idle("optimize-float-atomics"),
      idle("output-file", "OUT"),
      idle("regAllocOptLevel", "2"),
      idle("register-usage-level", "7"),
      idle("return-at-end"),
      idle("split-compile", "2"),
      idle("suppress-async-bulk-multicast-advisory-warning"),
      idle("suppress-double-demote-warning"),
      idle("suppress-sparse-mma-advisory-info"),
  };
}

std::vector<Words> spellingsOf(const Row& row) {
  const auto table = driver::optionTable();
  const auto info = std::ranges::find(table, row.option, &driver::OptionInfo::name);
  REQUIRE(info != table.end());
  std::vector<Words> spellings;
  for (const std::string& name : {"--" + row.option, fmt::format("-{}", info->shortName)}) {
    if (row.value.empty()) {
      spellings.push_back({name});
      continue;
    }
    spellings.push_back({name + "=" + row.value});
    if (name != "-O") spellings.push_back({name, row.value});
    if (name == "-O" || name == "-m") spellings.push_back({name + row.value});
  }
  for (Words& words : spellings) llvm::append_range(words, split(row.beside));
  return spellings;
}

TEST_CASE("Each option does what it does in ptxas, in each spelling", "[options]") {
  if (!test::haveNvidiaTool("ptxas")) return;
  for (const Row& row : rows()) {
    const std::vector<Words> spellings = spellingsOf(row);
    CAPTURE(spellings.front());
    const Outcome ours = invoke(true, row.input, spellings.front(), row.aspect);
    CHECK(ours.summary() == invoke(false, row.input, spellings.front(), row.aspect).summary());
    const Outcome without = invoke(true, row.input, split(row.beside), row.aspect);
    CHECK((ours.summary() != without.summary()) == (row.shows == Shows::Something));
    for (const Words& words : llvm::drop_begin(spellings)) {
      CAPTURE(words);
      const Outcome respelled = invoke(true, row.input, words);
      CHECK(respelled.summary() == invoke(false, row.input, words).summary());
      CHECK((respelled.cubin == ours.cubin && respelled.out == ours.out));
    }
  }
}

TEST_CASE("The rows above leave out only the two options that are refused", "[options]") {
  if (!test::haveNvidiaTool("ptxas")) return;
  const std::vector<Row> tested = rows();
  Words untested = split(matchesIn(test::runProgram({"ptxas", "--help"}).out, R"(\n--([\w-]+))"));
  std::erase_if(untested, [&](const std::string& name) { return std::ranges::count(tested, name, &Row::option) != 0; });
  CHECK(untested == Words{"compile-as-tools-patch", "sanitize"});
}

TEST_CASE("Without bank 4 a loader or linker sees what it sees from ptxas", "[options]") {
  if (!test::haveNvidiaTool("ptxas")) return;
  const std::string ours = test::scratchPath("ours.cubin");
  const std::string theirs = test::scratchPath("theirs.cubin");
  for (const char* input :
       {"kernels", "../container/variables", "../container/shared", "../container/dynamic_shared"}) {
    for (const char* option : {"-ewp", "-pic=false"}) {
      test::writeFile(ours, invoke(true, input, {option}).cubin);
      test::writeFile(theirs, invoke(false, input, {option}).cubin);
      const test::ProgramResult result = test::runProgram({test::programPath("cubin-diff"), "--abi", theirs, ours});
      CAPTURE(input, option, result.out, result.err);
      CHECK(result.status == 0);
    }
  }
}

TEST_CASE("Each cache operator reaches the accesses that it reaches in ptxas", "[options]") {
  if (!test::haveNvidiaTool("ptxas")) return;
  for (const auto& [load, store] : {std::pair("ca", "wb"), {"cg", "cg"}, {"cs", "cs"}, {"cv", "wt"}, {"lu", "wb"}}) {
    for (const char kind : {'d', 'f'}) {
      const Words words = {fmt::format("-{}lcm={}", kind, load), fmt::format("-{}scm={}", kind, store)};
      CAPTURE(words);
      const Outcome ours = invoke(true, "accesses", words, cacheOperators);
      CHECK(split(ours.aspect).size() == 27);
      CHECK(ours.summary() == invoke(false, "accesses", words, cacheOperators).summary());
    }
  }
}

TEST_CASE("Odd values and conflicts end as they do in ptxas", "[options]") {
  if (!test::haveNvidiaTool("ptxas")) return;
  for (const char* line : {"-ewp -c",
                           "-ewp -pic=true",
                           "-pic=false -c",
                           "-flcm=cg -dlcm=cs",
                           "-fscm=cg -dscm=cs",
                           "-dlcm=wb -dscm=lu",
                           "-dlcm=cg -dlcm=ca",
                           "-Ofc=min",
                           "-Ofc=mid -O1",
                           "-Ofc=min -O3",
                           "-Ofc=mid -O0",
                           "-Ofc=fast",
                           "-Ofc=min -g",
                           "-g -O1",
                           "-g -lineinfo",
                           "-suppress-debug-info",
                           "-split-compile=-1",
                           "-regUsageLevel=11",
                           "-maxntid=0",
                           "-maxntid=32 -maxntid=2",
                           "-maxntid=1,2,3,4",
                           "-maxrregcount=-1",
                           "-maxrregcount=0x28",
                           "-maxrregcount=archmin",
                           "-maxrregcount=archmax",
                           "-maxrregcount=40 -maxntid=64 -minnctapersm=2",
                           "-func-maxrregcount=32",
                           "-func-maxrregcount=8 -c",
                           "-e descend",
                           "-e descend -g -w",
                           "-e nothing -c",
                           "-e first -c",
                           "-e first -e second",
                           "-sanitize=foo",
                           "-pic",
                           "-pic=1",
                           "-O9",
                           "-O 2",
                           "-O2x",
                           "--",
                           "-ek",
                           "-ewp=true",
                           "-Werror -preserve-relocs",
                           "-arch=compute_90 -v",
                           "-arch=lto_90",
                           "-h -V",
                           "missing.ptx"}) {
    CAPTURE(line);
    const auto limitOfFirst = [](const std::string& path) { return matchesIn(bounds(path), "(first[^;]*)"); };
    CHECK(invoke(true, "kernels", split(line), limitOfFirst).summary() ==
          invoke(false, "kernels", split(line), limitOfFirst).summary());
  }
}

TEST_CASE("Standard input gives the cubin of the file", "[options]") {
  const test::ProgramResult piped = test::runProgram({"sh", "-c", R"(cat "$1" | "$0" -arch=sm_90 - -o /dev/stdout)",
                                                      test::programPath("ptxas-ng"), inputPath("kernels")});
  CHECK(piped.status == 0);
  CHECK((piped.out == invoke(true, "kernels", {}).cubin));
}

TEST_CASE("Several inputs are judged as ptxas judges them", "[options]") {
  if (!test::haveNvidiaTool("ptxas")) return;
  const std::string header = ".version 8.5\n.target sm_90\n.address_size 64\n";
  const std::string further = test::scratchPath("further.ptx");
  for (const std::string& text :
       {header + ".entry third() { ret; }", header + ".visible .entry second(.param .u64 a, .param .u32 b) { ret; }",
        header + ".extern .global .u32 seed;", header + ".visible .global .u32 seed;",
        header + ".entry third() {\nmvo; }", std::string(".entry third() { ret; }"),
        std::string(".version 8.8\n.target sm_100\n")}) {
    CAPTURE(text);
    test::writeFile(further, text);
    const Aspect kernels = sections(R"(\.text\.(\w+))");
    CHECK(invoke(true, "kernels", {further}, kernels).summary() ==
          invoke(false, "kernels", {further}, kernels).summary());
  }
}

}  // namespace
}  // namespace ptxng::option_test
