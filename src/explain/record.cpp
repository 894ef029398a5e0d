#include "explain/record.h"

#include <llvm/ADT/SparseSet.h>

#include <algorithm>

#include "analysis/liveness.h"
#include "analysis/loops.h"
#include "ori/warpgroup.h"

namespace ptxng::explain {
namespace {

using ori::BlockId;
using ori::Instr;
using ori::Operand;
using ori::RegFile;
using ori::ValueId;

bool isGeneralValue(Operand slot) { return slot.isValue() && slot.file == RegFile::Gpr; }

class Recorder {
 public:
  explicit Recorder(const ori::Function& fn) : fn_(fn), values_(fn.values.size()) {
    record_.variableBytes = fn.resources.frameBytes;
    live_.setUniverse(fn.values.size());
    findOrigins();
    measurePressure();
  }

  /// The function has its registers by now.
  Record finish(const regalloc::SpillLog& log) && {
    collectSpills(log);
    record_.spillStoreBytes = fn_.resources.spillStoreBytes;
    record_.spillLoadBytes = fn_.resources.spillLoadBytes;
    const analysis::Loops loops(fn_, analysis::Dominators(fn_));
    for (size_t index = 0; index < fn_.blocks.size(); ++index) {
      if (loops.depth(BlockId(index)) == 0) continue;
      for (const Instr* instr : fn_.blocks[BlockId(index)].instrs) {
        if (instr->flags.spill) record_.loopSpillBytes += 4 * (instr->defCount + instr->useCount - 1);
      }
    }
    return std::move(record_);
  }

 private:
  void findOrigins() {
    std::vector<const Instr*> copies;
    uint32_t line = 0;
    for (const ori::Block& block : fn_.blocks) {
      for (const Instr* instr : block.instrs) {
        // An instruction that a phase made up takes the line of the one before it.
        if (instr->line != 0) line = instr->line;
        if (!instr->isPhi()) lines_.push_back(line);
        if (instr->opcode == ori::Opcode::GMMA) ++record_.products;
        if (instr->opcode == ori::Opcode::MOV) copies.push_back(instr);
        for (uint8_t slot = 0; slot < instr->defCount; ++slot) {
          const Operand def = instr->def(slot);
          if (def.isValue()) values_[def.value()].origin = {line, slot, instr->isPhi() ? uint8_t{0} : instr->defCount};
        }
        for (const Operand input : instr->inputs()) {
          if (input.isValue()) values_[input.value()].lastRead = line;
        }
      }
    }
    // A source may be the result of a later phi, so a second sweep runs backwards.
    for (int sweep = 0; sweep < 2; ++sweep, std::reverse(copies.begin(), copies.end())) {
      for (const Instr* copy : copies) inheritOrigin(*copy);
    }
  }

  /// The last source of a loop's phi is its update, which says more than its start.
  void inheritOrigin(const Instr& copy) {
    for (const Operand source : copy.uses()) {
      if (copy.def().isValue() && source.isValue() && values_[source.value()].origin.slotCount != 0)
        values_[copy.def().value()].origin = values_[source.value()].origin;
    }
  }

  void measurePressure() {
    const analysis::Liveness liveness(fn_);
    const analysis::Loops loops(fn_, analysis::Dominators(fn_));
    const IdMap<BlockId, uint32_t> owned = ori::ownedRegisters(fn_);
    std::vector<Point>& points = record_.points;
    BlockId peakBlock;
    size_t peakBlockStart = 0;
    for (size_t index = 0; index < fn_.blocks.size(); ++index) {
      const BlockId id(index);
      const uint32_t limit = owned.contains(id) ? owned[id] - fn_.resources.scratchRegisters
                                                : std::min(fn_.resources.registerLimit, fn_.target->maxRegisters);
      const size_t start = points.size();
      walkBackwards(id, liveness, [&](size_t position, uint32_t live) {
        points.resize(std::max(points.size(), start + position + 1));
        Point& point = points[start + position];
        point = {lines_[start + position], std::max(point.live, live), limit - kUnusableRegisters, loops.depth(id)};
      });
      for (size_t point = start; point < points.size(); ++point) {
        if (peakBlock.valid() && !isTighter(points[point], points[record_.peak])) continue;
        record_.peak = point;
        peakBlock = id;
        peakBlockStart = start;
      }
    }
    record_.highest = std::ranges::max_element(points, {}, &Point::live) - points.begin();
    walkBackwards(peakBlock, liveness, [&](size_t position, uint32_t live) {
      if (peakBlockStart + position != record_.peak || live <= record_.holders.size()) return;
      record_.holders.clear();
      for (const uint32_t value : live_) record_.holders.push_back(values_[ValueId(value)]);
    });
  }

  /// Where all fits, the highest point matters; else the one that is furthest above its room.
  static bool isTighter(const Point& a, const Point& b) {
    const auto excess = [](const Point& point) { return point.live - std::min(point.live, point.room); };
    return std::pair(excess(a), a.live) > std::pair(excess(b), b.live);
  }

  /// Visits each instruction but the phis twice: with its results in `live_`, and then with its sources.
  template <typename Visit>
  void walkBackwards(BlockId id, const analysis::Liveness& liveness, Visit visit) {
    const ori::Block& block = fn_.blocks[id];
    const std::span<Instr* const> instrs = std::span(block.instrs).subspan(block.phis().size());
    live_.clear();
    for (const ValueId value : liveness.liveOut(id)) {
      if (fn_.values[value].file == RegFile::Gpr) live_.insert(value.index());
    }
    for (size_t position = instrs.size(); position-- > 0;) {
      const Instr& instr = *instrs[position];
      addLive(instr.defs());
      visit(position, live_.size());
      for (const Operand def : instr.defs()) {
        if (isGeneralValue(def)) live_.erase(def.bits);
      }
      addLive(instr.inputs());
      visit(position, live_.size());
    }
  }

  void addLive(std::span<const Operand> slots) {
    for (const Operand slot : slots) {
      if (isGeneralValue(slot)) live_.insert(slot.bits);
    }
  }

  void collectSpills(const regalloc::SpillLog& log) {
    IdMap<ValueId, SpilledValue> spills(values_.size());
    for (const auto& [value, line, reload] : log) {
      // The general registers that stand in for predicates are newer than our table.
      if (!spills.contains(value)) continue;
      SpilledValue& spill = spills[value];
      if (reload == nullptr && spill.evictedAt == 0) spill.evictedAt = line;
      // Setting a constant again is no spill, and a reload that proved needless was never given a register.
      if (reload == nullptr || reload->is(ori::Opcode::MOV) || std::ranges::none_of(reload->defs(), &Operand::isReg))
        continue;
      if (spill.reloads++ == 0) spill.reloadedAt = line != 0 ? line : values_[value].lastRead;
      spill.origin = values_[value].origin;
      spill.refuge = reload->flags.spill                    ? Refuge::Stack
                     : reload->opcode == ori::Opcode::ISETP ? Refuge::GeneralRegister
                                                            : Refuge::Recomputed;
    }
    std::copy_if(spills.begin(), spills.end(), std::back_inserter(record_.spills),
                 [](const SpilledValue& spill) { return spill.reloads != 0; });
  }

  const ori::Function& fn_;
  IdMap<ValueId, Holder> values_;
  std::vector<uint32_t> lines_;  ///< For each point.
  llvm::SparseSet<uint32_t, llvm::identity<uint32_t>, uint32_t> live_;
  Record record_;
};

}  // namespace

void Record::finish(const ori::Function& fn) {
  resources = fn.resources;
  addedWaits = fn.code.addedWaits;
}

Record allocateAndRecord(ori::Function& fn) {
  Recorder recorder(fn);
  regalloc::SpillLog log;
  regalloc::allocateAndLog(fn, &log);
  return std::move(recorder).finish(log);
}

}  // namespace ptxng::explain
