#include "debug/line_tables.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringRef.h>
#include <llvm/BinaryFormat/Dwarf.h>
#include <llvm/Support/LEB128.h>

#include <algorithm>
#include <array>

#include "cubin/byte_writer.h"

namespace ptxng::debug {
namespace {

namespace dwarf = llvm::dwarf;

constexpr int64_t kLineBase = -5;
constexpr int64_t kLineRange = 14;
constexpr uint8_t kOpcodeBase = 10;
/// NVIDIA's extended opcode. It names the row of the call that the next rows were inlined at, and the callee.
constexpr uint8_t kSetInlinedCall = 0x90;

struct LineRow {
  uint32_t file = 0;
  uint32_t line = 0;
  uint32_t callRow = 0;  ///< Counted from 1 in the sequence; 0 unless inlined.
  uint64_t nameOffset = 0;

  bool operator==(const LineRow&) const = default;
};

/// Version 2 of DWARF's line number program.
class LineProgram {
 public:
  LineProgram(std::span<const ptx::SourceFile> files, bool hasInlinedCalls) {
    out_.put<uint32_t>(0);
    out_.put<uint16_t>(2);
    out_.put<uint32_t>(0);
    const size_t start = out_.size();
    constexpr std::array<uint8_t, 5> kParameters = {1, 1, static_cast<uint8_t>(kLineBase), kLineRange, kOpcodeBase};
    constexpr std::array<uint8_t, kOpcodeBase - 1> kOperandCounts = {0, 1, 1, 1, 1, 0, 0, 0, 1};
    out_.putBytes(kParameters);
    out_.putBytes(kOperandCounts);
    putFiles(files);
    // Where this table's names start in `.debug_str`.
    if (hasInlinedCalls) out_.put<uint32_t>(0);
    out_.patch<uint32_t>(start - 4, out_.size() - start);
  }

  const LineRow* last() const { return rows_ != 0 ? &state_ : nullptr; }
  uint32_t rowCount() const { return rows_; }

  void addRow(uint32_t section, uint32_t address, const LineRow& row) {
    if (rows_ == 0) beginSequence(section, address);
    if (rows_++ == 0 || row.file != state_.file) put(dwarf::DW_LNS_set_file, row.file);
    if (row.callRow != state_.callRow || row.nameOffset != state_.nameOffset) {
      beginExtended(kSetInlinedCall, llvm::getULEB128Size(row.callRow) + llvm::getULEB128Size(row.nameOffset));
      out_.putUleb128(row.callRow);
      out_.putUleb128(row.nameOffset);
    }
    const int64_t lines = int64_t{row.line} - state_.line;
    const int64_t special = kOpcodeBase + lines - kLineBase + kLineRange * (address - address_);
    if (lines >= kLineBase && lines < kLineBase + kLineRange && special <= 255) {
      out_.put<uint8_t>(special);
    } else {
      if (lines != 0) {
        out_.put<uint8_t>(dwarf::DW_LNS_advance_line);
        out_.putSleb128(lines);
      }
      if (address != address_) put(dwarf::DW_LNS_advance_pc, address - address_);
      out_.put<uint8_t>(dwarf::DW_LNS_copy);
    }
    state_ = row;
    address_ = address;
  }

  void endSequence(uint32_t address) {
    if (std::exchange(rows_, 0) == 0) return;
    put(dwarf::DW_LNS_advance_pc, address - address_);
    beginExtended(dwarf::DW_LNE_end_sequence, 0);
  }

  cubin::DebugSection finish(std::string name) && {
    out_.patch<uint32_t>(0, out_.size() - 4);
    return {std::move(name), std::move(out_).take(), std::move(relocations_)};
  }

 private:
  void put(uint8_t opcode, uint64_t operand) {
    out_.put<uint8_t>(opcode);
    out_.putUleb128(operand);
  }

  void beginExtended(uint8_t opcode, size_t operandBytes) {
    put(dwarf::DW_LNS_extended_op, 1 + operandBytes);
    out_.put<uint8_t>(opcode);
  }

  void beginSequence(uint32_t section, uint32_t address) {
    beginExtended(dwarf::DW_LNE_set_address, sizeof(uint64_t));
    relocations_.push_back({.offset = out_.size(),
                            .type = cubin::RelocationType::Address64,
                            .target = cubin::DebugRelocation::Target::Code,
                            .index = section,
                            .addend = address});
    out_.put<uint64_t>(address);
    state_ = {.line = 1};
    address_ = address;
  }

  void putFiles(std::span<const ptx::SourceFile> files) {
    llvm::DenseMap<llvm::StringRef, uint32_t> folders;
    cubin::ByteWriter names;
    for (const ptx::SourceFile& file : files) {
      const size_t slash = file.name.find_last_of("/\\");
      const bool splits = slash != std::string::npos && slash != 0 && slash + 1 != file.name.size();
      uint32_t folder = 0;
      if (splits) {
        const auto [entry, added] = folders.try_emplace({file.name.data(), slash}, folders.size() + 1);
        if (added) out_.putString(entry->first);
        folder = entry->second;
      }
      // An empty name would end the list.
      names.putString(file.name.empty() ? "<unknown>" : std::string_view(file.name).substr(splits ? slash + 1 : 0));
      for (const uint64_t value : {uint64_t{folder}, file.timestamp, file.size}) names.putUleb128(value);
    }
    out_.put<uint8_t>(0);
    out_.putBytes(std::move(names).take());
    out_.put<uint8_t>(0);
  }

  cubin::ByteWriter out_;
  std::vector<cubin::DebugRelocation> relocations_;
  LineRow state_;
  uint32_t address_ = 0;
  uint32_t rows_ = 0;
};

class SourceTableWriter {
 public:
  SourceTableWriter(std::span<const ptx::SourceFile> files, bool hasInlinedCalls,
                    llvm::function_ref<uint64_t(const InlinedName&)> offsetOf)
      : files_(files), program_(files, hasInlinedCalls), offsetOf_(offsetOf) {}

  void add(uint32_t section, const CodeSection& code) {
    for (const FunctionInfo& function : code.functions) {
      // Its caller's last row must not cover a function that has none.
      if (function.rows.empty()) program_.endSequence(function.start);
      rowOfPlace_.assign(function.places.size(), 0);
      for (const SourceRow& row : function.rows) addRow(section, function, row);
    }
    program_.endSequence(code.size);
  }

  cubin::DebugSection finish() && { return std::move(program_).finish(".debug_line"); }

 private:
  /// Each call on the way to the place needs a row before it. The last row of an address is the one that covers it.
  void addRow(uint32_t section, const FunctionInfo& function, SourceRow source) {
    chain_ = {source.place};
    for (PlaceId call = function.places[source.place].caller; call.valid() && rowOfPlace_[call] == 0;
         call = function.places[call].caller) {
      chain_.push_back(call);
    }
    for (const PlaceId id : llvm::reverse(chain_)) {
      const Place& place = function.places[id];
      const auto file = std::ranges::lower_bound(files_, place.file, {}, &ptx::SourceFile::index);
      if (file == files_.end() || file->index != place.file) continue;
      LineRow row = {static_cast<uint32_t>(file - files_.begin() + 1), place.line};
      if (place.caller.valid()) row.callRow = rowOfPlace_[place.caller];
      if (row.callRow != 0) row.nameOffset = offsetOf_(place.function);
      const bool startsFunction = source.address == 0;
      if (id != source.place || startsFunction || program_.last() == nullptr || *program_.last() != row) {
        program_.addRow(section, function.start + source.address, row);
      }
      if (rowOfPlace_[id] == 0) rowOfPlace_[id] = program_.rowCount();
    }
  }

  std::span<const ptx::SourceFile> files_;
  LineProgram program_;
  llvm::function_ref<uint64_t(const InlinedName&)> offsetOf_;
  IdMap<PlaceId, uint32_t> rowOfPlace_;
  std::vector<PlaceId> chain_;
};

bool isLeftOutOfText(llvm::StringRef line) {
  if (line.starts_with("//") || line.starts_with("#")) return true;
  if (!line.starts_with(".")) return false;
  const llvm::StringRef word = line.take_until([](char c) { return c == ' ' || c == '\t'; });
  return word == ".loc" || word == ".file" || word == ".b8" || word == ".b32" || word == ".b64";
}

}  // namespace

cubin::DebugSection sourceLineTable(const ptx::Module& module, std::span<const CodeSection> code,
                                    llvm::function_ref<uint64_t(const InlinedName&)> offsetOf) {
  std::vector<ptx::SourceFile> files = module.files;
  std::ranges::stable_sort(files, {}, &ptx::SourceFile::index);
  files.erase(std::ranges::unique(files, {}, &ptx::SourceFile::index).begin(), files.end());
  const auto inlines = [](const FunctionInfo& function) {
    return llvm::any_of(function.places, [](const Place& place) { return place.caller.valid(); });
  };
  SourceTableWriter writer(
      files, llvm::any_of(code, [&](const CodeSection& each) { return llvm::any_of(each.functions, inlines); }),
      offsetOf);
  for (size_t section = 0; section < code.size(); ++section) writer.add(section, code[section]);
  return std::move(writer).finish();
}

cubin::DebugSection ptxLineTable(std::span<const CodeSection> code, std::string_view textName) {
  const ptx::SourceFile text = {.name = std::string(textName)};
  const uint32_t fileCount = textName.empty() ? 0 : 1;
  LineProgram program({&text, fileCount}, false);
  for (size_t section = 0; section < code.size(); ++section) {
    for (const FunctionInfo& function : code[section].functions) {
      uint32_t address = function.start;
      uint32_t previous = 0;
      for (const uint32_t line : function.ptxLines) {
        if (line != 0 && std::exchange(previous, line) != line) program.addRow(section, address, {fileCount, line});
        address += cubin::kInstructionBytes;
      }
    }
    program.endSequence(code[section].size);
  }
  return std::move(program).finish(".nv_debug_line_sass");
}

std::vector<uint8_t> ptxLineTexts(std::string_view text) {
  std::vector<uint8_t> bytes(text.size() + 1);
  uint8_t* end = bytes.data();
  llvm::StringRef rest = text;
  while (!rest.empty()) {
    llvm::StringRef line;
    std::tie(line, rest) = rest.split('\n');
    line.consume_back("\r");
    line = line.drop_while([](char c) { return c == ' ' || c == '\t'; });
    if (!isLeftOutOfText(line)) end = std::copy(line.bytes_begin(), line.bytes_end(), end);
    ++end;
  }
  bytes.resize(end - bytes.data());
  return bytes;
}

}  // namespace ptxng::debug
