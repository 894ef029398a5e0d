// One of ptxas's cubins, in which a test can plant a fault.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "mercury/instruction.h"
#include "sim/emulator.h"

namespace ptxng::test {

/// A module with the kernel `k(.param .u64 data, .param .u32 count)`. Before `body`, `tid` holds the thread's index,
/// `n` the count, `base` the buffer and `own` the address of the thread's word; `a` to `c`, `w` and `p` are free.
std::string specimenPtx(std::string_view body);

class Specimen {
 public:
  explicit Specimen(std::string_view body, const std::string& level = "-O3");

  /// Edits each instruction whose text contains `text`. Throws if there is none.
  Specimen& edit(std::string_view text, const std::function<void(mercury::Instruction&)>& change);
  /// Turns them into NOPs that keep their waits.
  Specimen& remove(std::string_view text);
  Specimen& declareRegisters(int change);

  /// Runs one block on a buffer of 64 zeros.
  sim::Outcome run(uint32_t threads = 32, uint32_t count = 0, const sim::RunOptions& options = {}) const;
  std::vector<uint32_t> words(uint32_t threads = 32, uint32_t count = 0, const sim::RunOptions& options = {}) const;
  /// The path of a scratch file with the cubin.
  std::string save(std::string_view name) const;

 private:
  std::string cubin_;
};

/// Reads a special register that only shaders have.
Specimen unmodelledSpecimen();

}  // namespace ptxng::test
