// `.debug_frame`: for each kernel and routine, 64-bit DWARF that says where its frame and its return address are.
#include <llvm/BinaryFormat/Dwarf.h>

#include <algorithm>

#include "cubin/byte_writer.h"
#include "cubin/elf_builder.h"
#include "cubin/metadata.h"

namespace ptxng::cubin {
namespace {

namespace dwarf = llvm::dwarf;

constexpr uint32_t kStackPointerColumn = kFirstRegister + 1;
constexpr uint32_t kReturnPairColumn = kFirstRegister + 20;
constexpr uint32_t kZeroRegisterColumn = kFirstRegister + 255;
constexpr uint32_t kReturnAddressColumn = kFirstRegister + 256;
constexpr uint32_t kNoReturnAddress = 0xffffffff;
constexpr uint8_t kFrameVersion = 3;
constexpr uint8_t kCodeFactor = 4;
constexpr uint8_t kDataFactorMinus4 = 0x7c;

class FrameWriter {
 public:
  explicit FrameWriter(uint32_t sectionSymbol) : sectionSymbol_(sectionSymbol) {}

  /// A device function of an object returns to the address in R20 and R21.
  void addFunction(const KernelCode& machine, uint32_t symbol) {
    symbol_ = symbol;
    const size_t common = beginCommon(kReturnPairColumn);
    putRule(dwarf::DW_CFA_same_value, kReturnPairColumn);
    putRule(dwarf::DW_CFA_same_value, kReturnPairColumn + 1);
    endEntry(common);
    addRange(common, 0, machine.code.size(), machine.frameSetupEnd, machine.frameSize);
  }

  void addKernel(const KernelCode& machine, uint32_t symbol) {
    symbol_ = symbol;
    size_t common = beginCommon(kNoReturnAddress);
    endEntry(common);
    addRange(common, 0, endBeforeRoutine(machine, 0), machine.frameSetupEnd, machine.frameSize);
    for (size_t i = 0; i < machine.routines.size(); ++i) {
      const RoutineCode& routine = machine.routines[i];
      common = beginCommon(kReturnAddressColumn);
      putReturnAddress(kFirstRegister + routine.returnAddressRegister);
      endEntry(common);
      addRange(common, routine.offset, endBeforeRoutine(machine, i + 1), routine.frameSetupEnd, routine.frameSize);
    }
  }

  DebugFrame take() && { return {std::move(out_).take(), std::move(relocations_).take()}; }

 private:
  size_t beginEntry(uint64_t commonPointer) {
    const size_t start = out_.size();
    out_.put<uint32_t>(dwarf::DW_LENGTH_DWARF64);
    out_.put<uint64_t>(0);
    out_.put<uint64_t>(commonPointer);
    return start;
  }

  void endEntry(size_t start) {
    out_.padTo(8);
    out_.patch<uint64_t>(start + 4, out_.size() - start - 12);
  }

  size_t beginCommon(uint32_t returnColumn) {
    const size_t start = beginEntry(dwarf::DW64_CIE_ID);
    out_.put<uint8_t>(kFrameVersion);
    out_.putString("");
    out_.put<uint8_t>(kCodeFactor);
    out_.put<uint8_t>(kDataFactorMinus4);
    out_.putUleb128(returnColumn);
    putFrameAddress(0);
    putRule(dwarf::DW_CFA_same_value, kZeroRegisterColumn);
    putRule(dwarf::DW_CFA_same_value, kStackPointerColumn);
    return start;
  }

  /// A routine returns to the start of its kernel plus the offset in a register.
  void putReturnAddress(uint32_t offsetColumn) {
    putRule(dwarf::DW_CFA_same_value, offsetColumn);
    putRule(dwarf::DW_CFA_val_expression, kReturnAddressColumn);
    const size_t length = out_.size();
    out_.put<uint8_t>(0);
    out_.put<uint8_t>(dwarf::DW_OP_addr);
    putCodeAddress(0);
    putRule(dwarf::DW_OP_bregx, offsetColumn);
    out_.put<uint8_t>(0);
    out_.put<uint8_t>(dwarf::DW_OP_plus);
    out_.patch<uint8_t>(length, out_.size() - length - 1);
  }

  void addRange(size_t common, uint32_t begin, uint32_t end, uint32_t frameSetupEnd, uint32_t frameSize) {
    const size_t start = beginEntry(common);
    putCodeAddress(begin);
    if (sectionSymbol_ != 0) {
      putRelocation(relocations_, out_.size() - 16, RelocationType::Address64, sectionSymbol_,
                    static_cast<int64_t>(common));
      putRelocation(relocations_, out_.size(), RelocationType::ClearIfUnused64, symbol_, 0);
    }
    out_.put<uint64_t>(end - begin);
    if (frameSize != 0) {
      out_.put<uint8_t>(dwarf::DW_CFA_advance_loc4);
      out_.put<uint32_t>((std::max(frameSetupEnd, begin) - begin) / kCodeFactor);
      putFrameAddress(frameSize);
    }
    endEntry(start);
  }

  void putRule(uint8_t operation, uint32_t column) {
    out_.put<uint8_t>(operation);
    out_.putUleb128(column);
  }

  void putFrameAddress(uint32_t aboveStackPointer) {
    putRule(dwarf::DW_CFA_def_cfa, kStackPointerColumn);
    out_.putUleb128(aboveStackPointer);
  }

  void putCodeAddress(uint32_t offset) {
    putRelocation(relocations_, out_.size(), RelocationType::Address64, symbol_, offset);
    out_.put<uint64_t>(offset);
  }

  ByteWriter out_;
  ByteWriter relocations_;
  uint32_t sectionSymbol_;
  uint32_t symbol_ = 0;
};

}  // namespace

DebugFrame debugFrame(const ModuleDescription& module, std::span<const KernelSymbols> symbols, uint32_t sectionSymbol) {
  FrameWriter writer(sectionSymbol);
  for (size_t k = 0; k < module.kernels.size(); ++k) {
    const auto add = module.kernels[k].isEntry ? &FrameWriter::addKernel : &FrameWriter::addFunction;
    (writer.*add)(module.kernels[k].machine, symbols[k].kernel);
  }
  return std::move(writer).take();
}

}  // namespace ptxng::cubin
