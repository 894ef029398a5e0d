#include <fmt/core.h>

#include <catch2/catch.hpp>
#include <filesystem>

#include "common/environment.h"
#include "driver/compile.h"
#include "explain/explanation.h"
#include "target/occupancy.h"

namespace ptxng {
namespace {

using Catch::Contains;
using explain::Explanation;
using explain::Section;
using Row = std::vector<std::string>;

constexpr std::string_view kHead = ".version 8.8\n.target sm_90a\n.address_size 64 .shared .align 16 .b8 s[256];\n";

std::string repeated(int first, int end, std::string_view pattern) {
  std::string text;
  for (int index = first; index < end; ++index) text += fmt::format(fmt::runtime(pattern), index, 4 * index);
  return text;
}

/// Makes 40 values on line 2 and 20 on line 3, then reads the 20 on line 4 and the 40 on line 5.
std::string crowdedBody() {
  const std::string_view load = "mov.u32 %r{0}, %clock;\n";
  const std::string_view store = "nanosleep.u32 %r{0};\n";
  return ".reg .u32 %r<60>;\n.loc 1 2 0\n" + repeated(0, 40, load) + ".loc 1 3 0\n" + repeated(40, 60, load) +
         ".loc 1 4 0\n" + repeated(40, 60, store) + ".loc 1 5 0\n" + repeated(0, 40, store);
}

std::string crowded(std::string_view directives, std::string_view file = "absent.cu") {
  return fmt::format("{}.file 1 \"{}\"\n.entry k() {} {{\n{}}}\n", kHead, file, directives, crowdedBody());
}

Explanation explained(const std::string& ptx, driver::Options options = {}) {
  std::vector<Explanation> all;
  options.architecture = "sm_90a";
  options.verify = true;
  options.hooks.onExplanation = [&](Explanation each) { all.push_back(std::move(each)); };
  const CompileResult result = driver::compileModule(ptx, "k.ptx", options);
  INFO(result.log);
  REQUIRE(all.size() == 1);
  return all.front();
}

Section sectionOf(const Explanation& explanation, std::string_view title) {
  const auto found = std::ranges::find(explanation.sections, title, &Section::title);
  REQUIRE(found != explanation.sections.end());
  return *found;
}

TEST_CASE("occupancy follows the CUDA occupancy calculator") {
  const target::Target& hopper = *target::findTarget("sm_90");
  CHECK(occupancyOf(hopper, {256, 32}).blocks == 8);
  CHECK(occupancyOf(hopper, {256, 33}).blocks == 6);
  CHECK(occupancyOf(hopper, {96, 168}).blocks == 4);
  CHECK(occupancyOf(hopper, {32, 16}).blocks == 32);
  CHECK(occupancyOf(hopper, {32, 16, 0, 16}).blocks == 4);
  CHECK(occupancyOf(hopper, {128, 16, 45568}).blocks == 5);
  CHECK(occupancyOf(hopper, {128, 16, 45569}).blocks == 4);
  CHECK(occupancyOf(hopper, {1024, 65}).blocks == 0);
}

TEST_CASE("the next step of occupancy is the largest count that reaches it") {
  const Row row = sectionOf(explained(crowded(".reqntid 256")), "Occupancy").table.rows.at(0);
  CHECK(row == Row{"256", "4", "32", "50%", "57344", "registers", "5 blocks with at most 48 registers"});
  CHECK(sectionOf(explained(crowded(".reqntid 256 .maxnreg 48")), "Occupancy").table.rows.at(0).at(1) == "5");
  CHECK(sectionOf(explained(crowded("")), "Occupancy").table.rows.size() == 5);
}

TEST_CASE("each resource can be the limit") {
  const auto verdict = [](std::string_view threads, std::string_view body) {
    const std::string ptx = fmt::format("{}.entry k() .maxntid {} {{ {} }}", kHead, threads, body);
    const Row row = sectionOf(explained(ptx), "Occupancy").table.rows.at(0);
    return row.at(5) + "; " + row.at(6);
  };
  CHECK(verdict("256", "") == "-; -");
  CHECK(verdict("32", "") == "the SM's block slots; larger blocks");
  CHECK(verdict("768", "") == "the SM's warp slots; another block size");
  CHECK(verdict("64", "bar.sync 15;") == "barriers; 5 blocks with at most 12 barriers");
  CHECK(verdict("128", ".shared .b8 t[48000]; st.volatile.shared.u8 [t], 1;") ==
        "shared memory; 5 blocks with at most 45568 bytes of shared memory");
}

TEST_CASE("the peak is charged to the source lines that make its values") {
  const std::string source = test::scratchPath("user file.cu");
  test::writeFile(
      source, "\xef\xbb\xbf// one\r\n\tmany = load();\r\n  few = l\xc3\xb6\x1b\xff();\r\nstore(few);\r\nstore(many);");
  const Explanation explanation = explained(crowded("", source));
  CHECK(explanation.peak == 60);
  const Section section = sectionOf(explanation, "Register pressure");
  CHECK(section.table.rows ==
        std::vector<Row>{
            {"40", "user file.cu:2", "line 5", "%r0 %r1 %r2 %r3 ...", "many = load();"},
            {"20", "user file.cu:3", "line 4", "%r40 %r41 %r42 %r43 ...", "few = l\xc3\xb6 \xef\xbf\xbd();"}});
  CHECK(section.plot.bars.at(section.plot.peakBar).live == 60);
  CHECK(section.plot.bars.front().live < 3);
  CHECK(sectionOf(explanation, "Spills").paragraphs == Row{"Nothing is spilled to memory."});
}

TEST_CASE("without .loc, the PTX is named and quoted") {
  const std::string ptx = fmt::format(R"({}.entry k() {{ .reg .u32 a, b;
mov.u32 a, %clock;
mov.u32 b, %clock;
nanosleep.u32 b;
nanosleep.u32 a; }})",
                                      kHead);
  CHECK(sectionOf(explained(ptx), "Register pressure").table.rows ==
        std::vector<Row>{{"2", "k.ptx:5,6", "line 8", "a b", "mov.u32 a, %clock;"}});
}

TEST_CASE("spills name their values, their limit and the place that is too full") {
  const auto [directives, option, source] =
      GENERATE(table<const char*, int, const char*>({{".maxnreg 32", 0, ".maxnreg"},
                                                     {".maxntid 1024 .minnctapersm 2", 0, "the launch bounds"},
                                                     {"", 32, "--maxrregcount"}}));
  const Explanation explanation =
      explained(crowded(directives), {.maxRegisters = option != 0 ? std::optional(option) : std::nullopt});
  const Section section = sectionOf(explanation, "Spills");
  CHECK_THAT(section.paragraphs.at(1), Contains(fmt::format("limit of 32 registers, set by {}", source)) &&
                                           Contains("room for 29 values, but 60 are live at absent.cu:3"));
  // Only values that are read last need to go, and each is stored and loaded once.
  REQUIRE(section.table.rows.size() == 1);
  const Row& row = section.table.rows.front();
  CHECK(std::stoul(row.at(0)) * 8 == explanation.spillBytes);
  CHECK(row.at(1) == "absent.cu:2");
  CHECK(row.at(2) == "stack");
  CHECK(row.at(5) == "line 5");
  CHECK(row.at(6) == row.at(0));
}

TEST_CASE("predicates that do not fit are told from spills to memory") {
  const std::string ptx =
      fmt::format("{}.entry k() {{ .reg .u32 %r<12>; .reg .pred %p<12>;\n{}{}}}", kHead,
                  repeated(0, 12, "ld.volatile.shared.u32 %r{0}, [s+{1}];\nsetp.eq.u32 %p{0}, %r{0}, 5;\n"),
                  repeated(0, 12, "@%p{0} st.volatile.shared.u32 [s+{1}], 1;\n"));
  const Section section = sectionOf(explained(ptx, {.optimizationLevel = 0}), "Spills");
  CHECK_THAT(section.paragraphs.at(1), Contains("More than 7 predicates"));
  CHECK(section.table.rows.at(0).at(2) == "general register");
  CHECK_THAT(section.table.rows.at(0).at(7), Contains("%p"));
}

TEST_CASE("a called function that sets the register count is explained with its kernel") {
  const Explanation explanation =
      explained(fmt::format("{}.file 1 \"f.cu\"\n.func f() {{\n{}.reg .pred p; setp.eq.u32 p, %r0, 9; @p call f; "
                            "}}\n.entry k() {{ call f; }}",
                            kHead, crowdedBody()));
  CHECK_THAT(sectionOf(explanation, "Occupancy").paragraphs.at(1), Contains("the called function f"));
  CHECK(sectionOf(explanation, "Register pressure in the called function f").table.rows.at(0).at(1) == "f.cu:2");
  CHECK_THAT(sectionOf(explanation, "Spills in the called function f").paragraphs.at(0), Contains("across calls"));
}

TEST_CASE("a serialised wgmma has its cause and both lines") {
  const auto product = [](std::string_view beforeWait) {
    return fmt::format(R"({}.entry k() {{ .reg .f32 %f<4>; wgmma.fence.sync.aligned;
wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {{%f0, %f1, %f2, %f3}}, 0, 0, 0, 1, 1, 0, 0;
wgmma.commit_group.sync.aligned;
{}
wgmma.wait_group.sync.aligned 0; st.shared.v4.f32 [s+16], {{%f0, %f1, %f2, %f3}}; }})",
                       kHead, beforeWait);
  };
  CHECK_THAT(sectionOf(explained(product("")), "wgmma").paragraphs.at(0), Contains("not serialised"));
  const Row row = sectionOf(explained(product("st.volatile.shared.f32 [s+0], %f1;")), "wgmma").table.rows.at(0);
  CHECK(row.at(1) == "k.ptx:5");
  CHECK(row.at(2) == "k.ptx:7");
  CHECK_THAT(row.at(3), Contains("uses a register of the product"));
  CHECK_THAT(sectionOf(explained(product(""), {.optimizationLevel = 0}), "wgmma").table.rows.at(0).at(3),
             Contains("-O0"));
}

TEST_CASE("explaining never changes the code") {
  const std::string ptx = crowded("");
  for (const std::string_view option : {"-O0", "-O3", "-maxrregcount=24", "-c", "-g", "-lineinfo"}) {
    const CompileResult plain = compile(ptx, {"-arch=sm_90a", option});
    const CompileResult withText = compile(ptx, {"-arch=sm_90a", option, "--explain"});
    CHECK(plain.succeeded);
    CHECK(withText.cubin == plain.cubin);
    CHECK_THAT(withText.log, Contains("Kernel 'k'") && Contains("absent.cu:2"));
    CHECK_THAT(plain.log, !Contains("Kernel"));
  }
}

TEST_CASE("users' text stays text in the page") {
  const std::string source = test::scratchPath("<img src=x>&'.cu");
  const std::string input = test::scratchPath("<b>.ptx");
  const std::string page = test::scratchPath("page.html");
  test::writeFile(source, "\n</title></svg><script>alert(\"x\")</script>\n");
  test::writeFile(input, crowded(".maxnreg 32", source));
  const test::ProgramResult result = test::runProgram({test::programPath("ptxas-ng"), "-arch=sm_90a", input, "-o",
                                                       test::scratchPath("k.cubin"), "--explain-html", page});
  CHECK(result.status == 0);
  CHECK(result.err.empty());
  CHECK_THAT(test::readFile(page), Contains("<svg") && Contains("&lt;script&gt;alert(&quot;x&quot;)") &&
                                       Contains("&lt;b&gt;.ptx") && !Contains("<script") && !Contains("<img") &&
                                       !Contains("<b>") && !Contains("://"));
}

TEST_CASE("a page that cannot be written fails the compile") {
  const std::string output = test::scratchPath("unexplained.cubin");
  const test::ProgramResult result =
      test::runProgram({test::programPath("ptxas-ng"), "-arch=sm_90a", "-ias", crowded(""), "-o", output,
                        "--explain-html", test::scratchPath("absent/page.html")});
  CHECK(result.status == 255);
  CHECK_THAT(result.err, Contains("page.html' could not be opened"));
  CHECK_FALSE(std::filesystem::exists(output));
  CHECK_FALSE(compile(crowded(""), {"-arch=sm_90a", "--explain-html=page.html"}).succeeded);
}

}  // namespace
}  // namespace ptxng
