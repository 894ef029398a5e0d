// What the suite found, as text and as JSON.
#pragma once

#include <llvm/Support/JSON.h>

#include <string>
#include <vector>

#include "verdict.h"

namespace ptxng::gpu {

/// One launch of one of our cubins.
struct Subject {
  std::string group;
  std::string module;
  std::string kernel;
  std::string setting;
};

struct Check {
  Subject subject;
  Ruling ruling;
};

struct Measurement {
  Subject subject;
  Ruling ruling;  ///< `Same` if both were timed.
  double ours = 0;
  double reference = 0;
};

struct Report {
  std::string origin;
  std::string device;
  bool hardware = false;
  std::string trouble;  ///< Why the run ended early.
  std::vector<Check> checks;
  std::vector<Measurement> timings;

  /// 0 only if hardware ran everything and nothing was found; 1 for a finding on hardware; else 2.
  int status() const;
  std::string text() const;
  llvm::json::Value json() const;
};

}  // namespace ptxng::gpu
