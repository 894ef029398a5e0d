#include "diff/consistency.h"

#include <fmt/core.h>
#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/BinaryFormat/ELF.h>
#include <llvm/Support/Endian.h>

#include <algorithm>

#include "cubin/generation.h"
#include "diff/facts.h"
#include "diff/listing.h"
#include "diff/records.h"
#include "mercury/codec.h"
#include "target/target.h"

namespace ptxng::diff {
namespace {

namespace elf = llvm::ELF;
using cubin::AttributeCode;
using cubin::kInstructionBytes;
using mercury::Instruction;
using mercury::Mod;
using mercury::OperandKind;

bool isOneOf(const Instruction& instruction, std::initializer_list<mercury::Mnemonic> mnemonics) {
  return llvm::is_contained(mnemonics, instruction.mnemonic);
}

using enum mercury::Mnemonic;

enum OffsetList : uint8_t {
  kExits,
  kBranches,
  kWarpSyncs,
  kWarpWide,
  kMbarriers,
  kServices,
  kCanaryTraps,
  kSpills,
  kPartialLoads,
  kNoList
};

struct ListRule {
  std::string_view name;
  bool (*mayName)(const Instruction&);
};
constexpr auto kListRules = std::to_array<ListRule>({
    {"exits", [](const Instruction& i) { return i.mnemonic == EXIT; }},
    {"indirect branches", [](const Instruction& i) { return isOneOf(i, {BRX, BRXU}); }},
    {"warp operations",
     [](const Instruction& i) {
       return isOneOf(i, {SHFL, VOTE, VOTEU, MATCH, REDUX, CREDUX, NOP, BAR, WARPSYNC, CALL});
     }},
    {"warp-wide instructions",
     [](const Instruction& i) { return isOneOf(i, {SHFL, VOTE, VOTEU, MATCH, REDUX, CREDUX}); }},
    {"mbarrier instructions", [](const Instruction& i) { return isOneOf(i, {SYNCS, ARRIVES, NOP}); }},
    {"calls of the driver", [](const Instruction& i) { return i.mnemonic == CALL && i.mods.has(Mod::ABS); }},
    {"traps of the stack protector", [](const Instruction& i) { return i.mnemonic == BPT; }},
    {"spills", [](const Instruction& i) { return isOneOf(i, {LDL, STL}); }},
    {"loads with unused bytes", [](const Instruction& i) { return isOneOf(i, {LD, LDG, LDS, LDL, LDC}); }},
});

constexpr size_t kMbarrierWords = 4;

std::vector<uint32_t> everyNth(const std::vector<uint32_t>& words, size_t stride) {
  std::vector<uint32_t> picked;
  for (size_t at = 0; at < words.size(); at += stride) picked.push_back(words[at]);
  return picked;
}

bool isOfPtxBeforeVolta(const cubin::File& file) {
  constexpr size_t kTargetOffset = 26;
  const cubin::Section* note = file.findSection(".note.nv.cuinfo");
  return note != nullptr && note->data.size() > kTargetOffset && note->data[kTargetOffset] < 70;
}

class KernelChecker {
 public:
  KernelChecker(const cubin::File& file, const cubin::Kernel& kernel)
      : file_(file),
        kernel_(kernel),
        mayLackSync_(isOfPtxBeforeVolta(file) || !cubin::generationOf(file.sm()).sinceHopper),
        lists_(kernel.code.size() / kInstructionBytes, kNoList) {}

  std::vector<std::string> run() && {
    readLists();
    for (uint32_t index = 0; index < lists_.size(); ++index) {
      if (const std::optional<Instruction> instruction = decodeAt(file_, kernel_, index)) check(index, *instruction);
    }
    checkMbarriers();
    checkRelocations();
    checkCounts();
    return std::move(findings_);
  }

 private:
  template <typename... Arguments>
  void report(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    findings_.push_back(fmt::format(format, std::forward<Arguments>(arguments)...));
  }
  bool isInstruction(uint64_t offset) const { return offset % kInstructionBytes == 0 && offset < kernel_.code.size(); }
  bool has(AttributeCode code) const {
    return llvm::any_of(kernel_.attributes, [&](const cubin::Attribute& attribute) { return attribute.code == code; });
  }
  std::string quoted(const Instruction& instruction, uint64_t offset) const {
    return fmt::format("'{}' at {:#x}", print(*mercury::findIsa(file_.sm()), instruction, offset), offset);
  }

  void mark(OffsetList list, const std::vector<uint32_t>& offsets) {
    for (const uint32_t offset : offsets) {
      if (!isInstruction(offset)) {
        report("the list of {} names {:#x}, where no instruction starts", kListRules[list].name, offset);
      } else if (std::exchange(lists_[offset / kInstructionBytes], list) == list) {
        report("the list of {} names {:#x} twice", kListRules[list].name, offset);
      }
    }
  }

  void readLists() {
    mark(kPartialLoads, everyNth(wordsOf(kernel_, AttributeCode::UnusedLoadBytes), 2));
    mark(kSpills, spillOffsetsOf(kernel_));
    mark(kCanaryTraps, wordsOf(kernel_, AttributeCode::CanaryTrapOffsets));
    mark(kExits, kernel_.exitOffsets);
    mark(kWarpSyncs, wordsOf(kernel_, AttributeCode::WarpSyncOffsets));
    mark(kWarpWide, wordsOf(kernel_, AttributeCode::WarpWideOffsets));
    mark(kMbarriers, everyNth(wordsOf(kernel_, AttributeCode::MbarrierOffsets), kMbarrierWords));
    mark(kServices, wordsOf(kernel_, AttributeCode::SyscallOffsets));
    llvm::DenseSet<uint64_t> tableEntries;
    const cubin::Section* tables = kernel_.constantBanks[target::kJumpTableBank];
    for (size_t at = 0; tables != nullptr && at + 4 <= tables->data.size(); at += 4)
      tableEntries.insert(llvm::support::endian::read32le(&tables->data[at]));
    for (const auto& [offset, targets] : kernel_.indirectBranches) {
      mark(kBranches, {offset});
      for (const uint32_t target : targets) {
        if (!isInstruction(target))
          report("the indirect branch at {:#x} leads to {:#x}, where no instruction starts", offset, target);
        // In a linked program, a device function's tables are in the banks of its kernels.
        if (mercury::findIsa(file_.sm()) != nullptr && (tables != nullptr || kernel_.isEntry) &&
            !tableEntries.contains(target))
          report("bank 2 lacks {:#x}, a target of the indirect branch at {:#x}", target, offset);
      }
    }
    const size_t operations = wordsOf(kernel_, AttributeCode::WarpSyncOffsets).size();
    const size_t masks = wordsOf(kernel_, AttributeCode::WarpSyncMasks).size();
    if (operations != masks) report("{} warp operations are listed, with {} masks", operations, masks);
  }

  /// ptxas lists neither an arrival that also expects bytes, nor the test that opens its own waiting loop.
  OffsetList neededList(const Instruction& instruction) const {
    if (instruction.mnemonic == EXIT) return kExits;
    if (isOneOf(instruction, {BRX, BRXU})) return kBranches;
    const bool readsActiveMask = instruction.mnemonic == VOTE && instruction.use(0).reg == mercury::kPT;
    if (isOneOf(instruction, {SHFL, VOTE, MATCH, REDUX})) return readsActiveMask || mayLackSync_ ? kNoList : kWarpSyncs;
    if (instruction.mnemonic == SYNCS && llvm::any_of(instruction.mods, [](Mod mod) {
          return llvm::is_contained({Mod::EXCH, Mod::TRYWAIT, Mod::A1T0, Mod::ART0}, mod);
        })) {
      return kMbarriers;
    }
    // Without relocations in the code, only the driver's functions have absolute addresses.
    const bool callsDriver =
        kListRules[kServices].mayName(instruction) && file_.type() == elf::ET_EXEC && kernel_.text->relocations.empty();
    return callsDriver ? kServices : kNoList;
  }

  bool leadsToLaneLoop(uint32_t index) const {
    for (; index < lists_.size(); ++index) {
      const std::optional<Instruction> next = decodeAt(file_, kernel_, index);
      if (next && isOneOf(*next, {BRA, EXIT})) return next->mods.has(Mod::ANY);
    }
    return false;
  }

  void check(uint32_t index, const Instruction& instruction) {
    const uint32_t offset = index * kInstructionBytes;
    const OffsetList listed = lists_[index];
    if (listed != kNoList && !kListRules[listed].mayName(instruction)) {
      report("the list of {} names {}", kListRules[listed].name, quoted(instruction, offset));
    }
    OffsetList needed = neededList(instruction);
    // Where ptxas wraps an access in a loop over lanes, it lists a NOP before the loop instead.
    if (isOneOf(instruction, {SYNCS, ARRIVES}) && std::exchange(announced_, false)) needed = kNoList;
    if (instruction.mnemonic == NOP && listed == kMbarriers) {
      announced_ = leadsToLaneLoop(index);
      if (!announced_) report("the list of mbarrier instructions names {}", quoted(instruction, offset));
    }
    if (needed != kNoList && needed != listed && !(needed == kWarpSyncs && listed == kWarpWide)) {
      report("the list of {} lacks {}", kListRules[needed].name, quoted(instruction, offset));
    }
    for (const mercury::Operand& operand :
         llvm::concat<const mercury::Operand>(instruction.defs(), instruction.uses())) {
      const bool isRegister =
          llvm::is_contained({OperandKind::Gpr, OperandKind::Mem, OperandKind::Const}, operand.kind);
      if (isRegister && operand.reg != mercury::kRZ)
        registers_ = std::max<uint32_t>(registers_, operand.reg + operand.width);
    }
    if (instruction.mnemonic == BAR && instruction.useCount != 0 && instruction.use(0).kind == OperandKind::Imm) {
      barriers_ = std::max<uint32_t>(barriers_, instruction.use(0).value + 1);
    }
    const bool readsBlockZ = isOneOf(instruction, {S2R, S2UR}) && instruction.use(0).value == mercury::kBlockZRegister;
    if (readsBlockZ && !cubin::generationOf(file_.sm()).sinceHopper && !has(AttributeCode::ReadsBlockZ))
      report("no record says that the code has {}", quoted(instruction, offset));
    splits_ |= instruction.mnemonic == BSSY;
    changesRegisters_ |= instruction.mnemonic == USETMAXREG;
  }

  /// Each entry repeats the address operand of its instruction.
  void checkMbarriers() {
    const std::vector<uint32_t> words = wordsOf(kernel_, AttributeCode::MbarrierOffsets);
    if (words.empty() == has(AttributeCode::MbarrierCount))
      report("the count of mbarriers and the list of their instructions do not come together");
    for (size_t at = 0; at + kMbarrierWords <= words.size(); at += kMbarrierWords) {
      const auto instruction =
          isInstruction(words[at]) ? decodeAt(file_, kernel_, words[at] / kInstructionBytes) : std::nullopt;
      if (!instruction) continue;
      const auto address = std::ranges::find(instruction->uses(), OperandKind::Mem, &mercury::Operand::kind);
      if (address == instruction->uses().end()) continue;
      const uint32_t uniform =
          address->ureg >= mercury::kAbsent ? target::findTarget(file_.architecture())->zeroUniform() : address->ureg;
      if (words[at + 1] != address->reg || static_cast<int32_t>(words[at + 2]) != address->value ||
          words[at + 3] >> 16 != uniform) {
        report("the list of mbarrier instructions gives another address for {}", quoted(*instruction, words[at]));
      }
    }
  }

  void checkRelocations() {
    const std::vector<uint32_t> externs = wordsOf(kernel_, AttributeCode::Externs);
    for (const auto& [offset, type, symbol, addend] : kernel_.text->relocations) {
      const std::string_view name = symbolName(file_, symbol);
      if (!isInstruction(offset)) {
        report("the relocation to {} is at {:#x}, where no instruction starts", name, offset);
        continue;
      }
      const bool calls = isCall(type);
      if (calls && file_.symbols()[symbol].section == nullptr && !llvm::is_contained(externs, symbol)) {
        report("the list of external functions lacks {}", name);
      }
      const std::optional<Instruction> instruction = decodeAt(file_, kernel_, offset / kInstructionBytes);
      const auto isPatchable = [&](const mercury::Operand& operand) {
        if (type == cubin::RelocationType::ConstantOperand || type == cubin::RelocationType::LongConstantOperand)
          return operand.kind == OperandKind::Const;
        return llvm::is_contained({OperandKind::Imm, OperandKind::Mem, OperandKind::Const, OperandKind::Target},
                                  operand.kind);
      };
      // Before sm_90 ptxas lets the linker turn a YIELD into a NOP.
      if (instruction && instruction->mnemonic == YIELD && name.empty()) continue;
      // An indirect call has a field for an offset too.
      if (instruction && instruction->mnemonic != CALL && (calls || llvm::none_of(instruction->uses(), isPatchable))) {
        report("the relocation to {} does not fit {}", name, quoted(*instruction, offset));
      }
    }
  }

  void checkCounts() {
    if (changesRegisters_ != has(AttributeCode::RegisterReconfiguration) && mercury::findIsa(file_.sm()) != nullptr) {
      report("the record about changing registers does not match the code");
    }
    if (!changesRegisters_ && registers_ > kernel_.registerCount) {
      report("the code uses {} registers, and {} are declared", registers_, kernel_.registerCount);
    }
    if (kernel_.registerLimit != 0 && kernel_.registerCount > kernel_.registerLimit) {
      report("{} registers are declared, with a limit of {}", kernel_.registerCount, kernel_.registerLimit);
    }
    if (barriers_ > kernel_.barrierCount)
      report("the code uses {} barriers, and {} are declared", barriers_, kernel_.barrierCount);
    if (splits_ && kernel_.isEntry && !has(AttributeCode::CallStackSize))
      report("the code has a BSSY, and no record of the convergence stack");
    if (kernel_.isEntry && file_.type() == elf::ET_EXEC && kernel_.stackSize < kernel_.frameSize) {
      report("the frame has {} bytes, and the stack {}", kernel_.frameSize, kernel_.stackSize);
    }
  }

  const cubin::File& file_;
  const cubin::Kernel& kernel_;
  /// A shuffle or vote without `.sync` is in no list, and before sm_90 the call of its routine is listed in its place.
  const bool mayLackSync_;
  std::vector<OffsetList> lists_;  ///< For each instruction.
  uint32_t registers_ = 0;
  uint32_t barriers_ = 0;
  bool announced_ = false;
  bool splits_ = false;
  bool changesRegisters_ = false;
  std::vector<std::string> findings_;
};

/// Each section that is loaded lies in a segment, and a segment has room for its sections and their padding only.
void checkSegments(const cubin::File& file, std::vector<std::string>& findings) {
  constexpr uint64_t kSegmentPadding = 16;
  std::vector<bool> loaded(file.sections().size());
  for (const cubin::Segment& segment : file.segments()) {
    uint64_t least = 0;
    uint64_t padding = kSegmentPadding;
    const cubin::Section* first = nullptr;
    for (const cubin::Section& section : file.sections()) {
      if (!segment.holds(section)) continue;
      loaded[section.index] = true;
      least += section.size;
      padding += 2 * section.alignment;
      if (first == nullptr) first = &section;
    }
    if (first != nullptr && (segment.memorySize < least || segment.memorySize - least > padding)) {
      findings.push_back(
          fmt::format("the segment of {} has {} bytes, for sections of {}", first->name, segment.memorySize, least));
    }
  }
  for (const cubin::Section& section : file.sections()) {
    if (section.isLoaded() && section.size != 0 && !loaded[section.index])
      findings.push_back(fmt::format("no segment loads {}", section.name));
  }
}

void checkCallGraph(const cubin::File& file, std::vector<std::string>& findings) {
  llvm::DenseSet<std::pair<uint64_t, uint64_t>> edges;
  for (const auto& [list, caller, callee] : readPairs(file, ".nv.callgraph")) {
    if (list == CallGraphEntry::kCalls) edges.insert({caller, callee});
  }
  for (const cubin::Kernel& kernel : file.kernels()) {
    for (const cubin::Relocation& each : kernel.text->relocations) {
      if (!isCall(each.type) || !edges.insert({kernel.symbol, each.symbol}).second) continue;
      findings.push_back(
          fmt::format("the call graph lacks the call of {} in {}", symbolName(file, each.symbol), kernel.name));
    }
  }
}

void checkAddressBank(const cubin::Section& bank, std::vector<std::string>& findings) {
  llvm::DenseSet<uint64_t> slots;
  for (const cubin::Relocation& each : bank.relocations) {
    if (each.offset % 8 == 0 && each.offset + 8 <= bank.size && slots.insert(each.offset / 8).second) continue;
    findings.push_back(fmt::format("the address at {} of {} has no slot of its own", each.offset, bank.name));
  }
}

}  // namespace

std::vector<std::string> findInconsistencies(const cubin::File& file) {
  std::vector<std::string> findings;
  if (file.type() == elf::ET_EXEC) checkSegments(file, findings);
  checkCallGraph(file, findings);
  if (const cubin::Section* bank = file.findSection(".nv.constant4")) checkAddressBank(*bank, findings);
  return findings;
}

std::vector<std::string> findInconsistencies(const cubin::File& file, const cubin::Kernel& kernel) {
  return KernelChecker(file, kernel).run();
}

bool picksBarriersAtRunTime(const cubin::File& file, const cubin::Kernel& kernel) {
  for (uint32_t index = 0, end = countInstructions(kernel); index < end; ++index) {
    const std::optional<Instruction> instruction = decodeAt(file, kernel, index);
    if (instruction && instruction->mnemonic == BAR && instruction->useCount != 0 &&
        instruction->use(0).kind == OperandKind::Gpr)
      return true;
  }
  return false;
}

}  // namespace ptxng::diff
