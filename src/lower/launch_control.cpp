// Cluster launch control. An answer holds x, then y and z in 16 bits each, then whether a cluster was cancelled.
#include "lower/uniform_operands.h"

namespace ptxng::lower {

void lowerTryCancel(Lowering& l) {
  const Operand answer = foldedShared(l, sharedAddress(l, l.operand(0)));
  const Operand object = foldedShared(l, sharedAddress(l, l.operand(1)));
  l.fn().resources.compatibility.include(cubin::kUsesCopyEngine);
  emitOnUniforms(l, Opcode::UGETNEXTWORKID, {l.has(ptx::Mod::MulticastClusterAll) ? Mod::BROADCAST : Mod::SELFCAST},
                 Repeat::PerLane, {Vec(answer, object)});
}

void lowerQueryCancel(Lowering& l) {
  using enum ptx::Mod;
  const Vec answer = l.read(1, ptx::Type::B128);
  if (l.has(IsCanceled)) return l.result(l.compare(Mod::NE, Sign::Unsigned, l.bitAnd(answer[2], imm(1)), kZero));
  const std::array block = {answer[0], l.extend(Sign::Unsigned, answer[1], 16),
                            l.shiftRight(Sign::Unsigned, answer[1], imm(16)), kZero};
  if (!l.has(GetFirstCtaid)) return l.result(block.at(l.has(GetFirstCtaidX) ? 0 : l.has(GetFirstCtaidY) ? 1 : 2));
  for (size_t axis = 0; axis < block.size(); ++axis) l.write(l.elements(0)[axis], block.at(axis), ptx::Type::B32);
}

}  // namespace ptxng::lower
