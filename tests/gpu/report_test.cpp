#include "gpu-suite/report.h"

#include <catch2/catch.hpp>

namespace ptxng::gpu {
namespace {

TEST_CASE("only a whole run on hardware without findings passes") {
  const auto status = [](const std::vector<Verdict>& verdicts, bool hardware = true, const std::string& trouble = "") {
    Report report = {.hardware = hardware, .trouble = trouble};
    for (const Verdict verdict : verdicts) report.checks.push_back({.ruling = {verdict}});
    return report.status();
  };
  using enum Verdict;
  CHECK(status({Same, Inconclusive}) == 0);
  CHECK(status({Same}, false) == 2);
  CHECK(status({Same}, true, "the worker did not start again") == 2);
  CHECK(status({Same, NotRun}) == 2);
  CHECK(status({Inconclusive}) == 2);
  for (const Verdict finding : {DiffersFromPtxas, DiffersFromEmulator, Fault, Hang, BothFail})
    CHECK(status({Same, finding, NotRun}) == 1);
}

}  // namespace
}  // namespace ptxng::gpu
