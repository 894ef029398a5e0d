#include "libfuzzer/targets.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/raw_ostream.h>

#include <array>
#include <stdexcept>
#include <vector>

#include "analysis/verifier.h"
#include "check/check.h"
#include "diff/report.h"
#include "driver/compile.h"
#include "driver/option_table.h"
#include "explain/explanation.h"
#include "ori/text.h"
#include "profile/profile.h"
#include "profile/ptx_lines.h"
#include "sim/emulator.h"
#include "sim/made_up_launch.h"
#include "target/target.h"

namespace ptxng::fuzz {
namespace {

using Fault = std::optional<std::string>;

// Repeats make an option likelier.
// clang-format off
constexpr auto kOptions = std::to_array<std::string_view>({
    "-O0", "-O0", "-O1", "-O2", "-O4", "-O5", "-Ofc=max", "-Ofc=min", "-g", "-g", "-lineinfo", "-c", "-c", "-ewp", "-v",
    "--verify", "--verify", "--verify", "--verify", "--verify-each", "--explain", "--explain-html=unused",
    "--maxrregcount=24", "--maxrregcount=24", "--maxrregcount=32", "--maxrregcount=255", "-func-maxrregcount=24",
    "--maxntid=1024", "--minnctapersm=32", "--override-directive-values", "--fmad=false", "-pic=false", "-pic=true",
    "-dlcm=cg", "-flcm=cv", "-fscm=wt", "--disable-optimizer-constants", "--make-errors-visible-at-exit",
    "--device-stack-protector=true", "--sp-bounds-check", "--suppress-debug-info", "--warn-on-spills",
    "--warn-on-double-precision-use", "--warn-on-local-memory-usage", "--entry=k", "--split-compile=2",
    "--random-recipe=1", "--random-recipe=2", "--random-recipe=3", "--random-recipe=4", "--disable-phase=all",
    "--phase-limit=3", "--phase-limit=12", "--phase-limit=25", "--schedule=max-ilp", "--schedule=min-registers",
    "--knob=predicate-size=64", "--knob=spare-registers=0", "--knob=recompute-percent=100", "--knob=unroll-factor=7",
    "--dump-after=AllocateRegisters"});
// clang-format on

std::string sourceFile(std::string_view relative) {
  const auto buffer = llvm::MemoryBuffer::getFile(fmt::format("{}/{}", PTXNG_SOURCE_DIR, relative));
  if (!buffer) throw std::logic_error(fmt::format("{} is missing", relative));
  return (*buffer)->getBuffer().str();
}

Fault compileAndJudge(std::string_view ptx, const driver::Options& options) {
  const CompileResult result = driver::compileModule(ptx, "fuzzed.ptx", options);
  for (const llvm::StringRef line : llvm::split(result.log, '\n')) {
    if (line.contains(": Internal error")) return line.str();
  }
  if (!result.succeeded && (result.log.empty() || !result.cubin.empty())) return "A failure is silent, or has a cubin";
  if (!result.cubin.empty()) cubin::File{result.cubin};
  return {};
}

/// The architecture is that of `.target`.
Fault tryPtx(std::string_view input) {
  const llvm::StringRef text = input;
  const std::string architecture =
      "-arch=sm_" + text.split(".target sm_").second.take_while([](char c) { return llvm::isAlnum(c); }).str();
  std::vector<std::string_view> words = {architecture};
  if (text.starts_with(kOptionsMark)) {
    for (const std::string_view word : llvm::split(text.split('\n').first, ' ')) {
      if (llvm::is_contained(kOptions, word)) words.push_back(word);
    }
  }
  driver::Invocation invocation;
  invocation.architecture = "sm_90a";
  try {
    driver::InvocationBuilder builder;
    for (const auto& [option, value] : driver::splitArguments(words)) builder.add(option, value);
    invocation = std::move(builder).finish();
  } catch (const driver::UsageError&) {
    // The text is still worth compiling.
  }
  if (invocation.explanationPage) {
    invocation.hooks.onExplanation = [](explain::Explanation each) { explain::formatPage("", std::span(&each, 1)); };
  }
  return compileAndJudge(input, invocation);
}

Fault steerLoops(std::vector<driver::UserFile> driver::Options::* files, std::string_view input) {
  static const std::string loops = sourceFile("tests/recipes/loops.ptx");
  driver::Options options = {.architecture = "sm_90", .verifyEach = true};
  (options.*files).push_back({"fuzzed", std::string(input)});
  return compileAndJudge(loops, options);
}

Fault tryRecipe(std::string_view input) { return steerLoops(&driver::Options::recipes, input); }

Fault tryProfile(std::string_view input) {
  std::string written;
  try {
    written = profile::formatProfile(profile::parseProfile(input, "fuzzed"));
  } catch (const CompileError&) {
    return {};
  }
  if (profile::formatProfile(profile::parseProfile(written, "written")) != written)
    return "A profile reads back changed";
  return steerLoops(&driver::Options::profiles, input);
}

Fault tryOri(std::string_view input) {
  try {
    const ori::Function fn = ori::parseFunction(input, *target::findTarget("sm_90"), {});
    analysis::verify(fn);
    ori::print(fn);
  } catch (const CompileError&) {
    // Refused.
  }
  return {};
}

void compareAndReport(const cubin::File& before, const cubin::File& after, const diff::Options& options) {
  const diff::Comparison comparison = {"a", "b", {diff::compareCubins(before, after, options)}};
  diff::writeText(llvm::nulls(), comparison, options, {});
  diff::writeJson(llvm::nulls(), comparison, options);
  diff::writeHtml(llvm::nulls(), comparison, options);
}

void emulateBriefly(std::string_view bytes) {
  const sim::Program program(bytes);
  for (const cubin::Kernel& kernel : program.file().kernels()) {
    if (!kernel.isEntry) continue;
    const sim::MadeUpLaunch made = sim::LaunchMaker(check::targetOf(program.file()).isa(), kernel, 1).first(0, 0);
    sim::RunOptions options = made.apply({}, kernel);
    options.stepBudget = 300;
    program.run(made.launch(kernel), options);
    return;
  }
}

/// What cubin-check, cubin-diff and cubin-run do, which includes what cubin-dis does.
Fault tryCubin(std::string_view input) {
  static const cubin::File other(sourceFile("tests/golden/lineinfo.cubin"));
  const auto mayRefuse = [](auto read) {
    try {
      read();
    } catch (const std::runtime_error&) {
      // The programs print these. Any other exception has no words for a user.
    }
  };
  mayRefuse([&] {
    const cubin::File file(input);
    mayRefuse([&] { check::checkCubin(file, {.strict = true}); });
    mayRefuse([&] { compareAndReport(other, file, {}); });
    mayRefuse([&] { compareAndReport(file, file, {.abi = true}); });
    mayRefuse([&] {
      const profile::PtxLines lines(file);
      for (const cubin::Kernel& kernel : file.kernels()) {
        if (const uint32_t line = lines.lineAt(*kernel.text, 16); line != 0) lines.text(line);
      }
    });
    mayRefuse([&] { emulateBriefly(input); });
  });
  return {};
}

}  // namespace

std::span<const std::string_view> fuzzedOptions() { return kOptions; }

std::optional<std::string> findFault(std::string_view target, std::string_view input) {
  constexpr auto kTargets = std::to_array<std::pair<std::string_view, Fault (*)(std::string_view)>>(
      {{"ptx", tryPtx}, {"recipe", tryRecipe}, {"profile", tryProfile}, {"ori", tryOri}, {"cubin", tryCubin}});
  const auto* found = llvm::find_if(kTargets, [&](const auto& each) { return each.first == target; });
  if (found == kTargets.end()) throw std::invalid_argument(fmt::format("There is no target '{}'", target));
  try {
    return found->second(input);
  } catch (const std::exception& error) {
    return fmt::format("Uncaught exception: {}", error.what());
  }
}

}  // namespace ptxng::fuzz
