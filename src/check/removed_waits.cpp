#include "check/removed_waits.h"

#include <fmt/format.h>
#include <llvm/Support/xxhash.h>

#include <bit>
#include <random>

#include "check/checks.h"
#include "mercury/codec.h"
#include "mercury/isa.h"

namespace ptxng::check {
namespace {

Removal explainSilence(const Program& program, uint32_t index, uint32_t scoreboard) {
  using enum mercury::Mnemonic;
  const WaitUse use = useOfWait(program, index, scoreboard);
  if (use == WaitUse::NothingInFlight) return Removal::NothingInFlight;
  if (use == WaitUse::CoveredByAnother) return Removal::CoveredByAnother;
  if (use == WaitUse::Conflict) return Removal::InOrder;
  const mercury::Mnemonic mnemonic = program[index].instruction.mnemonic;
  const bool orders = mnemonic == CCTL || mnemonic == MEMBAR || mnemonic == FENCE || mnemonic == BAR || mnemonic == NOP;
  return orders ? Removal::OrdersMemory : Removal::Early;
}

}  // namespace

std::string_view explanation(Removal removal) {
  constexpr std::array<std::string_view, static_cast<size_t>(Removal::Count)> kTexts = {
      "caught",
      "no register access is in flight on that scoreboard, on any path",
      "another wait of the same instruction proves as much",
      "the instruction touches nothing in flight, and whatever does later waits too",
      "the same, at a fence or barrier, where the wait may order memory",
      "the two accesses are in one in-order queue, or under opposite guards"};
  return kTexts.at(static_cast<size_t>(removal));
}

uint64_t countWaits(const cubin::File& file) {
  uint64_t count = 0;
  for (const cubin::Kernel& kernel : file.kernels()) {
    for (uint32_t address = 0; address < kernel.code.size(); address += mercury::kInstructionBytes) {
      count += std::popcount(mercury::kWaitField.read(toBits(mercury::wordAt(kernel.code, address))));
    }
  }
  return count;
}

void removeWaits(const cubin::File& file, double share, uint64_t seed, RemovalTallies& tallies) {
  for (const cubin::Kernel& kernel : file.kernels()) {
    std::mt19937_64 random(seed + llvm::xxh3_64bits(kernel.name));
    Report ignored(kernel.name);
    Program program(targetOf(file), codeOf(kernel), ignored);
    for (uint32_t index = 0; index < program.size(); ++index) {
      const uint8_t waits = program[index].instruction.control.waitMask;
      for (uint32_t scoreboard = 0; scoreboard < target::kScoreboardCount; ++scoreboard) {
        if ((waits >> scoreboard & 1) == 0 || static_cast<double>(random() >> 11) * 0x1p-53 >= share) continue;
        Report report(kernel.name);
        program.setWaits(index, waits & ~(1U << scoreboard));
        checkScoreboards(program, {}, report);
        program.setWaits(index, waits);
        const Removal removal = report.take().empty() ? explainSilence(program, index, scoreboard) : Removal::Caught;
        RemovalTally& tally = tallies.at(static_cast<size_t>(removal));
        if (tally.count++ == 0)
          tally.example = fmt::format("SB{} of {} in {}", scoreboard, program.cite(index), kernel.name);
      }
    }
  }
}

}  // namespace ptxng::check
