// The sections that whole programs and relocatable objects have in common.
#pragma once

#include <llvm/ADT/STLFunctionalExtras.h>
#include <llvm/BinaryFormat/ELF.h>

#include <algorithm>
#include <array>
#include <string>

#include "cubin/elf_builder.h"
#include "cubin/generation.h"
#include "cubin/metadata.h"

namespace ptxng::cubin {

inline constexpr uint64_t kWritableData = llvm::ELF::SHF_WRITE | llvm::ELF::SHF_ALLOC;

uint8_t elfBinding(Binding binding);
std::string_view nameOf(DataKind kind);
/// The type that a linker makes of one for a function pointer.
RelocationType withoutUnifiedTables(RelocationType type);

/// A section index of 0 stands for a section that the file does not have.
class SectionWriter {
 protected:
  /// Before sm_90, relocations without an addend have a table of their own.
  struct Relocations {
    uint32_t full = 0;
    uint32_t plain = 0;

    bool exist() const { return full != 0 || plain != 0; }
  };
  struct DataSections {
    uint32_t data = 0;
    Relocations relocations;
  };

  enum class Part : uint8_t { Metadata, Constants, Code, Writable };

  SectionWriter(const ModuleDescription& module, Numbering numbering)
      : module_(module), generation_(generationOf(module.sm)), elf_(numbering) {}

  RelocationType typeInCode(RelocationType type) const;
  /// Makes a segment of the sections since the last one.
  void endPart(Part part);
  void addCommonSections();
  void addCompatibility();
  void addCallGraph();
  void addRelocationActions();
  void addDataSection(DataKind kind);
  uint32_t addRecordSection(const KernelDescription& function);
  Relocations addRelocationSections(std::string_view targetName, bool withAddends, bool without);
  /// `more` says that the table will also get entries without an addend.
  template <typename Entries>
  Relocations addRelocationSections(std::string_view targetName, const Entries& entries, bool more = false) {
    const size_t count = std::ranges::count_if(entries, [](const auto& each) { return each.addend != 0; });
    return addRelocationSections(targetName, count != 0, more || count != entries.size());
  }
  void addFrameRelocationSections();
  /// `table` has the entries in their full form.
  void fillRelocations(Relocations sections, uint32_t target, std::vector<uint8_t> table);
  void addDataRelocationSections(DataKind kind, std::span<const DataRelocation> relocations);
  void fillDataRelocations(DataKind kind, std::span<const DataRelocation> relocations,
                           llvm::function_ref<uint32_t(const DataRelocation&)> symbolOf);
  bool hasPartition() const;
  /// An object has the section only if there is a variable in it.
  void addReservedSharedSection();
  /// `codeNamesShared`: a relocation refers to a `.shared` variable.
  void addReservedSharedSymbols(bool codeNamesShared = false, bool withAlias = true);
  uint32_t addCodeSection(const KernelDescription& function);
  void nameCode(uint32_t section, const KernelDescription& function, uint32_t symbol);
  uint32_t addJumpTableSection(const KernelDescription& function);
  uint32_t addParameterSection(const KernelDescription& kernel);

  DataSections& sectionsOf(DataKind kind) { return dataSections_[static_cast<size_t>(kind)]; }
  void setInfo(uint32_t section, uint32_t info);
  /// As the linker wants it.
  uint32_t addVariableSymbol(const DataVariable& variable, uint32_t section);
  /// Adds the symbols for the sizes of the descriptor tables that any code reads.
  void addDescriptorSizeSymbols();
  void putDriverRelocations(ByteWriter& table, const KernelCode& machine) const;
  /// A parameter's symbol is in its kernel's code. The loader binds a module's names, so those are undefined.
  uint32_t addHandleSymbol(const NamedHandle& handle, uint32_t section);
  void addHandleSymbols();
  void fillFrames(DebugFrame frame);
  void addDebugRelocationSections();
  void addDebugSymbols();
  /// `symbolOf` is not asked for sections.
  void fillDebugRelocations(llvm::function_ref<uint32_t(const DebugRelocation&)> symbolOf);
  Rope finish();

  const ModuleDescription& module_;
  const Generation generation_;
  ElfBuilder elf_;
  uint32_t frames_ = 0;
  Relocations frameRelocations_;
  uint32_t toolNote_ = 0;
  uint32_t targetNote_ = 0;
  uint32_t records_ = 0;
  uint32_t callGraph_ = 0;
  uint32_t actions_ = 0;
  uint32_t reservedShared_ = 0;
  std::array<DataSections, kDataKindCount> dataSections_;
  std::vector<uint32_t> handleSymbols_;

 private:
  struct DebugIndices {
    uint32_t data = 0;
    Relocations relocations;
    uint32_t symbol = 0;
  };

  uint32_t partStart_ = 0;
  uint32_t partitionSymbol_ = 0;
  std::vector<DebugIndices> debugSections_;
  std::array<uint32_t, kDescriptorTables.size()> descriptorSizeSymbols_{};

  uint32_t addBankSection(uint32_t bank, const std::string& owner, const std::vector<uint8_t>& bytes, uint64_t size);
};

}  // namespace ptxng::cubin
