// A fetch gives a fixed function of all that the machine would look at. A surface is memory.
#include "sim/textures.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/Support/Endian.h>
#include <llvm/Support/xxhash.h>

#include <algorithm>
#include <cstring>

#include "sim/device.h"
#include "sim/step.h"

namespace ptxng::sim {
namespace {

constexpr uint32_t kDescribedHandles = 1024;

uint64_t absorb(uint64_t digest, uint64_t word) { return scramble(digest + 0x9e3779b97f4a7c15) ^ word; }
uint64_t digestOf(std::string_view text) { return llvm::xxHash64(llvm::StringRef(text)); }

std::vector<uint8_t> seededBytes(std::string_view name, size_t size) {
  std::vector<uint8_t> bytes(size);
  Random random(digestOf(name));
  for (size_t offset = 0; offset < size; offset += sizeof(uint64_t)) {
    const uint64_t word = random.next();
    std::memcpy(&bytes[offset], &word, std::min(sizeof word, size - offset));
  }
  return bytes;
}

uint32_t axisCountOf(const Op& op) {
  if (op.has(Mod::N1D) || op.has(Mod::ARRAY_1D) || op.has(Mod::N1D_ARRAY)) return 1;
  return op.has(Mod::N2D) || op.has(Mod::ARRAY_2D) || op.has(Mod::N2D_ARRAY) ? 2 : 3;
}

bool isLayered(const Op& op) { return op.find({Mod::ARRAY_1D, Mod::ARRAY_2D, Mod::ARRAY_CUBE}) != Mod::None; }

/// How many words a fetch has before and after the place of a handle.
std::array<uint32_t, 2> wordsOfFetch(const Op& op) {
  const uint32_t axes = axisCountOf(op);
  if (op.instruction.mnemonic == Mnemonic::TXD) return {axes + (isLayered(op) || op.has(Mod::AOFFI) ? 1 : 0), 2 * axes};
  const auto more =
      std::ranges::count_if(std::array{Mod::LL, Mod::AOFFI, Mod::DC, Mod::MS}, [&](Mod mod) { return op.has(mod); });
  return {axes + (isLayered(op) ? 1 : 0), static_cast<uint32_t>(more)};
}

/// The bits of register `word` of a fetch's source `source` that mean something.
uint32_t meaningfulBits(const Op& op, size_t source, uint32_t word) {
  const uint32_t axes = axisCountOf(op);
  const uint32_t layer = isLayered(op) ? 0xffff : 0;
  const uint32_t offsets = op.has(Mod::AOFFI) ? (1U << 4 * axes) - 1 : 0;
  if (op.instruction.mnemonic == Mnemonic::TXD) return source == 0 && word == axes ? layer | offsets << 16 : ~0U;
  if (source == 0) return word == 0 && layer != 0 ? layer : ~0U;
  if (offsets == 0 || word != (op.has(Mod::LL) ? 1 : 0)) return ~0U;
  return op.instruction.mnemonic == Mnemonic::TLD4 ? 0x3f3f : offsets;
}

/// The channels of the mask go to the second result and, after two of them, to the first. Two halves share a register.
template <typename Channel>
void writeChannels(Step& step, Channel valueOf) {
  const bool halves = step.has(Mod::F16);
  uint32_t count = 0;
  forLanes(static_cast<uint32_t>(step.op.value(step.op.valueCount - 1).value), [&](uint32_t channel) {
    const Operand& result = step.op.instruction.def(count < 2 ? 1 : 0);
    const uint32_t place = count++ % 2;
    if (result.reg == mercury::kRZ) return;
    forLanes(step.lanes, [&](uint32_t lane) {
      uint32_t& word = step.warp.registers[result.reg + (halves ? 0 : place)][lane];
      const uint32_t value = valueOf(channel, lane);
      word =
          !halves ? value : (place != 0 ? word : 0) | kF16.round(kF32.toDouble(value), Rounding::Nearest) << 16 * place;
    });
  });
  step.written |= 3;
}

/// As from sm_90 on: the sampler is the high word.
WideLanes unpackHandles(const Lanes& words) {
  WideLanes handles;
  std::ranges::transform(words, handles.begin(), [](uint32_t word) {
    return uint64_t{(word & ~cubin::kPackedNameMark) >> cubin::kPackedSamplerShift} << 32 |
           (word & cubin::kPackedTextureMask);
  });
  return handles;
}

/// The handle is a register, a bank and the number of a word in it, or uniform registers and a literal to add.
WideLanes handlesAt(const Step& step, size_t source) {
  const Operand& handle = step.op.value(source);
  if (handle.kind == OperandKind::Gpr) return unpackHandles(step.reg(handle.reg));
  const auto literal = static_cast<uint32_t>(step.op.value(source + 1).value);
  if (handle.kind == OperandKind::Imm) {
    Lanes words;
    words.fill(llvm::support::endian::read32le(step.device.constant(handle.value, 4 * literal, 4, kLaneCount)));
    return unpackHandles(words);
  }
  if (literal != 0) unmodelled("an offset from a handle");
  if (step.device.target.has(target::Feature::PackedHandles)) return unpackHandles(step.raw(source));
  WideLanes handles;
  handles.fill(handle.width == 2 ? step.uniformPair(handle.reg) : step.raw(source)[0]);
  return handles;
}

/// The level follows from the positions of all four lanes.
void absorbQuads(const Step& step, const Lanes& positions, WideLanes& digests) {
  forLanes(step.lanes, [&](uint32_t lane) {
    for (uint32_t other = lane & ~3U; other <= (lane | 3); ++other) {
      if (!hasLane(step.lanes, other)) throw Stop{FaultKind::AbsentLane, "the quad is not whole", lane};
      digests[lane] = absorb(digests[lane], positions[other]);
    }
  });
}

void fetchTexels(Step& step) {
  const Op& op = step.op;
  llvm::SmallVector<const Lanes*, 8> words;
  for (size_t source = 0; source < 2; ++source) {
    for (uint32_t word = 0; word < op.value(source).width; ++word)
      words.push_back(&step.reg(op.value(source).reg, word));
  }
  const std::array<uint32_t, 2> counts = wordsOfFetch(op);
  const size_t place = op.instruction.mnemonic == Mnemonic::TXD ? 0 : counts[0];
  if (words.size() < counts[0] + counts[1] + (op.has(Mod::BINDLESS) ? 1 : 0)) unmodelled("this form");
  WideLanes digests = op.has(Mod::BINDLESS) ? unpackHandles(*words[place]) : handlesAt(step, 2);
  if (op.has(Mod::BINDLESS)) words.erase(words.begin() + place);

  uint64_t common = digestOf(spelling(op.instruction.mnemonic));
  constexpr std::array kLeaveTexelsAlone = {Mod::SCR, Mod::BINDLESS, Mod::F16, Mod::NODEP, Mod::OPENING, Mod::CLOSING};
  for (const Mod mod : op.instruction.mods)
    common += llvm::is_contained(kLeaveTexelsAlone, mod) ? 0 : digestOf(spelling(mod == Mod::LZ ? Mod::LL : mod));
  for (uint64_t& digest : digests) digest = absorb(common, digest);
  for (size_t source = 0; source < 2; ++source) {
    if (source == 1 && op.has(Mod::LZ))
      forLanes(step.lanes, [&](uint32_t lane) { digests[lane] = absorb(digests[lane], 0); });
    for (uint32_t word = 0; word < counts.at(source); ++word) {
      const Lanes& values = *words[source * counts[0] + word];
      const uint32_t bits = meaningfulBits(op, source, word);
      forLanes(step.lanes, [&](uint32_t lane) { digests[lane] = absorb(digests[lane], values[lane] & bits); });
    }
  }
  for (uint32_t word = isLayered(op) ? 1 : 0; op.has(Mod::NDV) && word < counts[0]; ++word)
    absorbQuads(step, *words[word], digests);
  const auto noise = [&](uint32_t channel, uint32_t lane) { return scramble(absorb(digests[lane], channel)); };
  writeChannels(step, [&](uint32_t channel, uint32_t lane) {
    return std::bit_cast<uint32_t>(static_cast<float>(noise(channel, lane) >> 40) * 0x1p-24F);
  });
  step.writePredicate(0, step.lanesWhere([&](uint32_t lane) { return noise(4, lane) % 2 != 0; }));
}

void queryExtents(Step& step) {
  const bool bindless = step.has(Mod::BINDLESS);
  const WideLanes handles = handlesAt(step, bindless ? 0 : 1);
  const Lanes levels = step.reg(step.op.value(0).reg, bindless ? 1 : 0);
  writeChannels(step, [&](uint32_t channel, uint32_t lane) {
    if ((handles[lane] >> 32 != 0 && !step.device.target.has(target::Feature::PackedHandles)) || channel > 2)
      unmodelled("a query with a sampler or for the number of levels");
    return std::max(extentsOf(static_cast<uint32_t>(handles[lane])).at(channel) >> std::min(levels[lane], 31U), 1U);
  });
}

uint32_t surfaceAccessBytes(const Op& op) {
  if (op.has(Mod::U8) || op.has(Mod::U16)) return op.has(Mod::U8) ? 1 : 2;
  return 4 * (op.instruction.mnemonic == Mnemonic::SULD ? op.instruction.def(0) : op.value(1)).width;
}

/// Null if the access is to be left out.
uint8_t* locateTexel(Step& step, uint32_t lane) {
  const Op& op = step.op;
  const auto handle = static_cast<uint32_t>(handlesAt(step, op.instruction.mnemonic == Mnemonic::SULD ? 1 : 2)[lane]);
  const uint32_t size = surfaceAccessBytes(op);
  const uint32_t unit = op.has(Mod::BA) ? 1 : kTexelBytes;
  std::array<uint32_t, 3> limits = extentsOf(handle);
  limits[0] *= kTexelBytes / unit;
  if (op.has(Mod::N1D_ARRAY)) limits[1] = limits[2];

  size_t offset = 0;
  size_t stride = unit;
  for (uint32_t axis = 0; axis < op.value(0).width; ++axis) {
    const auto position = static_cast<int32_t>(step.reg(op.value(0).reg, axis)[lane]);
    const auto span = static_cast<int32_t>(axis == 0 && unit == 1 ? size : 1);
    const int32_t clamped = std::clamp(position, 0, static_cast<int32_t>(limits.at(axis)) - span);
    if (position % span != 0 || (clamped != position && op.has(Mod::TRAP))) {
      throw Stop{FaultKind::BadAddress, fmt::format("coordinate {} is misaligned or outside the surface", position),
                 lane};
    }
    if (clamped != position && op.has(Mod::IGN)) return nullptr;
    offset += clamped * stride;
    stride *= limits.at(axis);
  }
  const Mod geometry = op.find({Mod::N1D, Mod::N2D, Mod::N3D, Mod::N1D_ARRAY, Mod::N2D_ARRAY});
  return &step.device.surfaces.bytesOf(handle, spelling(geometry), stride)[offset];
}

/// Scopes and cache policies change nothing here, so runs are compared by the kinds of access that they made.
void noteAccess(Step& step) {
  std::string text(spelling(step.op.instruction.mnemonic));
  for (const Mod mod : step.op.instruction.mods) text += fmt::format(".{}", spelling(mod));
  step.device.requests.insert(text);
}

using Texel = std::array<uint32_t, kTexelBytes / 4>;

Texel storedData(const Step& step, uint32_t lane) {
  Texel data{};
  const Operand& source = step.op.value(1);
  for (uint32_t word = 0; word < source.width; ++word) data.at(word) = step.reg(source.reg, word)[lane];
  return data;
}

void loadFromSurface(Step& step) {
  if (step.op.predicateResultCount != 0 && step.op.liveResults > 1) unmodelled("the residency of a surface");
  noteAccess(step);
  std::array<Texel, kLaneCount> texels{};
  forLanes(step.lanes, [&](uint32_t lane) {
    if (const uint8_t* place = locateTexel(step, lane)) std::memcpy(&texels[lane], place, surfaceAccessBytes(step.op));
  });
  for (uint32_t word = 0; word < step.op.instruction.def(0).width; ++word) {
    Lanes values;
    std::ranges::transform(texels, values.begin(), [&](const Texel& texel) { return texel.at(word); });
    step.write(values, word);
  }
}

void storeToSurface(Step& step) {
  noteAccess(step);
  forLanes(step.lanes, [&](uint32_t lane) {
    const Texel data = storedData(step, lane);
    if (uint8_t* place = locateTexel(step, lane)) std::memcpy(place, &data, surfaceAccessBytes(step.op));
  });
}

uint64_t reduceTexel(const Op& op, uint64_t old, uint64_t operand) {
  if (op.has(Mod::ADD)) return old + operand;
  if (op.has(Mod::AND) || op.has(Mod::OR)) return op.has(Mod::AND) ? old & operand : old | operand;
  // SD asks the surface's format, which is signed here.
  const uint64_t sign = op.has(Mod::S32) || op.has(Mod::SD32)   ? uint64_t{1} << 31
                        : op.has(Mod::S64) || op.has(Mod::SD64) ? uint64_t{1} << 63
                                                                : 0;
  return ((old ^ sign) < (operand ^ sign)) == op.has(Mod::MIN) ? old : operand;
}

void reduceIntoSurface(Step& step) {
  noteAccess(step);
  const uint32_t size = surfaceAccessBytes(step.op);
  forLanes(step.lanes, [&](uint32_t lane) {
    uint8_t* place = locateTexel(step, lane);
    if (place == nullptr) return;
    const Texel data = storedData(step, lane);
    uint64_t value = 0;
    std::memcpy(&value, place, size);
    value = reduceTexel(step.op, value, data[0] | uint64_t{data[1]} << 32);
    std::memcpy(place, &value, size);
  });
}

constexpr auto kTextureRows = std::to_array<Semantics>({
    {Mnemonic::TEX, fetchTexels, "1D 2D 3D CUBE ARRAY_1D ARRAY_2D ARRAY_CUBE LL LZ AOFFI DC NDV SCR BINDLESS NODEP F16",
     Unit::Texture},
    {Mnemonic::TLD, fetchTexels, "1D 2D 3D ARRAY_1D ARRAY_2D LL LZ AOFFI MS CL SCR BINDLESS NODEP F16", Unit::Texture},
    {Mnemonic::TLD4, fetchTexels, "2D CUBE ARRAY_2D ARRAY_CUBE R G B A AOFFI DC SCR BINDLESS NODEP", Unit::Texture},
    {Mnemonic::TXD, fetchTexels, "1D 2D ARRAY_1D ARRAY_2D AOFFI BINDLESS NODEP F16", Unit::Texture},
    {Mnemonic::TXQ, queryExtents, "TEX_HEADER_DIMENSION BINDLESS NODEP", Unit::Texture},
    {Mnemonic::SULD, loadFromSurface, "1D 2D 3D 1D_ARRAY 2D_ARRAY STRONG SM SYS IGN TRAP EF D BA U8 U16 64 128",
     Unit::Texture},
    {Mnemonic::SUST, storeToSurface, "1D 2D 3D 1D_ARRAY 2D_ARRAY STRONG SM SYS IGN TRAP EF D BA U8 U16 64 128 P R RG",
     Unit::Texture},
    {Mnemonic::SURED, reduceIntoSurface, "1D 2D 3D STRONG SYS IGN TRAP D BA ADD MIN MAX AND OR S32 U64 S64 SD32 SD64",
     Unit::Texture},
});

}  // namespace

std::span<const Semantics> textureSemantics() { return kTextureRows; }

std::array<uint32_t, 3> extentsOf(uint32_t handle) { return {64 + handle % 61, 16 + handle % 7, 4 + handle % 3}; }

std::optional<std::array<uint32_t, 5>> fetchInDriver(llvm::StringRef name, llvm::function_ref<uint32_t(uint32_t)> reg,
                                                     llvm::function_ref<uint32_t(uint32_t)> stack) {
  if (!name.starts_with("__cuda_syscall_tex_grad_")) return std::nullopt;
  const uint32_t axes = name.contains("1d_") ? 1 : name.contains("2d_") ? 2 : 3;
  const bool independent = name.contains("_independent");
  const bool offsets = name.contains("_offset");
  uint64_t digest = digestOf(name);
  const auto take = [&](llvm::function_ref<uint32_t(uint32_t)> read, uint32_t first, uint32_t count, uint32_t step) {
    for (uint32_t index = 0; index < count; ++index) digest = absorb(digest, read(first + index * step));
  };
  take(reg, 4, independent ? 4 : 2, 1);
  take(reg, 8, axes + (name.contains("_a") ? 1 : 0), 1);
  take(reg, 12, axes, 1);
  take(stack, 0, axes, 4);
  if (offsets) take(stack, 16, axes, 4);
  if (name.contains("_depth_compare")) take(independent ? stack : reg, !independent ? 6 : offsets ? 32 : 16, 1, 1);
  // These bits are finite both as a float and as two halves.
  std::array<uint32_t, 5> results{};
  for (uint32_t word = 0; word < results.size(); ++word) {
    results.at(word) = scramble(absorb(digest, word)) & (word == 0 ? 1 : 0x3fff3fff);
  }
  return results;
}

uint32_t handleOfName(std::string_view name) { return digestOf(name) % kDescribedHandles; }

uint32_t descriptorBytes(const cubin::DescriptorTable& table) { return 64 + 4 * (digestOf(table.sizeSymbol) % 16); }

std::vector<uint8_t> descriptorTable(const cubin::DescriptorTable& table) {
  return seededBytes(table.sizeSymbol, size_t{kDescribedHandles} * descriptorBytes(table));
}

std::vector<uint8_t>& Surfaces::bytesOf(uint32_t handle, std::string_view geometry, size_t size) {
  const auto [found, isNew] = indices_.try_emplace({handle, geometry.data()}, regions_.size());
  if (isNew) {
    std::string name = fmt::format("{} surface {}", geometry, handle);
    const std::vector<uint8_t> bytes = seededBytes(name, size);
    regions_.push_back({std::move(name), bytes, bytes});
  }
  return regions_[found->second].bytes;
}

void Surfaces::report(Outcome& outcome) {
  for (Region& region : regions_) {
    if (region.bytes != region.initial) outcome.regions.push_back(std::move(region));
  }
}

}  // namespace ptxng::sim
