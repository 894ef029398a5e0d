#include "diff/comparison.h"

#include <fmt/format.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/BinaryFormat/ELF.h>

#include <algorithm>

#include "diff/consistency.h"
#include "diff/facts.h"
#include "diff/function_pointers.h"
#include "diff/listing.h"

namespace ptxng::diff {
namespace {

/// Calls `visit` with the equal items of two sorted lists, and with null for the side that lacks one.
template <typename Item, typename Compare, typename Visit>
void merge(const std::vector<const Item*>& before, const std::vector<const Item*>& after, Compare compare,
           Visit visit) {
  for (auto a = before.begin(), b = after.begin(); a != before.end() || b != after.end();) {
    const int order = a == before.end() ? 1 : b == after.end() ? -1 : compare(**a, **b);
    const Item* first = order <= 0 ? *a++ : nullptr;
    const Item* second = order >= 0 ? *b++ : nullptr;
    visit(first, second);
  }
}

template <typename Item, typename Compare>
std::vector<const Item*> sorted(const std::vector<Item>& items, Compare compare) {
  std::vector<const Item*> pointers;
  pointers.reserve(items.size());
  for (const Item& item : items) pointers.push_back(&item);
  std::ranges::stable_sort(pointers, [&](const Item* a, const Item* b) { return compare(*a, *b) < 0; });
  return pointers;
}

int compareSubjects(const Fact& a, const Fact& b) { return llvm::StringRef(a.what).compare_numeric(b.what); }

int compareFacts(const Fact& a, const Fact& b) {
  if (const int order = compareSubjects(a, b); order != 0) return order;
  if (const int order = a.value.compare(b.value); order != 0) return order;
  return llvm::toStringRef(llvm::ArrayRef(a.bytes.data(), a.bytes.size()))
      .compare(llvm::toStringRef(llvm::ArrayRef(b.bytes.data(), b.bytes.size())));
}

/// Shows the bytes around the first that differs.
std::optional<std::string> describeFact(const Fact* fact, const Fact* other) {
  if (fact == nullptr) return {};
  if (other == nullptr) return fact->value;
  const auto [own, theirs] = std::ranges::mismatch(fact->bytes, other->bytes);
  if (own == fact->bytes.end() || theirs == other->bytes.end()) return fact->value;
  const size_t start = (own - fact->bytes.begin()) / 4 * 4;
  const cubin::Bytes shown = fact->bytes.subspan(start, std::min<size_t>(8, fact->bytes.size() - start));
  return fmt::format("{}{:02x} at byte {}", fact->value != other->value ? fact->value + ", " : "",
                     fmt::join(shown, " "), start);
}

/// The compiler may put its own routines into an object, for the linker to share.
bool isCompilerRoutine(const cubin::File& file, const cubin::Kernel& kernel) {
  return !kernel.isEntry && kernel.name.starts_with("__cuda_") &&
         file.symbols()[kernel.symbol].binding != llvm::ELF::STB_GLOBAL;
}

class Comparer {
 public:
  Comparer(const cubin::File& before, const cubin::File& after, const Options& options)
      : before_(before),
        after_(after),
        options_(options),
        facts_{listFacts(before, !options.ignoreDebug), listFacts(after, !options.ignoreDebug)},
        pointers_{FunctionPointers(before), FunctionPointers(after)} {}

  FileDiff run() && {
    FileDiff result;
    result.before = {.architecture = before_.architecture(), .producer = producerOf(before_)};
    result.after = {.architecture = after_.architecture(), .producer = producerOf(after_)};
    const auto byName = [](const cubin::Kernel& a, const cubin::Kernel& b) { return a.name.compare(b.name); };
    merge(sorted(before_.kernels(), byName), sorted(after_.kernels(), byName), byName,
          [&](const cubin::Kernel* a, const cubin::Kernel* b) {
            const bool optional =
                a == nullptr ? isCompilerRoutine(after_, *b) : b == nullptr && isCompilerRoutine(before_, *a);
            if (!options_.abi || !optional) result.kernels.push_back(compareKernels(a, b));
          });
    Verdict worst = Verdict::Same;
    for (const KernelDiff& kernel : result.kernels) worst = std::max(worst, std::min(kernel.verdict, Verdict::Differs));
    addDifferences("", worst != Verdict::Same, sameBits_, result);
    if (options_.abi) addInconsistencies(findInconsistencies(before_), findInconsistencies(after_), result);
    result.verdict = std::max(worst, verdictOf(result, false, false));
    return result;
  }

 private:
  KernelDiff compareKernels(const cubin::Kernel* before, const cubin::Kernel* after) {
    KernelDiff result;
    const cubin::Kernel& either = after != nullptr ? *after : *before;
    result.name = either.name;
    result.isEntry = either.isEntry;
    if (before != nullptr) result.before = measure(before_, *before, options_.blockSize);
    if (after != nullptr) result.after = measure(after_, *after, options_.blockSize);
    if (before == nullptr || after == nullptr) {
      result.verdict = before == nullptr ? Verdict::Added : Verdict::Removed;
      return result;
    }
    bool changed = false;
    const bool sameBits = std::ranges::equal(before->code, after->code);
    sameBits_ &= sameBits;
    if (options_.abi) {
      addInconsistencies(findInconsistencies(before_, *before), findInconsistencies(after_, *after), result);
    } else {
      if (sameBits && before->text->relocations.empty() && after->text->relocations.empty()) {
        result.code.counts[kEqual] = countInstructions(*after);
      } else {
        result.code = compareCode(Listing(before_, *before), Listing(after_, *after), *after, options_);
      }
      changed = result.code.differs() || result.before->values != result.after->values;
      for (size_t metric = 0; metric < kMetrics.size(); ++metric) {
        result.exceeded[metric] =
            !options_.thresholds.allows(metric, result.before->values[metric], result.after->values[metric]);
      }
    }
    addDifferences(result.name, changed, sameBits, result);
    if (options_.abi && before->barrierCount != after->barrierCount && before->barrierCount != 0 &&
        after->barrierCount != 0 &&
        (before->barrierCount > after->barrierCount ? picksBarriersAtRunTime(before_, *before)
                                                    : picksBarriersAtRunTime(after_, *after))) {
      std::erase_if(result.differences, [](const Difference& difference) { return difference.what == kBarrierFact; });
    }
    result.verdict = verdictOf(result, changed, llvm::is_contained(result.exceeded, true));
    return result;
  }

  Verdict verdictOf(const ContainerDiff& diff, bool changed, bool exceeded) const {
    if (exceeded || !diff.inconsistencies.empty() || std::ranges::any_of(diff.differences, &Difference::ofInterface))
      return Verdict::Differs;
    if (!changed && diff.differences.empty()) return Verdict::Same;
    return options_.thresholds.empty() ? Verdict::Differs : Verdict::Tolerated;
  }

  /// A fact that follows from others is reported only if none of those has changed.
  void addDifferences(llvm::StringRef owner, bool changed, bool sameBits, ContainerDiff& result) {
    std::array<std::vector<const Fact*>, 2> all;
    for (size_t side = 0; side < all.size(); ++side) {
      all[side] = sorted(facts_[side][owner], compareFacts);
      all[side].erase(llvm::unique(all[side], [](const Fact* a, const Fact* b) { return compareFacts(*a, *b) == 0; }),
                      all[side].end());
    }
    std::array<std::vector<const Fact*>, 2> unmatched;
    merge(all[0], all[1], compareFacts, [&](const Fact* a, const Fact* b) {
      if (b == nullptr) unmatched[0].push_back(a);
      if (a == nullptr) unmatched[1].push_back(b);
    });
    const auto add = [&](std::initializer_list<Tie> ties) {
      merge(unmatched[0], unmatched[1], compareSubjects, [&](const Fact* a, const Fact* b) {
        const Fact& either = a != nullptr ? *a : *b;
        const bool ofPointers = owner.empty() && a != nullptr && b != nullptr && a->tie <= Tie::Echo &&
                                pointers_[0].explain(a->bytes, pointers_[1], b->bytes);
        const Tie tie = ofPointers ? Tie::Positions : either.tie;
        if (!llvm::is_contained(ties, tie)) return;
        result.differences.push_back({either.what, describeFact(a, b), describeFact(b, a), tie <= Tie::Echo});
      });
    };
    if (options_.abi) return add({Tie::None, Tie::Echo});
    add({Tie::None, Tie::Content});
    if (!changed && result.differences.empty()) add({Tie::Echo, Tie::Positions});
    if (!changed && result.differences.empty() && sameBits) add({Tie::Bits});
  }

  static void addInconsistencies(std::vector<std::string> before, std::vector<std::string> after,
                                 ContainerDiff& result) {
    for (std::string& text : before) result.inconsistencies.push_back({false, std::move(text)});
    for (std::string& text : after) result.inconsistencies.push_back({true, std::move(text)});
  }

  const cubin::File& before_;
  const cubin::File& after_;
  const Options& options_;
  std::array<Facts, 2> facts_;
  const std::array<FunctionPointers, 2> pointers_;
  bool sameBits_ = true;
};

}  // namespace

FileDiff compareCubins(const cubin::File& before, const cubin::File& after, const Options& options) {
  return Comparer(before, after, options).run();
}

}  // namespace ptxng::diff
