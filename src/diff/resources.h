// What a kernel costs, and how much more a check lets it cost.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "cubin/reader.h"

namespace ptxng::diff {

enum Metric : uint8_t { kRegisters, kSpillStores, kSpillLoads, kStack, kShared, kBarriers, kOccupancy, kInstructions };

struct MetricNames {
  std::string_view key;  ///< In a threshold and in JSON.
  std::string_view label;
};
inline constexpr auto kMetrics = std::to_array<MetricNames>({{"registers", "registers"},
                                                             {"spill_stores", "spill stores"},
                                                             {"spill_loads", "spill loads"},
                                                             {"stack", "stack bytes"},
                                                             {"shared", "shared bytes"},
                                                             {"barriers", "barriers"},
                                                             {"occupancy", "warps per SM"},
                                                             {"instructions", "instructions"}});

struct Resources {
  std::array<int64_t, kMetrics.size()> values{};
  uint32_t blockSize = 0;  ///< What the occupancy holds for. 0 for a device function or an unknown architecture.
  uint32_t mostWarps = 0;  ///< Of one SM.
};

/// `blockSize` stands in where the kernel has no launch bounds.
Resources measure(const cubin::File& file, const cubin::Kernel& kernel, uint32_t blockSize);

/// Negative for an improvement.
constexpr int64_t worsening(size_t metric, int64_t before, int64_t after) {
  return metric == kOccupancy ? before - after : after - before;
}

class Thresholds {
 public:
  /// Takes `NAME=N` or `NAME=N%`, which replaces an earlier one. Throws std::invalid_argument.
  void add(std::string_view text);
  bool empty() const;
  bool allows(size_t metric, int64_t before, int64_t after) const;
  /// As it was given, such as `5%`.
  std::string spelling(size_t metric) const;

 private:
  struct Allowance {
    double amount = 0;
    bool percent = false;
  };

  std::array<std::optional<Allowance>, kMetrics.size()> allowances_;
};

}  // namespace ptxng::diff
