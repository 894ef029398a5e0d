#include "mercury/modifiers.h"

#include <algorithm>

namespace ptxng::mercury {
namespace {

constexpr std::array<std::string_view, static_cast<size_t>(Mnemonic::Count)> kMnemonicSpellings = {
#define MNEMONIC(name) #name,
#include "mercury/mnemonics.def"
#undef MNEMONIC
};

constexpr std::array<std::string_view, static_cast<size_t>(Mod::Count)> kModSpellings = {
    "",
#define MODIFIER(name, text) text,
#include "mercury/modifiers.def"
#undef MODIFIER
};

constexpr auto kSelectorSpellings =
    std::to_array<std::string_view>({"", "H0_H0", "H1_H1", "H0_NH1", "F32", "H1", "B1", "B2", "B3", "ROW", "COL",
                                     "F32x2.HI_LO", "F32x2.LO_HI", "X4", "X8", "X16", "U32", "POLICY"});

template <typename Enum, size_t Size>
std::optional<Enum> findSpelling(const std::array<std::string_view, Size>& spellings, std::string_view text) {
  const auto found = std::find(spellings.begin(), spellings.end(), text);
  if (text.empty() || found == spellings.end()) return std::nullopt;
  return static_cast<Enum>(found - spellings.begin());
}

}  // namespace

std::string_view spelling(Mnemonic mnemonic) { return kMnemonicSpellings[static_cast<size_t>(mnemonic)]; }
std::string_view spelling(Mod mod) { return kModSpellings[static_cast<size_t>(mod)]; }
std::string_view spelling(Selector selector) { return kSelectorSpellings[static_cast<size_t>(selector)]; }

std::optional<Mnemonic> findMnemonic(std::string_view text) { return findSpelling<Mnemonic>(kMnemonicSpellings, text); }
std::optional<Mod> findMod(std::string_view text) { return findSpelling<Mod>(kModSpellings, text); }
std::optional<Selector> findSelector(std::string_view text) { return findSpelling<Selector>(kSelectorSpellings, text); }

}  // namespace ptxng::mercury
