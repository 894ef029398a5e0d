// Matches the words of a dotted opcode against the rows of the instruction table.
#include <fmt/format.h>
#include <llvm/ADT/SmallVector.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <span>

#include "ptx/signatures.h"

namespace ptxng::ptx {
namespace {

constexpr size_t kMaxWords = 24;
constexpr size_t kMaxOpcodeWords = 5;

/// ptxas lets these be written twice.
constexpr Mod kRepeatable[] = {Mod::Sat, Mod::Satfinite, Mod::Relu, Mod::Approx, Mod::PropagateNan,
                               Mod::Cc,  Mod::Shiftamt,  Mod::Sync, Mod::Uni};

struct WrittenWord {
  Word word;
  std::string_view text;
  bool implied = false;
};

using WrittenWords = llvm::SmallVector<WrittenWord, kMaxWords>;

/// How well the written words fill a row.
struct Fit {
  uint32_t used = 0;  ///< A bit for each written word.
  uint32_t faults = 0;
  uint32_t leading = 0;  ///< How many words belong to the name.
  bool typesFit = true;
  const Slot* missing = nullptr;
  llvm::SmallVector<const Choice*, 8> gated;
};

bool choiceTakes(Word choice, Word word) {
  if (choice == word) return true;
  return choice.kind == WordKind::Shape && word.kind == WordKind::Shape && choice.n() == 0 && choice.m() == word.m() &&
         choice.k() == word.k();
}

bool isLayout(Word word) {
  return word.kind == WordKind::Modifier && (word.mod() == Mod::Row || word.mod() == Mod::Col);
}

/// Types, spaces and layouts fill their slots in written order; other words may stand anywhere.
bool fillSlot(const Form& form, const Slot& slot, const WrittenWords& words, Fit& fit) {
  const std::span<const Choice> choices = std::span(form.choices).subspan(slot.firstChoice, slot.choiceCount);
  const size_t end = slot.leading ? std::min<size_t>(fit.leading + 1, words.size()) : words.size();
  for (size_t at = 0; at < end; ++at) {
    if ((fit.used >> at & 1) != 0 || words[at].word.kind != slot.kind) continue;
    for (const Choice& choice : choices) {
      if (!choiceTakes(choice.word, words[at].word)) continue;
      fit.used |= 1U << at;
      fit.leading += slot.leading ? 1 : 0;
      if (!choice.gate.empty() && !words[at].implied) fit.gated.push_back(&choice);
      return true;
    }
    if (slot.kind == WordKind::Type || slot.kind == WordKind::Space) break;
    if (isLayout(words[at].word) && isLayout(choices[0].word)) break;
  }
  return false;
}

Fit fitForm(const Form& form, const WrittenWords& words) {
  Fit fit;
  for (const Slot& slot : form.slots) {
    if (fillSlot(form, slot, words, fit) || slot.optional) continue;
    ++fit.faults;
    fit.typesFit = fit.typesFit && slot.kind != WordKind::Type;
    if (fit.missing == nullptr) fit.missing = &slot;
  }
  for (size_t at = 0; at < words.size(); ++at) {
    if ((fit.used >> at & 1) != 0) continue;
    ++fit.faults;
    fit.typesFit = fit.typesFit && words[at].word.kind != WordKind::Type;
  }
  return fit;
}

bool isRounding(Word word) { return word.kind == WordKind::Modifier && word.mod() <= Mod::Rpi; }
bool isComparison(Word word) {
  return word.kind == WordKind::Modifier && word.mod() >= Mod::Eq && word.mod() <= Mod::Nan;
}

std::string explainExtraWord(const WrittenWord& extra, const WrittenWords& words, Opcode opcode, const Form& form) {
  const std::string_view name = nameOf(opcode);
  const auto count = [&](auto test) { return std::ranges::count_if(words, test, &WrittenWord::word); };
  const bool hasSlot = std::ranges::count(form.slots, extra.word.kind, &Slot::kind) > 0;
  if (isRounding(extra.word)) {
    if (count(isRounding) > 1) return "Multiple rounding modifiers specified";
    return fmt::format("Illegal rounding modifier for instruction '{}'", name);
  }
  if (count([&](Word word) { return word == extra.word; }) > 1)
    return fmt::format("Duplicate .{} modifier", extra.text);
  if (extra.word.kind == WordKind::Space) {
    if (hasSlot) return fmt::format("State space incorrect for instruction '{}'", name);
    return fmt::format("No state space qualifier expected for instruction '{}'", name);
  }
  if (extra.word.kind == WordKind::Vector && !hasSlot) {
    return fmt::format("Vector qualifier is not allowed for instruction '{}'", name);
  }
  if (extra.word.kind == WordKind::Shape)
    return fmt::format("Illegal matrix shape '.{}' for instruction '{}'", extra.text, name);
  const bool compares = isComparison(extra.word) || extra.text == "lo" || extra.text == "hi";
  if (compares && (opcode == Opcode::Setp || opcode == Opcode::Set)) {
    return "Mismatch between instruction type and comparison qualifier";
  }
  return fmt::format("Illegal modifier '.{}' for instruction '{}'", extra.text, name);
}

std::string explainMissingWord(const Form& form, const Slot& slot, Opcode opcode) {
  const Choice& first = form.choices[slot.firstChoice];
  std::string what;
  if (opcode == Opcode::Div || opcode == Opcode::Rcp || opcode == Opcode::Sqrt) {
    what = first.text == "ftz" ? ".ftz modifier" : "Rounding modifier or '.approx' modifier";
  } else if (isRounding(first.word)) {
    what = "Rounding modifier";
  } else if (isComparison(first.word)) {
    what = "Comparison modifier";
  } else {
    for (const Choice& choice : std::span(form.choices).subspan(slot.firstChoice, slot.choiceCount)) {
      what += fmt::format("{}.{}", what.empty() ? "" : " or ", choice.text);
    }
    what += " modifier";
  }
  return fmt::format("{} required for instruction '{}'", what, nameOf(opcode));
}

/// Says what is wrong with respect to the row that comes closest.
std::string explainMismatch(const std::vector<Form>& forms, const WrittenWords& words, Opcode opcode) {
  const Form* closest = nullptr;
  Fit best;
  for (const Form& form : forms) {
    const Fit fit = fitForm(form, words);
    if (!fit.typesFit || (closest != nullptr && fit.faults >= best.faults)) continue;
    closest = &form;
    best = fit;
  }
  if (closest == nullptr) return fmt::format("Unexpected instruction types specified for '{}'", nameOf(opcode));
  const auto extra = static_cast<size_t>(std::countr_one(best.used));
  if (extra < words.size()) return explainExtraWord(words[extra], words, opcode, *closest);
  return explainMissingWord(*closest, *best.missing, opcode);
}

/// Finds the longest opcode at the start of the text, and returns the words after it.
std::string_view takeOpcode(ResolvedSpelling& spelling) {
  std::string_view rest = spelling.text;
  std::string_view words;
  for (size_t count = 0; count < kMaxOpcodeWords && !rest.empty(); ++count) {
    const std::string_view word = takeUntil(rest, '.');
    if (const std::optional<Opcode> opcode = findOpcode({spelling.text.data(), word.data() + word.size()})) {
      spelling.opcode = *opcode;
      words = rest;
    }
  }
  return words;
}

template <typename T, size_t kSize>
void appendIfRoom(std::array<T, kSize>& items, uint8_t& count, T item) {
  if (count < kSize) items[count++] = item;
}

void recordWord(ResolvedSpelling& spelling, Word word) {
  switch (word.kind) {
    case WordKind::Modifier:
      spelling.mods.add(word.mod());
      return appendIfRoom(spelling.ordered, spelling.modCount, word.mod());
    case WordKind::Type:
      return appendIfRoom(spelling.types, spelling.typeCount, word.type());
    case WordKind::Space:
      return appendIfRoom(spelling.spaces, spelling.spaceCount, word.space());
    case WordKind::Vector:
      spelling.vectorSize = static_cast<uint8_t>(word.value);
      return;
    default:
      spelling.m = word.m();
      spelling.n = word.n();
      spelling.k = word.k();
  }
}

WrittenWords readWords(ResolvedSpelling& spelling) {
  WrittenWords words;
  std::string_view rest = takeOpcode(spelling);
  if (spelling.opcode == Opcode::Count) {
    spelling.errors.push_back(
        fmt::format("Not a name of any known instruction: '{}'", spelling.text.substr(0, spelling.text.find('.'))));
  } else if (spelling.text.ends_with('.')) {
    spelling.errors.emplace_back("Unknown modifier '.'");
  }
  while (!rest.empty() && words.size() < kMaxWords) {
    const std::string_view text = takeUntil(rest, '.');
    const Word word = findWord(text);
    if (word.kind == WordKind::Unknown) spelling.errors.push_back(fmt::format("Unknown modifier '.{}'", text));
    const bool isRepeated = word.kind == WordKind::Modifier && std::ranges::count(kRepeatable, word.mod()) > 0 &&
                            std::ranges::count(words, word, &WrittenWord::word) > 0;
    if (!isRepeated) words.push_back({word, text});
  }
  return words;
}

/// The opcode's name must end within the first `nameWords`.
bool fitsAny(const std::vector<Form>& forms, const WrittenWords& words, size_t nameWords = kMaxWords) {
  return std::ranges::any_of(forms, [&](const Form& form) {
    const Fit fit = fitForm(form, words);
    return fit.faults == 0 && fit.leading <= nameWords;
  });
}

/// `term` is a word, or `1=f16` for the second of the types.
bool hasWord(const WrittenWords& words, std::string_view term) {
  if (term.size() < 2 || term[1] != '=') return std::ranges::count(words, term, &WrittenWord::text) > 0;
  char position = '0';
  for (const WrittenWord& each : words) {
    if (each.word.kind == WordKind::Type && position++ == term[0]) return each.text == term.substr(2);
  }
  return false;
}

/// `term` is `80-89`.
bool spans(std::string_view term, uint32_t sm) {
  uint32_t least = 0;
  uint32_t most = 0;
  std::from_chars(std::from_chars(term.begin(), term.end(), least).ptr + 1, term.end(), most);
  return least <= sm && sm <= most;
}

/// Each blank-separated condition is `a|b` for any of them, or `!a`. `@80-89` holds for those targets.
bool meets(const WrittenWords& words, std::string_view conditions, uint32_t sm = 0) {
  while (!conditions.empty()) {
    std::string_view terms = takeUntil(conditions, ' ');
    const bool negated = terms.starts_with('!');
    terms.remove_prefix(negated ? 1 : 0);
    bool found = false;
    while (!found && !terms.empty()) {
      const std::string_view term = takeUntil(terms, '|');
      found = term.starts_with('@') ? spans(term.substr(1), sm) : hasWord(words, term);
    }
    if (found == negated) return false;
  }
  return true;
}

/// ptxas sizes matrix fragments by the first types, so one too many may only displace types of its own size.
bool displacesType(const WrittenWords& words, size_t extra) {
  if (words[extra].word.kind != WordKind::Type) return false;
  return std::any_of(words.begin() + extra, words.end(), [&](const WrittenWord& later) {
    return later.word.kind == WordKind::Type && later.word.type() != Type::F64 &&
           bitsOf(later.word.type()) != bitsOf(words[extra].word.type());
  });
}

/// Drops one word that ptxas would ignore, if that makes the rest fit.
void dropIgnoredWord(const std::vector<Form>& forms, const std::vector<Quirk>& quirks, WrittenWords& words) {
  for (const Quirk& quirk : quirks) {
    if (!quirk.operands.empty() || !meets(words, quirk.words) || fitsAny(forms, words)) continue;
    for (size_t at = words.size(); at-- > 0;) {
      WrittenWords rest = words;
      rest.erase(rest.begin() + at);
      if (!meets({words[at]}, quirk.text) || displacesType(words, at) || !fitsAny(forms, rest, at)) continue;
      words = rest;
      return;
    }
  }
}

/// Matrix instructions may state the length of their vectors. Returns it, or 0.
uint32_t takeFragmentLength(Opcode opcode, WrittenWords& words) {
  const bool isProduct = opcode == Opcode::Mma || opcode == Opcode::WgmmaMmaAsync;
  if (opcode != Opcode::WmmaLoad && opcode != Opcode::WmmaStore &&
      !(isProduct && meets(words, "sp|sp::ordered_metadata")))
    return 0;
  auto* vector =
      std::ranges::find_if(words, [](const WrittenWord& each) { return each.word.kind == WordKind::Vector; });
  if (vector == words.end() || (vector == words.begin() && !isProduct)) return 0;
  const uint32_t length = vector->word.value;
  words.erase(vector);
  return length;
}

/// ptxas expects a type right after `.v2` and `.v4`.
bool hasLooseVector(const WrittenWords& words) {
  for (size_t at = 0; at < words.size(); ++at) {
    if (words[at].word.kind == WordKind::Vector && words[at].word.value <= 4)
      return at + 1 == words.size() || words[at + 1].word.kind != WordKind::Type;
  }
  return false;
}

/// What old PTX leaves unsaid.
void addImpliedWords(ResolvedSpelling& spelling, const std::vector<Form>& forms, WrittenWords& words,
                     const Module& module) {
  const auto imply = [&](std::string_view text) {
    words.push_back({findWord(text), text, true});
    if (!fitsAny(forms, words)) words.pop_back();
  };
  const bool isSingle = hasWord(words, "f32");
  if (spelling.opcode == Opcode::Mad && meets(words, "f32|f64 !rn|rz|rm|rp") &&
      (isSingle ? module.version < 32 || module.targetSm < 20 : module.version < 14)) {
    if (isSingle && module.version == 31 && module.targetSm >= 20)
      spelling.warnings.emplace_back("Rounding modifier required for mad.f32 if .target is sm_20 or later.");
    imply("rn");
  }
  if (module.version < 14 && !fitsAny(forms, words)) {
    const bool rounds = !isSingle && (spelling.opcode == Opcode::Div || spelling.opcode == Opcode::Sqrt);
    imply(rounds ? "rn" : "approx");
  }
  // sm_1x had no subnormal singles. Before PTX 1.5 a conversion to 64 bits kept them all the same.
  const bool widens = spelling.opcode == Opcode::Cvt && module.version < 15 && meets(words, "0=f64|0=u64|0=s64");
  if (module.targetSm < 20 && isSingle && !widens && !hasWord(words, "ftz")) imply("ftz");
}

/// The gate of a row is about the word that old PTX implies.
bool impliesRow(const WrittenWords& words) {
  return std::ranges::any_of(words, [](const WrittenWord& each) { return each.implied && each.text != "ftz"; });
}

std::vector<std::string> closedGates(const Form& form, const Fit& fit, const ResolvedSpelling& spelling, bool isImplied,
                                     const Module& module) {
  std::vector<std::string> errors =
      gateErrors(isImplied ? Gate() : parseGate(form.gate), "Instruction", nameOf(spelling.opcode), module);
  for (const Choice* choice : fit.gated) {
    const Gate gate = parseGate(choice->gate);
    if (isOpen(gate, module)) continue;
    const std::string_view owner = choice->word.kind == WordKind::Type ? nameOf(spelling.opcode) : "";
    for (std::string& text : gateErrors(gate, "Feature", fmt::format("{}.{}", owner, choice->text), module)) {
      errors.push_back(std::move(text));
    }
  }
  return errors;
}

}  // namespace

const ResolvedSpelling& SpellingCache::resolve(const HashedName& text, const Module& module) {
  const std::lock_guard lock(mutex_);
  if (const auto* known = known_.find(text)) return **known;
  ResolvedSpelling& spelling = spellings_.emplace_back();
  spelling.storage = text.text;
  spelling.text = spelling.storage;
  fill(spelling, module);
  if (!spelling.errors.empty()) spelling.signatures.clear();
  known_[known_.intern(HashedName(spelling.text))] = &spelling;
  return spelling;
}

void SpellingCache::fill(ResolvedSpelling& spelling, const Module& module) {
  WrittenWords words = readWords(spelling);
  if (!spelling.errors.empty()) return;
  std::vector<Form>& forms = forms_[static_cast<size_t>(spelling.opcode)];
  std::vector<Quirk>& quirks = quirks_[static_cast<size_t>(spelling.opcode)];
  if (forms.empty()) {
    forms = formsOf(spelling.opcode);
    quirks = quirksOf(spelling.opcode);
  }
  if (spelling.opcode == Opcode::TensormapReplace)
    std::ranges::stable_partition(words, [](const WrittenWord& each) { return each.text == "b1024"; });
  const uint32_t fragmentLength = takeFragmentLength(spelling.opcode, words);
  if (fragmentLength != 0 || hasLooseVector(words))
    spelling.warnings.emplace_back("Vector Type not specified properly");
  dropIgnoredWord(forms, quirks, words);
  if (module.version < 32 || module.targetSm < 20) addImpliedWords(spelling, forms, words, module);
  for (const WrittenWord& each : words) recordWord(spelling, each.word);
  for (const Quirk& quirk : quirks) {
    if (!quirk.operands.empty() && meets(words, quirk.words, module.targetSm)) spelling.quirks.push_back(quirk);
  }
  for (const Form& form : forms) {
    const Fit fit = fitForm(form, words);
    if (fit.faults == 0)
      addSignatures(spelling, form.operands, closedGates(form, fit, spelling, impliesRow(words), module), module);
  }
  if (spelling.signatures.empty()) {
    spelling.errors.push_back(explainMismatch(forms, words, spelling.opcode));
    return;
  }
  const auto isOtherLength = [&](const OperandRule& rule) { return rule.count != 0 && rule.count != fragmentLength; };
  if (fragmentLength != 0 && std::ranges::any_of(spelling.signatures[0].operands, isOtherLength))
    spelling.errors.push_back(
        fmt::format("Argument vector size mismatch for instruction '{}'", nameOf(spelling.opcode)));
  checkCombinations(spelling, module);
}

}  // namespace ptxng::ptx
