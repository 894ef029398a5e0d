#include "report.h"

#include <fmt/core.h>
#include <llvm/ADT/MapVector.h>

#include <algorithm>
#include <cmath>

namespace ptxng::gpu {
namespace {

constexpr int kReportVersion = 1;
/// The JSON has them all.
constexpr size_t kMostFindingsShown = 30;

std::string_view nameOf(Verdict verdict) { return kVerdictNames.at(static_cast<size_t>(verdict)); }

template <typename Test>
size_t countRulings(const Report& report, Test test) {
  const auto passes = [&](const auto& each) { return test(each.ruling.verdict); };
  return std::ranges::count_if(report.checks, passes) + std::ranges::count_if(report.timings, passes);
}

size_t countNotRun(const Report& report) {
  return countRulings(report, [](Verdict verdict) { return verdict == Verdict::NotRun; });
}

std::string findingLine(const Subject& subject, const Ruling& ruling) {
  return fmt::format("{}: {}: {} at {}: {}: {}\n", subject.group, subject.module, subject.kernel, subject.setting,
                     nameOf(ruling.verdict), ruling.detail);
}

std::string findingLines(const Report& report) {
  std::vector<const Check*> found;
  for (const Check& check : report.checks) {
    if (isFinding(check.ruling.verdict)) found.push_back(&check);
  }
  // What blames the compiler comes before what blames the emulator.
  std::ranges::stable_partition(found,
                                [](const Check* each) { return each->ruling.verdict != Verdict::DiffersFromEmulator; });
  std::string text;
  for (const Check* check : llvm::ArrayRef(found).take_front(kMostFindingsShown))
    text += findingLine(check->subject, check->ruling);
  if (found.size() > kMostFindingsShown)
    text += fmt::format("and {} more: see --json\n", found.size() - kMostFindingsShown);
  return text;
}

std::string timingLines(const Report& report) {
  std::string text;
  llvm::MapVector<llvm::StringRef, std::pair<double, size_t>> logarithms;
  for (const auto& [subject, ruling, ours, reference] : report.timings) {
    if (isFinding(ruling.verdict)) text += findingLine(subject, ruling);
    if (ruling.verdict != Verdict::Same) continue;
    text += fmt::format("{:10.1f} us, ptxas {:10.1f} us, {:5.2f}  {} {:.40}\n", ours, reference, ours / reference,
                        subject.group, subject.kernel);
    logarithms[subject.group].first += std::log(ours / reference);
    ++logarithms[subject.group].second;
  }
  for (const auto& [group, sum] : logarithms) {
    text += fmt::format("{}: {:.3f} of the time of ptxas's code, as the geometric mean of {}\n", group.str(),
                        std::exp(sum.first / static_cast<double>(sum.second)), sum.second);
  }
  return text;
}

std::string countLines(const Report& report) {
  llvm::MapVector<llvm::StringRef, std::array<size_t, kVerdictNames.size()>> groups;
  for (const Check& check : report.checks) ++groups[check.subject.group].at(static_cast<size_t>(check.ruling.verdict));
  std::string text;
  for (const auto& [group, counts] : groups) {
    text += fmt::format("{}: {} {}", group.str(), counts[0], kVerdictNames[0]);
    for (size_t index = 1; index < counts.size(); ++index) {
      if (counts.at(index) != 0) text += fmt::format(", {} {}", counts.at(index), kVerdictNames.at(index));
    }
    text += '\n';
  }
  const auto alone = std::ranges::count_if(report.checks, [](const Check& check) {
    return check.ruling.verdict == Verdict::Same && !check.ruling.againstPtxas;
  });
  return alone == 0
             ? text
             : fmt::format("{}{} of those that are the same had only the emulator to compare with\n", text, alone);
}

llvm::json::Value utf8(std::string_view text) {
  return llvm::json::isUTF8(text) ? std::string(text) : llvm::json::fixUTF8(text);
}

llvm::json::Object entryFor(const Subject& subject, const Ruling& ruling) {
  llvm::json::Object entry{{"group", subject.group},
                           {"module", subject.module},
                           {"kernel", subject.kernel},
                           {"setting", subject.setting},
                           {"verdict", utf8(nameOf(ruling.verdict))}};
  if (!ruling.detail.empty()) entry["detail"] = utf8(ruling.detail);
  return entry;
}

}  // namespace

int Report::status() const {
  if (!hardware) return 2;
  if (countRulings(*this, isFinding) != 0) return 1;
  const bool compared = countRulings(*this, [](Verdict verdict) { return verdict == Verdict::Same; }) != 0;
  return compared && trouble.empty() && countNotRun(*this) == 0 ? 0 : 2;
}

std::string Report::text() const {
  std::string text = timingLines(*this) + findingLines(*this) + countLines(*this);
  if (!trouble.empty()) text += fmt::format("ended early: {}\n", trouble);
  text += fmt::format("{}\n{} findings, {} not run, on {}\n", origin, countRulings(*this, isFinding),
                      countNotRun(*this), device);
  constexpr std::array<std::string_view, 3> kEnds = {"PASSED on hardware\n", "FAILED on hardware\n",
                                                     "INCOMPLETE on hardware\n"};
  return text.append(hardware ? kEnds.at(status()) : "NOT A HARDWARE RUN: this says nothing about a GPU\n");
}

llvm::json::Value Report::json() const {
  llvm::json::Array checked;
  llvm::json::Array timed;
  for (const Check& check : checks) {
    llvm::json::Object entry = entryFor(check.subject, check.ruling);
    entry["against_ptxas"] = check.ruling.againstPtxas;
    checked.push_back(std::move(entry));
  }
  for (const Measurement& timing : timings) {
    llvm::json::Object entry = entryFor(timing.subject, timing.ruling);
    if (timing.ruling.verdict == Verdict::Same) {
      entry["verdict"] = "timed";
      entry["microseconds"] = timing.ours;
      entry["ptxas_microseconds"] = timing.reference;
    }
    timed.push_back(std::move(entry));
  }
  return llvm::json::Object{{"version", kReportVersion},    {"hardware", hardware},
                            {"device", utf8(device)},       {"origin", origin},
                            {"status", status()},           {"trouble", utf8(trouble)},
                            {"checks", std::move(checked)}, {"timings", std::move(timed)}};
}

}  // namespace ptxng::gpu
