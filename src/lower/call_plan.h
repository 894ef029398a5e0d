// Which calls are inlined. The code that results is linear in the input.
#pragma once

#include <llvm/ADT/DenseMap.h>

#include <span>
#include <string>
#include <vector>

#include "lower/function_pointers.h"

namespace ptxng::lower {

/// A function together with all that is inlined into it.
struct CallUnit {
  std::vector<ptx::FunctionId> inlined;
  std::vector<ptx::FunctionId> called;        ///< By name, each once. Aliases are resolved.
  std::vector<std::string> gradientServices;  ///< They count only if the target `callsForGradients`.
  std::vector<std::string> copyServices;      ///< They count only with `Feature::LocalCopiesOnly`.
  bool callsIndirectly = false;
  bool hasJumpTables = false;
  uint64_t argumentBytes = 0;  ///< The most that one of its calls passes on the stack.
  uint32_t argumentAlignment = 4;
};

class CallPlan {
 public:
  /// For one kernel of a whole program and the functions that it may reach, some of them through `pointerTargets`.
  CallPlan(const ptx::Module& module, const Bodies& bodies, ptx::FunctionId kernel,
           std::span<const ptx::FunctionId> pointerTargets);
  /// For a relocatable object, in which each device function also exists on its own.
  CallPlan(const ptx::Module& module, const Bodies& bodies);

  bool inlines(ptx::FunctionId callee) const { return nodes_.lookup(callee.index()).inlined; }
  void inlineNothing() {
    for (auto& [function, node] : nodes_) node.inlined = false;
  }
  /// Takes time in proportion to the unit's code.
  CallUnit unitOf(ptx::FunctionId function) const;

 private:
  struct Node {
    uint32_t calls = 0;
    uint64_t size = 0;       ///< With what is inlined into it.
    bool keptWhole = false;  ///< It has code of its own in any case.
    bool entered = false;
    bool finished = false;
    bool mustBeCalled = false;
    bool inlined = false;
  };

  void walk(ptx::FunctionId root, std::vector<ptx::FunctionId>& calleesFirst);
  void decide(std::span<const ptx::FunctionId> calleesFirst);
  ptx::FunctionId calleeOf(const ptx::Body& body, const ptx::Instr& instr) const;
  void noteCall(ptx::FunctionId caller, const ptx::Instr& call, CallUnit& unit) const;

  const ptx::Module& module_;
  const Bodies& bodies_;
  llvm::DenseMap<uint32_t, Node> nodes_;
  bool changesRegisters_ = false;  ///< A call that remains would cost the kernel its `setmaxnreg`.
};

}  // namespace ptxng::lower
