// Where each PTX register is at each address of the finished code.
#pragma once

#include <vector>

#include "debug/function_info.h"

namespace ptxng::debug {

/// An instruction or a mark, and the addresses that it takes with the NOPs before it.
struct PlacedInstr {
  const ori::Instr* instr = nullptr;
  uint32_t begin = 0;
  uint32_t end = 0;
};
using PlacedBlocks = std::vector<std::vector<PlacedInstr>>;

/// A mark says where a register is. Copies, spills and reloads spread that fact, a write to the place ends it, and a
/// join keeps what all ways agree on. So a range is true whatever the allocator did. At most one covers an address.
std::vector<RegisterRange> mapRegisters(const ptx::Body& body, const ori::Function& fn, const PlacedBlocks& blocks);

}  // namespace ptxng::debug
