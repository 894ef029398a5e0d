#include "phases/history.h"

#include <fmt/format.h>
#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/STLExtras.h>

#include <algorithm>

#include "explain/html.h"
#include "support/page_style.h"

namespace ptxng::phases {
namespace {

using explain::escaped;
using TextLines = std::vector<llvm::StringRef>;

constexpr std::string_view kHistoryStyle = R"(
nav a { margin-right: 16px; overflow-wrap: anywhere }
pre { font: 12.5px/1.5 var(--mono); margin: 0; padding: 8px 12px; overflow-x: auto }
.card { margin: 4px 0 }
.card > summary { padding: 6px 12px; cursor: pointer }
.card[open] > summary { background: var(--band) }
summary b { display: inline-block; min-width: 21em }
summary .number { display: inline-block; min-width: 4.5em }
summary .role { margin-left: 2em }
ins, del { text-decoration: none; display: inline-block; min-width: 100% }
ins { background: color-mix(in srgb, var(--good) 18%, transparent) }
del { background: color-mix(in srgb, var(--bad) 16%, transparent) }
.same > summary { padding: 0 12px; color: var(--faint); cursor: pointer; font-size: 12px }
)";

TextLines linesOf(llvm::StringRef text) {
  TextLines lines;
  llvm::append_range(lines, llvm::split(text.rtrim('\n'), '\n'));
  return lines;
}

/// For each new line, the old one that it is, or -1. The n-th copy of a line pairs with its n-th copy, and the longest
/// ascending chain of pairs stays, so the time is n log n even if everything moved.
std::vector<int> pairLines(const TextLines& before, const TextLines& after) {
  llvm::DenseMap<llvm::StringRef, std::vector<int>> places;
  for (size_t index = before.size(); index-- > 0;) places[before[index]].push_back(static_cast<int>(index));
  std::vector<int> partner(after.size(), -1);
  std::vector<int> previous(after.size(), -1);
  std::vector<int> chainEnds;
  for (size_t index = 0; index < after.size(); ++index) {
    std::vector<int>& left = places[after[index]];
    if (left.empty()) continue;
    partner[index] = left.back();
    left.pop_back();
    auto end = std::ranges::lower_bound(chainEnds, partner[index], {}, [&](int each) { return partner[each]; });
    if (end != chainEnds.begin()) previous[index] = end[-1];
    if (end == chainEnds.end()) end = chainEnds.emplace(end);
    *end = static_cast<int>(index);
  }
  std::vector<int> kept(after.size(), -1);
  for (int at = chainEnds.empty() ? -1 : chainEnds.back(); at >= 0; at = previous[at]) kept[at] = partner[at];
  return kept;
}

class DifferenceWriter {
 public:
  DifferenceWriter(const TextLines& before, const TextLines& after) {
    size_t old = 0;
    for (const auto [line, partner] : llvm::zip(after, pairLines(before, after))) {
      if (partner < 0) {
        fresh_.push_back(line);
        continue;
      }
      writeChange(llvm::ArrayRef(before).slice(old, partner - old));
      old = partner + 1;
      same_.push_back(line);
    }
    writeChange(llvm::ArrayRef(before).drop_front(old));
    writeSame();
  }

  std::string html;
  size_t added = 0;
  size_t removed = 0;

 private:
  static constexpr size_t kContext = 3;

  void write(llvm::ArrayRef<llvm::StringRef> lines, std::string_view open, std::string_view close) {
    for (const llvm::StringRef line : lines) html += fmt::format("{}{}{}\n", open, escaped(line), close);
  }

  void writeSame() {
    llvm::ArrayRef<llvm::StringRef> lines = same_;
    if (lines.size() > 3 * kContext) {
      write(lines.take_front(kContext), "  ", "");
      html += fmt::format("</pre><details class=same><summary>{} unchanged lines</summary><pre>",
                          lines.size() - 2 * kContext);
      write(lines.drop_front(kContext).drop_back(kContext), "  ", "");
      html += "</pre></details><pre>";
      lines = lines.take_back(kContext);
    }
    write(lines, "  ", "");
    same_.clear();
  }

  void writeChange(llvm::ArrayRef<llvm::StringRef> gone) {
    if (gone.empty() && fresh_.empty()) return;
    writeSame();
    write(gone, "<del>- ", "</del>");
    write(fresh_, "<ins>+ ", "</ins>");
    removed += gone.size();
    added += fresh_.size();
    fresh_.clear();
  }

  TextLines same_;
  TextLines fresh_;
};

std::string phaseCard(std::string_view name, std::string_view role, size_t instructions, std::string_view gained,
                      std::string_view lost, std::string_view body) {
  return fmt::format(
      "<details class=card><summary><b>{}</b><span class=number>{}</span><span class=\"number good\">{}</span>"
      "<span class=\"number bad\">{}</span><span class=\"role faint\">{}</span></summary><pre>{}</pre></details>\n",
      name, instructions, gained, lost, escaped(role), body);
}

std::string historySection(size_t number, const History& history) {
  std::string html = fmt::format("<h2 id=f{}>{}</h2>\n", number, escaped(history.function));
  if (!history.recipe.empty()) html += fmt::format("<h3>Recipe</h3><pre>{}</pre>\n", escaped(history.recipe));
  const Snapshot* last = nullptr;
  for (const Snapshot& each : history.snapshots) {
    if (last == nullptr) {
      html += phaseCard(each.phase, each.role, each.instructions, "", "", escaped(each.text));
    } else {
      const DifferenceWriter changes(linesOf(last->text), linesOf(each.text));
      html += phaseCard(each.phase, each.role, each.instructions, fmt::format("+{}", changes.added),
                        fmt::format("&minus;{}", changes.removed), changes.html);
    }
    last = &each;
  }
  if (!history.sass.empty())
    html +=
        phaseCard("SASS", "the finished code", std::ranges::count(history.sass, '\n'), "", "", escaped(history.sass));
  return html + fmt::format("<p class=faint>Ran and changed nothing: {}.</p>\n", fmt::join(history.idle, ", "));
}

}  // namespace

std::string formatHistories(std::string_view title, std::span<const History> histories) {
  std::string html = fmt::format(
      "<!DOCTYPE html>\n<html lang=en><meta charset=utf-8><meta name=viewport content=\"width=device-width\">"
      "<title>{0}</title><style>{1}{2}</style>\n<h1>{0}</h1>\n<p class=faint>A row for each phase that changed the "
      "code: "
      "the instructions that it left, and the lines that it added and removed. Open a row to see them.</p>\n<nav>",
      escaped(title), kPageStyle, kHistoryStyle);
  for (size_t index = 0; histories.size() > 1 && index < histories.size(); ++index)
    html += fmt::format("<a href=\"#f{}\">{}</a> ", index, escaped(histories[index].function));
  html += "</nav>\n";
  for (const auto [index, history] : llvm::enumerate(histories)) html += historySection(index, history);
  return html + "</html>\n";
}

}  // namespace ptxng::phases
