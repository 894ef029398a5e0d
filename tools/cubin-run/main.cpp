// cubin-run: runs a cubin's kernels on the emulator or on a GPU, and compares two cubins.
#include <fmt/core.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/Error.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/JSON.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/raw_ostream.h>

#include <algorithm>
#include <optional>
#include <stdexcept>

#include <llvm/ADT/StringExtras.h>
#include "sim/gpu.h"
#include "sim/judge.h"
#include "support/files.h"
#include "support/limits.h"

namespace {

namespace cl = llvm::cl;
using namespace ptxng::sim;

constexpr int kFinding = 1;
constexpr int kTrouble = 2;

struct Flags {
  cl::OptionCategory group{"cubin-run options"};
  cl::opt<std::string> cubin{cl::Positional, cl::Required, cl::desc("A.cubin"), cl::cat(group)};
  cl::opt<std::string> launch{"launch", cl::desc("Run one launch line"), cl::value_desc("LINE"), cl::cat(group)};
  cl::opt<std::string> launches{"launches", cl::desc("Run each '// launch:' line of a file"),
                                cl::value_desc("FILE.ptx"), cl::cat(group)};
  cl::opt<bool> automatic{"auto", cl::desc("Run each kernel with made-up arguments"), cl::cat(group)};
  cl::opt<std::string> cache{"cache", cl::desc("Keep the launches that --auto finds in this folder"),
                             cl::value_desc("DIR"), cl::cat(group)};
  cl::opt<std::string> against{"against", cl::desc("Compare memory with this cubin's"), cl::value_desc("B.cubin"),
                               cl::cat(group)};
  cl::opt<bool> gpu{"gpu", cl::desc("Run on the first GPU instead of the emulator"), cl::cat(group)};
  cl::opt<std::string> dump{"dump", cl::desc("Write each buffer to DIR/argN.bin afterwards"), cl::value_desc("DIR"),
                            cl::cat(group)};
  cl::opt<std::string> profile{"profile", cl::desc("Add the block counts to this file, for ptxas-ng --profile-use"),
                               cl::value_desc("FILE"), cl::cat(group)};
  cl::opt<bool> json{"json", cl::desc("Print JSON"), cl::cat(group)};
  cl::opt<std::string> kernel{"kernel", cl::desc("Run only this kernel's launches"), cl::value_desc("NAME"),
                              cl::cat(group)};
  cl::opt<uint64_t> trace{"trace", cl::desc("Print one thread's instructions and results on stderr"),
                          cl::value_desc("THREAD"), cl::cat(group)};
  cl::opt<uint64_t> seed{"seed", cl::desc("Pick the order of threads and the garbage"), cl::init(1), cl::cat(group)};
  cl::opt<uint64_t> budget{"budget", cl::desc("The most warp instructions for one run"),
                           cl::init(RunOptions().stepBudget), cl::cat(group)};
};

std::string readFile(const std::string& path) {
  const auto buffer = ptxng::readInput(path, ptxng::limits::kCubinBytes);
  if (!buffer) throw std::runtime_error(fmt::format("{}: {}", path, buffer.getError().message()));
  return (*buffer)->getBuffer().str();
}

Program loadProgram(const std::string& path) {
  const std::string bytes = readFile(path);
  try {
    return Program(bytes);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(fmt::format("{}: {}", path, error.what()));
  }
}

void dumpBuffers(const std::string& folder, const Outcome& outcome) {
  std::error_code error = llvm::sys::fs::create_directories(folder);
  const auto dump = [&](const Argument& argument, const std::string& name) {
    if (error || !argument.isBuffer) return;
    error = ptxng::writeOutput(fmt::format("{}/arg{}.bin", folder, name), llvm::toStringRef(argument.bytes));
  };
  for (size_t index = 0; index < outcome.arguments.size(); ++index) {
    dump(outcome.arguments[index], std::to_string(index));
    for (const Argument& member : outcome.arguments[index].members)
      dump(member, fmt::format("{}@{}", index, member.offset));
  }
  if (error) throw std::runtime_error(fmt::format("{}: {}", folder, error.message()));
}

class Runner {
 public:
  explicit Runner(const Flags& flags) : flags_(flags), options_{.seed = flags.seed, .stepBudget = flags.budget} {
    if (flags.launch.getNumOccurrences() + flags.launches.getNumOccurrences() + (flags.automatic ? 1 : 0) != 1) {
      throw std::runtime_error("give one of --launch, --launches and --auto");
    }
    if (flags.trace.getNumOccurrences() != 0) {
      options_.trace = [](std::string_view line) { fmt::print(stderr, "{}\n", line); };
      options_.traceThread = flags.trace;
    }
    options_.countsBlocks = !flags.profile.empty();
    if (options_.countsBlocks && flags.automatic) throw std::runtime_error("--profile needs real launches, not --auto");
    if (uint64_t size = 0; options_.countsBlocks && !llvm::sys::fs::file_size(flags.profile, size) && size != 0)
      profile_ = ptxng::profile::parseProfile(readFile(flags.profile), flags.profile);
    if (flags.gpu) {
      if (flags.automatic || options_.trace || options_.countsBlocks)
        throw std::runtime_error("--auto, --trace and --profile need the emulator, not --gpu");
      gpu_.emplace();
      return;
    }
    program_ = loadProgram(flags.cubin);
    if (!flags.against.empty()) against_ = loadProgram(flags.against);
  }

  int run() {
    const Program* against = against_ ? &*against_ : nullptr;
    if (flags_.automatic && program_) {
      for (const ptxng::cubin::Kernel& kernel : program_->file().kernels()) {
        const std::string name(kernel.name);
        if (kernel.isEntry && wanted(name))
          report(name, judgeMadeUpLaunches(*program_, against, kernel, options_, flags_.cache));
      }
    }
    for (const Launch& launch : launches()) {
      if (wanted(launch.kernel))
        report(launch.kernel, program_ ? judgeLaunch(*program_, against, launch, options_) : judgeOnGpu(launch));
    }
    if (results_.empty() && !flags_.kernel.empty()) throw std::runtime_error("nothing launches " + flags_.kernel);
    if (results_.empty()) fmt::print(stderr, "cubin-run: there is nothing to launch\n");
    if (options_.countsBlocks) writeProfile();
    if (flags_.json) llvm::json::OStream(llvm::outs(), 2).value(std::move(results_));
    if (flags_.json) llvm::outs() << '\n';
    return status_;
  }

 private:
  bool wanted(const std::string& kernel) const { return flags_.kernel.empty() || flags_.kernel == kernel; }

  std::vector<Launch> launches() const {
    if (flags_.launch.getNumOccurrences() != 0) return {parseLaunch(flags_.launch)};
    std::vector<Launch> parsed;
    if (flags_.automatic) return parsed;
    for (const std::string& line : findLaunchLines(readFile(flags_.launches))) parsed.push_back(parseLaunch(line));
    return parsed;
  }

  void writeProfile() const { ptxng::writeOutputOrThrow(flags_.profile, formatProfile(profile_)); }

  Judgement judgeOnGpu(const Launch& launch) const {
    const auto runFile = [&](const std::string& path) { return gpu_.value().run(readFile(path), launch); };
    return judgeOutcomes(runFile(flags_.cubin),
                         flags_.against.empty() ? std::nullopt : std::optional(runFile(flags_.against)));
  }

  void report(const std::string& kernel, const Judgement& judgement) {
    if (judgement.verdict == Verdict::Differs || judgement.verdict == Verdict::Fault) {
      status_ = std::max(status_, judgement.trouble ? kTrouble : kFinding);
    }
    const bool counted = !judgement.outcome.fault && judgement.outcome.counts.warps != 0;
    if (counted && !profile_.add(judgement.outcome.counts))
      fmt::print(stderr, "cubin-run: the PTX of {} has changed, so its earlier counts are replaced\n", kernel);
    if (!flags_.dump.empty()) dumpBuffers(flags_.dump, judgement.outcome);
    const auto text = [](std::string_view bytes) {
      return llvm::json::isUTF8(bytes) ? std::string(bytes) : llvm::json::fixUTF8(bytes);
    };
    const auto count = [&](uint64_t value) { return gpu_ ? llvm::json::Value(nullptr) : value; };
    llvm::json::Object result{{"kernel", text(kernel)},
                              {"verdict", text(spelling(judgement.verdict))},
                              {"device", gpu_ ? text(gpu_->name()) : "emulator"},
                              {"instructions", count(judgement.outcome.instructions)},
                              {"cycles", count(judgement.outcome.cycles)}};
    std::string counts =
        fmt::format("{} instructions, {} modelled cycles", judgement.outcome.instructions, judgement.outcome.cycles);
    if (const auto& against = judgement.against) {
      result["against_instructions"] = count(against->instructions);
      result["against_cycles"] = count(against->cycles);
      counts += fmt::format("; against {} and {}", against->instructions, against->cycles);
    }
    if (const auto& coverage = judgement.coverage) {
      result["launches"] = coverage->launches;
      result["inconclusive_launches"] = coverage->inconclusiveLaunches;
      result["code_instructions"] = coverage->instructions;
      result["code_executed"] = coverage->executed;
      counts += fmt::format("; {} launches ran {} of its {} instructions", coverage->launches, coverage->executed,
                            coverage->instructions);
    }
    if (!judgement.cause.empty()) result["cause"] = judgement.cause;
    if (!judgement.detail.empty()) result["detail"] = text(judgement.detail);
    results_.push_back(std::move(result));
    if (flags_.json) return;
    fmt::print("{}: {}{} ({})\n", kernel, spelling(judgement.verdict),
               judgement.cause.empty() ? "" : ", " + judgement.cause, gpu_ ? "on " + gpu_->name() : counts);
    if (!judgement.detail.empty()) fmt::print("  {}\n", judgement.detail);
  }

  const Flags& flags_;
  RunOptions options_;
  std::optional<Program> program_;
  std::optional<Program> against_;
  std::optional<Gpu> gpu_;
  ptxng::profile::Profile profile_;
  llvm::json::Array results_;
  int status_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
  try {
    Flags flags;
    cl::HideUnrelatedOptions(flags.group);
    if (!cl::ParseCommandLineOptions(argc, argv, "Runs a cubin's kernels, and compares two cubins.\n", &llvm::errs()))
      return kTrouble;
    const int status = Runner(flags).run();
    ptxng::finishStandardOutput();
    return status;
  } catch (const std::exception& error) {
    llvm::errs() << "cubin-run: " << error.what() << '\n';
    return kTrouble;
  }
}
