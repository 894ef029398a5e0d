// suld, sust and sured.
#include "lower/packing.h"
#include "lower/textures.h"

namespace ptxng::lower {
namespace {

using ptx::Type;

constexpr auto kSurfaceGeometries = std::to_array<std::pair<ptx::Mod, Mod>>({
    {ptx::Mod::Dim1, Mod::N1D},
    {ptx::Mod::Dim2, Mod::N2D},
    {ptx::Mod::Dim3, Mod::N3D},
    {ptx::Mod::A1d, Mod::N1D_ARRAY},
    {ptx::Mod::A2d, Mod::N2D_ARRAY},
});

constexpr auto kSurfaceReductions = std::to_array<std::pair<ptx::Mod, Mod>>({
    {ptx::Mod::Add, Mod::ADD},
    {ptx::Mod::Min, Mod::MIN},
    {ptx::Mod::Max, Mod::MAX},
    {ptx::Mod::And, Mod::AND},
    {ptx::Mod::Or, Mod::OR},
});

Mod writtenOneOf(const Lowering& l, std::span<const std::pair<ptx::Mod, Mod>> rows) {
  return std::ranges::find_if(rows, [&](const auto& row) { return l.has(row.first); })->second;
}

/// The geometry, the scope, and what happens outside the surface: without a modifier the coordinates are clamped.
Mods surfaceMods(const Lowering& l, bool systemWide = false) {
  systemWide |= l.has(ptx::Mod::Cg) || l.has(ptx::Mod::Cv) || l.has(ptx::Mod::Wt);
  const Mod outside = l.has(ptx::Mod::Trap) ? Mod::TRAP : l.has(ptx::Mod::Zero) ? Mod::IGN : Mod::None;
  return {writtenOneOf(l, kSurfaceGeometries), l.has(ptx::Mod::Cs) ? Mod::EF : Mod::None, Mod::STRONG,
          systemWide ? Mod::SYS : Mod::SM, outside};
}

uint32_t bytesMoved(const Lowering& l) { return l.instr().vectorSize * bytesOf(l.type()); }

/// For an access to raw bytes, whose x counts bytes too.
Mods rawMods(const Lowering& l) {
  constexpr std::array kByLog2Bytes = {Mod::U8, Mod::U16, Mod::None, Mod::N64, Mod::N128};
  return surfaceMods(l).add(Mod::D).add(Mod::BA).add(kByLog2Bytes.at(std::countr_zero(bytesMoved(l))));
}

std::span<const ptx::Operand> dataElements(const Lowering& l, size_t operand) {
  return l.operand(operand).is(ptx::OperandKind::Vector) ? l.elements(operand) : std::span(&l.operand(operand), 1);
}

void updateSurface(Lowering& l, Opcode opcode, Mods mods) {
  const TexelPlace place = readTexelPlace(l, 0);
  const Vec data = readPacked(l, dataElements(l, 1), l.type());
  emitWithHandle(l, opcode, mods, {}, joined({place.axes, place.layer}), data, 0, place.handle);
}

Mod reducedType(const Lowering& l) {
  // SD takes its sign from the surface's format.
  if (l.has(ptx::Mod::P) && (l.has(ptx::Mod::Min) || l.has(ptx::Mod::Max)))
    return l.type() == Type::B64 ? Mod::SD64 : Mod::SD32;
  return l.type() == Type::S32   ? Mod::S32
         : l.type() == Type::U64 ? Mod::U64
         : l.type() == Type::S64 ? Mod::S64
                                 : Mod::None;
}

}  // namespace

void lowerSurfaceLoad(Lowering& l) {
  const TexelPlace place = readTexelPlace(l, 1);
  const Vec data = l.newValues((bytesMoved(l) + 3) / 4);
  emitWithHandle(l, Opcode::SULD, rawMods(l), {data}, joined({place.axes, place.layer}), {}, 0, place.handle);
  writeUnpacked(l, dataElements(l, 0), data, l.type());
}

void lowerSurfaceStore(Lowering& l) {
  if (!l.has(ptx::Mod::P)) return updateSurface(l, Opcode::SUST, rawMods(l));
  const uint32_t channels = l.instr().vectorSize;
  updateSurface(l, Opcode::SUST,
                surfaceMods(l).add(Mod::P).add(channels == 1   ? Mod::R
                                               : channels == 2 ? Mod::RG
                                                               : Mod::None));
}

void lowerSurfaceReduction(Lowering& l) {
  Mods mods = surfaceMods(l, true).add(Mod::D).add(l.has(ptx::Mod::P) ? Mod::None : Mod::BA);
  updateSurface(l, Opcode::SURED, mods.add(writtenOneOf(l, kSurfaceReductions)).add(reducedType(l)));
}

}  // namespace ptxng::lower
