#include "regalloc/spill_code.h"

#include <algorithm>

#include "regalloc/webs.h"

namespace ptxng::regalloc {

using ori::Instr;
using ori::Mod;
using ori::Opcode;
using ori::Operand;
using ori::RegFile;
using ori::ValueId;
using ori::Vec;

namespace {

bool computesFromNothing(const Instr& instr) {
  const bool isCheap = instr.is(Opcode::MOV) || instr.is(Opcode::IADD3) || instr.is(Opcode::LDC) ||
                       instr.is(Opcode::S2R) || instr.is(Opcode::CVTA);
  return isCheap && instr.defCount == instr.def().width && !instr.isGuarded() &&
         std::ranges::none_of(instr.inputs(), &Operand::isValue) && effectsOf(instr).pure();
}

size_t slotOfResult(const Instr& def, ValueId value) {
  return std::ranges::find_if(def.defs(), [&](Operand slot) { return slot.isValue() && slot.value() == value; }) -
         def.defs().begin();
}

}  // namespace

SpillCode::SpillCode(ori::Function& fn, RegFile file)
    : fn_(fn),
      file_(file),
      builder_(fn, unplaced_),
      recomputable_(fn.values.size()),
      backups_(fn.values.size()),
      groupOf_(fn.values.size()),
      groups_(1) {
  for (const ori::Block& block : fn.blocks) {
    for (const Instr* instr : block.instrs) {
      if (!computesFromNothing(*instr)) continue;
      for (const Operand def : instr->defs()) {
        if (def.isValue() && def.file == file) recomputable_[def.value()] = 1;
      }
    }
  }
}

Operand SpillCode::newBackup() { return fn_.newValue(file_ == RegFile::Pred ? RegFile::Gpr : kSlotFile); }

Operand SpillCode::backupOf(ValueId value) {
  if (!hasBackup(value)) backups_[value] = newBackup().value();
  return Operand::ofValue(backups_[value], fn_.values[backups_[value]].file);
}

Vec SpillCode::recompute(const Instr& def, size_t firstSlot, size_t width) {
  const Vec results = builder_.newValues(width, file_);
  Instr& copy = builder_.emit(def.opcode, width == def.defCount ? def.mods : ori::Mods(), {results}, {});
  fn_.reshape(copy, width, def.useCount, 0);
  std::ranges::copy(def.uses(), copy.uses().begin());
  copy.offset = def.offset + static_cast<int32_t>(firstSlot * sizeof(uint32_t));
  return results;
}

Operand SpillCode::reload(ValueId value) {
  if (isRecomputable(value)) {
    const Instr& def = *fn_.values[value].def;
    return recompute(def, slotOfResult(def, value), 1).low();
  }
  if (file_ == RegFile::Pred) return builder_.compare(Mod::NE, ori::Sign::Unsigned, backupOf(value), ori::kZero);
  const Operand result = builder_.op(Opcode::LDL, {}, {backupOf(value)});
  builder_.last().flags.spill = true;
  return result;
}

Vec SpillCode::reloadTogether(std::span<const Operand> run) {
  if (run.size() != 2 && run.size() != 4) return {};
  const Instr& def = *fn_.defOf(run[0]);
  const auto sameValue = [](Operand a, Operand b) { return a.plain() == b.plain(); };
  if (isRecomputable(run[0].value()) && std::ranges::equal(run, def.defs(), sameValue)) {
    return recompute(def, 0, run.size());
  }
  Group group;
  for (size_t slot = 0; slot < run.size(); ++slot) {
    const ValueId value = run[slot].value();
    if (isRecomputable(value) || std::ranges::find(group, value) != group.end()) return {};
    group[slot] = value;
  }
  const std::span<const ValueId> values(group.data(), run.size());
  if (areUngrouped(values)) {
    for (const ValueId value : values) groupOf_[value] = groups_.size();
    groups_.push_back(group);
  }
  if (!isGroup(values)) return {};
  Vec slots;
  for (const ValueId value : values) slots.push(backupOf(value));
  const Vec results = builder_.newValues(run.size());
  builder_.emit(Opcode::LDL, {}, {results}, {slots}).flags.spill = true;
  return results;
}

bool SpillCode::areUngrouped(std::span<const ValueId> values) const {
  return std::ranges::all_of(values, [&](ValueId value) { return groupOf_[value] == 0; });
}

bool SpillCode::isGroup(std::span<const ValueId> values) const {
  Group wanted;
  std::ranges::copy(values, wanted.begin());
  return groups_[groupOf_[values.front()]] == wanted;
}

void SpillCode::emitStore(const Vec& backups, const Vec& sources) {
  if (file_ == RegFile::Pred) {
    builder_.emit(Opcode::SEL, {}, {backups}, {ori::kZero, ori::imm(1), inverted(sources.low())});
  } else {
    builder_.emit(Opcode::STL, {}, {backups}, {sources}).flags.spill = true;
  }
}

Operand SpillCode::storeCopyOf(Operand source) {
  const Operand holder = source.isValue() && source.file == file_ ? reload(source.value()) : builder_.copy(source);
  const Operand backup = newBackup();
  emitStore(backup, holder);
  return backup;
}

size_t SpillCode::storeWidth(std::span<const ValueId> values) const {
  const Instr& def = *fn_.values[values.front()].def;
  const size_t first = slotOfResult(def, values.front());
  for (const size_t width : {4, 2}) {
    if (values.size() < width) continue;
    const std::span<const ValueId> run = values.first(width);
    if (isGroup(run)) return width;
    const auto names = [](ValueId value, Operand slot) { return slot.isValue() && slot.value() == value; };
    if (first % width == 0 && first + width <= def.def().width && areUngrouped(run) &&
        std::ranges::equal(run, def.defs().subspan(first, width), names)) {
      return width;
    }
  }
  return 1;
}

void SpillCode::store(std::span<const ValueId> values, std::span<const ValueId> holders) {
  for (size_t index = 0; index < values.size();) {
    Vec backups;
    Vec sources;
    for (const size_t end = index + storeWidth(values.subspan(index)); index < end; ++index) {
      backups.push(backupOf(values[index]));
      sources.push(Operand::ofValue(holders[index], file_));
    }
    emitStore(backups, sources);
  }
}

Instr& SpillCode::addPhi(size_t sourceCount) {
  Instr& phi = builder_.emit(Opcode::MOV, {}, {fn_.newValue(file_)}, {});
  phi.form = ori::Form::Phi;
  fn_.reshape(phi, 1, sourceCount, 0);
  phis_.push_back(&phi);
  return phi;
}

/// What each value stands for, if that is another value.
IdMap<ValueId, ValueId> SpillCode::findTrivialPhis() const {
  IdMap<ValueId, ValueId> replacements(fn_.values.size());
  const auto resolve = [&](ValueId value) {
    while (replacements[value].valid()) value = replacements[value];
    return value;
  };
  for (bool changed = true; changed;) {
    changed = false;
    for (const Instr* phi : phis_) {
      const ValueId result = phi->def().value();
      if (replacements[result].valid()) continue;
      ValueId only;
      const bool isTrivial = std::ranges::all_of(phi->uses(), [&](Operand slot) {
        const ValueId source = resolve(slot.value());
        if (source != result && !only.valid()) only = source;
        return source == result || source == only;
      });
      if (isTrivial) replacements[result] = only;
      changed = changed || isTrivial;
    }
  }
  for (const Instr* phi : phis_) {
    ValueId& replacement = replacements[phi->def().value()];
    if (replacement.valid()) replacement = resolve(replacement);
  }
  return replacements;
}

bool SpillCode::isRemovable(const Instr& instr) const {
  if (instr.defCount == 0 || !instr.def().isValue()) return false;
  return instr.isPhi() || !recomputable_.contains(instr.def().value()) || isRecomputable(instr.def().value());
}

void SpillCode::removeUnneeded() {
  const IdMap<ValueId, ValueId> replacements = findTrivialPhis();
  IdMap<ValueId, uint8_t> needed(fn_.values.size());
  std::vector<const Instr*> pending;
  const auto markSources = [&](const Instr& instr) {
    for (Operand& input : instr.inputs()) {
      if (!input.isValue()) continue;
      if (replacements[input.value()].valid()) input.bits = replacements[input.value()].index();
      if (needed[input.value()] != 0) continue;
      needed[input.value()] = 1;
      if (isRemovable(*fn_.defOf(input))) pending.push_back(fn_.defOf(input));
    }
  };
  for (const ori::Block& block : fn_.blocks) {
    for (const Instr* instr : block.instrs) {
      if (!isRemovable(*instr)) pending.push_back(instr);
      while (!pending.empty()) {
        const Instr* reader = pending.back();
        pending.pop_back();
        markSources(*reader);
      }
    }
  }
  const auto isNeeded = [&](Operand def) { return def.isValue() && needed[def.value()] != 0; };
  for (ori::Block& block : fn_.blocks) {
    std::erase_if(block.instrs, [&](const Instr* instr) {
      return isRemovable(*instr) && std::ranges::none_of(instr->defs(), isNeeded);
    });
  }
}

}  // namespace ptxng::regalloc
