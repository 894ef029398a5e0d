// Launches for a kernel of which only the machine code is known.
#pragma once

#include <string>
#include <vector>

#include "sim/argument_roles.h"
#include "sim/emulator.h"
#include "sim/random.h"

namespace ptxng::sim {

/// Only one block of its grid runs, or one cluster: its index still matters, and it cannot race with another.
struct MadeUpLaunch {
  Dim3 block;
  Dim3 clusters;
  uint32_t runningCluster = 0;
  EndlessMemory memory = EndlessMemory::Floats;
  std::vector<uint32_t> words;  ///< All the parameters, as they lie in the bank.

  /// Its dynamic shared memory is what an SM of this architecture has left, up to 96 KB.
  Launch launch(const cubin::Kernel& kernel, uint32_t sm = 90) const;
  RunOptions apply(RunOptions options, const cubin::Kernel& kernel) const;
  std::string describe() const;
};

class LaunchMaker {
 public:
  LaunchMaker(const mercury::Isa& isa, const cubin::Kernel& kernel, uint64_t seed);

  /// Later recipes have other counts and memory, mostly cheaper ones, and later shapes are less likely.
  MadeUpLaunch first(uint32_t recipeNumber, uint32_t shape) const;
  /// Changes a few of these words, to values that may turn a comparison with `constant`.
  MadeUpLaunch vary(MadeUpLaunch launch, const WordSet& words, uint32_t constant);
  const ArgumentRoles& roles() const { return roles_; }

 private:
  uint32_t pick(std::initializer_list<uint32_t> values) { return values.begin()[random_.below(values.size())]; }
  void setWord(MadeUpLaunch& launch, size_t word, uint32_t count) const;
  void varyWord(MadeUpLaunch& launch, size_t word, uint32_t constant);
  void varyPointer(MadeUpLaunch& launch, size_t word);
  void varyShape(MadeUpLaunch& launch);

  ArgumentRoles roles_;
  std::vector<Dim3> blocks_;  ///< The likeliest first.
  Random random_;
};

}  // namespace ptxng::sim
