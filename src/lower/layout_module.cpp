// Places the `.global` and `.const` variables of a module, and turns their initialisers into bytes and relocations.
#include <fmt/core.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <cstring>

#include "lower/convention.h"
#include "lower/copy_calls.h"
#include "lower/gradient_calls.h"
#include "lower/layout.h"
#include "lower/named_handles.h"

namespace ptxng::lower {
namespace {

constexpr uint64_t kConstantBankBytes = 0x10000;
constexpr uint32_t kAddressSlotBytes = 8;
constexpr uint32_t kLeastDynamicSharedAlignment = 16;
/// Initialised data is held in memory, several times over.
constexpr uint64_t kMostInitializedBytes = uint64_t{1} << 32;
constexpr uint64_t kMostZeroedBytes = uint64_t{1} << 48;

/// Deals the items out to two piles, each in reverse, and joins the piles after treating each the same way. A stable
/// sort of the result breaks ties as ptxas does. The depth is logarithmic.
void dealOut(std::span<uint32_t> items) {
  if (items.size() < 2) return;
  std::array<std::vector<uint32_t>, 2> piles;
  for (size_t i = items.size(); i-- > 0;) piles[i % 2].push_back(items[i]);
  std::copy(piles[1].begin(), piles[1].end(), std::copy(piles[0].begin(), piles[0].end(), items.begin()));
  dealOut(items.first(piles[0].size()));
  dealOut(items.subspan(piles[0].size()));
}

}  // namespace

cubin::Binding bindingOf(ptx::Linkage linkage) {
  if (linkage == ptx::Linkage::Internal) return cubin::Binding::Local;
  return linkage == ptx::Linkage::Weak ? cubin::Binding::Weak : cubin::Binding::Global;
}

cubin::DataVariable describeVariable(const ptx::Variable& variable, std::optional<size_t> number, bool relocatable) {
  cubin::DataVariable described{
      .name = std::string(variable.name),
      .section = variable.initialized ? cubin::DataKind::Initialized : cubin::DataKind::Zeroed,
      .binding = bindingOf(variable.linkage),
      .managed = variable.managed,
      .size = variable.size,
      .alignment = variable.alignment,
      .sourceName = variable.name};
  if (variable.space == ptx::Space::Const) described.section = cubin::DataKind::Constants;
  if (variable.space == ptx::Space::Shared) described.section = cubin::DataKind::Shared;
  if (relocatable && variable.linkage == ptx::Linkage::Common && !variable.initialized)
    described.definition = cubin::Definition::Common;
  if (relocatable && variable.linkage == ptx::Linkage::Extern) {
    described.definition = cubin::Definition::External;
  } else if (number) {
    described.name = fmt::format("$__{}__{}", variable.name, *number);
  }
  return described;
}

class ModuleLayout::Builder {
 public:
  Builder(ModuleLayout& layout, Linking linking, Diagnostics& diagnostics)
      : linking_(linking), layout_(layout), data_(layout.data_), diagnostics_(diagnostics) {}

  void build(const ptx::Module& module, const Bodies& bodies) {
    module_ = &module;
    collect(module, bodies);
    if (layout_.relocatable_) {
      placeForLinker();
      addImpliedServices(module, bodies);
    } else {
      placeConstants();
      placeAddressSlots(module, bodies);
      // Without a kernel, dynamic shared memory gets a section of the module.
      if (std::ranges::none_of(module.functions, [](const ptx::Function& f) { return f.isKernel && f.defined; })) {
        data_[cubin::DataKind::Shared].alignment = layout_.dynamicSharedAlignment_;
      }
    }
    placeGlobals(cubin::DataKind::Initialized, kMostInitializedBytes);
    placeGlobals(cubin::DataKind::Zeroed, kMostZeroedBytes);
    if (diagnostics_.failed()) return;
    for (const auto kind : {cubin::DataKind::Constants, cubin::DataKind::Addresses, cubin::DataKind::Initialized}) {
      data_[kind].bytes.resize(data_[kind].size);
    }
    for (uint32_t i = 0; i < sources_.size(); ++i) initialize(i);
  }

 private:
  /// Where an entry of `ModuleData::variables` came from.
  struct Source {
    const ptx::Variable* variable;
    ptx::FunctionId function;
    size_t key;
  };
  /// An element of an initialiser that holds an address.
  struct Slot {
    const ptx::AddressInitializer& address;
    cubin::DataSection& section;
    uint64_t offset;

    void store(uint64_t target) const {
      const uint64_t value = target + address.addend;
      const uint64_t stored = address.maskedByte >= 0 ? (value >> (8 * address.maskedByte)) & 0xff : value;
      std::memcpy(&section.bytes[offset], &stored, std::min<size_t>(address.size, sizeof(stored)));
    }

    /// A narrow element is filled byte by byte. ptxas asks for 64 bits there, which spoil the next element.
    void relocate(cubin::RelocationType byte0, cubin::DataRelocation whole) const {
      const bool masked = address.maskedByte >= 0;
      const bool inBytes = masked || address.size != kAddressSlotBytes;
      whole.addend = address.addend;
      for (uint32_t byte = 0; byte < (inBytes && !masked ? address.size : 1U); ++byte) {
        whole.offset = offset + byte;
        if (inBytes) whole.type = byteOf(byte0, masked ? address.maskedByte : byte);
        section.relocations.push_back(whole);
      }
    }
  };

  static constexpr uint32_t kUnplaced = ~0U;

  void collect(const ptx::Module& module, const Bodies& bodies) {
    entries_.assign(module.variables.size(), kUnplaced);
    for (const bool internal : {false, true}) {
      for (size_t i = 0; i < module.variables.size(); ++i) {
        const ptx::Variable& variable = module.variables[ptx::VariableId(i)];
        if ((variable.linkage == ptx::Linkage::Internal) == internal) add(variable, {}, i);
      }
    }
    layout_.firstKeys_.resize(module.functions.size());
    for (size_t i = 0; i < module.functions.size(); ++i) {
      const ptx::FunctionId function(i);
      const ptx::Function& owner = module.functions[function];
      const bool sharesWithModule = layout_.relocatable_ && owner.defined && !owner.isKernel;
      if (!owner.declaresStatics && !sharesWithModule) continue;
      layout_.firstKeys_[function] = entries_.size();
      for (const ptx::Variable& variable : bodies[function]->variables) {
        entries_.push_back(kUnplaced);
        if (variable.space == ptx::Space::Shared && layout_.relocatable_ && owner.isKernel) continue;
        add(variable, function, entries_.size() - 1);
      }
    }
    layout_.offsets_.resize(entries_.size());
  }

  void add(const ptx::Variable& variable, ptx::FunctionId function, size_t key) {
    if (isNamedHandle(variable)) return addHandle(variable, key);
    const bool external = variable.linkage == ptx::Linkage::Extern;
    if (layout_.relocatable_ && variable.space == ptx::Space::Shared) addEntry(variable, function, key);
    if (layout_.relocatable_ && !linking_.linksItself) {
      // Another object may define it.
    } else if (variable.space == ptx::Space::Shared && variable.unsized) {
      layout_.dynamicSharedAlignment_ =
          std::max({layout_.dynamicSharedAlignment_, variable.alignment, kLeastDynamicSharedAlignment});
    } else if (external && linking_.extensible && variable.space == ptx::Space::Global) {
      return addEntry(variable, function, key);
    } else if (external && variable.unsized) {
      return diagnostics_.report(Severity::Fatal, 0, fmt::format("Unresolved extern variable '{}'", variable.name));
    } else if (external || variable.wasExtern) {
      diagnostics_.report(
          Severity::Warning, 0,
          fmt::format("Unresolved extern variable '{}' in whole program compilation, ignoring extern qualifier",
                      variable.name));
    }
    if (variable.space == ptx::Space::Global || variable.space == ptx::Space::Const) addEntry(variable, function, key);
  }

  void addHandle(const ptx::Variable& variable, size_t key) {
    layout_.offsets_.resize(entries_.size());
    layout_.offsets_[key] = data_.handles.size();
    data_.handles.push_back(describeHandle(variable));
  }

  void addEntry(const ptx::Variable& variable, ptx::FunctionId function, size_t key) {
    entries_[key] = sources_.size();
    sources_.push_back({&variable, function, key});
    const bool leftToLinker = linking_.extensible ? variable.space == ptx::Space::Global
                                                  : layout_.relocatable_ && (!linking_.linksItself || variable.unsized);
    data_.variables.push_back(
        describeVariable(variable, function.valid() ? std::optional(key) : std::nullopt, leftToLinker));
    if (layout_.actualSpace(variable.space) != variable.space)
      data_.variables.back().section = variable.initialized ? cubin::DataKind::Initialized : cubin::DataKind::Zeroed;
  }

  std::vector<uint32_t> entriesIn(cubin::DataKind kind) const {
    std::vector<uint32_t> entries;
    for (uint32_t i = 0; i < sources_.size(); ++i) {
      const cubin::DataVariable& variable = data_.variables[i];
      if (variable.section == kind && variable.definition == cubin::Definition::Here) entries.push_back(i);
    }
    return entries;
  }

  void place(uint32_t entry) {
    cubin::DataVariable& variable = data_.variables[entry];
    cubin::DataSection& section = data_[variable.section];
    const uint32_t alignment = sources_[entry].variable->alignment;
    variable.offset = llvm::alignTo(section.size, alignment);
    section.size = std::min(kMostZeroedBytes + 1, llvm::SaturatingAdd(variable.offset, variable.size));
    section.alignment = std::max(section.alignment, alignment);
  }

  void placeConstants() {
    for (const uint32_t entry : entriesIn(cubin::DataKind::Constants)) {
      place(entry);
      layout_.offsets_[sources_[entry].key] = data_.variables[entry].offset;
    }
    checkSize("global constant data", cubin::DataKind::Constants, kConstantBankBytes);
  }

  void placeForLinker() {
    for (uint32_t entry = 0; entry < sources_.size(); ++entry) layout_.offsets_[sources_[entry].key] = entry;
    placeByAlignment(cubin::DataKind::Shared);
    placeByAlignment(cubin::DataKind::Constants);
    checkSize("global constant data", cubin::DataKind::Constants, kConstantBankBytes);
  }

  void placeGlobals(cubin::DataKind kind, uint64_t limit) {
    placeByAlignment(kind);
    checkSize("global data", kind, limit);
  }

  /// The most aligned come first, and of those the smallest.
  void placeByAlignment(cubin::DataKind kind) {
    std::vector<uint32_t> order = entriesIn(kind);
    dealOut(order);
    std::stable_sort(order.begin(), order.end(), [&](uint32_t a, uint32_t b) {
      const ptx::Variable& first = *sources_[a].variable;
      const ptx::Variable& second = *sources_[b].variable;
      return first.alignment != second.alignment ? first.alignment > second.alignment : first.size < second.size;
    });
    for (const uint32_t entry : order) place(entry);
  }

  void placeAddressSlots(const ptx::Module& module, const Bodies& bodies) {
    cubin::DataSection& bank = data_[cubin::DataKind::Addresses];
    for (uint32_t entry = 0; entry < sources_.size(); ++entry) {
      if (data_.variables[entry].section == cubin::DataKind::Constants) continue;
      layout_.offsets_[sources_[entry].key] = linking_.positionIndependent ? bank.size : entry;
      if (!linking_.positionIndependent) continue;
      bank.relocations.push_back({bank.size, cubin::RelocationType::Address64, entry, 0});
      bank.size += kAddressSlotBytes;
      bank.alignment = kAddressSlotBytes;
    }
    for (size_t index = 0; index < module.functions.size(); ++index) {
      const ptx::Function& function = module.functions[ptx::FunctionId(index)];
      const bool open = linking_.extensible && !function.defined && !function.aliasOf.valid();
      if (!isRuntimeService(function) && !open && (!function.isKernel || linking_.positionIndependent)) continue;
      layout_.services_.emplace_back(index);
      addService(std::string(function.name));
      data_.services.back().isKernel = function.isKernel;
    }
    addImpliedServices(module, bodies);
    checkSize("constant data for the addresses of global variables", cubin::DataKind::Addresses, kConstantBankBytes);
  }

  void addImpliedServices(const ptx::Module& module, const Bodies& bodies) {
    for (size_t index = 0; index < module.functions.size(); ++index) {
      const ptx::FunctionId function(index);
      const bool copies = mayCopyThroughDriver(module.functions[function], linking_.target);
      const bool fetches = module.functions[function].mayUseGradients && callsForGradients(linking_.target);
      if (!fetches && !copies) continue;
      for (const ptx::Instr& instr : bodies[function]->instrs) {
        std::string name = fetches ? gradientService(module, *bodies[function], instr) : "";
        if (name.empty() && copies) name = copyService(instr);
        if (!name.empty() && layout_.serviceIndex(name) == data_.services.size()) addService(std::move(name));
      }
    }
  }

  void addService(std::string name) {
    if (layout_.relocatable_) return data_.services.push_back({std::move(name)});
    cubin::DataSection& bank = data_[cubin::DataKind::Addresses];
    data_.services.push_back({std::move(name), static_cast<uint32_t>(bank.size)});
    if (!linking_.positionIndependent) return;
    bank.size += kAddressSlotBytes;
    bank.alignment = kAddressSlotBytes;
  }

  void checkSize(std::string_view what, cubin::DataKind kind, uint64_t limit) {
    if (data_[kind].size <= limit) return;
    diagnostics_.report(Severity::Error, 0,
                        fmt::format("File uses too much {} ({:#x} bytes, {:#x} max)", what, data_[kind].size, limit));
  }

  void initialize(uint32_t entry) {
    const Source& source = sources_[entry];
    if (!source.variable->initialized) return;
    const cubin::DataVariable& variable = data_.variables[entry];
    cubin::DataSection& section = data_[variable.section];
    std::copy(source.variable->initializer.begin(), source.variable->initializer.end(),
              section.bytes.data() + variable.offset);
    for (const ptx::AddressInitializer& address : source.variable->addresses) {
      const Slot slot = {address, section, variable.offset + address.offset};
      if (address.base == ptx::Base::Function) {
        storeFunctionAddress(slot);
      } else {
        storeAddress(source, slot);
      }
    }
  }

  void storeFunctionAddress(const Slot& slot) {
    using enum cubin::RelocationType;
    const ptx::FunctionId id = resolveAlias(*module_, ptx::FunctionId(slot.address.index));
    const ptx::Function& named = module_->functions[id];
    if (layout_.relocatable_) {
      slot.relocate(named.isKernel ? DescriptorByte0 : FunctionByte0,
                    {.type = named.isKernel ? Descriptor64 : Function64, .variable = id.index(), .toFunction = true});
    } else if (named.isKernel) {
      slot.relocate(DescriptorByte0, {.type = Descriptor64, .variable = layout_.kernelService(id), .toFunction = true});
    } else if (named.defined) {
      slot.store(layout_.functionPointers_.pointerTo(id));
    } else {
      diagnostics_.report(Severity::Fatal, 0, fmt::format("Cannot take address of function '{}'", named.name));
    }
  }

  void storeAddress(const Source& source, const Slot& slot) {
    using enum cubin::RelocationType;
    const ptx::AddressInitializer& address = slot.address;
    const size_t key = layout_.keyOf(source.function, address.base, address.index);
    if (address.base == ptx::Base::ModuleVariable && isNamedHandle(module_->variables[ptx::VariableId(address.index)]))
      return slot.relocate(GenericByte0, {.type = Generic64, .variable = layout_.offsets_[key], .toHandle = true});
    const uint32_t entry = entries_[key];
    if (entry == kUnplaced || data_.variables[entry].section == cubin::DataKind::Shared) {
      return diagnostics_.report(Severity::Error, source.variable->line,
                                 "Variable used as initial value not in .global or .const state space");
    }
    const cubin::DataVariable& pointee = data_.variables[entry];
    if (pointee.section != cubin::DataKind::Constants || address.generic) {
      slot.relocate(GenericByte0, {.type = Generic64, .variable = entry});
    } else if (layout_.relocatable_ && layout_.constantOrigin_ != 0) {
      diagnostics_.report(Severity::Error, source.variable->line,
                          "In an object with a '.ptr .const' parameter, a .const address as initial value is not "
                          "supported by ptxas-ng before sm_90");
    } else if (layout_.relocatable_) {
      slot.relocate(AddressByte0, {.type = Address64, .variable = entry});
    } else {
      slot.store(layout_.constantOrigin_ + pointee.offset);
    }
  }

  const ptx::Module* module_ = nullptr;
  Linking linking_;
  ModuleLayout& layout_;
  cubin::ModuleData& data_;
  Diagnostics& diagnostics_;
  std::vector<Source> sources_;
  std::vector<uint32_t> entries_;  ///< For each key, the index into `sources_` and `ModuleData::variables`.
};

ModuleLayout::ModuleLayout(const ptx::Module& module, const Bodies& bodies, Diagnostics& diagnostics, Linking linking)
    : module_(module),
      relocatable_(linking.relocatable),
      positionIndependent_(linking.positionIndependent),
      functionPointers_(module, bodies) {
  for (const ptx::Function& function : module.functions) {
    for (const ptx::Variable& parameter : function.parameters)
      constantsAreGlobal_ |= function.isKernel && parameter.isPointer && parameter.pointeeSpace == ptx::Space::Const;
  }
  if (linking.bankPointers && std::exchange(constantsAreGlobal_, false))
    constantOrigin_ = target::kUserConstantBank << 16;
  Builder(*this, linking, diagnostics).build(module, bodies);
}

uint32_t ModuleLayout::kernelService(ptx::FunctionId kernel) const {
  if (!positionIndependent_) return serviceIndex(kernel);
  const std::span<const ptx::FunctionId> taken = functionPointers_.kernels();
  return data_.services.size() + (std::ranges::lower_bound(taken, kernel) - taken.begin());
}

uint32_t ModuleLayout::serviceSlot(uint32_t service) const {
  if (service < data_.services.size()) return data_.services[service].slot;
  const uint64_t slot = data_[cubin::DataKind::Addresses].size + kAddressSlotBytes * (service - data_.services.size());
  if (slot >= kConstantBankBytes) throw CompileError(0, "File uses too much constant data for addresses");
  return slot;
}

cubin::ModuleData ModuleLayout::takeData() && {
  if (!positionIndependent_ || relocatable_) return std::move(data_);
  cubin::DataSection& bank = data_[cubin::DataKind::Addresses];
  for (const ptx::FunctionId kernel : functionPointers_.kernelsIfFound()) {
    data_.services.push_back({std::string(module_.functions[kernel].name), static_cast<uint32_t>(bank.size), true});
    bank.bytes.resize(bank.size += kAddressSlotBytes);
    bank.alignment = kAddressSlotBytes;
  }
  return std::move(data_);
}

uint32_t ModuleLayout::offsetOf(ptx::FunctionId function, ptx::Base base, uint32_t index) const {
  return offsets_[keyOf(function, base, index)];
}

}  // namespace ptxng::lower
