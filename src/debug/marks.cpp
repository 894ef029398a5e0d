#include "debug/marks.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>

#include "debug/register_map.h"

namespace ptxng::debug {
namespace {

using ori::Instr;
using ori::Mark;

bool marks(const Instr& instr, Mark::Kind kind) { return instr.isMark() && Mark::of(instr).kind == kind; }

/// The marked blocks, with the addresses that their instructions got. Since then instructions have been added, and
/// before sm_90 collective regions have moved to blocks of their own.
PlacedBlocks placeMarkedBlocks(const ori::Function& fn) {
  PlacedBlocks placed;
  uint32_t address = 0;
  for (size_t index = 0; index < fn.blocks.size(); ++index) {
    const std::vector<Instr*>& final = fn.blocks[ori::BlockId(index)].instrs;
    std::vector<PlacedInstr>& block = placed.emplace_back();
    auto next = final.begin();
    const auto here = [&] { return address + static_cast<uint32_t>(next - final.begin()) * cubin::kInstructionBytes; };
    if (index >= fn.debug.markedBlocks.size()) continue;
    for (const Instr* instr : fn.debug.markedBlocks[index]) {
      const uint32_t begin = here();
      const auto found = instr->isMark() ? final.end() : std::find(next, final.end(), instr);
      if (found != final.end()) next = found + 1;
      block.push_back({instr, begin, here()});
    }
    address += static_cast<uint32_t>(final.size()) * cubin::kInstructionBytes;
  }
  return placed;
}

void addLabels(const ptx::Body& body, const ori::Function& fn, const PlacedBlocks& placed, FunctionInfo& info) {
  IdMap<ptx::LabelId, std::optional<uint32_t>> addresses(body.labels.size());
  for (const std::vector<PlacedInstr>& block : placed) {
    for (const PlacedInstr& each : block) {
      if (marks(*each.instr, Mark::Kind::Label)) addresses[ptx::LabelId(Mark::of(*each.instr).index)] = each.begin;
    }
  }
  const auto isLabel = [](const ptx::Instr& instr) { return instr.opcode == ptx::Opcode::Label; };
  // The labels around the whole body take in the prologue, and as with ptxas the padding.
  const bool sharesSection = !fn.options.relocatable && fn.takesPartInCalls();
  uint32_t address = fn.code.length * cubin::kInstructionBytes;
  const size_t leading = std::ranges::find_if_not(body.instrs, isLabel) - body.instrs.begin();
  for (size_t position = body.instrs.size(); position-- > 0;) {
    if (!isLabel(body.instrs[position])) continue;
    const ptx::LabelId label = body.operands(body.instrs[position])[0].label();
    // One that is never reached stands for the next that is.
    address = std::min(address, addresses[label].value_or(address));
    uint32_t shown = position < leading ? 0 : address;
    if (position + 1 == body.instrs.size() && position != 0) {
      shown = (sharesSection ? fn.code.length : fn.code.words.size()) * cubin::kInstructionBytes;
    }
    info.symbols.push_back({body.labels[label].name, LocalSymbol::Kind::Code, shown});
  }
}

}  // namespace

void detachMarks(ori::Function& fn) {
  if (!fn.options.debug) return;
  for (ori::Block& block : fn.blocks) {
    // What was hoisted or is computed again must not look like a visit to its line.
    uint32_t statement = fn.debug.markedBlocks.empty() ? fn.debug.line : 0;
    for (Instr* instr : block.instrs) {
      if (marks(*instr, Mark::Kind::Statement)) statement = instr->line;
      if (statement != 0) instr->line = statement;
    }
    uint32_t lineWithCode = 0;
    for (Instr* instr : llvm::reverse(block.instrs)) {
      if (marks(*instr, Mark::Kind::Statement) && instr->line != lineWithCode) {
        fn.setOpcode(*instr, ori::Opcode::NOP);
        instr->form = ori::Form::Machine;
        instr->offset = 0;
      }
      if (marks(*instr, Mark::Kind::Results)) lineWithCode = 0;
      if (!instr->isMark()) lineWithCode = instr->line;
    }
    fn.debug.markedBlocks.push_back(block.instrs);
    std::erase_if(block.instrs, [](const Instr* instr) { return instr->isMark(); });
  }
}

void readMarks(const ptx::Body& body, const ori::Function& fn, FunctionInfo& info) {
  const PlacedBlocks placed = placeMarkedBlocks(fn);
  info.symbols.push_back({info.name, LocalSymbol::Kind::Code, 0});
  addLabels(body, fn, placed, info);
  for (const auto& [name, value, inFrame] : fn.debug.variables) {
    info.symbols.push_back({name, inFrame ? LocalSymbol::Kind::Frame : LocalSymbol::Kind::Constant,
                            int64_t{value} - (inFrame ? fn.debug.frameTop : 0)});
  }
  info.registers = mapRegisters(body, fn, placed);
}

}  // namespace ptxng::debug
