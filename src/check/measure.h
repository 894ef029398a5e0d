// Learns from ptxas's code the shortest distance that it leaves between each two ports.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cubin/reader.h"
#include "target/timing.h"

namespace ptxng::check {

struct Measurement {
  target::Hazard hazard{};
  target::RegisterFile file{};
  target::Port first{};
  target::Port second{};
  uint32_t shortest = 0;
  uint64_t timesShortest = 0;
  uint64_t times = 0;
  std::string example;
};

/// One line, with the counts and the example.
std::string describe(const Measurement& measurement);

class Survey {
 public:
  void add(const cubin::File& file);
  /// The pairs that were seen, in the order of the tables.
  std::vector<Measurement> measurements() const;
  /// The same as the source text that src/target includes.
  std::string table() const;

 private:
  std::vector<Measurement> cells_ = std::vector<Measurement>(target::Distances::kRows * target::Distances::kPorts);
};

}  // namespace ptxng::check
