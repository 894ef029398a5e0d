// The cubin-diff program, as a user's CI runs it.
#include <fmt/core.h>
#include <llvm/Support/JSON.h>

#include <catch2/catch.hpp>
#include <filesystem>
#include <map>

#include "common/environment.h"
#include "diff/cubins.h"

namespace ptxng::test {
namespace {

namespace fs = std::filesystem;
using Catch::Contains;
using Arguments = std::vector<std::string>;

ProgramResult runDiff(Arguments arguments) {
  arguments.insert(arguments.begin(), programPath("cubin-diff"));
  return runProgram(arguments);
}

std::string saved(const std::string& name, std::string_view bytes) {
  std::string path = scratchPath(name);
  fs::create_directories(fs::path(path).parent_path());
  writeFile(path, bytes);
  return path;
}

/// saxpy, with a number of registers and of added instructions.
std::string saxpyWith(uint32_t registers, int added) {
  Code code = codeOf(storedCubin("saxpy"), "saxpy");
  while (added-- > 0) insertInstruction(code, 3, {.mnemonic = mercury::Mnemonic::NOP});
  return cubinWith(code, registers);
}

llvm::json::Object firstKernelIn(const std::string& json, size_t file = 0) {
  const llvm::json::Value parsed = llvm::cantFail(llvm::json::parse(json));
  CHECK(parsed.getAsObject()->getInteger("version") == 1);
  return *(*parsed.getAsObject()->getArray("files"))[file].getAsObject()->getArray("kernels")->front().getAsObject();
}

TEST_CASE("The text names each figure that changed, and shows the code") {
  const std::string before = saved("before.cubin", saxpyWith(32, 0));
  const ProgramResult result = runDiff({before, saved("after.cubin", saxpyWith(40, 1)), "--context=1"});
  CHECK(result.status == 1);
  CHECK(result.out.substr(result.out.find("\nk ")) == R"(
k  [differs]
  registers          32 -> 40        +8 (+25.0%)
  warps per SM       64 -> 48        -16 (-25.0%), now 75% occupancy at 256 threads
  instructions       20 -> 21        +1 (+5.0%)
  code               1 added, 20 equal
  @@ after 2 equal
    0020 0020  [------ R- W- - S01]  ULDC.64 UR4, c[0x0][0x208]
  +      0030  [------ R- W- - S01]  NOP
    0030 0040  [------ R- W0 - S01]  LDC R0, c[0x0][RZ]

1 kernel: 1 different.
)");
  CHECK(runDiff({before, before}).status == 0);
}

TEST_CASE("A golden of the first release still opens whole") {
  const std::string golden = sourcePath("tests/diff/stored/division-0.1.0.cubin");
  const ProgramResult result = runDiff({"--abi", "--json", golden, golden});
  CHECK(result.status == 0);
  const llvm::json::Object kernel = firstKernelIn(result.out);
  CHECK(kernel.getString("name") == "ieee_f32");
  CHECK(kernel.getObject("before")->getInteger("registers") == 23);
}

TEST_CASE("Thresholds let the code change until a figure gets too much worse") {
  const std::string before = saved("before.cubin", saxpyWith(32, 0));
  const std::string after = saved("after.cubin", saxpyWith(40, 1));
  const std::vector<std::pair<std::string, int>> cases = {
      {"registers=8", 0},     {"registers=7", 1},  {"registers=25%", 0},
      {"registers=24.9%", 1}, {"occupancy=16", 0}, {"occupancy=0", 1},
      {"instructions=5%", 0}, {"spills=0", 0},     {"all=25%,instructions=0", 1},
      {"all=25%", 0},         {"regs=1", 2},       {"registers", 2},
      {"registers=-1", 2},    {"registers=nan", 2}};
  for (const auto& [threshold, status] : cases) {
    CAPTURE(threshold);
    CHECK(runDiff({"--threshold", threshold, before, after}).status == status);
  }
  CHECK(runDiff({"--threshold=all=0", after, before}).status == 0);
  CHECK(firstKernelIn(runDiff({"--threshold=all=10%", "--json", before, after}).out)["exceeded"] ==
        llvm::json::Value{"registers", "occupancy"});
  const std::string widened = compiled(replaced(specimenText(), ".u32 count", ".u64 count"));
  CHECK(
      runDiff({"--threshold=all=1000", saved("a.cubin", compiled(specimenText())), saved("b.cubin", widened)}).status ==
      1);
}

TEST_CASE("The figures are those that -v reports, for both compilers") {
  std::string loads;
  std::string stores;
  for (int i = 0; i < 40; ++i) {
    loads += fmt::format("ld.volatile.global.u32 %r{0}, [p + 4 * {0}];\n", i);
    stores.insert(0, fmt::format("st.volatile.shared.u32 [tile + 4 * {0}], %r{0};\n", i));
  }
  const std::string source = saved("spills.ptx",
                                   ".version 8.5\n.target sm_90\n.address_size 64\n.entry k(.param .u64 in) {\n"
                                   ".reg .b32 %r<40>; .reg .b64 p; .shared .u32 tile[10000]; ld.param.u64 p, [in];\n" +
                                       loads + "bar.sync 2;" + stores + "}");
  const std::string cubin = scratchPath("spills.cubin");
  for (const std::string& compiler : {programPath("ptxas-ng"), std::string("ptxas")}) {
    if (compiler == "ptxas" && !haveNvidiaTool("ptxas")) continue;
    const std::string log = runProgram({compiler, "-arch=sm_90", "-v", "-maxrregcount=24", source, "-o", cubin}).err;
    const llvm::json::Object kernel = firstKernelIn(runDiff({"--json", "--block-size=64", cubin, cubin}).out);
    const auto figure = [&](llvm::StringRef key) { return kernel.getObject("after")->getInteger(key).value(); };
    CHECK(figure("spill_stores") > 0);
    CHECK_THAT(log, Contains(fmt::format(" {} bytes stack frame, {} bytes spill stores, {} bytes spill loads",
                                         figure("stack"), figure("spill_stores"), figure("spill_loads"))));
    CHECK_THAT(log,
               Contains(fmt::format("Used {} registers, used {} barriers", figure("registers"), figure("barriers"))));
    CHECK(figure("shared") == 40000);
    CHECK(figure("occupancy") == 10);
  }
}

TEST_CASE("Damaged files and bad arguments give a message and status 2") {
  const std::string intact = storedCubin("saxpy");
  const std::string good = saved("good.cubin", intact);
  for (const std::string& bytes : {std::string(), intact.substr(0, 40), intact.substr(0, intact.size() / 2),
                                   intact.substr(0, intact.size() - 1), specimenText()}) {
    const std::string bad = saved("bad.cubin", bytes);
    for (const Arguments& arguments : {Arguments{good, bad}, {bad, bad}, {"--abi", bad, good}}) {
      const ProgramResult result = runDiff(arguments);
      CHECK(result.status == 2);
      CHECK_THAT(result.err, Contains("cubin-diff: " + bad));
    }
  }
  const std::string empty = fs::path(saved("empty/notes.txt", "")).parent_path();
  for (const Arguments& arguments : {Arguments{good},
                                     {good, good + ".missing"},
                                     {empty, empty},
                                     {"--what", good, good},
                                     {"--block-size=0", good, good},
                                     {"--abi", "--threshold=all=0", good, good},
                                     {"--html", good + "/page.html", good, good},
                                     {"--html", good, good, good}}) {
    const ProgramResult result = runDiff(arguments);
    CAPTURE(arguments);
    CHECK(result.status == 2);
    CHECK(!result.err.empty());
  }
}

TEST_CASE("--update makes a folder of goldens equal, or changes nothing") {
  const std::string goldens = scratchPath("goldens");
  const std::string fresh = scratchPath("fresh");
  const std::string old = saxpyWith(32, 0);
  const std::string changed = saxpyWith(40, 0);
  for (const std::string name :
       {"goldens/same", "goldens/deep/changed", "goldens/gone", "fresh/same", "fresh/new/added", "fresh/damaged"})
    saved(name + ".cubin", old);
  saved("goldens/damaged.cubin", old.substr(0, 100));
  saved("goldens/notes.txt", "mine");
  saved("fresh/deep/changed.cubin", changed);
  const auto snapshot = [&] {
    std::map<std::string, std::string> files;
    for (const auto& entry : fs::recursive_directory_iterator(goldens)) {
      if (entry.is_regular_file()) files[entry.path().lexically_relative(goldens)] = readFile(entry.path());
    }
    return files;
  };
  const ProgramResult comparison = runDiff({goldens, fresh});
  CHECK(comparison.status == 2);
  CHECK_THAT(comparison.out, Contains("5 cubins: 1 different, 1 added, 1 removed, 1 unreadable, 1 the same."));

  const auto before = snapshot();
  const std::string truncated = saved("fresh/zero.cubin", old.substr(0, 500));
  CHECK(runDiff({"--update", goldens, fresh}).status == 2);
  // A folder in the way of the last copy.
  writeFile(truncated, old);
  fs::create_directory(goldens + "/zero.cubin");
  CHECK(runDiff({"--update", goldens, fresh}).status == 2);
  fs::remove(truncated);
  CHECK(runDiff({"--update", goldens, goldens + "/deep"}).status == 2);
  CHECK(runDiff({"--update", goldens, goldens + "/zero.cubin"}).status == 2);
  CHECK(runDiff({"--update", goldens + "/notes.txt", fresh + "/same.cubin"}).status == 2);
  CHECK((snapshot() == before));

  CHECK(runDiff({"--update", goldens, fresh}).status == 0);
  const decltype(before) expected = {{"same.cubin", old},
                                     {"deep/changed.cubin", changed},
                                     {"new/added.cubin", old},
                                     {"damaged.cubin", old},
                                     {"notes.txt", "mine"}};
  CHECK((snapshot() == expected));
  CHECK(runDiff({goldens, fresh}).status == 0);
  for (const std::string& source : {fresh, fresh + "/same.cubin"}) {
    const std::string first = scratchPath("first/" + fs::path(source).filename().string());
    CHECK(runDiff({"--update", first, source}).status == 0);
    CHECK(runDiff({first, source}).status == 0);
  }
}

TEST_CASE("Names stay text on the page, in JSON and on a terminal") {
  const std::string name = "<script>\"&'\x1b[2J\xff";
  const std::string stand(name.size(), 'x');
  const auto named = [&](const std::string& ptx) {
    return replaced(compiled(replaced(ptx, "busy", stand)), stand, name);
  };
  saved("old<i>/<b>.cubin", named(specimenText()));
  saved("new<i>/<b>.cubin", named(replaced(specimenText(), ".u32 count", ".u64 count")));
  const Arguments folders = {scratchPath("old<i>"), scratchPath("new<i>")};
  const std::string path = scratchPath("page.html");
  const ProgramResult result = runDiff({"--html", path, folders[0], folders[1]});
  CHECK(result.status == 1);
  CHECK_THAT(result.out, Contains(R"(<script>"&'\x1b[2J)"));
  const std::string page = readFile(path);
  CHECK_THAT(page, Contains("&lt;script&gt;&quot;&amp;") && Contains("parameter 1"));
  CHECK(llvm::json::isUTF8(page));
  for (const std::string forbidden : {"<script", "<i>", "<b>", "src=", "url(", "://"})
    CHECK(page.find(forbidden) == std::string::npos);
  CHECK(firstKernelIn(runDiff({"--json", folders[0], folders[1]}).out).getString("name") ==
        "<script>\"&'\x1b[2J\xef\xbf\xbd");
}

}  // namespace
}  // namespace ptxng::test
