// The vocabulary of SASS, shared by the IR and the machine level.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>

namespace ptxng::mercury {

enum class Mnemonic : uint16_t {
#define MNEMONIC(name) name,
#include "mercury/mnemonics.def"
#undef MNEMONIC
  Count
};

/// One dotted suffix of a mnemonic.
enum class Mod : uint16_t {
  None,
#define MODIFIER(name, text) name,
#include "mercury/modifiers.def"
#undef MODIFIER
  Count
};

/// The suffixes of an instruction, as nvdisasm prints them: a default that it leaves out is absent here too.
/// Order matters only between two that could fill the same field, as in `F2F.F32.F64`.
class Mods {
 public:
  static constexpr size_t kCapacity = 8;

  constexpr Mods() = default;
  constexpr Mods(std::initializer_list<Mod> mods) {
    for (const Mod mod : mods) add(mod);
  }

  /// Adding `Mod::None` does nothing, so a choice can be written inline.
  constexpr Mods& add(Mod mod) {
    if (mod != Mod::None) items_.at(size()) = mod;
    return *this;
  }
  constexpr Mods with(Mod mod) const { return Mods(*this).add(mod); }
  constexpr Mods without(Mod unwanted) const {
    Mods rest;
    for (const Mod mod : *this) rest.add(mod == unwanted ? Mod::None : mod);
    return rest;
  }
  constexpr bool has(Mod wanted) const {
    bool found = false;
    for (const Mod mod : items_) found |= mod == wanted;
    return found;
  }
  constexpr bool empty() const { return items_[0] == Mod::None; }
  constexpr size_t size() const {
    size_t count = 0;
    for (const Mod mod : items_) count += mod != Mod::None ? 1 : 0;
    return count;
  }
  constexpr Mod operator[](size_t index) const { return items_[index]; }
  constexpr const Mod* begin() const { return items_.data(); }
  constexpr const Mod* end() const { return items_.data() + size(); }
  constexpr bool operator==(const Mods&) const = default;

 private:
  std::array<Mod, kCapacity> items_{};
};

/// The part of a register that an operand reads. For packed numbers the high lane is named first. Of an address it
/// says that the register is scaled or has only 32 bits, or that the descriptor is a cache policy.
// clang-format off
enum class Selector : uint8_t {
  None, H0_H0, H1_H1, H0_NH1, F32, H1, B1, B2, B3, Row, Col, HI_LO, LO_HI, X4, X8, X16, U32, Policy
};
// clang-format on

/// The scheduling fields of an instruction word.
struct Control {
  static constexpr uint8_t kNoScoreboard = 7;

  uint8_t stall : 4 = 1;
  bool yield : 1 = false;  ///< True when bit 109 is clear.
  uint8_t writeScoreboard : 3 = kNoScoreboard;
  uint8_t readScoreboard : 3 = kNoScoreboard;
  uint8_t waitMask = 0;

  constexpr bool operator==(const Control&) const = default;
};

std::string_view spelling(Mnemonic mnemonic);
std::string_view spelling(Mod mod);
std::string_view spelling(Selector selector);
std::optional<Mnemonic> findMnemonic(std::string_view text);
std::optional<Mod> findMod(std::string_view text);
std::optional<Selector> findSelector(std::string_view text);

}  // namespace ptxng::mercury
