#include "debug/references.h"

#include <fmt/core.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/BinaryFormat/Dwarf.h>
#include <llvm/Support/LEB128.h>

#include <algorithm>
#include <cstring>
#include <optional>

namespace ptxng::debug {
namespace {

namespace dwarf = llvm::dwarf;
using cubin::RelocationType;
using Target = cubin::DebugRelocation::Target;

/// In an object, the address of a shared variable leaves out the start that the hardware reserves.
constexpr int64_t kReservedSharedBytes = 0x400;

struct Meaning {
  int64_t value = 0;
  std::optional<Target> target;  ///< What `value` counts from.
  uint32_t index = 0;
  uint32_t owner = 0;
  bool generic = false;
  bool inFrame = false;
};

class Resolver {
 public:
  Resolver(const ptx::Module& module, bool relocatable) : module_(module), relocatable_(relocatable) {}

  void addCode(uint32_t section, const FunctionInfo& function) {
    for (const LocalSymbol& symbol : function.symbols) {
      Meaning meaning = {.value = symbol.value, .inFrame = symbol.kind == LocalSymbol::Kind::Frame};
      if (symbol.kind == LocalSymbol::Kind::Code) meaning = {function.start + symbol.value, Target::Code, section};
      meanings_.try_emplace(symbol.name, meaning);
    }
  }

  void addVariable(const cubin::DataVariable& variable, Target target, uint32_t index, uint32_t owner) {
    Meaning meaning = {0, target, index, owner, variable.section == cubin::DataKind::Constants};
    if (variable.section == cubin::DataKind::Shared) {
      meaning.value = relocatable_ ? kReservedSharedBytes : static_cast<int64_t>(variable.offset);
      if (!relocatable_) meaning.target.reset();
    }
    meanings_.try_emplace(variable.sourceName, meaning);
  }

  void addSections(std::span<const cubin::DebugSection> sections) {
    for (uint32_t index = 0; index < sections.size(); ++index) {
      meanings_.try_emplace(sections[index].name, Meaning{0, Target::Section, index});
    }
    for (const ptx::Section& section : module_.sections) {
      // One that is empty, or not DWARF's, is not written.
      Meaning start = meanings_[section.name];
      for (const ptx::SectionLabel& label : section.labels) {
        start.value = static_cast<int64_t>(label.offset);
        meanings_.try_emplace(label.name, start);
      }
    }
  }

  void resolve(const ptx::SectionReference& reference, cubin::DebugSection& section) const {
    Meaning meaning = find(reference.symbol);
    meaning.value += reference.addend;
    if (!reference.minus.empty()) {
      const Meaning other = find(reference.minus);
      if (other.target != meaning.target || other.index != meaning.index) {
        throw CompileError(0, fmt::format("'{}' and '{}' in section {} are not in the same function or section",
                                          reference.symbol, reference.minus, section.name));
      }
      meaning = {meaning.value - other.value};
    }
    uint8_t* field = &section.bytes[reference.offset];
    if (meaning.inFrame && reference.size == 8 && reference.offset != 0 && field[-1] == dwarf::DW_OP_addr) {
      field[-1] = dwarf::DW_OP_fbreg;
      std::fill(field + llvm::encodeSLEB128(meaning.value, field), field + reference.size, dwarf::DW_OP_nop);
      return;
    }
    const bool relocated = meaning.target && (relocatable_ || meaning.target != Target::Section);
    // Tools that do not know these relocations show the field. The linker adds to the fields that it resolves.
    if (!relocated || meaning.target == Target::Code) std::memcpy(field, &meaning.value, reference.size);
    if (!relocated) return;
    const RelocationType wide = meaning.generic ? RelocationType::Generic64 : RelocationType::Address64;
    section.relocations.push_back({reference.offset, reference.size == 8 ? wide : RelocationType::Address32,
                                   *meaning.target, meaning.index, meaning.owner, meaning.value});
  }

 private:
  /// A name without code or storage in this cubin stands for 0, as in a function that a linker has dropped.
  Meaning find(std::string_view name) const { return meanings_.lookup(name); }

  const ptx::Module& module_;
  bool relocatable_;
  llvm::StringMap<Meaning> meanings_;
};

}  // namespace

void resolveReferences(const ptx::Module& module, const cubin::ModuleDescription& description,
                       std::span<const CodeSection> code, std::span<const cubin::FunctionLinks> links,
                       std::vector<cubin::DebugSection>& sections) {
  Resolver resolver(module, description.relocatable);
  resolver.addSections(sections);
  for (uint32_t index = 0; index < description.data.variables.size(); ++index) {
    resolver.addVariable(description.data.variables[index], Target::Variable, index, 0);
  }
  for (uint32_t owner = 0; owner < links.size(); ++owner) {
    for (uint32_t index = 0; index < links[owner].shared.size(); ++index) {
      resolver.addVariable(links[owner].shared[index], Target::Shared, index, owner);
    }
  }
  for (uint32_t section = 0; section < code.size(); ++section) {
    for (const FunctionInfo& function : code[section].functions) resolver.addCode(section, function);
  }
  for (cubin::DebugSection& section : sections) {
    const auto source = std::ranges::find(module.sections, section.name, &ptx::Section::name);
    if (source == module.sections.end() || section.name == ".debug_line") continue;
    for (const ptx::SectionReference& reference : source->references) resolver.resolve(reference, section);
  }
}

}  // namespace ptxng::debug
