#include <catch2/catch.hpp>

#include "common/environment.h"
#include "execute/harness.h"

namespace ptxng::test {
namespace {

TEST_CASE("whole programs leave the same bits as they do from ptxas", "[programs]") {
  if (!haveNvidiaTool("ptxas")) return;
  for (const std::string& path : sourceFiles("tests/execute/programs", ".ptx")) {
    INFO(path);
    const std::string ptx = readFile(path);
    const Compiled module(ptx);
    const std::vector<std::string> lines = sim::findLaunchLines(ptx);
    REQUIRE_FALSE(lines.empty());
    for (const std::string& line : lines) module.checkSameAsPtxas(sim::parseLaunch(line));
  }
}

TEST_CASE("CUDA programs leave the same bits as they do from ptxas", "[programs][cuda]") {
  if (!haveNvidiaTool("ptxas") || !haveNvidiaTool("nvcc")) return;
  for (const std::string& path : sourceFiles("tests/execute/programs", ".cu")) {
    INFO(path);
    const std::string ptx = scratchPath("program.ptx");
    const ProgramResult compiled = runProgram({"nvcc", "-std=c++17", "-arch=sm_90", "-ptx", path, "-o", ptx});
    INFO(compiled.err);
    REQUIRE(compiled.status == 0);
    const Compiled module(readFile(ptx));
    for (const std::string& line : sim::findLaunchLines(readFile(path)))
      module.checkSameAsPtxas(sim::parseLaunch(line));
  }
}

}  // namespace
}  // namespace ptxng::test
