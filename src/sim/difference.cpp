// Compares what two runs left in memory.
#include <fmt/core.h>
#include <llvm/ADT/StringMap.h>

#include <algorithm>

#include "sim/emulator.h"

namespace ptxng::sim {
namespace {

std::optional<std::string> compareBytes(std::string_view name, ElementType type, const std::vector<uint8_t>& first,
                                        const std::vector<uint8_t>& second) {
  if (first == second) return std::nullopt;
  if (first.size() != second.size())
    return fmt::format("{} has {} bytes against {}", name, first.size(), second.size());
  const size_t size = first.size() % byteSize(type) == 0 ? byteSize(type) : 1;
  const auto element = [&](const std::vector<uint8_t>& bytes, size_t index) {
    uint64_t bits = 0;
    std::memcpy(&bits, &bytes[index * size], size);
    return bits;
  };
  const size_t index = (std::ranges::mismatch(first, second).in1 - first.begin()) / size;
  size_t count = 0;
  for (size_t i = index; i < first.size() / size; ++i) count += element(first, i) != element(second, i) ? 1 : 0;
  return fmt::format("{}, element {}: {} against {}; {} of {} elements differ", name, index,
                     formatElement(type, element(first, index)), formatElement(type, element(second, index)), count,
                     first.size() / size);
}

}  // namespace

std::optional<std::string> findDifference(const Outcome& first, const Outcome& second) {
  if (first.arguments.size() != second.arguments.size()) return "the runs have different arguments";
  for (size_t index = 0; index < first.arguments.size(); ++index) {
    const Argument& argument = first.arguments[index];
    auto difference =
        compareBytes(fmt::format("argument {}", index), argument.type, argument.bytes, second.arguments[index].bytes);
    for (size_t number = 0; number < argument.members.size() && !difference; ++number) {
      const Argument& member = argument.members[number];
      difference = compareBytes(fmt::format("argument {}, offset {}", index, member.offset), member.type, member.bytes,
                                second.arguments[index].members.at(number).bytes);
    }
    if (difference) return difference;
  }
  if (first.printed != second.printed) {
    const size_t at = std::ranges::mismatch(first.printed, second.printed).in1 - first.printed.begin();
    return fmt::format("printed text, from byte {}: `{}` against `{}`", at, first.printed.substr(at, 40),
                       second.printed.substr(at, 40));
  }
  // A region that one run did not change still has its initial bytes there.
  llvm::StringMap<const Region*> unmatched;
  for (const Region& region : second.regions) unmatched[region.name] = &region;
  for (const Region& region : first.regions) {
    const Region* other = unmatched.lookup(region.name);
    auto difference =
        compareBytes(region.name, ElementType::U32, region.bytes, other != nullptr ? other->bytes : region.initial);
    if (difference) return difference;
    unmatched.erase(region.name);
  }
  for (const Region& region : second.regions) {
    if (unmatched.contains(region.name))
      return compareBytes(region.name, ElementType::U32, region.initial, region.bytes);
  }
  return std::nullopt;
}

}  // namespace ptxng::sim
