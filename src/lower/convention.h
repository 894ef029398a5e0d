// Where the ABI puts the arguments and results of a call.
#pragma once

#include <span>
#include <vector>

#include "ptx/body.h"

namespace ptxng::lower {

inline constexpr uint64_t kMaxFrameBytes = 512 * 1024;

struct Signature {
  std::span<const ptx::Variable> results;
  std::span<const ptx::Variable> parameters;
  bool noReturn = false;
};

struct Convention {
  struct Place {
    bool onStack = false;
    uint32_t start = 0;  ///< A register's number, or an offset from the caller's stack pointer.
  };

  explicit Convention(const Signature& signature);

  std::vector<Place> parameters;
  uint32_t resultWords = 0;
  uint32_t resultAlignment = 4;
  bool resultInMemory = false;  ///< The caller passes its local address in R4.
  uint32_t stackBytes = 0;      ///< Up to the start of an unsized parameter.
  uint32_t stackAlignment = 4;
};

constexpr uint32_t wordsOf(uint64_t bytes) { return static_cast<uint32_t>((bytes + 3) / 4); }
inline uint32_t wordsOf(const ptx::Variable& formal) {
  return formal.type == ptx::Type::Pred ? 1 : wordsOf(formal.size);
}

ptx::FunctionId resolveAlias(const ptx::Module& module, ptx::FunctionId function);
Signature signatureOf(const ptx::Function& function);
/// Of what a `call` in the body of `caller` calls.
Signature signatureOf(const ptx::Module& module, ptx::FunctionId caller, const ptx::Body& body, const ptx::Instr& call);
/// Whether the CUDA driver supplies it to a whole program.
bool isRuntimeService(const ptx::Function& function);

}  // namespace ptxng::lower
