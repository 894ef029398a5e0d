// Relations between the words of one opcode that would take too many rows of the instruction table.
#include <fmt/format.h>

#include <algorithm>

#include "ptx/signatures.h"

namespace ptxng::ptx {
namespace {

class CombinationChecker {
 public:
  CombinationChecker(ResolvedSpelling& spelling, const Module& module) : spelling_(spelling), module_(module) {}

  void check() {
    if (module_.version < 14 && isWritten(".ftz")) require(".ftz", {14});
    switch (spelling_.opcode) {
      case Opcode::Ld:
      case Opcode::St:
        checkAccess();
        break;
      case Opcode::Ldu:
      case Opcode::Mov:
      case Opcode::StAsync:
      case Opcode::Suld:
      case Opcode::Sust:
        refuseIf(vectorBits() > 128, "Vector type too large, exceeds 128 bit limit");
        break;
      case Opcode::Atom:
      case Opcode::Red:
        checkCacheWords();
        break;
      case Opcode::MbarrierArrive:
      case Opcode::MbarrierArriveDrop:
      case Opcode::MbarrierCompleteTx:
      case Opcode::MbarrierExpectTx:
      case Opcode::MbarrierTestWait:
      case Opcode::MbarrierTryWait:
      case Opcode::MultimemLdReduce:
      case Opcode::MultimemRed:
      case Opcode::MultimemSt:
        checkOrderHasScope();
        break;
      case Opcode::Set:
        refuseIf(spelling_.has(Mod::Ftz) && spelling_.types[0] == Type::Bf16,
                 "Illegal modifier '.ftz' for instruction '{}'");
        break;
      case Opcode::Cvt:
        checkConversion();
        break;
      case Opcode::Shfl:
      case Opcode::Vote:
        checkSynchronized();
        break;
      case Opcode::WgmmaMmaAsync:
        checkWarpgroupShape();
        break;
      case Opcode::WmmaLoad:
      case Opcode::WmmaStore:
      case Opcode::WmmaMma:
        checkReductionOrder();
        refuseIf(module_.version >= 63 && !spelling_.has(Mod::Aligned),
                 ".aligned modifier required for instruction '{}'");
        break;
      case Opcode::Mma:
        checkReductionOrder();
        break;
      case Opcode::Tex:
        if (spelling_.has(Mod::Grad) && (spelling_.has(Mod::Cube) || spelling_.has(Mod::Acube)))
          require("tex.grad with cube geometry", {43});
        break;
      case Opcode::CpAsyncBulk:
      case Opcode::CpAsyncBulkTensor:
        adviseOnMulticast();
        break;
      case Opcode::Tcgen05Mma:
        if (spelling_.has(Mod::BlockScale) && !isWritten(".scale_vec")) require(".block32", {88});
        break;
      default:
        break;
    }
  }

 private:
  bool isWritten(std::string_view word) const { return spelling_.text.find(word) != std::string_view::npos; }

  void checkReductionOrder() {
    const std::span<const Mod> mods = Instr{.spelling = &spelling_}.mods();
    const auto count = std::ranges::find(mods, Mod::Popc);
    refuseIf(std::any_of(count, mods.end(), [](Mod mod) { return mod == Mod::And || mod == Mod::Xor; }),
             "Illegal reduction operation for instruction '{}'");
  }

  void adviseOnMulticast() {
    if (!spelling_.has(Mod::MulticastCluster) || isOpen(parseGate("/90a,100f,110f"), module_)) return;
    spelling_.warnings.push_back(fmt::format(
        "Advisory: '.multicast::cluster' modifier on instruction 'cp.async.bulk{{.tensor}}' should be used on .target "
        "'sm_90a/sm_100a/sm_100f/sm_103a/sm_103f/sm_110a/sm_110f' instead of .target '{}' as this feature is expected "
        "to have substantially reduced performance on some future architectures",
        module_.targetName));
  }

  void refuseIf(bool wrong, std::string_view format) {
    if (wrong) spelling_.errors.push_back(fmt::format(fmt::runtime(format), nameOf(spelling_.opcode)));
  }

  void require(std::string_view feature, Gate gate) {
    for (std::string& text : gateErrors(gate, "Feature", feature, module_)) spelling_.errors.push_back(std::move(text));
  }

  uint32_t vectorBits() const { return spelling_.vectorSize * bitsOf(spelling_.types[0]); }
  bool mayBeGlobal() const { return spelling_.spaces[0] == Space::Generic || spelling_.spaces[0] == Space::Global; }

  void checkCacheWords() {
    if (spelling_.spaceCount == 0) require("generic addressing", {0, 20});
    for (const Mod mod : std::span(spelling_.ordered).first(spelling_.modCount)) {
      if (mod < Mod::L1EvictNormal || mod > Mod::L2Prefetch256 || mayBeGlobal()) continue;
      spelling_.errors.push_back(fmt::format("Modifier '.{}' cannot be applied to '.{}' space for instruction '{}'",
                                             nameOf(mod), nameOf(spelling_.spaces[0]), nameOf(spelling_.opcode)));
    }
    if (spelling_.types[0] == Type::B128 && spelling_.has(Mod::Sys)) require(".sys scope with .b128 type", {84});
  }

  void checkAccess() {
    checkCacheWords();
    const bool isWide = vectorBits() == 256 && spelling_.types[0] != Type::B128;
    if (isWide) require("256 bit wide load/store", {88, 100});
    refuseIf(vectorBits() > 128 && !(isWide && mayBeGlobal()), "Vector type too large, exceeds 128 bit limit");
    const bool evictsFromL2 =
        spelling_.has(Mod::L2EvictNormal) || spelling_.has(Mod::L2EvictFirst) || spelling_.has(Mod::L2EvictLast);
    refuseIf(evictsFromL2 && !isWide, "Instruction '{}' requires '.v8.b32/.v4.b64' type with an L2 eviction priority");
  }

  void checkConversion() {
    const Type to = spelling_.types[0];
    const Type from = spelling_.types[1];
    const auto isFp8 = [](Type type) { return type == Type::E4m3x2 || type == Type::E5m2x2; };
    if (module_.version < 81 && (isFp8(to) || isFp8(from))) require("cvt with .e4m3x2/.e5m2x2", {0, 90});
    refuseIf(module_.version < 15 && to == Type::F64 && isWritten(".ftz"),
             "Modifier '.ftz' does not apply to this type of convert operation");
    refuseIf(spelling_.has(Mod::Ftz) && to != Type::F32 && from != Type::F32,
             "Illegal modifier '.ftz' for instruction '{}'");
    if (!spelling_.has(Mod::Sat) || !isInteger(to) || !isInteger(from)) return;
    const bool alwaysFits =
        isSigned(to) == isSigned(from) ? bitsOf(to) >= bitsOf(from) : isSigned(to) && bitsOf(to) > bitsOf(from);
    refuseIf(alwaysFits, "Illegal modifier '.sat' for instruction '{}'");
  }

  void checkOrderHasScope() {
    const Instr words{.spelling = &spelling_};
    const Mod order = words.which({Mod::Relaxed, Mod::Acquire, Mod::Release});
    const Mod scope = words.which({Mod::Cta, Mod::Cluster, Mod::Gpu, Mod::Sys});
    if ((order == Mod::Count) == (scope == Mod::Count)) return;
    spelling_.errors.push_back(fmt::format("Modifier '.{}' requires {} with '{}' instruction",
                                           nameOf(std::min(order, scope)), order == Mod::Count ? "order" : "scope",
                                           nameOf(spelling_.opcode)));
  }

  void checkSynchronized() {
    if (spelling_.has(Mod::Sync)) return;
    spelling_.warnings.push_back(fmt::format(
        "Instruction '{}' without '.sync' may produce unpredictable results on sm_70 and later architectures",
        nameOf(spelling_.opcode)));
    refuseIf(module_.targetSm >= 70 && module_.version >= 64,
             "Instruction '{}' without '.sync' is not supported on .target sm_70 and higher from PTX ISA version 6.4");
  }

  void checkWarpgroupShape() {
    const uint32_t step = spelling_.types[0] == Type::S32 && spelling_.n > 32 ? 16 : 8;
    refuseIf(spelling_.n == 0 || spelling_.n > 256 || spelling_.n % step != 0,
             "Illegal matrix shape for instruction '{}'");
    if (isInteger(spelling_.types[1]) && spelling_.types[1] != spelling_.types[2]) require("mixed signedness", {84});
  }

  ResolvedSpelling& spelling_;
  const Module& module_;
};

}  // namespace

void checkCombinations(ResolvedSpelling& spelling, const Module& module) {
  CombinationChecker(spelling, module).check();
}

}  // namespace ptxng::ptx
