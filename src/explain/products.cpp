// The section on wgmma.
#include <fmt/format.h>
#include <llvm/ADT/StringMap.h>

#include <algorithm>

#include "explain/sections.h"

namespace ptxng::explain {
namespace {

std::string_view reasonFor(const ori::AddedWait& wait, const Sources& sources) {
  using enum ori::AddedWait::Cause;
  switch (wait.cause) {
    case Touched:
      return sources.shareRegister(wait.line, wait.productLine)
                 ? "it uses a register of the product before a wgmma.wait_group covers that"
                 : "it reads a copy of an operand of the product, or got its register for lack of another";
    case Copy:
      return "it copies a register of the product, which could not stay in one place";
    case Spill:
      return "registers of the product are spilled or reloaded there";
    case Call:
      return "no product may run across a call or a return";
    case Exit:
      return "the thread may exit there, before any wgmma.wait_group";
    case RegisterChange:
      return "setmaxnreg changes the warp's registers there";
    case Unoptimized:
      return "-O0 and -g wait after every product";
    case Regrouped:
      return "its registers were used after the wgmma.fence, so it starts a new group (without a wait)";
  }
  return {};
}

std::string_view reasonFor(ori::IgnoredChanges cause) {
  using enum ori::IgnoredChanges;
  switch (cause) {
    case Relocatable:
      return "the code is linked later";
    case Call:
      return "the kernel makes a call that is not inlined";
    case UnknownCount:
      return "nothing fixes the count at launch; .maxnreg or the second argument of __launch_bounds__ would";
    default:
      return "the code would not fit in the registers that it leaves";
  }
}

}  // namespace

std::optional<Section> explainProducts(const Record& record, Sources& sources) {
  using enum Column::Kind;
  const ori::IgnoredChanges ignored = record.resources.ignoredChanges;
  if (record.products == 0 && ignored == ori::IgnoredChanges::None) return {};
  Section section{.title = "wgmma",
                  .table = {.columns = {{"Times", Number},
                                        {"Product at", Place},
                                        {"Waited for at", Place},
                                        {"Because", Prose},
                                        {"Source", Code}}}};
  if (record.products != 0) {
    section.paragraphs.push_back(fmt::format("{}, {}.", counted(record.products, "product"),
                                             record.addedWaits.empty()
                                                 ? "not serialised: the only waits are those that the source asks for"
                                                 : fmt::format("serialised at {} where the source does not ask for it",
                                                               counted(record.addedWaits.size(), "place"))));
  }
  llvm::StringMap<std::pair<size_t, uint32_t>> seen;
  for (const ori::AddedWait& wait : record.addedWaits) {
    std::vector<std::string> row = {"", sources.place(wait.productLine), sources.place(wait.line),
                                    std::string(reasonFor(wait, sources)), sources.quote(wait.line)};
    const auto [entry, added] = seen.try_emplace(fmt::format("{}", fmt::join(row, "\n")), section.table.rows.size(), 0);
    auto& [index, times] = entry->second;
    if (added) section.table.rows.push_back(std::move(row));
    section.table.rows[index].front() = fmt::to_string(++times);
  }
  if (ignored != ori::IgnoredChanges::None)
    section.notes.push_back(fmt::format("setmaxnreg is ignored, because {}.", reasonFor(ignored)));
  return section;
}

}  // namespace ptxng::explain
