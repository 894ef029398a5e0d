// Restates a container as facts that name sections and symbols, so that no index or file offset is compared.
#pragma once

#include <llvm/ADT/StringMap.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "cubin/reader.h"

namespace ptxng::diff {

/// How a fact depends on others, which decides when it is worth reporting.
enum class Tie : uint8_t {
  None,       ///< Part of the interface.
  Echo,       ///< Part of the interface too, but a figure or another fact nearly always tells the same.
  Content,    ///< Part of the code, such as its constants.
  Positions,  ///< Follows from which instructions stand where.
  Bits,       ///< Follows from their registers and control fields too.
};

struct Fact {
  std::string what;
  std::string value;
  Tie tie = Tie::None;
  cubin::Bytes bytes;  ///< Compared besides the value.
};

inline constexpr std::string_view kBarrierFact = "barriers";

/// By the name of the function that they belong to; the empty name has those of the module.
using Facts = llvm::StringMap<std::vector<Fact>>;

Facts listFacts(const cubin::File& file, bool withDebugSections);

/// The tool, its release and its options; empty if the file does not say.
std::string producerOf(const cubin::File& file);

/// Each compiler numbers the variables that bodies declare in its own way.
std::string_view withoutNumber(std::string_view symbol);
std::string describeRelocation(cubin::RelocationType type, const cubin::Symbol& symbol, int64_t addend);
/// The name of a symbol whose index may be out of range.
std::string_view symbolName(const cubin::File& file, uint32_t index);

// The parts of `listFacts`.
void addRecordFacts(const cubin::File& file, const cubin::Section& section, std::string_view owner, Facts& facts);
void addCallFacts(const cubin::File& file, Facts& facts);

/// One entry of `.nv.callgraph`: a symbol, and either another or the offset of a prototype.
struct CallGraphEntry {
  enum List : int32_t { kCalls = -1, kAddressTaken = -2, kCallsIndirectly = -3, kTakesAddress = -4 };

  int32_t list = 0;
  uint32_t first = 0;
  uint32_t second = 0;
};
std::vector<CallGraphEntry> readPairs(const cubin::File& file, std::string_view sectionName);

}  // namespace ptxng::diff
