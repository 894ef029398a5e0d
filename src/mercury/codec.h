// Between instructions, their bits and their text. `address` is the instruction's offset in its section.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "mercury/instruction.h"

namespace ptxng::mercury {

/// The constant tables of one instruction set.
struct Isa;

const Isa& sm90Isa();
/// That of an SM such as 86, or null if there is none.
const Isa* findIsa(uint32_t sm);
bool hasMnemonic(const Isa& isa, Mnemonic mnemonic);

/// The word at `address` of a code section.
Word wordAt(std::span<const uint8_t> code, uint32_t address);

/// Fails if no form takes exactly these modifiers and operands, or if a value does not fit its field.
std::optional<Word> encode(const Isa& isa, const Instruction& instruction, uint32_t address);

/// Fails if the word has a bit that the tables cannot explain.
std::optional<Instruction> decode(const Isa& isa, Word word, uint32_t address);

/// Whether `decoded` says what `requested` asked the encoder for, allowing for omitted operands and modifier order.
bool sameMeaning(const Instruction& requested, const Instruction& decoded);

/// The text that nvdisasm prints for a decoded instruction, without the semicolon, and with targets as addresses.
/// Only BRX and BRXU, whose base is printed as a distance, need `address`.
std::string print(const Isa& isa, const Instruction& instruction, uint32_t address = 0);

/// A plain rendering of any instruction, encodable or not, for messages.
std::string describe(const Instruction& instruction);

/// The number of a special register such as `SR_TID.X`, and back. An unknown number has an empty name.
std::optional<uint8_t> findSpecialRegister(const Isa& isa, std::string_view name);
std::string_view specialRegisterName(const Isa& isa, uint8_t number);

}  // namespace ptxng::mercury
