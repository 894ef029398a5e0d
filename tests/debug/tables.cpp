#include "debug/tables.h"

#include <fmt/core.h>
#include <llvm/BinaryFormat/Dwarf.h>
#include <llvm/Support/LEB128.h>

#include <algorithm>
#include <catch2/catch.hpp>
#include <cstring>
#include <stdexcept>

#include "common/environment.h"
#include "ptxas-ng/compile.h"

namespace ptxng::test {
namespace {

using namespace llvm::dwarf;  // NOLINT(google-build-using-namespace): its names have their own prefix.

constexpr uint32_t kFirstRegisterColumn = 0x5000000;

}  // namespace

class DebugTables::Cursor {
 public:
  explicit Cursor(cubin::Bytes bytes) : bytes_(bytes) {}
  Cursor(const cubin::File& file, std::string_view name, size_t start = 0)
      : at(start), file_(&file), section_(file.findSection(name)) {
    if (section_ != nullptr) bytes_ = section_->data;
  }

  bool more() const { return at < bytes_.size(); }
  cubin::Bytes bytes(size_t count) {
    if (at + count > bytes_.size()) throw std::runtime_error("a debug section ends too soon");
    return bytes_.subspan((at += count) - count, count);
  }
  uint64_t number(size_t size) {
    uint64_t value = 0;
    std::memcpy(&value, bytes(size).data(), size);
    return value;
  }
  uint64_t leb() {
    unsigned size = 0;
    const uint64_t value = llvm::decodeULEB128(&bytes_[at], &size);
    at += size;
    return value;
  }
  int64_t signedLeb() {
    unsigned size = 0;
    const int64_t value = llvm::decodeSLEB128(&bytes_[at], &size);
    at += size;
    return value;
  }
  std::string text() {
    std::string result;
    while (const auto c = static_cast<char>(number(1))) result += c;
    return result;
  }
  void skipNumber(uint64_t form) {
    if (form == DW_FORM_udata || form == DW_FORM_sdata) {
      leb();
    } else {
      bytes(form == DW_FORM_data1 || form == DW_FORM_flag       ? 1
            : form == DW_FORM_data2                             ? 2
            : form == DW_FORM_data8 || form == DW_FORM_ref_addr ? 8
                                                                : 4);
    }
  }
  /// With an empty section unless it is relocated.
  CodeAddress address() {
    const auto relocation = std::ranges::find(section_->relocations, at, &cubin::Relocation::offset);
    const uint64_t field = number(8);
    if (relocation == section_->relocations.end()) return {"", field};
    const cubin::Symbol& symbol = file_->symbols()[relocation->symbol];
    return {std::string(symbol.section->name), symbol.value + relocation->addend};
  }

  size_t at = 0;

 private:
  const cubin::File* file_ = nullptr;
  const cubin::Section* section_ = nullptr;
  cubin::Bytes bytes_;
};

Frame Frame::innermost(const sim::ThreadView& thread) {
  Frame frame = {{std::string(thread.section), thread.address},
                 {thread.registers.begin(), thread.registers.end()},
                 thread.predicates,
                 &thread};
  frame.registers.resize(256);
  return frame;
}

uint32_t Frame::load(uint32_t localAddress) const {
  const size_t offset = localAddress - thread->stackStart;
  if (offset + sizeof(uint32_t) > thread->stack.size()) throw std::runtime_error("a table points outside the stack");
  uint32_t word = 0;
  std::memcpy(&word, &thread->stack[offset], sizeof(word));
  return word;
}

DebugTables::DebugTables(const std::string& cubin)
    : file_(cubin), ptxLines_(readLines(".nv_debug_line_sass")), sourceLines_(readLines(".debug_line")) {
  readRegisters();
  readFrames();
  readVariables();
}

uint32_t DebugTables::lineAt(const LineTable& table, const CodeAddress& at) {
  auto row = table.upper_bound(at);
  return row != table.begin() && (--row)->first.section == at.section ? row->second : 0;
}

DebugTables::LineTable DebugTables::readLines(std::string_view section) const {
  LineTable table;
  for (Cursor in(file_, section); in.more();) {
    const size_t end = in.number(4) + in.at;
    in.number(2);
    in.bytes(in.number(4));
    CodeAddress at;
    int64_t line = 1;
    while (in.at < end) {
      const uint64_t opcode = in.number(1);
      if (opcode >= 10) {
        at.offset += (opcode - 10) / 14;
        line += static_cast<int64_t>((opcode - 10) % 14) - 5;
      }
      if (opcode >= 10 || opcode == DW_LNS_copy) table[at] = line;
      if (opcode == DW_LNS_advance_pc) at.offset += in.leb();
      if (opcode == DW_LNS_advance_line) line += in.signedLeb();
      if (opcode == DW_LNS_set_file) in.leb();
      if (opcode != DW_LNS_extended_op) continue;
      const size_t next = in.leb() + in.at;
      const uint64_t extended = in.number(1);
      if (extended == DW_LNE_set_address) at = in.address();
      if (extended == DW_LNE_end_sequence) {
        table[at] = 0;
        line = 1;
      }
      in.at = next;
    }
  }
  return table;
}

void DebugTables::readRegisters() {
  for (Cursor in(file_, ".nv_debug_info_reg_sass"); in.more();) {
    const cubin::Symbol* function = file_.findSymbol(in.text());
    for (uint64_t count = in.number(4); count != 0; --count) {
      RegisterEntry entry = {.part = static_cast<uint32_t>(in.number(4))};
      entry.name = in.text();
      entry.location = in.number(4);
      const uint64_t begin = in.number(4);
      const uint64_t end = in.number(4);
      if (function == nullptr) continue;
      entry.range = {{std::string(function->section->name), function->value + begin}, function->value + end};
      registers_[entry.range.begin.section].push_back(entry);
    }
  }
}

std::map<std::pair<std::string, uint32_t>, uint32_t> DebugTables::ptxRegisters(const Frame& frame) const {
  std::map<std::pair<std::string, uint32_t>, uint32_t> values;
  for (const auto& [range, name, part, location] : registers_.at(frame.at.section)) {
    if (frame.at.offset < range.begin.offset || frame.at.offset >= range.end) continue;
    // A place that this frame cannot see throws.
    const uint32_t value = location >> 24 == 2 ? frame.predicates.value() >> (location & 7) & 1
                           : location >> 24 == 5
                               ? frame.registers.at(location & 0xffffff).value()
                               : frame.load(frame.registers[location >> 16 & 0xff].value() + (location & 0xffff));
    values.emplace(std::pair(name, part), value);
  }
  return values;
}

void DebugTables::readFrames() {
  std::map<uint64_t, cubin::Bytes> commons;
  for (Cursor in(file_, ".debug_frame"); in.more();) {
    const size_t start = in.at;
    in.number(4);
    const size_t end = in.number(8) + in.at;
    const uint64_t common = in.number(8);
    if (common == DW64_CIE_ID) {
      in.bytes(4);
      in.leb();
      commons[start] = in.bytes(end - in.at);
      continue;
    }
    const CodeAddress begin = in.address();
    const uint64_t size = in.number(8);
    frames_.push_back({{begin, begin.offset + size}, commons.at(common), in.bytes(end - in.at)});
  }
}

const DebugTables::Rules& DebugTables::rulesAt(const CodeAddress& at) const {
  if (knownRules_.contains(at)) return knownRules_[at];
  const auto entry = std::ranges::find_if(frames_, [&](const FrameEntry& each) { return each.range.contains(at); });
  if (entry == frames_.end()) throw std::runtime_error("no frame covers this address");
  Rules& rules = knownRules_[at];
  uint64_t address = entry->range.begin.offset;
  for (const cubin::Bytes program : {entry->common, entry->own}) {
    for (Cursor in(program); in.more();) {
      const uint64_t operation = in.number(1);
      if (operation == DW_CFA_advance_loc4 && (address += 4 * in.number(4)) > at.offset) break;
      if (operation == DW_CFA_advance_loc4 || operation == DW_CFA_nop) continue;
      const auto column = static_cast<uint32_t>(in.leb() - kFirstRegisterColumn);
      if (operation == DW_CFA_def_cfa) {
        rules.base = column;
        rules.distance = in.leb();
      } else if (operation == DW_CFA_val_expression) {
        in.bytes(in.leb());
      } else {
        const bool hasOperand = operation == DW_CFA_offset_extended || operation == DW_CFA_register;
        rules.columns[column] = {operation, hasOperand ? in.leb() : 0};
      }
    }
  }
  return rules;
}

Frame DebugTables::unwind(const Frame& frame) const {
  const Rules& rules = rulesAt(frame.at);
  const uint32_t top = frame.registers.at(rules.base).value() + rules.distance;
  Frame caller = {.registers = frame.registers, .thread = frame.thread};
  caller.registers[1] = top;
  for (const auto& [column, rule] : rules.columns) {
    if (column >= caller.registers.size()) continue;
    if (rule.first == DW_CFA_undefined) caller.registers[column].reset();
    if (rule.first == DW_CFA_offset_extended) caller.registers[column] = frame.load(top - 4 * rule.second);
    if (rule.first == DW_CFA_register)
      caller.registers[column] = frame.registers.at(rule.second - kFirstRegisterColumn);
  }
  return caller;
}

void DebugTables::readVariables() {
  using Attributes = std::vector<std::pair<uint64_t, uint64_t>>;
  for (Cursor in(file_, ".debug_info"); in.more();) {
    const size_t unit = in.at;
    const size_t end = in.number(4) + in.at;
    in.number(2);
    std::map<uint64_t, std::pair<bool, Attributes>> abbreviations;
    for (Cursor table(file_, ".debug_abbrev", in.number(4)); const uint64_t code = table.leb();) {
      table.leb();
      auto& [hasChildren, attributes] = abbreviations[code] = {table.number(1) != 0, {}};
      for (uint64_t name = table.leb(), form = table.leb(); name != 0; name = table.leb(), form = table.leb()) {
        attributes.emplace_back(name, form);
      }
    }
    in.number(1);
    std::map<uint64_t, std::string> names;
    std::vector<CodeRange> open = {{}};
    while (in.at < end) {
      std::string& ownName = names[in.at - unit];
      const uint64_t code = in.leb();
      if (code == 0) {
        open.pop_back();
        continue;
      }
      CodeRange range = open.back();
      std::vector<Variable> found;
      for (const auto& [name, form] : abbreviations.at(code).second) {
        if (form == DW_FORM_addr) {
          const CodeAddress address = in.address();
          range = name == DW_AT_low_pc ? CodeRange{address} : CodeRange{range.begin, address.offset};
        } else if (form == DW_FORM_string) {
          if (const std::string text = in.text(); name == DW_AT_name) ownName = text;
        } else if (form == DW_FORM_block1) {
          if (const cubin::Bytes block = in.bytes(in.number(1)); name == DW_AT_location) found = {{"", range, block}};
        } else if (name == DW_AT_location) {
          for (Cursor list(file_, ".debug_loc", in.number(4));;) {
            const CodeRange part = {list.address(), list.address().offset};
            if (part.begin.section.empty()) break;
            found.push_back({"", part, list.bytes(list.number(2))});
          }
        } else if (name == DW_AT_abstract_origin) {
          ownName = names[in.number(4)];
        } else {
          in.skipNumber(form);
        }
      }
      for (Variable& each : found) variables_.push_back({ownName, each.range, each.expression});
      if (abbreviations[code].first) open.push_back(range);
    }
  }
}

std::optional<uint32_t> DebugTables::variable(const Frame& frame, std::string_view name, uint32_t word) const {
  const auto found = std::find_if(variables_.rbegin(), variables_.rend(), [&](const Variable& each) {
    return each.name == name && each.range.contains(frame.at);
  });
  if (found == variables_.rend()) return std::nullopt;
  Cursor in(found->expression);
  const uint64_t operation = in.number(1);
  if (operation == DW_OP_regx) {
    std::string reg;
    for (uint64_t letters = in.leb(); letters != 0; letters >>= 8) reg.insert(reg.begin(), static_cast<char>(letters));
    const auto values = ptxRegisters(frame);
    return values.contains({reg, word}) ? std::optional(values.at({reg, word})) : std::nullopt;
  }
  if (operation == DW_OP_addr) return in.number(8) >> 32 * word;
  const Rules& rules = rulesAt(frame.at);
  int64_t address = frame.registers[rules.base].value() + rules.distance + in.signedLeb();
  while (in.more()) address += in.number(1) == DW_OP_plus_uconst ? static_cast<int64_t>(in.leb()) : 0;
  return frame.load(address + int64_t{4} * word);
}

std::string compileQuietly(std::string_view ptx, std::vector<std::string_view> options) {
  options.insert(options.end(), {"-arch=sm_90", "--verify", "-w"});
  CompileResult result = compile(ptx, options);
  REQUIRE(result.log.empty());
  return std::move(result.cubin);
}

std::string linkObjects(const std::vector<std::string>& objects) {
  std::vector<std::string> command = {"nvlink", "-arch=sm_90", "-o", scratchPath("linked.cubin")};
  for (const std::string& object : objects) {
    command.push_back(scratchPath(fmt::format("object{}.o", command.size())));
    writeFile(command.back(), object);
  }
  const ProgramResult result = runProgram(command);
  INFO(result.err);
  REQUIRE(result.status == 0);
  return readFile(command[3]);
}

}  // namespace ptxng::test
