#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "explain/html.h"
#include "support/page_style.h"

namespace ptxng::explain {
namespace {

/// Further rows of a table start folded.
constexpr size_t kOpenRows = 12;
constexpr std::array<std::string_view, 4> kCellClasses = {"number", "prose", "place", "code"};

constexpr std::string_view kStyle = R"(
:root { --live: #6f9fe0; --over: #e5646b }
@media (prefers-color-scheme: dark) { :root { --live: #3f6db0; --over: #c2484f } }
h2 { overflow: hidden; text-overflow: ellipsis; white-space: nowrap }
section.card { padding: 14px 18px } section p { margin: 6px 0 } section table { margin: 10px 0 }
tbody tr { border-top: 1px solid var(--line) } tbody tr:hover { background: var(--band) }
th { white-space: nowrap } td { vertical-align: baseline }
td.place, td.code { font: 12.5px/1.5 var(--mono) }
td.place { white-space: nowrap } td.code { min-width: 20em; overflow-wrap: anywhere }
nav table { width: 100%; white-space: nowrap }
nav td:first-child { width: 100%; min-width: 16em; max-width: 0; overflow: hidden; text-overflow: ellipsis }
label { color: var(--link); cursor: pointer } section:has(input:not(:checked)) .more { display: none }
svg { display: block; width: 100%; min-width: 640px; margin-top: 8px }
svg text { fill: var(--faint); font: 11px var(--mono) }
svg rect { fill: var(--text); opacity: 0 } svg rect:hover { opacity: .15 }
.peak, .peak text { fill: var(--text); font-weight: 600 }
.peak text { stroke: var(--card); stroke-width: 4; stroke-linejoin: round; paint-order: stroke }
.grid { stroke: var(--line) }
.live { fill: var(--live); background: var(--live) } .over { fill: var(--over); background: var(--over) }
.loop { fill: var(--note); background: var(--note) }
.room { fill: none; stroke: var(--bad); stroke-width: 1.5; border-top: 2px solid var(--bad) }
.step { stroke: var(--good); stroke-width: 1.5; stroke-dasharray: 6 4; border-top: 2px dashed var(--good) }
.legend { font-size: 12px }
.legend i { display: inline-block; width: 18px; height: 10px; margin: 0 6px 0 20px; vertical-align: middle }
.legend .room, .legend .step { height: 0 } .legend .loop { height: 4px }
)";

void appendTable(const Table& table, std::string& page) {
  if (table.rows.empty()) return;
  const auto classOf = [&](size_t column) { return kCellClasses[static_cast<size_t>(table.columns[column].kind)]; };
  page += "<table><thead><tr>";
  for (size_t column = 0; column < table.columns.size(); ++column)
    page += fmt::format(R"(<th class="{}">{}</th>)", classOf(column), table.columns[column].title);
  page += "</tr></thead><tbody>\n";
  for (size_t row = 0; row < table.rows.size(); ++row) {
    page += row < kOpenRows ? "<tr>" : R"(<tr class="more">)";
    for (size_t column = 0; column < table.columns.size(); ++column)
      page += fmt::format(R"(<td class="{}">{}</td>)", classOf(column), escaped(table.rows[row][column]));
    page += "</tr>\n";
  }
  page += "</tbody></table>\n";
  if (table.rows.size() > kOpenRows)
    page += fmt::format("<label><input type=\"checkbox\"> Show all {} rows</label>\n", table.rows.size());
}

void appendSection(const Section& section, std::string& page) {
  page += fmt::format("<section class=\"card\"><h3>{}</h3>\n", escaped(section.title));
  for (const std::string& paragraph : section.paragraphs) page += fmt::format("<p>{}</p>\n", escaped(paragraph));
  page += drawPlot(section.plot);
  appendTable(section.table, page);
  for (const std::string& note : section.notes) page += fmt::format("<p class=\"faint\">{}</p>\n", escaped(note));
  page += "</section>\n";
}

void appendIndex(std::span<const Explanation> explanations, std::string& page) {
  page += R"(<nav class="card"><table><thead><tr><th>Kernel</th><th class="number">Registers</th>)"
          R"(<th class="number">Live at peak</th><th class="number">Spill bytes</th>)"
          R"(<th class="number">Added wgmma waits</th><th>Occupancy</th></tr></thead><tbody>)";
  const auto cost = [](uint32_t count) {
    return fmt::format(R"(<td class="number {}">{}</td>)", count != 0 ? "bad" : "faint", count);
  };
  size_t index = 0;
  for (const Explanation& each : explanations) {
    page += fmt::format(
        R"(<tr><td><a href="#k{0}" title="{1}">{1}</a></td><td class="number">{2}</td><td class="number">{3}</td>{4}{5}<td>{6}</td></tr>)",
        index++, escaped(each.readableName), each.registers, each.peak, cost(each.spillBytes), cost(each.addedWaits),
        escaped(each.occupancy));
    page += '\n';
  }
  page += "</tbody></table></nav>\n";
}

}  // namespace

std::string formatPage(std::string_view title, std::span<const Explanation> explanations) {
  std::string page = fmt::format(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{0}</title><style>{1}{2}</style></head>
<body><h1>{0}</h1>
)",
                                 escaped(title), kPageStyle, kStyle);
  if (explanations.empty()) {
    page += "<p>The module has no kernels.</p>\n";
  } else {
    appendIndex(explanations, page);
  }
  size_t index = 0;
  for (const Explanation& each : explanations) {
    page += fmt::format("<h2 id=\"k{0}\" title=\"{1}\">{1}</h2>\n", index++, escaped(each.readableName));
    if (each.name != each.readableName)
      page += fmt::format(
          "<details class=\"faint\"><summary>Full name</summary><p>{}</p><p><code>{}</code></p></details>\n",
          escaped(each.readableName), escaped(each.name));
    for (const Section& section : each.sections) appendSection(section, page);
  }
  return page + "</body></html>\n";
}

}  // namespace ptxng::explain
