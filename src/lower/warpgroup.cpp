// wgmma and setmaxnreg. src/warpgroup makes machine code of what is emitted here.
#include "ori/warpgroup.h"

#include <fmt/core.h>

#include <algorithm>

#include "lower/lowering.h"

namespace ptxng::lower {
namespace {

Mod productTypeMod(ptx::Type type) {
  constexpr auto kNames = std::to_array<std::pair<ptx::Type, Mod>>({{ptx::Type::Bf16, Mod::BF16},
                                                                    {ptx::Type::Tf32, Mod::TF32},
                                                                    {ptx::Type::E4m3, Mod::E4M3},
                                                                    {ptx::Type::E5m2, Mod::E5M2},
                                                                    {ptx::Type::S8, Mod::S8},
                                                                    {ptx::Type::U8, Mod::U8}});
  const auto* row = std::ranges::find(kNames, type, &std::pair<ptx::Type, Mod>::first);
  return row == kNames.end() ? Mod::None : row->second;
}

Mods productMods(const Lowering& l) {
  const ptx::Spelling& spelling = *l.instr().spelling;
  const std::optional<Mod> shape = mercury::findMod(fmt::format("64x{}x{}", spelling.n, spelling.k));
  if (!shape) l.unsupported();
  Mods mods = {l.has(ptx::Mod::Sp) ? Mod::SP : Mod::None, *shape};
  if (l.has(ptx::Mod::Popc)) return mods.add(Mod::AND).add(Mod::POPC);
  if (l.type() != ptx::Type::S32) mods.add(l.type() == ptx::Type::F32 ? Mod::F32 : Mod::F16);
  mods.add(productTypeMod(l.type(1)));
  if (bitsOf(l.type(2)) == 8) mods.add(productTypeMod(l.type(2)));
  return mods.add(l.has(ptx::Mod::Satfinite) ? Mod::SAT : Mod::None);
}

/// The operands from `first` on are the signs of A and B, then their transpositions; A in registers has none.
void addSignsAndTranspositions(const Lowering& l, size_t first, Mods& mods) {
  const size_t count = l.operandCount();
  if (first == count) return;
  const bool negatesA = l.operand(first).signedValue() < 0;
  const bool negatesB = l.operand(first + 1).signedValue() < 0;
  if (negatesA || negatesB) mods.add(!negatesB ? Mod::NEGA : negatesA ? Mod::NEGA_NEGB : Mod::NEGB);
  if (count == first + 4 && l.operand(count - 2).bits() != 0) mods.add(Mod::TNSPA);
  if (count >= first + 3 && l.operand(count - 1).bits() != 0) mods.add(Mod::TNSPB);
}

void readRun(Lowering& l, std::span<const ptx::Operand> elements, llvm::SmallVectorImpl<Operand>& slots) {
  for (const ptx::Operand& element : elements) {
    const bool absent = element.is(ptx::OperandKind::Sink);
    slots.push_back(absent ? Operand() : l.read(element, ptx::Type::B32).low());
    slots.back().width = &element == elements.data() ? elements.size() : 0;
  }
}

}  // namespace

void lowerWarpgroupProduct(Lowering& l) {
  const bool sparse = l.has(ptx::Mod::Sp);
  const bool inRegisters = l.operand(1).is(ptx::OperandKind::Vector);
  const size_t scale = sparse ? 5 : 3;
  const std::span<const ptx::Operand> sums = l.elements(0);

  const Vec a = inRegisters ? imm64(0) : l.read(1, ptx::Type::B64);
  const Vec b = l.read(2, ptx::Type::B64);
  const ptx::Operand& addsSums = l.operand(scale);
  llvm::SmallVector<Operand, 160> sources = {
      addsSums.is(ptx::OperandKind::Immediate) ? ori::boolean(addsSums.bits() != 0) : l.read32(scale),
      a.low(),
      a.high(),
      b.low(),
      b.high(),
      sparse ? l.read32(3) : kZero};
  for (uint32_t slot = 0; slot < ori::kDescriptorSlots; ++slot) {
    sources[ori::kDescriptors + slot].width = slot == 0 ? ori::kDescriptorSlots : 0;
  }
  if (inRegisters) readRun(l, l.elements(1), sources);
  readRun(l, sums, sources);

  ori::Instr& product = l.emit(Opcode::GMMA, productMods(l), {}, {});
  addSignsAndTranspositions(l, scale + 1, product.mods);
  product.flags.aligned = true;
  l.fn().resources.compatibility.include(cubin::kMultipliesInWarpgroups);
  if (sparse) product.offset = static_cast<int32_t>(l.operand(4).bits());
  l.fn().reshape(product, sums.size(), sources.size(), 0);
  std::ranges::copy(sources, product.uses().begin());
  for (Operand& sum : product.defs()) {
    sum = l.fn().newValue();
    sum.width = &sum == product.slots ? sums.size() : 0;
  }
  l.fn().recordDefs(product);
  for (size_t slot = 0; slot < sums.size(); ++slot) l.write(sums[slot], product.def(slot), ptx::Type::B32);
}

void lowerWarpgroupOrder(Lowering& l) {
  if (l.instr().opcode == ptx::Opcode::WgmmaWaitGroup) {
    const auto pending = static_cast<uint32_t>(std::min<uint64_t>(l.operand(0).bits(), ori::kMostPendingGroups));
    l.emit(Opcode::WARPGROUP, {Mod::DEPBAR, Mod::LE, Mod::GSB0}, {}, {imm(pending)});
  } else {
    l.emit(Opcode::WARPGROUP, {l.instr().opcode == ptx::Opcode::WgmmaFence ? Mod::ARRIVE : Mod::None}, {}, {});
  }
  l.last().flags.aligned = true;
  const bool commits = l.instr().opcode == ptx::Opcode::WgmmaCommitGroup;
  l.fn().resources.compatibility.include(commits ? cubin::kMultipliesInWarpgroups : cubin::kOrdersWarpgroups);
}

void lowerSetMaxRegisters(Lowering& l) {
  const Mod action = l.has(ptx::Mod::Inc) ? Mod::TRY_ALLOC : Mod::DEALLOC;
  l.emit(Opcode::SETMAXREG, {action, Mod::CTAPOOL}, {}, {l.read32(0)}).flags.aligned = true;
}

}  // namespace ptxng::lower
