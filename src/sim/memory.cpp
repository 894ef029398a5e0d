// Loads and stores.
#include <fmt/core.h>
#include <llvm/Support/MathExtras.h>

#include <cstring>

#include "sim/access.h"
#include "sim/advice.h"

namespace ptxng::sim {
namespace {

constexpr uint32_t kOffsetBits = 24;

/// `createpolicy` makes words of this shape, which stand in for the descriptor.
bool isCachePolicy(uint64_t descriptor) { return descriptor >> 60 == 1 && static_cast<uint32_t>(descriptor) == 0; }

uint32_t accessBytes(const Op& op) {
  if (op.has(Mod::U8) || op.has(Mod::S8)) return 1;
  if (op.has(Mod::U16) || op.has(Mod::S16)) return 2;
  return op.has(Mod::N64) ? 8 : op.has(Mod::N128) ? 16 : 4;
}

template <typename Locate>
void loadFrom(Step& step, Locate locate) {
  const uint32_t size = accessBytes(step.op);
  const uint32_t words = (size + 3) / 4;
  const bool isSigned = step.has(Mod::S8) || step.has(Mod::S16);
  std::array<Lanes, 4> values;
  std::fill_n(values.begin(), words, Lanes{});
  forLanes(step.lanes, [&](uint32_t lane) {
    const uint8_t* bytes = locate(lane, size);
    if (size < 4) {
      const uint32_t value = size == 1 ? bytes[0] : bytes[0] | bytes[1] << 8;
      values[0][lane] = isSigned ? llvm::SignExtend32(value, 8 * size) : value;
      return;
    }
    for (size_t word = 0; word < words; ++word) std::memcpy(&values[word][lane], bytes + 4 * word, 4);
  });
  for (uint32_t word = 0; word < words; ++word) step.write(values[word], word);
}

/// An access of 32 bytes moves the words that its mask names. Each half has an operand, the upper one first in a load.
void accessSector(Step& step, bool stores) {
  const Access access(step, Space::Global);
  std::array<uint8_t*, kLaneCount> sectors{};
  forLanes(step.lanes, [&](uint32_t lane) { sectors.at(lane) = access.locate(lane, 32, stores); });
  std::array<uint32_t, 2> moved{};
  forLanes(static_cast<uint32_t>(step.op.value(step.op.valueCount - 1).value), [&](size_t word) {
    const uint32_t half = word / 4;
    const uint32_t offset = moved.at(half)++;
    Lanes values = stores ? step.reg(step.op.value(1 + half).reg, offset) : Lanes{};
    forLanes(step.lanes, [&](uint32_t lane) {
      uint8_t* place = sectors.at(lane) + 4 * word;
      stores ? std::memcpy(place, &values[lane], 4) : std::memcpy(&values[lane], place, 4);
    });
    if (!stores) step.write(values, offset, 1 - half);
  });
}

template <Space kSpace>
void load(Step& step) {
  if (step.predicate(0) != kAllLanes) unmodelled("a load with a predicate operand");
  if (step.has(Mod::N256)) return accessSector(step, false);
  const Access access(step, kSpace);
  if (const uint8_t* shared = access.plainShared(accessBytes(step.op))) {
    return loadFrom(step, [&](uint32_t lane, uint32_t) { return shared + access.address(lane); });
  }
  loadFrom(step, [&](uint32_t lane, uint32_t size) { return access.locate(lane, size, false); });
}

void loadConstant(Step& step) {
  const Operand& source = step.op.value(0);
  if (source.kind != OperandKind::Const) unmodelled("this form");
  const bool indexed = source.reg != mercury::kRZ || source.ureg < mercury::kAbsent;
  if (source.bank == target::kParameterBank && !indexed && step.device.target.constants.moves(source.value))
    unmodelled("this word of the driver's without an index by SR_CgaSize");
  loadFrom(step, [&](uint32_t lane, uint32_t size) {
    const uint32_t offset = step.constantOffset(source, lane);
    const uint32_t laterBanks = step.has(Mod::IL) ? offset >> 16 : 0;
    return step.device.constant(source.bank + laterBanks, offset - (laterBanks << 16), size, lane);
  });
}

template <Space kSpace>
void store(Step& step) {
  if (step.has(Mod::N256)) return accessSector(step, true);
  const Access access(step, kSpace);
  const uint32_t size = accessBytes(step.op);
  const Operand& data = step.op.value(1);
  if (data.kind != OperandKind::Gpr) unmodelled("this form");
  uint8_t* const shared = access.plainShared(size);
  forLanes(step.lanes, [&](uint32_t lane) {
    uint8_t* bytes = shared != nullptr ? shared + access.address(lane) : access.locate(lane, size, true);
    if (size < 4) std::memcpy(bytes, &step.reg(data.reg)[lane], size);
    for (uint32_t at = 0; at + 4 <= size; at += 4) std::memcpy(bytes + at, &step.reg(data.reg, at / 4)[lane], 4);
  });
}

/// Once for the warp, from uniform registers.
void releaseFromUniforms(Step& step) {
  const uint32_t size = accessBytes(step.op);
  uint8_t* bytes = Access(step, Space::Global).locate(firstLane(step.lanes), size, true);
  uint64_t value = 0;
  if (step.has(Mod::ADD)) std::memcpy(&value, bytes, size);
  value += step.uniformPair(step.op.value(1).reg);
  std::memcpy(bytes, &value, size);
}

/// `.D` is the shared memory of the whole cluster.
void querySpace(Step& step) {
  const Access access(step, Space::Generic);
  const Space wanted = step.has(Mod::G) ? Space::Global : step.has(Mod::L) ? Space::Local : Space::Shared;
  step.writePredicate(0, step.lanesWhere([&](uint32_t lane) {
    return access.spaceOf(lane) == wanted || (step.has(Mod::D) && access.spaceOf(lane) == Space::Cluster);
  }));
}

constexpr std::string_view kAccessModifiers =
    "E U8 S8 U16 S16 64 128 STRONG CONSTANT MMIO PRIVATE CTA SM GPU SYS EF EL EU EN LU NA LTC64B LTC128B LTC256B "
    "256 EFL2 ENL2 ELL2";

constexpr auto kMemorySemantics = std::to_array<Semantics>({
    {Mnemonic::LD, load<Space::Generic>, kAccessModifiers, Unit::Global},
    {Mnemonic::LDG, load<Space::Global>, kAccessModifiers, Unit::Global},
    {Mnemonic::LDL, load<Space::Local>, kAccessModifiers, Unit::Global},
    {Mnemonic::LDS, load<Space::Shared>, kAccessModifiers, Unit::Shared},
    {Mnemonic::LDC, loadConstant, "U8 S8 U16 S16 64 128 IL", Unit::Constant},
    {Mnemonic::ST, store<Space::Generic>, kAccessModifiers, Unit::Global},
    {Mnemonic::STG, store<Space::Global>, kAccessModifiers, Unit::Global},
    {Mnemonic::STL, store<Space::Local>, kAccessModifiers, Unit::Global},
    {Mnemonic::STS, store<Space::Shared>, kAccessModifiers, Unit::Shared},
    {Mnemonic::QSPC, querySpace, "E G L S D", Unit::Shared},
    {Mnemonic::USTGR, releaseFromUniforms, kAccessModifiers, Unit::Global},
    {Mnemonic::UREDGR, releaseFromUniforms, "E ADD NA S32 64 STRONG MMIO GPU SYS", Unit::Global},
});

}  // namespace

Access::Access(const Step& step, Space space, size_t source) : step_(step), space_(space) {
  const Operand& operand = step.op.value(source);
  if (operand.kind != OperandKind::Mem) unmodelled("this form");
  const bool wide = space == Space::Generic || space == Space::Global;
  if (wide && !step.has(Mod::E)) unmodelled("a global address of 32 bits");
  if (operand.descriptor != mercury::kAbsent) {
    const uint64_t descriptor = step.uniformPair(operand.descriptor);
    if (descriptor != kGlobalDescriptor && !isCachePolicy(descriptor)) {
      throw Stop{FaultKind::BadAddress,
                 fmt::format("UR{} holds {:#x}, not the descriptor of global memory", operand.descriptor, descriptor)};
    }
  }
  const uint64_t base = step.uniformPair(operand.ureg) + llvm::SignExtend64<kOffsetBits>(operand.value);
  const Lanes& low = step.reg(operand.reg);
  const Lanes& high = step.reg(operand.baseWidth() == 2 ? operand.reg : mercury::kRZ, 1);
  // Local addresses ignore their top byte, so the low half of a generic one will do.
  const uint64_t mask = wide ? ~uint64_t{0} : space == Space::Local ? kWindowBytes - 1 : ~0U;
  const uint32_t shift = operand.baseShift();
  for (uint32_t lane = 0; lane < kLaneCount; ++lane)
    addresses_[lane] = (base + ((uint64_t{high[lane]} << 32 | low[lane]) << shift)) & mask;
  if (space == Space::Generic && !step.device.target.has(target::Feature::Clusters)) {
    for (uint64_t& address : addresses_) address ^= address >> 32 == kSharedWindow >> 32 ? kSharedWindowSkew : 0;
  }
  if (step.device.options.recordsAdvice && operand.descriptor != mercury::kAbsent)
    noteAdvice(step, *this, step.uniformPair(operand.descriptor));
}

Space Access::spaceOf(uint32_t lane) const {
  if (space_ != Space::Generic) return space_;
  const uint64_t window = addresses_[lane] & ~(kWindowBytes - 1);
  const uint64_t rank = (window - kSharedWindow) / kWindowBytes;
  if (rank <= 0xff) return rank == step_.warp.block.rank ? Space::Shared : Space::Cluster;
  return window == kLocalWindow ? Space::Local : Space::Global;
}

uint8_t* Access::plainShared(uint32_t size) const {
  const Device& device = step_.device;
  Block& block = step_.warp.block;
  if (space_ != Space::Shared || block.rank != 0 || device.races) return nullptr;
  const uint64_t start = device.target.reservedSharedBytes;
  const LaneMask faulty = step_.lanesWhere([&](uint32_t lane) {
    return (addresses_[lane] & (size - 1)) != 0 || addresses_[lane] < start ||
           addresses_[lane] + size > device.sharedBytes;
  });
  return faulty == 0 ? block.shared.data() : nullptr;
}

uint8_t* Access::locate(uint32_t lane, uint32_t size, bool write) const {
  uint8_t* bytes = find(lane, size, write);
  if (std::optional<RaceDetector>& races = step_.device.races; races && spaceOf(lane) != Space::Local) {
    const bool isOffset = space_ == Space::Shared || space_ == Space::Cluster;
    races->access(step_, lane, addresses_[lane] + (isOffset ? kSharedWindow : 0), bytes, size, write);
  }
  return bytes;
}

uint8_t* Access::find(uint32_t lane, uint32_t size, bool write) const {
  const uint64_t address = addresses_[lane];
  if ((address & (size - 1)) != 0) {
    throw Stop{FaultKind::BadAddress, fmt::format("{:#x} is misaligned for {} bytes", address, size), lane};
  }
  Device& device = step_.device;
  const Space space = spaceOf(lane);
  if (space == Space::Global) return device.memory.locate(address, size, write, lane);
  if (space != Space::Local) {
    const Block& block = step_.warp.block;
    const auto shared = static_cast<uint32_t>(address);
    if (space == Space::Shared && shared / kWindowBytes != block.rank) {
      throw Stop{FaultKind::OutsideShared, fmt::format("{:#x} is not in the block's own memory", shared), lane};
    }
    return block.cluster.locate(shared, size, size, lane);
  }
  const uint64_t offset = address % kWindowBytes;
  const uint64_t start = device.stackTop - device.stackBytes;
  if (offset < start || offset + size > device.stackTop) {
    throw Stop{FaultKind::OutsideFrame,
               fmt::format("{} bytes at {:#x} are not within {:#x} to {:#x}", size, offset, start, device.stackTop),
               lane};
  }
  return &step_.warp.stacks[size_t{lane} * device.stackBytes + offset - start];
}

std::span<const Semantics> memorySemantics() { return kMemorySemantics; }

}  // namespace ptxng::sim
