#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "ori/instr.h"

namespace ptxng::ori {

/// All ones if `condition` holds, and otherwise zero.
constexpr uint32_t maskIf(bool condition) { return 0 - static_cast<uint32_t>(condition); }

/// `condition ? first : second`, which Clang keeps from becoming a branch.
template <typename T>
constexpr T pick(bool condition, T first, T second) {
#ifdef __clang__
  return __builtin_unpredictable(condition) ? first : second;
#else
  return condition ? first : second;
#endif
}

/// One `T` for each value, and a spare one for all the slots that name no value. Whether a slot names one is hard to
/// predict, so a walk that need not ask is faster.
template <typename T>
class SlotMap {
 public:
  SlotMap() : SlotMap(0) {}
  explicit SlotMap(size_t valueCount, const T& initial = T()) : rows_(valueCount + 1, initial) {}

  T& operator[](ValueId value) { return rows_[size_t{value.index()} + 1]; }
  const T& operator[](ValueId value) const { return rows_[size_t{value.index()} + 1]; }
  T& operator[](const Operand& slot) { return rows_.data()[1 + indexOf(slot)]; }
  const T& operator[](const Operand& slot) const { return rows_.data()[1 + indexOf(slot)]; }
  T& spare() { return rows_[0]; }
  /// A value that is newer than the table gets the spare too.
  const T& lookUp(const Operand& slot) const {
    return rows_.data()[1 + pick<ptrdiff_t>(slot.bits < size(), indexOf(slot), -1)];
  }

  bool contains(ValueId value) const { return value.index() < size(); }
  size_t size() const { return rows_.size() - 1; }
  void resize(size_t valueCount, const T& initial = T()) { rows_.resize(valueCount + 1, initial); }

 private:
  static ptrdiff_t indexOf(const Operand& slot) { return pick<ptrdiff_t>(slot.isValue(), slot.bits, -1); }

  std::vector<T> rows_;
};

/// Calls `visit` with each source and tied source, and with the guard if that is a value.
template <typename Visit>
[[gnu::always_inline]] inline void forEachInput(const Instr& instr, Visit visit) {
  Operand* slot = instr.slots + instr.defCount;
  Operand* const guard = slot + instr.useCount + instr.tiedCount;
  for (; slot != guard; ++slot) visit(*slot);
  if (guard->isValue()) visit(*guard);
}

/// Sets the rows of what `instr` defines. That may change the spare.
template <typename T>
void setResults(SlotMap<T>& map, const Instr& instr, T content) {
  const size_t count = instr.defCount;
  if (count == 0) return;
  map[instr.def(0)] = content;
  for (size_t slot = 1; slot < count; ++slot) map[instr.def(slot)] = content;
}

}  // namespace ptxng::ori
