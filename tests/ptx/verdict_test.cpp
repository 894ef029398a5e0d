// Small modules, valid and not, each with the verdict of ptxas 13.0. verdicts/README.md explains the tables.
#include <fmt/format.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Regex.h>
#include <ptxas-ng/compile.h>

#include <catch2/catch.hpp>

#include "common/environment.h"

namespace ptxng::ptx {
namespace {

struct VerdictRow {
  std::string text;
  std::string module;
  std::string theirs;
  std::string ours;
};

std::string withNewlines(llvm::StringRef text) {
  std::string result;
  while (!text.empty()) {
    if (text.consume_front("\\n")) {
      result += '\n';
    } else if (text.consume_front("; ")) {
      result += ";\n";
    } else {
      result += text.front();
      text = text.drop_front();
    }
  }
  return result;
}

std::string moduleOfRow(llvm::StringRef row) {
  llvm::StringRef header = "9.0/90";
  if (llvm::isDigit(row.front())) std::tie(header, row) = row.split(' ');
  const auto [version, sm] = header.split('/');
  const std::string text = withNewlines(row.drop_front(2));
  if (row.front() == 'W') return text + "\n";
  const std::string head = fmt::format(".version {}\n.target sm_{}\n{}\n", version.str(), sm.str(),
                                       version >= "2.3" ? ".address_size 64" : "");
  if (row.front() == 'M') return head + text + "\n";
  const size_t split = text.find("@@ ");
  const bool hasPrologue = split != std::string::npos;
  return fmt::format(
      "{}{}.entry k() {{ .reg .pred %p<4>; .reg .b16 %h<4>; .reg .b32 %r<8>; .reg .f32 %f<8>; .reg .b64 %d<4>; "
      ".reg .f64 %D<4>;\n{}\n}}\n",
      head, text.substr(0, hasPrologue ? split : 0), text.substr(hasPrologue ? split + 3 : 0));
}

std::vector<VerdictRow> verdictRows() {
  std::vector<VerdictRow> rows;
  for (const std::string& path : test::sourceFiles("tests/ptx/verdicts", ".tsv")) {
    const std::string table = test::readFile(path);
    for (const llvm::StringRef line : llvm::split(llvm::StringRef(table).rtrim(), '\n')) {
      const auto [verdicts, text] = line.split('\t');
      const auto [theirs, ours] = verdicts.split('>');
      rows.push_back({text.str(), moduleOfRow(text), theirs.str(), (ours.empty() ? theirs : ours).str()});
    }
  }
  return rows;
}

/// The kind of the first message that matters, with its line if `expected` has one.
std::string verdictOf(bool succeeded, const std::string& log, const std::string& expected) {
  const llvm::Regex message(fmt::format("^ptxas (.*, line ([0-9]+); )?({}) *:", succeeded ? "warning" : "error|fatal"),
                            llvm::Regex::Newline);
  llvm::SmallVector<llvm::StringRef> parts;
  if (!message.match(log, &parts)) return succeeded ? "ok" : "error";
  const std::string kind = succeeded ? "warn" : "error";
  return expected.find(':') == std::string::npos ? kind : kind + ":" + parts[2].str();
}

void checkRecordedVerdicts(size_t stride) {
  const std::vector<VerdictRow> rows = verdictRows();
  const std::string path = test::scratchPath("verdict.ptx");
  for (size_t index = 0; index < rows.size(); index += stride) {
    if (rows[index].theirs == "crash") continue;
    test::writeFile(path, rows[index].module);
    const test::ProgramResult result = test::runProgram({"ptxas", "-arch=sm_90", path, "-o", path + ".cubin"});
    INFO(rows[index].text << "\n" << result.err);
    CHECK(verdictOf(result.status == 0, result.err, rows[index].theirs) == rows[index].theirs);
  }
}

}  // namespace

TEST_CASE("small modules get the verdict of ptxas, at its line", "[verdicts]") {
  const std::vector<VerdictRow> rows = verdictRows();
  REQUIRE(rows.size() > 1000);
  for (const VerdictRow& row : rows) {
    const CompileResult result = compile(row.module, {"-arch=sm_90"});
    INFO(row.text << "\n" << result.log);
    CHECK(verdictOf(result.succeeded, result.log, row.ours) == row.ours);
    CHECK_THAT(result.log, !Catch::Contains("Internal error"));
  }
}

TEST_CASE("a sample of the recorded verdicts are those of ptxas", "[verdicts]") {
  if (test::haveNvidiaTool("ptxas")) checkRecordedVerdicts(17);
}

TEST_CASE("all recorded verdicts are those of ptxas", "[.recorded]") { checkRecordedVerdicts(1); }

}  // namespace ptxng::ptx
