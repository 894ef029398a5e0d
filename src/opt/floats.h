// The simplifier's rules for floating point and packed halves.
#pragma once

#include <optional>

#include "ori/builder.h"

namespace ptxng::opt {

/// Reads through the negations, magnitudes and moves of halves that the instruction's sources can do themselves.
/// `sawSignChange` says whether an instruction before it only changes a sign, and is set if this one does.
void absorbSourceChanges(const ori::Function& fn, const ori::Instr& instr, bool& sawSignChange);

/// The result of a conversion or sign change of a constant that is no NaN; empty for anything else.
std::optional<uint64_t> foldConversion(const ori::Instr& instr);

/// Makes a PRMT of whole halves take them from where they were made; two conversions to halves become one.
void repackHalves(ori::Builder& builder, ori::Instr& permute);

}  // namespace ptxng::opt
