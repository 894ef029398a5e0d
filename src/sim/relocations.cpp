// The relocations that are left to the driver, in data and in linked code.
#include <fmt/core.h>
#include <llvm/ADT/DenseMap.h>
#include <llvm/BinaryFormat/ELF.h>

#include <algorithm>
#include <cstring>

#include "sim/device.h"

namespace ptxng::sim {
namespace {

using cubin::RelocationType;

constexpr uint32_t kAddressBytes = 8;

[[noreturn]] void unmodelledRelocation(RelocationType type) {
  unmodelled(fmt::format("relocation type {}", static_cast<uint32_t>(type)));
}

/// The bytes of an address that a relocation in data stores.
struct AddressPart {
  bool generic = false;
  uint32_t first = 0;
  uint32_t count = kAddressBytes;
};

AddressPart partStoredBy(RelocationType type) {
  if (type == RelocationType::Generic64) return {true};
  if (type == RelocationType::Address64 || type == RelocationType::Descriptor64) return {};
  for (const RelocationType byte0 :
       {RelocationType::AddressByte0, RelocationType::GenericByte0, RelocationType::DescriptorByte0}) {
    const uint32_t byte = static_cast<uint32_t>(type) - static_cast<uint32_t>(byte0);
    if (byte < kAddressBytes) return {byte0 == RelocationType::GenericByte0, byte, 1};
  }
  unmodelledRelocation(type);
}

/// A kernel's handle follows from its name, so that two cubins agree on it.
bool isDescriptor(RelocationType type) {
  using enum RelocationType;
  return type == Descriptor64 || type == DescriptorLow32 || type == DescriptorHigh32 ||
         (type >= DescriptorByte0 && type < byteOf(DescriptorByte0, kAddressBytes));
}

bool isService(const cubin::Symbol& symbol) { return symbol.section == nullptr && symbol.type == llvm::ELF::STT_FUNC; }

}  // namespace

uint64_t Device::addressOf(const cubin::Relocation& relocation, bool generic) {
  const cubin::Symbol& symbol = file_.symbols()[relocation.symbol];
  // Variables are in the order of their symbols.
  const auto variable = std::ranges::lower_bound(variables_, &symbol, {}, &Variable::symbol);
  uint64_t address = symbol.value;
  if (variable != variables_.end() && variable->symbol == &symbol) {
    address = variable->allocation->address;
  } else if (symbol.section != nullptr && symbol.section == kernel.constantBanks[target::kUserConstantBank]) {
    address += generic ? banks_[target::kUserConstantBank]->address : 0;
  } else if (isDescriptor(relocation.type)) {
    address = kServiceWindow - 1 - handleOfName(symbol.name);
  } else if (const Code::Part* part = code.partOf(symbol.section)) {
    address += kCodeWindow + part->start;
  } else {  // Anything but a service faults if its address is ever used.
    address = kServiceWindow + uint64_t{relocation.symbol} * mercury::kInstructionBytes;
  }
  return address + relocation.addend;
}

std::string_view Device::serviceAt(uint64_t address) const {
  const uint64_t index = (address - kServiceWindow) / mercury::kInstructionBytes;
  const bool found =
      address % mercury::kInstructionBytes == 0 && index < file_.symbols().size() && isService(file_.symbols()[index]);
  return found ? file_.symbols()[index].name : std::string_view();
}

/// Patches `bytes`, which are those of `section` from `start` on.
void Device::relocate(const cubin::Section& section, uint64_t start, std::span<uint8_t> bytes) {
  for (const cubin::Relocation& relocation : section.relocations) {
    if (relocation.offset < start || relocation.offset - start >= bytes.size()) continue;
    const auto [generic, first, count] = partStoredBy(relocation.type);
    if (relocation.offset - start + count > bytes.size()) {
      throw Stop{FaultKind::BadLaunch, fmt::format("a relocation overruns {}", section.name)};
    }
    const uint64_t value = addressOf(relocation, generic) >> 8 * first;
    std::memcpy(&bytes[relocation.offset - start], &value, count);
  }
}

void Device::bindHandles() {
  std::vector<uint8_t>& bank = banks_[target::kParameterBank]->bytes;
  for (const cubin::Symbol& symbol : file_.symbols()) {
    const auto* table = std::ranges::find(cubin::kDescriptorTables, symbol.name, &cubin::DescriptorTable::sizeSymbol);
    if (table == cubin::kDescriptorTables.end()) continue;
    Allocation& records = memory.allocate(fmt::format("the records of {}", symbol.name), descriptorTable(*table));
    records.writable = false;
    const uint32_t slot = target.constants.descriptorTables + table->addressSlot;
    std::memcpy(&bank[slot], &records.address, kAddressBytes);
    driverWords_.set(slot / 4).set(slot / 4 + 1);
  }
  const cubin::Section* section = kernel.constantBanks[target::kParameterBank];
  if (section == nullptr) return;
  // Before sm_90 a texture and a sampler may share a slot.
  llvm::SmallDenseMap<uint64_t, uint32_t> slots;
  for (const cubin::Relocation& relocation : section->relocations) {
    const cubin::Symbol& symbol = file_.symbols()[relocation.symbol];
    const auto* codes = std::ranges::find(cubin::kHandleCodes, symbol.type, &cubin::HandleCodes::symbolType);
    const bool linkedSampler = codes == &codesOf(cubin::HandleKind::Sampler) &&
                               relocation.type == RelocationType{cubin::kPackedSamplerRelocation};
    if (!linkedSampler &&
        (codes == cubin::kHandleCodes.end() || relocation.type != RelocationType{codes->relocationType})) {
      unmodelledRelocation(relocation.type);
    }
    uint32_t handle = handleOfName(symbol.name);
    if (relocation.offset < target.constants.parameters + kernel.parameterBytes ||
        relocation.offset >= section->data.size() || section->data.size() - relocation.offset < sizeof handle) {
      throw Stop{FaultKind::BadLaunch, fmt::format("the handle of {} is misplaced", symbol.name)};
    }
    bank.resize(std::max(bank.size(), section->data.size()));
    if (target.has(target::Feature::PackedHandles))
      handle = slots[relocation.offset] |= handle << (linkedSampler ? cubin::kPackedSamplerShift : 0);
    std::memcpy(&bank[relocation.offset], &handle, sizeof handle);
  }
}

void Device::relocateCode() {
  for (const auto& [section, start] : code.parts()) {
    for (const cubin::Relocation& relocation : section->relocations) {
      const auto at = static_cast<uint32_t>(start + relocation.offset);
      const uint64_t address = addressOf(relocation, false);
      const auto* table = std::ranges::find(cubin::kDescriptorTables, file_.symbols()[relocation.symbol].name,
                                            &cubin::DescriptorTable::sizeSymbol);
      if (relocation.type == RelocationType::Immediate32 && table != cubin::kDescriptorTables.end()) {
        code.patch(at, 32, 32, descriptorBytes(*table));
      } else if (relocation.type == RelocationType::Low32 || relocation.type == RelocationType::DescriptorLow32) {
        code.patch(at, 32, 32, address);
      } else if (relocation.type == RelocationType::High32 || relocation.type == RelocationType::DescriptorHigh32) {
        code.patch(at, 32, 32, address >> 32);
      } else if (relocation.type == RelocationType::Call47) {
        code.patch(at, 34, 30, address >> 2);
        code.patch(at, 64, 17, address >> 32);
      } else if (relocation.type == RelocationType::Call55) {
        // The target counts 4-byte units, in bits 16 to 23 and 34 to 80.
        code.patch(at, 16, 8, address >> 2);
        code.patch(at, 34, 30, address >> 10);
        code.patch(at, 64, 17, address >> 40);
      } else {
        unmodelledRelocation(relocation.type);
      }
    }
  }
}

}  // namespace ptxng::sim
