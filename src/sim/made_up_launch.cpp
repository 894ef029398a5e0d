#include "sim/made_up_launch.h"

#include <algorithm>
#include <array>
#include <bit>

namespace ptxng::sim {
namespace {

struct Recipe {
  EndlessMemory memory;
  Dim3 block;
  uint32_t integer;
};

constexpr std::array<Recipe, kMadeUpAttempts> kRecipes = {{
    {EndlessMemory::Floats, {128}, 80},
    {EndlessMemory::SmallIntegers, {128}, 80},
    {EndlessMemory::Floats, {16, 16}, 32},
    {EndlessMemory::Floats, {256}, 256},
    {EndlessMemory::Floats, {32, 8}, 40},
    {EndlessMemory::SmallIntegers, {32}, 4},
    {EndlessMemory::Floats, {8, 8}, 8},
    {EndlessMemory::SmallIntegers, {512}, 1},
}};

constexpr uint32_t kMadeUpSharedBytes = 96 << 10;
constexpr uint32_t kPointerSpacingBits = 32;
/// What all the trials for floats may cost together.
constexpr uint64_t kFloatTrialBudget = 200'000;

/// Eight bytes of an argument or fewer.
struct ArgumentWord {
  uint8_t* bytes;
  size_t size;
  uint64_t pointer;  ///< 0 once it is known to be none.

  void set(uint64_t value) const { std::memcpy(bytes, &value, size); }
};

std::vector<ArgumentWord> splitIntoWords(Launch& launch) {
  std::vector<ArgumentWord> words;
  for (Argument& argument : launch.arguments) {
    const size_t size = argument.bytes.size();
    const size_t step = size % 8 == 0 ? 8 : 4;
    for (size_t at = 0; at < size; at += step) {
      // The low half is a small number too, in case the word is two fields of a struct.
      const uint64_t pointer = step == 8 ? (4 * (words.size() + 1)) << kPointerSpacingBits | 256 : 0;
      words.push_back({&argument.bytes[at], std::min(step, size - at), pointer});
    }
  }
  return words;
}

bool wasFollowed(const Outcome& outcome, uint64_t pointer) {
  constexpr uint64_t kReach = uint64_t{1} << kPointerSpacingBits;
  const auto page = std::ranges::lower_bound(outcome.endlessPages, pointer - kReach);
  return page != outcome.endlessPages.end() && *page < pointer + kReach;
}

}  // namespace

MadeUpLaunch makeUpLaunch(const Program& program, const KernelSignature& kernel, uint32_t attempt, RunOptions options) {
  const Recipe& recipe = kRecipes.at(attempt);
  options.endlessMemory = recipe.memory;
  options.trace = nullptr;
  MadeUpLaunch result = {{.kernel = kernel.name,
                          .grid = kernel.cluster.count() > 1 ? kernel.cluster : Dim3{2},
                          .dynamicSharedBytes = kMadeUpSharedBytes},
                         recipe.memory};
  Launch& launch = result.launch;
  launch.block =
      kernel.requiredBlock.value_or(recipe.block.count() <= kernel.maxThreads ? recipe.block : Dim3{kernel.maxThreads});
  for (const uint32_t size : kernel.parameterBytes) launch.arguments.push_back({.bytes = std::vector<uint8_t>(size)});
  std::vector<ArgumentWord> words = splitIntoWords(launch);
  for (const ArgumentWord& word : words) word.set(word.pointer != 0 ? word.pointer : recipe.integer);

  // If the launch goes wrong, the wide words that it never used as pointers may be counts.
  result.outcome = program.run(launch, options);
  if (result.outcome.fault) {
    for (ArgumentWord& word : words) {
      if (word.pointer == 0 || wasFollowed(result.outcome, word.pointer)) continue;
      word.pointer = 0;
      word.set(recipe.integer);
    }
    result.outcome = program.run(launch, options);
  }

  // A small integer is a useless float. A word that changes values, but neither paths nor addresses, becomes one.
  uint64_t spent = 0;
  for (const ArgumentWord& word : words) {
    if (result.outcome.fault || (spent += result.outcome.instructions) > kFloatTrialBudget) break;
    if (word.size < 4 || (word.pointer != 0 && wasFollowed(result.outcome, word.pointer))) continue;
    word.set(word.size == 4 ? std::bit_cast<uint32_t>(0.75F) : std::bit_cast<uint64_t>(0.75));
    RunOptions brief = options;
    brief.stepBudget = 2 * result.outcome.instructions;
    Outcome trial = program.run(launch, brief);
    if (!trial.fault && trial.endlessPages == result.outcome.endlessPages &&
        trial.regions.size() >= result.outcome.regions.size()) {
      result.outcome = std::move(trial);
    } else {
      word.set(word.pointer != 0 ? word.pointer : recipe.integer);
    }
  }
  return result;
}

}  // namespace ptxng::sim
