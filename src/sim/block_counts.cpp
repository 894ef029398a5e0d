#include "sim/block_counts.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <compare>
#include <cstring>

namespace ptxng::sim {
namespace {

struct CountedInstruction {
  uint32_t line;
  mercury::Mnemonic mnemonic;
  uint32_t block;
  uint64_t runs;

  auto operator<=>(const CountedInstruction&) const = default;
};

/// These carry the line of something nearby, and a guard does not say whether their block ran.
bool steersWarp(mercury::Mnemonic mnemonic) {
  using enum mercury::Mnemonic;
  return llvm::is_contained({BRA, BRX, BSSY, BSYNC, BREAK, EXIT, RET, NOP, YIELD}, mnemonic);
}

/// The instructions of one line and mnemonic. Unrolling repeats them within a block, but so does the expansion of a
/// PTX instruction, so the block that has the fewest says how many make one run.
uint64_t runsOfGroup(std::span<const CountedInstruction> group) {
  uint64_t total = 0;
  size_t fewest = group.size();
  size_t inBlock = 0;
  for (size_t index = 0; index < group.size(); ++index) {
    total += group[index].runs;
    ++inBlock;
    if (index + 1 < group.size() && group[index + 1].block == group[index].block) continue;
    fewest = std::min(fewest, inBlock);
    inBlock = 0;
  }
  return (total + fewest - 1) / fewest;
}

}  // namespace

std::vector<profile::LineCount> countLines(const mercury::Isa& isa, const Code& code, std::span<const uint64_t> runs,
                                           const profile::PtxLines& lines) {
  std::vector<CountedInstruction> counted;
  uint32_t block = 0;
  for (const Code::Part& part : code.parts()) {
    for (uint32_t at = 0; at + mercury::kInstructionBytes <= part.section->data.size();
         at += mercury::kInstructionBytes) {
      std::array<uint64_t, 2> halves{};
      std::memcpy(halves.data(), &part.section->data[at], sizeof halves);
      const std::optional<mercury::Instruction> decoded = mercury::decode(isa, {halves[0], halves[1]}, at);
      if (!decoded || steersWarp(decoded->mnemonic)) {
        ++block;
      } else if (const uint32_t line = lines.lineAt(*part.section, at)) {
        counted.push_back({line, decoded->mnemonic, block, runs[(part.start + at) / mercury::kInstructionBytes]});
      }
    }
  }
  std::ranges::sort(counted);
  std::vector<profile::LineCount> counts;
  for (auto first = counted.begin(); first != counted.end();) {
    const auto last = std::find_if(first, counted.end(), [&](const CountedInstruction& each) {
      return each.line != first->line || each.mnemonic != first->mnemonic;
    });
    if (counts.empty() || counts.back().line != first->line)
      counts.push_back({first->line, profile::checkOf(lines.text(first->line))});
    counts.back().runs = std::max(counts.back().runs, runsOfGroup({first, last}));
    first = last;
  }
  return counts;
}

}  // namespace ptxng::sim
