// A warp's unfinished warpgroup products, and the registers that it owns.
#pragma once

#include <vector>

#include "cubin/reader.h"
#include "sim/op.h"

namespace ptxng::sim {

struct Warp;

struct Product {
  const Op* op = nullptr;
  std::array<uint64_t, 2> descriptors{};  ///< Of A and B.
  bool addsSums = false;
  uint64_t group = 0;
  bool computed = false;
};

/// Reads the product's registers and shared memory as they are now, and writes the warp's 16 rows of its sums.
void computeProduct(Warp& warp, const Product& product);

class WarpgroupState {
 public:
  /// Throws `Stop` if `op` touches a register of an unfinished product, or one that the warp does not own.
  void check(const Op& op) const {
    if (watching_ && ((op.touched & barred_).any() || (op.writes & held_).any())) checkEach(op);
  }

  void issue(const Product& product);
  uint64_t groupCount() const { return groupCount_; }
  /// Computes the products of the first `count` groups. Their registers stay barred.
  void compute(Warp& warp, uint64_t count);
  /// Frees the registers of those groups.
  void retire(uint64_t count);
  bool idle() const { return unfinished_.empty(); }

  /// With the reserved ones. 0 in a kernel that never changes it.
  uint32_t owned() const { return owned_; }
  void own(uint32_t count);

 private:
  void checkEach(const Op& op) const;
  void updateRegisters();

  std::vector<Product> unfinished_;  ///< Oldest first.
  uint64_t groupCount_ = 0;
  uint32_t owned_ = 0;
  bool watching_ = false;
  RegisterSet barred_;  ///< Sums, and registers that it does not own.
  RegisterSet held_;    ///< All that the products read.
};

/// The most registers that a warp of this kernel can ever own.
uint32_t mostRegisters(const cubin::Kernel& kernel);

}  // namespace ptxng::sim
