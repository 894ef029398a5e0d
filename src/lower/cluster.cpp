// Clusters of blocks. The top byte of a shared address is the rank of the block that it lies in.
#include "lower/ordering.h"

namespace ptxng::lower {
namespace {

Operand clusterWord(Lowering& l, uint32_t target::ConstantBankLayout::* field, uint32_t axis = 0) {
  return l.loadDriverWords(field, 1, 4 * axis).low();
}

Operand isExplicitCluster(Lowering& l) {
  return l.compare(Mod::EQ, Sign::Unsigned, clusterWord(l, &target::ConstantBankLayout::explicitCluster), imm(1));
}

void emitWarpWide(Lowering& l, Opcode opcode, Mods mods, const Vec& number = {}, const Vec& threads = {}) {
  ori::Instr& barrier = l.emit(opcode, mods, {}, {number, threads, imm(~0U)});
  barrier.form = ori::Form::Masked;
  barrier.flags.aligned = l.has(ptx::Mod::Aligned);
}

}  // namespace

/// A launch without clusters has no cluster barrier. There the wait is a barrier of the block, as in ptxas's code.
void lowerClusterBarrier(Lowering& l) {
  const bool waits = l.instr().opcode == ptx::Opcode::BarrierClusterWait;
  const auto inCluster = [&] {
    if (!waits && !l.has(ptx::Mod::Relaxed)) emitMemoryBarrier(l, Mod::ALL, Mod::GPU);
    emitWarpWide(l, waits ? Opcode::CGABAR_WAIT : Opcode::CGABAR_ARV, {});
    if (waits) l.emit(Opcode::CCTL, {Mod::IVALL}, {}, {});
  };
  if (l.outermost().explicitCluster) return inCluster();
  if (!waits) return l.ifThen(isExplicitCluster(l), inCluster);
  l.ifElse(isExplicitCluster(l), inCluster,
           [&] { emitWarpWide(l, Opcode::BAR, {Mod::SYNC, Mod::DEFER_BLOCKING}, kZero, kZero); });
}

void lowerMapAddress(Lowering& l) {
  Vec address = l.read(1);
  address[0] = l.permute(l.read32(2), address.low(), 0x0654);
  l.result(address);
}

void lowerGetBlockRank(Lowering& l) { l.result(l.shiftRight(Sign::Unsigned, l.read(1).low(), imm(24))); }

Operand readClusterRegister(Lowering& l, ptx::Special special, uint32_t axis) {
  using Layout = target::ConstantBankLayout;
  if (special == ptx::Special::IsExplicitCluster) return isExplicitCluster(l);
  if (axis == 3) return kZero;
  constexpr std::array<std::string_view, 3> kBlockIds = {"SR_CTAID.X", "SR_CTAID.Y", "SR_CTAID.Z"};
  const Operand block = l.readSpecial(kBlockIds.at(axis));
  // The driver supplies the reciprocal of the cluster's size.
  const Operand asFloat = l.op(Opcode::I2FP, {Mod::F32, Mod::U32}, {block});
  const Operand scaled = l.op(Opcode::FMUL, {}, {asFloat, clusterWord(l, &Layout::clusterSizeInverse, axis)});
  const Operand cluster = l.op(Opcode::F2I, {Mod::U32, Mod::TRUNC, Mod::NTZ}, {scaled});
  if (special == ptx::Special::Clusterid) return cluster;
  return l.subtract(block, l.multiply(cluster, clusterWord(l, &Layout::clusterSize, axis)));
}

}  // namespace ptxng::lower
