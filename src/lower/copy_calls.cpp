#include "lower/copy_calls.h"

#include <fmt/core.h>
#include <llvm/ADT/StringRef.h>

namespace ptxng::lower {
namespace {

constexpr std::string_view kCopyServicePrefix = "__cuda_syscall_cp_async_bulk";

}  // namespace

bool mayCopyThroughDriver(const ptx::Function& function, const target::Target* target) {
  return target != nullptr && target->has(target::Feature::LocalCopiesOnly) &&
         llvm::StringRef(function.bodyText).contains("cp.async.bulk");
}

std::string copyService(const ptx::Instr& instr) {
  using enum ptx::Mod;
  const bool tensor = instr.opcode == ptx::Opcode::CpAsyncBulkTensor;
  if (!tensor && instr.opcode != ptx::Opcode::CpAsyncBulk) return {};
  if (instr.space(0) != ptx::Space::SharedCluster || instr.space(1) != ptx::Space::Global) return {};
  const std::string mode = tensor ? fmt::format("_tensor_{}_{}", nameOf(instr.which({Dim1, Dim2, Dim3, Dim4, Dim5})),
                                                instr.has(Im2col) ? "im2col" : "tile")
                                  : "";
  return fmt::format("{}{}_{}", kCopyServicePrefix, mode, instr.has(MulticastCluster) ? "multicast" : "unicast");
}

std::string copyPrototype(std::string_view service) {
  const llvm::StringRef name = service;
  if (!name.starts_with(kCopyServicePrefix)) return {};
  return fmt::format("#vll{}l{}{}l", name.contains("_tensor") ? "b20" : "i", name.contains("_im2col") ? "b6" : "",
                     name.ends_with("multicast") ? "i" : "");
}

}  // namespace ptxng::lower
