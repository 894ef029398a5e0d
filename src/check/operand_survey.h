// The distances that ptxas leaves from each result of each instruction to each operand of each other one. The tables
// in src/target know only classes of these, so this shows whether an instruction or operand is in the wrong class.
#pragma once

#include <llvm/ADT/DenseMap.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

#include "cubin/reader.h"
#include "mercury/modifiers.h"
#include "target/timing.h"

namespace ptxng::check {

/// One operand of one mnemonic.
struct OperandPlace {
  mercury::Mnemonic mnemonic{};
  mercury::Mod shape{};  ///< Of a matrix product, whose time depends on it.
  bool sparse = false;
  bool wideElements = false;
  uint8_t operand = 0;
  target::Port port{};
};

struct Shortest {
  uint32_t cycles = ~0U;
  uint64_t times = 0;  ///< At this distance.
  std::string example;
};

struct OperandPair {
  OperandPlace producer;
  OperandPlace consumer;
  target::RegisterFile file{};
  Shortest straight;
  Shortest acrossJump;
  /// Where the consumer follows at once, after a stall for which we know no reason.
  Shortest unexplained;

  uint32_t shortest() const { return std::min(straight.cycles, acrossJump.cycles); }
  std::string name() const;
};

class OperandSurvey {
 public:
  void add(const cubin::File& file);
  const std::vector<OperandPair>& pairs() const { return pairs_; }

 private:
  llvm::DenseMap<std::tuple<uint64_t, uint64_t, uint8_t>, size_t> places_;
  std::vector<OperandPair> pairs_;
};

}  // namespace ptxng::check
