// Places the `.global` and `.const` variables of a module, and turns their initialisers into bytes and relocations.
#include <fmt/core.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <cstring>

#include "lower/convention.h"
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
  if (relocatable && variable.linkage == ptx::Linkage::Common) described.definition = cubin::Definition::Common;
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
      addEntry(variable, function, key);
      data_.variables.back().definition = cubin::Definition::External;
      return;
    } else if (external && variable.unsized) {
      return diagnostics_.report(Severity::Fatal, 0, fmt::format("Unresolved extern variable '{}'", variable.name));
    } else if (external) {
      diagnostics_.report(
          Severity::Warning, 0,
          fmt::format("Unresolved extern variable '{}' in whole program compilation, ignoring extern qualifier",
                      variable.name));
    }
    if (variable.space == ptx::Space::Global || variable.space == ptx::Space::Const) addEntry(variable, function, key);
  }

  void addHandle(const ptx::Variable& variable, size_t key) {
    if (layout_.relocatable_) return refuse(variable, "a named texture, sampler or surface with -c");
    if (variable.isArray) return refuse(variable, "an array of textures, samplers or surfaces");
    layout_.offsets_.resize(entries_.size());
    layout_.offsets_[key] = data_.handles.size();
    data_.handles.push_back(describeHandle(variable));
  }

  void addEntry(const ptx::Variable& variable, ptx::FunctionId function, size_t key) {
    entries_[key] = sources_.size();
    sources_.push_back({&variable, function, key});
    const bool leftToLinker = layout_.relocatable_ && (!linking_.linksItself || variable.unsized);
    data_.variables.push_back(
        describeVariable(variable, function.valid() ? std::optional(key) : std::nullopt, leftToLinker));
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
    if (linking_.linksItself) {
      for (const uint32_t entry : entriesIn(cubin::DataKind::Constants)) place(entry);
    } else {
      placeByAlignment(cubin::DataKind::Constants);
    }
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
    for (size_t index = 0; index < module.functions.size(); ++index) {
      const ptx::FunctionId function(index);
      if (!module.functions[function].mayUseGradients) continue;
      for (const ptx::Instr& instr : bodies[function]->instrs) {
        std::string name = gradientService(module, *bodies[function], instr);
        if (!name.empty() && layout_.serviceIndex(name) == data_.services.size()) addService(std::move(name));
      }
    }
    checkSize("constant data for the addresses of global variables", cubin::DataKind::Addresses, kConstantBankBytes);
  }

  void addService(std::string name) {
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
      if (address.base == ptx::Base::Function && layout_.relocatable_) {
        relocateFunctionAddress(source, address, section, variable.offset + address.offset);
      } else {
        storeAddress(source, address, section, variable.offset + address.offset);
      }
    }
  }

  void relocateFunctionAddress(const Source& source, const ptx::AddressInitializer& address,
                               cubin::DataSection& section, uint64_t offset) {
    const ptx::Function& named = module_->functions[ptx::FunctionId(address.index)];
    cubin::RelocationType type =
        named.isKernel ? cubin::RelocationType::Descriptor64 : cubin::RelocationType::Function64;
    if (address.maskedByte >= 0 && !named.isKernel) {
      type = byteOf(cubin::RelocationType::FunctionByte0, address.maskedByte);
    } else if (address.maskedByte >= 0 || address.size != kAddressSlotBytes) {
      return refuse(*source.variable, "a part of this address in an initializer");
    }
    section.relocations.push_back(
        {offset, type, named.aliasOf.valid() ? named.aliasOf.index() : address.index, address.addend, true});
  }

  void storeAddress(const Source& source, const ptx::AddressInitializer& address, cubin::DataSection& section,
                    uint64_t offset) {
    const auto storeKnown = [&](uint64_t value) {
      const uint64_t stored = address.maskedByte >= 0 ? (value >> (8 * address.maskedByte)) & 0xff : value;
      std::memcpy(&section.bytes[offset], &stored, std::min<size_t>(address.size, sizeof(stored)));
    };
    if (address.base == ptx::Base::Function) {
      const uint32_t pointer = layout_.functionPointers_.pointerTo(ptx::FunctionId(address.index));
      if (pointer == 0)
        return refuse(*source.variable, "the address of a kernel or an external function in an initializer");
      return storeKnown(pointer + address.addend);
    }
    const uint32_t entry = entries_[layout_.keyOf(source.function, address.base, address.index)];
    if (entry == kUnplaced || data_.variables[entry].section == cubin::DataKind::Shared)
      return refuse(*source.variable, "an initializer with an address in this state space");
    const cubin::DataVariable& pointee = data_.variables[entry];
    const bool masked = address.maskedByte >= 0;
    const bool inBank = pointee.section == cubin::DataKind::Constants && !address.generic;
    if (inBank && !layout_.relocatable_) {
      storeKnown(pointee.offset + address.addend);
    } else if (masked) {
      const auto byte0 = inBank ? cubin::RelocationType::AddressByte0 : cubin::RelocationType::GenericByte0;
      section.relocations.push_back({offset, byteOf(byte0, address.maskedByte), entry, address.addend});
    } else if (address.size == kAddressSlotBytes) {
      const auto type = inBank ? cubin::RelocationType::Address64 : cubin::RelocationType::Generic64;
      section.relocations.push_back({offset, type, entry, address.addend});
    } else if (inBank && address.size == sizeof(uint32_t)) {
      // ptxas asks for 64 bits here, and the linker then adds to the next element too.
      section.relocations.push_back({offset, cubin::RelocationType::Address32, entry, address.addend});
    } else {
      refuse(*source.variable, "a 64-bit address in a narrower initializer");
    }
  }

  void refuse(const ptx::Variable& variable, std::string_view what) {
    diagnostics_.report(Severity::Error, variable.line,
                        fmt::format("ptxas-ng does not support {} yet (variable '{}')", what, variable.name));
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
    : relocatable_(linking.relocatable), functionPointers_(module, bodies) {
  Builder(*this, linking, diagnostics).build(module, bodies);
}

uint32_t ModuleLayout::offsetOf(ptx::FunctionId function, ptx::Base base, uint32_t index) const {
  return offsets_[keyOf(function, base, index)];
}

}  // namespace ptxng::lower
