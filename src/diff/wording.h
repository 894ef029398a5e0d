// The phrases that the text and the page share.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "diff/files.h"

namespace ptxng::diff {

std::string_view spelling(Verdict verdict);
std::string_view spelling(Change change);

/// Valid UTF-8, with control characters spelled out, so that no name can steer a terminal.
std::string printable(std::string_view text);
/// Demangled and printable.
std::string displayName(std::string_view symbol);

/// Such as `+8 (+25%)`.
std::string describeDelta(int64_t before, int64_t after);
/// Such as `50% occupancy at 256 threads`; empty if it is not known.
std::string describeOccupancy(const Resources& resources);
/// Such as `3 changed, 1 added, 120 equal`.
std::string describeCounts(const CodeDiff& code);
/// Such as `2 of 9 kernels differ`.
std::string describeOutcome(const Comparison& comparison, const Options& options);

struct Piece {
  std::string_view text;
  bool changed = false;
};
/// Cuts `text` into pieces, and marks the operands and modifiers that `other` lacks.
std::vector<Piece> markChanges(std::string_view text, std::string_view other);

}  // namespace ptxng::diff
