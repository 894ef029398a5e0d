// From a memory operand to the bytes that each lane reaches.
#pragma once

#include "sim/step.h"

namespace ptxng::sim {

enum class Space : uint8_t { Generic, Global, Shared, Local };

class Access {
 public:
  /// For the instruction's first source. Throws `Stop` if its descriptor is wrong.
  Access(const Step& step, Space space);

  /// Where a lane's address points; never `Generic`.
  Space spaceOf(uint32_t lane) const;
  /// Throws `Stop` if the access is misaligned or out of bounds.
  uint8_t* locate(uint32_t lane, uint32_t size, bool write) const;

 private:
  const Step& step_;
  Space space_;
  WideLanes addresses_;
};

}  // namespace ptxng::sim
