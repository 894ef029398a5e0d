#include "emit/routines.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>

#include "emit/passes.h"
#include "mercury/codec.h"
#include "ori/abi.h"
#include "support/diagnostics.h"

namespace ptxng::emit {
namespace {

void appendMoved(std::vector<uint32_t>& list, const std::vector<uint32_t>& addresses, uint32_t start) {
  for (const uint32_t address : addresses) list.push_back(start + address);
}

void appendJumpTables(ori::MachineCode& code, const ori::Function& callee, uint32_t start) {
  code.jumpTables.resize(std::max(code.jumpTables.size(), callee.code.jumpTables.size()));
  for (size_t entry = callee.resources.firstTableByte / 4; entry < callee.code.jumpTables.size(); ++entry) {
    code.jumpTables[entry] = start + callee.code.jumpTables[entry];
  }
  for (const ori::IndirectBranch& branch : callee.code.indirectBranches) {
    code.indirectBranches.push_back({.address = start + branch.address});
    appendMoved(code.indirectBranches.back().targets, branch.targets, start);
  }
}

/// Gives the last operand of the instruction at `address` this value, be it a constant or a place in the code.
void patch(ori::Function& kernel, uint32_t address, int64_t value) {
  const mercury::Isa& isa = kernel.target->isa();
  mercury::Word& word = kernel.code.words[address / mercury::kInstructionBytes];
  std::optional<mercury::Instruction> instruction = decode(isa, word, address);
  if (instruction) instruction->uses().back().value = value;
  const std::optional<mercury::Word> patched = instruction ? encode(isa, *instruction, address) : std::nullopt;
  if (!patched) throw CompileError(0, "Internal error: a call cannot be resolved");
  word = *patched;
}

}  // namespace

uint32_t appendRoutine(ori::Function& kernel, const ori::Function& callee) {
  ori::MachineCode& code = kernel.code;
  const ori::MachineCode& added = callee.code;
  const uint32_t start = code.length * mercury::kInstructionBytes;
  code.words.resize(code.length);
  code.lines.resize(code.length);
  llvm::append_range(code.words, std::span(added.words).first(added.length));
  llvm::append_range(code.lines, std::span(added.lines).first(added.length));
  code.length += added.length;
  for (const auto list :
       {&ori::MachineCode::exits, &ori::MachineCode::spills, &ori::MachineCode::warpOperations,
        &ori::MachineCode::warpWide, &ori::MachineCode::serviceCalls, &ori::MachineCode::canaryTraps}) {
    appendMoved(code.*list, added.*list, start);
  }
  llvm::append_range(code.warpMasks, added.warpMasks);
  for (const auto& access : added.mbarrierAccesses) code.mbarrierAccesses.emplace_back(access).address += start;
  for (const ori::Relocation& relocation : added.relocations) {
    ori::Relocation& moved = code.relocations.emplace_back(relocation);
    moved.address += start;
    moved.addend += moved.symbol.kind == ori::Symbol::Kind::Self ? start : 0;
  }
  appendJumpTables(code, callee, start);
  code.sparseProducts |= added.sparseProducts;
  kernel.resources.compatibility.include(callee.resources.compatibility);
  for (const auto need : {&ori::Resources::registerCount, &ori::Resources::barrierCount}) {
    kernel.resources.*need = std::max(kernel.resources.*need, callee.resources.*need);
  }
  return start;
}

void linkRoutines(ori::Function& kernel, llvm::function_ref<uint32_t(uint32_t function)> startOf) {
  for (const auto& [address, type, symbol, addend] : std::exchange(kernel.code.relocations, {})) {
    if (symbol.kind != ori::Symbol::Kind::Self && symbol.kind != ori::Symbol::Kind::Function) {
      kernel.code.relocations.push_back({address, type, symbol, addend});
      continue;
    }
    const int64_t value = type == ori::abi::kCallTarget ? startOf(symbol.index) : type == ori::abi::kLow32 ? addend : 0;
    patch(kernel, address, value);
  }
  padCode(kernel);
}

}  // namespace ptxng::emit
