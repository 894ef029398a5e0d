// txq, suq and istypep.
#include "cubin/format.h"
#include "lower/named_handles.h"
#include "lower/textures.h"

namespace ptxng::lower {
namespace {

/// Where a property stands in the driver's records.
struct Property {
  ptx::Mod word;
  uint8_t unified;
  cubin::DescriptorTableId independentTable;
  uint8_t independent;
  uint8_t ofSurface = 0;
};

constexpr auto kProperties = std::to_array<Property>({
    {ptx::Mod::ChannelDataType, 0x20, cubin::kIndependentTextures, 0x10, 0xc},
    {ptx::Mod::ChannelOrder, 0x24, cubin::kIndependentTextures, 0x14, 0x10},
    {ptx::Mod::NormalizedCoords, 0x1c, cubin::kIndependentTextures, 0xc},
    {ptx::Mod::ArraySize, 0x28, cubin::kIndependentTextures, 0x18, 0x1c},
    {ptx::Mod::NumMipmapLevels, 0x2c, cubin::kIndependentTextures, 0x1c},
    {ptx::Mod::NumSamples, 0x30, cubin::kIndependentTextures, 0x20},
    {ptx::Mod::ForceUnnormalizedCoords, 0, cubin::kSamplers, 0x10},
    {ptx::Mod::FilterMode, 0x18, cubin::kSamplers, 0xc},
    {ptx::Mod::AddrMode0, 0xc, cubin::kSamplers, 0},
    {ptx::Mod::AddrMode1, 0x10, cubin::kSamplers, 0x4},
    {ptx::Mod::AddrMode2, 0x14, cubin::kSamplers, 0x8},
    {ptx::Mod::MemoryLayout, 0, cubin::kSurfaces, 0, 0x14},
});

ptx::Operand queriedHandle(const Lowering& l) {
  ptx::Operand handle = l.operand(1);
  handle.kind = handle.base == ptx::Base::Register ? ptx::OperandKind::Register : ptx::OperandKind::Symbol;
  if (handle.value != 0) l.unsupported("A handle with an offset");
  return handle;
}

Vec readRecord(Lowering& l, cubin::DescriptorTableId table, uint32_t field) {
  Operand handle = l.read(queriedHandle(l), ptx::Type::B64).low();
  if (l.supports(Feature::PackedHandles))
    handle = l.bitAnd(handle,
                      imm(table == cubin::kSamplers ? ~0U >> cubin::kPackedSamplerShift : cubin::kPackedTextureMask));
  const Operand size = l.relocated(static_cast<uint32_t>(cubin::RelocationType::Immediate32),
                                   {ori::Symbol::Kind::DescriptorSize, table});
  const Vec start = l.loadDriverWords(&target::ConstantBankLayout::descriptorTables, 2,
                                      cubin::kDescriptorTables.at(table).addressSlot);
  const Vec address = l.add64(start, {l.multiply(handle, size, imm(field)), kZero});
  return l.load({ptx::Space::Global, address}, 4, Sign::Unsigned, {Mod::CONSTANT});
}

}  // namespace

void lowerHandleQuery(Lowering& l) {
  const auto* property = std::ranges::find_if(kProperties, [&](const Property& row) { return l.has(row.word); });
  if (property == kProperties.end()) {
    const uint32_t channel = l.has(ptx::Mod::Width) ? 1 : l.has(ptx::Mod::Height) ? 2 : 4;
    const Operand level = l.has(ptx::Mod::Level) ? l.read32(2) : kZero;
    const Vec extent = l.newValues(1);
    emitWithHandle(l, Opcode::TXQ, {Mod::TEX_HEADER_DIMENSION}, {kZero, extent}, level, {}, channel,
                   readHandle(l, queriedHandle(l)));
    l.result(extent);
  } else if (l.instr().opcode == ptx::Opcode::Suq) {
    l.result(readRecord(l, cubin::kSurfaces, property->ofSurface));
  } else if (l.module().independentTextures) {
    l.result(readRecord(l, property->independentTable, property->independent));
  } else {
    l.result(readRecord(l, cubin::kUnifiedTextures, property->unified));
  }
}

void lowerHandleTest(Lowering& l) {
  const Operand tag = imm(handleTag(handleKindOf(l.type())));
  l.result(l.compare(Mod::NE, Sign::Unsigned, l.bitAnd(l.read(1, ptx::Type::B64).high(), tag), kZero));
}

}  // namespace ptxng::lower
