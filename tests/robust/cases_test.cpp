// Each file of cases/ once made the fuzzer's target of its extension fail.
#include <catch2/catch.hpp>

#include "common/environment.h"
#include "libfuzzer/targets.h"

namespace ptxng::fuzz {
namespace {

TEST_CASE("what the fuzzer has found stays mended") {
  for (const std::string& path : test::sourceFiles("tests/robust/cases", "")) {
    INFO(path);
    CHECK(findFault(path.substr(path.rfind('.') + 1), test::readFile(path)).value_or("") == "");
  }
}

}  // namespace
}  // namespace ptxng::fuzz
