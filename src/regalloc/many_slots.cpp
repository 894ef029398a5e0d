#include "regalloc/many_slots.h"

#include <algorithm>
#include <bit>
#include <tuple>

namespace ptxng::regalloc {

FileAssignment assignManySlots(const Webs& webs) {
  const auto membersOf = [&](const WebId& first) {
    return webs[first].bundle.valid() ? webs.members(webs[first].bundle) : std::span(&first, 1);
  };
  // At one position, lives end before others start.
  std::vector<std::tuple<Position, bool, WebId>> events;
  for (size_t index = 0; index < webs.size(); ++index) {
    const WebId id(index);
    if (webs[id].file != kSlotFile || webs[id].segments.empty() || webs[id].offset != 0) continue;
    Position start = webs.positionCount();
    Position end = 0;
    for (const WebId member : membersOf(id)) {
      start = std::min(start, webs[member].segments.front().start);
      end = std::max(end, webs[member].segments.back().end);
    }
    events.emplace_back(start, true, id);
    events.emplace_back(end, false, id);
  }
  std::ranges::sort(events);

  FileAssignment result = {.registers = std::vector(webs.size(), FileAssignment::kUnassigned)};
  std::array<std::vector<uint32_t>, 3> freeRuns;  // Of one, two and four slots.
  for (const auto& [position, starts, first] : events) {
    const std::span<const WebId> members = membersOf(first);
    const uint32_t width = std::bit_ceil(members.size());
    std::vector<uint32_t>& free = freeRuns.at(std::countr_zero(width));
    if (!starts) {
      free.push_back(result.registers[first.index()]);
      continue;
    }
    if (free.empty()) {
      free.push_back(llvm::alignTo(result.count, width));
      result.count = free.back() + width;
    }
    uint32_t slot = free.back();
    free.pop_back();
    for (const WebId member : members) result.registers[member.index()] = slot++;
  }
  return result;
}

}  // namespace ptxng::regalloc
