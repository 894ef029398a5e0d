#include "diff/files.h"

#include <fmt/core.h>
#include <llvm/ADT/ScopeExit.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/raw_ostream.h>
#include <unistd.h>

#include <llvm/ADT/StringExtras.h>
#include <algorithm>
#include <filesystem>
#include <stdexcept>
#include "support/files.h"

namespace ptxng::diff {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".cubin";

struct FilePair {
  std::string name;
  fs::path before;
  fs::path after;
  bool hasBefore = true;
  bool hasAfter = true;
};

std::vector<std::string> cubinsBelow(const fs::path& folder) {
  std::vector<std::string> names;
  if (!fs::exists(folder)) return names;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.path().extension() == kExtension && !entry.is_directory())
      names.push_back(entry.path().lexically_relative(folder));
  }
  std::ranges::sort(names);
  return names;
}

/// With `updating`, the first path need not exist yet.
std::vector<FilePair> pairFiles(fs::path before, fs::path after, bool updating) {
  for (const fs::path& path : {before, after}) {
    if (!fs::exists(path) && !(updating && path != after))
      throw std::runtime_error(fmt::format("{}: No such file or directory", path.string()));
  }
  if (!fs::is_directory(after) || (fs::exists(before) && !fs::is_directory(before))) {
    if (fs::is_directory(before) || !before.has_filename()) before /= after.filename();
    if (fs::is_directory(after)) after /= before.filename();
    return {{"", before, after, !updating || fs::exists(before)}};
  }
  const std::vector<std::string> old = cubinsBelow(before);
  const std::vector<std::string> fresh = cubinsBelow(after);
  if (fresh.empty() && (old.empty() || updating))
    throw std::runtime_error(fmt::format("{}: the folder has no {} file", after.string(), kExtension));
  std::vector<std::string> names;
  std::ranges::set_union(old, fresh, std::back_inserter(names));
  std::vector<FilePair> pairs;
  pairs.reserve(names.size());
  for (const std::string& name : names) {
    pairs.push_back({name, before / name, after / name, std::ranges::binary_search(old, name),
                     std::ranges::binary_search(fresh, name)});
  }
  return pairs;
}

FileDiff compareFiles(const FilePair& pair, const Options& options) {
  FileDiff result;
  try {
    const auto load = [](bool exists, const fs::path& path) {
      return exists ? std::optional(cubin::File::load(path)) : std::nullopt;
    };
    const std::optional<cubin::File> before = load(pair.hasBefore, pair.before);
    const std::optional<cubin::File> after = load(pair.hasAfter, pair.after);
    result.verdict = before ? Verdict::Removed : Verdict::Added;
    try {
      if (before && after) result = compareCubins(*before, *after, options);
    } catch (const cubin::FormatError& error) {
      throw cubin::FormatError(fmt::format("{} or {}: {}", pair.before.string(), pair.after.string(), error.what()));
    }
  } catch (const cubin::FormatError& error) {
    result.verdict = Verdict::Trouble;
    result.trouble = error.what();
  }
  result.name = pair.name;
  if (pair.hasBefore) result.before.path = pair.before;
  if (pair.hasAfter) result.after.path = pair.after;
  return result;
}

bool liesWithin(const fs::path& inner, const fs::path& outer) {
  const fs::path relative =
      fs::weakly_canonical(fs::absolute(inner)).lexically_relative(fs::weakly_canonical(fs::absolute(outer)));
  return !relative.empty() && relative != "." && *relative.begin() != "..";
}

/// A complete copy beside the golden that it will replace.
struct StagedCopy {
  fs::path copy;
  fs::path golden;
};

void stage(const FilePair& pair, std::vector<StagedCopy>& staged) {
  const cubin::File fresh = cubin::File::load(pair.after);
  const fs::path golden = fs::weakly_canonical(fs::absolute(pair.before));
  const auto require = [&](std::error_code error) {
    if (error) throw std::runtime_error(fmt::format("{}: {}", pair.before.string(), error.message()));
  };
  if (fs::is_directory(golden)) require(std::make_error_code(std::errc::is_a_directory));
  if (fs::exists(golden)) require(llvm::sys::fs::access(golden.string(), llvm::sys::fs::AccessMode::Write));
  require(llvm::sys::fs::create_directories(golden.parent_path().string()));
  const fs::path copy = golden.parent_path() / fmt::format(".cubin-diff.{}.{}", ::getpid(), staged.size());
  require(writeOutput(copy, llvm::toStringRef(llvm::ArrayRef(fresh.bytes().data(), fresh.bytes().size()))));
  staged.push_back({copy, golden});
  if (fs::exists(golden)) fs::permissions(copy, fs::status(golden).permissions());
}

}  // namespace

Verdict Comparison::verdict() const {
  Verdict worst = Verdict::Same;
  for (const FileDiff& file : files) {
    worst = std::max(worst, file.verdict == Verdict::Trouble ? file.verdict : std::min(file.verdict, Verdict::Differs));
  }
  return worst;
}

Comparison comparePaths(const std::string& before, const std::string& after, const Options& options) {
  Comparison comparison = {before, after};
  for (const FilePair& pair : pairFiles(before, after, false)) comparison.files.push_back(compareFiles(pair, options));
  return comparison;
}

Comparison updateGoldens(const std::string& goldens, const std::string& fresh, const Options& options) {
  const std::vector<FilePair> pairs = pairFiles(goldens, fresh, true);
  if (!pairs.front().name.empty() && (liesWithin(goldens, fresh) || liesWithin(fresh, goldens))) {
    throw std::runtime_error(fmt::format("one of {} and {} lies inside the other", goldens, fresh));
  }
  Comparison comparison = {goldens, fresh};
  std::vector<StagedCopy> staged;
  const auto cleanUp = llvm::make_scope_exit([&] {
    for (const StagedCopy& each : staged) llvm::sys::fs::remove(each.copy.string());
  });
  for (const FilePair& pair : pairs) {
    FileDiff& file = comparison.files.emplace_back(compareFiles(pair, options));
    // A damaged golden is replaced, but a file of another kind was more likely named by mistake.
    if (file.verdict == Verdict::Trouble && pair.before.extension() != kExtension)
      throw std::runtime_error(file.trouble);
    if (file.verdict == Verdict::Trouble) file.verdict = pair.hasAfter ? Verdict::Differs : Verdict::Removed;
    if (file.verdict != Verdict::Same && pair.hasAfter) stage(pair, staged);
  }
  for (const StagedCopy& each : staged) fs::rename(each.copy, each.golden);
  for (const FilePair& pair : pairs) {
    if (!pair.hasAfter) fs::remove(pair.before);
  }
  return comparison;
}

}  // namespace ptxng::diff
