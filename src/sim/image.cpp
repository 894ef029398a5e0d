#include "sim/image.h"

#include <cstring>
#include <stdexcept>

namespace ptxng::sim {

mercury::Word Code::word(uint32_t address) const {
  std::array<uint64_t, 2> halves{};
  std::memcpy(halves.data(), &kernel_.code[address], sizeof halves);
  return {halves[0], halves[1]};
}

const Op& Code::prepare(uint32_t address) {
  if (address >= kernel_.code.size()) throw Stop{FaultKind::BadCode, "execution left the kernel's code"};
  auto& op = ops_[address / mercury::kInstructionBytes];
  op = std::make_unique<Op>(isa_, word(address), address, kernel_.registerCount);
  return *op;
}

std::string Code::text(uint32_t address) const {
  const auto decoded = address < kernel_.code.size() ? mercury::decode(isa_, word(address), address) : std::nullopt;
  return decoded ? mercury::print(isa_, *decoded) : "?";
}

Image::Image(std::string_view bytes) : file_(bytes), target_(target::findTarget(file_.architecture())) {
  if (target_ == nullptr) throw std::runtime_error("the emulator does not model " + file_.architecture());
  code_.reserve(file_.kernels().size());
  for (const cubin::Kernel& kernel : file_.kernels()) code_.emplace_back(target_->isa(), kernel);
}

}  // namespace ptxng::sim
