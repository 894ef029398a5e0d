// Makes the sections in ptxas's order, then the symbols, then whatever names a section or a symbol by its index.
#include "cubin/writer.h"

#include <llvm/BinaryFormat/ELF.h>

#include "cubin/metadata.h"
#include "cubin/section_writer.h"

namespace ptxng::cubin {
namespace {

namespace elf = llvm::ELF;

class ModuleWriter : SectionWriter {
 public:
  ModuleWriter(const ModuleDescription& module, Numbering numbering)
      : SectionWriter(module, numbering),
        kernelSections_(module.kernels.size()),
        kernelSymbols_(module.kernels.size()),
        variableSymbols_(module.data.variables.size()),
        serviceSymbols_(module.data.services.size()),
        serviceIsUsed_(module.data.services.size()),
        addressSlots_(module.data[DataKind::Addresses].relocations) {}

  Rope write() && {
    addServiceSlots();
    addMetadataSections();
    addRelocationTables();
    addConstantSections();
    endPart(Part::Constants);
    if (!generation_.sinceHopper) addParameterSections();
    addCodeSections();
    endPart(Part::Code);
    addWritableSections();
    endPart(Part::Writable);
    if (generation_.sinceHopper) addParameterSections();
    endPart(Part::Constants);
    addSymbols();
    for (size_t k = 0; k < module_.kernels.size(); ++k) completeKernel(k);
    completeModule();
    return finish();
  }

 private:
  struct KernelSections {
    uint32_t records = 0;
    Relocations codeRelocations;
    Relocations constantRelocations;
    Relocations handleRelocations;
    uint32_t constants = 0;
    uint32_t code = 0;
    uint32_t shared = 0;
    uint32_t parameters = 0;
  };

  /// The loader need not find a function that the module only declares.
  void addServiceSlots() {
    for (const KernelDescription& kernel : module_.kernels) {
      for (const uint32_t service : kernel.machine.services) serviceIsUsed_[service] = true;
    }
    for (const DataSection& section : module_.data.sections) {
      for (const DataRelocation& each : section.relocations) {
        if (each.toFunction) serviceIsUsed_[each.variable] = true;
      }
    }
    for (uint32_t i = 0; i < serviceIsUsed_.size() && module_.positionIndependent; ++i) {
      const Service& service = module_.data.services[i];
      const RelocationType type = service.isKernel ? RelocationType::Descriptor64 : RelocationType::Address64;
      if (serviceIsUsed_[i]) addressSlots_.push_back({service.slot, type, i, 0, true});
    }
  }

  std::span<const DataRelocation> relocationsOf(DataKind kind) const {
    return kind == DataKind::Addresses ? addressSlots_ : module_.data[kind].relocations;
  }

  void addMetadataSections() {
    addCommonSections();
    addCompatibility();
    for (size_t k = 0; k < module_.kernels.size(); ++k) {
      kernelSections_[k].records = addRecordSection(module_.kernels[k]);
    }
    if (module_.positionIndependent || module_.extensible) addCallGraph();
    addRelocationActions();
  }

  void addRelocationTables() {
    // ptxas keeps the tables whose entries it resolved itself, so those of a kernel are often empty.
    for (size_t k = 0; k < module_.kernels.size(); ++k) {
      const KernelDescription& kernel = module_.kernels[k];
      if (kernel.hasStaticShared || !kernel.machine.routines.empty() || kernel.machine.namesDriverSymbols() ||
          !kernel.machine.relocations.empty()) {
        kernelSections_[k].codeRelocations = addRelocationSections(".text." + kernel.name, kernel.machine.relocations,
                                                                   kernel.machine.namesDriverSymbols());
      }
      if (kernel.handles.count() != 0) {
        kernelSections_[k].handleRelocations = addRelocationSections(".nv.constant0." + kernel.name, false, true);
      }
      if (!kernel.machine.indirectBranches.empty() && !kernel.machine.constants.empty()) {
        kernelSections_[k].constantRelocations = addRelocationSections(".nv.constant2." + kernel.name, false, false);
      }
    }
    addDebugRelocationSections();
    for (const DataKind kind : {DataKind::Addresses, DataKind::Constants, DataKind::Initialized}) {
      addDataRelocationSections(kind, relocationsOf(kind));
    }
    addFrameRelocationSections();
    endPart(Part::Metadata);
  }

  void addAddressSection() {
    if (addressSlots_.empty()) return;
    addDataSection(DataKind::Addresses);
    OutputSection& bank = elf_.section(sectionsOf(DataKind::Addresses).data);
    bank.size = addressSlots_.back().offset + sizeof(uint64_t);
    bank.bytes.resize(bank.size);
  }

  void addConstantSections() {
    const auto& variables = module_.data.variables;
    const bool constantsFirst = !variables.empty() && variables.front().section == DataKind::Constants;
    if (constantsFirst) addDataSection(DataKind::Constants);
    addAddressSection();
    if (!constantsFirst) addDataSection(DataKind::Constants);
    for (size_t k = 0; k < module_.kernels.size(); ++k) {
      const KernelDescription& kernel = module_.kernels[k];
      if (kernel.handles.count() != 0) kernelSections_[k].parameters = addParameterSection(kernel);
      if (kernel.machine.constants.empty()) continue;
      kernelSections_[k].constants = addJumpTableSection(kernel);
    }
  }

  void addCodeSections() {
    for (size_t k = 0; k < module_.kernels.size(); ++k) {
      const KernelDescription& kernel = module_.kernels[k];
      kernelSections_[k].code = addCodeSection(kernel);
    }
  }

  void addSharedSection(size_t k) {
    const KernelDescription& kernel = module_.kernels[k];
    if (kernel.sharedAlignment == 0) return;
    // The linker adds the reserved start.
    const uint64_t size = kernel.sharedBytes - (module_.extensible ? generation_.reservedSharedBytes : 0);
    kernelSections_[k].shared =
        elf_.addSection(".nv.shared." + kernel.name, {.type = module_.extensible ? kSharedSection : elf::SHT_NOBITS,
                                                      .flags = kWritableData | elf::SHF_INFO_LINK,
                                                      .alignment = kernel.sharedAlignment,
                                                      .size = size});
  }

  void addWritableSections() {
    addDataSection(DataKind::Initialized);
    if (!module_.kernels.empty()) addSharedSection(0);
    addReservedSharedSection();
    addDataSection(DataKind::Zeroed);
    for (size_t k = 1; k < module_.kernels.size(); ++k) addSharedSection(k);
    if (const uint32_t alignment = module_.data[DataKind::Shared].alignment; alignment != 0) {
      elf_.addSection(nameOf(DataKind::Shared), {.type = elf::SHT_NOBITS,
                                                 .flags = kWritableData,
                                                 .alignment = alignment,
                                                 .size = generation_.reservedSharedBytes});
    }
  }

  void addParameterSections() {
    for (size_t k = 0; k < module_.kernels.size(); ++k) {
      const KernelDescription& kernel = module_.kernels[k];
      if (kernel.handles.count() == 0) kernelSections_[k].parameters = addParameterSection(kernel);
    }
  }

  /// Global symbols follow the local and weak ones, but the parameter banks come last.
  void addSymbols() {
    const size_t kernelCount = module_.kernels.size();
    elf_.addSectionSymbol(toolNote_);
    elf_.addSectionSymbol(targetNote_);
    addReservedSharedSymbols();
    for (const DataSections& sections : dataSections_) {
      if (sections.data != 0) elf_.addSectionSymbol(sections.data);
    }
    addDescriptorSizeSymbols();
    addVariableSymbols(false);
    for (size_t k = 0; k < kernelCount; ++k) addLocalKernelSymbols(k);
    if (kernelCount != 0) elf_.addSectionSymbol(frames_);
    addDebugSymbols();
    if (callGraph_ != 0) elf_.addSectionSymbol(callGraph_);
    if (actions_ != 0) elf_.addSectionSymbol(actions_);
    addVariableSymbols(true);
    addHandleSymbols();
    for (size_t k = 0; k < kernelCount; ++k) {
      if (module_.kernels[k].binding == Binding::Global) addKernelSymbol(k);
    }
    addServiceSymbols();
    for (size_t k = 0; k < kernelCount; ++k) {
      if (kernelSymbols_[k].parameterBank == 0)
        kernelSymbols_[k].parameterBank = elf_.addSectionSymbol(kernelSections_[k].parameters);
    }
  }

  void completeRelocations(size_t k) {
    const KernelDescription& kernel = module_.kernels[k];
    const KernelSections& sections = kernelSections_[k];
    if (sections.codeRelocations.exist()) {
      ByteWriter inCode;
      for (const DataRelocation& each : kernel.machine.relocations)
        putRelocation(inCode, each.offset, typeInCode(each.type), symbolOf(each), each.addend);
      putDriverRelocations(inCode, kernel.machine);
      fillRelocations(sections.codeRelocations, sections.code, std::move(inCode).take());
    }
    if (!sections.handleRelocations.exist()) return;
    ByteWriter table;
    size_t slot = 0;
    const auto fill = [&](const NamedHandle& handle, uint32_t symbol) {
      const bool packed = handle.kind == HandleKind::Sampler && !generationOf(module_.sm).sinceHopper;
      const RelocationType type{packed ? kPackedSamplerRelocation : codesOf(handle.kind).relocationType};
      putRelocation(table, kernel.handles.offsetOf(slot++), type, symbol, 0);
    };
    for (const NamedHandle& parameter : kernel.handles.parameters)
      fill(parameter, kernelSymbols_[k].handleParameters[slot]);
    for (const uint32_t index : kernel.handles.variables) fill(module_.data.handles[index], handleSymbols_[index]);
    fillRelocations(sections.handleRelocations, sections.parameters, std::move(table).take());
  }

  void addVariableSymbols(bool global) {
    for (size_t i = 0; i < variableSymbols_.size(); ++i) {
      const DataVariable& variable = module_.data.variables[i];
      if ((variable.binding == Binding::Global) != global) continue;
      variableSymbols_[i] = addVariableSymbol(variable, sectionsOf(variable.section).data);
    }
  }

  /// After the kernels' symbols, since a service may be one of them.
  void addServiceSymbols() {
    for (size_t i = 0; i < serviceSymbols_.size(); ++i) {
      if (!serviceIsUsed_[i]) continue;
      const Service& service = module_.data.services[i];
      const size_t k =
          std::ranges::find(module_.kernels, service.name, &KernelDescription::name) - module_.kernels.begin();
      if (service.isKernel && k == kernelSymbols_.size() && !module_.extensible)
        throw CompileError(0, "Undefined reference to '" + service.name + "'");
      serviceSymbols_[i] = k < kernelSymbols_.size()
                               ? kernelSymbols_[k].kernel
                               : elf_.addSymbol(service.name, {.type = elf::STT_FUNC,
                                                               .binding = elf::STB_GLOBAL,
                                                               .other = service.isKernel ? kEntrySymbol : uint8_t{0}});
    }
    for (size_t k = 0; k < module_.kernels.size(); ++k) {
      for (const uint32_t service : module_.kernels[k].machine.services) {
        kernelSymbols_[k].externs.push_back(serviceSymbols_[service]);
        if (module_.data.services[service].isKernel) kernelSymbols_[k].takenKernels.push_back(serviceSymbols_[service]);
      }
    }
  }

  uint32_t symbolOf(const DataRelocation& relocation) const {
    if (relocation.toHandle) return handleSymbols_[relocation.variable];
    return (relocation.toFunction ? serviceSymbols_ : variableSymbols_)[relocation.variable];
  }

  void addKernelSymbol(size_t k) {
    const KernelDescription& kernel = module_.kernels[k];
    kernelSymbols_[k].kernel = elf_.addSymbol(kernel.name, {.type = elf::STT_FUNC,
                                                            .binding = elfBinding(kernel.binding),
                                                            .other = kEntrySymbol,
                                                            .section = kernelSections_[k].code,
                                                            .size = kernel.machine.code.size()});
  }

  void addLocalKernelSymbols(size_t k) {
    const KernelDescription& kernel = module_.kernels[k];
    const KernelSections& sections = kernelSections_[k];
    if (kernel.binding != Binding::Global) addKernelSymbol(k);
    elf_.addSectionSymbol(sections.code);
    if (kernel.hasStaticShared) elf_.addSectionSymbol(sections.shared);
    for (const NamedHandle& parameter : kernel.handles.parameters) {
      kernelSymbols_[k].handleParameters.push_back(addHandleSymbol(parameter, sections.code));
    }
    if (kernel.handles.count() != 0) kernelSymbols_[k].parameterBank = elf_.addSectionSymbol(sections.parameters);
    if (sections.constants != 0) elf_.addSectionSymbol(sections.constants);
    for (size_t r = 0; r < kernel.machine.routines.size(); ++r) {
      const RoutineCode& routine = kernel.machine.routines[r];
      kernelSymbols_[k].routines.push_back(elf_.addSymbol(
          "$" + kernel.name + "$" + routine.name, {.type = elf::STT_FUNC,
                                                   .section = sections.code,
                                                   .value = routine.offset,
                                                   .size = endBeforeRoutine(kernel.machine, r + 1) - routine.offset}));
    }
  }

  void completeKernel(size_t k) {
    const KernelSections& sections = kernelSections_[k];
    completeRelocations(k);
    nameCode(sections.code, module_.kernels[k], kernelSymbols_[k].kernel);
    fillRelocations(sections.constantRelocations, sections.constants, {});
    for (const uint32_t owned : {sections.records, sections.constants, sections.shared, sections.parameters}) {
      setInfo(owned, sections.code);
    }
    elf_.section(sections.records).bytes = kernelRecords(module_, module_.kernels[k], kernelSymbols_[k]);
  }

  void completeModule() {
    if (callGraph_ != 0) elf_.section(callGraph_).bytes = callGraph(kernelSymbols_);
    elf_.section(records_).bytes = moduleRecords(module_, kernelSymbols_, handleSymbols_);
    for (const DataKind kind : {DataKind::Addresses, DataKind::Constants, DataKind::Initialized}) {
      fillDataRelocations(kind, relocationsOf(kind), [&](const DataRelocation& each) { return symbolOf(each); });
    }
    fillDebugRelocations([&](const DebugRelocation& each) {
      return each.target == DebugRelocation::Target::Code ? kernelSymbols_[each.index].kernel
                                                          : variableSymbols_[each.index];
    });
    if (!frameRelocations_.exist()) return;
    fillFrames(debugFrame(module_, kernelSymbols_));
  }

  std::vector<KernelSections> kernelSections_;
  std::vector<KernelSymbols> kernelSymbols_;
  std::vector<uint32_t> variableSymbols_;
  std::vector<uint32_t> serviceSymbols_;
  std::vector<bool> serviceIsUsed_;
  std::vector<DataRelocation> addressSlots_;
};

}  // namespace

Rope writeInParts(const ModuleDescription& module) {
  return withEitherNumbering([&](Numbering numbering) { return ModuleWriter(module, numbering).write(); });
}

}  // namespace ptxng::cubin
