// Learns from ptxas's code the shortest distance that it leaves between each two ports.
#pragma once

#include <llvm/ADT/DenseMap.h>

#include <cstdint>
#include <string>
#include <vector>

#include "cubin/reader.h"

namespace ptxng::check {

struct Measurement {
  std::string pair;  ///< Hazard, register file, first port, second port.
  uint32_t table = 0;
  uint32_t worstCase = 0;  ///< The longest distance that the tables demand after the first port.
  uint32_t shortest = 0;
  uint64_t timesShortest = 0;
  uint64_t times = 0;
  std::string example;

  /// A pair that ptxas never had reason to put close together agrees if it has the worst case.
  bool agrees() const { return table == shortest || (table < shortest && table == worstCase); }
};

std::string describe(const Measurement& measurement);

class Survey {
 public:
  explicit Survey(bool byMnemonic = false) : byMnemonic_(byMnemonic) {}

  void add(const cubin::File& file);
  /// Sorted by pair.
  std::vector<Measurement> measurements() const;

 private:
  bool byMnemonic_;
  llvm::DenseMap<uint64_t, Measurement> rows_;
};

}  // namespace ptxng::check
