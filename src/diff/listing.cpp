#include "diff/listing.h"

#include <fmt/core.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/Support/Endian.h>
#include <llvm/Support/xxhash.h>

#include <algorithm>

#include "diff/facts.h"
#include "mercury/codec.h"
#include "mercury/control_text.h"

namespace ptxng::diff {
namespace {

using cubin::kInstructionBytes;
using mercury::Mnemonic;
using mercury::OperandKind;

// Every architecture since sm_70 has its opcode and its control fields in these bits.
constexpr uint64_t kOpcodeMask = 0xfff;
constexpr uint32_t kControlShift = 41;
constexpr uint64_t kControlMask = uint64_t{0x1fffff} << kControlShift;
constexpr mercury::Word kPadding = {0x7918, 0x000fc00000000000};

using Fields = llvm::SmallVector<uint64_t, 32>;

uint64_t hashOf(const Fields& fields) {
  return llvm::xxh3_64bits({reinterpret_cast<const uint8_t*>(fields.data()), fields.size_in_bytes()});
}

uint64_t pack(std::initializer_list<uint8_t> bytes) {
  uint64_t packed = 0;
  for (const uint8_t byte : bytes) packed = packed << 8 | byte;
  return packed;
}

/// Renaming never gives RZ, PT or an absent register, so those stay apart from the numbered ones.
void describeOperand(const mercury::Operand& operand, Fields& shape, Fields& registers) {
  const bool predicate = operand.kind == OperandKind::Pred || operand.kind == OperandKind::UPred;
  const uint8_t neutral = predicate ? mercury::kPT : operand.kind == OperandKind::UGpr ? mercury::kURZ : mercury::kRZ;
  const auto masked = [](uint8_t reg, uint8_t zero) {
    return reg == zero || reg == mercury::kAbsent ? reg : uint8_t{0};
  };
  const uint8_t reg = operand.kind == OperandKind::Scoreboard ? operand.reg : masked(operand.reg, neutral);
  shape.push_back(
      pack({static_cast<uint8_t>(operand.kind), reg, operand.width, masked(operand.ureg, mercury::kURZ),
            masked(operand.descriptor, mercury::kURZ), operand.bank, static_cast<uint8_t>(operand.selector),
            static_cast<uint8_t>(int{operand.negate} | int{operand.absolute} << 1 | int{operand.invert} << 2)}));
  shape.push_back(operand.value);
  registers.push_back(pack({operand.reg, operand.ureg, operand.descriptor}));
}

}  // namespace

mercury::Word wordAt(const cubin::Kernel& kernel, size_t index) {
  const uint8_t* bytes = &kernel.code[index * kInstructionBytes];
  return {llvm::support::endian::read64le(bytes), llvm::support::endian::read64le(bytes + 8)};
}

uint32_t countInstructions(const cubin::Kernel& kernel) {
  uint32_t count = kernel.code.size() / kInstructionBytes;
  while (count != 0 && wordAt(kernel, count - 1) == kPadding) --count;
  return count;
}

std::optional<mercury::Instruction> decodeAt(const cubin::File& file, const cubin::Kernel& kernel, size_t index) {
  const mercury::Isa* isa = mercury::findIsa(file.sm());
  if (isa == nullptr) return {};
  return decode(*isa, wordAt(kernel, index), index * kInstructionBytes);
}

Listing::Listing(const cubin::File& file, const cubin::Kernel& kernel)
    : file_(file), kernel_(kernel), keys_(countInstructions(kernel)) {
  noteRelocations();
  std::optional<uint32_t> returnPoint;
  for (uint32_t index = size(); index-- > 0;) keys_[index] = keysOf(index, returnPoint);
}

void Listing::noteRelocations() {
  for (const auto& [offset, type, number, addend] : kernel_.text->relocations) {
    const auto index = static_cast<uint32_t>(offset / kInstructionBytes);
    const bool returnAddress =
        number == kernel_.symbol && addend > 0 && static_cast<uint64_t>(addend) < kernel_.code.size();
    if (returnAddress) targets_[index] = addend / kInstructionBytes;
    relocations_[index].text += "  <- " + describeRelocation(type, file_.symbols()[number], addend);
    relocations_[index].key += describeRelocation(type, file_.symbols()[number], returnAddress ? 0 : addend);
  }
}

/// Runs from the last instruction to the first. `returnPoint` follows the next call.
Keys Listing::keysOf(uint32_t index, std::optional<uint32_t>& returnPoint) {
  const uint64_t relocation = llvm::xxh3_64bits(relocations_.lookup(index).key);
  std::optional<mercury::Instruction> decoded = instruction(index);
  if (!decoded) {
    const auto [low, high] = operationBits(index);
    const uint64_t bits = hashOf({low, high, relocation});
    return {bits, bits, static_cast<uint32_t>(~(low & kOpcodeMask))};
  }
  if (decoded->mnemonic == Mnemonic::CALL) returnPoint = index + 1;
  const bool moves = decoded->mnemonic == Mnemonic::MOV || decoded->mnemonic == Mnemonic::IMAD;
  Fields shape = {decoded->form, relocation};
  Fields registers;
  for (const mercury::Mod mod : decoded->mods) shape.push_back(static_cast<uint64_t>(mod));
  describeOperand(decoded->guard, shape, registers);
  for (mercury::Operand& operand : std::span(decoded->operands).first(decoded->defCount + decoded->useCount)) {
    const bool isReturnAddress = moves && operand.kind == OperandKind::Imm && returnPoint &&
                                 operand.value == int64_t{*returnPoint} * kInstructionBytes;
    const bool inside = operand.value >= 0 && operand.value <= int64_t{size()} * kInstructionBytes;
    if (isReturnAddress || (operand.kind == OperandKind::Target && inside && relocations_.count(index) == 0)) {
      targets_[index] = operand.value / kInstructionBytes;
      operand.value = ~(operand.value % kInstructionBytes);
    }
    describeOperand(operand, shape, registers);
  }
  const uint64_t shapeKey = hashOf(shape);
  registers.push_back(shapeKey);
  return {hashOf(registers), shapeKey, static_cast<uint32_t>(decoded->mnemonic)};
}

std::optional<uint32_t> Listing::target(uint32_t index) const {
  const auto found = targets_.find(index);
  return found != targets_.end() ? std::optional(std::min(found->second, size())) : std::nullopt;
}

uint32_t Listing::controlBits(uint32_t index) const {
  return (wordAt(kernel_, index).high & kControlMask) >> kControlShift;
}

mercury::Word Listing::operationBits(uint32_t index) const {
  const mercury::Word word = wordAt(kernel_, index);
  return {word.low, word.high & ~kControlMask};
}

std::string Listing::controlText(uint32_t index) const {
  const uint32_t bits = controlBits(index);
  return mercury::controlText({.stall = static_cast<uint8_t>(bits & 0xf),
                               .yield = (bits >> 4 & 1) == 0,
                               .writeScoreboard = static_cast<uint8_t>(bits >> 5 & 7),
                               .readScoreboard = static_cast<uint8_t>(bits >> 8 & 7),
                               .waitMask = static_cast<uint8_t>(bits >> 11 & 0x3f)});
}

std::string Listing::text(uint32_t index) const {
  const std::optional<mercury::Instruction> decoded = instruction(index);
  const auto [low, high] = wordAt(kernel_, index);
  return (decoded ? print(*mercury::findIsa(file_.sm()), *decoded, index * kInstructionBytes)
                  : fmt::format("{:08x} {:08x} {:08x} {:08x}", high >> 32, high & ~0U, low >> 32, low & ~0U)) +
         relocations_.lookup(index).text;
}

}  // namespace ptxng::diff
