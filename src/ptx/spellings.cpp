// Matches the words of a dotted opcode against the rows of the instruction table.
#include <fmt/format.h>
#include <llvm/ADT/SmallVector.h>

#include <algorithm>
#include <bit>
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
};

using WrittenWords = llvm::SmallVector<WrittenWord, kMaxWords>;

/// How well the written words fill a row.
struct Fit {
  uint32_t used = 0;  ///< A bit for each written word.
  uint32_t faults = 0;
  bool typesFit = true;
  const Slot* missing = nullptr;
  llvm::SmallVector<const Choice*, 8> gated;
};

bool choiceTakes(Word choice, Word word) {
  if (choice == word) return true;
  return choice.kind == WordKind::Shape && word.kind == WordKind::Shape && choice.n() == 0 && choice.m() == word.m() &&
         choice.k() == word.k();
}

/// Types and spaces fill their slots in written order; other words may stand anywhere.
bool fillSlot(const Form& form, const Slot& slot, const WrittenWords& words, Fit& fit) {
  for (size_t at = 0; at < words.size(); ++at) {
    if ((fit.used >> at & 1) != 0 || words[at].word.kind != slot.kind) continue;
    for (const Choice& choice : std::span(form.choices).subspan(slot.firstChoice, slot.choiceCount)) {
      if (!choiceTakes(choice.word, words[at].word)) continue;
      fit.used |= 1U << at;
      if (!choice.gate.empty()) fit.gated.push_back(&choice);
      return true;
    }
    if (slot.kind == WordKind::Type || slot.kind == WordKind::Space) break;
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
    if (word.kind == WordKind::Unknown) {
      spelling.errors.push_back(fmt::format("Unknown modifier '.{}'", text));
    } else if (word.kind == WordKind::Modifier && spelling.has(word.mod()) &&
               std::ranges::count(kRepeatable, word.mod()) > 0) {
      continue;
    } else {
      recordWord(spelling, word);
    }
    words.push_back({word, text});
  }
  return words;
}

/// Old PTX could leave the rounding of a floating-point `mad` out.
void addImpliedRounding(ResolvedSpelling& spelling, WrittenWords& words, const Module& module) {
  const bool isOld = spelling.types[0] == Type::F32 ? module.version < 32 || module.targetSm < 20
                                                    : spelling.types[0] == Type::F64 && module.version < 14;
  if (spelling.opcode != Opcode::Mad || !isOld || std::ranges::any_of(words, isRounding, &WrittenWord::word)) return;
  words.push_back({findWord("rn"), "rn"});
  recordWord(spelling, words.back().word);
}

std::vector<std::string> closedGates(const Form& form, const Fit& fit, const ResolvedSpelling& spelling,
                                     const Module& module) {
  std::vector<std::string> errors = gateErrors(parseGate(form.gate), "Instruction", nameOf(spelling.opcode), module);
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
  addImpliedRounding(spelling, words, module);
  std::vector<Form>& forms = forms_[static_cast<size_t>(spelling.opcode)];
  if (forms.empty()) forms = formsOf(spelling.opcode);
  for (const Form& form : forms) {
    const Fit fit = fitForm(form, words);
    if (fit.faults == 0) addSignatures(spelling, form.operands, closedGates(form, fit, spelling, module), module);
  }
  if (spelling.signatures.empty()) {
    spelling.errors.push_back(explainMismatch(forms, words, spelling.opcode));
    return;
  }
  checkCombinations(spelling, module);
}

}  // namespace ptxng::ptx
