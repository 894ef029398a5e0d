#include "execute/harness.h"

#include <fmt/core.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringRef.h>

#include <algorithm>
#include <array>
#include <catch2/catch.hpp>
#include <cstdlib>
#include <filesystem>
#include <regex>

#include "common/environment.h"
#include "execute/kept_launches.h"

namespace ptxng::test {
namespace {

struct CompilerSetting {
  std::string_view name;
  bool ours;
  std::string_view level;
  std::string_view flag;
  std::string_view reference;
};

constexpr std::array<CompilerSetting, 5> kCompilerSettings = {{
    {"ptxas-O0", false, "-O0"},
    {"ptxas-O3", false, "-O3"},
    {"ours-O0", true, "-O0", "", "ptxas-O0"},
    {"ours-O3", true, "-O3", "", "ptxas-O3"},
    {"ours-r24", true, "-O3", "--maxrregcount=", "ptxas-O3"},
}};

bool isSelected(const CompilerSetting& setting) {
  const char* list = std::getenv("PTXNG_COMPILERS");
  if (list == nullptr) return true;
  llvm::SmallVector<llvm::StringRef> prefixes;
  llvm::StringRef(list).split(prefixes, ',');
  return std::ranges::any_of(prefixes, [&](llvm::StringRef prefix) { return setting.name.starts_with(prefix); });
}

/// A path without its extension for the next module's files.
std::string nextModulePath() {
  static int count = 0;
  const char* folder = std::getenv("PTXNG_KEEP");
  if (folder == nullptr) return scratchPath("module");
  std::filesystem::create_directories(folder);
  return fmt::format("{}/module{}", folder, count++);
}

bool succeeds(const std::vector<std::string>& command, std::string_view compiler) {
  const ProgramResult result = runProgram(command);
  if (result.status == 0) return true;
  FAIL_CHECK(fmt::format("{}: {} ended with status {}\n{}{}", compiler, command.front(), result.status,
                         result.out.substr(0, 2000), result.err.substr(0, 2000)));
  return false;
}

/// Blanks each kernel that is refused for the architecture, and returns whether the rest is a module.
bool leaveOutLacking(const std::string& input, const std::string& architecture, std::vector<std::string>& kernels) {
  std::string ptx = readFile(input);
  const std::vector<std::string> command = {programPath("ptxas-ng"), "-arch=" + architecture, "-O0", "-c", input, "-o",
                                            scratchPath("front-end")};
  for (ProgramResult result = runProgram(command); result.status != 0; result = runProgram(command)) {
    CHECK_THAT(result.err, !Catch::Contains("Internal error"));
    const std::regex unknownGap(R"(error +: .* by ptxas-ng)");
    if (std::regex_search(result.err, unknownGap)) FAIL_CHECK(result.err);
    const std::string before = ptx;
    const std::regex complaint(R"(line (\d+); (error|fatal))");
    for (std::sregex_iterator each(result.err.begin(), result.err.end(), complaint); each != std::sregex_iterator();
         ++each) {
      size_t at = 0;
      for (int line = std::stoi((*each)[1]); line > 0; --line) at = before.find('\n', at) + 1;
      const size_t entry = before.rfind(".entry ", at);
      if (entry == std::string::npos) return false;
      const size_t name = entry + std::string_view(".entry ").size();
      kernels.push_back(before.substr(name, before.find_first_of("( ", name) - name));
      size_t end = before.find('{', entry);
      for (int depth = 1; depth != 0; depth += before[end] == '{' ? 1 : -1) end = before.find_first_of("{}", end + 1);
      std::replace_if(&ptx[before.rfind('\n', entry)], &ptx[end + 1], [](char c) { return c != '\n'; }, ' ');
    }
    if (ptx == before) return false;
    writeFile(input, ptx);
  }
  return true;
}

}  // namespace

Compiled::Compiled(std::string_view ptx, const CompileOptions& options) {
  const bool linked = options.linked || std::getenv("PTXNG_LINKED") != nullptr;
  if (linked && !haveNvidiaTool("nvlink")) return;
  const std::string& stem = stem_ = nextModulePath();
  const std::string input = stem + ".ptx";
  std::string text =
      retargeted(fmt::format("{}{}", ptx.find(".version") == std::string_view::npos ? kPtxHeader : "", ptx));
  std::string architecture =
      ptx.find(".target sm_90a") == std::string_view::npos ? testedArchitecture() : testedSpecificArchitecture();
  if (!options.only.empty()) {
    const uint32_t sm = testedSm() == 90 ? options.only.front() : testedSm();
    if (std::ranges::count(options.only, sm) == 0) return;
    architecture = fmt::format("sm_{}{}", sm, sm < 90 ? "" : "a");
    text = std::regex_replace(text, std::regex(R"(\.version \S+\s+\.target \w+)"),
                              ".version 9.0\n.target " + architecture);
  }
  writeFile(input, text);
  if (testedSm() != 90 && options.only.empty() && !leaveOutLacking(input, architecture, leftOut_)) return;
  for (const CompilerSetting& setting : kCompilerSettings) {
    if (!isSelected(setting) || (!setting.ours && (options.oursOnly || !haveNvidiaTool("ptxas")))) continue;
    if (setting.name == options.without) continue;
    const std::string output = fmt::format("{}.{}.cubin", stem, setting.name);
    std::vector<std::string> command = {setting.ours ? programPath("ptxas-ng") : "ptxas",
                                        "-arch=" + architecture,
                                        std::string(setting.level),
                                        options.fmad ? "--fmad=true" : "--fmad=false",
                                        input,
                                        "-o",
                                        output};
    if (!setting.flag.empty()) command.push_back(fmt::format("{}{}", setting.flag, options.tightLimit));
    command.insert(command.end(), options.flags.begin(), options.flags.end());
    if (linked && std::ranges::count(options.flags, "-ewp") == 0) command.emplace_back("-c");
    if (!succeeds(command, setting.name)) continue;
    if (linked) {
      std::filesystem::rename(output, stem + ".unlinked.cubin");
      if (!succeeds({"nvlink", command[1], stem + ".unlinked.cubin", "-o", output}, setting.name)) continue;
    }
    if (setting.ours) succeeds({programPath("cubin-check"), "--strict", output}, setting.name);
    cubins_.push_back({std::string(setting.name), sim::Program(readFile(output))});
  }
}

std::vector<Run> Compiled::runAllowingFaults(const sim::Launch& launch, const sim::RunOptions& options) const {
  std::vector<Run> runs;
  if (std::ranges::count(leftOut_, launch.kernel) != 0) return runs;
  runs.reserve(cubins_.size());
  for (const Cubin& cubin : cubins_) runs.push_back({cubin.compiler, cubin.program.run(launch, options)});
  if (std::getenv("PTXNG_KEEP") != nullptr &&
      std::ranges::none_of(runs, [](const Run& run) { return run.outcome.fault.has_value(); }))
    keepLaunch(stem_, launch);
  return runs;
}

std::vector<Run> Compiled::run(const sim::Launch& launch, const sim::RunOptions& options) const {
  std::vector<Run> runs = runAllowingFaults(launch, options);
  std::erase_if(runs, [](const Run& run) {
    if (run.outcome.fault) FAIL_CHECK(run.compiler << ": " << run.outcome.fault->message);
    return run.outcome.fault.has_value();
  });
  return runs;
}

void Compiled::checkSameAsPtxas(const sim::Launch& launch, const sim::RunOptions& options) const {
  const std::vector<Run> runs = run(launch, options);
  for (const CompilerSetting& setting : kCompilerSettings) {
    const auto ours = std::ranges::find(runs, setting.name, &Run::compiler);
    const auto reference = std::ranges::find(runs, setting.reference, &Run::compiler);
    if (ours == runs.end() || reference == runs.end()) continue;
    INFO(launch.kernel << ": " << setting.name << " against " << setting.reference);
    CHECK(sim::findDifference(ours->outcome, reference->outcome).value_or("same") == "same");
  }
}

}  // namespace ptxng::test
