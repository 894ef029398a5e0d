#include "lower/ordering.h"

namespace ptxng::lower {
namespace {

void emitMemoryBarrier(Lowering& l, Mod strength) {
  const Mod scope = strongScope(l);
  l.emit(Opcode::MEMBAR, {strength, scope == Mod::SM ? Mod::CTA : scope}, {}, {});
  if (scope == Mod::SM) return;
  l.emit(Opcode::ERRBAR, {}, {}, {});
  l.emit(Opcode::CGAERRBAR, {}, {}, {});
}

void invalidateCache(Lowering& l) {
  if (strongScope(l) != Mod::SM) l.emit(Opcode::CCTL, {Mod::IVALL}, {}, {});
}

}  // namespace

Mod strongScope(const Lowering& l) {
  return l.has(ptx::Mod::Cta) ? Mod::SM : l.has(ptx::Mod::Sys) ? Mod::SYS : Mod::GPU;
}

void releaseBefore(Lowering& l) {
  if (l.has(ptx::Mod::Release) || l.has(ptx::Mod::AcqRel)) emitMemoryBarrier(l, Mod::ALL);
}

void acquireAfter(Lowering& l) {
  if (!l.has(ptx::Mod::Acquire) && !l.has(ptx::Mod::AcqRel)) return;
  l.last().flags.awaited = true;
  invalidateCache(l);
}

void lowerFence(Lowering& l) {
  if (l.has(ptx::Mod::Proxy) || l.has(ptx::Mod::MbarrierInit)) l.unsupported();
  emitMemoryBarrier(l, l.has(ptx::Mod::Sc) || l.instr().opcode == ptx::Opcode::Membar ? Mod::SC : Mod::ALL);
  invalidateCache(l);
}

}  // namespace ptxng::lower
