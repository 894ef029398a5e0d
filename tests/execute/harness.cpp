#include "execute/harness.h"

#include <fmt/core.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringRef.h>

#include <algorithm>
#include <array>
#include <catch2/catch.hpp>
#include <cstdlib>
#include <filesystem>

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
    {"ours-r24", true, "-O3", "--maxrregcount=24", "ptxas-O3"},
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

}  // namespace

Compiled::Compiled(std::string_view ptx, const CompileOptions& options) {
  const bool linked = options.linked || std::getenv("PTXNG_LINKED") != nullptr;
  if (linked && !haveNvidiaTool("nvlink")) return;
  const std::string& stem = stem_ = nextModulePath();
  const std::string input = stem + ".ptx";
  writeFile(input, fmt::format("{}{}", ptx.find(".version") == std::string_view::npos ? kPtxHeader : "", ptx));
  for (const CompilerSetting& setting : kCompilerSettings) {
    if (!isSelected(setting) || (!setting.ours && (options.oursOnly || !haveNvidiaTool("ptxas")))) continue;
    if (setting.name == options.without) continue;
    const std::string output = fmt::format("{}.{}.cubin", stem, setting.name);
    std::vector<std::string> command = {
        setting.ours ? programPath("ptxas-ng") : "ptxas",
        ptx.find(".target sm_90a") == std::string_view::npos ? "-arch=sm_90" : "-arch=sm_90a",
        std::string(setting.level),
        options.fmad ? "--fmad=true" : "--fmad=false",
        input,
        "-o",
        output};
    if (!setting.flag.empty()) command.emplace_back(setting.flag);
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
