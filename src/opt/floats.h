// The simplifier's rules for floating point and packed halves.
#pragma once

#include "ori/builder.h"

namespace ptxng::opt {

/// Reads through the negations, magnitudes and moves of halves that the instruction's sources can do themselves.
void absorbSourceChanges(const ori::Function& fn, const ori::Instr& instr);

/// The result of a conversion or sign change of a constant that is no NaN; empty for anything else.
ori::Vec foldConversion(const ori::Instr& instr);

/// Makes a PRMT of whole halves take them from where they were made; two conversions to halves become one.
void repackHalves(ori::Builder& builder, ori::Instr& permute);

}  // namespace ptxng::opt
