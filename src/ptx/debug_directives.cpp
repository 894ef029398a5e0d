#include "ptx/debug_directives.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ptx/constants.h"
#include "ptx/forms.h"

namespace ptxng::ptx {
namespace {

/// The name of a label, a variable or a section; only the last starts with a dot.
std::string_view parseDebugName(Scanner& in) {
  if (in.peek() != '.') return in.name();
  const std::string_view name = in.peekDotted();
  in.advance(name.size());
  return name;
}

void appendBytes(Section& section, uint64_t bits, uint32_t size) {
  for (uint32_t byte = 0; byte < size; ++byte, bits >>= 8) section.bytes.push_back(static_cast<uint8_t>(bits));
}

void parseSectionNumber(Scanner& in, const Module& module, Section& section, uint32_t size) {
  const uint32_t line = in.line();
  const bool negative = in.accept('-');
  if (negative) require(in, module, "Negative numbers in dwarf section", {75});
  const Constant constant = parseLiteral(in);
  const uint64_t limit = negative ? uint64_t{1} << (size * 8 - 1) : ~uint64_t{0} >> (64 - size * 8);
  if (isFloat(constant.type) || constant.bits > limit)
    in.error(line, fmt::format("Value out of range for type .b{} {}{}", size * 8, negative ? "-" : "", constant.bits));
  appendBytes(section, negative ? 0 - constant.bits : constant.bits, size);
}

void parseSectionReference(Scanner& in, const Module& module, Section& section, uint32_t size) {
  if (size < 4) in.syntaxError();
  SectionReference reference;
  reference.offset = section.bytes.size();
  reference.size = static_cast<uint8_t>(size);
  reference.symbol = parseDebugName(in);
  if (in.accept('-')) {
    require(in, module, "labels1 - labels2 expression in .section", {75});
    reference.minus = in.name();
  } else if (in.accept('+')) {
    require(in, module, "labels + imm expression in .section", {32});
    reference.addend = parseIntegerConstant(in);
  }
  section.references.push_back(reference);
  appendBytes(section, 0, size);
}

void listPlaces(const Module& module) {
  Diagnostics reportedElsewhere;
  Scanner in(module.text, 1, reportedElsewhere, nullptr);
  try {
    for (in.advance(0); !in.atEnd();) {
      if (!in.acceptDirective(".loc")) {
        in.skipToken();
        continue;
      }
      const char* position = in.position();
      const Location location = parseLocDirective(in);
      module.names->places.try_emplace({location.file, location.line, location.column}, position);
    }
  } catch (const ParseAborted&) {
    return;
  }
}

}  // namespace

SourceFile parseFileDirective(Scanner& in, const Module& module) {
  SourceFile file;
  file.index = parseCount(in);
  file.name = in.quoted();
  if (in.accept(',')) {
    require(in, module, "timestamp and filesize in .file directive", {32});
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

bool isLocatedBefore(const Module& module, const SourcePlace& place, const char* position) {
  std::call_once(module.names->placesListed, [&] { listPlaces(module); });
  const char* first = module.names->places.lookup(place);
  return first != nullptr && first < position;
}

void parseSectionDirective(Scanner& in, Module& module, ModuleNames& names) {
  require(in, module, ".section directive", {20});
  if (in.peek() != '.') in.syntaxError();
  std::vector<Section>& sections = module.sections;
  const std::string_view name = parseDebugName(in);
  const auto known = std::ranges::find(sections, name, &Section::name);
  Section& section = known != sections.end() ? *known : sections.emplace_back();
  section.name = name;
  in.expect('{');
  while (!in.accept('}')) {
    if (in.atName()) {
      const std::string_view label = section.labels.emplace_back(SectionLabel{in.name(), section.bytes.size()}).name;
      uint32_t& line = names.sectionLabels[names.sectionLabels.intern(HashedName(label))];
      if (std::exchange(line, in.line()) >= module.targetLine)  // An earlier input may have had it.
        in.error(fmt::format("Duplicate definition of label '{}'", label));
      in.expect(':');
      continue;
    }
    const std::string_view directive = in.peekDirective();
    const Word word = directive.empty() ? Word() : findWord(directive.substr(1));
    if (word.kind != WordKind::Type || word.type() < Type::B8 || word.type() > Type::B64) in.syntaxError();
    in.advance(directive.size());
    if (in.atName() || in.peek() == '.') {
      parseSectionReference(in, module, section, bytesOf(word.type()));
      continue;
    }
    do {
      parseSectionNumber(in, module, section, bytesOf(word.type()));
    } while (in.accept(','));
  }
}

}  // namespace ptxng::ptx
