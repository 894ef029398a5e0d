#include "sim/launch_search.h"

#include <fmt/core.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/JSON.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/xxhash.h>

#include <llvm/Support/FormatVariadic.h>
#include <algorithm>
#include <stdexcept>
#include "support/files.h"

namespace ptxng::sim {
namespace {

/// Of the cache's files, and of the search. Raise it when a made-up launch comes to mean something else.
constexpr uint32_t kPlanVersion = 2;

// The search's effort, in warp instructions.
constexpr uint64_t kSearchEffort = 250'000;
constexpr uint64_t kEffortPerInstruction = 200;
constexpr uint64_t kEffortWithoutLaunch = 800'000;
constexpr uint64_t kEffortPerRun = 400;
/// It gives up when this much for each instruction that is left has brought nothing.
constexpr uint64_t kPatiencePerInstruction = 1'000;
constexpr uint64_t kLeastPatience = 16'000;
constexpr uint64_t kFirstBudget = 16'000;

bool storedSomething(const Outcome& outcome) {
  return std::ranges::any_of(outcome.regions, [](const Region& region) { return !region.isRequest; });
}

class LaunchSearch {
 public:
  LaunchSearch(const Program& program, const cubin::Kernel& kernel, RunOptions options)
      : program_(program),
        kernel_(kernel),
        options_(std::move(options)),
        maker_(*mercury::findIsa(program.file().sm()), kernel, options_.seed),
        random_(options_.seed + 1),
        length_(codeLength(program.file(), kernel)) {
    options_.trace = nullptr;
    options_.modelCycles = false;
  }

  LaunchPlan run() && {
    findFirst();
    if (!sound_.empty()) widen();
    dropCovered();
    for (Trial& trial : sound_) plan_.launches.push_back(std::move(trial.launch));
    return std::move(plan_);
  }

 private:
  struct Trial {
    MadeUpLaunch launch;
    llvm::BitVector executed;
    uint64_t instructions = 0;
  };

  enum class Result : uint8_t { Gain, NoGain, TooLong, WrongShape };

  void findFirst() {
    if (!maker_.roles().reachesMemory) {
      plan_.doubt = {"no effect", "the kernel has no instruction that could change memory"};
      return;
    }
    constexpr uint32_t kPlainAttempts = 8;
    budget_ = kFirstBudget;
    uint32_t recipe = 0;
    uint32_t shape = 0;
    for (uint32_t attempt = 1; sound_.empty() && spent_ < kEffortWithoutLaunch && !plan_.blame; ++attempt) {
      const Result result = consider(maker_.first(recipe, shape), true);
      if (result == Result::TooLong) budget_ = std::min(budget_ * 3 / 2, kMadeUpBudget);
      if (result == Result::WrongShape || attempt % kPlainAttempts == 0) ++shape;
      if (result != Result::WrongShape || attempt % 5 == 0) ++recipe;
      if (attempt >= kPlainAttempts && sound_.empty()) consider(variation(), true);
    }
  }

  void widen() {
    constexpr uint32_t kShapesInARow = 8;
    const uint64_t end = spent_ + std::max(kSearchEffort, kEffortPerInstruction * length_);
    budget_ = std::clamp(2 * sound_.front().instructions + 4 * uint64_t{length_}, kFirstBudget, kMadeUpBudget);
    uint32_t shape = 0;
    for (uint64_t lastGain = spent_; spent_ < end && !plan_.blame;) {
      const uint64_t left = std::max<uint64_t>(length_, proved_.count()) - proved_.count();
      if (left == 0 || spent_ - lastGain >= kLeastPatience + kPatiencePerInstruction * left) break;
      MadeUpLaunch launch = variation();
      Result result = consider(launch, false);
      // The code that has run so far may have been too little to tell the block's shape.
      for (uint32_t retry = 0; result == Result::WrongShape && retry < kShapesInARow && left * 2 > length_; ++retry) {
        launch.block = maker_.first(0, ++shape).block;
        result = consider(launch, true);
      }
      if (result == Result::Gain) lastGain = spent_;
    }
  }

  /// Looking for races is slow, but ends a run that has one early.
  Result consider(const MadeUpLaunch& madeUp, bool expectRaces) {
    const Launch launch = madeUp.launch(kernel_, program_.file().sm());
    RunOptions options = madeUp.apply(options_, kernel_);
    options.stepBudget = std::min(options.stepBudget, budget_);
    RunOptions plain = plainRun(options);
    plain.findRaces = expectRaces;
    options.findRaces = !plain.findRaces;
    const Outcome outcome = program_.run(launch, plain);
    const bool isFirst = spent_ == 0;
    spent_ += outcome.instructions + kEffortPerRun;
    const auto faults = [&](FaultKind kind) { return outcome.fault && outcome.fault->kind == kind; };
    if (faults(FaultKind::Hazard) || (isFirst && faults(FaultKind::BadCode))) plan_.blame = outcome.fault;
    const Trial trial = {madeUp, outcome.executed, outcome.instructions};
    if ((!outcome.fault || sound_.empty()) && outcome.executed.test(reached_)) {
      reached_ |= outcome.executed;
      parents_.push_back(trial);
    }
    if (!sound_.empty() && !outcome.executed.test(proved_)) return Result::NoGain;

    const bool idle = !outcome.fault && !storedSomething(outcome);
    options.stepBudget = std::min(options_.stepBudget, 2 * budget_);
    const std::optional<Doubt> doubt =
        idle ? Doubt{"no effect", "the launch changed no memory"} : findDoubt(program_, launch, options, outcome);
    if (!idle && !outcome.fault) spent_ += outcome.instructions;
    if (isFirst && doubt) plan_.doubt = {doubt->cause, doubt->detail + "; in " + madeUp.describe()};
    if (faults(FaultKind::StepBudget)) return Result::TooLong;
    if (doubt) return idle || faults(FaultKind::BadAddress) ? Result::NoGain : Result::WrongShape;
    proved_ |= outcome.executed;
    sound_.push_back(trial);
    return Result::Gain;
  }

  /// How many instructions from `index` on no sound launch has run, or before the first of those, no launch.
  uint32_t gapAt(uint32_t index) const {
    const llvm::BitVector& done = sound_.empty() ? reached_ : proved_;
    if (index >= length_) return 0;
    const int next = done.find_first_in(index, length_);
    return (next < 0 ? length_ : static_cast<uint32_t>(next)) - index;
  }

  /// Picks a decision with much unproved code behind it, and changes what it depends on in a launch that reaches it.
  MadeUpLaunch variation() {
    const std::vector<Trial>& pool = sound_.empty() || random_.below(4) == 0 ? parents_ : sound_;
    if (pool.empty()) return maker_.first(random_.below(8), random_.below(4));
    const Trial& parent = pool[pool.size() - 1 - random_.below(1 + random_.below(pool.size()))];
    const Decision* chosen = nullptr;
    uint64_t total = 0;
    for (const Decision& decision : maker_.roles().decisions) {
      const uint32_t index = decision.index;
      if (!parent.executed[index] && (index == 0 || !parent.executed[index - 1])) continue;
      const uint32_t weight = std::min(gapAt(index) + gapAt(index + 1) + gapAt(decision.target), 200U);
      if (weight != 0 && random_.below(total += weight) < weight) chosen = &decision;
    }
    if (chosen == nullptr || random_.below(8) == 0) return maker_.vary(parent.launch, WordSet().set(), 0);
    return maker_.vary(parent.launch, chosen->words, chosen->constant);
  }

  /// The first stays, since its arguments are the least degenerate.
  void dropCovered() {
    for (size_t index = 1; index < sound_.size(); ++index) {
      llvm::BitVector others;
      for (const Trial& other : sound_) {
        if (&other != &sound_[index]) others |= other.executed;
      }
      if (!sound_[index].executed.test(others)) sound_.erase(sound_.begin() + static_cast<ptrdiff_t>(index--));
    }
  }

  const Program& program_;
  const cubin::Kernel& kernel_;
  RunOptions options_;
  LaunchMaker maker_;
  Random random_;
  uint32_t length_;
  std::vector<Trial> parents_;  ///< Those that ran something new, sound or not.
  std::vector<Trial> sound_;
  llvm::BitVector reached_;
  llvm::BitVector proved_;
  uint64_t spent_ = 0;
  uint64_t budget_ = 0;
  LaunchPlan plan_;
};

/// A launch is stored as these numbers, and then its words.
constexpr size_t kLaunchHeader = 8;

llvm::json::Value planAsJson(const LaunchPlan& plan) {
  llvm::json::Array launches;
  for (const MadeUpLaunch& each : plan.launches) {
    std::vector<int64_t> numbers = {
        each.block.x,    each.block.y,    each.block.z,        each.clusters.x,
        each.clusters.y, each.clusters.z, each.runningCluster, static_cast<int64_t>(each.memory)};
    numbers.insert(numbers.end(), each.words.begin(), each.words.end());
    launches.emplace_back(numbers);
  }
  return llvm::json::Object{{"version", kPlanVersion},
                            {"cause", plan.doubt.cause},
                            {"detail", llvm::json::isUTF8(plan.doubt.detail) ? plan.doubt.detail : ""},
                            {"launches", std::move(launches)}};
}

std::optional<LaunchPlan> readPlan(const std::string& path) {
  const auto file = llvm::MemoryBuffer::getFile(path);
  const std::optional<llvm::json::Value> json =
      file ? llvm::expectedToStdOptional(llvm::json::parse((*file)->getBuffer())) : std::nullopt;
  if (!json) return std::nullopt;
  llvm::json::Path::Root root;
  llvm::json::ObjectMapper fields(*json, root);
  LaunchPlan plan;
  std::vector<std::vector<uint64_t>> launches;
  if (!fields || !fields.map("cause", plan.doubt.cause) || !fields.map("detail", plan.doubt.detail) ||
      !fields.map("launches", launches)) {
    return std::nullopt;
  }
  for (const std::vector<uint64_t>& stored : launches) {
    if (stored.size() < kLaunchHeader) return std::nullopt;
    const std::vector<uint32_t> n(stored.begin(), stored.end());
    plan.launches.push_back({{n[0], n[1], n[2]},
                             {n[3], n[4], n[5]},
                             n[6],
                             static_cast<EndlessMemory>(n[7]),
                             {n.begin() + kLaunchHeader, n.end()}});
  }
  return plan;
}

void writePlan(const std::string& folder, const std::string& path, const LaunchPlan& plan) {
  std::error_code error = llvm::sys::fs::create_directories(folder);
  if (!error) error = writeOutput(path, llvm::formatv("{0}\n", planAsJson(plan)).str());
  if (error) throw std::runtime_error(fmt::format("{}: {}", folder, error.message()));
}

}  // namespace

uint32_t codeLength(const cubin::File& file, const cubin::Kernel& kernel) {
  uint32_t address = kernel.code.size();
  while (address != 0) {
    address -= mercury::kInstructionBytes;
    const auto last = mercury::decode(*mercury::findIsa(file.sm()), mercury::wordAt(kernel.code, address), address);
    if (last && last->mnemonic == mercury::Mnemonic::NOP) continue;
    const bool pads = last && last->mnemonic == mercury::Mnemonic::BRA && last->uses().back().value == address;
    return address / mercury::kInstructionBytes + (pads ? 0 : 1);
  }
  return 0;
}

LaunchPlan planLaunches(const Program& program, const cubin::Kernel& kernel, const RunOptions& options,
                        const std::string& cache) {
  if (cache.empty()) return LaunchSearch(program, kernel, options).run();
  const std::string key = fmt::format("{} {} {} {} {:x}", kPlanVersion, kernel.name, options.seed, options.stepBudget,
                                      llvm::xxh3_64bits({kernel.code.data(), kernel.code.size()}));
  const std::string path = fmt::format("{}/{:016x}.json", cache, llvm::xxh3_64bits(key));
  if (std::optional<LaunchPlan> known = readPlan(path)) return std::move(*known);
  LaunchPlan plan = LaunchSearch(program, kernel, options).run();
  if (!plan.blame) writePlan(cache, path, plan);
  return plan;
}

}  // namespace ptxng::sim
