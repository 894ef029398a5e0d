// Finds the words of PTX by their spelling.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "ptx/vocabulary.h"

namespace ptxng::ptx {

enum class WordKind : uint8_t { Unknown, Modifier, Type, Space, Vector, Shape };

/// One of the dotted words that follow an opcode.
struct Word {
  WordKind kind = WordKind::Unknown;
  uint32_t value = 0;

  bool operator==(const Word&) const = default;
  Mod mod() const { return static_cast<Mod>(value); }
  Type type() const { return static_cast<Type>(value); }
  /// Above the space's byte stands a number that tells `.param` from `.param::entry` and `.param::func`.
  Space space() const { return static_cast<Space>(value & 0xff); }
  uint16_t m() const { return value >> 20; }
  uint16_t n() const { return value >> 10 & 0x3ff; }
  uint16_t k() const { return value & 0x3ff; }
};

/// `text` has no leading dot.
Word findWord(std::string_view text);
std::optional<Opcode> findOpcode(std::string_view text);

struct SpecialInfo {
  std::string_view name;
  Type type;
  uint8_t components;
  uint8_t count;
  uint8_t version;
  uint8_t sm;
};

const SpecialInfo& infoOf(Special special);

struct SpecialName {
  Special special;
  uint32_t number;
};

std::optional<SpecialName> findSpecial(std::string_view text);

/// Removes and returns the part of `text` before the first `separator`, which it removes too.
constexpr std::string_view takeUntil(std::string_view& text, char separator) {
  size_t length = 0;
  while (length < text.size() && text[length] != separator) ++length;
  const std::string_view part = text.substr(0, length);
  text.remove_prefix(length < text.size() ? length + 1 : length);
  return part;
}

}  // namespace ptxng::ptx
