#include "diff/function_pointers.h"

#include <llvm/Support/Endian.h>

#include <algorithm>

#include "target/target.h"

namespace ptxng::diff {
namespace {

constexpr size_t kPointerBytes = 8;

}  // namespace

FunctionPointers::FunctionPointers(const cubin::File& file) {
  for (const cubin::Kernel& kernel : file.kernels()) {
    const auto add = [&](uint64_t pointer, uint64_t offset) {
      const auto found = std::ranges::lower_bound(kernel.functions, offset, {}, &cubin::InternalFunction::offset);
      if (found == kernel.functions.end() || found->offset != offset) return;
      // A copy is called `$KERNEL$NAME`.
      meanings_.emplace_back(pointer, found->name.substr(std::min(found->name.size(), kernel.name.size() + 2)));
    };
    for (const cubin::InternalFunction& function : kernel.functions) add(function.offset, function.offset);
    const cubin::Section* table = kernel.constantBanks[target::kJumpTableBank];
    for (size_t at = 0; table != nullptr && at + kPointerBytes <= table->data.size(); at += kPointerBytes) {
      add(at, llvm::support::endian::read64le(&table->data[at]));
    }
  }
  std::ranges::sort(meanings_);
}

bool FunctionPointers::explain(cubin::Bytes own, const FunctionPointers& other, cubin::Bytes others) const {
  if (own.size() != others.size() || own.empty()) return false;
  for (size_t at = 0; at < own.size(); at += kPointerBytes) {
    const size_t size = std::min(kPointerBytes, own.size() - at);
    if (std::ranges::equal(own.subspan(at, size), others.subspan(at, size))) continue;
    if (size != kPointerBytes) return false;
    const uint64_t theirs = llvm::support::endian::read64le(&others[at]);
    const auto candidates =
        std::ranges::equal_range(meanings_, llvm::support::endian::read64le(&own[at]), {}, &Meaning::first);
    const auto isShared = [&](const Meaning& each) {
      return std::ranges::binary_search(other.meanings_, Meaning(theirs, each.second));
    };
    if (std::ranges::none_of(candidates, isShared)) return false;
  }
  return true;
}

}  // namespace ptxng::diff
