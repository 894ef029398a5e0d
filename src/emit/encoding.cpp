#include <fmt/core.h>
#include <llvm/ADT/DenseMap.h>
#include <llvm/Support/MathExtras.h>

#include <array>
#include <bit>
#include <utility>

#include "cubin/format.h"
#include "emit/older_chips.h"
#include "emit/passes.h"
#include "mercury/codec.h"
#include "ori/abi.h"
#include "ori/operand_rules.h"
#include "ori/tensor_memory.h"
#include "ori/warpgroup.h"
#include "support/diagnostics.h"

namespace ptxng::emit {
namespace {

using mercury::kInstructionBytes;
using mercury::OperandKind;
using ori::BlockId;
using ori::Instr;
using ori::Mod;
using ori::Opcode;
using ori::Operand;

constexpr size_t kWordsPerLine = 8;

/// By RegFile.
constexpr std::array kRegisterKinds = {OperandKind::Gpr, OperandKind::Pred, OperandKind::UGpr, OperandKind::UPred,
                                       OperandKind::Barrier};

IdMap<BlockId, uint32_t> blockAddresses(const ori::Function& fn) {
  IdMap<BlockId, uint32_t> addresses;
  uint32_t address = 0;
  for (const ori::Block& block : fn.blocks) {
    addresses.add(address);
    address += static_cast<uint32_t>(block.instrs.size()) * kInstructionBytes;
  }
  return addresses;
}

template <typename Visit>
void forEachPlacedInstr(const ori::Function& fn, Visit visit) {
  uint32_t address = 0;
  for (const ori::Block& block : fn.blocks) {
    for (const Instr* instr : block.instrs) {
      visit(block, *instr, address);
      address += kInstructionBytes;
    }
  }
}

/// A register, or the register that reads as the constant zero, true or false.
mercury::Operand asRegister(Operand slot, bool uniformUnit) {
  mercury::Operand operand = {.selector = slot.selector,
                              .negate = slot.negate,
                              .absolute = slot.absolute,
                              .invert = slot.invert,
                              .reuse = slot.reuse};
  if (slot.isReg()) {
    operand.kind = kRegisterKinds[static_cast<size_t>(slot.file)];
    operand.reg = static_cast<uint8_t>(slot.bits);
  } else if (isPredicate(slot.file)) {
    operand.kind = uniformUnit ? OperandKind::UPred : OperandKind::Pred;
    operand.reg = mercury::kPT;
    operand.invert = slot.bits == 0;
  } else {
    operand.kind = uniformUnit ? OperandKind::UGpr : OperandKind::Gpr;
    operand.reg = uniformUnit ? mercury::kURZ : mercury::kRZ;
  }
  operand.width = slot.width;
  return operand;
}

/// Puts an index register into a Mem or Const operand.
void setIndex(mercury::Operand& place, Operand index) {
  if (!index.isReg()) return;
  (isUniform(index.file) ? place.ureg : place.reg) = static_cast<uint8_t>(index.bits);
}

void addSources(const Instr& instr, bool uniformUnit, mercury::Instruction& machine) {
  const std::string_view kinds = sourceKinds(instr);
  size_t end = instr.useCount;
  size_t index = 0;
  for (size_t slot = 0; slot < end; slot += instr.use(slot).width, ++index) {
    const Operand source = instr.use(slot);
    const char kind = isPredicate(source.file) || index >= kinds.size() ? 'r' : kinds[index];
    const uint32_t topBits = instr.use(slot + source.width - 1).bits;
    if (kind == 'a' || kind == 'A' || kind == 'g') {
      mercury::Operand place = {
          .kind = OperandKind::Mem, .width = source.width, .selector = source.selector, .value = instr.offset};
      setIndex(place, source);
      if (kind == 'g') {
        end -= 2;
        place.descriptor = static_cast<uint8_t>(instr.use(end).bits);
      }
      machine.addUse(place);
    } else if (kind == 'G') {
      mercury::Operand place = {.kind = OperandKind::Mem,
                                .width = source.width,
                                .descriptor = static_cast<uint8_t>(instr.use(slot + 3).bits),
                                .value = static_cast<int32_t>(instr.use(slot + 2).bits)};
      setIndex(place, source);
      machine.addUse(place);
      slot += 3;
      index += 2;
    } else if (kind == 'B') {
      machine.addUse({.kind = OperandKind::Scoreboard, .reg = static_cast<uint8_t>(source.bits)});
    } else if (kind == 'c') {
      mercury::Operand place = {.kind = OperandKind::Const,
                                .bank = static_cast<uint8_t>(source.bits),
                                .value = static_cast<int16_t>(instr.offset)};
      if (uniformUnit) place.value &= 0xffff;
      if (ori::variableOfBank(source.bits)) place = mercury::Operand{.kind = OperandKind::Const};
      setIndex(place, instr.use(slot + 1));
      machine.addUse(place);
    } else if (source.isBank() && kind == 'h') {
      machine.addUse({.kind = OperandKind::Imm, .value = source.bits >> 16});
      machine.addUse({.kind = OperandKind::Imm, .value = (source.bits & 0xffff) / 4});
    } else if (source.isBank()) {
      machine.addUse({.kind = OperandKind::Const,
                      .bank = static_cast<uint8_t>(source.bits >> 16),
                      .selector = source.selector,
                      .negate = source.negate,
                      .absolute = source.absolute,
                      .invert = source.invert,
                      .value = source.bits & 0xffff});
    } else if (kind == 's') {
      machine.addUse({.kind = OperandKind::Special, .value = source.bits});
    } else if (source.isImm() && (kind == 'k' || kind == 'i' || (kind == 'f' && topBits != 0))) {
      machine.addUse({.kind = OperandKind::Imm, .value = topBits});
    } else if (kind != 'x' && kind != 'n') {
      machine.addUse(asRegister(source, uniformUnit || kind == 'u' || kind == 'w' || kind == 'z'));
    }
  }
}

bool isRelocatedMove(const Instr& instr) { return instr.opcode == Opcode::CVTA || instr.opcode == Opcode::UCVTA; }

void addProductSources(const Instr& product, mercury::Instruction& machine) {
  using enum mercury::Mnemonic;
  const ori::Mods& mods = product.mods;
  if (mods.has(Mod::E4M3) || mods.has(Mod::E5M2)) machine.mnemonic = QGMMA;
  if (mods.has(Mod::S8) || mods.has(Mod::U8)) machine.mnemonic = IGMMA;
  if (mods.has(Mod::POPC)) machine.mnemonic = BGMMA;
  if (product.useCount > ori::kFactor) {
    mercury::Operand factor = asRegister(product.use(ori::kFactor), false);
    factor.negate = mods.has(Mod::NEGA) || mods.has(Mod::NEGA_NEGB);
    machine.mods =
        mods.without(Mod::NEGA).without(Mod::NEGA_NEGB).with(mods.has(Mod::NEGA_NEGB) ? Mod::NEGB : Mod::None);
    machine.addUse(factor);
  }
  const Operand addsSums = product.use(ori::kAddsSums);
  machine.addUse(asRegister(product.use(ori::kDescriptors), true));
  machine.addUse(asRegister(addsSums.is(0) ? ori::kZero : product.def(), false));
  machine.addUse(asRegister(addsSums, true));
  if (!mods.has(Mod::SP)) return;
  machine.addUse(asRegister(product.use(ori::kMetadata), false));
  machine.addUse({.kind = OperandKind::Imm, .value = product.offset});
}

mercury::Instruction toMachine(const Instr& instr) {
  mercury::Instruction machine = {.mnemonic = instr.mnemonic(), .mods = instr.machineMods(), .control = instr.control};
  if (isMultimemLoad(instr)) machine.mnemonic = mercury::Mnemonic::LDGMC;
  if (isDeviceReduction(instr)) machine.mnemonic = mercury::Mnemonic::UREDGR;
  for (const auto& [kind, mnemonic] : ori::kTensorProductKinds) {
    if (!isTensorProduct(instr.opcode) || !instr.mods.has(kind)) continue;
    machine.mnemonic = mnemonic;
    machine.mods = machine.mods.without(kind);
  }
  const bool uniformUnit = spelling(instr.opcode).front() == 'U';
  machine.guard = asRegister(instr.guard(), false);
  forEachOperand(instr.defs(), [&](std::span<Operand> def) {
    const bool isLeader = instr.opcode == Opcode::ELECT && machine.defCount == 0;
    machine.addDef(asRegister(def.front(), uniformUnit || isLeader || instr.opcode == Opcode::VOTEU));
    machine.defs().back().invert = false;
  });
  if (isRelocatedMove(instr)) {
    machine.addUse({.kind = OperandKind::Imm});
  } else if (instr.opcode == Opcode::GMMA) {
    addProductSources(instr, machine);
  } else if (instr.opcode != Opcode::WARPGROUP || isGroupWait(instr)) {
    addSources(instr, uniformUnit, machine);
  }
  return machine;
}

/// See older_chips.h. `descriptor` is the register of the global one.
void respellForOlderChips(const target::Target& target, uint32_t descriptor, mercury::Instruction& machine) {
  if (machine.mods.has(Mod::REL) && machine.mnemonic == mercury::Mnemonic::BRA)
    machine.mnemonic = mercury::Mnemonic::CALL;
  if (machine.mnemonic == mercury::Mnemonic::ENDCOLLECTIVE) machine.mnemonic = mercury::Mnemonic::RET;
  for (mercury::Operand& use : machine.uses()) {
    if (use.descriptor == mercury::kAbsent) continue;
    if (!target.hasDescriptor()) use.descriptor = mercury::kAbsent;
    if (target.has(target::Feature::MarkedPolicies) && use.descriptor != descriptor)
      use.selector = ori::Selector::Policy;
  }
}

uint32_t sparseProductBit(const Instr& product) {
  const mercury::Mnemonic mnemonic = toMachine(product).mnemonic;
  return mnemonic == mercury::Mnemonic::QGMMA ? 1 : mnemonic == mercury::Mnemonic::HGMMA ? 2 : 4;
}

/// Some instructions raise the ISA class in `.nv.compat`.
cubin::Compatibility compatibilityOf(const Instr& instr) {
  using enum Opcode;
  constexpr cubin::Compatibility kRareProduct = {.isaClass = 4};
  switch (instr.opcode) {
    case S2R:
    case S2UR:
      return {.readsBlockZ = instr.use(0).bits == mercury::kBlockZRegister};
    case TEX:
    case TLD:
    case TLD4:
    case TXD:
    case TXQ:
    case SULD:
    case SUST:
    case SURED:
      return cubin::kUsesTexturesOrFp8;
    case F2FP:
      return instr.mods.has(Mod::E4M3) || instr.mods.has(Mod::E5M2) ? cubin::kUsesTexturesOrFp8
                                                                    : cubin::Compatibility();
    case OMMA_16864:
      return {.isaClass = 3};
    case IMMA:
      return instr.mods.has(Mod::N8816) ? kRareProduct : cubin::Compatibility();
    case DMMA:
      return instr.mods.has(Mod::N8x8x4) ? cubin::Compatibility() : kRareProduct;
    case BMMA:
      return kRareProduct;
    case LDTM:
    case STTM:
    case TCATOMSWS:
    case UTCBAR_1CTA:
    case UTCBAR_2CTA:
    case UTCCP_1CTA:
    case UTCCP_2CTA:
    case UTCSHIFT_1CTA:
    case UTCSHIFT_2CTA:
      return {.isaClass = 2, .usesTensorMemory = true};
    case UTCMMA_1CTA:
    case UTCMMA_2CTA:
      return {.isaClass = 3, .usesTensorMemory = true, .multipliesBytesThere = instr.mods.has(Mod::S8)};
    default:
      return {};
  }
}

/// A hash of all of an instruction but its register numbers, nonzero constants and control fields.
uint64_t shapeOf(const Instr& instr, uint32_t sm) {
  uint64_t hash = uint64_t{sm} << 32 | static_cast<uint64_t>(instr.opcode);
  const auto mix = [&](uint64_t word) { hash = (std::rotl(hash, 23) ^ word) * 0x9e3779b97f4a7c15; };
  for (const uint64_t word : std::bit_cast<std::array<uint64_t, 2>>(instr.mods)) mix(word);
  for (Operand slot : std::span(instr.slots, &instr.guard() + 1)) {
    slot.bits = std::min(slot.bits, slot.isImm() ? 1U : 0U);
    mix(std::bit_cast<uint64_t>(slot));
  }
  return hash;
}

/// The shapes of which this thread has decoded a word. It may forget.
constexpr size_t kShapeIndexBits = 11;
constinit thread_local std::array<uint64_t, size_t{1} << kShapeIndexBits> checkedShapes{};

void checkWord(const mercury::Isa& isa, const mercury::Instruction& machine, mercury::Word word, uint32_t address,
               uint32_t line) {
  const std::optional<mercury::Instruction> decoded = decode(isa, word, address);
  if (!decoded || !sameMeaning(machine, *decoded)) {
    throw CompileError(line, fmt::format("Internal error: '{}' decodes to something else", describe(machine)));
  }
}

void appendWord(ori::Function& fn, const mercury::Instruction& machine, uint32_t line, bool decodes = true) {
  const mercury::Isa& isa = fn.target->isa();
  const auto address = static_cast<uint32_t>(fn.code.words.size()) * kInstructionBytes;
  const std::optional<mercury::Word> word = encode(isa, machine, address);
  if (!word) throw CompileError(line, fmt::format("Internal error: no encoding for '{}'", describe(machine)));
  if (decodes) checkWord(isa, machine, *word, address, line);
  append(fn.code.words, *word);
  fn.code.lines.push_back(line);
}

void listIndirectBranch(ori::Function& fn, const ori::Block& block, const Instr& branch, uint32_t address,
                        const IdMap<BlockId, uint32_t>& addresses) {
  const ori::JumpTable& table = fn.jumpTables[branch.offset];
  std::vector<uint32_t>& bank = fn.code.jumpTables;
  bank.resize(std::max(bank.size(), table.bankOffset / 4 + table.successors.size()));
  ori::IndirectBranch& listed = fn.code.indirectBranches.emplace_back(ori::IndirectBranch{.address = address});
  for (const uint32_t edge : table.successors) listed.targets.push_back(addresses[block.succs[edge]]);
  std::ranges::copy(listed.targets, bank.begin() + table.bankOffset / 4);
}

/// The address after each call, in order.
std::vector<uint32_t> returnAddresses(const ori::Function& fn) {
  std::vector<uint32_t> addresses;
  if (!fn.mayContain(Opcode::CALL)) return addresses;
  forEachPlacedInstr(fn, [&](const ori::Block&, const Instr& instr, uint32_t address) {
    if (instr.opcode == Opcode::CALL) addresses.push_back(address + kInstructionBytes);
  });
  return addresses;
}

/// In a whole program, these count from the start of the kernel.
bool isRelativeToSection(const Instr& instr) {
  return instr.opcode == Opcode::BRX ||
         (instr.mods.has(Mod::REL) && instr.useCount != 0 && instr.opcode != Opcode::ENDCOLLECTIVE);
}

void listCall(ori::Function& fn, const Instr& call, uint32_t address) {
  if (call.useCount == 0) {
    const bool outside = call.mods.has(Mod::ABS) && !fn.options.relocatable;
    const ori::Symbol callee = {outside ? ori::Symbol::Kind::Service : ori::Symbol::Kind::Function,
                                static_cast<uint32_t>(call.offset)};
    fn.code.relocations.push_back({address, ori::abi::kCallTarget, callee});
  } else if (call.offset == ori::abi::kService) {
    fn.code.serviceCalls.push_back(address);
  }
}

/// From sm_100 on, ptxas marks each instruction of a barrier that a BREAK names.
void markBrokenRegions(ori::Function& fn) {
  constexpr uint32_t kFirstMarkingSm = 100;
  if (fn.target->sm < kFirstMarkingSm || !fn.mayContain(Opcode::BREAK)) return;
  uint32_t broken = 0;
  for (const bool marks : {false, true}) {
    for (const ori::Block& block : fn.blocks) {
      for (Instr* instr : block.instrs) {
        if (!instr->is(Opcode::BSSY) && !instr->is(Opcode::BSYNC) && !instr->is(Opcode::BREAK)) continue;
        const uint32_t barrier = 1U << (instr->is(Opcode::BSSY) ? instr->def() : instr->uses().back()).bits;
        if (instr->is(Opcode::BREAK)) broken |= barrier;
        if (marks && (broken & barrier) != 0) instr->mods.add(Mod::RELIABLE);
      }
    }
  }
}

}  // namespace

void encodeInstructions(ori::Function& fn) {
  markBrokenRegions(fn);
  const IdMap<BlockId, uint32_t> addresses = blockAddresses(fn);
  // A region's opening instruction points just past its closing one.
  llvm::DenseMap<std::pair<uint32_t, int32_t>, uint32_t> regionEnds;
  const auto regionKey = [](bool collective, const Instr& instr) {
    return std::pair(collective ? 1U : 0U, instr.offset);
  };
  size_t count = 0;
  forEachPlacedInstr(fn, [&](const ori::Block&, const Instr& instr, uint32_t address) {
    ++count;
    if (instr.opcode == Opcode::BSYNC || instr.opcode == Opcode::ENDCOLLECTIVE) {
      regionEnds[regionKey(instr.opcode != Opcode::BSYNC, instr)] = address + kInstructionBytes;
    }
  });

  fn.code.words.reserve(count + 2 * kWordsPerLine);
  fn.code.lines.reserve(count + 2 * kWordsPerLine);
  const std::vector<uint32_t> returns = returnAddresses(fn);
  const std::span<uint64_t> checked = checkedShapes;
  const bool isOlderChip = !fn.target->has(mercury::Mnemonic::ENDCOLLECTIVE);
  const std::vector<mercury::Instruction> preamble = preambleOf(fn);
  uint32_t counterRead = 0;
  forEachPlacedInstr(fn, [&](const ori::Block&, const Instr& instr, uint32_t address) {
    if (address / kInstructionBytes < preamble.size())
      return appendWord(fn, preamble[address / kInstructionBytes], instr.line);
    mercury::Instruction machine = toMachine(instr);
    if (isOlderChip) respellForOlderChips(*fn.target, descriptorRegisterOf(fn), machine);
    if (instr.opcode == Opcode::LEPC) {
      counterRead = address;
      if (fn.target->has(target::Feature::RelativeCounter))
        machine.addUse({.kind = OperandKind::Target, .value = *std::ranges::upper_bound(returns, address)});
    } else if (instr.opcode == Opcode::IADD3 && instr.offset == ori::abi::kToReturnAddress) {
      machine.uses()[1].value = *std::ranges::upper_bound(returns, address) - counterRead;
    } else if (instr.opcode == Opcode::MOV && instr.offset == ori::abi::kToReturnAddress) {
      machine.uses()[0].value = address + 2 * kInstructionBytes;
    } else if (machine.mnemonic == mercury::Mnemonic::RET ||
               (instr.opcode == Opcode::CALL && (instr.useCount == 0 || instr.mods.has(Mod::REL)))) {
      machine.addUse({.kind = OperandKind::Target});
    } else if (instr.opcode == Opcode::BRA) {
      machine.addUse({.kind = OperandKind::Target, .value = addresses[BlockId(instr.offset)]});
    } else if (instr.opcode == Opcode::BSSY || (instr.opcode == Opcode::WARPSYNC && instr.mods.has(Mod::COLLECTIVE))) {
      const auto end = regionEnds.find(regionKey(instr.opcode != Opcode::BSSY, instr));
      if (end == regionEnds.end()) throw CompileError(instr.line, "Internal error: a convergence region has no end");
      machine.addUse({.kind = OperandKind::Target, .value = end->second});
    }
    const uint64_t shape = shapeOf(instr, fn.target->sm);
    uint64_t& known = checked[shape >> (64 - kShapeIndexBits)];
    appendWord(fn, machine, instr.line, fn.options.decodesEveryWord || known != shape);
    known = shape;
  });
}

void finishCode(ori::Function& fn) {
  const IdMap<BlockId, uint32_t> addresses = blockAddresses(fn);
  ori::MachineCode& code = fn.code;
  const std::vector<uint32_t> returns = returnAddresses(fn);
  forEachPlacedInstr(fn, [&](const ori::Block& block, const Instr& instr, uint32_t address) {
    if (instr.opcode == Opcode::EXIT) code.exits.push_back(address);
    if (instr.opcode == Opcode::BPT && instr.offset == ori::kCanaryTrap) code.canaryTraps.push_back(address);
    if (isRelocatedMove(instr)) {
      const ori::Symbol symbol = {static_cast<ori::Symbol::Kind>(instr.use(1).bits), instr.use(2).bits};
      auto addend = static_cast<int64_t>(uint64_t{instr.use(4).bits} << 32 | instr.use(3).bits);
      if (symbol.kind == ori::Symbol::Kind::Self) addend = *std::ranges::upper_bound(returns, address);
      code.relocations.push_back({address, instr.use(0).bits, symbol, addend});
    }
    const bool readsBank = instr.opcode == Opcode::LDC || instr.opcode == Opcode::ULDC;
    if (const auto variable = ori::variableOfBank(readsBank ? instr.use(0).bits : 0)) {
      const bool longer = instr.opcode == Opcode::ULDC && fn.target->has(target::Feature::LateUniformLoads);
      code.relocations.push_back({address,
                                  static_cast<uint32_t>(longer ? cubin::RelocationType::LongConstantOperand
                                                               : cubin::RelocationType::ConstantOperand),
                                  *variable, instr.offset});
    }

    if (!fn.isKernel && !fn.options.relocatable && isRelativeToSection(instr)) {
      code.relocations.push_back({address, ori::abi::kSectionStart});
    }
    if (instr.opcode == Opcode::GMMA && instr.mods.has(Mod::SP)) code.sparseProducts |= sparseProductBit(instr);
    fn.resources.compatibility.include(compatibilityOf(instr));
    if (instr.flags.spill) code.spills.push_back(address);
    if (instr.opcode == Opcode::BRX) listIndirectBranch(fn, block, instr, address, addresses);
  });

  code.length = static_cast<uint32_t>(code.words.size());
  padCode(fn);
  fn.stage = ori::Stage::Encoded;
}

void listCalls(ori::Function& fn) {
  if (!fn.mayContain(Opcode::CALL)) return;
  forEachPlacedInstr(fn, [&](const ori::Block&, const Instr& instr, uint32_t address) {
    if (instr.opcode == Opcode::CALL) listCall(fn, instr, address);
  });
}

void padCode(ori::Function& fn) {
  ori::MachineCode& code = fn.code;
  code.words.resize(code.length);
  code.lines.resize(code.length);
  // Instructions are fetched ahead, so a branch to itself and at least one cache line of NOPs follow the code.
  constexpr mercury::Control kIdle = {.stall = 0, .yield = true};
  mercury::Instruction loop = {.mnemonic = mercury::Mnemonic::BRA, .control = kIdle};
  loop.addUse({.kind = OperandKind::Target, .value = static_cast<int64_t>(code.words.size() * kInstructionBytes)});
  appendWord(fn, loop, 0);
  const size_t padded = llvm::alignTo(code.words.size() + kWordsPerLine, kWordsPerLine);
  appendWord(fn, {.mnemonic = mercury::Mnemonic::NOP, .control = kIdle}, 0);
  code.words.resize(padded, code.words.back());
  code.lines.resize(padded);
}

}  // namespace ptxng::emit
