// All text from the files goes through `escaped`; the rest of the page is literal.
#include <fmt/core.h>
#include <llvm/ADT/StringExtras.h>

#include <algorithm>

#include "diff/report.h"
#include "diff/wording.h"
#include "support/page_style.h"

namespace ptxng::diff {
namespace {

/// A kernel with more starts folded, so that a browser shows a large page at once.
constexpr size_t kMostOpenRows = 400;

constexpr std::string_view kDiffStyle = R"(
:root { --old: #ffebe9; --old-mark: #ffb9b4; --new: #e3fbe9; --new-mark: #9fe9b2; --soft: #fff8dc; --soft-mark: #f6dc7d }
@media (prefers-color-scheme: dark) { :root { --old: #3a1d21; --old-mark: #7d2c30; --new: #14301f; --new-mark: #1f6336;
  --soft: #2e2916; --soft-mark: #6a5716 } }
.sides td { padding: 1px 16px 1px 0; overflow-wrap: anywhere }
.badge { border: 1px solid; border-radius: 10px; padding: 0 8px; font-size: 12px; font-weight: 500; white-space: nowrap }
.overview { width: 100% } .overview tr + tr { border-top: 1px solid var(--line) } .overview th { vertical-align: bottom }
.overview th.number { white-space: normal } .overview .name { width: 40%; max-width: 0; min-width: 220px; overflow: hidden;
  text-overflow: ellipsis; white-space: nowrap }
.over { background: var(--old); font-weight: 600 }
summary { cursor: pointer; padding: 10px 12px; font-weight: 600; overflow-wrap: anywhere }
details > p { margin: 0 12px 8px } .facts { margin: 0 0 10px } .facts td { padding: 1px 12px; overflow-wrap: anywhere }
.code { width: 100%; min-width: 900px; table-layout: fixed; border-top: 1px solid var(--line); font: 12px/1.55 var(--mono) }
.code td { padding: 0 6px; vertical-align: top; white-space: pre-wrap; overflow-wrap: anywhere }
.code .address { width: calc(6ch + 12px) } .code .control { width: calc(19ch + 12px) }
.code td:nth-child(3n+1), .code td:nth-child(3n+2) { color: var(--faint); white-space: pre }
.code td:nth-child(3n+1) { text-align: right } .code td:nth-child(4) { border-left: 1px solid var(--line) }
.code .skip td { background: var(--band); padding: 2px 12px; text-align: left; white-space: normal }
mark { color: var(--text); border-radius: 2px } .old { background: var(--old) } .new { background: var(--new) }
.soft { background: var(--soft) } .gap { background: var(--page) } .old mark { background: var(--old-mark) }
.new mark { background: var(--new-mark) } .soft mark { background: var(--soft-mark) }
.key { padding: 1px 6px; border-radius: 3px; color: var(--text) }
)";

std::string escaped(std::string_view text) {
  std::string result;
  llvm::raw_string_ostream out(result);
  llvm::printHTMLEscaped(printable(text), out);
  return result;
}

std::string escapedWithMarks(std::string_view text, std::string_view other) {
  std::string result;
  for (const auto& [piece, changed] : markChanges(text, other))
    result += changed ? "<mark>" + escaped(piece) + "</mark>" : escaped(piece);
  return result;
}

std::string badge(Verdict verdict) {
  const char* tone = verdict == Verdict::Same ? "good" : verdict == Verdict::Tolerated ? "note" : "bad";
  return fmt::format(R"(<span class="badge {}">{}</span>)", tone, spelling(verdict));
}

class PageWriter {
 public:
  PageWriter(llvm::raw_ostream& out, const Options& options) : out_(out), options_(options) {}

  void write(const Comparison& comparison) {
    out_ << R"(<!doctype html><html lang="en"><meta charset="utf-8">)"
         << R"(<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">)"
         << R"(<meta name="viewport" content="width=device-width, initial-scale=1">)"
         << fmt::format("<title>cubin-diff: {} and {}</title>\n<style>{}{}</style>\n", escaped(comparison.before),
                        escaped(comparison.after), kPageStyle, kDiffStyle)
         << fmt::format("<h1>cubin-diff {}</h1>\n<p>{}</p>\n", badge(comparison.verdict()),
                        describeOutcome(comparison, options_));
    writeLegend();
    const bool ofFolders = !comparison.files.front().name.empty();
    if (ofFolders) writeFileList(comparison);
    for (size_t index = 0; index < comparison.files.size(); ++index) {
      if (!ofFolders || hasDetails(comparison.files[index])) writeFile(comparison.files[index], index);
    }
    out_ << "</html>\n";
  }

 private:
  static bool hasDetails(const FileDiff& file) {
    return file.verdict == Verdict::Tolerated || file.verdict == Verdict::Differs || file.verdict == Verdict::Trouble;
  }

  void writeLegend() {
    out_ << R"(<p class="faint"><span class="key old">before</span> <span class="key new">after</span>)";
    if (!options_.abi) {
      out_
          << R"( <span class="key soft">only registers or control fields</span> &nbsp;Control fields: scoreboards waited for, )"
          << "set on reading (R) and on writing (W), yield, stall (S).";
    }
    if (options_.ignoreRegisters) out_ << " Renamed registers are ignored.";
    if (options_.ignoreControl) out_ << " Control fields are ignored.";
    if (options_.ignoreDebug) out_ << " Debug sections are ignored.";
    out_ << "</p>\n";
  }

  void writeFileList(const Comparison& comparison) {
    out_
        << R"(<div class="card"><table class="overview"><tr><th>Cubin<th><th class="number">kernels<th class="number">not the same)"
        << '\n';
    for (const bool same : {false, true}) {
      for (size_t index = 0; index < comparison.files.size(); ++index) {
        const FileDiff& file = comparison.files[index];
        if ((file.verdict == Verdict::Same) != same) continue;
        const auto others = std::ranges::count_if(
            file.kernels, [](const KernelDiff& kernel) { return kernel.verdict != Verdict::Same; });
        const std::string name =
            hasDetails(file) ? fmt::format(R"(<a href="#f{}">{}</a>)", index, escaped(file.name)) : escaped(file.name);
        out_ << fmt::format(R"(<tr><td>{}<td>{}<td class="number">{}<td class="number">{})", name, badge(file.verdict),
                            file.kernels.empty() ? "" : std::to_string(file.kernels.size()),
                            others != 0 ? std::to_string(others) : "")
             << '\n';
      }
    }
    out_ << "</table></div>\n";
  }

  void writeFile(const FileDiff& file, size_t number) {
    if (!file.name.empty()) out_ << fmt::format(R"(<h2 id="f{}">{}</h2>)", number, escaped(file.name));
    out_ << R"(<table class="sides">)";
    for (const auto& [label, side] : {std::pair("Before", &file.before), {"After", &file.after}}) {
      out_ << fmt::format(R"(<tr><td class="faint" nowrap>{}<td><code>{}</code><td class="faint">{})", label,
                          escaped(side->path), escaped(side->producer.empty() ? side->architecture : side->producer));
    }
    out_ << "</table>\n";
    if (!file.trouble.empty()) out_ << R"(<p class="bad">)" << escaped(file.trouble) << "</p>\n";
    if (!file.kernels.empty()) writeOverview(file, number);
    if (!file.differences.empty() || !file.inconsistencies.empty()) {
      out_ << R"(<details class="card" open><summary>The module</summary>)";
      writeContainer(file);
      out_ << "</details>\n";
    }
    for (size_t index = 0; index < file.kernels.size(); ++index) {
      const KernelDiff& kernel = file.kernels[index];
      if (kernel.verdict == Verdict::Differs || kernel.verdict == Verdict::Tolerated)
        writeKernel(kernel, fmt::format("f{}k{}", number, index));
    }
  }

  void writeOverview(const FileDiff& file, size_t number) {
    out_ << R"(<div class="card"><table class="overview"><tr><th>Kernel<th>)";
    for (const MetricNames& metric : kMetrics) out_ << R"(<th class="number">)" << metric.label;
    for (const bool same : {false, true}) {
      for (size_t index = 0; index < file.kernels.size(); ++index) {
        const KernelDiff& kernel = file.kernels[index];
        if ((kernel.verdict == Verdict::Same) != same) continue;
        const std::string name = escaped(displayName(kernel.name));
        const bool linked = !same && kernel.before && kernel.after;
        out_ << fmt::format(
            "\n"
            R"(<tr><td class="name" title="{}">{}<td>{})",
            name, linked ? fmt::format(R"(<a href="#f{}k{}">{}</a>)", number, index, name) : name,
            badge(kernel.verdict));
        for (size_t metric = 0; metric < kMetrics.size(); ++metric) writeFigure(kernel, metric);
      }
    }
    out_ << "</table></div>\n";
  }

  void writeFigure(const KernelDiff& kernel, size_t metric) {
    const Resources& latest = kernel.after ? *kernel.after : *kernel.before;
    const int64_t after = latest.values[metric];
    const int64_t before = kernel.before ? kernel.before->values[metric] : after;
    std::string title = before != after ? describeDelta(before, after) + " " : "";
    if (metric == kOccupancy) title += describeOccupancy(latest);
    if (before == after) {
      out_ << fmt::format(R"(<td class="number faint" title="{}">{})", title,
                          metric == kOccupancy && latest.mostWarps == 0 ? "" : std::to_string(after));
      return;
    }
    out_ << fmt::format(R"(<td class="number {}{}" title="{}">{} &rarr; {})",
                        worsening(metric, before, after) > 0 ? "bad" : "good", kernel.exceeded[metric] ? " over" : "",
                        title, before, after);
  }

  void writeContainer(const ContainerDiff& diff) {
    for (const auto& [after, text] : diff.inconsistencies) {
      out_ << fmt::format(R"(<p><span class="bad">Inconsistent {}:</span> {}</p>)", after ? "after" : "before",
                          escaped(text));
    }
    if (diff.differences.empty()) return;
    out_ << R"(<table class="facts">)";
    for (const auto& [what, before, after, ofInterface] : diff.differences) {
      out_ << "<tr><td>" << escaped(what);
      for (const auto& [style, own, other] : {std::tuple("old", &before, &after), {"new", &after, &before}}) {
        out_ << (*own ? fmt::format(R"(<td class="{}">{})", style, escapedWithMarks(**own, other->value_or(**own)))
                      : R"(<td class="faint">none)");
      }
      out_ << '\n';
    }
    out_ << "</table>";
  }

  void writeKernel(const KernelDiff& kernel, const std::string& id) {
    const std::string name = displayName(kernel.name);
    size_t rows = 0;
    for (const Hunk& hunk : kernel.code.hunks) rows += hunk.rows.size();
    out_ << fmt::format(R"(<details class="card" id="{}"{}><summary>{} {}</summary>)", id,
                        rows <= kMostOpenRows ? " open" : "", escaped(name), badge(kernel.verdict));
    if (name != printable(kernel.name)) out_ << R"(<p class="faint"><code>)" << escaped(kernel.name) << "</code></p>";
    for (size_t metric = 0; metric < kMetrics.size(); ++metric) {
      if (!kernel.exceeded[metric]) continue;
      out_ << fmt::format(R"(<p class="bad">{} {}: over the threshold of {}</p>)", kMetrics[metric].label,
                          describeDelta(kernel.before->values[metric], kernel.after->values[metric]),
                          options_.thresholds.spelling(metric));
    }
    writeContainer(kernel);
    if (kernel.code.differs()) out_ << "<p>Instructions: " << describeCounts(kernel.code) << ".</p>";
    if (!kernel.code.hunks.empty()) {
      constexpr std::string_view kColumns = R"(<col class="address"><col class="control"><col>)";
      out_ << R"(<table class="code">)" << kColumns << kColumns << '\n';
      for (const Hunk& hunk : kernel.code.hunks) writeHunk(hunk);
      out_ << "</table>";
    }
    out_ << "</details>\n";
  }

  /// A run of removed lines and the added ones that follow it stand side by side.
  void writeHunk(const Hunk& hunk) {
    if (hunk.skipped != 0) {
      out_ << fmt::format(R"(<tr class="skip"><td colspan="6">&hellip; {} equal{})", hunk.skipped,
                          hunk.function.empty() ? "" : ", now in " + escaped(displayName(hunk.function)));
    }
    for (auto row = hunk.rows.begin(); row != hunk.rows.end();) {
      const auto added = std::find_if(row, hunk.rows.end(), [](const Row& each) { return each.change != kRemoved; });
      const auto end = std::find_if(added, hunk.rows.end(), [](const Row& each) { return each.change != kAdded; });
      for (ptrdiff_t line = 0; line < std::max(added - row, end - added); ++line) {
        out_ << "<tr>";
        writeCells(line < added - row ? row[line].before : std::nullopt, {}, "old");
        writeCells(line < end - added ? added[line].after : std::nullopt, {}, "new");
        out_ << '\n';
      }
      if (row == end) writePair(*row++);
      row = std::max(row, end);
    }
  }

  void writePair(const Row& row) {
    const bool equal = row.change == kEqual;
    const std::string_view shared = equal ? "" : "soft";
    out_ << "<tr>";
    writeCells(row.before, equal ? std::nullopt : row.after, row.change == kChanged ? "old" : shared);
    writeCells(row.after, equal ? std::nullopt : row.before, row.change == kChanged ? "new" : shared);
    out_ << '\n';
  }

  void writeCells(const std::optional<Line>& line, const std::optional<Line>& other, std::string_view style) {
    if (!line) {
      out_ << "<td class=gap><td class=gap><td class=gap>";
      return;
    }
    const Line& partner = other ? *other : *line;
    const std::string cell = style.empty() ? "<td>" : fmt::format("<td class={}>", style);
    out_ << fmt::format("{0}{1:04x}{0}{2}{0}{3}</td>", cell, line->address,
                        escapedWithMarks(line->control, (options_.ignoreControl ? *line : partner).control),
                        escapedWithMarks(line->text, partner.text));
  }

  llvm::raw_ostream& out_;
  const Options& options_;
};

}  // namespace

void writeHtml(llvm::raw_ostream& out, const Comparison& comparison, const Options& options) {
  PageWriter(out, options).write(comparison);
}

}  // namespace ptxng::diff
