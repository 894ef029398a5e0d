// Guesses, from a kernel's machine code, what each word of its parameters means and which branches it decides.
#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <vector>

#include "cubin/reader.h"
#include "mercury/codec.h"

namespace ptxng::sim {

/// A bit for each of the first words of the parameters, and then one for the shape of the launch.
inline constexpr size_t kShapeWord = 127;
using WordSet = std::bitset<kShapeWord + 1>;

enum class Role : uint8_t {
  Count,
  Stride,  ///< Multiplied, and never compared.
  Flags,   ///< Read in bytes or halves.
  Float,
  Double,        ///< Roles from here on take two words.
  Pointer,       ///< To anything but pointers.
  PointerTable,  ///< To pointers.
  UpperHalf,     ///< Of a wide integer, or of one of the three above.
};

/// A branch or a guard.
struct Decision {
  uint32_t index = 0;   ///< Of the instruction.
  uint32_t target = 0;  ///< The instruction that a branch leads to; else the same.
  WordSet words;
  uint32_t constant = 0;  ///< The last that something was compared with on the way.
};

struct ArgumentRoles {
  std::vector<Role> roles;  ///< By word.
  std::vector<Decision> decisions;
  uint32_t blockDimensions = 1;  ///< The last in which it reads the thread's index.
  bool reachesMemory = false;
};

/// One pass in the order of the code, which ignores the back edges of loops.
ArgumentRoles guessRoles(const mercury::Isa& isa, const cubin::Kernel& kernel);

}  // namespace ptxng::sim
