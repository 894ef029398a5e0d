#include "lower/ordering.h"

#include "lower/tensor_map.h"
#include "lower/uniform_operands.h"

namespace ptxng::lower {
namespace {

void invalidateCache(Lowering& l) {
  if (strongScope(l) != Mod::SM) l.emit(Opcode::CCTL, {Mod::IVALL}, {}, {});
}

/// Nothing moves across it, and it waits for the strong loads before it.
void emitCompilerFence(Lowering& l) { l.emit(Opcode::NOP, {}, {}, {}).flags.awaited = true; }

void emitSharedViewFence(Lowering& l, bool beyondBlock) {
  l.emit(Opcode::MEMBAR, {Mod::ALL, beyondBlock ? Mod::GPU : Mod::CTA}, {}, {});
  l.emit(Opcode::FENCE_G, {Mod::VIEW, Mod::ASYNC, Mod::S}, {}, {});
}

void fenceAsyncProxy(Lowering& l) {
  if (l.instr().space() != ptx::Space::Global) return emitSharedViewFence(l, l.instr().space() != ptx::Space::Shared);
  l.emit(Opcode::FENCE_G, {Mod::VIEW, Mod::ASYNC, Mod::G}, {}, {});
}

void fenceTensorMapProxy(Lowering& l) {
  l.fn().resources.compatibility.include(cubin::kUsesCopyEngine);
  if (l.has(ptx::Mod::Release)) return emitMemoryBarrier(l, Mod::ALL, l.has(ptx::Mod::Sys) ? Mod::SYS : Mod::GPU);
  const Vec start = genericAddress(l, l.operand(0), ptx::Space::Generic);
  l.emit(Opcode::DEPBAR, {}, {}, {imm((1U << target::kScoreboardCount) - 1)});
  if (l.supports(Feature::LateUniformLoads))
    emitOnUniforms(l, Opcode::CCTL, {Mod::E, Mod::C, Mod::LDCU, Mod::IV, Mod::DEEP}, Repeat::PerValue, {start});
  emitOnUniforms(l, Opcode::UTMACCTL, {Mod::IV}, Repeat::PerValue, {start});
}

}  // namespace

Mod strongScope(const Lowering& l) {
  return l.has(ptx::Mod::Cta) ? Mod::SM : l.has(ptx::Mod::Sys) ? Mod::SYS : Mod::GPU;
}

void emitMemoryBarrier(Lowering& l, Mod strength, Mod scope) {
  l.emit(Opcode::MEMBAR, {strength, scope == Mod::SM ? Mod::CTA : scope}, {}, {});
  if (scope != Mod::SM) l.awaitErrors();
}

void releaseBefore(Lowering& l) {
  if (l.has(ptx::Mod::Release) || l.has(ptx::Mod::AcqRel)) emitMemoryBarrier(l, Mod::ALL, strongScope(l));
}

void acquireAfter(Lowering& l) {
  if (!l.has(ptx::Mod::Acquire) && !l.has(ptx::Mod::AcqRel)) return;
  l.last().flags.awaited = true;
  invalidateCache(l);
}

void lowerFence(Lowering& l) {
  using enum ptx::Mod;
  // Each SYNCS.EXCH has already been waited for.
  if (l.has(MbarrierInit) || l.has(SyncRestrictSharedCluster)) return emitCompilerFence(l);
  if (l.has(SyncRestrictSharedCta)) return emitSharedViewFence(l, false);
  if (l.has(Async)) return fenceAsyncProxy(l);
  if (l.has(TensormapGeneric)) return fenceTensorMapProxy(l);
  if (l.has(Alias)) {
    // ptxas lets a flag of the driver's narrow this to the GPU; the wider scope is right either way.
    l.emit(Opcode::MEMBAR, {Mod::SC, Mod::SYS}, {}, {});
    return invalidateCache(l);
  }
  if (l.has(Acquire)) {
    emitCompilerFence(l);
  } else {
    const bool sequential = l.has(Sc) || l.instr().opcode == ptx::Opcode::Membar;
    emitMemoryBarrier(l, sequential ? Mod::SC : Mod::ALL, strongScope(l));
  }
  if (!l.has(Release)) invalidateCache(l);
}

void lowerGridDependency(Lowering& l) {
  // Even loads of read-only memory must stay behind the wait, since the earlier grid writes that memory.
  l.emit(l.has(ptx::Mod::Wait) ? Opcode::ACQBLK : Opcode::PREEXIT, {}, {}, {}).flags.anchored = true;
}

}  // namespace ptxng::lower
