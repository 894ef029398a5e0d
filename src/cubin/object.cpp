#include "cubin/object.h"

#include <fmt/core.h>
#include <llvm/ADT/SetVector.h>
#include <llvm/ADT/StringMap.h>

#include <algorithm>

#include "cubin/section_writer.h"

namespace ptxng::cubin {
namespace {

namespace elf = llvm::ELF;

/// A value of `st_other`.
constexpr uint8_t kCompilerConstant = 0x81;

/// The linker defines these if it builds tables of unified functions and data.
constexpr auto kUnifiedTableSymbols = std::to_array<std::string_view>(
    {"__UDT_OFFSET", "__UFT_OFFSET", "__UFT_CANONICAL", "__UDT_CANONICAL", "__UFT", "__UDT", "__UFT_END", "__UDT_END"});

class ObjectWriter : SectionWriter {
 public:
  ObjectWriter(const ModuleDescription& module, const ObjectLinks& links, Numbering numbering)
      : SectionWriter(module, numbering),
        links_(links),
        code_(module.kernels.size()),
        codeSymbols_(module.kernels.size()),
        functions_(links.functions.size()),
        variableSymbols_(module.data.variables.size()) {}

  Rope write() && {
    findReferences();
    addSections();
    addSymbols();
    for (size_t k = 0; k < code_.size(); ++k) completeFunction(k);
    completeData();
    elf_.section(records_).bytes = moduleRecords(module_, codeSymbols_, handleSymbols_);
    elf_.section(callGraph_).bytes = callGraphLists();
    if (prototypes_ != 0) elf_.section(prototypes_).bytes = prototypeList();
    if (!code_.empty()) fillFrames(debugFrame(module_, codeSymbols_, module_.relocatable ? framesSymbol_ : 0));
    fillDebugRelocations([&](const DebugRelocation& each) {
      if (each.target == DebugRelocation::Target::Code) return codeSymbols_[each.index].kernel;
      return (each.target == DebugRelocation::Target::Shared ? code_[each.owner].sharedSymbols
                                                             : variableSymbols_)[each.index];
    });
    return finish();
  }

 private:
  using Functions = llvm::SmallSetVector<uint32_t, 4>;

  /// Sections and symbols, for each function that has code.
  struct Code {
    uint32_t records = 0;
    Relocations relocations;
    uint32_t jumpTables = 0;
    uint32_t text = 0;
    uint32_t shared = 0;
    uint32_t parameters = 0;
    uint32_t jumpTablesSymbol = 0;
    std::vector<uint32_t> sharedSymbols;
    Functions called;
    Functions taken;
  };
  struct Function {
    std::optional<size_t> code;
    bool called = false;
    bool taken = false;
    uint32_t symbol = 0;
  };

  void findReferences() {
    for (size_t k = 0; k < code_.size(); ++k) {
      const FunctionLinks& links = links_.code[k];
      functions_[links.function].code = k;
      code_[k].called.insert(links.listedCallees.begin(), links.listedCallees.end());
      for (const CodeRelocation& each : links.relocations) {
        if (each.target == CodeRelocation::Target::AddressSlot) {
          const DataRelocation& slot = module_.data[DataKind::Addresses].relocations[each.index];
          if (slot.toFunction)
            (slot.type == RelocationType::Address64 ? code_[k].called : code_[k].taken).insert(slot.variable);
        }
        const bool returnAddress = each.type == RelocationType::Low32 || each.type == RelocationType::High32;
        if (each.target != CodeRelocation::Target::Function || returnAddress) continue;
        (each.type == RelocationType::Call55 ? code_[k].called : code_[k].taken).insert(each.index);
      }
      for (const uint32_t function : code_[k].called) functions_[function].called = true;
      for (const uint32_t function : code_[k].taken) functions_[function].taken = true;
    }
    for (const DataKind kind : {DataKind::Constants, DataKind::Initialized}) {
      for (const DataRelocation& each : module_.data[kind].relocations) {
        if (each.toFunction) takenByData_.insert(each.variable);
      }
    }
    for (const uint32_t function : takenByData_) functions_[function].taken = true;
  }

  bool hasSymbol(size_t function) const {
    const Function& own = functions_[function];
    return own.code || own.called || own.taken || links_.functions[function].aliasOf;
  }

  /// A function whose address is taken has its prototype in the call graph instead.
  bool listsPrototype(size_t function) const {
    const FunctionSymbol& declared = links_.functions[function];
    return module_.relocatable && hasSymbol(function) && !functions_[function].taken && !declared.isEntry &&
           declared.binding != Binding::Local;
  }

  void addSections() {
    addCommonSections();
    addCompatibility();
    forEachCode([&](Code& code, const KernelDescription& function) { code.records = addRecordSection(function); });
    addCallGraph();
    for (size_t function = 0; function < functions_.size() && prototypes_ == 0; ++function) {
      if (!listsPrototype(function)) continue;
      prototypes_ = elf_.addSection(
          ".nv.prototype",
          {.type = kPrototypeSection, .link = ElfBuilder::kSymbolTable, .alignment = 4, .entrySize = 8});
    }
    addRelocationActions();
    for (size_t k = 0; k < code_.size(); ++k) {
      if (links_.code[k].relocations.empty() && !module_.kernels[k].machine.namesDriverSymbols()) continue;
      code_[k].relocations = addRelocationSections(".text." + module_.kernels[k].name, links_.code[k].relocations,
                                                   module_.kernels[k].machine.namesDriverSymbols());
    }
    addDebugRelocationSections();
    for (const DataKind kind : {DataKind::Addresses, DataKind::Constants, DataKind::Initialized}) {
      addDataRelocationSections(kind, module_.data[kind].relocations);
    }
    addFrameRelocationSections();
    endPart(Part::Metadata);

    const auto addParameters = [&](Code& code, const KernelDescription& function) {
      if (function.isEntry) code.parameters = addParameterSection(function);
    };
    addDataSection(DataKind::Addresses);
    addDataSection(DataKind::Constants);
    forEachCode([&](Code& code, const KernelDescription& function) {
      if (!function.machine.constants.empty()) code.jumpTables = addJumpTableSection(function);
    });
    endPart(Part::Constants);
    if (!generation_.sinceHopper) forEachCode(addParameters);
    forEachCode([&](Code& code, const KernelDescription& function) { code.text = addCodeSection(function); });
    endPart(Part::Code);
    addDataSection(DataKind::Initialized);
    const bool sharedFirst = declaresSharedFirst();
    if (sharedFirst) addDataSection(DataKind::Shared);
    if (module_.relocatable || hasPartition() || generation_.reservedVariableBytes != 0) addReservedSharedSection();
    addDataSection(DataKind::Zeroed);
    if (!sharedFirst) addDataSection(DataKind::Shared);
    forEachCode([&](Code& code, const KernelDescription& function) {
      if (!function.hasStaticShared) return;
      code.shared = elf_.addSection(".nv.shared." + function.name,
                                    {.type = module_.relocatable ? kSharedSection : elf::SHT_NOBITS,
                                     .flags = kWritableData | elf::SHF_INFO_LINK,
                                     .alignment = function.sharedAlignment,
                                     .size = function.sharedBytes});
    });
    endPart(Part::Writable);
    if (generation_.sinceHopper) forEachCode(addParameters);
    endPart(Part::Constants);
  }

  bool declaresSharedFirst() const {
    for (const DataVariable& variable : module_.data.variables) {
      if (variable.definition != Definition::Here) continue;
      if (variable.section == DataKind::Zeroed) return false;
      if (variable.section == DataKind::Shared) return true;
    }
    return false;
  }

  bool codeNamesShared() const {
    const std::vector<DataVariable>& variables = module_.data.variables;
    return std::ranges::any_of(links_.code, [&](const FunctionLinks& function) {
      return std::ranges::any_of(function.relocations, [&](const CodeRelocation& each) {
        return each.target == CodeRelocation::Target::Variable &&
               (each.index >= variables.size() || variables[each.index].section == DataKind::Shared);
      });
    });
  }

  void forEachCode(llvm::function_ref<void(Code&, const KernelDescription&)> visit) {
    for (size_t k = 0; k < code_.size(); ++k) visit(code_[k], module_.kernels[k]);
  }

  uint32_t addOptionalSectionSymbol(uint32_t section) { return section != 0 ? elf_.addSectionSymbol(section) : 0; }

  /// Global symbols follow the local and weak ones, but the parameter banks come last.
  void addSymbols() {
    elf_.addSectionSymbol(toolNote_);
    elf_.addSectionSymbol(targetNote_);
    for (const std::string_view name : kUnifiedTableSymbols) {
      if (generation_.sinceHopper && module_.relocatable)
        elf_.addSymbol(name, {.type = elf::STT_OBJECT, .binding = elf::STB_WEAK, .size = 8});
    }
    addReservedSharedSymbols(module_.relocatable && codeNamesShared(), /*withAlias=*/hasPartition());
    // In a program, a section for nothing but dynamic shared memory has no symbol.
    const bool namesShared = module_.relocatable || std::ranges::any_of(module_.data.variables, [](const auto& each) {
                               return each.section == DataKind::Shared && each.size != 0;
                             });
    for (const DataSections& sections : dataSections_) {
      if (namesShared || &sections != &sectionsOf(DataKind::Shared)) addOptionalSectionSymbol(sections.data);
    }
    addDescriptorSizeSymbols();
    addSlotSymbols();
    addNamedSymbols(false);
    for (size_t k = 0; k < code_.size(); ++k) {
      for (const NamedHandle& parameter : module_.kernels[k].handles.parameters)
        codeSymbols_[k].handleParameters.push_back(addHandleSymbol(parameter, code_[k].text));
    }
    forEachCode([&](Code& code, const KernelDescription& function) {
      const uint32_t shared = namesShared || !code.sharedSymbols.empty() ? code.shared : 0;
      for (const uint32_t section : {code.text, shared, code.jumpTables}) addOptionalSectionSymbol(section);
      if (function.isEntry && module_.relocatable && !generation_.sinceHopper) addParameterSymbol(code, function);
      if (code.jumpTables == 0 || !module_.relocatable) return;
      const size_t size = function.machine.constants.size();
      code.jumpTablesSymbol = elf_.addSymbol(
          fmt::format("{}.const_opt.0.{}", function.name, size),
          {.type = kVariableSymbol, .other = kCompilerConstant, .section = code.jumpTables, .size = size});
    });
    if (!code_.empty()) framesSymbol_ = elf_.addSectionSymbol(frames_);
    addDebugSymbols();
    elf_.addSectionSymbol(callGraph_);
    addOptionalSectionSymbol(prototypes_);
    addOptionalSectionSymbol(actions_);
    addNamedSymbols(true);
    addHandleSymbols();
    for (size_t k = 0; k < code_.size(); ++k) {
      codeSymbols_[k].kernel = functions_[links_.code[k].function].symbol;
      codeSymbols_[k].parameterBank = addOptionalSectionSymbol(code_[k].parameters);
    }
  }

  void addParameterSymbol(const Code& code, const KernelDescription& kernel) {
    const bool any = kernel.parameterBytes != 0;
    elf_.addSymbol(any ? "_param" : "_SREG", {.type = kVariableSymbol,
                                              .other = kCompilerConstant,
                                              .section = code.parameters,
                                              .value = any ? module_.parameterBase : 0,
                                              .size = any ? kernel.parameterBytes : module_.parameterBase});
  }

  void addSlotSymbols() {
    for (const DataRelocation& slot : module_.data[DataKind::Addresses].relocations) {
      const std::string& name =
          slot.toFunction ? links_.functions[slot.variable].name : module_.data.variables[slot.variable].name;
      slotSymbols_.push_back(elf_.addSymbol("$ADDRESS$" + name, {.type = kVariableSymbol,
                                                                 .other = kCompilerConstant,
                                                                 .section = sectionsOf(DataKind::Addresses).data,
                                                                 .value = slot.offset,
                                                                 .size = sizeof(uint64_t)}));
    }
  }

  void addNamedSymbols(bool global) {
    const auto addVariable = [&](const DataVariable& variable, uint32_t section, uint32_t& symbol) {
      if ((variable.binding == Binding::Global) == global) symbol = addVariableSymbol(variable, section);
    };
    for (size_t i = 0; i < variableSymbols_.size(); ++i) {
      const DataVariable& variable = module_.data.variables[i];
      addVariable(variable, sectionsOf(variable.section).data, variableSymbols_[i]);
    }
    for (size_t k = 0; k < code_.size(); ++k) {
      const std::vector<DataVariable>& shared = links_.code[k].shared;
      code_[k].sharedSymbols.resize(shared.size());
      for (size_t i = 0; i < shared.size(); ++i) addVariable(shared[i], code_[k].shared, code_[k].sharedSymbols[i]);
    }
    for (size_t i = 0; i < functions_.size(); ++i) {
      if (hasSymbol(i) && (links_.functions[i].binding == Binding::Global) == global) addFunctionSymbol(i);
    }
  }

  void addFunctionSymbol(size_t function) {
    const FunctionSymbol& declared = links_.functions[function];
    const std::optional<size_t> code = functions_[declared.aliasOf.value_or(function)].code;
    functions_[function].symbol = elf_.addSymbol(
        declared.name, {.type = elf::STT_FUNC,
                        .binding = elfBinding(declared.binding),
                        .other = declared.isEntry ? kEntrySymbol : uint8_t{0},
                        .section = code ? code_[*code].text : 0,
                        .size = code && !declared.aliasOf ? module_.kernels[*code].machine.code.size() : 0});
  }

  uint32_t symbolOf(const CodeRelocation& relocation, size_t k) const {
    const Code& code = code_[k];
    if (relocation.target == CodeRelocation::Target::Handle) {
      const size_t named = handleSymbols_.size();
      return relocation.index < named ? handleSymbols_[relocation.index]
                                      : codeSymbols_[k].handleParameters[relocation.index - named];
    }
    if (relocation.target == CodeRelocation::Target::JumpTables) return code.jumpTablesSymbol;
    if (relocation.target == CodeRelocation::Target::AddressSlot) return slotSymbols_[relocation.index];
    if (relocation.target == CodeRelocation::Target::Function) return functions_[relocation.index].symbol;
    const size_t ofModule = variableSymbols_.size();
    return relocation.index < ofModule ? variableSymbols_[relocation.index]
                                       : code.sharedSymbols[relocation.index - ofModule];
  }

  void completeFunction(size_t k) {
    const Code& code = code_[k];
    nameCode(code.text, module_.kernels[k], codeSymbols_[k].kernel);
    for (const uint32_t owned : {code.records, code.jumpTables, code.shared, code.parameters}) {
      setInfo(owned, code.text);
    }
    // The first function answers for the addresses in data.
    Functions referenced = k == 0 ? takenByData_ : Functions();
    referenced.set_union(code.called);
    referenced.set_union(code.taken);
    for (const uint32_t function : referenced) {
      const FunctionSymbol& declared = links_.functions[function];
      const bool defined = functions_[function].code || declared.aliasOf;
      if (declared.isEntry || !defined) codeSymbols_[k].externs.push_back(functions_[function].symbol);
    }
    elf_.section(code.records).bytes = kernelRecords(module_, module_.kernels[k], codeSymbols_[k]);
    if (!code.relocations.exist()) return;
    ByteWriter table;
    for (const CodeRelocation& each : links_.code[k].relocations) {
      putRelocation(table, each.offset, typeInCode(each.type), symbolOf(each, k), each.addend);
    }
    putDriverRelocations(table, module_.kernels[k].machine);
    fillRelocations(code.relocations, code.text, std::move(table).take());
  }

  void completeData() {
    for (const DataKind kind : {DataKind::Addresses, DataKind::Constants, DataKind::Initialized}) {
      fillDataRelocations(kind, module_.data[kind].relocations, [&](const DataRelocation& each) {
        if (each.toHandle) return handleSymbols_[each.variable];
        return each.toFunction ? functions_[each.variable].symbol : variableSymbols_[each.variable];
      });
    }
  }

  uint32_t prototypeOffset(std::string_view prototype) {
    uint32_t& offset = prototypeOffsets_[prototype];
    if (offset == 0 && !prototype.empty()) offset = elf_.addString(prototype);
    return offset;
  }

  static void putPair(ByteWriter& out, uint32_t first, uint32_t second) {
    out.put<uint32_t>(first);
    out.put<uint32_t>(second);
  }

  /// From these lists the linker finds what is reachable, and each kernel's registers, stack and shared memory.
  std::vector<uint8_t> callGraphLists() {
    ByteWriter out;
    const auto putEdges = [&](Functions Code::* targets) {
      for (size_t k = 0; k < code_.size(); ++k) {
        for (const uint32_t target : code_[k].*targets) putPair(out, codeSymbols_[k].kernel, functions_[target].symbol);
      }
    };
    putPair(out, 0, -1);
    putEdges(&Code::called);
    for (size_t i = 0; i < functions_.size(); ++i) {
      if (const auto aliasee = links_.functions[i].aliasOf)
        putPair(out, functions_[i].symbol, functions_[*aliasee].symbol);
    }
    putPair(out, 0, -2);
    for (size_t i = 0; i < functions_.size(); ++i) {
      if (functions_[i].taken) putPair(out, functions_[i].symbol, prototypeOffset(links_.functions[i].prototype));
    }
    putPair(out, 0, -3);
    for (size_t k = 0; k < code_.size(); ++k) {
      for (const std::string& prototype : links_.code[k].indirectPrototypes) {
        putPair(out, codeSymbols_[k].kernel, prototypeOffset(prototype));
      }
    }
    putPair(out, 0, -4);
    putEdges(&Code::taken);
    return std::move(out).take();
  }

  std::vector<uint8_t> prototypeList() {
    ByteWriter out;
    for (size_t i = 0; i < functions_.size(); ++i) {
      if (listsPrototype(i)) putPair(out, functions_[i].symbol, prototypeOffset(links_.functions[i].prototype));
    }
    return std::move(out).take();
  }

  const ObjectLinks& links_;
  std::vector<Code> code_;
  std::vector<KernelSymbols> codeSymbols_;
  std::vector<Function> functions_;
  std::vector<uint32_t> variableSymbols_;
  std::vector<uint32_t> slotSymbols_;
  Functions takenByData_;
  llvm::StringMap<uint32_t> prototypeOffsets_;
  uint32_t prototypes_ = 0;
  uint32_t framesSymbol_ = 0;
};

}  // namespace

Rope writeObject(const ModuleDescription& module, const ObjectLinks& links) {
  return withEitherNumbering([&](Numbering numbering) { return ObjectWriter(module, links, numbering).write(); });
}

}  // namespace ptxng::cubin
