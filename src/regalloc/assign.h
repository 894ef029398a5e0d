// Chooses a register for each web.
#pragma once

#include <vector>

#include "regalloc/occupancy.h"
#include "regalloc/webs.h"

namespace ptxng::regalloc {

/// The registers of one file's webs.
struct FileAssignment {
  std::vector<uint32_t> registers;  ///< By the number of a web that leads others.
  Occupancy occupancy;
  uint32_t count = 0;  ///< One more than the highest register taken. It may be more than the file has.
};

using Assignment = PerFile<FileAssignment>;

/// The registers among the first 64 that no web may have.
constexpr uint64_t reservedRegisters(ori::RegFile file) {
  if (file == ori::RegFile::Gpr) return uint64_t{1} << target::kStackPointer;
  return file == ori::RegFile::UGpr ? uint64_t{3} << ori::kDescriptorRegister : 0;
}

/// How many registers of `file` the function may name, reserved ones included.
uint32_t registersAvailable(const ori::Function& fn, ori::RegFile file);

/// Packs the webs of every file. A file's `count` exceeds what is available only if no order that it tries fits.
Assignment assignRegisters(const ori::Function& fn, const Webs& webs);

}  // namespace ptxng::regalloc
