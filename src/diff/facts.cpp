// The facts of the header, the sections, the symbols, the data and the segments.
#include "diff/facts.h"
#include "cubin/generation.h"

#include <fmt/format.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringRef.h>
#include <llvm/BinaryFormat/ELF.h>
#include <llvm/Support/Endian.h>

#include <algorithm>

namespace ptxng::diff {
namespace {

namespace elf = llvm::ELF;
using cubin::Section;
using cubin::Symbol;

constexpr std::string_view kToolNote = ".note.nv.tkinfo";
/// Its sizes, type and owner, and the version of its contents.
constexpr size_t kToolNoteHeadBytes = 28;
/// In the flags of a code section. They are compared as a figure.
constexpr uint64_t kOldBarrierCountBits = 0x1f00000;
constexpr std::string_view kAddressBank = ".nv.constant4";

bool holdsRelocations(const Section& section) {
  return llvm::is_contained<uint32_t>({elf::SHT_REL, elf::SHT_RELA, cubin::kSecondRelocationSection}, section.type);
}

bool holdsSymbols(const Section& section) {
  return section.type == elf::SHT_SYMTAB || section.type == cubin::kSecondSymbolSection;
}

std::string describeSymbol(const Symbol& symbol) {
  constexpr std::array<std::string_view, 3> kBindings = {"local", "global", "weak"};
  constexpr std::array<std::string_view, 14> kTypes = {
      "label", "object", "function", "section", "", "", "", "", "", "", "texture", "sampler", "surface", "variable"};
  const auto spell = [](const auto& names, uint8_t value) {
    return value < names.size() && !names[value].empty() ? std::string(names[value]) : fmt::format("({})", value);
  };
  return fmt::format("{} {}{}", spell(kBindings, symbol.binding), spell(kTypes, symbol.type),
                     symbol.other != 0 ? fmt::format(" with flags {:#x}", symbol.other) : "");
}

class FactWriter {
 public:
  FactWriter(const cubin::File& file, bool withDebugSections)
      : file_(file),
        sections_(file.sections()),
        withDebugSections_(withDebugSections),
        owners_(sections_.size()),
        variables_(sections_.size()) {
    findOwners();
    for (const Symbol& symbol : file.symbols()) {
      const bool isVariable = symbol.type == elf::STT_OBJECT || symbol.type == cubin::kVariableSymbol;
      if (isVariable && symbol.section != nullptr) variables_[symbol.section->index].push_back(&symbol);
    }
    for (auto& variables : variables_) std::ranges::stable_sort(variables, {}, &Symbol::value);
  }

  Facts run() && {
    addHeader();
    for (const Section& section : llvm::drop_begin(sections_)) {
      if (withDebugSections_ || !isOfDebugging(section)) addSection(section);
    }
    addSymbols(file_.symbols(), "");
    for (const cubin::Kernel& kernel : file_.kernels())
      facts_[kernel.name].push_back({std::string(kBarrierFact), std::to_string(kernel.barrierCount), Tie::Echo});
    addSegments();
    addCallFacts(file_, facts_);
    return std::move(facts_);
  }

 private:
  const Section& sectionAt(uint32_t index) const { return sections_[index < sections_.size() ? index : 0]; }
  /// The section itself, or the one that it relocates.
  const Section& subjectOf(const Section& section) const {
    return holdsRelocations(section) ? sectionAt(section.info) : section;
  }
  bool isOfDebugging(const Section& section) const {
    llvm::StringRef name = subjectOf(section).name;
    name.consume_front(".nv.merc");
    return cubin::isDebugSection(name);
  }
  bool isCode(const Section& section) const { return section.name.starts_with(".text."); }
  bool isAddressBank(const Section& section) const {
    return section.name == kAddressBank || section.name == ".nv.merc.nv.constant.pic";
  }

  void findOwners() {
    for (const cubin::Kernel& kernel : file_.kernels()) owners_[kernel.text->index] = kernel.name;
    for (const Section& section : sections_) {
      if (llvm::StringRef name = section.name; name.consume_front(".nv.capmerc.text.")) owners_[section.index] = name;
    }
    for (const bool relocations : {false, true}) {
      for (const Section& section : sections_) {
        if (holdsRelocations(section) != relocations || holdsSymbols(section) || !owners_[section.index].empty())
          continue;
        owners_[section.index] = owners_[sectionAt(section.info).index];
      }
    }
  }

  /// A section's name without that of its function, or the hash that keeps the PTX texts of objects apart.
  std::string_view kindOf(const Section& section) const {
    llvm::StringRef name = section.name;
    if (!owners_[section.index].empty() && name.consume_back(owners_[section.index])) name.consume_back(".");
    if (name.contains(".nv_debug_ptx_txt.")) name = name.rsplit('.').first;
    return name;
  }

  /// Whether the file has the section at all can follow from the code.
  Tie tieOf(const Section& section) const {
    const std::string_view kind = kindOf(subjectOf(section));
    if ((section.flags & cubin::kSecondImageFlag) != 0 && !file_.kernels().empty()) return Tie::Bits;
    // Before sm_90 an addend can be in its field or in a second table.
    if (holdsRelocations(section) && isOfDebugging(section) && kind != ".debug_frame" &&
        !cubin::generationOf(file_.sm()).sinceHopper)
      return Tie::Positions;
    if (holdsRelocations(section) && section.size == 0) return Tie::Positions;
    if (owners_[section.index].empty()) return kind == ".nv.prototype" ? Tie::Positions : Tie::None;
    if (kind == ".text") return holdsRelocations(section) ? Tie::Positions : Tie::None;
    if (kind.starts_with(".nv.constant") && kind != ".nv.constant0") return Tie::Positions;
    return kind == ".nv.shared" ? Tie::Echo : Tie::None;
  }

  void add(const Section& about, Fact fact) { facts_[owners_[about.index]].push_back(std::move(fact)); }

  void addHeader() {
    constexpr size_t kFixedBytes = 32;
    const cubin::Bytes header = file_.bytes();
    const uint32_t flags = file_.flags();
    const bool namesNote = header[elf::EI_ABIVERSION] >= cubin::kAbiVersion;
    std::vector<Fact>& facts = facts_[""];
    facts.push_back({"architecture", file_.architecture()});
    facts.push_back({"kind of file", file_.type() == elf::ET_REL    ? "object"
                                     : file_.type() == elf::ET_EXEC ? "program"
                                                                    : fmt::format("{:#x}", file_.type())});
    facts.push_back({"ELF header", "", Tie::Echo, header.first(kFixedBytes)});
    // The lowest byte says whether a second image follows.
    const uint32_t shown =
        cubin::generationOf(file_.sm()).secondImage && !file_.kernels().empty() ? 0xffff00 : 0xffffff;
    facts.push_back({"ELF flags",
                     namesNote ? fmt::format("{:#x} and '{}'", flags & shown, sectionAt(flags >> 24).name)
                               : fmt::format("{:#x}", flags),
                     Tie::Echo});
  }

  std::string describeInfo(const Section& section) const {
    if (isCode(section)) return "";
    if (!holdsSymbols(section))
      return section.info != 0 ? fmt::format(", for {}", kindOf(sectionAt(section.info))) : "";
    const std::vector<Symbol> symbols = file_.readSymbols(section);
    const auto lastLocal =
        llvm::find_if(llvm::reverse(symbols), [](const Symbol& s) { return s.binding == elf::STB_LOCAL; });
    return section.info >= symbols.rend() - lastLocal && section.info <= symbols.size()
               ? ""
               : ", with a wrong end of the local symbols";
  }

  void addSection(const Section& section) {
    const Tie tie = tieOf(section);
    const std::string_view kind = kindOf(section);
    // The linker places an object's shared variables, and ignores the size and alignment of their sections.
    const bool placedByLinker = section.type == cubin::kSharedSection;
    std::string shape = fmt::format("type {:#x}, flags {:#x}", section.type,
                                    section.flags & ~(isCode(section) ? kOldBarrierCountBits : 0));
    if (!placedByLinker) shape += fmt::format(", aligned to {}", section.alignment);
    if (section.entrySize != 0) shape += fmt::format(", entries of {}", section.entrySize);
    if (section.link != 0) shape += fmt::format(", linked to {}", sectionAt(section.link).name);
    add(section, {fmt::format("section {}", kind), shape + describeInfo(section), tie});

    const auto addContents = [&](Tie contentTie, cubin::Bytes bytes, uint64_t size) {
      add(section, {fmt::format("contents of {}", kind), fmt::format("{} bytes", size), contentTie, bytes});
    };
    if (section.type == elf::SHT_STRTAB || section.type == elf::SHT_SYMTAB ||
        section.type == cubin::kCallGraphSection || section.type == cubin::kPrototypeSection || placedByLinker) {
      return;
    }
    if (holdsRelocations(section)) return addRelocations(section);
    if (section.type == cubin::kSecondSymbolSection) {
      if (tie == Tie::None) addSymbols(file_.readSymbols(section), "second image's ");
    } else if (section.type == cubin::kInfoSection || section.type == cubin::kCompatSection) {
      addRecordFacts(file_, section, owners_[section.index], facts_);
    } else if (section.name == kToolNote) {
      const cubin::Bytes head = section.data.first(std::min(section.data.size(), kToolNoteHeadBytes));
      add(section, {"kind of the tool's note", "", Tie::None, head.subspan(std::min<size_t>(head.size(), 8))});
    } else if (isCode(section)) {
      addContents(Tie::Positions, {}, section.size);
    } else if (isOfDebugging(section) || tie == Tie::Bits) {
      addContents(Tie::Bits, section.data, section.size);
    } else if (isAddressBank(section)) {
      addContents(Tie::Positions, section.data, section.size);
    } else if (tie == Tie::Positions) {
      addContents(Tie::Content, section.data, section.size);
    } else {
      const bool told = !variables_[section.index].empty() || !owners_[section.index].empty();
      addContents(told ? Tie::Echo : Tie::None, section.data, section.size);
    }
  }

  /// Such as `table+8`.
  std::string placeIn(const Section& section, uint64_t offset) const {
    const std::vector<const Symbol*>& variables = variables_[section.index];
    const auto next = std::ranges::upper_bound(variables, offset, {}, &Symbol::value);
    if (next == variables.begin()) return fmt::format("{}+{}", kindOf(section), offset);
    return fmt::format("{}+{}", withoutNumber(next[-1]->name), offset - next[-1]->value);
  }

  /// Those of code are compared with their instructions.
  void addRelocations(const Section& table) {
    const Section& section = subjectOf(table);
    const Tie tie = isOfDebugging(table) ? Tie::Bits : tieOf(table);
    if (isCode(section) || (table.type == cubin::kSecondRelocationSection && tie == Tie::Bits)) return;
    for (const auto& [offset, type, symbol, addend] : file_.readRelocations(table)) {
      const Symbol& target = file_.symbols()[symbol];
      std::string value = describeRelocation(type, target, addend);
      if (isAddressBank(section) || kindOf(section) == ".nv.constant0") {
        // Only code reads the slots, so their order is its own affair.
        const std::string what = fmt::format("address of {} in {}", withoutNumber(target.name), kindOf(section));
        add(section, {what, std::move(value), tie});
        add(section, {"slot for the " + what, std::to_string(offset), Tie::Content});
      } else {
        add(section, {"relocation at " + placeIn(section, offset), std::move(value), tie});
      }
    }
  }

  void addSymbols(const std::vector<Symbol>& symbols, std::string_view prefix) {
    for (const Symbol& symbol : symbols) {
      const Section& section = symbol.section != nullptr ? *symbol.section : sections_.front();
      if (symbol.name.empty() || (!withDebugSections_ && isOfDebugging(section))) continue;
      const bool isFunction = symbol.type == elf::STT_FUNC && symbol.section != nullptr;
      const bool isCopy = isFunction && symbol.value != 0;
      std::string value = describeSymbol(symbol);
      if (symbol.type != elf::STT_SECTION) {
        const std::string place = symbol.section != nullptr ? fmt::format("in {}", kindOf(section))
                                  : symbol.common           ? "common"
                                                            : "undefined";
        const bool fillsSection = isFunction && symbol.size == section.size;
        value += fillsSection ? fmt::format(", all of {}", kindOf(section))
                              : fmt::format(", {} bytes, {} at {}", symbol.size, place, symbol.value);
      }
      const bool namesOwner = symbol.name == owners_[section.index];
      const std::string_view name = symbol.type == elf::STT_SECTION && section.name.ends_with(symbol.name)
                                        ? kindOf(section)
                                        : withoutNumber(symbol.name);
      const Tie tie = isCopy ? Tie::Positions : tieOf(section);
      add(section, {namesOwner ? "symbol" : fmt::format("{}symbol {}", prefix, name), std::move(value),
                    symbol.type == elf::STT_SECTION ? std::max(tie, Tie::Echo) : tie});
      const bool hasBytes =
          symbol.value < section.data.size() && symbol.size != 0 && !isCode(section) && tie == Tie::None;
      if (!hasBytes || !prefix.empty()) continue;
      add(section, {fmt::format("initial value of {}", name), fmt::format("{} bytes", symbol.size), tie,
                    section.data.subspan(symbol.value, std::min(symbol.size, section.data.size() - symbol.value))});
    }
  }

  /// A segment is known by the kinds of sections that it loads. `findInconsistencies` checks its sizes.
  void addSegments() {
    for (const cubin::Segment& segment : file_.segments()) {
      std::vector<std::string_view> kinds;
      bool loadsSections = false;
      for (const Section& section : sections_) {
        if (!segment.holds(section)) continue;
        loadsSections = true;
        if (tieOf(section) <= Tie::Echo && !llvm::is_contained(kinds, kindOf(section)))
          kinds.push_back(kindOf(section));
      }
      llvm::sort(kinds);
      const std::string what =
          loadsSections ? fmt::format("segment of {}", fmt::join(kinds, ", ")) : "segment without sections";
      facts_[""].push_back(
          {what, fmt::format("type {}, flags {}, aligned to {}", segment.type, segment.flags, segment.alignment),
           loadsSections && kinds.empty() ? Tie::Positions : Tie::Echo});
      facts_[""].push_back(
          {"zeroed bytes of the " + what, std::to_string(segment.memorySize - segment.fileSize), Tie::Positions});
    }
  }

  const cubin::File& file_;
  const std::vector<Section>& sections_;
  const bool withDebugSections_;
  std::vector<std::string_view> owners_;
  std::vector<std::vector<const Symbol*>> variables_;  ///< For each section, by offset.
  Facts facts_;
};

}  // namespace

Facts listFacts(const cubin::File& file, bool withDebugSections) { return FactWriter(file, withDebugSections).run(); }

std::string producerOf(const cubin::File& file) {
  constexpr size_t kStringsStart = kToolNoteHeadBytes + 5 * sizeof(uint32_t);
  const Section* note = file.findSection(kToolNote);
  if (note == nullptr || note->data.size() < kStringsStart) return {};
  const llvm::StringRef strings(reinterpret_cast<const char*>(note->data.data()) + kStringsStart,
                                note->data.size() - kStringsStart);
  const auto field = [&](size_t index) {
    return strings.substr(llvm::support::endian::read32le(&note->data[kToolNoteHeadBytes + 4 * index]))
        .split('\0')
        .first.trim();
  };
  // NVIDIA's tools give their version in the release; ours gives that of the toolkit there, and its own in the build.
  llvm::StringRef version = field(3);
  if (!version.consume_front("Build ") || !version.consume_front(field(1))) version = field(2).rsplit(", V").second;
  return fmt::format("{} {} {}", field(1).str(), version.trim().str(), field(4).str());
}

std::string_view withoutNumber(std::string_view symbol) {
  const size_t end = symbol.rfind("__");
  const bool numbered =
      symbol.starts_with("$__") && end > 2 && symbol.find_first_not_of("0123456789", end + 2) == std::string_view::npos;
  return numbered ? symbol.substr(3, end - 3) : symbol;
}

std::string describeRelocation(cubin::RelocationType type, const Symbol& symbol, int64_t addend) {
  using enum cubin::RelocationType;
  using Name = std::pair<cubin::RelocationType, std::string_view>;
  constexpr auto kNames = std::to_array<Name>({{Address64, "address"},
                                               {Generic64, "generic"},
                                               {Low32, "low"},
                                               {High32, "high"},
                                               {Call55, "call"},
                                               {Function64, "function"},
                                               {ConstantOperand, "constant"}});
  const auto* known = std::ranges::find(kNames, type, &Name::first);
  return fmt::format(
      "{}({}{})",
      known != kNames.end() ? std::string(known->second) : fmt::format("type{}", static_cast<uint32_t>(type)),
      withoutNumber(symbol.name), addend != 0 ? fmt::format("{:+#x}", addend) : "");
}

std::string_view symbolName(const cubin::File& file, uint32_t index) {
  return index < file.symbols().size() ? file.symbols()[index].name : "(no symbol)";
}

}  // namespace ptxng::diff
