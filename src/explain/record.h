// What happened to one function in the back end, in terms of `Instr::line`. Taking the record changes nothing.
#pragma once

#include <cstdint>
#include <vector>

#include "ori/function.h"
#include "regalloc/spill_log.h"

namespace ptxng::explain {

/// The stack pointer, and those that a kernel declares without naming them.
inline constexpr uint32_t kUnusableRegisters = 1 + target::kReservedRegisters;

/// One instruction, in the order that the allocator saw.
struct Point {
  uint32_t line = 0;
  uint32_t live = 0;  ///< Values in general registers, before any spilling.
  uint32_t room = 0;  ///< How many of those the limit leaves room for.
  uint32_t loopDepth = 0;
};

/// The instruction that computes a value. For a phi or a copy, that of one of its sources.
struct Origin {
  uint32_t line = 0;
  uint8_t slot = 0;
  uint8_t slotCount = 0;
};

struct Holder {
  Origin origin;
  uint32_t lastRead = 0;
};

enum class Refuge : uint8_t { Stack, GeneralRegister, Recomputed };

struct SpilledValue {
  Origin origin;
  Refuge refuge = Refuge::Stack;
  uint32_t evictedAt = 0;  ///< A line, as is the next. Each is the first of its kind.
  uint32_t reloadedAt = 0;
  uint32_t reloads = 0;
};

struct Record {
  std::vector<Point> points;
  size_t highest = 0;           ///< The first point with the most live values.
  size_t peak = 0;              ///< The same, unless `setmaxnreg` leaves another further above its room.
  std::vector<Holder> holders;  ///< The values that are live there.
  std::vector<SpilledValue> spills;
  uint32_t variableBytes = 0;  ///< The frame before spilling.
  uint32_t spillStoreBytes = 0;
  uint32_t spillLoadBytes = 0;
  uint32_t loopSpillBytes = 0;  ///< The part of those two that is inside loops.
  uint32_t products = 0;
  std::vector<ori::AddedWait> addedWaits;
  ori::Resources resources;

  /// Call once the function is encoded.
  void finish(const ori::Function& fn);
};

/// Allocates the registers of `fn`, as the phase would.
Record allocateAndRecord(ori::Function& fn);

}  // namespace ptxng::explain
