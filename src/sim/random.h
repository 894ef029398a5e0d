// Seeded values that are the same on every host.
#pragma once

#include <cstdint>

namespace ptxng::sim {

/// SplitMix64's finaliser.
constexpr uint64_t scramble(uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

class Random {
 public:
  explicit Random(uint64_t seed) : state_(scramble(seed)) {}

  uint64_t next() { return scramble(state_ += 0x9e3779b97f4a7c15); }
  uint32_t below(uint64_t limit) { return static_cast<uint32_t>((next() >> 32) * limit >> 32); }

 private:
  uint64_t state_;
};

}  // namespace ptxng::sim
