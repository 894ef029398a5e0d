// Compiles and runs the kernels of loops.ptx under options that steer the phases.
#pragma once

#include <catch2/catch.hpp>
#include <string>
#include <vector>

#include "common/environment.h"
#include "ptxas-ng/compile.h"
#include "sim/emulator.h"

namespace ptxng::test {

enum LaunchOfLoops : uint8_t { kShortRows, kLongRows, kRare };

inline std::string loopsPath() { return sourcePath("tests/recipes/loops.ptx"); }

inline CompileResult build(const std::vector<std::string>& flags, const std::string& ptx = readFile(loopsPath())) {
  std::vector<std::string_view> words = {"-arch=sm_90", "--fmad=false", "--verify"};
  words.insert(words.end(), flags.begin(), flags.end());
  return compile(ptx, words);
}

inline std::string cubinWith(const std::vector<std::string>& flags, const std::string& ptx = readFile(loopsPath())) {
  const CompileResult result = build(flags, ptx);
  INFO(result.log);
  REQUIRE(result.succeeded);
  return result.cubin;
}

inline sim::Outcome outcomeOf(const std::string& cubin, const std::string& launch) {
  const sim::Outcome outcome = sim::Program(cubin).run(sim::parseLaunch(launch), {.fixedSchedule = true});
  REQUIRE((outcome.fault ? outcome.fault->message : "").empty());
  return outcome;
}

inline std::string launchLine(LaunchOfLoops launch) { return sim::findLaunchLines(readFile(loopsPath())).at(launch); }

/// Checks that both leave the same memory, and returns their outcomes.
inline std::pair<sim::Outcome, sim::Outcome> runBoth(const std::string& first, const std::string& second,
                                                     const std::string& launch) {
  std::pair outcomes(outcomeOf(first, launch), outcomeOf(second, launch));
  CHECK_THAT(findDifference(outcomes.first, outcomes.second).value_or(""), Catch::Equals(""));
  return outcomes;
}

inline std::string scratchFile(std::string_view name, std::string_view text) {
  const std::string path = scratchPath(name);
  writeFile(path, text);
  return path;
}

}  // namespace ptxng::test
