#include <catch2/catch.hpp>

#include "analysis/verifier.h"
#include "ori/text.h"
#include "random_function.h"
#include "regalloc/checker.h"
#include "regalloc/regalloc.h"

namespace ptxng {
namespace {

/// Returns how many of the functions spilled.
uint32_t allocateRandomFunctions(uint32_t firstSeed, uint32_t count, uint32_t limit) {
  uint32_t spilled = 0;
  for (uint32_t seed = firstSeed; seed < firstSeed + count; ++seed) {
    ori::Function fn = test::randomFunction(seed, limit);
    try {
      analysis::verify(fn);
      const regalloc::AllocationChecker checker(fn);
      regalloc::allocateRegisters(fn);
      analysis::verify(fn);
      checker.check(fn);
    } catch (const std::exception& error) {
      FAIL("seed " << seed << ", limit " << limit << ": " << error.what() << '\n'
                   << print(test::randomFunction(seed, limit)) << print(fn));
    }
    if (fn.resources.spillStoreBytes > 0) ++spilled;
  }
  return spilled;
}

TEST_CASE("random functions are allocated correctly under every limit") {
  CHECK(allocateRandomFunctions(0, 200, 24) > 100);
  CHECK(allocateRandomFunctions(300, 150, 41) > 30);
  CHECK(allocateRandomFunctions(450, 150, 255) == 0);
}

TEST_CASE("many more random functions are allocated correctly", "[.long]") {
  for (const uint32_t limit : {24, 25, 32, 50, 72}) CHECK(allocateRandomFunctions(1000 * limit, 1000, limit) > 0);
}

}  // namespace
}  // namespace ptxng
