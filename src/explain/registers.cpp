// The sections on register pressure and on spills.
#include <fmt/format.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <array>

#include "explain/sections.h"
#include "ori/warpgroup.h"

namespace ptxng::explain {
namespace {

constexpr size_t kMostBars = 300;
constexpr size_t kNamesListed = 4;
constexpr std::array<std::string_view, 3> kRefugeNames = {"stack", "general register", "computed again"};

/// The items with equal keys, each in the order of their lines. The largest group is first.
template <typename Item, typename Key>
std::vector<std::vector<Item>> groupsOf(std::vector<Item> items, Key keyOf) {
  llvm::stable_sort(items, [](const Item& a, const Item& b) {
    return std::pair(a.origin.line, a.origin.slot) < std::pair(b.origin.line, b.origin.slot);
  });
  llvm::StringMap<size_t> numbers;
  std::vector<std::vector<Item>> groups;
  for (const Item& item : items) {
    const auto [entry, added] = numbers.try_emplace(keyOf(item), groups.size());
    if (added) groups.emplace_back();
    groups[entry->second].push_back(item);
  }
  llvm::stable_sort(groups, [](const auto& a, const auto& b) { return a.size() > b.size(); });
  return groups;
}

template <typename Item>
std::string placeOf(const std::vector<Item>& group, const Sources& sources) {
  std::vector<uint32_t> lines;
  lines.reserve(group.size());
  for (const Item& item : group) lines.push_back(item.origin.line);
  return sources.place(lines);
}

template <typename Item>
std::string namesOf(const std::vector<Item>& group, const Sources& sources) {
  std::vector<std::string> names;
  for (const Item& item : group) {
    std::string name = sources.registerName(item.origin);
    if (name.empty() || llvm::is_contained(names, name)) continue;
    if (names.size() == kNamesListed) return fmt::format("{} ...", fmt::join(names, " "));
    names.push_back(std::move(name));
  }
  return fmt::format("{}", fmt::join(names, " "));
}

Plot plotOf(const Record& record, Sources& sources) {
  const std::span<const Point> points = record.points;
  const size_t width = llvm::divideCeil(points.size(), kMostBars);
  Plot plot{.instructions = static_cast<uint32_t>(points.size()), .peakBar = record.peak / width};
  for (size_t first = 0; first < points.size(); first += width) {
    const std::span<const Point> run = points.subspan(first, std::min(width, points.size() - first));
    const Point& top =
        first / width == plot.peakBar ? points[record.peak] : *std::ranges::max_element(run, {}, &Point::live);
    plot.bars.push_back({static_cast<uint32_t>(first), top.live, top.room, top.loopDepth != 0, sources.place(top.line),
                         sources.quote(top.line)});
  }
  return plot;
}

std::string describeCount(const Record& record) {
  const uint32_t count = record.resources.registerCount;
  if (record.resources.changesRegisters) {
    return fmt::format("A warp starts with {} registers, and setmaxnreg leaves it room for {} values there.",
                       record.resources.launchRegisters, record.points[record.peak].room);
  }
  const uint32_t needed = record.points[record.peak].live + kUnusableRegisters;
  std::string text = fmt::format("With the stack pointer and {} reserved registers that makes {}, and the code has {}",
                                 target::kReservedRegisters, needed, count);
  if (count <= needed)
    return text +
           (count < needed && needed <= record.resources.registerLimit ? ", since copies share registers." : ".");
  if (record.products != 0)
    return text + fmt::format(", since the operands of wgmma start at R{}.", ori::kFirstProductRegister);
  return text + "; the rest goes to alignment, the calling convention or fewer stalls.";
}

void addSpillTable(const Record& record, Sources& sources, Table& table) {
  using enum Column::Kind;
  table.columns = {{"Values", Number},    {"Made at", Place},       {"Kept in", Prose},
                   {"Evicted at", Place}, {"Live there", Number},   {"Reloaded at", Place},
                   {"Reloads", Number},   {"PTX registers", Place}, {"Source", Code}};
  llvm::DenseMap<uint32_t, uint32_t> liveAt;
  for (const Point& point : record.points) liveAt[point.line] = std::max(liveAt[point.line], point.live);
  auto groups = groupsOf(record.spills, [&](const SpilledValue& spill) {
    return fmt::format("{} {}", static_cast<int>(spill.refuge), sources.group(spill.origin.line));
  });
  llvm::stable_sort(groups, [](const auto& a, const auto& b) { return a.front().refuge < b.front().refuge; });
  for (const std::vector<SpilledValue>& group : groups) {
    const SpilledValue& first = group.front();
    uint32_t reloads = 0;
    for (const SpilledValue& spill : group) reloads += spill.reloads;
    const uint32_t evictedAt = first.evictedAt != 0 ? first.evictedAt : first.origin.line;
    const uint32_t live = first.refuge != Refuge::GeneralRegister ? liveAt.lookup(evictedAt) : 0;
    table.rows.push_back({fmt::to_string(group.size()), placeOf(group, sources),
                          std::string(kRefugeNames[static_cast<size_t>(first.refuge)]),
                          sources.placeBeside(evictedAt, first.origin.line), live != 0 ? fmt::to_string(live) : "-",
                          sources.placeBeside(first.reloadedAt, first.origin.line), fmt::to_string(reloads),
                          namesOf(group, sources), sources.quote(first.origin.line)});
  }
}

std::string describeShortage(const Record& record, std::string_view limitSource, const Sources& sources) {
  const Point& peak = record.points[record.peak];
  const std::string limit = record.resources.changesRegisters
                                ? fmt::format("setmaxnreg leaves room for {} values", peak.room)
                                : fmt::format("The limit of {} registers, set by {}, leaves room for {} values",
                                              record.resources.registerLimit, limitSource, peak.room);
  return fmt::format(
      "{}, but {} {} Those that are read furthest ahead, or cheapest to get back, give way.", limit, peak.live,
      peak.live > peak.room ? fmt::format("are live at {}.", sources.place(peak.line))
                            : "could not be placed there, since wide operands need adjacent, aligned registers.");
}

}  // namespace

Section explainPressure(const Record& record, Sources& sources) {
  using enum Column::Kind;
  const Point& peak = record.points[record.peak];
  Section section{.title = "Register pressure",
                  .plot = plotOf(record, sources),
                  .table = {.columns = {{"Registers", Number},
                                        {"Made at", Place},
                                        {"Last read at", Place},
                                        {"PTX registers", Place},
                                        {"Source", Code}}}};
  section.paragraphs.push_back(fmt::format("The {} {} at {}{}: {}",
                                           record.peak == record.highest ? "peak is" : "tightest place has",
                                           counted(peak.live, "live value"), sources.place(peak.line),
                                           peak.loopDepth != 0 ? ", in a loop" : "", sources.quote(peak.line)));
  section.paragraphs.push_back(describeCount(record));
  if (record.peak != record.highest) {
    const Point& highest = record.points[record.highest];
    section.paragraphs.push_back(fmt::format("The most anywhere is {}, at {}, where there is room for {}.",
                                             highest.live, sources.place(highest.line), highest.room));
  }
  for (const auto& group : groupsOf(record.holders, [&](const Holder& h) { return sources.group(h.origin.line); })) {
    const uint32_t lastRead = std::ranges::max(group, {}, &Holder::lastRead).lastRead;
    section.table.rows.push_back({fmt::to_string(group.size()), placeOf(group, sources),
                                  lastRead != 0 ? sources.placeBeside(lastRead, group.front().origin.line) : "-",
                                  namesOf(group, sources), sources.quote(group.front().origin.line)});
  }
  if (!sources.hasLocations())
    section.notes.emplace_back("These are lines of the PTX. For source lines, give nvcc -lineinfo.");
  return section;
}

Section explainSpills(const Record& record, std::string_view limitSource, Sources& sources) {
  Section section{.title = "Spills"};
  const auto has = [&](Refuge refuge) { return std::ranges::count(record.spills, refuge, &SpilledValue::refuge) != 0; };
  const uint32_t saves = record.resources.spillStoreBytes - record.spillStoreBytes;
  const uint32_t restores = record.resources.spillLoadBytes - record.spillLoadBytes;
  if (record.spillStoreBytes + record.spillLoadBytes != 0) {
    section.paragraphs.push_back(fmt::format("{} bytes of stores and {} of loads, {} of them in loops.",
                                             record.spillStoreBytes, record.spillLoadBytes, record.loopSpillBytes));
  } else if (saves + restores == 0) {
    section.paragraphs.emplace_back("Nothing is spilled to memory.");
  }
  if (record.spillLoadBytes != 0 || has(Refuge::Recomputed))
    section.paragraphs.push_back(describeShortage(record, limitSource, sources));
  if (has(Refuge::GeneralRegister)) {
    section.paragraphs.push_back(fmt::format(
        "More than {} predicates are live at once, so some wait in general registers.", target::kPredicateCount));
  }
  if (saves + restores != 0) {
    section.paragraphs.push_back(fmt::format(
        "{} bytes of stores and {} of loads save registers across calls, as the calling convention demands.", saves,
        restores));
  }
  addSpillTable(record, sources, section.table);
  if (record.variableBytes != 0) {
    section.notes.push_back(
        fmt::format("{} bytes of the stack frame are no spills, but local variables and the arguments of calls.",
                    record.variableBytes));
  }
  return section;
}

}  // namespace ptxng::explain
