#include "sim/image.h"

#include <fmt/core.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "sim/warpgroup.h"

namespace ptxng::sim {

Code::Code(const target::Target& target, const cubin::File& file, const cubin::Kernel& kernel)
    : target_(target), isa_(target.isa()), registerCount_(mostRegisters(kernel)) {
  const auto append = [&](const cubin::Kernel& function) {
    parts_.push_back({function.text, static_cast<uint32_t>(size())});
    for (size_t at = 0; at < function.code.size(); at += mercury::kInstructionBytes) {
      std::array<uint64_t, 2> halves{};
      std::memcpy(halves.data(), &function.code[at], sizeof halves);
      words_.push_back({halves[0], halves[1]});
    }
  };
  append(kernel);
  for (const cubin::Kernel& function : file.kernels()) {
    if (!function.isEntry) append(function);
  }
  ops_.resize(words_.size());
}

const Code::Part* Code::partOf(const cubin::Section* section) const {
  if (section == parts_.front().section) return &parts_.front();
  const auto part = std::ranges::lower_bound(parts_.begin() + 1, parts_.end(), section, {}, &Part::section);
  return part != parts_.end() && part->section == section ? &*part : nullptr;
}

void Code::patch(uint32_t address, uint32_t firstBit, uint32_t width, uint64_t value) {
  const size_t index = address / mercury::kInstructionBytes;
  uint64_t& half = firstBit < 64 ? words_.at(index).low : words_.at(index).high;
  const uint64_t mask = llvm::maskTrailingOnes<uint64_t>(width) << firstBit % 64;
  half = (half & ~mask) | (value << firstBit % 64 & mask);
  ops_[index].reset();
}

const Op& Code::prepare(uint32_t address) {
  if (address >= size()) throw Stop{FaultKind::BadCode, "execution left the kernel's code"};
  const size_t index = address / mercury::kInstructionBytes;
  ops_[index] = std::make_unique<Op>(target_, words_[index], address, registerCount_);
  return *ops_[index];
}

bool Code::growsStack(uint32_t ownBytes) const {
  const auto isOtherRegister = [](const mercury::Operand& source) {
    return source.kind == mercury::OperandKind::Gpr && source.reg != target::kStackPointer &&
           source.reg != mercury::kRZ;
  };
  return std::ranges::any_of(words_, [&](const mercury::Word& word) {
    constexpr uint32_t kResultField = 16;
    if (static_cast<uint8_t>(word.low >> kResultField) != target::kStackPointer) return false;
    const std::optional<mercury::Instruction> decoded = mercury::decode(isa_, word, 0);
    return decoded && decoded->defCount != 0 && decoded->def(0).kind == mercury::OperandKind::Gpr &&
           (&word >= words_.data() + ownBytes / mercury::kInstructionBytes ||
            std::ranges::any_of(decoded->uses(), isOtherRegister));
  });
}

std::string Code::text(uint32_t address) const {
  if (address >= size()) return "?";
  const Part& part = *(std::ranges::upper_bound(parts_, address, {}, &Part::start) - 1);
  const auto decoded = mercury::decode(isa_, words_[address / mercury::kInstructionBytes], address - part.start);
  const std::string text = decoded ? mercury::print(isa_, *decoded) : "?";
  return part.start == 0 ? text : fmt::format("{} ({}+{:#x})", text, part.section->name, address - part.start);
}

Image::Image(std::string_view bytes)
    : file_(bytes), target_(target::findTarget(file_.architecture())), code_(file_.kernels().size()) {
  if (target_ == nullptr) throw std::runtime_error("the emulator does not model " + file_.architecture());
}

Code& Image::code(const cubin::Kernel& kernel) {
  std::unique_ptr<Code>& code = code_[&kernel - file_.kernels().data()];
  if (code == nullptr) code = std::make_unique<Code>(*target_, file_, kernel);
  return *code;
}

}  // namespace ptxng::sim
