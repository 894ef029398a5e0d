#include <fmt/core.h>
#include <llvm/ADT/StringExtras.h>

#include "cubin/reader.h"
#include "phases/order.h"
#include "recipes/steering.h"

namespace ptxng::test {
namespace {

using Catch::Contains;

std::string recipe(std::string_view statements) {
  return "--recipe=" + scratchFile("my.recipe", fmt::format("ptxas-ng recipe 1\n{}", statements));
}

std::string codeOf(const std::string& bytes, std::string_view kernel) {
  const cubin::File file(bytes);
  const cubin::Bytes code = file.findKernel(kernel)->code;
  return {code.begin(), code.end()};
}

/// The phases that run on `rows`, of those that `names` has.
std::string orderOf(std::string_view statements, std::string_view names) {
  const std::string log = build({recipe(statements), "-e", "rows", fmt::format("--dump-before={}", names)}).log;
  std::string order;
  for (llvm::StringRef line : llvm::split(log, '\n')) order += line.consume_front("// before ") ? line.str() + " " : "";
  return order;
}

TEST_CASE("Recipes may still name the rows that had no work in their first release", "[recipes]") {
  const std::string plain = cubinWith({});
  for (const std::string statement :
       {"disable FormatCodeList MercConverter FixUpTexDepBarAndSync AdvancedPhaseLateConvUnSup CalcRegisterMap",
        "move FixUpTexDepBarAndSync after PostFixForMercTargets; repeat MercConverter 3",
        "move ComputeVCallRegUse after CalcRegisterMap; insert FormatCodeList after DumpNVuCodeHex"}) {
    INFO(statement);
    CHECK(cubinWith({"--recipe-text=" + statement}) == plain);
  }
  CHECK(build({"--recipe-text=move OriPerformLiveDeadFourth after GeneralOptimizeEarly"}).succeeded);
}

TEST_CASE("the table's own order is sound") { CHECK_FALSE(phases::findUnsoundStep(phases::defaultOrder())); }

TEST_CASE("statements repeat, insert and move phases") {
  constexpr std::string_view kNames = "OriCopyProp,OriLoopUnrolling,GvnCse,NOP";
  CHECK(orderOf("", kNames) == "OriCopyProp OriLoopUnrolling GvnCse ");
  CHECK(orderOf("repeat GvnCse 3", kNames) == "OriCopyProp OriLoopUnrolling GvnCse GvnCse GvnCse ");
  CHECK(orderOf("move gvncse before OriCopyProp", kNames) == "GvnCse OriCopyProp OriLoopUnrolling ");
  CHECK(orderOf("move OriCopyProp after GvnCse", kNames) == "OriLoopUnrolling GvnCse OriCopyProp ");
  CHECK(orderOf("insert NOP after OriLoopUnrolling\ncpy56", kNames) ==
        "OriCopyProp OriLoopUnrolling NOP OriCopyProp GvnCse ");
  CHECK_THAT(build({"-O0", "--recipe-text=insert:DebuggerBreak:after:AllocateRegisters"}).log,
             Contains("// rows: DebuggerBreak after AllocateRegisters"));
  CHECK(codeOf(cubinWith({"-O1", recipe("insert OriLoopUnrolling after OriLoopUnrolling")}), "rows").size() >
        codeOf(cubinWith({"-O1"}), "rows").size());
}

TEST_CASE("a recipe holds for the kernels that it names") {
  const std::string plain = cubinWith({});
  const std::string rolled = cubinWith({"--disable-phase=OriLoopUnrolling,OriDoPredication"});
  for (const std::string& flag :
       {recipe("kernel ro*\ndisable OriLoopUnrolling OriDoPredication\nkernel absent*\ndisable all"),
        std::string("--recipe-text=disable OriLoopUnrolling OriDoPredication; kernel rare; enable all")}) {
    const std::string mixed = cubinWith({flag});
    CHECK((codeOf(mixed, "rows") == codeOf(rolled, "rows") && codeOf(mixed, "rows") != codeOf(plain, "rows")));
    CHECK((codeOf(mixed, "rare") == codeOf(plain, "rare") && codeOf(mixed, "rare") != codeOf(rolled, "rare")));
  }
}

TEST_CASE("a recipe may be saved in any usual way") {
  const std::string expected = cubinWith({"--knob=unroll-factor=2,schedule=max-ilp"});
  const std::string path = scratchFile("saved.recipe",
                                       "\xef\xbb\xbf# gr\xc3\xb6\xc3\x9f"
                                       "er\r\nptxas-ng recipe 1\r\n\r\n\tknob\tunroll-factor=2, schedule=max-ilp # x");
  CHECK((cubinWith({"--recipe", path}) == expected && expected != cubinWith({})));
}

TEST_CASE("the stored recipes and profiles of each version open") {
  for (const std::string& path : sourceFiles("tests/recipes", ".recipe")) cubinWith({"--recipe", path});
  for (const std::string& path : sourceFiles("tests/recipes", ".profile"))
    CHECK((cubinWith({"-Werror", "--profile-use", path}) != cubinWith({})));
}

TEST_CASE("a mistake in a recipe is named with its line") {
  const auto [statement, message] = GENERATE(table<std::string, std::string>({
      {"disable Nothing", "Unknown phase 'Nothing'"},
      {"frobnicate", "Unknown statement 'frobnicate'"},
      {"knob nothing=1", "Unknown knob 'nothing'"},
      {"knob unroll-factor=65", "Knob 'unroll-factor' takes a number"},
      {"kernel nothing", "Unknown kernel 'nothing'"},
      {"kernel [", "Bad pattern '['"},
      {"disable AllocateRegisters", "Phase 'AllocateRegisters' cannot be disabled"},
      {"move AllocateRegisters before GvnCse", "Unsafe order: AllocateRegisters must run once"},
      {"insert GvnCse after AllocateRegisters", "Unsafe order: GvnCse must run before"},
      {"move PostSchedule before AllocateRegisters", "Unsafe order: PostSchedule must run after"},
      {"insert NOP before ApplyNvOptRecipes", "Unsafe order: NOP must run after"},
      {"insert GvnCse after NOP", "NOP is not in the order"},
      {"cpy130", "Unsafe order: OriCopyProp must run before"},
      {"cpy", "Expected a number"},
      {"repeat GvnCse", "Expected 'repeat PHASE TIMES'"},
      {"move GvnCse under OriCopyProp", "Expected 'before' or 'after'"},
  }));
  const CompileResult result = build({recipe("kernel absent*\n" + statement)});
  CHECK((!result.succeeded && result.cubin.empty()));
  CHECK_THAT(result.log, Contains("my.recipe, line 3: " + message));
}

TEST_CASE("a file that is no recipe of ours is refused") {
  CHECK_THAT(build({"--recipe", scratchFile("a", "ptxas-ng recipe 2")}).log, Contains("has version 2"));
  CHECK_THAT(build({"--recipe", scratchFile("a", "disable all")}).log, Contains("starts with 'ptxas-ng recipe 1'"));
  CHECK_THAT(build({"--recipe", scratchFile("a", std::string("\xff\xfep\0", 4))}).log, Contains("UTF-16"));
  CHECK_THAT(build({"--recipe", scratchPath("absent")}).log, Contains("Could not open"));
}

TEST_CASE("random recipes change the code and not the results") {
  for (const char* name : {"recipes/loops", "golden/warp", "golden/jump_table", "golden/division"}) {
    const std::string ptx = readFile(sourcePath(fmt::format("tests/{}.ptx", name)));
    const std::string plain = cubinWith({}, ptx);
    size_t changed = 0;
    for (int seed = 0; seed < 12; ++seed) {
      INFO(name << ", seed " << seed);
      const std::string cubin = cubinWith({fmt::format("--random-recipe={}", seed)}, ptx);
      changed += cubin != plain ? 1 : 0;
      for (const std::string& line : sim::findLaunchLines(ptx)) runBoth(plain, cubin, line);
    }
    CHECK(changed > 0);
  }
}

TEST_CASE("a random recipe can be written down") {
  const CompileResult drawn = build({"-e", "rows", "--random-recipe=5", "--dump-after=ApplyNvOptRecipes"});
  std::string statements;
  for (llvm::StringRef line : llvm::split(drawn.log, '\n'))
    statements += line.consume_front("// rows: recipe: ") ? line.str() + "\n" : "";
  CHECK_FALSE(statements.empty());
  CHECK((cubinWith({"-e", "rows", recipe(statements)}) == drawn.cubin));
}

TEST_CASE("a limit finds the phase that makes a change") {
  CHECK((cubinWith({"--phase-limit=0"}) == cubinWith({"--disable-phase=all"})));
  CHECK((cubinWith({"--phase-limit=1000"}) == cubinWith({})));
  const std::string unoptimized = cubinWith({"--phase-limit=0"});
  std::string culprit;
  for (int limit = 1; limit < 30 && culprit.empty(); ++limit) {
    const CompileResult result = build({"-e", "rows", fmt::format("--phase-limit={}", limit)});
    if (codeOf(result.cubin, "rows").size() > codeOf(unoptimized, "rows").size()) culprit = result.log;
  }
  CHECK_THAT(culprit, Contains("the last was OriLoopUnrolling"));
}

TEST_CASE("the phases that check and report do so when asked") {
  const auto [phase, text] = GENERATE(table<std::string, std::string>({
      {"OriCheckInitialProgram", "the IR is valid after lowering"},
      {"FinalInspectionPass", "the IR is valid after"},
      {"ReportInitialRepresentation", "instructions in 4 blocks"},
      {"ReportBeforeScheduling", "uniform registers are live"},
      {"ReportAfterRegisterAllocation", "registers, 0 bytes of spill stores"},
      {"ReportFinalMemoryUsage", "bytes of code, 0 of stack frame"},
      {"DumpNVuCodeText", "LDG.E R"},
      {"DumpNVuCodeHex", "0x0000000000007918 0x000fc00000000000"},
  }));
  CHECK_THAT(build({"--dump-after=" + phase}).log, Contains(text));
  CHECK(build({}).log.empty());
}

TEST_CASE("the page shows the phases that changed a kernel, and keeps names as text") {
  const std::string page = scratchPath("phases.html");
  const std::string input = scratchFile("<b>&.ptx", readFile(loopsPath()));
  REQUIRE(
      runProgram({programPath("ptxas-ng"), "-arch=sm_90", input, "-o", scratchPath("k.cubin"), "--phases-html", page})
          .status == 0);
  CHECK_THAT(readFile(page), Contains("<h1>&lt;b&gt;&amp;.ptx") && Contains("<b>OriLoopUnrolling</b>") &&
                                 Contains("<ins>+ ") && Contains("<del>- ") && !Contains("<b>OriPropagateGmma</b>"));
  CHECK((readFile(scratchPath("k.cubin")) == compile(readFile(input), {"-arch=sm_90"}).cubin));
}

TEST_CASE("the search finds faster code, whatever the threads, and leaves the user's knobs alone") {
  const std::string searched = cubinWith({"-O5", "--split-compile=1"});
  CHECK((searched == cubinWith({"-O5", "--split-compile=2"})));
  const auto [plain, faster] = runBoth(cubinWith({}), searched, launchLine(kLongRows));
  CHECK(faster.cycles < plain.cycles);
  CHECK_THAT(build({"-O5", "--dump-after=ApplyNvOptRecipes"}).log, Contains("// rows: recipe: knob unroll-factor="));
  CHECK_THAT(build({"-O5", "--knob=unroll-factor=2", "--dump-after=ApplyNvOptRecipes"}).log,
             !Contains("unroll-factor"));
}

}  // namespace
}  // namespace ptxng::test
