// Compares two cubins, kernel by kernel. The result holds all that a report needs, and no view into the files.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cubin/reader.h"
#include "diff/resources.h"

namespace ptxng::diff {

struct Options {
  bool abi = false;  ///< Compare only what a loader or a linker reads, and check the rest for consistency.
  bool ignoreRegisters = false;
  bool ignoreControl = false;
  bool ignoreDebug = false;
  bool withHunks = true;
  uint32_t context = 3;  ///< The equal instructions around each changed one.
  uint32_t blockSize = 256;
  Thresholds thresholds;
};

enum class Verdict : uint8_t { Same, Tolerated, Differs, Added, Removed, Trouble };

/// Something that the two containers say differently. A side that does not have it has no text.
struct Difference {
  std::string what;
  std::optional<std::string> before;
  std::optional<std::string> after;
  bool ofInterface = true;  ///< If not, it follows from the code.
};

/// Something that one container says, and that its own code or layout contradicts.
struct Inconsistency {
  bool after = false;
  std::string text;
};

/// In order of weight: a row is labelled with the weightiest of its differences.
enum Change : uint8_t { kEqual, kControl, kRenamed, kChanged, kRemoved, kAdded };
inline constexpr size_t kChangeCount = 6;

struct Line {
  uint32_t address = 0;
  std::string control;
  std::string text;
};

struct Row {
  Change change = kEqual;
  std::optional<Line> before;
  std::optional<Line> after;
};

struct Hunk {
  uint32_t skipped = 0;  ///< The equal rows since the previous hunk.
  std::string function;  ///< The callee in the kernel's code in which it starts, if any.
  std::vector<Row> rows;
};

struct CodeDiff {
  std::array<uint32_t, kChangeCount> counts{};
  std::vector<Hunk> hunks;

  bool differs() const {
    return counts[kControl] + counts[kRenamed] + counts[kChanged] + counts[kRemoved] + counts[kAdded] != 0;
  }
};

struct ContainerDiff {
  Verdict verdict = Verdict::Same;
  std::vector<Difference> differences;
  std::vector<Inconsistency> inconsistencies;
};

struct KernelDiff : ContainerDiff {
  std::string name;
  bool isEntry = true;
  std::optional<Resources> before;
  std::optional<Resources> after;
  std::array<bool, kMetrics.size()> exceeded{};
  CodeDiff code;
};

struct Side {
  std::string path;  ///< Empty if this side has no such file.
  std::string architecture;
  std::string producer;  ///< The tool, its release and its options, from the cubin's note.
};

/// Its own differences are those that belong to no kernel. Its verdict covers the kernels too.
struct FileDiff : ContainerDiff {
  std::string name;  ///< Relative to the two folders; empty if two files were given.
  Side before;
  Side after;
  std::string trouble;
  std::vector<KernelDiff> kernels;  ///< By name.
};

FileDiff compareCubins(const cubin::File& before, const cubin::File& after, const Options& options);

class Listing;
CodeDiff compareCode(const Listing& before, const Listing& after, const cubin::Kernel& kernel, const Options& options);

}  // namespace ptxng::diff
