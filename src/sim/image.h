// A cubin with the instructions that runs have reached so far.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "cubin/reader.h"
#include "profile/ptx_lines.h"
#include "sim/op.h"
#include "target/target.h"

namespace ptxng::sim {

/// What one kernel can run: its own section from address 0, then those of the file's device functions.
class Code {
 public:
  struct Part {
    const cubin::Section* section;
    uint32_t start;
  };

  Code(const target::Target& target, const cubin::File& file, const cubin::Kernel& kernel);

  /// Throws `Stop` if there is no instruction at `address` that can run.
  const Op& at(uint32_t address) {
    const size_t index = address / mercury::kInstructionBytes;
    return index < ops_.size() && ops_[index] ? *ops_[index] : prepare(address);
  }
  /// As nvdisasm prints it, as far as it decodes, and with the place in a device function.
  std::string text(uint32_t address) const;
  size_t size() const { return words_.size() * mercury::kInstructionBytes; }
  /// Whether it sets the stack pointer from another register, or at all after its first `ownBytes`.
  bool growsStack(uint32_t ownBytes) const;

  const std::vector<Part>& parts() const { return parts_; }
  /// Null for a section that is no part.
  const Part* partOf(const cubin::Section* section) const;
  /// Replaces `width` bits of an instruction, which lie within one of its halves.
  void patch(uint32_t address, uint32_t firstBit, uint32_t width, uint64_t value);

 private:
  const Op& prepare(uint32_t address);

  const target::Target& target_;
  const mercury::Isa& isa_;
  uint32_t registerCount_;
  std::vector<Part> parts_;
  std::vector<mercury::Word> words_;
  std::vector<std::unique_ptr<Op>> ops_;
};

class Image {
 public:
  explicit Image(std::string_view bytes);

  const cubin::File& file() const { return file_; }
  const target::Target& target() const { return *target_; }
  Code& code(const cubin::Kernel& kernel);
  const profile::PtxLines& ptxLines() { return ptxLines_ ? *ptxLines_ : ptxLines_.emplace(file_); }

 private:
  cubin::File file_;
  const target::Target* target_;
  std::vector<std::unique_ptr<Code>> code_;
  std::optional<profile::PtxLines> ptxLines_;
};

}  // namespace ptxng::sim
