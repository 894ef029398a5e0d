#include "sim/global_memory.h"

#include <fmt/core.h>
#include <llvm/Support/MathExtras.h>
#include <llvm/Support/xxhash.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "sim/op.h"
#include "sim/random.h"

namespace ptxng::sim {
namespace {

constexpr uint64_t kFirstSlot = 1 << 14;
constexpr uint64_t kSlotCount = 1 << 14;
constexpr uint64_t kPageBytes = 256;
constexpr size_t kMaxPages = 1 << 18;
constexpr uint32_t kContentsShift = 56;

/// For the 8 bytes at `address`. A table's pointers lead to places of their own, 64 MiB apart.
uint64_t endlessValue(EndlessMemory contents, uint64_t address) {
  const uint64_t random = scramble(address + 1);
  switch (contents) {
    case EndlessMemory::Floats:
      return uint64_t{moderateWord(random >> 32)} << 32 | moderateWord(random);
    case EndlessMemory::ExtremeFloats:
      return uint64_t{extremeWord(random >> 32)} << 32 | extremeWord(random);
    case EndlessMemory::SmallIntegers:
      return 16 * (random % 4);
    case EndlessMemory::Pointers:
      return (address & llvm::maskTrailingOnes<uint64_t>(43) & ~uint64_t{0xffff'ffff}) + (uint64_t{1} << 43) +
             (address / 8 % 64 << 26);
    default:
      return 0;
  }
}

}  // namespace

uint64_t endlessPointer(uint64_t number, EndlessMemory contents) {
  return (static_cast<uint64_t>(contents) << kContentsShift) + ((number % 511 + 1) << 34) + 0xffff'ff00;
}

uint32_t extremeWord(uint64_t random) {
  constexpr std::array<uint32_t, 8> kExponents = {0,           0x0080'0000, 0x1f00'0000, 0x3a00'0000,
                                                  0x3f00'0000, 0x4700'0000, 0x5f00'0000, 0x7e00'0000};
  const uint32_t choice = random >> 24 & 0xf;
  return choice >= 14 ? 0 : (random & 0x807f'bbff) | kExponents.at(choice % kExponents.size());
}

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
  latest_->written |= write;
  return latest_->bytes.data() + (address - latest_->address);
}

std::vector<uint8_t> GlobalMemory::freshPage(uint64_t address) const {
  std::vector<uint8_t> bytes(kPageBytes);
  const uint64_t named = address >> kContentsShift;
  const bool isNamed = named != 0 && named <= static_cast<uint64_t>(EndlessMemory::Pointers);
  for (size_t at = 0; at < kPageBytes; at += sizeof(uint64_t)) {
    const uint64_t value = endlessValue(isNamed ? static_cast<EndlessMemory>(named) : endless_, address + at);
    std::memcpy(&bytes[at], &value, sizeof value);
  }
  return bytes;
}

void GlobalMemory::reportPages(Outcome& outcome) const {
  std::vector<const Allocation*> written;
  for (const auto& [address, page] : pages_) {
    if (page->written) written.push_back(page);
  }
  std::ranges::sort(written, {}, &Allocation::address);
  for (const Allocation* page : written) {
    std::vector<uint8_t> initial = freshPage(page->address);
    if (page->bytes != initial)
      outcome.regions.push_back({fmt::format("memory at {:#x}", page->address), page->bytes, std::move(initial)});
  }
}

}  // namespace ptxng::sim
