// From a memory operand to the bytes that each lane reaches.
#pragma once

#include "sim/step.h"

namespace ptxng::sim {

/// `Shared` is the block's own memory, and `Cluster` that of any block of its cluster.
enum class Space : uint8_t { Generic, Global, Shared, Cluster, Local };

class Access {
 public:
  /// For one of the instruction's sources. Throws `Stop` if its descriptor is wrong.
  Access(const Step& step, Space space, size_t source = 0);
  /// For a generic address that no instruction names.
  Access(const Step& step, uint64_t address) : step_(step), space_(Space::Generic) { addresses_.fill(address); }

  uint64_t address(uint32_t lane) const { return addresses_[lane]; }
  /// Where a lane's address points; never `Generic`, and `Cluster` only if that may be another block.
  Space spaceOf(uint32_t lane) const;
  /// Throws `Stop` if the access is misaligned or out of bounds.
  uint8_t* locate(uint32_t lane, uint32_t size, bool write) const;
  /// The short way: the block's shared memory, if each lane's address is a valid offset into it; else null.
  uint8_t* plainShared(uint32_t size) const;

 private:
  uint8_t* find(uint32_t lane, uint32_t size, bool write) const;

  const Step& step_;
  Space space_;
  WideLanes addresses_;
};

}  // namespace ptxng::sim
