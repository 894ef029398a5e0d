// `.debug_frame`: for each kernel and routine, 64-bit DWARF that says where its frame and its return address are.
#include <llvm/BinaryFormat/Dwarf.h>

#include <array>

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
  FrameWriter(const DebugData& debug, uint32_t sectionSymbol) : debug_(debug), sectionSymbol_(sectionSymbol) {}

  /// A device function of an object returns to the address in R20 and R21.
  void addFunction(const KernelCode& machine, uint32_t symbol) {
    symbol_ = symbol;
    const size_t common = beginCommon(kReturnPairColumn);
    putRule(dwarf::DW_CFA_same_value, kReturnPairColumn);
    putRule(dwarf::DW_CFA_same_value, kReturnPairColumn + 1);
    endEntry(common);
    addRange(common, 0, machine.code.size(), machine.frameRules);
  }

  void addKernel(const KernelCode& machine, uint32_t symbol) {
    symbol_ = symbol;
    size_t common = beginCommon(kNoReturnAddress);
    endEntry(common);
    addRange(common, 0, endBeforeRoutine(machine, 0), machine.frameRules);
    for (size_t i = 0; i < machine.routines.size(); ++i) {
      const RoutineCode& routine = machine.routines[i];
      common = beginCommon(kReturnAddressColumn);
      putReturnAddress(kFirstRegister + routine.returnAddressRegister);
      endEntry(common);
      addRange(common, routine.offset, endBeforeRoutine(machine, i + 1), routine.frameRules);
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
    putRule({.kind = FrameRule::Kind::FindsFrame, .reg = 1});
    putRule(dwarf::DW_CFA_same_value, kZeroRegisterColumn);
    putRule(dwarf::DW_CFA_same_value, kStackPointerColumn);
    for (uint32_t column = kFirstRegister; debug_.preservedRegisters && column < kZeroRegisterColumn; ++column) {
      if (column == kStackPointerColumn || column / 2 == kReturnPairColumn / 2) continue;
      const bool preserved = debug_.preservedRegisters->test(column - kFirstRegister);
      putRule(preserved ? dwarf::DW_CFA_same_value : dwarf::DW_CFA_undefined, column);
    }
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

  void addRange(size_t common, uint32_t begin, uint32_t end, std::span<const FrameRule> rules) {
    // The linker adds to the field.
    const size_t start = beginEntry(sectionSymbol_ != 0 ? 0 : common);
    putCodeAddress(begin);
    if (sectionSymbol_ != 0) {
      putRelocation(relocations_, out_.size() - 16, RelocationType::Address64, sectionSymbol_,
                    static_cast<int64_t>(common));
      putRelocation(relocations_, out_.size(), RelocationType::ClearIfUnused64, symbol_, 0);
    }
    out_.put<uint64_t>(end - begin);
    uint32_t address = 0;
    for (const FrameRule& rule : rules) {
      if (rule.address != address) {
        out_.put<uint8_t>(dwarf::DW_CFA_advance_loc4);
        out_.put<uint32_t>((rule.address - address) / kCodeFactor);
        address = rule.address;
      }
      putRule(rule);
    }
    endEntry(start);
  }

  void putRule(const FrameRule& rule) {
    using enum FrameRule::Kind;
    constexpr std::array kOperations = {dwarf::DW_CFA_def_cfa, dwarf::DW_CFA_offset_extended, dwarf::DW_CFA_register,
                                        dwarf::DW_CFA_restore_extended};
    putRule(kOperations[static_cast<size_t>(rule.kind)], kFirstRegister + rule.reg);
    if (rule.kind == FindsFrame) out_.putUleb128(rule.value);
    if (rule.kind == Saved) out_.putUleb128(rule.value / sizeof(uint32_t));
    if (rule.kind == Copied) out_.putUleb128(kFirstRegister + rule.value);
  }

  void putRule(uint8_t operation, uint32_t column) {
    out_.put<uint8_t>(operation);
    out_.putUleb128(column);
  }

  void putCodeAddress(uint32_t offset) {
    putRelocation(relocations_, out_.size(), RelocationType::Address64, symbol_, offset);
    out_.put<uint64_t>(offset);
  }

  const DebugData& debug_;
  ByteWriter out_;
  ByteWriter relocations_;
  uint32_t sectionSymbol_;
  uint32_t symbol_ = 0;
};

}  // namespace

DebugFrame debugFrame(const ModuleDescription& module, std::span<const KernelSymbols> symbols, uint32_t sectionSymbol) {
  FrameWriter writer(module.debug, sectionSymbol);
  for (size_t k = 0; k < module.kernels.size(); ++k) {
    const auto add = module.kernels[k].isEntry ? &FrameWriter::addKernel : &FrameWriter::addFunction;
    (writer.*add)(module.kernels[k].machine, symbols[k].kernel);
  }
  return std::move(writer).take();
}

}  // namespace ptxng::cubin
