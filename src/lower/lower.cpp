// Walks a function's instructions: control flow and guards here, everything else by its handler.
#include "lower/lower.h"

#include <fmt/core.h>

#include "lower/lowering.h"
#include "support/activity.h"

namespace ptxng::lower {
namespace {

using Handler = void (*)(Lowering&);

struct Handlers {
  Handler general = nullptr;
  Handler floating = nullptr;
};

constexpr auto kHandlers = [] {
  std::array<Handlers, static_cast<size_t>(ptx::Opcode::Count)> table{};
#define LOWER(opcode, handler) table[static_cast<size_t>(ptx::Opcode::opcode)].general = handler;
#define LOWER_FLOAT(opcode, handler) table[static_cast<size_t>(ptx::Opcode::opcode)].floating = handler;
#include "lower/handlers.def"
#undef LOWER
#undef LOWER_FLOAT
  return table;
}();

bool endsInFloatType(const ptx::Instr& instr) {
  if (instr.spelling->typeCount == 0) return false;
  const ptx::Type type = instr.type(instr.spelling->typeCount - 1);
  return isFloat(type) ||
         (classOf(type) == ptx::TypeClass::Packed && type != ptx::Type::U16x2 && type != ptx::Type::S16x2);
}

bool isControl(ptx::Opcode opcode) {
  using enum ptx::Opcode;
  return opcode == Bra || opcode == BrxIdx || opcode == Call || opcode == Ret || opcode == Exit;
}

bool forbidsUnrolling(std::span<const std::string_view> pragmas) {
  return std::ranges::find(pragmas, "nounroll") != pragmas.end();
}

}  // namespace

void Lowering::unsupported(std::string_view what) const {
  const std::string subject = fmt::format("Instruction '{}'", instr_->spelling->text);
  throw CompileError(line(), fmt::format("{} is not supported by ptxas-ng yet", what.empty() ? subject : what));
}

BlockId Lowering::labelBlock(ptx::LabelId label) {
  BlockId& block = calls_.back().labels[label];
  if (!block.valid()) block = newBlock();
  return block;
}

Operand Lowering::readGuard() {
  if (!instr_->guard.valid()) return kTrue;
  const Operand guard = get(registerVariable(instr_->guard));
  return instr_->guardNegated ? inverted(guard) : guard;
}

void Lowering::lowerControl() {
  const Operand guard = readGuard();
  const BlockId skip = instr_->guard.valid() ? newBlock() : BlockId();
  if (instr_->opcode == ptx::Opcode::Bra) {
    branch(guard, labelBlock(operand(0).label()), skip);
  } else {
    if (skip.valid()) {
      const BlockId taken = newBlock();
      branch(inverted(guard), skip, taken);
      start(taken);
    }
    if (instr_->opcode == ptx::Opcode::Call) return beginCall(skip);
    if (instr_->opcode == ptx::Opcode::BrxIdx) {
      std::vector<BlockId> targets;
      for (const ptx::LabelId label : body().branchTargets[operand(1).index]) targets.push_back(labelBlock(label));
      branchIndexed(read32(0), targets);
    } else if (instr_->opcode == ptx::Opcode::Exit || inKernelBody()) {
      exit();
    } else {
      jump(calls_.back().returnBlock);
    }
  }
  if (skip.valid()) start(skip);
}

void Lowering::lowerInstr() {
  setPtxLine(instr_->line);
  if (debugging()) markStatement();
  if (instr_->opcode == ptx::Opcode::Label) {
    const BlockId block = labelBlock(operand(0).label());
    if (inBlock()) jump(block);
    start(block);
    if (debugging()) mark({ori::Mark::Kind::Label, operand(0).index});
    if (forbidsUnrolling(module_.pragmas) || forbidsUnrolling(module_.functions[calls_.back().function].pragmas))
      keepRolled();
    return;
  }
  if (!inBlock()) return;
  if (instr_->opcode == ptx::Opcode::Pragma) {
    if (forbidsUnrolling({&body().pragmas[operand(0).value], 1})) keepRolled();
    return;
  }
  if (isControl(instr_->opcode)) return lowerControl();

  const Handlers& handlers = kHandlers[static_cast<size_t>(instr_->opcode)];
  const Handler handler =
      handlers.floating != nullptr && endsInFloatType(*instr_) ? handlers.floating : handlers.general;
  if (handler == nullptr) unsupported();
  const auto run = [&] {
    handler(*this);
    if (debugging()) markAssignments();
  };
  if (instr_->guard.valid()) {
    ifThen(readGuard(), run);
  } else {
    run();
  }
}

void Lowering::lowerFunction(ptx::FunctionId root) {
  setLine(module_.functions[root].line);
  reserveArgumentArea(root);
  if (module_.hasThreadState) placeThreadState();
  enter(root);
  if (!fn().isKernel) receiveArguments();
  if (debugging()) beginMarking();
  checkStackPointer(ori::stackPointer());
  placeCanary();
  while (true) {
    Call& call = calls_.back();
    if (call.next < call.body->instrs.size()) {
      instr_ = &call.body->instrs[call.next++];
      lowerInstr();
      checkSize();
      continue;
    }
    setPtxLine(call.body->endLine);
    if (calls_.size() == 1) break;
    endCall();
  }
  if (!fn().isKernel) returnToCaller();
  if (inBlock()) exit();
  finish();
}

ori::Function lowerFunction(const ptx::Module& module, const Bodies& bodies, ptx::FunctionId function,
                            const KernelLayout& layout, const CallPlan& plan, const target::Target& target,
                            ori::CodeOptions options, uint32_t firstTableByte, const debug::Scopes* dwarf) {
  const ptx::Function& source = module.functions[function];
  ori::Function fn(std::string(source.name), target, options);
  fn.isKernel = source.isKernel;
  fn.debug.line = source.line;
  fn.resources.firstTableByte = firstTableByte;
  if (source.isKernel) {
    fn.resources.maxThreads = source.reqntid[0] != 0 ? source.reqntid : source.maxntid;
    fn.resources.sharedBytes = static_cast<uint32_t>(layout.staticSharedBytes());
  }
  fn.values.reserve(2 * bodies[function]->instrs.size());
  Activity::run(source.name, "Lowering",
                [&] { Lowering(fn, module, bodies, layout, plan, dwarf).lowerFunction(function); });
  return fn;
}

}  // namespace ptxng::lower
