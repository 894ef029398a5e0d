// Runs each .ori file below tests/phases. Its comments say what to do and what must come out:
//   // phases: A, B    runs these, verifying after each          // level: 0     the level, 3 if absent
//   // expect: TEXT    the output has TEXT, after the last such  // absent: TEXT the output lacks TEXT
//   // knob: NAME=VALUE                                          // arch: sm_75  the target, sm_90 if absent
//   // error: TEXT     instead, a step fails with TEXT
#include <llvm/ADT/StringExtras.h>

#include <catch2/catch.hpp>

#include "analysis/verifier.h"
#include "common/environment.h"
#include "ori/knobs.h"
#include "ori/text.h"
#include "phases/table.h"
#include "support/diagnostics.h"

namespace ptxng {
namespace {

std::vector<std::string> directives(llvm::StringRef text, const std::string& key) {
  std::vector<std::string> values;
  for (const llvm::StringRef line : llvm::split(text, '\n')) {
    const llvm::StringRef value = line.split("// " + key + ": ").second.trim();
    if (!value.empty()) values.push_back(value.str());
  }
  return values;
}

std::string runTextTest(const std::string& text) {
  const std::vector<std::string> level = directives(text, "level");
  const std::vector<std::string> architecture = directives(text, "arch");
  ori::Knobs knobs;
  for (const std::string& assignment : directives(text, "knob")) setKnob(knobs, assignment);
  const ori::CodeOptions options = {.optLevel = static_cast<uint8_t>(level.empty() ? 3 : std::stoi(level.front())),
                                    .knobs = &knobs};
  const target::Target& target = *target::findTarget(architecture.empty() ? "sm_90" : architecture.front());
  ori::Function fn = ori::parseFunction(text, target, options);
  analysis::verify(fn);
  for (const std::string& list : directives(text, "phases")) {
    for (const llvm::StringRef name : llvm::split(list, ',')) {
      const phases::Phase& phase = phases::allPhases()[phases::findPhase(name.trim()).value()];
      REQUIRE(phase.run != nullptr);
      phase.run(fn);
      analysis::verify(fn);
    }
  }
  std::string output = print(fn);
  CHECK(print(ori::parseFunction(output, target, options)) == output);
  return output;
}

TEST_CASE("every optimisation has a text test, and every idle phase a documented reason") {
  const std::string reasons = test::readFile(test::sourcePath("docs/idle-phases.md"));
  std::vector<void (*)(ori::Function&)> tested;
  for (const std::string& path : test::sourceFiles("tests/phases", ".ori")) {
    for (const std::string& list : directives(test::readFile(path), "phases")) {
      for (const llvm::StringRef name : llvm::split(list, ','))
        tested.push_back(phases::allPhases()[phases::findPhase(name.trim()).value()].run);
    }
  }
  for (const phases::Phase& phase : phases::allPhases()) {
    INFO(phase.name);
    CHECK((phase.status != phases::Status::Active) ==
          (reasons.find("`" + std::string(phase.name) + "`,") != std::string::npos ||
           reasons.find("`" + std::string(phase.name) + "` |") != std::string::npos));
    CHECK((!phase.isOptional() || phase.run == nullptr || std::ranges::count(tested, phase.run) > 0));
  }
  CHECK(std::ranges::count(phases::allPhases(), phases::Status::Active, &phases::Phase::status) >= 115);
}

TEST_CASE("phases do to Ori text what its comments expect") {
  for (const std::string& path : test::sourceFiles("tests/phases", ".ori")) {
    INFO(path);
    const std::string text = test::readFile(path);
    if (const std::vector<std::string> errors = directives(text, "error"); !errors.empty()) {
      CHECK_THROWS_WITH(runTextTest(text), Catch::Contains(errors.front()));
      continue;
    }
    std::string output;
    CHECK_NOTHROW(output = runTextTest(text));
    INFO(output);
    const std::vector<std::string> expected = directives(text, "expect");
    const std::vector<std::string> absent = directives(text, "absent");
    CHECK(expected.size() + absent.size() > 0);
    size_t position = 0;
    for (const std::string& wanted : expected) {
      INFO("expected: " << wanted);
      const size_t found = output.find(wanted, position);
      CHECK(found != std::string::npos);
      if (found != std::string::npos) position = found + wanted.size();
    }
    for (const std::string& unwanted : absent) CHECK_THAT(output, !Catch::Contains(unwanted));
  }
}

}  // namespace
}  // namespace ptxng
