#include "ptx/scanner.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>

namespace ptxng::ptx {
namespace {

using ByteLanes = char __attribute__((vector_size(16)));

ByteLanes loadLanes(const char* bytes) {
  ByteLanes lanes;
  std::memcpy(&lanes, bytes, sizeof lanes);
  return lanes;
}

template <typename Mask>
std::array<uint64_t, 2> halvesOf(Mask mask) {
  static_assert(std::endian::native == std::endian::little);
  return std::bit_cast<std::array<uint64_t, 2>>(mask);
}

/// How many bytes of a comparison's result are true.
uint32_t countTrue(uint64_t bytes) {
  constexpr uint64_t kOnes = 0x0101010101010101;
  return static_cast<uint32_t>((bytes & kOnes) * kOnes >> 56);
}

/// Moves towards the next character that matters to a skim, counting newlines. May stop early. `at[-1]` is readable.
const char* skipPlainText(const char* at, const char* end, uint32_t& line) {
  for (; end - at > 18; at += 16) {
    const ByteLanes before = loadLanes(at - 1);
    const ByteLanes here = loadLanes(at);
    const ByteLanes after = loadLanes(at + 1);
    const ByteLanes second = loadLanes(at + 2);
    const auto isRare =
        ((after == 'f') & (second == 'u')) | ((after == 't') & (second == 'a')) | ((after == 'a') & (second == 'l'));
    const auto declaration =
        (here == '.') & ((after == 'g') | (after == 'c') | isRare) & ((before < 'a') | (before > 'z'));
    const auto texture = ((here == '.') & (after == 'g') & (second == 'r')) |
                         ((here == 'q') & (after == '.') & ((before == 'x') | (before == 'u')));
    const auto stops =
        halvesOf((here == '{') | (here == '}') | (here == '/') | (here == '"') | (here == '#') | declaration | texture);
    const auto newlines = halvesOf(here == '\n');
    for (size_t half = 0; half < 2; ++half) {
      if (stops[half] != 0) {
        line += countTrue(newlines[half] & (stops[half] - 1) & ~stops[half]);
        return at + half * 8 + std::countr_zero(stops[half]) / 8;
      }
      line += countTrue(newlines[half]);
    }
  }
  return at;
}

std::string_view withoutLeadingBlanks(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(" \t"), text.size()));
}

}  // namespace

void Scanner::skipComments() {
  while (at_ != end_) {
    if (inClass(*at_, kBlank)) {
      line_ += *at_++ == '\n' ? 1 : 0;
    } else if (*at_ == '/' && peek(1) == '/') {
      at_ += std::min(rest().find('\n'), rest().size());
    } else if (*at_ == '/' && peek(1) == '*') {
      skipBlockComment();
    } else if (*at_ == '#') {
      readLineMarker();
    } else {
      return;
    }
  }
}

void Scanner::skipBlockComment() {
  const size_t close = rest().find("*/", 2);
  if (close == std::string_view::npos) fatal("Parsing error near '': unexpected EOF while scanning");
  line_ += static_cast<uint32_t>(std::count(at_, at_ + close, '\n'));
  at_ += close + 2;
}

void Scanner::readLineMarker() {
  const std::string_view whole = rest().substr(0, rest().find('\n'));
  std::string_view text = withoutLeadingBlanks(whole.substr(1));
  if (text.starts_with("line")) text = withoutLeadingBlanks(text.substr(4));
  uint32_t number = 0;
  const auto [after, status] = std::from_chars(text.data(), text.data() + text.size(), number);
  text = withoutLeadingBlanks(text.substr(static_cast<size_t>(after - text.data())));
  const size_t close = text.find('"', 1);
  if (status != std::errc() || !text.starts_with('"') || close == std::string_view::npos) syntaxError();
  if (markers_ != nullptr && (markers_->empty() || markers_->back().from <= line_))
    markers_->push_back({line_ + 1, number, text.substr(1, close - 1)});
  at_ += whole.size();
}

std::string_view Scanner::name() {
  const std::string_view text = peekName();
  if (text.empty() || text == "%" || text == "$") syntaxError();
  advance(text.size());
  return text;
}

bool Scanner::acceptName(std::string_view name) {
  if (peekName() != name) return false;
  advance(name.size());
  return true;
}

bool Scanner::acceptDirective(std::string_view directive) {
  if (peekDirective() != directive) return false;
  advance(directive.size());
  return true;
}

size_t Scanner::quotedLength() {
  size_t length = 1;
  for (; peek(length) != '"'; ++length) {
    if (peek(length) == '\n' || peek(length) == '\0') syntaxError();
  }
  return length + 1;
}

std::string_view Scanner::quoted() {
  if (peek() != '"') syntaxError();
  const std::string_view text(at_ + 1, quotedLength() - 2);
  advance(text.size() + 2);
  return text;
}

Scanner::Block Scanner::skimBlock() {
  Block block;
  const char* start = at_++;
  for (size_t depth = 1; depth > 0;) {
    at_ = skipPlainText(at_, end_, line_);
    if (atEnd()) syntaxError();
    const char c = *at_;
    if (c == '#' || (c == '/' && (peek(1) == '/' || peek(1) == '*'))) {
      skipComments();
    } else if (c == '"') {
      at_ += quotedLength();
    } else {
      if (c == '.' && !inClass(at_[-1], kNamePart)) {
        const std::string_view word = peekDirective();
        block.declaresStatics = block.declaresStatics || word == ".global" || word == ".const";
        block.mayNeedHoisting = block.mayNeedHoisting || word == ".func" || word == ".alias" || word == ".target";
      }
      if (c == '.' && rest().starts_with(".grad")) block.mayUseGradients = true;
      if (c == 'q' && peek(1) == '.') {
        const std::string_view before(start, at_);
        block.mayQueryHandles = block.mayQueryHandles || before.ends_with("tx") || before.ends_with("su");
      }
      line_ += c == '\n' ? 1 : 0;
      depth += c == '{' ? 1 : 0;
      depth -= c == '}' ? 1 : 0;
      ++at_;
    }
  }
  block.text = {start, static_cast<size_t>(at_ - start)};
  block.endLine = line_;
  advance(0);
  return block;
}

void Scanner::fatal(std::string text) {
  diagnostics_.report(Severity::Fatal, line_, std::move(text));
  throw ParseAborted();
}

void Scanner::exceed(size_t most, std::string_view what) {
  fatal(fmt::format("The input exceeds the limit of {} {}", most, what));
}

void Scanner::syntaxError() {
  if (static_cast<uint8_t>(peek()) >= 0x80) {
    fatal(fmt::format("Unexpected non-ASCII character encountered on line {}", line_));
  }
  if (!atEnd() && peek() == '\0') fatal(fmt::format("Unexpected EOF encountered on line {}", line_));
  std::string_view token = rest().substr(0, 1);
  if (inClass(peek(), kNameStart | kNamePart | kDot)) token = span(1, kNamePart);
  fatal(fmt::format("Parsing error near '{}': syntax error", token));
}

}  // namespace ptxng::ptx
