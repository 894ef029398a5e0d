// Brings the cache policy of a load, store, atomic or copy to the uniform registers that stand for its descriptor.
#pragma once

#include "ori/builder.h"

namespace ptxng::warp {

/// For the instructions of one block, in order, after allocation. Like ptxas, it takes any one lane's policy.
class PolicyLoader {
 public:
  explicit PolicyLoader(ori::Builder& builder) : builder_(builder) {}

  /// Emits the copies that `instr` needs, if any, and notes what it overwrites. Returns whether there were any.
  bool prepare(ori::Instr& instr, bool converged);
  void forget() { held_ = {}; }

 private:
  ori::Builder& builder_;
  std::array<ori::Operand, 2> held_;
};

}  // namespace ptxng::warp
