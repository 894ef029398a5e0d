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

}  // namespace
}  // namespace ptxng::test
