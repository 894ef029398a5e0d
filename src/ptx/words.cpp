#include "ptx/words.h"

#include <array>
#include <charconv>
#include <iterator>

namespace ptxng::ptx {
namespace {

constexpr std::string_view kOpcodeNames[] = {
    "<label>",
    "<pragma>",
#define PTX_OPCODE(name, spelling) spelling,
#include "ptx/opcodes.def"
};

constexpr std::string_view kSpaceNames[] = {"generic",         "reg",   "global", "const", "local", "shared",
                                            "shared::cluster", "param", "tex"};

constexpr SpecialInfo kSpecials[] = {
#define PTX_SPECIAL(name, spelling, type, components, count, version, sm) \
  {spelling, Type::type, components, count, version, sm},
#include "ptx/special_registers.def"
};

struct NamedWord {
  std::string_view name;
  Word word;
};

constexpr Word spaceWord(Space space, uint32_t variant = 0) {
  return {WordKind::Space, static_cast<uint32_t>(space) | variant << 8};
}

/// Modifiers come first and types next, each in the order of its enum.
constexpr NamedWord kWords[] = {
#define PTX_MODIFIER(name, spelling) {spelling, {WordKind::Modifier, static_cast<uint32_t>(Mod::name)}},
#include "ptx/modifiers.def"
#define PTX_TYPE(name, spelling, ...) {spelling, {WordKind::Type, static_cast<uint32_t>(Type::name)}},
#include "ptx/types.def"
    {"reg", spaceWord(Space::Reg)},
    {"global", spaceWord(Space::Global)},
    {"const", spaceWord(Space::Const)},
    {"local", spaceWord(Space::Local)},
    {"shared", spaceWord(Space::Shared)},
    {"shared::cta", spaceWord(Space::Shared, 1)},
    {"shared::cluster", spaceWord(Space::SharedCluster)},
    {"param", spaceWord(Space::Param)},
    {"param::entry", spaceWord(Space::Param, 1)},
    {"param::func", spaceWord(Space::Param, 2)},
    {"tex", spaceWord(Space::Tex)},
    {"v2", {WordKind::Vector, 2}},
    {"v4", {WordKind::Vector, 4}},
    {"v8", {WordKind::Vector, 8}},
};

/// A hash index into a constant table of names, built by the compiler.
class StaticIndex {
 public:
  template <typename NameAt>
  constexpr StaticIndex(size_t count, NameAt nameAt) {
    for (size_t entry = 0; entry < count; ++entry) {
      size_t slot = home(nameAt(entry));
      while (slots_[slot] != 0) slot = (slot + 1) % kSlots;
      slots_[slot] = static_cast<uint16_t>(entry + 1);
    }
  }

  template <typename NameAt>
  std::optional<size_t> find(std::string_view name, NameAt nameAt) const {
    for (size_t slot = home(name); slots_[slot] != 0; slot = (slot + 1) % kSlots) {
      if (nameAt(slots_[slot] - 1) == name) return slots_[slot] - 1;
    }
    return std::nullopt;
  }

 private:
  static constexpr size_t kSlots = 1024;
  static constexpr size_t home(std::string_view name) {
    uint32_t hash = 0;
    for (const char c : name) hash = (hash + static_cast<uint8_t>(c)) * 0x9e3779b1U;
    return hash >> 22;
  }
  std::array<uint16_t, kSlots> slots_{};
};

constexpr auto kWordAt = [](size_t entry) { return kWords[entry].name; };
constexpr auto kOpcodeAt = [](size_t entry) { return kOpcodeNames[entry]; };
constexpr StaticIndex kWordIndex(std::size(kWords), kWordAt);
constexpr StaticIndex kOpcodeIndex(std::size(kOpcodeNames), kOpcodeAt);

/// Removes a decimal number without leading zeros from the front of `text`.
std::optional<uint32_t> takeDecimal(std::string_view& text) {
  uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const auto length = static_cast<size_t>(end - text.data());
  if (error != std::errc() || (length > 1 && text[0] == '0')) return std::nullopt;
  text.remove_prefix(length);
  return number;
}

Word findShape(std::string_view text) {
  uint32_t packed = 0;
  for (const char letter : {'m', 'n', 'k'}) {
    packed <<= 10;
    if (letter == 'k' && text.empty()) break;
    if (!text.starts_with(letter)) return {};
    text.remove_prefix(1);
    const std::optional<uint32_t> extent = takeDecimal(text);
    if (!extent || *extent > 512 || (*extent == 0 && letter != 'n')) return {};
    packed |= *extent;
  }
  return text.empty() ? Word{WordKind::Shape, packed} : Word{};
}

}  // namespace

Word findWord(std::string_view text) {
  const std::optional<size_t> entry = kWordIndex.find(text, kWordAt);
  return entry ? kWords[*entry].word : findShape(text);
}

std::optional<Opcode> findOpcode(std::string_view text) {
  const std::optional<size_t> entry = kOpcodeIndex.find(text, kOpcodeAt);
  if (!entry) return std::nullopt;
  return static_cast<Opcode>(*entry);
}

const SpecialInfo& infoOf(Special special) { return kSpecials[static_cast<size_t>(special)]; }

std::optional<SpecialName> findSpecial(std::string_view text) {
  for (size_t entry = 0; entry < std::size(kSpecials); ++entry) {
    const SpecialInfo& info = kSpecials[entry];
    if (info.count == 0) {
      if (info.name == text) return SpecialName{static_cast<Special>(entry), 0};
      continue;
    }
    std::string_view suffix = info.name;
    const std::string_view prefix = takeUntil(suffix, '#');
    if (!text.starts_with(prefix)) continue;
    std::string_view rest = text.substr(prefix.size());
    const std::optional<uint32_t> number = takeDecimal(rest);
    if (number && *number < info.count && rest == suffix) return SpecialName{static_cast<Special>(entry), *number};
  }
  return std::nullopt;
}

std::string_view nameOf(Opcode opcode) { return kOpcodeNames[static_cast<size_t>(opcode)]; }
std::string_view nameOf(Mod mod) { return kWords[static_cast<size_t>(mod)].name; }
std::string_view nameOf(Space space) { return kSpaceNames[static_cast<size_t>(space)]; }
std::string_view nameOf(Special special) { return infoOf(special).name; }
std::string_view nameOf(Type type) {
  return type == Type::None ? "" : kWords[static_cast<size_t>(Mod::Count) + static_cast<size_t>(type) - 1].name;
}

}  // namespace ptxng::ptx
