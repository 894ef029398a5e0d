// Loads, stores and transpositions of tiles.
#include "sim/tiles.h"

#include <fmt/core.h>
#include <llvm/Support/MathExtras.h>

#include <cstring>

#include "sim/access.h"

namespace ptxng::sim {
namespace {

constexpr uint32_t kTileLineBytes = 16;

/// Which lane has the address of a byte of a register, and where that byte lies in the line there.
std::pair<uint32_t, uint32_t> placeOfByte(const Op& op, uint32_t number, uint32_t lane, uint32_t byte) {
  const uint32_t group = lane / kLanesPerLine;
  const uint32_t thread = lane % kLanesPerLine;
  if (op.has(Mod::MT1616)) return {number / 2 * 16 + thread * 4 + byte, group + number % 2 * 8};
  if (op.has(Mod::MT168)) return {number * kTileLines + thread * 2 + byte % 2, group + byte / 2 * 8};
  if (op.has(Mod::MT88)) return {number * kTileLines + thread * 2 + byte / 2, group * 2 + byte % 2};
  return {number * kTileLines + group, thread * 4 + byte};
}

void loadTiles(Step& step) {
  requireWholeWarp(step);
  const Access access(step, Space::Shared);
  const uint32_t bits = step.has(Mod::U4x16P64TO8) ? 4 : step.has(Mod::U6x16P32TO8) ? 6 : 8;
  const uint32_t count = step.op.instruction.def(0).width;
  std::array<__uint128_t, kLaneCount> lines{};
  for (uint32_t line = 0; line < count * kTileLines; ++line)
    std::memcpy(&lines.at(line), access.locate(line, kTileLineBytes, false), kTileLineBytes);
  for (uint32_t number = 0; number < count; ++number) {
    Lanes tile{};
    if (step.has(Mod::M88)) std::memcpy(&tile, &lines.at(size_t{number} * kTileLines), sizeof tile);
    for (uint32_t at = 0; at < sizeof tile && !step.has(Mod::M88); ++at) {
      const auto [line, place] = placeOfByte(step.op, number, at / 4, at % 4);
      tile[at / 4] |= static_cast<uint32_t>(lines[line] >> place * bits & llvm::maxUIntN(bits)) << at % 4 * 8;
    }
    step.write(tile, number);
  }
}

void storeTiles(Step& step) {
  requireWholeWarp(step);
  const Access access(step, Space::Shared);
  const Operand& source = step.op.value(1);
  std::array<uint8_t*, kLaneCount> lines{};
  for (uint32_t line = 0; line < source.width * kTileLines; ++line)
    lines.at(line) = access.locate(line, kTileLineBytes, true);
  for (uint32_t number = 0; number < source.width; ++number) {
    for (uint32_t at = 0; at < sizeof(Lanes); ++at) {
      const auto [line, place] = placeOfByte(step.op, number, at / 4, at % 4);
      lines[line][place] = step.reg(source.reg, number)[at / 4] >> at % 4 * 8;
    }
  }
}

/// A line of 32 nibbles becomes two of 16 bytes.
void widenTile(Step& step, const Lanes& tile) {
  for (const uint32_t half : {0, 1}) {
    Lanes bytes{};
    for (uint32_t at = 0; at < sizeof bytes; ++at) {
      const uint32_t column = half * kTileLineBytes + at % kTileLineBytes;
      bytes[at / 4] |= (tile[at / kTileLineBytes * kLanesPerLine + column / 8] >> column % 8 * 4 & 0xf) << at % 4 * 8;
    }
    step.write(bytes, half);
  }
}

void moveTile(Step& step) {
  requireWholeWarp(step);
  const Lanes tile = step.bits(0);
  if (step.has(Mod::U4TO8)) return widenTile(step, tile);
  step.compute([&](uint32_t lane) {
    uint32_t word = 0;
    for (uint32_t byte = 0; byte < 4; ++byte) {
      const auto [line, place] = placeOfByte(step.op, 0, lane, byte);
      word |= (tile[line * kLanesPerLine + place / 4] >> place % 4 * 8 & 0xff) << 8 * byte;
    }
    return word;
  });
}

constexpr auto kTileSemantics = std::to_array<Semantics>({
    {Mnemonic::LDSM, loadTiles, "8 16 U4x16P64TO8 U6x16P32TO8 M88 MT88 M816 MT1616 2 4", Unit::Shared},
    {Mnemonic::STSM, storeTiles, "8 16 M88 MT88 MT168 2 4", Unit::Shared},
    {Mnemonic::MOVM, moveTile, "16 MT88 U4TO8 M832", Unit::Shared},
});

}  // namespace

void requireWholeWarp(const Step& step) {
  if (step.lanes == kAllLanes) return;
  throw Stop{FaultKind::AbsentLane, fmt::format("it needs the whole warp; lanes {:#x} are here", step.lanes),
             firstLane(step.lanes)};
}

std::span<const Semantics> tileSemantics() { return kTileSemantics; }

}  // namespace ptxng::sim
