// What an instruction costs in the cycle model. docs/emulator.md gives the source of each constant.
#pragma once

#include <cstdint>

#include "sim/op.h"

namespace ptxng::sim {

/// The units of one scheduler. FP32 arithmetic takes either multiplier, and integer arithmetic only the heavy one.
enum class Pipe : uint8_t { None, Alu, HeavyFma, LightFma, Half, Double, Tensor, Slow, Memory, Uniform, Count };

struct InstructionCost {
  Pipe pipe = Pipe::None;
  uint8_t pipeCycles = 0;    ///< Until the pipe takes the next instruction.
  uint8_t memoryCycles = 0;  ///< How long it holds the path to memory that all schedulers share.
  uint8_t bankCycles = 0;    ///< Added to its issue by sources in one register bank.
  uint16_t latency = 0;      ///< Until its write scoreboard falls.
  bool isProduct = false;    ///< A warpgroup's, which goes on after its issue.
};

/// `previous` is the instruction before it in the code, whose reuse flags may spare it a register read.
InstructionCost costOf(const Op& op, const Op* previous);

}  // namespace ptxng::sim
