// The `.reg` and `.local` variables that PTX before 3.0 may declare outside functions. Every function of such a module
// is inlined, so they are simply the kernel's own.
#include <fmt/core.h>

#include "lower/lowering.h"

namespace ptxng::lower {

void Lowering::placeThreadState() {
  for (const ptx::Variable& variable : module_.variables) {
    Storage& storage = threadState_.emplace_back();
    if (variable.space == ptx::Space::Local) storage = allocate(variable, true);
    if (variable.space != ptx::Space::Reg) continue;
    storage.start = newVariable(variable.type == ptx::Type::Pred ? ori::RegFile::Pred : ori::RegFile::Gpr).index();
    for (size_t slot = 1; slot < slotsOf(variable.type) * variable.vectorSize; ++slot) newVariable();
  }
}

void Lowering::shareThreadState() {
  if (!fn().isKernel) {
    throw CompileError(function().line,
                       fmt::format("'{}' must be inlined, since the module has .reg or .local variables "
                                   "outside functions",
                                   function().name));
  }
  Call& call = calls_.back();
  for (size_t index = 0; index < body().registers.size(); ++index) {
    const ptx::RegId id(index);
    const ptx::Register& reg = body().registers[id];
    if (!reg.ofModule.valid()) continue;
    call.registers[id] = Variable(threadState_[reg.ofModule.index()].start + reg.component * slotsOf(reg.type));
    call.assignments[id] = 2;
  }
}

}  // namespace ptxng::lower
