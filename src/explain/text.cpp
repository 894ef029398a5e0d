#include <fmt/core.h>
#include <llvm/ADT/StringRef.h>

#include <algorithm>

#include "explain/explanation.h"

namespace ptxng::explain {
namespace {

constexpr size_t kTextRows = 12;
constexpr std::string_view kIndent = "    ";

void appendColumns(const Table& table, std::string& text) {
  if (table.rows.empty()) return;
  std::vector<std::vector<std::string>> rows(1);
  for (const Column& column : table.columns) rows[0].emplace_back(column.title);
  const size_t shown = std::min(table.rows.size(), kTextRows);
  std::copy_n(table.rows.begin(), shown, std::back_inserter(rows));
  std::vector<size_t> widths(table.columns.size());
  for (const std::vector<std::string>& row : rows) {
    for (size_t index = 0; index < row.size(); ++index) widths[index] = std::max(widths[index], row[index].size());
  }
  for (const std::vector<std::string>& row : rows) {
    std::string line(kIndent);
    for (size_t index = 0; index < row.size(); ++index) {
      line += table.columns[index].kind == Column::Kind::Number ? fmt::format("  {:>{}}", row[index], widths[index])
                                                                : fmt::format("  {:<{}}", row[index], widths[index]);
    }
    text += llvm::StringRef(line).rtrim(' ').str() + '\n';
  }
  if (shown < table.rows.size())
    text += fmt::format("{}  ... and {} more; --explain-html shows all\n", kIndent, table.rows.size() - shown);
}

}  // namespace

std::string formatText(const Explanation& explanation) {
  std::string text = fmt::format("{} '{}'", explanation.isKernel ? "Kernel" : "Function", explanation.name);
  if (explanation.readableName != explanation.name) text += ", " + explanation.readableName;
  text += '\n';
  for (const Section& section : explanation.sections) {
    text += fmt::format("  {}\n", section.title);
    for (const std::string& paragraph : section.paragraphs) text += fmt::format("{}{}\n", kIndent, paragraph);
    appendColumns(section.table, text);
    for (const std::string& note : section.notes) text += fmt::format("{}{}\n", kIndent, note);
  }
  return text + '\n';
}

}  // namespace ptxng::explain
