#include "debug/scopes.h"

#include <fmt/core.h>
#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/DenseSet.h>
#include <llvm/BinaryFormat/Dwarf.h>
#include <llvm/Support/DataExtractor.h>

#include <algorithm>
#include <optional>

namespace ptxng::debug {
namespace {

namespace dwarf = llvm::dwarf;

/// Reads a section from some offset on. Past its end, all values are 0 and `good` is false.
class SectionCursor {
 public:
  SectionCursor(const ptx::Module& module, std::string_view name, uint64_t offset)
      : section_(sectionNamed(module, name)),
        data_(section_ != nullptr ? llvm::ArrayRef(section_->bytes) : llvm::ArrayRef<uint8_t>(), true, 8),
        cursor_(offset) {}
  SectionCursor(const SectionCursor&) = delete;
  SectionCursor& operator=(const SectionCursor&) = delete;
  ~SectionCursor() { llvm::consumeError(cursor_.takeError()); }

  bool good() { return static_cast<bool>(cursor_); }
  uint64_t offset() const { return cursor_.tell(); }
  uint64_t number(uint32_t bytes) { return data_.getUnsigned(cursor_, bytes); }
  uint64_t leb128() { return data_.getULEB128(cursor_); }
  void skipSignedLeb128() { data_.getSLEB128(cursor_); }
  void skipString() { data_.getCStrRef(cursor_); }
  llvm::StringRef bytes(uint64_t count) { return data_.getBytes(cursor_, count); }

  /// The name that the next field holds, if it holds one.
  const ptx::SectionReference* reference() const {
    if (section_ == nullptr) return nullptr;
    const auto found = std::ranges::lower_bound(section_->references, offset(), {}, &ptx::SectionReference::offset);
    return found != section_->references.end() && found->offset == offset() ? &*found : nullptr;
  }

 private:
  static const ptx::Section* sectionNamed(const ptx::Module& module, std::string_view name) {
    const auto found = std::ranges::find(module.sections, name, &ptx::Section::name);
    return found != module.sections.end() ? &*found : nullptr;
  }

  const ptx::Section* section_;
  llvm::DataExtractor data_;
  llvm::DataExtractor::Cursor cursor_;
};

struct Field {
  uint64_t number = 0;  ///< With the addend of `symbol`.
  std::string_view symbol;
  std::optional<llvm::StringRef> block;
};

Field readFixed(SectionCursor& in, uint32_t bytes) {
  const ptx::SectionReference* reference = in.reference();
  const uint64_t number = in.number(bytes);
  return reference != nullptr ? Field{static_cast<uint64_t>(reference->addend), reference->symbol} : Field{number};
}

/// The forms of DWARF 2 to 4. Nothing for another.
std::optional<Field> readField(SectionCursor& in, uint64_t form, uint16_t version) {
  switch (form) {
    case dwarf::DW_FORM_block1:
      return Field{.block = in.bytes(in.number(1))};
    case dwarf::DW_FORM_block2:
      return Field{.block = in.bytes(in.number(2))};
    case dwarf::DW_FORM_block4:
      return Field{.block = in.bytes(in.number(4))};
    case dwarf::DW_FORM_block:
    case dwarf::DW_FORM_exprloc:
      return Field{.block = in.bytes(in.leb128())};
    case dwarf::DW_FORM_udata:
    case dwarf::DW_FORM_ref_udata:
      return Field{in.leb128()};
    case dwarf::DW_FORM_sdata:
      in.skipSignedLeb128();
      return Field();
    case dwarf::DW_FORM_string:
      in.skipString();
      return Field();
    case dwarf::DW_FORM_flag_present:
      return Field();
    case dwarf::DW_FORM_data1:
    case dwarf::DW_FORM_ref1:
    case dwarf::DW_FORM_flag:
      return readFixed(in, 1);
    case dwarf::DW_FORM_data2:
    case dwarf::DW_FORM_ref2:
      return readFixed(in, 2);
    case dwarf::DW_FORM_data4:
    case dwarf::DW_FORM_ref4:
    case dwarf::DW_FORM_strp:
    case dwarf::DW_FORM_sec_offset:
      return readFixed(in, 4);
    case dwarf::DW_FORM_ref_addr:
      return readFixed(in, version == 2 ? 8 : 4);
    case dwarf::DW_FORM_addr:
    case dwarf::DW_FORM_data8:
    case dwarf::DW_FORM_ref8:
      return readFixed(in, 8);
    default:
      return std::nullopt;
  }
}

class ScopeReader {
 public:
  ScopeReader(const ptx::Module& module, MembersByLabel& members)
      : module_(module), members_(members), in_(module, ".debug_info", 0) {}

  void run() {
    while (readUnit()) {
    }
  }

 private:
  struct Abbreviation {
    bool hasChildren = false;
    llvm::SmallVector<std::pair<uint64_t, uint64_t>, 8> attributes;
  };
  struct Range {
    std::string_view begin;
    std::string_view end;
  };

  bool readUnit() {
    const uint64_t length = in_.number(4);
    const uint64_t end = in_.offset() + length;
    version_ = in_.number(2);
    const uint64_t table = readFixed(in_, 4).number;
    if (in_.number(1) != sizeof(uint64_t) || version_ > 4) return false;
    if (std::exchange(table_, table) != table) readAbbreviations(table);
    std::vector<Range> open = {{}};
    while (in_.good() && in_.offset() < end) {
      const uint64_t code = in_.leb128();
      if (code == 0) {
        if (open.size() > 1) open.pop_back();
        continue;
      }
      const auto abbreviation = abbreviations_.find(static_cast<uint32_t>(code));
      Range range = open.back();
      if (abbreviation == abbreviations_.end() || !readEntry(abbreviation->second, range)) return false;
      if (abbreviation->second.hasChildren) open.push_back(range);
    }
    return in_.good();
  }

  void readAbbreviations(uint64_t offset) {
    abbreviations_.clear();
    SectionCursor in(module_, ".debug_abbrev", offset);
    while (const auto code = static_cast<uint32_t>(in.leb128())) {
      in.leb128();
      Abbreviation& abbreviation = abbreviations_[code] = {.hasChildren = in.number(1) != 0};
      for (uint64_t name = in.leb128(), form = in.leb128(); name != 0; name = in.leb128(), form = in.leb128()) {
        abbreviation.attributes.emplace_back(name, form);
      }
    }
  }

  /// `range` comes in as the parent's.
  bool readEntry(const Abbreviation& abbreviation, Range& range) {
    for (const auto& [name, form] : abbreviation.attributes) {
      const std::optional<Field> field = readField(in_, form, version_);
      if (!field) return false;
      if (name == dwarf::DW_AT_low_pc) range.begin = field->symbol;
      if (name == dwarf::DW_AT_high_pc) range.end = field->symbol;
      if (name != dwarf::DW_AT_location) continue;
      if (field->block) {
        addRegisters(*field->block, range);
      } else if (lists_.insert(field->number & UINT32_MAX).second) {
        readLocationList(field->number);
      }
    }
    return true;
  }

  void readLocationList(uint64_t offset) {
    SectionCursor in(module_, ".debug_loc", offset);
    while (true) {
      const Range range = {readFixed(in, 8).symbol, readFixed(in, 8).symbol};
      if (range.begin.empty()) return;
      addRegisters(in.bytes(in.number(2)), range);
    }
  }

  /// A register's number is the letters of its name, as a big-endian number of any length.
  void addRegisters(llvm::StringRef expression, Range range) {
    for (size_t at = 0; at < expression.size() && !range.begin.empty(); ++at) {
      const auto operation = static_cast<uint8_t>(expression[at]);
      if (operation != dwarf::DW_OP_regx && operation != dwarf::DW_OP_bregx) continue;
      std::string name;
      uint32_t pending = 0;
      uint32_t count = 0;
      for (bool more = true; more && ++at < expression.size();) {
        more = (expression[at] & 0x80) != 0;
        pending |= (expression[at] & 0x7fU) << count;
        count += 7;
        if (count < 8 && (more || pending == 0)) continue;
        name.push_back(static_cast<char>(pending));
        pending >>= 8;
        count -= 8;
      }
      std::ranges::reverse(name);
      members_[range.begin].push_back({std::move(name), range.end});
    }
  }

  const ptx::Module& module_;
  MembersByLabel& members_;
  SectionCursor in_;
  uint16_t version_ = 0;
  std::optional<uint64_t> table_;
  llvm::DenseMap<uint64_t, Abbreviation> abbreviations_;
  llvm::DenseSet<uint64_t> lists_;
};

}  // namespace

Scopes::Scopes(const ptx::Module& module) {
  for (const ptx::Section& section : module.sections) {
    for (const ptx::SectionReference& reference : section.references) symbols_.insert(reference.symbol);
  }
  ScopeReader(module, byFirstLabel_).run();
}

std::vector<Scope> Scopes::of(const ptx::Body& body) const {
  std::vector<Scope> scopes;
  if (byFirstLabel_.empty()) return scopes;
  llvm::DenseMap<llvm::StringRef, uint32_t> positions;
  for (const ptx::Label& label : body.labels) positions.try_emplace(label.name, label.position);
  llvm::StringMap<ptx::RegId> registers;
  for (size_t index = 0; index < body.registers.size(); ++index) {
    registers.try_emplace(registerName(body.registers[ptx::RegId(index)]), index);
  }
  for (const ptx::Label& label : body.labels) {
    const auto members = byFirstLabel_.find(label.name);
    if (members == byFirstLabel_.end()) continue;
    for (const ScopeMember& member : members->second) {
      const ptx::RegId reg = registers.lookup(member.reg);
      const uint32_t end = positions.lookup(member.endLabel);
      if (reg.valid() && end > label.position) scopes.push_back({reg, label.position, end});
    }
  }
  std::ranges::stable_sort(scopes, {}, &Scope::begin);
  return scopes;
}

std::string registerName(const ptx::Register& reg) {
  return reg.number == ptx::Register::kUnnumbered ? std::string(reg.name) : fmt::format("{}{}", reg.name, reg.number);
}

}  // namespace ptxng::debug
