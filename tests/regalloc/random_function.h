#pragma once

#include "ori/function.h"

namespace ptxng::test {

/// A legal function with arbitrary flow, irreducible too, whose phis, runs and guards pick their sources at random.
/// The seed also decides its size and its pressure.
ori::Function randomFunction(uint32_t seed, uint32_t registerLimit);

}  // namespace ptxng::test
