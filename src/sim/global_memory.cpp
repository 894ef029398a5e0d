#include "sim/global_memory.h"

#include <fmt/core.h>
#include <llvm/Support/MathExtras.h>
#include <llvm/Support/xxhash.h>

#include <algorithm>
#include <cstring>

#include "sim/op.h"
#include "sim/random.h"

namespace ptxng::sim {
namespace {

constexpr uint64_t kFirstSlot = 1 << 14;
constexpr uint64_t kSlotCount = 1 << 14;
constexpr uint64_t kPageBytes = 256;
constexpr size_t kMaxPages = 1 << 18;

}  // namespace

Allocation& GlobalMemory::allocate(std::string name, std::vector<uint8_t> bytes, uint64_t alignment) {
  uint64_t slot = kFirstSlot + llvm::xxh3_64bits(name) % kSlotCount;
  while (slots_.contains(slot)) ++slot;
  const uint64_t middle = (2 * slot + 1) << (kSlotBits - 1);
  const uint64_t address = middle - llvm::alignDown(bytes.size() / 2, alignment);
  return *(slots_[slot] = &allocations_.emplace_back(Allocation{std::move(name), address, std::move(bytes)}));
}

uint8_t* GlobalMemory::locate(uint64_t address, uint32_t size, bool write, uint32_t lane) {
  const auto holds = [&](const Allocation* allocation) {
    return allocation != nullptr && address >= allocation->address && size <= allocation->bytes.size() &&
           address - allocation->address <= allocation->bytes.size() - size;
  };
  if (!holds(latest_)) {
    latest_ = slots_.lookup(address >> kSlotBits);
    if (latest_ == nullptr && endless_ != EndlessMemory::None) {
      if (pages_.size() > kMaxPages) throw Stop{FaultKind::StepBudget, "too much endless memory was touched", lane};
      const uint64_t start = llvm::alignDown(address, kPageBytes);
      Allocation*& page = pages_[start];
      if (page == nullptr) page = &allocations_.emplace_back(Allocation{"", start, freshPage(start)});
      latest_ = page;
    }
    if (!holds(latest_)) {
      const std::string place = latest_ == nullptr ? "in no buffer"
                                                   : fmt::format("at offset {} of {}, which has {} bytes",
                                                                 static_cast<int64_t>(address - latest_->address),
                                                                 latest_->name, latest_->bytes.size());
      throw Stop{FaultKind::BadAddress, fmt::format("{} bytes at {:#x} are {}", size, address, place), lane};
    }
  }
  if (write && !latest_->writable) throw Stop{FaultKind::BadAddress, latest_->name + " may not be written", lane};
  return latest_->bytes.data() + (address - latest_->address);
}

std::vector<uint8_t> GlobalMemory::freshPage(uint64_t address) const {
  std::vector<uint8_t> bytes(kPageBytes);
  Random random(address);
  for (size_t at = 0; at < kPageBytes; at += 4) {
    // Two bf16 values of moderate size side by side are also a moderate f32, two such f16 and half such an f64.
    const uint32_t moderate = (static_cast<uint32_t>(random.next()) & 0x80ff80ff) | 0x3f003f00;
    const uint32_t word = endless_ == EndlessMemory::Floats ? moderate : at % 8 == 0 ? 16 * random.below(4) : 0;
    std::memcpy(&bytes[at], &word, sizeof word);
  }
  return bytes;
}

void GlobalMemory::reportPages(Outcome& outcome) const {
  for (const auto& [address, page] : pages_) outcome.endlessPages.push_back(address);
  std::ranges::sort(outcome.endlessPages);
  for (const uint64_t address : outcome.endlessPages) {
    const std::vector<uint8_t>& bytes = pages_.lookup(address)->bytes;
    std::vector<uint8_t> initial = freshPage(address);
    if (bytes != initial)
      outcome.regions.push_back({fmt::format("memory at {:#x}", address), bytes, std::move(initial)});
  }
}

}  // namespace ptxng::sim
