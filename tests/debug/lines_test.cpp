// Line tables, as NVIDIA's tools and readelf read them.
#include <fmt/core.h>
#include <llvm/ADT/StringExtras.h>

#include <catch2/catch.hpp>
#include <regex>

#include "common/environment.h"
#include "debug/tables.h"
#include "driver/compile.h"
#include "ori/function.h"
#include "ptxas-ng/compile.h"
#include "support/diagnostics.h"

namespace ptxng::test {
namespace {

using Catch::Matchers::Contains;
using Lines = std::vector<std::string>;

std::string replaced(const std::string& text, const char* pattern, const std::string& with) {
  return std::regex_replace(text, std::regex(pattern), with);
}

std::string linesPtx(const std::string& kernel = "k") {
  return replaced(readFile(sourcePath("tests/debug/lines.ptx")), "NAME", kernel);
}

std::string outputOf(Lines command, const std::string& cubin) {
  command.push_back(scratchPath("lines.cubin"));
  writeFile(command.back(), cubin);
  const ProgramResult result = runProgram(command);
  INFO(result.err);
  REQUIRE(result.status == 0);
  return result.out;
}

/// For each instruction with that mnemonic, the places that nvdisasm names before it, sorted.
Lines placesOf(const std::string& cubin, std::string_view mnemonic, const std::string& flag = "-gi") {
  Lines places;
  std::string current;
  bool inList = false;
  const std::string listing = outputOf({"nvdisasm", "-c", flag}, cubin);
  for (const llvm::StringRef line : llvm::split(listing, '\n')) {
    const bool isPlace = line.contains("//## File");
    if (isPlace && !inList) current.clear();
    if (isPlace) current += replaced(line.str(), R"re(.*?File "([^"]*)", line (\d+).*)re", "$1:$2 ");
    inList = isPlace;
    if (line.contains(fmt::format(" {}", mnemonic))) places.push_back(current);
  }
  std::ranges::sort(places);
  return places;
}

std::string sectionOf(const std::string& cubin, std::string_view name) {
  const cubin::File file(cubin);
  const cubin::Section* section = file.findSection(name);
  return section != nullptr ? std::string(section->data.begin(), section->data.end()) : "(none)";
}

TEST_CASE("nvdisasm finds the lines and the inlined calls that it finds in ptxas's cubin") {
  if (!haveNvidiaTool("ptxas") || !haveNvidiaTool("nvdisasm")) return;
  for (const std::string option : {"-O3", "-O0", "-c", "-g"}) {
    CAPTURE(option);
    const std::string ours = compileQuietly(linesPtx(), {option});
    const std::string theirs = referenceCubin(linesPtx(), {"-arch=sm_90", option});
    CHECK(placesOf(ours, "FLO") == Lines{"helpers.h:30 helpers.h:21 /my sources/k.cu:12 "});
    for (const std::string flag : {"-g", "-gi", "-gp"}) {
      for (const std::string_view mnemonic : {"POPC", "FLO"}) {
        CHECK(placesOf(ours, mnemonic, flag) == placesOf(theirs, mnemonic, flag));
      }
    }
  }
  const std::string theirs = referenceCubin(linesPtx(), {"-arch=sm_90"});
  CHECK(sectionOf(compileQuietly(linesPtx(), {}), ".nv_debug_ptx_txt") == sectionOf(theirs, ".nv_debug_ptx_txt"));
}

TEST_CASE("each copy of a function that we inline names its own call") {
  if (!haveNvidiaTool("nvdisasm")) return;
  // nvdisasm does not repeat a line for adjacent instructions, whatever they were inlined at.
  const std::string cubin = compileQuietly(linesPtx(), {"-O0"});
  CHECK(placesOf(cubin, "BREV") == Lines{"helpers.h:41 /my sources/k.cu:13 ", "helpers.h:41 /my sources/k.cu:14 "});
  CHECK(placesOf(cubin, "BREV", "-gp") == Lines(2, ".nv_debug_ptx_txt:10 "));
  CHECK(sectionOf(cubin, ".debug_str").ends_with(std::string("inner\0reversed\0", 15)));
  CHECK(placesOf(compileQuietly(linesPtx(), {"-g"}), "BREV") == Lines{"helpers.h:41 "});
  // A callee behind its kernel's code.
  const std::string called = replaced(linesPtx(), "\tbrev", ".reg .b32 x; alloca.u32 x, in; brev");
  CHECK(placesOf(compileQuietly(called, {}), "BREV") == Lines{"helpers.h:41 "});
}

TEST_CASE("an error in an inlined function names its PTX line") {
  driver::Options options = {.architecture = "sm_90"};
  options.plantFault = [](ori::Function& fn, std::string_view) {
    for (const ori::Block& block : fn.blocks) {
      const auto found = std::ranges::find(block.instrs, ori::Opcode::BREV, &ori::Instr::opcode);
      if (found != block.instrs.end()) throw CompileError((*found)->line, "planted");
    }
  };
  CHECK_THAT(driver::compileModule(linesPtx(), "k.ptx", options).log, Contains("k.ptx, line 10; error   : planted"));
}

TEST_CASE("nvlink joins our line tables with ptxas's") {
  if (!haveNvidiaTool("ptxas") || !haveNvidiaTool("nvdisasm") || !haveNvidiaTool("nvlink")) return;
  const std::string theirs = referenceCubin(linesPtx("first"), {"-arch=sm_90", "-c"});
  const std::string linked = linkObjects({theirs, compileQuietly(linesPtx("second"), {"-c"})});
  CHECK(placesOf(linked, "POPC") ==
        Lines{"helpers.h:20 /my sources/first.cu:12 ", "helpers.h:20 /my sources/second.cu:12 "});
  const std::string reference = linkObjects({theirs, referenceCubin(linesPtx("second"), {"-arch=sm_90", "-c"})});
  CHECK(placesOf(linked, "POPC", "-gp") == placesOf(reference, "POPC", "-gp"));
  CHECK_THAT(outputOf({"cuobjdump", "-elf"}, linked), Contains("Set context to 3 and function offset to 0x1"));
}

TEST_CASE("readelf reads the line table") {
  const std::string rows = outputOf({"readelf", "--debug-dump=decodedline"}, compileQuietly(linesPtx(), {}));
  for (const char* row : {R"(helpers\.h +30 )", R"(helpers\.h +41 )", R"(k\.cu +15 )"}) {
    CHECK(std::regex_search(rows, std::regex(row)));
  }
}

TEST_CASE("line information changes no code, and can be left out") {
  const std::string bare = replaced(linesPtx(), R"(\.loc .*)", "");
  for (const std::string_view level : {"-O0", "-O3"}) {
    const std::string plain = compileQuietly(bare, {level});
    CHECK(sectionOf(plain, ".debug_line") == "(none)");
    CHECK(compileQuietly(linesPtx(), {level, "-lineinfo", "-suppress-debug-info"}) == plain);
    for (const std::string& cubin : {compileQuietly(bare, {level, "-lineinfo"}), compileQuietly(linesPtx(), {level})}) {
      CHECK(sectionOf(cubin, ".nv_debug_line_sass") != "(none)");
      CHECK(sectionOf(cubin, ".text.k") == sectionOf(plain, ".text.k"));
    }
  }
  const std::string suppressed = compileQuietly(linesPtx(), {"-g", "-suppress-debug-info"});
  CHECK(sectionOf(suppressed, ".nv_debug_info_reg_sass") == "(none)");
  CHECK(sectionOf(suppressed, ".text.k") == sectionOf(compileQuietly(linesPtx(), {"-g"}), ".text.k"));
}

TEST_CASE("debug information depends neither on threads nor on how the file was saved") {
  std::string saved = "\xef\xbb\xbf" + replaced(linesPtx(), "\n", "\r\n");
  saved.resize(saved.size() - 2);
  for (const std::string_view option : {"-lineinfo", "-g"}) {
    const std::string cubin = compileQuietly(linesPtx(), {option, "-c", "-split-compile=1"});
    CHECK((compileQuietly(saved, {option, "-c", "-split-compile=2"}) == cubin));
  }
}

TEST_CASE("a module for debugging refuses to be optimised") {
  const std::string ptx = replaced(linesPtx(), "sm_90", "sm_90, debug");
  CHECK_THAT(compile(ptx, {"-arch=sm_90", "-O1"}).log, Contains("Optimized debugging not supported"));
}

}  // namespace
}  // namespace ptxng::test
