#include "cubin/section_writer.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "cubin/second_image.h"
#include "cubin/tensor_memory.h"

namespace ptxng::cubin {
namespace {

namespace elf = llvm::ELF;

constexpr uint64_t kToolNoteFlag = 0x2000000;
constexpr uint64_t kTargetNoteFlag = 0x1000000;
constexpr uint32_t kOneImageFlags = 0x4;
constexpr uint32_t kTwoImagesFlags = 0x2;
constexpr uint64_t kReservedVariableAlignment = 16;
constexpr uint64_t kCodeAlignment = 128;

/// The same in each cubin of ptxas's from sm_75 to sm_89.
constexpr std::array<uint8_t, 16> kRelocationActions = {0x73, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x11, 0x25, 0, 0x05, 0x36};

struct DataSectionShape {
  std::string_view name;
  uint32_t type;
  uint32_t typeInObject;
  uint64_t flags;
};
constexpr std::array<DataSectionShape, kDataKindCount> kDataShapes = {{
    {".nv.constant3", elf::SHT_PROGBITS, kFirstBankSection + 3, elf::SHF_ALLOC},
    {".nv.constant4", elf::SHT_PROGBITS, kFirstBankSection + 4, elf::SHF_ALLOC},
    {".nv.global.init", elf::SHT_PROGBITS, kInitializedGlobalSection, kWritableData},
    {".nv.global", elf::SHT_NOBITS, kZeroedGlobalSection, kWritableData},
    {".nv_debug.shared", elf::SHT_NOBITS, kSharedSection, kWritableData},
}};

uint8_t spaceOf(const DataVariable& variable) {
  if (variable.section == DataKind::Shared) return kInSharedSpace;
  if (variable.section == DataKind::Constants) return kInConstantSpace;
  return kInGlobalSpace | (variable.managed ? kManagedSymbol : 0);
}
}  // namespace

RelocationType withoutUnifiedTables(RelocationType type) {
  const uint32_t byte = static_cast<uint32_t>(type) - static_cast<uint32_t>(RelocationType::FunctionByte0);
  if (byte < 8) return byteOf(RelocationType::AddressByte0, byte);
  if (type == RelocationType::FunctionLow32) return RelocationType::Low32;
  if (type == RelocationType::FunctionHigh32) return RelocationType::High32;
  return type == RelocationType::Function64 ? RelocationType::Address64 : type;
}

uint8_t elfBinding(Binding binding) {
  if (binding == Binding::Local) return elf::STB_LOCAL;
  return binding == Binding::Weak ? elf::STB_WEAK : elf::STB_GLOBAL;
}

std::string_view nameOf(DataKind kind) { return kDataShapes[static_cast<size_t>(kind)].name; }

RelocationType SectionWriter::typeInCode(RelocationType type) const {
  if (generation_.sinceHopper) return module_.relocatable ? type : withoutUnifiedTables(type);
  return type == RelocationType::Call55 ? RelocationType::Call47 : withoutUnifiedTables(type);
}

void SectionWriter::endPart(Part part) {
  // Before sm_90 the constants share the segment of the code.
  if (part == Part::Constants && !generation_.sinceHopper) return;
  const uint32_t first = std::exchange(partStart_, elf_.sectionCount());
  const uint32_t more = part == Part::Code ? uint32_t{elf::PF_X} : part == Part::Writable ? uint32_t{elf::PF_W} : 0;
  if (part != Part::Metadata) elf_.addSegment(elf::PF_R | more, first, partStart_);
}

void SectionWriter::addCommonSections() {
  frames_ = elf_.addSection(".debug_frame", {.type = elf::SHT_PROGBITS});
  for (const DebugSection& section : module_.debug.sections) {
    debugSections_.push_back({elf_.addSection(section.name, {.type = elf::SHT_PROGBITS, .bytes = section.bytes})});
  }
  toolNote_ = elf_.addSection(
      ".note.nv.tkinfo", {.type = elf::SHT_NOTE, .flags = kToolNoteFlag, .alignment = 4, .bytes = toolNote(module_)});
  targetNote_ = elf_.addSection(".note.nv.cuinfo", {.type = elf::SHT_NOTE,
                                                    .flags = kTargetNoteFlag,
                                                    .link = toolNote_,
                                                    .alignment = 4,
                                                    .bytes = targetNote(module_)});
  records_ = elf_.addSection(".nv.info", {.type = kInfoSection, .link = ElfBuilder::kSymbolTable, .alignment = 4});
}

void SectionWriter::addCallGraph() {
  callGraph_ = elf_.addSection(".nv.callgraph", {.type = kCallGraphSection,
                                                 .link = ElfBuilder::kSymbolTable,
                                                 .alignment = 4,
                                                 .entrySize = 8,
                                                 .bytes = callGraph({})});
}

void SectionWriter::addRelocationActions() {
  if (generation_.sinceHopper || module_.relocatable) return;
  actions_ = elf_.addSection(".nv.rel.action", {.type = kRelocationActionSection,
                                                .alignment = 8,
                                                .entrySize = 8,
                                                .bytes = {kRelocationActions.begin(), kRelocationActions.end()}});
}

SectionWriter::Relocations SectionWriter::addRelocationSections(std::string_view targetName, bool withAddends,
                                                                bool without) {
  const auto add = [&](std::string name, uint32_t type, uint32_t entrySize) {
    return elf_.addSection(name.append(targetName), {.type = type,
                                                     .flags = elf::SHF_INFO_LINK,
                                                     .link = ElfBuilder::kSymbolTable,
                                                     .alignment = 8,
                                                     .entrySize = entrySize});
  };
  Relocations sections;
  if (without && !generation_.sinceHopper) sections.plain = add(".rel", elf::SHT_REL, sizeof(elf::Elf64_Rel));
  if (withAddends || generation_.sinceHopper) sections.full = add(".rela", elf::SHT_RELA, sizeof(elf::Elf64_Rela));
  return sections;
}

/// In a whole program the fields hold their addends too.
void SectionWriter::addFrameRelocationSections() {
  if (!module_.kernels.empty()) frameRelocations_ = addRelocationSections(".debug_frame", module_.relocatable, true);
}

void SectionWriter::fillRelocations(Relocations sections, uint32_t target, std::vector<uint8_t> table) {
  setInfo(sections.full, target);
  setInfo(sections.plain, target);
  if (sections.plain == 0) {
    if (sections.full != 0) elf_.section(sections.full).bytes = std::move(table);
    return;
  }
  for (auto next = table.begin(); next != table.end(); next += sizeof(elf::Elf64_Rela)) {
    elf::Elf64_Rela entry;
    std::memcpy(&entry, &*next, sizeof(entry));
    const bool full = sections.full != 0 &&
                      (entry.r_addend != 0 || RelocationType{entry.getType()} == RelocationType::ClearIfUnused64);
    std::vector<uint8_t>& bytes = elf_.section(full ? sections.full : sections.plain).bytes;
    bytes.insert(bytes.end(), next, next + (full ? sizeof(elf::Elf64_Rela) : sizeof(elf::Elf64_Rel)));
  }
}

void SectionWriter::addDataRelocationSections(DataKind kind, std::span<const DataRelocation> relocations) {
  if (!relocations.empty()) sectionsOf(kind).relocations = addRelocationSections(nameOf(kind), relocations);
}

void SectionWriter::fillDataRelocations(DataKind kind, std::span<const DataRelocation> relocations,
                                        llvm::function_ref<uint32_t(const DataRelocation&)> symbolOf) {
  ByteWriter table;
  for (const DataRelocation& each : relocations) {
    const RelocationType type =
        generation_.sinceHopper && module_.needsLinker() ? each.type : withoutUnifiedTables(each.type);
    putRelocation(table, each.offset, type, symbolOf(each), each.addend);
  }
  fillRelocations(sectionsOf(kind).relocations, sectionsOf(kind).data, std::move(table).take());
}

bool SectionWriter::hasPartition() const {
  return std::ranges::any_of(module_.kernels, &KernelDescription::managesTensorMemory);
}

void SectionWriter::addReservedSharedSection() {
  const uint32_t variableBytes = generation_.reservedVariableBytes + (hasPartition() ? partition::kBytes : 0);
  const bool startsAtVariable = module_.relocatable || (module_.extensible && variableBytes != 0);
  if (!generation_.sinceHopper || (module_.relocatable && variableBytes == 0)) return;
  reservedShared_ = elf_.addSection(
      kReservedSharedName, {.type = module_.needsLinker() ? kReservedSharedSection : elf::SHT_NOBITS,
                            .flags = kWritableData,
                            .alignment = generation_.reservedVariableBytes != 0 ? kReservedVariableAlignment : 1,
                            .size = (startsAtVariable ? 0 : generation_.reservedSharedOffset) + variableBytes});
}

void SectionWriter::addReservedSharedSymbols(bool codeNamesShared, bool withAlias) {
  if (!generation_.sinceHopper) return;
  const uint32_t offset = generation_.reservedSharedOffset;
  const bool object = module_.relocatable;
  elf_.addSymbol(".nv.reservedSmem.offset0",
                 {.type = elf::STT_OBJECT, .binding = elf::STB_WEAK, .value = offset, .size = 4});
  if (withAlias && !object && reservedShared_ != 0) {
    elf_.addSymbol("__nv_reservedSMEM_offset_0_alias", {.binding = elf::STB_WEAK,
                                                        .other = kInReservedSpace,
                                                        .section = reservedShared_,
                                                        .value = module_.extensible ? 1 : offset});
  }
  const auto usesShared = [](const KernelDescription& kernel) {
    return kernel.sharedAlignment != 0 || kernel.hasStaticShared || kernel.managesTensorMemory;
  };
  if (generation_.secondImage && (codeNamesShared || std::ranges::any_of(module_.kernels, usesShared))) {
    elf_.addSymbol(
        ".nv.reservedSmem.cap",
        {.type = elf::STT_OBJECT, .binding = elf::STB_WEAK, .value = generation_.reservedSharedBytes, .size = 4});
  }
  if (generation_.reservedVariableBytes != 0 || hasPartition()) elf_.addSectionSymbol(reservedShared_);
  const bool unplaced = module_.needsLinker();
  if (hasPartition()) {
    partitionSymbol_ =
        elf_.addSymbol(partition::kSymbol, {.type = unplaced ? kVariableSymbol : uint8_t{elf::STT_OBJECT},
                                            .binding = elf::STB_WEAK,
                                            .other = unplaced ? kInReservedSpace : uint8_t{0},
                                            .section = reservedShared_,
                                            .value = unplaced ? 1 : partition::offsetFor(module_.sm),
                                            .size = partition::kBytes});
  }
  if (generation_.reservedVariableBytes == 0) return;
  elf_.addSymbol("__nv_reservedSMEM_gb10b_war_var", {.type = unplaced ? kVariableSymbol : uint8_t{elf::STT_OBJECT},
                                                     .binding = elf::STB_WEAK,
                                                     .other = unplaced ? kInReservedSpace : uint8_t{0},
                                                     .section = reservedShared_,
                                                     .value = unplaced ? kReservedVariableAlignment : offset,
                                                     .size = generation_.reservedVariableBytes});
}

void SectionWriter::addCompatibility() {
  if (!generation_.sinceHopper) return;
  const uint32_t compat =
      elf_.addSection(".nv.compat", {.type = kCompatSection, .alignment = 4, .bytes = compatibilityRecords(module_)});
  elf_.section(targetNote_).info = compat;
  elf_.section(targetNote_).flags |= elf::SHF_INFO_LINK;
}

uint32_t SectionWriter::addRecordSection(const KernelDescription& function) {
  return elf_.addSection(
      ".nv.info." + function.name,
      {.type = kInfoSection, .flags = elf::SHF_INFO_LINK, .link = ElfBuilder::kSymbolTable, .alignment = 4});
}

void SectionWriter::addDataSection(DataKind kind) {
  const DataSection& data = module_.data[kind];
  if (data.alignment == 0) return;
  const auto& [name, type, typeInObject, flags] = kDataShapes[static_cast<size_t>(kind)];
  sectionsOf(kind).data = elf_.addSection(name, {.type = module_.needsLinker() ? typeInObject : type,
                                                 .flags = flags,
                                                 .alignment = data.alignment,
                                                 .bytes = data.bytes,
                                                 .size = data.size});
}

uint32_t SectionWriter::addCodeSection(const KernelDescription& function) {
  return elf_.addSection(".text." + function.name, {.type = elf::SHT_PROGBITS,
                                                    .flags = elf::SHF_ALLOC | elf::SHF_EXECINSTR,
                                                    .link = ElfBuilder::kSymbolTable,
                                                    .alignment = kCodeAlignment,
                                                    .borrowed = function.machine.code});
}

/// Before sm_90 the top byte holds the number of registers.
void SectionWriter::nameCode(uint32_t section, const KernelDescription& function, uint32_t symbol) {
  setInfo(section, symbol | (generation_.sinceHopper ? 0 : function.machine.registerCount << 24));
}

uint32_t SectionWriter::addBankSection(uint32_t bank, const std::string& owner, const std::vector<uint8_t>& bytes,
                                       uint64_t size) {
  return elf_.addSection(fmt::format(".nv.constant{}.{}", bank, owner),
                         {.type = module_.needsLinker() ? kFirstBankSection + bank : elf::SHT_PROGBITS,
                          .flags = elf::SHF_ALLOC | elf::SHF_INFO_LINK,
                          .alignment = 4,
                          .bytes = bytes,
                          .size = size});
}

uint32_t SectionWriter::addJumpTableSection(const KernelDescription& function) {
  return addBankSection(2, function.name, function.machine.constants, 0);
}

uint32_t SectionWriter::addParameterSection(const KernelDescription& kernel) {
  const uint32_t slots = module_.relocatable ? 0 : kernel.handles.count();
  return addBankSection(0, kernel.name, {},
                        slots != 0 ? kernel.handles.offsetOf(slots) : module_.parameterBase + kernel.parameterBytes);
}

uint32_t SectionWriter::addVariableSymbol(const DataVariable& variable, uint32_t section) {
  if (!module_.needsLinker()) {
    return elf_.addSymbol(variable.name, {.type = elf::STT_OBJECT,
                                          .binding = elfBinding(variable.binding),
                                          .other = variable.managed ? kManagedSymbol : uint8_t{0},
                                          .section = section,
                                          .value = variable.offset,
                                          .size = variable.size});
  }
  OutputSymbol symbol{.type = kVariableSymbol,
                      .binding = elfBinding(variable.binding),
                      .other = spaceOf(variable),
                      .size = variable.size};
  if (variable.definition != Definition::External) {
    const bool common = variable.definition == Definition::Common;
    symbol.section = common ? ElfBuilder::kCommon : section;
    // What the linker places has its alignment for a value.
    symbol.value = common || variable.section == DataKind::Shared ? variable.alignment : variable.offset;
  }
  return elf_.addSymbol(variable.name, symbol);
}

void SectionWriter::addDescriptorSizeSymbols() {
  for (const KernelDescription& function : module_.kernels) {
    for (const DescriptorSizeUse& use : function.machine.descriptorSizeUses) {
      uint32_t& symbol = descriptorSizeSymbols_.at(use.table);
      if (symbol != 0) continue;
      symbol = elf_.addSymbol(kDescriptorTables.at(use.table).sizeSymbol,
                              {.type = elf::STT_OBJECT, .binding = elf::STB_WEAK, .size = 4});
    }
  }
}

void SectionWriter::putDriverRelocations(ByteWriter& table, const KernelCode& machine) const {
  for (const DescriptorSizeUse& use : machine.descriptorSizeUses) {
    putRelocation(table, use.address, RelocationType::Immediate32, descriptorSizeSymbols_.at(use.table), 0);
  }
  for (const uint32_t address : machine.partitionUses)
    putRelocation(table, address, RelocationType::Immediate32, partitionSymbol_, 0);
}

void SectionWriter::setInfo(uint32_t section, uint32_t info) {
  if (section != 0) elf_.section(section).info = info;
}

uint32_t SectionWriter::addHandleSymbol(const NamedHandle& handle, uint32_t section) {
  const uint8_t binding = section != 0 ? elf::STB_LOCAL : elf::STB_GLOBAL;
  return elf_.addSymbol(handle.name, {.type = codesOf(handle.kind).symbolType, .binding = binding, .section = section});
}

void SectionWriter::addHandleSymbols() {
  for (const NamedHandle& handle : module_.data.handles) handleSymbols_.push_back(addHandleSymbol(handle, 0));
}

void SectionWriter::fillFrames(DebugFrame frame) {
  elf_.section(frames_).bytes = std::move(frame.entries);
  fillRelocations(frameRelocations_, frames_, std::move(frame.relocations));
}

void SectionWriter::addDebugRelocationSections() {
  for (size_t index = 0; index < debugSections_.size(); ++index) {
    const DebugSection& section = module_.debug.sections[index];
    if (!section.relocations.empty())
      debugSections_[index].relocations = addRelocationSections(section.name, section.relocations);
  }
}

void SectionWriter::addDebugSymbols() {
  for (DebugIndices& section : debugSections_) {
    const bool describesCode = elf_.sectionName(section.data).starts_with(".nv_debug_info_reg");
    if (!describesCode || !module_.kernels.empty()) section.symbol = elf_.addSectionSymbol(section.data);
  }
}

void SectionWriter::fillDebugRelocations(llvm::function_ref<uint32_t(const DebugRelocation&)> symbolOf) {
  for (size_t index = 0; index < debugSections_.size(); ++index) {
    const DebugIndices& section = debugSections_[index];
    if (!section.relocations.exist()) continue;
    ByteWriter table;
    for (const DebugRelocation& each : module_.debug.sections[index].relocations) {
      const bool toSection = each.target == DebugRelocation::Target::Section;
      putRelocation(table, each.offset, each.type, toSection ? debugSections_[each.index].symbol : symbolOf(each),
                    each.addend);
    }
    fillRelocations(section.relocations, section.data, std::move(table).take());
  }
}

Rope SectionWriter::finish() {
  const bool twoImages = generation_.secondImage && module_.kernels.empty();
  if (twoImages) addSecondImage(elf_, generation_);
  const uint32_t images = twoImages ? kTwoImagesFlags : kOneImageFlags;
  const uint16_t programType = module_.extensible ? kExtensibleProgram : uint16_t{elf::ET_EXEC};
  return std::move(elf_).finish(module_.relocatable ? uint16_t{elf::ET_REL} : programType,
                                targetNote_ << 24 | module_.sm << 8 | images, generation_.sinceHopper);
}

}  // namespace ptxng::cubin
