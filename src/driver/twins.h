// Instances of a template often come to the same code. Such twins go through the phases only once.
#pragma once

#include <llvm/ADT/DenseMap.h>
#include <llvm/Support/BLAKE3.h>

#include <map>
#include <memory>
#include <mutex>

#include "phases/manager.h"
#include "ptx/module.h"

namespace ptxng::driver {

/// Safe to use from several threads. Which of two twins is compiled changes nothing in the output.
class Twins {
 public:
  Twins(const ptx::Module& module, const phases::Options& options);

  /// `phases::compileFunction` for a kernel of a whole program that calls nothing. Of the result, only the code, the
  /// resources and the opcodes are sure to be those of the finished function.
  ori::Function compile(ptx::FunctionId kernel, llvm::function_ref<ori::Function()> lower, phases::Report& report);

 private:
  using Digest = llvm::BLAKE3Result<>;
  struct Family;

  std::shared_ptr<Family> familyOf(const ori::Function& fn);

  const ptx::Module& module_;
  const phases::Options& options_;
  /// How many kernels have each number of lines. One that is alone with its number is not even looked at.
  llvm::DenseMap<uint32_t, uint32_t> lengths_;
  std::mutex mutex_;
  std::map<Digest, std::shared_ptr<Family>> families_;
  size_t rememberedValues_ = 0;
};

}  // namespace ptxng::driver
