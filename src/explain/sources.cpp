#include "explain/sources.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/ConvertUTF.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/JSON.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/Unicode.h>

#include <algorithm>

namespace ptxng::explain {
namespace {

constexpr size_t kLongestQuote = 160;
constexpr uint64_t kLargestSourceFile = 64 << 20;
constexpr size_t kLinesListed = 3;

llvm::SmallVector<uint32_t> registersOf(const ptx::Body& body, const ptx::Instr& instr) {
  llvm::SmallVector<uint32_t> registers;
  for (const ptx::Operand& operand : body.operands(instr)) {
    for (const ptx::Operand& element : body.elements(operand)) {
      if (element.is(ptx::OperandKind::Register)) registers.push_back(element.index);
    }
  }
  return registers;
}

}  // namespace

std::string baseName(llvm::StringRef path) {
  // As in `tmpxft_000031b7_00000000-6_NAME`.
  const llvm::StringRef name = llvm::sys::path::filename(path);
  return printable(name.starts_with("tmpxft_") ? name.split('-').second.split('_').second : name);
}

std::string printable(llvm::StringRef text) {
  const std::string valid = llvm::json::isUTF8(text) ? text.str() : llvm::json::fixUTF8(text);
  std::string result;
  for (size_t at = 0; at < valid.size();) {
    const llvm::StringRef character = llvm::StringRef(valid).substr(at, llvm::getNumBytesForUTF8(valid[at]));
    at += character.size();
    if (character != " " && llvm::sys::unicode::columnWidthUTF8(character) >= 0) {
      result += character;
    } else if (!result.empty() && result.back() != ' ') {
      result += ' ';
    }
  }
  return llvm::StringRef(result).rtrim(' ').str();
}

Sources::Sources(const ptx::Module& module, const debug::Bodies& bodies, ptx::FunctionId function,
                 std::span<const ptx::FunctionId> callees, const ori::Function& fn)
    : module_(module), bodies_(bodies), fn_(fn), map_(module, bodies, function, fn), functions_{function} {
  llvm::copy_if(callees, std::back_inserter(functions_),
                [&](ptx::FunctionId id) { return module.functions[id].defined && !module.functions[id].isKernel; });
  llvm::sort(functions_, [&](ptx::FunctionId a, ptx::FunctionId b) {
    return module.functions[a].bodyLine < module.functions[b].bodyLine;
  });
}

const debug::Place* Sources::ownPlace(uint32_t line) const {
  llvm::SmallVector<const debug::Place*> chain;
  for (debug::PlaceId id = map_.find(line); id.valid(); id = map_[id].caller) chain.push_back(&map_[id]);
  const auto* found =
      llvm::find_if(chain, [&](const debug::Place* place) { return place->file == chain.back()->file; });
  return found == chain.end() ? nullptr : *found;
}

std::string Sources::nameOf(const debug::Place& place) const {
  return fmt::format("{}:{}", baseName(debug::fileName(module_, place.file)), place.line);
}

ptx::FunctionId Sources::functionAt(uint32_t line) const {
  const auto after = std::ranges::upper_bound(functions_, fn_.ptxLine(line), {},
                                              [&](ptx::FunctionId id) { return module_.functions[id].bodyLine; });
  return after == functions_.begin() ? *after : after[-1];
}

const ptx::Instr* Sources::instrAt(uint32_t line) const {
  const auto range =
      std::ranges::equal_range(bodies_[functionAt(line)]->instrs, fn_.ptxLine(line), {}, &ptx::Instr::line);
  const auto found = std::ranges::find_if(range, [](const ptx::Instr& instr) { return instr.spelling != nullptr; });
  return found == range.end() ? nullptr : &*found;
}

std::string Sources::place(uint32_t line) const {
  const debug::Place* own = ownPlace(line);
  if (own == nullptr) {
    const ptx::SourcePosition position = module_.position(fn_.ptxLine(line));
    return fmt::format("{}:{}", baseName(position.file), position.line);
  }
  const debug::Place& innermost = map_[map_.find(line)];
  return &innermost == own ? nameOf(*own) : fmt::format("{} > {}", nameOf(*own), nameOf(innermost));
}

std::string Sources::placeBeside(uint32_t line, uint32_t neighbour) const {
  const std::string text = place(line);
  const size_t number = text.find(':') + 1;
  return place(neighbour).starts_with(text.substr(0, number)) ? "line " + text.substr(number) : text;
}

std::string Sources::place(std::span<const uint32_t> lines) const {
  if (ownPlace(lines.front()) != nullptr) return place(lines.front());
  std::vector<uint32_t> sorted;
  for (const uint32_t line : lines) sorted.push_back(fn_.ptxLine(line));
  llvm::sort(sorted);
  sorted.erase(llvm::unique(sorted), sorted.end());
  const ptx::SourcePosition first = module_.position(sorted.front());
  std::string text = fmt::format("{}:{}", baseName(first.file), first.line);
  if (sorted.size() > kLinesListed) return fmt::format("{}..{}", text, module_.position(sorted.back()).line);
  for (const uint32_t line : llvm::drop_begin(sorted)) text += fmt::format(",{}", module_.position(line).line);
  return text;
}

std::string Sources::group(uint32_t line) const {
  if (const debug::Place* own = ownPlace(line)) return fmt::format("{} {}", own->file, place(line));
  const ptx::Instr* instr = instrAt(line);
  return instr != nullptr ? fmt::format("{} {}", functionAt(line).index(), instr->spelling->text) : place(line);
}

const Sources::Lines& Sources::linesOfFile(uint32_t file) {
  const auto [entry, added] = fileLines_.try_emplace(file);
  Lines& lines = entry->second;
  if (!added) return lines;
  const auto source = std::ranges::find(module_.files, file, &ptx::SourceFile::index);
  llvm::sys::fs::file_status status;
  if (source == module_.files.end() || llvm::sys::fs::status(source->name, status)) return lines;
  // A file of another size than the PTX states has been edited since.
  const bool edited = source->size != 0 && source->size != status.getSize();
  if (edited || !is_regular_file(status) || status.getSize() == 0 || status.getSize() > kLargestSourceFile)
    return lines;
  if (auto buffer = llvm::MemoryBuffer::getFile(source->name)) {
    llvm::StringRef text = buffers_.emplace_back(std::move(*buffer))->getBuffer();
    text.consume_front("\xef\xbb\xbf");
    text.split(lines, '\n');
  }
  return lines;
}

llvm::StringRef Sources::ptxText(uint32_t line) {
  const ptx::FunctionId id = functionAt(line);
  const ptx::Function& function = module_.functions[id];
  Lines& lines = bodyLines_[id.index()];
  if (lines.empty()) llvm::StringRef(function.bodyText).split(lines, '\n');
  const uint32_t index = fn_.ptxLine(line) - function.bodyLine;
  return index < lines.size() ? lines[index] : "(the function's parameters or set-up)";
}

std::string Sources::quote(uint32_t line) {
  llvm::StringRef text = ptxText(line);
  if (const debug::Place* own = ownPlace(line)) {
    const Lines& lines = linesOfFile(own->file);
    if (own->line - 1 < lines.size()) text = lines[own->line - 1];
  }
  text = text.trim();
  return printable(text.take_front(kLongestQuote)) + (text.size() > kLongestQuote ? "..." : "");
}

std::string Sources::registerName(Origin origin) const {
  const ptx::Instr* instr = instrAt(origin.line);
  if (instr == nullptr || instr->operandCount == 0 || origin.slotCount == 0) return {};
  const ptx::Body& body = *bodies_[functionAt(origin.line)];
  const std::span<const ptx::Operand> results = body.elements(body.operands(*instr).front());
  // Unless the machine's results match those of the PTX, nothing says which is which.
  if (results.empty() || origin.slotCount % results.size() != 0) return {};
  const ptx::Operand& result = results[origin.slot * results.size() / origin.slotCount];
  if (!result.is(ptx::OperandKind::Register)) return {};
  const ptx::Register& reg = body.registers[result.reg()];
  return reg.number == ptx::Register::kUnnumbered ? std::string(reg.name) : fmt::format("{}{}", reg.name, reg.number);
}

bool Sources::shareRegister(uint32_t line, uint32_t otherLine) const {
  const ptx::Instr* instr = instrAt(line);
  const ptx::Instr* other = instrAt(otherLine);
  if (instr == nullptr || other == nullptr || functionAt(line) != functionAt(otherLine)) return false;
  const ptx::Body& body = *bodies_[functionAt(line)];
  const llvm::SmallVector<uint32_t> registers = registersOf(body, *instr);
  return std::ranges::find_first_of(registers, registersOf(body, *other)) != registers.end();
}

}  // namespace ptxng::explain
