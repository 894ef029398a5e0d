#include "diff/resources.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringRef.h>
#include <llvm/BinaryFormat/ELF.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "cubin/generation.h"
#include "diff/listing.h"
#include "diff/records.h"
#include "target/occupancy.h"

namespace ptxng::diff {
namespace {

struct Multiprocessor {
  uint32_t sm;
  uint32_t warps;
  uint32_t blocks;
  uint32_t sharedKilobytes;
};
constexpr auto kMultiprocessors = std::to_array<Multiprocessor>({{70, 64, 32, 96},
                                                                 {72, 64, 32, 96},
                                                                 {75, 32, 16, 64},
                                                                 {80, 64, 32, 164},
                                                                 {86, 48, 16, 100},
                                                                 {87, 48, 16, 164},
                                                                 {88, 48, 16, 100},
                                                                 {89, 48, 24, 100},
                                                                 {90, 64, 32, 228},
                                                                 {100, 64, 32, 228},
                                                                 {101, 48, 24, 228},
                                                                 {103, 64, 32, 228},
                                                                 {110, 48, 24, 228},
                                                                 {120, 48, 24, 100},
                                                                 {121, 48, 24, 100}});

void addOccupancy(uint32_t sm, const cubin::Kernel& kernel, uint32_t blockSize, Resources& resources) {
  const auto* limits = std::ranges::find(kMultiprocessors, sm, &Multiprocessor::sm);
  if (limits == kMultiprocessors.end() || !kernel.isEntry) return;
  // All of these have the register file of sm_90.
  target::Target chip = *target::findTarget("sm_90");
  chip.maxWarpsPerSm = limits->warps;
  chip.maxBlocksPerSm = limits->blocks;
  chip.sharedBytesPerSm = limits->sharedKilobytes << 10;
  if (sm < 80) chip.systemSharedBytes = 0;
  if (const auto bound = kernel.requiredThreads ? kernel.requiredThreads : kernel.maxThreads) {
    blockSize = (*bound)[0] * (*bound)[1] * (*bound)[2];
  }
  const target::BlockNeeds needs = {blockSize, std::min(kernel.registerCount, chip.registersPerSm),
                                    static_cast<uint64_t>(resources.values[kShared]),
                                    sm >= 90 ? kernel.barrierCount : 0};
  resources.values[kOccupancy] = occupancyOf(chip, needs).warps;
  resources.blockSize = blockSize;
  resources.mostWarps = limits->warps;
}

/// The opcode and the size of a local access have the same bits on every architecture.
void addSpills(const cubin::Kernel& kernel, Resources& resources) {
  constexpr uint32_t kOperationMask = 0x1ff;
  constexpr uint32_t kLocalStore = 0x187;
  constexpr uint32_t kLocalLoad = 0x183;
  constexpr std::array<uint8_t, 8> kAccessBytes = {1, 1, 2, 2, 4, 8, 16, 16};
  for (const uint32_t offset : spillOffsetsOf(kernel)) {
    if (offset >= kernel.code.size()) continue;
    const mercury::Word word = wordAt(kernel, offset / cubin::kInstructionBytes);
    const uint32_t operation = word.low & kOperationMask;
    if (operation != kLocalStore && operation != kLocalLoad) continue;
    resources.values[operation == kLocalStore ? kSpillStores : kSpillLoads] += kAccessBytes[word.high >> 9 & 7];
  }
}

}  // namespace

Resources measure(const cubin::File& file, const cubin::Kernel& kernel, uint32_t blockSize) {
  const uint64_t reserved = file.type() == llvm::ELF::ET_REL ? 0 : cubin::generationOf(file.sm()).reservedSharedBytes;
  Resources resources;
  resources.values[kRegisters] = kernel.registerCount;
  resources.values[kStack] = kernel.stackSize == ~0U ? kernel.frameSize : std::max(kernel.stackSize, kernel.frameSize);
  resources.values[kShared] = std::min<uint64_t>(kernel.sharedBytes - std::min(kernel.sharedBytes, reserved), ~0U);
  resources.values[kBarriers] = kernel.barrierCount;
  resources.values[kInstructions] = countInstructions(kernel);
  addSpills(kernel, resources);
  addOccupancy(file.sm(), kernel, blockSize, resources);
  return resources;
}

void Thresholds::add(std::string_view text) {
  auto [name, number] = llvm::StringRef(text).split('=');
  Allowance allowance{.percent = number.consume_back("%")};
  if (number.empty() || number.getAsDouble(allowance.amount) || !std::isfinite(allowance.amount) ||
      allowance.amount < 0) {
    throw std::invalid_argument(fmt::format("threshold '{}': expected NAME=N or NAME=N%, with N at least 0", text));
  }
  std::string known = "all, spills";
  bool found = false;
  for (size_t metric = 0; metric < kMetrics.size(); ++metric) {
    const llvm::StringRef key = kMetrics[metric].key;
    known += ", " + key.str();
    if (name != key && name != "all" && !(name == "spills" && key.starts_with("spill_"))) continue;
    allowances_[metric] = allowance;
    found = true;
  }
  if (!found) throw std::invalid_argument(fmt::format("threshold '{}': the names are {}", text, known));
}

bool Thresholds::empty() const {
  return llvm::none_of(allowances_, [](const auto& allowance) { return allowance.has_value(); });
}

bool Thresholds::allows(size_t metric, int64_t before, int64_t after) const {
  const std::optional<Allowance>& allowance = allowances_[metric];
  if (!allowance) return true;
  const auto loss = static_cast<double>(worsening(metric, before, after));
  return allowance->percent ? loss * 100 <= allowance->amount * static_cast<double>(before) : loss <= allowance->amount;
}

std::string Thresholds::spelling(size_t metric) const {
  const Allowance allowance = allowances_[metric].value_or(Allowance());
  return fmt::format("{}{}", allowance.amount, allowance.percent ? "%" : "");
}

}  // namespace ptxng::diff
