#include "source_text.h"

#include <llvm/ADT/StringExtras.h>

#include "ptx/words.h"

namespace ptxng::cli {
namespace {

size_t wordLength(llvm::StringRef text) {
  size_t length = 0;
  while (length < text.size()) {
    if (text.substr(length).starts_with("::")) {
      length += 2;
    } else if (llvm::isAlnum(text[length]) || llvm::StringRef("_$%.").contains(text[length])) {
      ++length;
    } else {
      break;
    }
  }
  return length;
}

llvm::StringRef functionAround(const ptx::Module& module, uint32_t line) {
  const ptx::Function* around = nullptr;
  for (const ptx::Function& function : module.functions) {
    if (function.defined && function.line <= line && (around == nullptr || function.line > around->line)) {
      around = &function;
    }
  }
  if (around == nullptr) return {};
  // Results stand before the name, on its line.
  const char* start = lineOf(module, around->line).data();
  return {start, static_cast<size_t>(around->bodyText.data() + around->bodyText.size() - start)};
}

}  // namespace

llvm::StringRef lineOf(const ptx::Module& module, uint32_t number) {
  llvm::StringRef rest = module.text;
  for (; number > 1 && !rest.empty(); --number) rest = rest.split('\n').second;
  return rest.split('\n').first.rtrim('\r');
}

std::vector<llvm::StringRef> tokensOf(llvm::StringRef text) {
  std::vector<llvm::StringRef> tokens;
  while (!(text = text.ltrim()).empty()) {
    if (text.starts_with("//") || text.starts_with("/*")) {
      text = text.drop_front(2).split(text[1] == '/' ? "\n" : "*/").second;
      continue;
    }
    tokens.push_back(text.take_front(std::max<size_t>(wordLength(text), 1)));
    text = text.drop_front(tokens.back().size());
  }
  return tokens;
}

std::vector<Declared> declarationsAround(const ptx::Module& module, uint32_t line) {
  const std::vector<llvm::StringRef> tokens = tokensOf(functionAround(module, line));
  std::vector<Declared> declared;
  llvm::StringRef type;
  for (size_t at = 0; at + 2 < tokens.size(); ++at) {
    const llvm::StringRef token = tokens[at];
    if (token.starts_with(".")) {
      const llvm::StringRef last = token.rsplit('.').second;
      if (ptx::findWord(last).kind == ptx::WordKind::Type) type = last;
    } else if (llvm::StringRef(";=){").contains(token)) {
      type = {};
    } else if (wordLength(token) != 0 && !llvm::isDigit(token[0]) && (!type.empty() || tokens[at + 1] == ":")) {
      Declared& name = declared.emplace_back(Declared{token, type});
      if (tokens[at + 1] == "<") llvm::to_integer(tokens[at + 2], name.count);
    }
  }
  return declared;
}

}  // namespace ptxng::cli
