// Each chip has its own gaps in what ptxas emits, and --verify knows them.
#include <catch2/catch.hpp>

#include "common/environment.h"
#include "ptxas-ng/compile.h"

namespace ptxng {
namespace {

TEST_CASE("Arithmetic on uniform values keeps to the forms that ptxas emits for each architecture") {
  const std::string ptx = test::readFile(test::sourcePath("tests/driver/uniform_loop.ptx"));
  for (const std::string sm : {"75", "80", "86", "87", "88", "89", "90", "100", "103", "110", "120", "121"}) {
    const CompileResult result = compile(ptx, {"-arch=sm_" + sm, "--verify"});
    INFO(result.log);
    CHECK(result.succeeded);
  }
}

}  // namespace
}  // namespace ptxng
