// The instruction table of forms.def, read into patterns.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ptx/scanner.h"
#include "ptx/words.h"

namespace ptxng::ptx {

/// What a feature needs of `.version` and `.target`.
struct Gate {
  uint8_t version = 0;
  uint8_t sm = 0;
  std::string_view targets{};  ///< If not empty, the only targets that have it, as in `90a,100f`.
};

/// Reads `7.8/90`, `7.8` or `8.0/90a,100f`.
Gate parseGate(std::string_view text);
bool isOpen(const Gate& gate, const Module& module);
/// The messages for using a feature whose gate is closed; `kind` is "Feature" or "Instruction".
std::vector<std::string> gateErrors(const Gate& gate, std::string_view kind, std::string_view name,
                                    const Module& module);

/// Reports a closed gate at `line`, or else where the scanner is.
void require(Scanner& in, const Module& module, std::string_view feature, Gate gate, uint32_t line = 0);

struct Choice {
  Word word;
  std::string_view text;
  std::string_view gate;
};

/// A place for one word, all of whose choices are of one kind.
struct Slot {
  uint16_t firstChoice = 0;
  uint16_t choiceCount = 0;
  WordKind kind = WordKind::Unknown;
  bool optional = false;
  bool leading = false;  ///< Part of the name: it follows the opcode, or the leading word before it.
};

struct Form {
  std::vector<Slot> slots;
  std::vector<Choice> choices;
  std::string_view operands;
  std::string_view gate;
};

/// A row of quirks.def.
struct Quirk {
  std::string_view words;
  std::string_view operands;  ///< Their numbers; empty if `text` lists words to ignore.
  std::string_view text;
};

std::vector<Quirk> quirksOf(Opcode opcode);

/// What `$name` stands for in the table.
std::string_view expandSet(std::string_view name);

/// The rows of one opcode, in the table's order.
std::vector<Form> formsOf(Opcode opcode);

}  // namespace ptxng::ptx
