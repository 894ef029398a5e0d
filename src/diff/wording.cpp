#include "diff/wording.h"

#include <fmt/format.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Demangle/Demangle.h>
#include <llvm/Support/JSON.h>
#include <llvm/Support/xxhash.h>

#include <algorithm>
#include <array>

#include "diff/alignment.h"

namespace ptxng::diff {
namespace {

/// Words, and each character between them.
std::vector<std::string_view> tokensOf(std::string_view text) {
  const auto inWord = [](char c) { return llvm::isAlnum(c) || c == '_' || !llvm::isASCII(c); };
  std::vector<std::string_view> tokens;
  while (!text.empty()) {
    const size_t length = std::max<size_t>(1, std::ranges::find_if_not(text, inWord) - text.begin());
    tokens.push_back(text.substr(0, length));
    text.remove_prefix(length);
  }
  return tokens;
}

std::vector<Keys> keysOfTokens(const std::vector<std::string_view>& tokens) {
  std::vector<Keys> keys;
  keys.reserve(tokens.size());
  for (const std::string_view token : tokens) {
    const uint64_t hash = llvm::xxh3_64bits(token);
    keys.push_back({hash, hash, static_cast<uint32_t>(hash)});
  }
  return keys;
}

std::string counted(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace

std::string_view spelling(Verdict verdict) {
  return std::to_array<std::string_view>(
      {"same", "tolerated", "differs", "added", "removed", "trouble"})[static_cast<size_t>(verdict)];
}

std::string_view spelling(Change change) {
  return std::to_array<std::string_view>({"equal", "control", "renamed", "changed", "removed", "added"})[change];
}

std::string printable(std::string_view text) {
  const std::string valid = llvm::json::isUTF8(text) ? std::string(text) : llvm::json::fixUTF8(text);
  std::string result;
  for (size_t at = 0; at < valid.size(); ++at) {
    const auto byte = static_cast<uint8_t>(valid[at]);
    const bool upperControl = byte == 0xc2 && static_cast<uint8_t>(valid[at + 1]) < 0xa0;
    if (upperControl || byte < 0x20 || byte == 0x7f) {
      result += fmt::format("\\x{:02x}", static_cast<uint8_t>(valid[upperControl ? ++at : at]));
    } else {
      result += valid[at];
    }
  }
  return result;
}

std::string displayName(std::string_view symbol) {
  // The demangler recurses as deeply as a name nests.
  constexpr size_t kLongestDemangled = 8192;
  return printable(symbol.starts_with("_Z") && symbol.size() <= kLongestDemangled ? llvm::demangle(symbol)
                                                                                  : std::string(symbol));
}

std::string describeDelta(int64_t before, int64_t after) {
  if (before == 0) return fmt::format("{:+}", after);
  return fmt::format("{:+} ({:+.1f}%)", after - before,
                     100.0 * static_cast<double>(after - before) / static_cast<double>(before));
}

std::string describeOccupancy(const Resources& resources) {
  if (resources.mostWarps == 0) return {};
  return fmt::format("{}% occupancy at {} threads", 100 * resources.values[kOccupancy] / resources.mostWarps,
                     resources.blockSize);
}

std::string describeCounts(const CodeDiff& code) {
  std::vector<std::string> parts;
  for (const Change change : {kChanged, kAdded, kRemoved, kRenamed, kControl, kEqual}) {
    const std::string_view words = change == kRenamed   ? "with renamed registers"
                                   : change == kControl ? "with other control fields"
                                                        : spelling(change);
    if (code.counts[change] != 0) parts.push_back(fmt::format("{} {}", code.counts[change], words));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string describeOutcome(const Comparison& comparison, const Options& options) {
  const auto tally = [](const std::vector<Verdict>& verdicts, std::string_view noun) {
    std::vector<std::string> parts;
    using enum Verdict;
    for (const auto& [verdict, words] : {std::pair(Differs, "different"),
                                         {Added, "added"},
                                         {Removed, "removed"},
                                         {Trouble, "unreadable"},
                                         {Tolerated, "changed within the thresholds"},
                                         {Same, "the same"}}) {
      if (const auto count = std::ranges::count(verdicts, verdict)) parts.push_back(fmt::format("{} {}", count, words));
    }
    return fmt::format("{}{}{}.", counted(verdicts.size(), noun), parts.empty() ? "" : ": ", fmt::join(parts, ", "));
  };
  std::vector<Verdict> files;
  std::vector<Verdict> kernels;
  bool functions = false;
  bool moduleDiffers = false;
  for (const FileDiff& file : comparison.files) {
    files.push_back(file.verdict);
    moduleDiffers |= !file.differences.empty() || !file.inconsistencies.empty();
    for (const KernelDiff& kernel : file.kernels) {
      kernels.push_back(kernel.verdict);
      functions |= !kernel.isEntry;
    }
  }
  const bool ofFolders = !comparison.files.front().name.empty();
  return fmt::format("{}{}{}{}", options.abi ? "ABI of " : "", ofFolders ? tally(files, "cubin") + " " : "",
                     tally(kernels, functions ? "function" : "kernel"),
                     !ofFolders && moduleDiffers ? " The modules differ." : "");
}

std::vector<Piece> markChanges(std::string_view text, std::string_view other) {
  const std::vector<std::string_view> own = tokensOf(text);
  const std::vector<std::string_view> theirs = tokensOf(other);
  std::vector<bool> differs(own.size());
  if (own.size() == theirs.size()) {
    for (size_t at = 0; at < own.size(); ++at) differs[at] = own[at] != theirs[at];
  } else {
    for (const Pairing& pairing : align(keysOfTokens(own), keysOfTokens(theirs))) {
      if (pairing.after == kUnpaired) differs[pairing.before] = true;
    }
  }
  std::vector<Piece> pieces;
  for (size_t at = 0; at < own.size(); ++at) {
    const bool changed = differs[at];
    if (pieces.empty() || pieces.back().changed != changed) pieces.push_back({own[at].substr(0, 0), changed});
    pieces.back().text = {pieces.back().text.data(), pieces.back().text.size() + own[at].size()};
  }
  return pieces;
}

}  // namespace ptxng::diff
