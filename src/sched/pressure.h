// How many registers of each file a block needs, in its present order.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "analysis/liveness.h"
#include "ori/function.h"

namespace ptxng::sched {

/// A count for each register file.
struct Pressure {
  std::array<int32_t, ori::kRegFileCount> counts{};

  int32_t& operator[](ori::RegFile file) { return counts[static_cast<size_t>(file)]; }
  int32_t operator[](ori::RegFile file) const { return counts[static_cast<size_t>(file)]; }
  void raiseTo(const Pressure& other) {
    for (size_t file = 0; file < counts.size(); ++file) counts[file] = std::max(counts[file], other.counts[file]);
  }
};

/// The set of live values, moved backward through one block at a time.
class LiveValues {
 public:
  explicit LiveValues(const ori::Function& fn)
      : fn_(fn), liveness_(analysis::takeLiveness(fn)), stamps_(fn.values.size()) {
    fn.keptLiveness = liveness_;
  }

  void startAtEnd(ori::BlockId block) {
    const uint32_t stamp = ++stamp_;
    pressure_ = {};
    for (const ori::ValueId value : liveness_->liveOut(block)) {
      stamps_[value] = stamp;
      ++pressure_[fn_.values[value].file];
    }
  }

  void stepBackOver(const ori::Instr& instr) {
    const uint32_t stamp = stamp_;
    const std::span<const ori::Operand> inputs = instr.inputs();
    for (const ori::Operand slot : instr.defs()) {
      if (slot.isValue()) pressure_[slot.file] -= std::exchange(stamps_[slot.value()], 0) == stamp ? 1 : 0;
    }
    for (const ori::Operand slot : inputs) {
      if (slot.isValue()) pressure_[slot.file] += std::exchange(stamps_[slot.value()], stamp) != stamp ? 1 : 0;
    }
  }

  bool contains(const ori::Operand& slot) const { return slot.isValue() && stamps_[slot.value()] == stamp_; }
  const analysis::Liveness& liveness() const { return *liveness_; }
  const Pressure& pressure() const { return pressure_; }

  Pressure peakOf(ori::BlockId block) {
    startAtEnd(block);
    Pressure peak = pressure_;
    const std::vector<ori::Instr*>& instrs = fn_.blocks[block].instrs;
    for (size_t index = instrs.size(); index-- > 0 && !instrs[index]->isPhi();) {
      stepBackOver(*instrs[index]);
      peak.raiseTo(pressure_);
    }
    return peak;
  }

 private:
  const ori::Function& fn_;
  std::shared_ptr<const analysis::Liveness> liveness_;
  IdMap<ori::ValueId, uint32_t> stamps_;
  uint32_t stamp_ = 0;
  Pressure pressure_;
};

class DependenceGraph;

/// Reorders `region` so that values are defined close to their readers, and moves `live` from its end to its start.
/// With `predicatesFirst`, general registers are spent to shorten the lives of predicates.
void sinkDefinitions(const DependenceGraph& graph, std::span<ori::Instr*> region, LiveValues& live,
                     bool predicatesFirst);

}  // namespace ptxng::sched
