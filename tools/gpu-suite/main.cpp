// gpu-suite: runs a pack of cubins on a GPU, ours against those of ptxas and against the emulator, and then times them.
#include <fmt/core.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/Regex.h>
#include <llvm/Support/raw_ostream.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <mutex>
#include <stdexcept>
#include <thread>

#include "device.h"
#include "pack.h"
#include "report.h"
#include "support/files.h"

namespace ptxng::gpu {
namespace {

namespace cl = llvm::cl;

constexpr int kTrouble = 2;
constexpr size_t kLaunchesPerTask = 32;
/// The rest of the time is kept for the timings.
constexpr double kShareForChecks = 0.8;
constexpr uint32_t kTimingRounds = 2;

struct Flags {
  cl::OptionCategory group{"gpu-suite options"};
  cl::opt<std::string> pack{cl::Positional, cl::desc("[the pack's folder, if not this program's]"), cl::cat(group)};
  cl::opt<std::string> json{"json", cl::desc("Write every result to a file"), cl::value_desc("FILE"), cl::cat(group)};
  cl::opt<std::string> filter{"filter", cl::desc("Only launches whose 'GROUP: MODULE: KERNEL' matches"),
                              cl::value_desc("REGEX"), cl::init("."), cl::cat(group)};
  cl::opt<double> seconds{"seconds", cl::desc("Stop after this long (450)"), cl::init(450), cl::cat(group)};
  cl::opt<double> patience{"patience", cl::desc("Seconds after which a launch has hung (8)"), cl::init(8),
                           cl::cat(group)};
  cl::opt<unsigned> jobs{"jobs", cl::desc("Workers that share the GPU during the checks (4)"), cl::init(4),
                         cl::cat(group)};
  cl::opt<bool> rehearse{"rehearse", cl::desc("Check the pack itself, with the emulator in the GPU's place"),
                         cl::cat(group)};
};

Clock::duration inSeconds(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

std::string kernelOf(const std::string& line) { return line.substr(0, line.find(' ')); }

/// Some launches of one module. Their results go to `Report::checks` from `firstResult` on.
struct Task {
  const Module* module;
  llvm::ArrayRef<std::string> lines;
  size_t firstResult;
  double position = 0;  ///< Within its group, from 0 to 1.
};

class Suite {
 public:
  Suite(const Flags& flags, std::string worker) : flags_(flags), worker_(std::move(worker)), pack_(readPack()) {
    const llvm::Regex filter(flags.filter);
    if (std::string error; !filter.isValid(error)) throw std::runtime_error("--filter: " + error);
    for (std::vector<Module>* modules : {&pack_.checks, &pack_.timings}) {
      for (Module& module : *modules) {
        std::erase_if(module.launches, [&](const std::string& line) {
          return !filter.match(fmt::format("{}: {}: {}", module.group, module.name, kernelOf(line)));
        });
      }
    }
    report_.origin = pack_.origin;
  }

  Report run() {
    report_.device = "the emulator (NOT HARDWARE: a rehearsal)";
    if (!flags_.rehearse) {
      Device first(worker_, inSeconds(flags_.patience), start_ + inSeconds(flags_.seconds));
      first.start();
      report_.device = first.name();
      report_.hardware = first.isHardware();
    }
    planChecks();
    fmt::print("{} checks on {}\n", report_.checks.size(), report_.device);
    std::fflush(stdout);
    {
      std::vector<std::jthread> threads;
      threads.reserve(flags_.jobs);
      for (unsigned job = 0; job < flags_.jobs; ++job) {
        threads.emplace_back([this] {
          withDevice(kShareForChecks, [&](Device& device) {
            for (size_t next = nextTask_++; next < tasks_.size(); next = nextTask_++) check(device, tasks_[next]);
          });
        });
      }
    }
    if (!flags_.rehearse) timeAll();
    if (report_.checks.empty() && report_.timings.empty()) throw std::runtime_error("no launch matches");
    return std::move(report_);
  }

 private:
  /// Groups advance together, so that each has had its share if the time runs out.
  void planChecks() {
    llvm::StringMap<size_t> groupSizes;
    for (const Module& module : pack_.checks) {
      for (llvm::ArrayRef<std::string> rest = module.launches; !rest.empty();) {
        const llvm::ArrayRef<std::string> lines = rest.take_front(kLaunchesPerTask);
        rest = rest.drop_front(lines.size());
        tasks_.push_back({&module, lines, report_.checks.size(), static_cast<double>(groupSizes[module.group]++)});
        for (const std::string& line : lines) {
          for (const Build& build : module.ours)
            report_.checks.push_back({{module.group, module.name, kernelOf(line), build.setting}});
        }
      }
    }
    for (Task& task : tasks_) task.position /= static_cast<double>(groupSizes[task.module->group]);
    std::ranges::stable_sort(tasks_, {}, &Task::position);
  }

  template <typename Work>
  void withDevice(double shareOfTime, Work work) {
    Device device(worker_, inSeconds(flags_.patience), start_ + inSeconds(shareOfTime * flags_.seconds));
    std::string trouble;
    try {
      work(device);
    } catch (const OutOfTime&) {
      trouble = "the time ran out";
    } catch (const std::exception& error) {
      trouble = error.what();
    }
    const std::lock_guard lock(mutex_);
    if (report_.trouble.empty()) report_.trouble = trouble;
    if (!device.name().empty() && !device.isHardware()) report_.hardware = false;
  }

  void check(Device& device, const Task& task) {
    const Module& module = *task.module;
    std::optional<sim::Program> reference;
    if (module.reference) reference.emplace(readPackFile(*module.reference));
    std::vector<sim::Program> ours;
    ours.reserve(module.ours.size());
    for (const Build& build : module.ours) ours.emplace_back(readPackFile(build.path));
    size_t result = task.firstResult;
    for (const std::string& line : task.lines) {
      const sim::Launch launch = sim::parseLaunch(line);
      const auto witness = [&](const sim::Program& program, const std::string& path) {
        if (!flags_.rehearse) return Witness{program, device.run(path, line, launch)};
        // Another order and other garbage than in the run that it is compared with.
        return Witness{program, emulate(program, launch, {.seed = 77, .garbageSeed = 78, .moveStack = true})};
      };
      const std::optional<Witness> theirs =
          reference && module.reference ? std::optional(witness(*reference, *module.reference)) : std::nullopt;
      for (size_t index = 0; index < ours.size(); ++index)
        report_.checks[result++].ruling = rule(launch, witness(ours[index], module.ours[index].path), theirs);
    }
  }

  /// One worker has the GPU to itself.
  void timeAll() {
    std::vector<std::pair<const Module*, const std::string*>> launches;
    for (const Module& module : pack_.timings) {
      if (!module.reference || module.ours.size() != 1)
        throw std::runtime_error(module.name + " needs two cubins to time");
      for (const std::string& line : module.launches) {
        launches.emplace_back(&module, &line);
        report_.timings.push_back({{module.group, module.name, kernelOf(line), module.ours[0].setting}});
      }
    }
    withDevice(1, [&](Device& device) {
      for (size_t index = 0; index < launches.size(); ++index)
        measure(device, *launches[index].first, *launches[index].second, report_.timings[index]);
    });
  }

  static void measure(Device& device, const Module& module, const std::string& line, Measurement& result) {
    for (uint32_t round = 0; round < kTimingRounds; ++round) {
      const Timing ours = device.time(module.ours[0].path, line);
      const Timing theirs = device.time(module.reference.value_or(""), line);
      if (ours.fault || theirs.fault) {
        result.ruling = ruleOnFaults(ours.fault, theirs.fault);
        return;
      }
      result.ours = round == 0 ? ours.microseconds : std::min(result.ours, ours.microseconds);
      result.reference = round == 0 ? theirs.microseconds : std::min(result.reference, theirs.microseconds);
    }
    result.ruling.verdict = Verdict::Same;
  }

  const Flags& flags_;
  const std::string worker_;
  const Clock::time_point start_ = Clock::now();
  Pack pack_;
  std::vector<Task> tasks_;
  std::atomic<size_t> nextTask_ = 0;
  std::mutex mutex_;
  Report report_;
};

int runSuite(const Flags& flags, const std::filesystem::path& ownFolder) {
  if (flags.jobs == 0 || !(flags.seconds > 0) || !(flags.patience > 0))
    throw std::runtime_error("--jobs, --seconds and --patience must be above 0");
  const std::string json = flags.json.empty() ? "" : std::filesystem::absolute(flags.json.getValue()).string();
  // An earlier run's results must not pass for this one's.
  if (!json.empty()) std::filesystem::remove(json);
  std::filesystem::current_path(flags.pack.empty() ? ownFolder : std::filesystem::path(flags.pack.getValue()));
  const Report report = Suite(flags, ownFolder / "gpu-worker").run();
  fmt::print("{}", report.text());
  if (json.empty()) return report.status();
  writeOutputOrThrow(json, llvm::formatv("{0}\n", report.json()).str());
  return report.status();
}

}  // namespace
}  // namespace ptxng::gpu

int main(int argc, char** argv) {
  using namespace ptxng::gpu;
  try {
    Flags flags;
    cl::HideUnrelatedOptions(flags.group);
    if (!cl::ParseCommandLineOptions(argc, argv, "Runs a pack of cubins on a GPU.\n", &llvm::errs())) return kTrouble;
    return runSuite(flags, std::filesystem::canonical("/proc/self/exe").parent_path());
  } catch (const OutOfTime&) {
    llvm::errs() << "gpu-suite: the driver did not start in time, so nothing was run\n";
  } catch (const std::exception& error) {
    llvm::errs() << "gpu-suite: " << error.what() << '\n';
  }
  return kTrouble;
}
