// A cubin with the instructions that runs have reached so far.
#pragma once

#include <memory>
#include <vector>

#include "cubin/reader.h"
#include "sim/op.h"
#include "target/target.h"

namespace ptxng::sim {

class Code {
 public:
  Code(const mercury::Isa& isa, const cubin::Kernel& kernel)
      : isa_(isa), kernel_(kernel), ops_(kernel.code.size() / mercury::kInstructionBytes) {}

  /// Throws `Stop` if there is no instruction at `address` that can run.
  const Op& at(uint32_t address) {
    const size_t index = address / mercury::kInstructionBytes;
    return index < ops_.size() && ops_[index] ? *ops_[index] : prepare(address);
  }
  /// As nvdisasm prints it, as far as it decodes.
  std::string text(uint32_t address) const;

 private:
  const Op& prepare(uint32_t address);
  mercury::Word word(uint32_t address) const;

  const mercury::Isa& isa_;
  const cubin::Kernel& kernel_;
  std::vector<std::unique_ptr<Op>> ops_;
};

class Image {
 public:
  explicit Image(std::string_view bytes);

  const cubin::File& file() const { return file_; }
  const target::Target& target() const { return *target_; }
  Code& code(const cubin::Kernel& kernel) { return code_[&kernel - file_.kernels().data()]; }

 private:
  cubin::File file_;
  const target::Target* target_;
  std::vector<Code> code_;
};

}  // namespace ptxng::sim
