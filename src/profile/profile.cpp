#include "profile/profile.h"

#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <utility>

#include "support/statements.h"

namespace ptxng::profile {
namespace {

constexpr uint32_t kVersion = 1;

template <typename Kernels>
auto placeOf(Kernels& kernels, std::string_view name) {
  return std::ranges::lower_bound(kernels, name, {},
                                  [](const KernelCounts& each) { return std::string_view(each.name); });
}

}  // namespace

const LineCount* KernelCounts::find(uint32_t line) const {
  const auto found = std::ranges::lower_bound(lines, line, {}, &LineCount::line);
  return found != lines.end() && found->line == line ? &*found : nullptr;
}

bool KernelCounts::add(const KernelCounts& other) {
  std::vector<LineCount> all(lines.size() + other.lines.size());
  std::ranges::merge(lines, other.lines, all.begin(), {}, &LineCount::line, &LineCount::line);
  std::vector<LineCount> sums;
  for (const LineCount& each : all) {
    if (sums.empty() || sums.back().line != each.line) {
      sums.push_back(each);
    } else if (sums.back().check == each.check) {
      sums.back().runs = llvm::SaturatingAdd(sums.back().runs, each.runs);
    } else {
      return false;
    }
  }
  lines = std::move(sums);
  warps = llvm::SaturatingAdd(warps, other.warps);
  return true;
}

const KernelCounts* Profile::find(std::string_view kernel) const {
  const auto found = placeOf(kernels, kernel);
  return found != kernels.end() && found->name == kernel ? &*found : nullptr;
}

bool Profile::add(KernelCounts counts) {
  const auto place = placeOf(kernels, counts.name);
  if (place == kernels.end() || place->name != counts.name) {
    kernels.insert(place, std::move(counts));
  } else if (!place->add(counts)) {
    *place = std::move(counts);
    return false;
  }
  return true;
}

uint32_t checkOf(std::string_view ptxLine) {
  // Stored files depend on this function, so it is spelled out.
  uint32_t hash = 5381;
  for (const uint8_t byte : ptxLine.substr(0, ptxLine.find("//"))) {
    if (byte > ' ') hash = hash * 33 + byte;
  }
  return hash;
}

Profile parseProfile(std::string_view text, std::string_view file) {
  Profile profile;
  const std::vector<Statement> statements = readVersionedFile(text, file, "profile", kVersion);
  for (auto next = statements.begin(); next != statements.end();) {
    const Statement& head = *next++;
    if (head.words.size() != 4 || head.words[0] != "kernel" || head.words[2] != "warps")
      head.fail("Expected 'kernel NAME warps N'");
    KernelCounts counts = {head.words[1].str(), head.number(3, 0, UINT64_MAX)};
    for (; next != statements.end() && next->words[0] != "kernel"; ++next) {
      LineCount row;
      if (next->words.size() != 3 || next->words[2].getAsInteger(16, row.check))
        next->fail("Expected a PTX line, its runs and its check");
      row.line = next->number(0, counts.lines.empty() ? 1 : counts.lines.back().line + uint64_t{1}, UINT32_MAX);
      row.runs = next->number(1, 0, UINT64_MAX);
      counts.lines.push_back(row);
    }
    if (!profile.add(std::move(counts))) head.fail("An earlier part counts this kernel with different PTX");
  }
  return profile;
}

std::string formatProfile(const Profile& profile) {
  std::string text = fmt::format("ptxas-ng profile {}\n# PTX line, runs of its block, check of its text\n", kVersion);
  for (const KernelCounts& kernel : profile.kernels) {
    text += fmt::format("kernel {} warps {}\n", kernel.name, kernel.warps);
    for (const LineCount& row : kernel.lines) text += fmt::format("{} {} {:08x}\n", row.line, row.runs, row.check);
  }
  return text;
}

}  // namespace ptxng::profile
