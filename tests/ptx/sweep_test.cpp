// Compares what we accept with what ptxas accepts, over the whole instruction table.
#include <fmt/format.h>

#include <array>
#include <catch2/catch.hpp>
#include <numeric>
#include <sstream>

#include "common/environment.h"
#include "parsed.h"
#include "sweep_cases.h"

namespace ptxng::ptx {
namespace {

struct SweepTarget {
  std::string version;
  std::string sm;
};

/// ptxas expands some instructions into PTX of its own, and reports faults there under small line numbers.
constexpr size_t kFirstCaseLine = 100000;
constexpr size_t kCasesPerRun = 500;

std::string sweepModule(const SweepTarget& target, const std::vector<SweepCase>& cases,
                        const std::vector<size_t>& chosen) {
  std::string text =
      fmt::format(".version {} .target sm_{} .address_size 64 {}", target.version, target.sm, sweepDeclarations());
  text += target.version >= "8.3" ? " .reg .b128 b128_;\n" : "\n";
  text += fmt::format("#line {} \"cases\"\n", kFirstCaseLine);
  for (const size_t index : chosen) text += cases[index].text + "\n";
  return text + "}\n";
}

/// For each line of a module, its first error.
using LineErrors = std::vector<std::pair<size_t, std::string>>;

LineErrors ourErrors(const std::string& text, const SweepTarget& /*target*/) {
  LineErrors errors;
  const Parsed parsed(text);
  for (const Diagnostic& message : parsed.diagnostics.messages()) {
    if (message.severity >= Severity::Error)
      errors.emplace_back(parsed.module.position(message.line).line, message.text);
  }
  return errors;
}

/// A failure that names no line is given as line 0.
LineErrors ptxasErrors(const std::string& text, const SweepTarget& target) {
  const std::string path = test::scratchPath("sweep.ptx");
  test::writeFile(path, text);
  const test::ProgramResult result = test::runProgram({"ptxas", "-w", "-arch=compute_" + target.sm, path});
  LineErrors errors;
  std::istringstream lines(result.err);
  for (std::string line; std::getline(lines, line);) {
    const size_t number = line.find(", line ");
    if (number == std::string::npos || line.find("; info") != std::string::npos) continue;
    errors.emplace_back(std::stoul(line.substr(number + 7)), line.substr(line.find(": ", number) + 2));
  }
  if (result.status != 0 && errors.empty())
    errors.emplace_back(0, "failed without a line: " + result.err.substr(0, result.err.find('\n')));
  return errors;
}

/// The first message for each case; empty if it is accepted. A fatal error hides later ones, so what is left runs
/// again.
std::vector<std::string> verdicts(const SweepTarget& target, const std::vector<SweepCase>& cases,
                                  LineErrors (*judge)(const std::string&, const SweepTarget&)) {
  std::vector<std::string> messages(cases.size());
  std::vector<std::vector<size_t>> work;
  for (size_t index = 0; index < cases.size(); ++index) {
    if (index % kCasesPerRun == 0) work.emplace_back();
    work.back().push_back(index);
  }
  while (!work.empty()) {
    std::vector<size_t> chosen = std::move(work.back());
    work.pop_back();
    const LineErrors errors = judge(sweepModule(target, cases, chosen), target);
    if (errors.empty()) continue;
    for (const auto& [line, text] : errors) {
      const size_t position = chosen.size() == 1 ? 0 : line - kFirstCaseLine;
      if (position < chosen.size() && messages[chosen[position]].empty()) messages[chosen[position]] = text;
    }
    if (std::erase_if(chosen, [&](size_t index) { return !messages[index].empty(); }) == 0) {
      work.emplace_back(chosen.begin() + std::ssize(chosen) / 2, chosen.end());
      chosen.resize(chosen.size() / 2);
    }
    if (!chosen.empty()) work.push_back(std::move(chosen));
  }
  return messages;
}

struct Agreement {
  size_t cases = 0;
  size_t bothAccept = 0;
  size_t bothRefuse = 0;
  size_t sameText = 0;
  size_t onlyWeAccept = 0;
  size_t onlyPtxasAccepts = 0;
  std::string differences;

  void add(const SweepCase& sweepCase, const std::string& ours, const std::string& theirs) {
    ++cases;
    if (ours.empty() == theirs.empty()) {
      ++(ours.empty() ? bothAccept : bothRefuse);
      sameText += !ours.empty() && ours == theirs ? 1 : 0;
      return;
    }
    ++(ours.empty() ? onlyWeAccept : onlyPtxasAccepts);
    differences +=
        fmt::format("{}\t{}\t{}{}\n", ours.empty() ? "ptxas refuses" : "we refuse", sweepCase.text, ours, theirs);
  }
};

/// One tally for each kind of Change.
std::array<Agreement, 3> sweep(const SweepTarget& target, const std::vector<SweepCase>& cases) {
  const std::vector<std::string> ours = verdicts(target, cases, ourErrors);
  const std::vector<std::string> theirs = verdicts(target, cases, ptxasErrors);
  std::array<Agreement, 3> tallies;
  for (size_t index = 0; index < cases.size(); ++index) {
    tallies[static_cast<size_t>(cases[index].change)].add(cases[index], ours[index], theirs[index]);
  }
  return tallies;
}

void reportSweep(const SweepTarget& target, const std::vector<SweepCase>& cases) {
  constexpr std::string_view kChanges[] = {"as in the table", "a word changed", "an operand changed"};
  const std::array<Agreement, 3> tallies = sweep(target, cases);
  for (size_t change = 0; change < tallies.size(); ++change) {
    const Agreement& tally = tallies[change];
    if (tally.cases == 0) continue;
    fmt::print(
        "{}== {} sm_{}, {}: {} cases, both accept {}, both refuse {} (same text {}), only we accept {}, only ptxas "
        "{}\n",
        tally.differences, target.version, target.sm, kChanges[change], tally.cases, tally.bothAccept, tally.bothRefuse,
        tally.sameText, tally.onlyWeAccept, tally.onlyPtxasAccepts);
    CHECK(tally.onlyWeAccept + tally.onlyPtxasAccepts == 0);
  }
}

std::vector<SweepCase> unchangedCases(uint32_t perRow, uint32_t seed) {
  std::vector<SweepCase> cases = makeSweepCases(perRow, seed);
  std::erase_if(cases, [](const SweepCase& sweepCase) { return sweepCase.change != Change::Nothing; });
  return cases;
}

}  // namespace

TEST_CASE("ptxas and we accept the same rows of the instruction table") {
  if (!test::haveNvidiaTool("ptxas")) return;
  const SweepTarget target = GENERATE(SweepTarget{"9.0", "90a"}, SweepTarget{"7.0", "80"}, SweepTarget{"8.8", "100f"});
  const Agreement tally = sweep(target, unchangedCases(3, 1))[0];
  CAPTURE(target.sm);
  CHECK_THAT(tally.differences, Catch::Equals(""));
  CHECK(tally.bothAccept > 500);
  CHECK(tally.bothRefuse > 100);
}

TEST_CASE("ptxas and we agree on each instruction with one thing changed") {
  if (!test::haveNvidiaTool("ptxas")) return;
  const SweepTarget target = GENERATE(SweepTarget{"9.0", "90a"}, SweepTarget{"9.0", "100a"});
  for (const Agreement& tally : sweep(target, makeSweepCases(2, 2))) {
    CAPTURE(target.sm);
    CHECK(tally.cases > 1000);
    CHECK_THAT(tally.differences, Catch::Equals(""));
  }
}

TEST_CASE("ptxas and we agree on operands that only some targets check") {
  if (!test::haveNvidiaTool("ptxas")) return;
  const SweepTarget target = {"9.0", GENERATE("75", "89", "90a", "100a", "120a")};
  std::vector<SweepCase> cases;
  for (const char* text : {
           "vote.sync.uni.pred pred_, f16x2_, u32_;",
           "mma.sync.aligned.m8n8k32.row.col.s32.u4.s4.s32 {s32_,s32_}, {u32_}, {pred_}, {s32_,s32_};",
           "mma.sync.aligned.m16n8k16.row.col.f16.e4m3.e5m2.f16 {%laneid,b32_}, {b32_,b32_}, {b32_}, {b32_,b32_};",
           ("mma.sp.sync.aligned.m16n8k32.row.col.s32.s8.u8.s32 {b32_,b32_,b32_,b32_}, {pred_,b32_}, {u32_,u32_}, "
            "{s32_,s32_,s32_,s32_}, b32_, 1;"),
           ("tex.grad.cube.v4.f32.f32 {b32_,b32_,b32_,b32_}, [texture, {f32_,f32_,f32_,f32_}], {f32_,f32_,f32_,f32_}, "
            "{f32_,f32_,f32_,f32_}, s32_, f32_;"),
           "tex.grad.2d.v2.f16x2.f32 {b32_,b32_}, [texture, {f32_,f32_}], {b32_,b32_}, {sv,b32_}, b32_;",
           "red.async.relaxed.global.gpu.dec.u32 [u64_], b32_;",
       })
    cases.push_back({.text = text, .change = Change::Nothing});
  const Agreement tally = sweep(target, cases)[0];
  CAPTURE(target.sm);
  CHECK_THAT(tally.differences, Catch::Equals(""));
  CHECK(tally.bothAccept > 0);
  CHECK(tally.bothRefuse > 0);
}

TEST_CASE("the whole sweep agrees with ptxas", "[.report]") {
  reportSweep({"9.0", sweptArchitecture().substr(3)}, makeSweepCases(sweptCasesPerRow(), Catch::rngSeed()));
}

TEST_CASE("the sweep agrees with ptxas on Blackwell", "[.blackwell]") {
  const std::vector<SweepCase> cases = makeSweepCases(8, Catch::rngSeed());
  for (const char* sm : {"100a", "120a"}) reportSweep({"9.0", sm}, cases);
}

TEST_CASE("the gates agree with ptxas for each target", "[.gates]") {
  const std::vector<SweepCase> cases = unchangedCases(4, Catch::rngSeed());
  const SweepTarget older[] = {{"6.3", "75"},  {"7.0", "80"},  {"7.4", "86"},   {"7.8", "89"},   {"7.8", "90"},
                               {"8.0", "90a"}, {"8.3", "90a"}, {"8.6", "100a"}, {"8.7", "120a"}, {"8.8", "100f"}};
  for (const SweepTarget& target : older) reportSweep(target, cases);
  for (const std::string sm : {"75", "80", "86", "87", "88", "89", "90", "90a"}) reportSweep({"9.0", sm}, cases);
  for (const std::string sm : {"100", "103", "110", "120", "121"}) {
    for (const char* suffix : {"", "a", "f"}) reportSweep({"9.0", sm + suffix}, cases);
  }
}

}  // namespace ptxng::ptx
