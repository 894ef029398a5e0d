#include "profile/ptx_lines.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/BinaryFormat/Dwarf.h>
#include <llvm/Support/DataExtractor.h>

#include <algorithm>
#include <utility>

namespace ptxng::profile {

PtxLines::PtxLines(const cubin::File& file) {
  for (const cubin::Section& section : file.sections()) {
    if (!section.name.starts_with(".nv_debug_ptx_txt")) continue;
    if (!texts_.empty()) throw cubin::FormatError("a profile needs a cubin that was made from one PTX module");
    const llvm::StringRef text(reinterpret_cast<const char*>(section.data.data()), section.data.size());
    for (const llvm::StringRef line : llvm::split(text, '\0')) texts_.push_back(line);
  }
  const cubin::Section* table = file.findSection(".nv_debug_line_sass");
  if (table == nullptr || texts_.empty())
    throw cubin::FormatError("a profile needs line tables: compile with -lineinfo, which does not change the code");
  readRows(file, *table);
  std::ranges::stable_sort(rows_, {}, [](const Row& row) { return std::pair(row.section, row.address); });
}

void PtxLines::readRows(const cubin::File& file, const cubin::Section& table) {
  namespace dwarf = llvm::dwarf;
  llvm::DenseMap<uint64_t, Row> starts;
  for (const cubin::Relocation& each : table.relocations) {
    const cubin::Symbol& symbol = file.symbols()[each.symbol];
    if (symbol.section != nullptr && each.offset < table.data.size())
      starts[each.offset] = {symbol.section->index, symbol.value + each.addend};
  }
  llvm::DataExtractor in(llvm::ArrayRef(table.data.data(), table.data.size()), true, 8);
  llvm::DataExtractor::Cursor at(6);
  const uint64_t program = 10 + uint64_t{in.getU32(at)};
  const uint64_t unit = in.getU8(at);
  in.skip(at, 1);
  const auto lineBase = static_cast<int8_t>(in.getU8(at));
  const uint8_t lineRange = std::max<uint8_t>(in.getU8(at), 1);
  const uint8_t opcodeBase = in.getU8(at);
  at.seek(program);
  Row row;
  while (at && !in.eof(at)) {
    const uint8_t opcode = in.getU8(at);
    if (opcode == dwarf::DW_LNS_extended_op) {
      const llvm::StringRef operation = in.getBytes(at, in.getULEB128(at));
      if (operation.empty()) continue;
      if (operation[0] == dwarf::DW_LNE_end_sequence) row = Row();
      if (operation[0] != dwarf::DW_LNE_set_address) continue;
      const Row start = starts.lookup(at.tell() - operation.size() + 1);
      row = {start.section, start.address, row.line};
    } else if (opcode >= opcodeBase) {
      row.address += unit * ((opcode - opcodeBase) / lineRange);
      row.line += lineBase + (opcode - opcodeBase) % lineRange;
      rows_.push_back(row);
    } else if (opcode == dwarf::DW_LNS_copy) {
      rows_.push_back(row);
    } else if (opcode == dwarf::DW_LNS_advance_pc) {
      row.address += unit * in.getULEB128(at);
    } else if (opcode == dwarf::DW_LNS_advance_line) {
      row.line += in.getSLEB128(at);
    } else if (opcode == dwarf::DW_LNS_const_add_pc) {
      row.address += unit * ((255 - opcodeBase) / lineRange);
    } else if (opcode == dwarf::DW_LNS_fixed_advance_pc) {
      row.address += in.getU16(at);
    } else if (opcode == dwarf::DW_LNS_set_file || opcode == dwarf::DW_LNS_set_column) {
      in.getULEB128(at);
    }
  }
  if (llvm::errorToBool(at.takeError())) throw cubin::FormatError("the table of PTX lines is damaged");
}

uint32_t PtxLines::lineAt(const cubin::Section& code, uint32_t address) const {
  auto row = std::ranges::upper_bound(rows_, std::pair(code.index, uint64_t{address}), {},
                                      [](const Row& each) { return std::pair(each.section, each.address); });
  if (row == rows_.begin() || (--row)->section != code.index) return 0;
  return row->line <= texts_.size() ? static_cast<uint32_t>(row->line) : 0;
}

}  // namespace ptxng::profile
