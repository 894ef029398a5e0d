// Brings the handles of texture and surface instructions (ori/handles.h) to the reserved uniform registers.
#pragma once

#include "ori/builder.h"
#include "ori/handles.h"

namespace ptxng::warp {

/// Lets `instr` take its handle straight from bank 0, if that is where it comes from.
void foldHandle(const ori::Function& fn, ori::Instr& instr);

/// For the instructions of one block, in order, after allocation.
class HandleLoader {
 public:
  explicit HandleLoader(ori::Builder& builder) : builder_(builder) {}

  /// Emits the copies and gives `instr` the machine's operands. The handle comes from one of the lanes in `offering`,
  /// and `differs` is set in those of them that have another; both are true if all lanes agree.
  void load(ori::Instr& instr, ori::Operand offering, ori::Operand differs);
  /// The registers may have been overwritten.
  void forget() { held_ = {}; }

 private:
  uint32_t fill(const ori::Instr& instr, ori::Operand offering, ori::Operand differs);

  ori::Builder& builder_;
  /// For each pair of registers, the word of bank 0 that it holds beside a zero; negated if it holds only that word.
  std::array<int32_t, ori::kStagingRegisterCount / 2> held_{};
  uint32_t nextPair_ = 0;
};

}  // namespace ptxng::warp
