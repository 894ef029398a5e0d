// Special registers.
#include <llvm/Support/MathExtras.h>

#include <algorithm>

#include "sim/step.h"

namespace ptxng::sim {
namespace {

uint64_t threadIndex(const Step& step, uint32_t lane) { return step.warp.index * kLaneCount + lane; }

struct SpecialRegister {
  std::string_view name;
  uint64_t (*read)(const Step&, uint32_t lane);
};

using StepRef = const Step&;

constexpr std::array<SpecialRegister, 25> kSpecialRegisters = {{
    {"SRZ", [](StepRef, uint32_t) -> uint64_t { return 0; }},
    {"SR_TID.X", [](StepRef s, uint32_t lane) { return threadIndex(s, lane) % s.device.launch.block.x; }},
    {"SR_TID.Y",
     [](StepRef s, uint32_t lane) { return threadIndex(s, lane) / s.device.launch.block.x % s.device.launch.block.y; }},
    {"SR_TID.Z",
     [](StepRef s, uint32_t lane) { return threadIndex(s, lane) / s.device.launch.block.x / s.device.launch.block.y; }},
    {"SR_CTAID.X", [](StepRef s, uint32_t) -> uint64_t { return s.warp.block.position.x; }},
    {"SR_CTAID.Y", [](StepRef s, uint32_t) -> uint64_t { return s.warp.block.position.y; }},
    {"SR_CTAID.Z", [](StepRef s, uint32_t) -> uint64_t { return s.warp.block.position.z; }},
    {"SR_LANEID", [](StepRef, uint32_t lane) -> uint64_t { return lane; }},
    {"SR_EQMASK", [](StepRef, uint32_t lane) -> uint64_t { return 1U << lane; }},
    {"SR_LTMASK", [](StepRef, uint32_t lane) -> uint64_t { return ~(kAllLanes << lane); }},
    {"SR_LEMASK", [](StepRef, uint32_t lane) -> uint64_t { return kAllLanes >> (31 - lane); }},
    {"SR_GTMASK", [](StepRef, uint32_t lane) -> uint64_t { return ~(kAllLanes >> (31 - lane)); }},
    {"SR_GEMASK", [](StepRef, uint32_t lane) -> uint64_t { return kAllLanes << lane; }},
    {"SR_CgaCtaId", [](StepRef s, uint32_t) -> uint64_t { return s.warp.block.rank; }},
    {"SR_CgaSize", [](StepRef, uint32_t) -> uint64_t { return 0; }},
    {"SR_SWINHI", [](StepRef, uint32_t) { return kSharedWindow >> 32; }},
    {"SR_SMEMSZ",
     [](StepRef s, uint32_t) {
       const target::Target& target = s.device.target;
       return llvm::alignTo(s.device.sharedBytes, target.sharedGranule) + target.systemSharedBytes -
              target.reservedSharedBytes;
     }},
    {"SR_LMEMHIOFF", [](StepRef s, uint32_t) -> uint64_t { return s.device.stackTop - s.device.stackBytes; }},
    {"SR_VIRTID", [](StepRef s, uint32_t lane) -> uint64_t { return s.warp.index << 8 | lane; }},
    {"SR_VIRTCFG", [](StepRef s, uint32_t) -> uint64_t { return s.device.target.maxWarpsPerSm << 8 | kLaneCount; }},
    {"SR_VIRTUALSMID", [](StepRef s, uint32_t) { return s.warp.block.number % kMultiprocessorCount; }},
    {"SR_CLOCKLO", [](StepRef s, uint32_t) { return s.warp.history.now; }},
    {"SR_CLOCKHI", [](StepRef s, uint32_t) { return s.warp.history.now >> 32; }},
    {"SR_GLOBALTIMERLO", [](StepRef s, uint32_t) { return s.warp.history.now; }},
    {"SR_GLOBALTIMERHI", [](StepRef s, uint32_t) { return s.warp.history.now >> 32; }},
}};

void readSpecial(Step& step) {
  const auto* found = std::ranges::find(kSpecialRegisters, step.op.special, &SpecialRegister::name);
  const bool wide =
      (step.op.instruction.mnemonic == Mnemonic::CS2R || step.op.instruction.mnemonic == Mnemonic::CS2UR) &&
      !step.has(Mod::N32);
  if (const std::string_view name = step.op.special; name.size() == 6 && name.starts_with("SR_PM")) {
    // A stand-in: both halves of a performance counter tell its number.
    return step.computeWide(wide, [&](uint32_t) { return 0x200'0000'0100 + (name.back() - '0') * 0x1'0000'0001ULL; });
  }
  if (found == kSpecialRegisters.end()) unmodelled("this special register");
  step.computeWide(wide, [&](uint32_t lane) { return found->read(step, lane); });
}

constexpr std::array<Semantics, 4> kSpecialSemantics = {{
    {Mnemonic::S2R, readSpecial, "", Unit::Special},
    {Mnemonic::S2UR, readSpecial, "", Unit::Special},
    {Mnemonic::CS2R, readSpecial, "32"},
    {Mnemonic::CS2UR, readSpecial, "32"},
}};

}  // namespace

std::span<const Semantics> specialSemantics() { return kSpecialSemantics; }

}  // namespace ptxng::sim
