// Places the `.global` and `.const` variables of a module, and turns their initialisers into bytes and relocations.
#include <fmt/core.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <cstring>

#include "lower/layout.h"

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

class ModuleLayout::Builder {
 public:
  Builder(ModuleLayout& layout, Diagnostics& diagnostics)
      : layout_(layout), data_(layout.data_), diagnostics_(diagnostics) {}

  void build(const ptx::Module& module, const Bodies& bodies) {
    collect(module, bodies);
    placeConstants();
    placeGlobals(cubin::DataKind::Initialized, kMostInitializedBytes);
    placeGlobals(cubin::DataKind::Zeroed, kMostZeroedBytes);
    placeAddressSlots();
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
      if (!module.functions[function].declaresStatics) continue;
      layout_.firstKeys_[function] = entries_.size();
      for (const ptx::Variable& variable : bodies[function]->variables) {
        entries_.push_back(kUnplaced);
        add(variable, function, entries_.size() - 1);
      }
    }
    layout_.offsets_.resize(entries_.size());
  }

  void add(const ptx::Variable& variable, ptx::FunctionId function, size_t key) {
    if (variable.space == ptx::Space::Tex || ptx::classOf(variable.type) == ptx::TypeClass::Opaque) {
      return refuse(variable, "a texture, sampler or surface reference");
    }
    const bool external = variable.linkage == ptx::Linkage::Extern;
    if (variable.space == ptx::Space::Shared && variable.unsized) {
      layout_.dynamicSharedAlignment_ =
          std::max({layout_.dynamicSharedAlignment_, variable.alignment, kLeastDynamicSharedAlignment});
    } else if (external && variable.unsized) {
      return diagnostics_.report(Severity::Fatal, 0, fmt::format("Unresolved extern variable '{}'", variable.name));
    } else if (external) {
      diagnostics_.report(
          Severity::Warning, 0,
          fmt::format("Unresolved extern variable '{}' in whole program compilation, ignoring extern qualifier",
                      variable.name));
    }
    if (variable.space != ptx::Space::Global && variable.space != ptx::Space::Const) return;

    const auto global = variable.initialized ? cubin::DataKind::Initialized : cubin::DataKind::Zeroed;
    entries_[key] = sources_.size();
    sources_.push_back({&variable, function, key});
    data_.variables.push_back(
        {.name = function.valid() ? fmt::format("$__{}__{}", variable.name, key) : std::string(variable.name),
         .section = variable.space == ptx::Space::Const ? cubin::DataKind::Constants : global,
         .binding = bindingOf(variable.linkage),
         .managed = variable.managed,
         .size = variable.size});
  }

  std::vector<uint32_t> entriesIn(cubin::DataKind kind) const {
    std::vector<uint32_t> entries;
    for (uint32_t i = 0; i < sources_.size(); ++i) {
      if (data_.variables[i].section == kind) entries.push_back(i);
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

  /// The most aligned come first, and of those the smallest.
  void placeGlobals(cubin::DataKind kind, uint64_t limit) {
    std::vector<uint32_t> order = entriesIn(kind);
    dealOut(order);
    std::stable_sort(order.begin(), order.end(), [&](uint32_t a, uint32_t b) {
      const ptx::Variable& first = *sources_[a].variable;
      const ptx::Variable& second = *sources_[b].variable;
      return first.alignment != second.alignment ? first.alignment > second.alignment : first.size < second.size;
    });
    for (const uint32_t entry : order) place(entry);
    checkSize("global data", kind, limit);
  }

  void placeAddressSlots() {
    cubin::DataSection& bank = data_[cubin::DataKind::Addresses];
    for (uint32_t entry = 0; entry < sources_.size(); ++entry) {
      if (data_.variables[entry].section == cubin::DataKind::Constants) continue;
      layout_.offsets_[sources_[entry].key] = bank.size;
      bank.relocations.push_back({bank.size, cubin::RelocationType::Address64, entry, 0});
      bank.size += kAddressSlotBytes;
      bank.alignment = kAddressSlotBytes;
    }
    checkSize("constant data for the addresses of global variables", cubin::DataKind::Addresses, kConstantBankBytes);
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
      storeAddress(source, address, section, variable.offset + address.offset);
    }
  }

  void storeAddress(const Source& source, const ptx::AddressInitializer& address, cubin::DataSection& section,
                    uint64_t offset) {
    if (address.base == ptx::Base::Function) return refuse(*source.variable, "a function's address in an initializer");
    const uint32_t entry = entries_[layout_.keyOf(source.function, address.base, address.index)];
    if (entry == kUnplaced) return refuse(*source.variable, "an initializer with an address in this state space");
    const cubin::DataVariable& pointee = data_.variables[entry];
    const bool masked = address.maskedByte >= 0;
    if (pointee.section == cubin::DataKind::Constants && !address.generic) {
      const uint64_t value = pointee.offset + address.addend;
      const uint64_t stored = masked ? (value >> (8 * address.maskedByte)) & 0xff : value;
      std::memcpy(&section.bytes[offset], &stored, std::min<size_t>(address.size, sizeof(stored)));
    } else if (masked) {
      const cubin::RelocationType type{static_cast<uint32_t>(cubin::RelocationType::GenericByte0) + address.maskedByte};
      section.relocations.push_back({offset, type, entry, address.addend});
    } else if (address.size == kAddressSlotBytes) {
      section.relocations.push_back({offset, cubin::RelocationType::Generic64, entry, address.addend});
    } else {
      refuse(*source.variable, "a 64-bit address in a narrower initializer");
    }
  }

  void refuse(const ptx::Variable& variable, std::string_view what) {
    diagnostics_.report(Severity::Error, variable.line,
                        fmt::format("ptxas-ng does not support {} yet (variable '{}')", what, variable.name));
  }

  ModuleLayout& layout_;
  cubin::ModuleData& data_;
  Diagnostics& diagnostics_;
  std::vector<Source> sources_;
  std::vector<uint32_t> entries_;  ///< For each key, the index into `sources_` and `ModuleData::variables`.
};

ModuleLayout::ModuleLayout(const ptx::Module& module, const Bodies& bodies, Diagnostics& diagnostics) {
  Builder(*this, diagnostics).build(module, bodies);
}

uint32_t ModuleLayout::offsetOf(ptx::FunctionId function, ptx::Base base, uint32_t index) const {
  return offsets_[keyOf(function, base, index)];
}

}  // namespace ptxng::lower
