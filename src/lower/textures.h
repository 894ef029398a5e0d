// What the lowerings of textures and surfaces share.
#pragma once

#include "lower/lowering.h"

namespace ptxng::lower {

/// `[handle, {coordinates}]`, with a sampler between them in the independent mode.
struct TexelPlace {
  Operand handle;
  Operand sampler = kZero;  ///< Zero too where it is packed into the handle.
  Vec sample;               ///< Empty unless the geometry has samples.
  Vec layer;                ///< Empty unless it is an array.
  Vec axes;
};

/// The word that an instruction takes.
Operand readHandle(Lowering& l, const ptx::Operand& handle);
TexelPlace readTexelPlace(Lowering& l, size_t operand);

/// Emits one of the instructions of ori/handles.h. `more` may be empty.
void emitWithHandle(Lowering& l, Opcode opcode, Mods mods, ori::Builder::Operands defs, const Vec& coordinates,
                    const Vec& more, uint32_t channels, Operand handle, Operand sampler = kZero);

Vec joined(ori::Builder::Operands parts);

}  // namespace ptxng::lower
