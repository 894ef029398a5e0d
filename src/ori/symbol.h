// Addresses that only the linker knows.
#pragma once

#include <cstdint>
#include <optional>

#include "target/target.h"

namespace ptxng::ori {

struct Symbol {
  enum class Kind : uint8_t {
    Variable,        ///< `index` is the layout's number for it.
    Function,        ///< `index` is a ptx::FunctionId.
    Self,            ///< The function that the code belongs to. The addend becomes the end of the next call.
    JumpTables,      ///< That function's part of bank 2.
    DescriptorSize,  ///< `index` is a cubin::DescriptorTableId.
    Service,         ///< In a whole program: `index` counts in cubin::ModuleData::services.
    AddressSlot,     ///< In an object: `index` is a packed lower::SlotKey.
    Partition,       ///< The books on tensor memory: see cubin/tensor_memory.h.
  };
  Kind kind = Kind::Self;
  uint32_t index = 0;
};

/// Variables from this number on are the names of textures, samplers and surfaces.
inline constexpr uint32_t kFirstHandleVariable = 1 << 23;

/// The bank operand of an LDC can also name a variable in its upper bits. The offset then counts from that variable.
constexpr uint32_t bankWithVariable(uint32_t bank, uint32_t variable) { return bank | (variable + 1) << 8; }
constexpr std::optional<Symbol> variableOfBank(uint32_t bank) {
  const Symbol::Kind kind = (bank & 0xff) == target::kAddressBank ? Symbol::Kind::AddressSlot : Symbol::Kind::Variable;
  return bank >> 8 == 0 ? std::nullopt : std::optional(Symbol{kind, (bank >> 8) - 1});
}

/// A field of the instruction at `address` that gets `symbol + addend`.
struct Relocation {
  uint32_t address = 0;
  uint32_t type = 0;  ///< A cubin::RelocationType.
  Symbol symbol;
  int64_t addend = 0;
};

}  // namespace ptxng::ori
