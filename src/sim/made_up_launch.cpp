#include "sim/made_up_launch.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "sim/global_memory.h"
#include "sim/op.h"
#include "target/target.h"

namespace ptxng::sim {
namespace {

constexpr uint32_t kMadeUpSharedBytes = 96 << 10;

struct Recipe {
  EndlessMemory memory;
  uint32_t count;
  bool lastBlock;
};

constexpr auto kRecipes = std::to_array<Recipe>({{EndlessMemory::Floats, 35, false},
                                                 {EndlessMemory::Floats, 9, false},
                                                 {EndlessMemory::SmallIntegers, 4, false},
                                                 {EndlessMemory::Floats, 1, false},
                                                 {EndlessMemory::Floats, 128, false},
                                                 {EndlessMemory::Floats, 3, false},
                                                 {EndlessMemory::SmallIntegers, 270, true}});

std::vector<Dim3> likelyBlocks(const cubin::Kernel& kernel, uint32_t dimensions) {
  if (const auto& size = kernel.requiredThreads) return {{(*size)[0], (*size)[1], (*size)[2]}};
  const auto& bound = kernel.maxThreads;
  const uint32_t limit = bound ? (*bound)[0] * (*bound)[1] * (*bound)[2] : 1024;
  std::vector<Dim3> blocks;
  for (const uint32_t threads : {bound ? limit : 128U, 256U, 64U, 32U, 128U, 512U}) {
    if (threads > limit || (threads == limit && bound && !blocks.empty())) continue;
    for (const uint32_t width : {32U, 16U, 8U, 64U, 4U, 128U}) {
      if (dimensions == 1 || threads % width != 0 || threads == width) continue;
      for (const uint32_t depth : {4U, 2U, 8U}) {
        if (dimensions == 3 && threads / width % depth == 0) blocks.push_back({width, threads / width / depth, depth});
      }
      blocks.push_back({width, threads / width});
    }
    blocks.push_back({threads});
  }
  return blocks;
}

void setPair(MadeUpLaunch& launch, size_t word, uint64_t value) {
  std::memcpy(&launch.words[word], &value, sizeof value);
}

}  // namespace

Launch MadeUpLaunch::launch(const cubin::Kernel& kernel, uint32_t sm) const {
  const target::Target& chip = *target::findTarget(fmt::format("sm_{}", sm));
  const uint64_t taken = std::clamp<uint64_t>(kernel.sharedBytes, chip.reservedSharedBytes, chip.sharedBytesPerSm);
  const cubin::Dim3 unit =
      kernel.blocksAreClusters ? cubin::Dim3{1, 1, 1} : kernel.blocksPerCluster.value_or(cubin::Dim3{1, 1, 1});
  Launch result = {
      .kernel = std::string(kernel.name),
      .grid = {clusters.x * unit[0], clusters.y * unit[1], clusters.z * unit[2]},
      .block = block,
      .dynamicSharedBytes = std::min(kMadeUpSharedBytes, static_cast<uint32_t>(chip.sharedBytesPerSm - taken))};
  const std::span bank(reinterpret_cast<const uint8_t*>(words.data()), words.size() * sizeof(uint32_t));
  for (const cubin::Parameter& parameter : kernel.parameters) {
    std::vector<uint8_t>& bytes = result.arguments.emplace_back().bytes;
    bytes.resize(parameter.size);
    if (uint64_t{parameter.offset} + parameter.size <= bank.size())
      std::ranges::copy(bank.subspan(parameter.offset, parameter.size), bytes.begin());
  }
  return result;
}

RunOptions MadeUpLaunch::apply(RunOptions options, const cubin::Kernel& kernel) const {
  options.endlessMemory = memory;
  options.onlyCluster = runningCluster;
  if (!kernel.blocksPerCluster) options.traceThread += runningCluster * block.count();
  return options;
}

std::string MadeUpLaunch::describe() const {
  return fmt::format("block {} of grid=({},{},{}) block=({},{},{}), parameter words {:x}", runningCluster, clusters.x,
                     clusters.y, clusters.z, block.x, block.y, block.z, fmt::join(words, " "));
}

LaunchMaker::LaunchMaker(const mercury::Isa& isa, const cubin::Kernel& kernel, uint64_t seed)
    : roles_(guessRoles(isa, kernel)), blocks_(likelyBlocks(kernel, roles_.blockDimensions)), random_(seed) {}

/// No two words are equal, so that a mixed-up parameter shows and strides do not make rows overlap.
void LaunchMaker::setWord(MadeUpLaunch& launch, size_t word, uint32_t count) const {
  const auto number = static_cast<uint32_t>(word);
  switch (roles_.roles[word]) {
    case Role::Count:
      launch.words[word] = count + (count > kLaneCount ? number % 7 : 0);
      break;
    case Role::Stride:
      launch.words[word] = 16 * (67 + 4 * number * number % 1021);
      break;
    case Role::Flags:
      launch.words[word] = 0;
      break;
    case Role::Float:
      launch.words[word] = moderateWord(scramble(word + 1)) & ~0xfU;
      break;
    case Role::Double:
      setPair(launch, word, std::bit_cast<uint64_t>(0.7 + 0.01 * number) & ~uint64_t{0xf});
      break;
    case Role::Pointer:
    case Role::PointerTable:
      setPair(launch, word,
              endlessPointer(number / 2,
                             roles_.roles[word] == Role::Pointer ? EndlessMemory::None : EndlessMemory::Pointers));
      break;
    case Role::UpperHalf:
      break;
  }
}

MadeUpLaunch LaunchMaker::first(uint32_t recipeNumber, uint32_t shape) const {
  const Recipe& recipe = kRecipes.at(recipeNumber % kRecipes.size());
  MadeUpLaunch launch = {blocks_[shape % blocks_.size()],
                         {2, 2, 2},
                         recipe.lastBlock ? 7U : 0U,
                         recipe.memory,
                         std::vector<uint32_t>(roles_.roles.size())};
  for (size_t word = 0; word < launch.words.size(); ++word) setWord(launch, word, recipe.count);
  return launch;
}

void LaunchMaker::varyPointer(MadeUpLaunch& launch, size_t word) {
  using enum EndlessMemory;
  constexpr std::array kContents = {None,          Zeros,         Zeros,         SmallIntegers,
                                    SmallIntegers, ExtremeFloats, ExtremeFloats, Pointers};
  // The further choices are null, and for data a lesser alignment.
  const uint32_t choice = random_.below(kContents.size() + (roles_.roles[word] == Role::Pointer ? 3 : 1));
  const uint64_t pointer = endlessPointer(word / 2, choice < kContents.size() ? kContents.at(choice) : None);
  setPair(launch, word,
          choice < kContents.size()    ? pointer
          : choice == kContents.size() ? 0
                                       : pointer + pick({2, 4, 8}));
}

void LaunchMaker::varyWord(MadeUpLaunch& launch, size_t word, uint32_t constant) {
  uint32_t& value = launch.words[word];
  switch (roles_.roles[word]) {
    case Role::Count:
    case Role::Stride:
      value = pick({0, 1, 1, 2 + random_.below(7), constant + 1, 1 + random_.below(40), value + 1, ~0U,
                    16U << random_.below(6), 1 + random_.below(300), 1 + random_.below(1200), 2 * value + 1,
                    launch.words[random_.below(launch.words.size())] & 0xffff});
      if (constant != 0 && random_.below(5) == 0) value = constant;
      if (word + 1 < launch.words.size() && roles_.roles[word + 1] == Role::UpperHalf)
        launch.words[word + 1] = value == ~0U ? ~0U : 0;
      break;
    case Role::Flags:
      value ^= static_cast<uint32_t>(random_.next()) & 0x01010101;
      break;
    case Role::Float:
      value = pick({0, 0, 0, std::bit_cast<uint32_t>(1.0F), 0x3c00, 0x3f80, moderateWord(random_.next()),
                    extremeWord(random_.next())});
      break;
    case Role::Double:
      setPair(launch, word,
              uint64_t{pick({0, 0, 0, 0x3ff00000, moderateWord(random_.next()), extremeWord(random_.next())})} << 32);
      break;
    case Role::Pointer:
    case Role::PointerTable:
      varyPointer(launch, word);
      break;
    case Role::UpperHalf:
      varyWord(launch, word - 1, constant);
      break;
  }
}

void LaunchMaker::varyShape(MadeUpLaunch& launch) {
  if (random_.below(3) == 0) launch.block = blocks_[random_.below(blocks_.size())];
  launch.clusters = {pick({1, 2, 3}), pick({1, 2}), pick({1, 2})};
  launch.runningCluster = pick({0, random_.below(launch.clusters.count())});
}

MadeUpLaunch LaunchMaker::vary(MadeUpLaunch launch, const WordSet& words, uint32_t constant) {
  std::vector<size_t> choices;
  for (size_t word = 0; word < words.size(); ++word) {
    if (words[word] && (word < launch.words.size() || word == kShapeWord)) choices.push_back(word);
  }
  if (choices.empty()) choices.push_back(kShapeWord);
  const uint32_t way = random_.below(8);
  const uint32_t count = pick({0, 1, 1 + random_.below(40), 1 + random_.below(300), 32U << random_.below(5)});
  for (const size_t word : choices) {
    // Some tests need all their words to change: that a complex number is zero, or that a tile is whole.
    if (word == kShapeWord || way > 1) continue;
    const Role role = roles_.roles[word];
    if (way == 0 && role == Role::Count && launch.words[word] != ~0U) launch.words[word] = count;
    if (way == 0 && role == Role::Float) launch.words[word] = 0;
    if (way == 0 && role == Role::Double) setPair(launch, word, 0);
    if (way == 1 && random_.below(2) == 0) varyWord(launch, word, constant);
  }
  for (uint32_t changes = way == 0 ? 0 : way < 6 ? 1 : 2; changes != 0; --changes) {
    const size_t word = choices[random_.below(choices.size())];
    if (word == kShapeWord) {
      varyShape(launch);
    } else {
      varyWord(launch, word, constant);
    }
  }
  return launch;
}

}  // namespace ptxng::sim
