#include "ptx/debug_directives.h"

#include <fmt/format.h>

#include <algorithm>

#include "ptx/constants.h"
#include "ptx/words.h"

namespace ptxng::ptx {
namespace {

/// The name of a label, a variable or a section; only the last starts with a dot.
std::string_view parseDebugName(Scanner& in) {
  if (in.peek() != '.') return in.name();
  const std::string_view name = in.peekDotted();
  in.advance(name.size());
  return name;
}

void parseSectionValue(Scanner& in, Section& section, uint32_t size) {
  uint64_t bits = 0;
  if (inClass(in.peek(), kDigit) || in.peek() == '-') {
    const uint32_t line = in.line();
    const bool negative = in.accept('-');
    const Constant constant = parseLiteral(in);
    const uint64_t limit = negative ? uint64_t{1} << (size * 8 - 1) : ~uint64_t{0} >> (64 - size * 8);
    if (isFloat(constant.type) || constant.bits > limit) {
      in.error(line,
               fmt::format("Value out of range for type .b{} {}{}", size * 8, negative ? "-" : "", constant.bits));
    }
    bits = negative ? 0 - constant.bits : constant.bits;
  } else {
    if (size < 4) in.syntaxError();
    SectionReference reference;
    reference.offset = section.bytes.size();
    reference.size = static_cast<uint8_t>(size);
    reference.symbol = parseDebugName(in);
    if (in.accept('-')) {
      reference.minus = in.name();
    } else if (in.accept('+')) {
      reference.addend = parseIntegerConstant(in);
    }
    section.references.push_back(reference);
  }
  for (uint32_t byte = 0; byte < size; ++byte, bits >>= 8) section.bytes.push_back(static_cast<uint8_t>(bits));
}

}  // namespace

SourceFile parseFileDirective(Scanner& in) {
  SourceFile file;
  file.index = parseCount(in);
  file.name = in.quoted();
  if (in.accept(',')) {
    file.timestamp = parseLiteral(in).bits;
    if (in.accept(',')) file.size = parseLiteral(in).bits;
  }
  return file;
}

Location parseLocDirective(Scanner& in) {
  Location location;
  location.file = parseCount(in);
  location.line = parseCount(in);
  location.column = parseCount(in);
  if (!in.accept(',')) return location;
  if (!in.acceptName("function_name")) in.syntaxError();
  location.functionName = parseDebugName(in);
  if (in.accept('+')) location.functionNameOffset = parseIntegerConstant(in);
  in.expect(',');
  if (!in.acceptName("inlined_at")) in.syntaxError();
  location.inlinedFile = parseCount(in);
  location.inlinedLine = parseCount(in);
  location.inlinedColumn = parseCount(in);
  return location;
}

void parseSectionDirective(Scanner& in, std::vector<Section>& sections) {
  const std::string_view name = parseDebugName(in);
  const auto known = std::ranges::find(sections, name, &Section::name);
  Section& section = known != sections.end() ? *known : sections.emplace_back();
  section.name = name;
  in.expect('{');
  while (!in.accept('}')) {
    if (in.atName()) {
      section.labels.push_back({in.name(), section.bytes.size()});
      in.expect(':');
      continue;
    }
    const std::string_view directive = in.peekDirective();
    const Word word = directive.empty() ? Word() : findWord(directive.substr(1));
    if (word.kind != WordKind::Type || word.type() < Type::B8 || word.type() > Type::B64) in.syntaxError();
    in.advance(directive.size());
    do {
      parseSectionValue(in, section, bytesOf(word.type()));
    } while (in.accept(','));
  }
}

}  // namespace ptxng::ptx
