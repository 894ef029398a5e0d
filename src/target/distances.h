// The two tables of distances of each family.
#pragma once

#include "target/timing.h"

namespace ptxng::target {

struct DistanceTables {
  Distances kept;
  Distances required;
};

extern const DistanceTables kSm75Distances, kSm80Distances, kSm86Distances, kSm89Distances, kSm90Distances;
extern const DistanceTables kSm100Distances, kSm103Distances, kSm110Distances, kSm120Distances;

}  // namespace ptxng::target
