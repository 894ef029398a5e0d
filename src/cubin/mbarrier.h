// The record that a cubin keeps of each instruction that uses an mbarrier.
#pragma once

#include <cstdint>

namespace ptxng::cubin {

enum class MbarrierUse : uint8_t {
  Initialize,
  Arrive,
  ArriveIncomplete,
  Drop,
  DropIncomplete,
  Test,
  TestParity,
  CopyArrive,
  Invalidate,
  Try,
  TryParity,
  Expect,
  Complete,
  Unlisted = 0xff,  ///< ptxas has no record for these.
};

/// The object is at `reg + uniformReg + offset`.
struct MbarrierAccess {
  uint32_t address = 0;
  uint32_t reg = 0;
  int32_t offset = 0;
  MbarrierUse use{};
  uint8_t uniformReg = 0;
  uint8_t stateReg = 0;  ///< The result and the count of an arrival.
  uint8_t countReg = 0;
  bool repeats = false;  ///< An initialisation in a loop, so that the number of objects is unknown.
};

}  // namespace ptxng::cubin
