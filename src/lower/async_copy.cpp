// cp.async and its groups.
#include <llvm/Support/MathExtras.h>

#include "lower/uniform_operands.h"

namespace ptxng::lower {
namespace {

/// How much of a copy comes from its source.
struct CopyExtent {
  Operand reads = kTrue;  ///< Otherwise all of it is zeros.
  Operand zeros = kZero;  ///< The bytes at its end that are zeros even so.
};

bool isAllOrNothing(const ori::Function& fn, Operand size, uint32_t bytes, uint32_t depth = 3) {
  const ori::Instr* selection = fn.defOf(size);
  if (selection == nullptr || depth == 0) return size.is(0) || size.is(bytes);
  return selection->is(Opcode::SEL) && isAllOrNothing(fn, selection->use(0), bytes, depth - 1) &&
         isAllOrNothing(fn, selection->use(1), bytes, depth - 1);
}

CopyExtent copyExtent(Lowering& l, uint32_t bytes) {
  if (l.operandCount() <= (l.has(ptx::Mod::L2CacheHint) ? 4 : 3)) return {};
  const Operand size = l.read32(3);
  if (isPredicate(size.file)) return {.reads = inverted(size)};
  if (size.isImm()) return {ori::boolean(size.bits != 0), imm((0 - size.bits) & (bytes - 1))};
  const Operand reads = l.compare(Mod::NE, Sign::Unsigned, size, kZero);
  if (isAllOrNothing(l.fn(), size, bytes)) return {reads};
  return {reads, l.bitAnd(l.subtract(kZero, size), imm(bytes - 1))};
}

Mod copyPrefetch(const Lowering& l) {
  using enum ptx::Mod;
  if (l.has(L2Prefetch64)) return Mod::LTC64B;
  return l.has(L2Prefetch128) ? Mod::LTC128B : l.has(L2Prefetch256) ? Mod::LTC256B : Mod::None;
}

}  // namespace

void lowerAsyncCopy(Lowering& l) {
  const auto bytes = static_cast<uint32_t>(l.operand(2).bits());
  Address to = sharedAddress(l, l.operand(0));
  if (!llvm::isIntN(ori::kCopyDestinationOffsetBits, to.offset)) to = {to.space, foldedShared(l, to)};
  Address from = l.hintedAddress(l.operand(1), ptx::Space::Global);
  if (from.space != ptx::Space::Global) throw CompileError(l.line(), "The source must be in global memory");
  if (!llvm::isIntN(ori::kCopySourceOffsetBits, from.offset)) {
    from.base = l.add64(from.base, imm64(static_cast<int64_t>(std::exchange(from.offset, 0))));
  }
  // ZFILL takes the number of zeros from the low bits of the source's address.
  const CopyExtent extent = copyExtent(l, bytes);
  const bool partial = !extent.zeros.is(0);
  if (partial) from.base = l.add64(from.base, {extent.zeros, kZero});
  const Mod size = bytes == 16 ? Mod::N128 : bytes == 8 ? Mod::N64 : Mod::None;
  const Mods mods = {Mod::E, l.has(ptx::Mod::Cg) ? Mod::BYPASS : Mod::None, copyPrefetch(l), size,
                     partial ? Mod::ZFILL : Mod::None};
  l.emit(Opcode::LDGSTS, mods, {}, {to.base, from.base, imm(from.offset), ori::globalDescriptor(), extent.reads})
      .offset = to.offset;
  l.applyPolicy(from, l.last().useCount - 3);
}

void lowerAsyncGroup(Lowering& l) {
  const bool counted = l.instr().opcode == ptx::Opcode::CpAsyncWaitGroup;
  if (!counted) l.emit(Opcode::LDGDEPBAR, {}, {}, {});
  if (l.instr().opcode == ptx::Opcode::CpAsyncCommitGroup) return;
  const uint64_t allowed = counted ? std::min<uint64_t>(l.operand(0).bits(), target::kScoreboardLimit) : 0;
  l.emit(Opcode::DEPBAR, {Mod::LE}, {}, {imm(target::kCopyScoreboard), imm(static_cast<uint32_t>(allowed))});
}

}  // namespace ptxng::lower
