// What the phases record for debug information. None of it steers them. See docs/debug-information.md.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "cubin/debug_data.h"
#include "ori/instr.h"

namespace ptxng::ori {

/// What an `INTRINSIC.MARK` says. Only `-g` makes marks, and they take no room in the finished code.
struct Mark {
  enum class Kind : uint8_t {
    Statement,  ///< A PTX instruction starts here.
    Results,    ///< The marks of its results follow.
    Label,      ///< `index` is a ptx::LabelId.
    Register,   ///< The sources hold the PTX register with the ptx::RegId `index`.
  };

  Kind kind{};
  uint32_t index = 0;

  static Mark of(const Instr& mark) {
    return {static_cast<Kind>(mark.offset & 3), static_cast<uint32_t>(mark.offset) >> 2};
  }
  int32_t asOffset() const { return static_cast<int32_t>(index << 2 | static_cast<uint32_t>(kind)); }
};

constexpr uint32_t ptxLineOf(uint32_t line, uint32_t lineBits) { return line & ((uint64_t{1} << lineBits) - 1); }

struct InlinedCall {
  uint32_t function = 0;  ///< A ptx::FunctionId.
  uint32_t line = 0;      ///< Of the call, in the form of `Instr::line`.
};

/// A rule that holds once an instruction of the prologue or of an epilogue has run.
struct FrameStep {
  const Instr* instr = nullptr;
  cubin::FrameRule rule;
  bool inPrologue = false;
};

/// A parameter or a variable whose address is known without a linker.
struct PlacedVariable {
  std::string_view name;
  uint32_t address = 0;
  bool inFrame = false;  ///< Its address then counts from the frame's bottom.
};

struct DebugFacts {
  uint32_t line = 0;  ///< Of the function's header.
  /// Above `CodeOptions::lineBits`, a line has the number of its inlined call, counted from 1.
  std::vector<InlinedCall> inlinedCalls;
  std::vector<FrameStep> frameSteps;
  uint32_t frameTop = 0;  ///< Its distance from the frame's bottom.
  std::vector<PlacedVariable> variables;
  /// The blocks as they were before their marks were taken out.
  std::vector<std::vector<Instr*>> markedBlocks;
};

}  // namespace ptxng::ori
