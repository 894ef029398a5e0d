// Reads PTX text. There are no token objects: the parser asks for what it expects next.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ptx/module.h"
#include "support/limits.h"

namespace ptxng::ptx {

/// Unwinds the parser after a fatal message.
struct ParseAborted {};

enum CharacterClass : uint8_t { kDigit = 1, kNameStart = 2, kNamePart = 4, kBlank = 8, kMaybeSkipped = 16, kDot = 32 };

inline constexpr std::array<uint8_t, 256> kCharacterClasses = [] {
  std::array<uint8_t, 256> classes{};
  for (size_t c = 'a'; c <= 'z'; ++c) classes[c] = classes[c - 'a' + 'A'] = kNameStart | kNamePart;
  for (size_t c = '0'; c <= '9'; ++c) classes[c] = kDigit | kNamePart;
  classes['_'] = classes['$'] = kNameStart | kNamePart;
  classes['%'] = kNameStart;
  classes['.'] = kDot;
  classes[' '] = classes['\t'] = classes['\r'] = classes['\f'] = classes['\v'] = classes['\n'] = kBlank;
  classes['/'] = classes['#'] = kMaybeSkipped;
  return classes;
}();

constexpr bool inClass(char c, uint8_t classes) { return (kCharacterClasses[static_cast<uint8_t>(c)] & classes) != 0; }

/// Between calls it rests on the first character of a token, or at the end.
class Scanner {
 public:
  /// `#line` markers are added to `markers` unless that is null.
  Scanner(std::string_view text, uint32_t line, Diagnostics& diagnostics, std::vector<LineMarker>* markers)
      : at_(text.data()), end_(text.data() + text.size()), line_(line), diagnostics_(diagnostics), markers_(markers) {}

  bool atEnd() const { return at_ == end_; }
  char peek(size_t ahead = 0) const { return ahead < static_cast<size_t>(end_ - at_) ? at_[ahead] : '\0'; }
  const char* position() const { return at_; }
  std::string_view rest() const { return {at_, static_cast<size_t>(end_ - at_)}; }
  uint32_t line() const { return line_; }

  /// Consumes `length` characters, none a newline, and the blanks and comments after them.
  void advance(size_t length) {
    const char* at = at_ + length;
    for (; at != end_ && inClass(*at, kBlank); ++at) line_ += *at == '\n' ? 1 : 0;
    at_ = at;
    if (at != end_ && inClass(*at, kMaybeSkipped)) skipComments();
  }

  bool accept(char c) {
    if (peek() != c) return false;
    advance(1);
    return true;
  }
  void expect(char c) {
    if (!accept(c)) syntaxError();
  }

  bool atName() const { return inClass(peek(), kNameStart); }
  /// The name that starts here, or nothing.
  std::string_view peekName() const { return atName() ? span(1, kNamePart) : std::string_view(); }
  std::string_view name();
  bool acceptName(std::string_view name);

  /// The `.word` that starts here, with its dot and any `::parts`, or nothing.
  std::string_view peekDirective() const { return peek() == '.' ? spanWithColons(kNamePart) : std::string_view(); }
  bool acceptDirective(std::string_view directive);
  /// A name with all the dotted words that touch it.
  std::string_view peekDotted() const { return spanWithColons(kNamePart | kDot); }

  /// The text between quotes, with its escapes as they are.
  std::string_view quoted();

  /// Consumes a name with its dotted words, a string or one character.
  void skipToken() {
    advance(peek() == '"' ? quotedLength() : inClass(peek(), kNameStart | kNamePart | kDot) ? peekDotted().size() : 1);
  }
  /// Goes back or on to where the scanner has been.
  void seek(const char* position, uint32_t line) {
    at_ = position;
    line_ = line;
  }

  struct Block {
    std::string_view text;
    uint32_t endLine = 0;
    bool declaresStatics = false;
    bool mayUseGradients = false;
    bool mayQueryHandles = false;
    bool mayNeedHoisting = false;  ///< It has `.func`, `.alias` or `.target`.
  };
  /// Consumes a `{ ... }` block without parsing it.
  Block skimBlock();

  void error(std::string text) { error(line_, std::move(text)); }
  void error(uint32_t line, std::string text) { diagnostics_.report(Severity::Error, line, std::move(text)); }
  void warn(uint32_t line, std::string text) { diagnostics_.report(Severity::Warning, line, std::move(text)); }
  [[noreturn]] void fatal(std::string text);
  [[noreturn]] void syntaxError();
  /// Ends the parse if `count` exceeds `most`.
  void limit(size_t count, size_t most, std::string_view what) {
    if (count > most) exceed(most, what);
  }
  void limitMessages() {
    if (diagnostics_.failed()) limit(diagnostics_.messages().size(), limits::kMessages, "messages");
  }

 private:
  [[noreturn]] void exceed(size_t most, std::string_view what);
  std::string_view span(size_t from, uint8_t classes) const {
    const char* at = at_ + from;
    while (at != end_ && inClass(*at, classes)) ++at;
    return {at_, static_cast<size_t>(at - at_)};
  }
  std::string_view spanWithColons(uint8_t classes) const {
    std::string_view text = span(1, classes);
    while (peek(text.size()) == ':' && peek(text.size() + 1) == ':') text = span(text.size() + 2, classes);
    return text;
  }
  void skipComments();
  void skipBlockComment();
  void readLineMarker();
  size_t quotedLength();

  const char* at_;
  const char* end_;
  uint32_t line_;
  Diagnostics& diagnostics_;
  std::vector<LineMarker>* markers_;
};

}  // namespace ptxng::ptx
