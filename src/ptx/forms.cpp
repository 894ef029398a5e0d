#include "ptx/forms.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

namespace ptxng::ptx {
namespace {

/// One bit for each name of a blank-separated list, so that a search rules out most rows at a glance.
constexpr uint64_t fingerprintOf(std::string_view names) {
  uint64_t bits = 0;
  while (!names.empty()) {
    uint32_t hash = 0;
    for (const char c : takeUntil(names, ' ')) hash = (hash + static_cast<uint8_t>(c)) * 0x9e3779b1U;
    bits |= uint64_t{1} << (hash >> 26);
  }
  return bits;
}

struct FormRow {
  uint64_t fingerprint;
  std::string_view opcodes;
  const char* pattern;
  const char* operands;
  const char* gate;
};

struct NamedSet {
  std::string_view name;
  std::string_view text;
};

constexpr FormRow kFormRows[] = {
#define PTX_SET(name, text)
#define PTX_FORM(opcodes, pattern, operands, gate) {fingerprintOf(opcodes), opcodes, pattern, operands, gate},
#include "ptx/forms.def"
};

struct QuirkRow {
  uint64_t fingerprint;
  std::string_view opcodes;
  Quirk quirk;
};

constexpr QuirkRow kQuirkRows[] = {
#define PTX_QUIRK(opcodes, words, operands, flags) {fingerprintOf(opcodes), opcodes, {words, operands, flags}},
#define PTX_IGNORED(opcodes, words, ignored) {fingerprintOf(opcodes), opcodes, {words, "", ignored}},
#include "ptx/quirks.def"
};

template <typename Rows, typename Visit>
void forRowsOf(Opcode opcode, const Rows& rows, Visit visit) {
  const std::string_view name = nameOf(opcode);
  const uint64_t fingerprint = fingerprintOf(name);
  for (const auto& row : rows) {
    if ((row.fingerprint & fingerprint) == 0) continue;
    for (std::string_view opcodes = row.opcodes; !opcodes.empty();) {
      if (takeUntil(opcodes, ' ') == name) visit(row);
    }
  }
}

constexpr NamedSet kNamedSets[] = {
#define PTX_SET(name, text) {"$" #name, text},
#define PTX_FORM(opcodes, pattern, operands, gate)
#include "ptx/forms.def"
};

/// The recursion follows the table's sets, not the input.
void addChoices(Form& form, std::string_view alternatives, std::string_view outerGate) {
  while (!alternatives.empty()) {
    std::string_view gate = takeUntil(alternatives, '|');
    const std::string_view text = takeUntil(gate, '@');
    if (gate.empty()) gate = outerGate;
    if (text.starts_with('$')) {
      addChoices(form, expandSet(text), gate);
      continue;
    }
    const Word word = findWord(text);
    if (word.kind == WordKind::Unknown) throw CompileError(0, fmt::format("The instruction table misspells {}", text));
    form.choices.push_back({word, text, gate});
  }
}

Form readForm(const FormRow& row) {
  Form form;
  form.operands = row.operands;
  form.gate = row.gate;
  form.slots.reserve(8);
  form.choices.reserve(24);
  for (std::string_view pattern = row.pattern; !pattern.empty();) {
    std::string_view text = takeUntil(pattern, ' ');
    Slot slot;
    slot.optional = text.ends_with('?');
    text.remove_suffix(slot.optional ? 1 : 0);
    slot.leading = text.starts_with('^');
    text.remove_prefix(slot.leading ? 1 : 0);
    slot.firstChoice = static_cast<uint16_t>(form.choices.size());
    addChoices(form, text, {});
    slot.choiceCount = static_cast<uint16_t>(form.choices.size() - slot.firstChoice);
    slot.kind = form.choices.back().word.kind;
    form.slots.push_back(slot);
  }
  return form;
}

/// `100f` stands for each `a` and `f` target of the same family from sm_100 on; `100a` for itself alone.
bool hasTarget(std::string_view targets, const Module& module) {
  const uint32_t actual = module.targetSm == 101 ? 110 : module.targetSm;  // sm_110 was first called sm_101.
  while (!targets.empty() && module.targetSuffix != '\0') {
    const std::string_view target = takeUntil(targets, ',');
    uint32_t sm = 0;
    std::from_chars(target.data(), target.data() + target.size(), sm);
    if (target.ends_with('f') ? actual / 10 == sm / 10 && actual >= sm : actual == sm && module.targetSuffix == 'a') {
      return true;
    }
  }
  return false;
}

}  // namespace

std::string_view expandSet(std::string_view name) {
  const auto* set = std::ranges::find_if(
      kNamedSets, [&](const NamedSet& other) { return other.name[1] == name[1] && other.name == name; });
  if (set == std::end(kNamedSets)) throw CompileError(0, fmt::format("The instruction table lacks the set {}", name));
  return set->text;
}

Gate parseGate(std::string_view text) {
  Gate gate;
  const std::string_view version = takeUntil(text, '/');
  if (!version.empty()) gate.version = static_cast<uint8_t>((version[0] - '0') * 10 + (version[2] - '0'));
  if (text.starts_with('$')) text = expandSet(text);
  if (text.ends_with('a') || text.ends_with('f')) {
    gate.targets = text;
  } else {
    std::from_chars(text.data(), text.data() + text.size(), gate.sm);
  }
  return gate;
}

bool isOpen(const Gate& gate, const Module& module) {
  return module.version >= gate.version && module.targetSm >= gate.sm &&
         (gate.targets.empty() || hasTarget(gate.targets, module));
}

std::vector<std::string> gateErrors(const Gate& gate, std::string_view kind, std::string_view name,
                                    const Module& module) {
  std::vector<std::string> errors;
  if (module.version < gate.version) {
    errors.push_back(fmt::format("Feature '{}' requires PTX ISA .version {}.{} or later", name, gate.version / 10,
                                 gate.version % 10));
  }
  if (module.targetSm < gate.sm)
    errors.push_back(fmt::format("Feature '{}' requires .target sm_{} or higher", name, gate.sm));
  if (!gate.targets.empty() && !hasTarget(gate.targets, module)) {
    errors.push_back(fmt::format("{} '{}' not supported on .target '{}'", kind, name, module.targetName));
  }
  return errors;
}

void require(Scanner& in, const Module& module, std::string_view feature, Gate gate, uint32_t line) {
  for (std::string& text : gateErrors(gate, "Feature", feature, module))
    in.error(line != 0 ? line : in.line(), std::move(text));
}

std::vector<Form> formsOf(Opcode opcode) {
  std::vector<Form> forms;
  forRowsOf(opcode, kFormRows, [&](const FormRow& row) { forms.push_back(readForm(row)); });
  return forms;
}

std::vector<Quirk> quirksOf(Opcode opcode) {
  std::vector<Quirk> quirks;
  forRowsOf(opcode, kQuirkRows, [&](const QuirkRow& row) { quirks.push_back(row.quirk); });
  return quirks;
}

}  // namespace ptxng::ptx
