// How many registers of each file a block needs, in its present order.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <memory>
#include <utility>

#include "analysis/liveness.h"

namespace ptxng::analysis {

/// A count for each file that values can be in. The four are worked on at once, in a vector register.
class Pressure {
 public:
  Pressure() = default;
  /// One register of `file` if `counts`, and otherwise none.
  static Pressure one(ori::RegFile file, bool counts = true) {
    static constexpr std::array<Lanes, ori::kRegFileCount> kRows = {Lanes{1, 0, 0, 0}, Lanes{0, 1, 0, 0},
                                                                    Lanes{0, 0, 1, 0}, Lanes{0, 0, 0, 1}, Lanes{}};
    return Pressure(kRows[ori::pick(counts, static_cast<size_t>(file), kRows.size() - 1)]);
  }
  static Pressure all(int32_t count) { return Pressure(Lanes{count, count, count, count}); }

  int32_t operator[](ori::RegFile file) const { return lanes_[static_cast<size_t>(file)]; }
  void set(ori::RegFile file, int32_t count) { lanes_[static_cast<size_t>(file)] = count; }
  void operator+=(Pressure other) { lanes_ += other.lanes_; }
  void operator-=(Pressure other) { lanes_ -= other.lanes_; }
  void raiseTo(Pressure other) { lanes_ = lanes_ > other.lanes_ ? lanes_ : other.lanes_; }
  /// Whether any count is above that of `limit`.
  bool exceeds(Pressure limit) const {
    const auto halves = std::bit_cast<std::array<uint64_t, 2>>(lanes_ > limit.lanes_);
    return (halves[0] | halves[1]) != 0;
  }
  /// The counts of `chosen` where ours are positive, and elsewhere those of `others`.
  Pressure choose(Pressure chosen, Pressure others) const {
    return Pressure(lanes_ > 0 ? chosen.lanes_ : others.lanes_);
  }
  Pressure operator/(int32_t divisor) const { return Pressure(lanes_ / divisor); }

 private:
  using Lanes = int32_t __attribute__((vector_size(16)));
  explicit Pressure(Lanes lanes) : lanes_(lanes) {}

  Lanes lanes_{};
};

/// The set of live values, moved backward through one block at a time.
class LiveValues {
 public:
  /// Shares `fn.keptLiveness`.
  explicit LiveValues(const ori::Function& fn) : LiveValues(fn, takeLiveness(fn)) { fn.keptLiveness = liveness_; }
  LiveValues(const ori::Function& fn, std::shared_ptr<const Liveness> liveness)
      : fn_(fn), liveness_(std::move(liveness)), stamps_(fn.values.size()) {}

  void startAtEnd(ori::BlockId block) {
    const uint32_t stamp = stamps_.spare() = ++stamp_;
    Pressure pressure;
    for (const ori::ValueId value : liveness_->liveOut(block)) {
      stamps_[value] = stamp;
      pressure += Pressure::one(fn_.values[value].file);
    }
    pressure_ = pressure;
  }

  /// Tells `visit` of each input, and of whether it was live after that slot.
  template <typename Visit>
  void stepBackOver(const ori::Instr& instr, Visit visit) {
    const uint32_t stamp = stamp_;
    Pressure pressure = pressure_;
    for (const ori::Operand slot : instr.defs()) {
      if (slot.isValue()) pressure -= Pressure::one(slot.file, std::exchange(stamps_[slot.value()], 0) == stamp);
    }
    forEachInput(instr, [&](const ori::Operand slot) {
      const bool wasLive = std::exchange(stamps_[slot], stamp) == stamp;
      pressure += Pressure::one(slot.file, !wasLive);
      visit(slot, wasLive);
    });
    pressure_ = pressure;
  }
  void stepBackOver(const ori::Instr& instr) {
    stepBackOver(instr, [](const ori::Operand&, bool) {});
  }

  bool contains(const ori::Operand& slot) const { return slot.isValue() && stamps_[slot.value()] == stamp_; }
  const Liveness& liveness() const { return *liveness_; }
  Pressure pressure() const { return pressure_; }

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
  std::shared_ptr<const Liveness> liveness_;
  ori::SlotMap<uint32_t> stamps_;
  uint32_t stamp_ = 0;
  Pressure pressure_;
};

}  // namespace ptxng::analysis
