// The lines of the text files that users keep for us: recipes and profiles.
#pragma once

#include <fmt/core.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringExtras.h>

#include <string>
#include <string_view>
#include <vector>

#include "support/diagnostics.h"

namespace ptxng {

/// A line that has words. It points into the text and the name that it was read with.
struct Statement {
  std::string_view file;
  uint32_t line = 0;
  llvm::SmallVector<llvm::StringRef, 4> words;

  [[noreturn]] void fail(std::string_view text) const {
    throw CompileError(0, fmt::format("{}, line {}: {}", file, line, text));
  }

  uint64_t number(size_t word, uint64_t lowest, uint64_t highest) const {
    uint64_t value = 0;
    if (words[word].getAsInteger(10, value) || value < lowest || value > highest)
      fail(fmt::format("Expected a number from {} to {}, not '{}'", lowest, highest, std::string_view(words[word])));
    return value;
  }
};

/// Blanks and commas separate words, and `#` starts a comment.
inline std::vector<Statement> splitStatements(llvm::StringRef text, std::string_view file) {
  if (text.contains('\0')) Statement{file, 1}.fail("This is binary or UTF-16; save it as UTF-8 text");
  text.consume_front("\xef\xbb\xbf");
  std::vector<Statement> statements;
  uint32_t number = 0;
  for (const llvm::StringRef line : llvm::split(text, text.contains('\n') ? '\n' : '\r')) {
    Statement statement = {file, ++number};
    llvm::SplitString(line.split('#').first, statement.words, " \t\r\f\v,");
    if (!statement.words.empty()) statements.push_back(std::move(statement));
  }
  return statements;
}

/// The statements after the first, which must be `ptxas-ng KIND VERSION`. Throws CompileError.
inline std::vector<Statement> readVersionedFile(std::string_view text, std::string_view file, std::string_view kind,
                                                uint32_t newest) {
  std::vector<Statement> statements = splitStatements(text, file);
  const Statement first = statements.empty() ? Statement{file, 1} : statements.front();
  if (first.words.size() != 3 || first.words[0] != "ptxas-ng" || std::string_view(first.words[1]) != kind)
    first.fail(fmt::format("A {0} starts with 'ptxas-ng {0} {1}'", kind, newest));
  if (const uint64_t version = first.number(2, 1, UINT32_MAX); version > newest)
    first.fail(fmt::format("This {} has version {}, and this release reads only up to {}", kind, version, newest));
  statements.erase(statements.begin());
  return statements;
}

}  // namespace ptxng
