// Textures, samplers and surfaces as the loader sees them.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ptxng::cubin {

/// The driver keeps a table with a record for each handle.
struct DescriptorTable {
  std::string_view sizeSymbol;  ///< Its value is the size of a record.
  uint32_t addressSlot;         ///< Where the table's address lies among those in bank 0.
};

enum DescriptorTableId : uint8_t { kUnifiedTextures, kIndependentTextures, kSamplers, kSurfaces };

inline constexpr std::array<DescriptorTable, 4> kDescriptorTables = {{
    {".nv.unified.texrefDescSize", 0},
    {".nv.independent.texrefDescSize", 0},
    {".nv.independent.samplerrefDescSize", 8},
    {".nv.surfrefDescSize", 16},
}};

enum class HandleKind : uint8_t { Texture, Sampler, Surface };

/// The high word of a named object's 64-bit handle.
constexpr uint32_t handleTag(HandleKind kind) { return 0x20000000U << static_cast<uint32_t>(kind); }

/// Before sm_90 a sampler's number stands above the texture's, in a slot too, and a name's value has one more bit set.
inline constexpr uint32_t kPackedSamplerShift = 20;
inline constexpr uint32_t kPackedTextureMask = (1U << kPackedSamplerShift) - 1;
inline constexpr uint32_t kPackedNameMark = 0x80000000;
/// There a sampler's slot has this relocation. From sm_90 on, nvlink asks for it too.
inline constexpr uint8_t kPackedSamplerRelocation = 7;

/// By HandleKind: the type of its symbol, of the relocation that fills its slot, and its space as a parameter.
struct HandleCodes {
  uint8_t symbolType;
  uint8_t relocationType;
  uint8_t parameterSpace;
};
inline constexpr std::array<HandleCodes, 3> kHandleCodes = {{{10, 0x6, 6}, {11, 0x65, 8}, {12, 0x34, 7}}};
constexpr const HandleCodes& codesOf(HandleKind kind) { return kHandleCodes.at(static_cast<size_t>(kind)); }

/// The offset in the record of a parameter that is a name. Its size is 0.
inline constexpr uint32_t kNamedParameterOffset = 0xffff;

struct NamedHandle {
  std::string name;
  HandleKind kind{};
  /// A sampler's three address modes and its filter, a byte each; all ones where the declaration leaves them open.
  uint32_t samplerModes = ~0U;
  std::optional<bool> forcesUnnormalized;
  uint32_t ordinal = 0;  ///< Of a kernel's parameter.
};

/// The loader writes the handles of the names that a kernel uses into bank 0, after the parameters.
struct HandleSlots {
  std::vector<NamedHandle> parameters;  ///< One slot each.
  std::vector<uint32_t> variables;      ///< Then these, in rising order: indices into `ModuleData::handles`.
  uint32_t start = 0;

  uint32_t count() const { return parameters.size() + variables.size(); }
  uint32_t offsetOf(size_t slot) const { return start + 4 * slot; }
};

/// An instruction whose immediate is the size of a table's records.
struct DescriptorSizeUse {
  uint32_t address = 0;
  uint32_t table = 0;
};

}  // namespace ptxng::cubin
