// What integer instructions compute, at compile time.
#pragma once

#include <optional>

#include "ori/function.h"

namespace ptxng::opt {

/// The bits of the one result (32 bits, 64 bits or a predicate) of an instruction whose sources are all constants.
std::optional<uint64_t> evaluate(const ori::Instr& instr);

bool compareConstants(const ori::Mods& mods, uint32_t a, uint32_t b);

/// The constant in two slots, with its negation applied.
std::optional<uint64_t> constant64(const ori::Operand* slots);

/// The bits of `operand` that may be set, from a look at the few instructions above it.
uint32_t possibleOnes(const ori::Function& fn, ori::Operand operand);

/// Whether `instr` is the plain `a << b` of Builder::shiftLeft, or a shift of Builder::shiftRight, by a constant
/// below 32.
bool isLeftShift(const ori::Instr& instr);
bool isRightShift(const ori::Instr& instr);

/// Whether the operand that starts at `slots` is the whole result of `instr`.
bool defines(const ori::Instr& instr, const ori::Operand* slots);

/// Whether two instructions differ at most in their guards and in what their operands name.
bool sameOperation(const ori::Instr& a, const ori::Instr& b);

/// Whether `instr` is an unguarded IADD3 without carries.
bool isPlainAdd(const ori::Instr& instr);

}  // namespace ptxng::opt
