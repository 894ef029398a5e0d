// What `-g` adds while lowering: marks, a machine register for each constant, and a life as long as its scope for each
// variable of the source.
#include <llvm/ADT/STLExtras.h>

#include "lower/lowering.h"

namespace ptxng::lower {

using ori::Mark;

void Lowering::mark(Mark what, const Vec& sources) {
  ori::Instr& instr = emit(Opcode::INTRINSIC, {}, {}, {sources});
  instr.form = ori::Form::Mark;
  instr.offset = what.asOffset();
  for (Operand& source : instr.uses()) source.width = 1;
}

void Lowering::markRegister(ptx::RegId reg) {
  const Variable first = registerVariable(reg);
  Vec value;
  while (value.size() < slotsOf(body().typeOf(reg))) value.push(get(Variable(first.index() + value.size())));
  mark({Mark::Kind::Register, reg.index()}, value);
}

void Lowering::markAssignments() {
  for (const ptx::RegId reg : assigned_) {
    for (size_t slot = 0; slot < slotsOf(body().typeOf(reg)); ++slot) {
      const Variable variable(registerVariable(reg).index() + slot);
      if (const Operand value = get(variable); !value.isValue()) set(variable, copy(value));
    }
  }
  // The old values must still be there at the statement's first address.
  if (!assigned_.empty()) mark({Mark::Kind::Results});
  for (const ptx::RegId reg : assigned_) markRegister(reg);
  assigned_.clear();
}

/// A mark reads its register, so one on each way out of a scope keeps the register alive throughout.
void Lowering::markStatement() {
  using enum ptx::Opcode;
  const auto position = static_cast<uint32_t>(calls_.back().next - 1);
  const bool isLabel = instr_->opcode == Label;
  if (inBlock() && !isLabel && instr_->opcode != Pragma) mark({Mark::Kind::Statement});
  if (!isLabel && instr_->opcode != Bra && instr_->opcode != BrxIdx && instr_->opcode != Ret && instr_->opcode != Exit)
    return;
  const uint32_t target = isLabel                 ? position
                          : instr_->opcode == Bra ? body().labels[operand(0).label()].position
                                                  : UINT32_MAX;
  for (const debug::Scope& scope : openScopes_) {
    if (inBlock() && (target < scope.begin || target >= scope.end)) markRegister(scope.reg);
  }
  if (!isLabel) return;
  std::erase_if(openScopes_, [&](const debug::Scope& scope) { return scope.end == position; });
  for (; nextScope_ < scopes_.size() && scopes_[nextScope_].begin == position; ++nextScope_) {
    openScopes_.push_back(scopes_[nextScope_]);
  }
}

bool Lowering::isNamedByDwarf(const ptx::Variable& variable) const {
  return dwarf_ != nullptr && !variable.unsized && dwarf_->names(variable.name);
}

void Lowering::beginMarking() {
  const Call& call = calls_.back();
  if (dwarf_ != nullptr) scopes_ = dwarf_->of(body());
  const auto list = [&](const ptx::Variable& variable, ptx::Base base, uint32_t index) {
    const ptx::Operand symbol = {ptx::OperandKind::Symbol, base, ptx::Type::None, false, index};
    const Storage* storage = variable.space == ptx::Space::Local ? &call.variables[index] : parameterStorage(symbol);
    if (storage != nullptr && storage->inFrame) fn().debug.variables.push_back({variable.name, storage->start, true});
    const bool isFixed = variable.space == ptx::Space::Shared ? !fn().options.relocatable
                                                              : base == ptx::Base::Parameter && inKernelBody();
    if (isFixed) fn().debug.variables.push_back({variable.name, layout_.offsetOf(call.function, symbol)});
  };
  for (const auto& [index, variable] : llvm::enumerate(function().parameters)) {
    if (isNamedByDwarf(variable)) list(variable, ptx::Base::Parameter, index);
  }
  for (const auto& [index, variable] : llvm::enumerate(body().variables)) {
    if (isNamedByDwarf(variable)) list(variable, ptx::Base::BodyVariable, index);
  }
  markAssignments();
}

}  // namespace ptxng::lower
