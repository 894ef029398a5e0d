// tex and tld4.
#include "lower/textures.h"

#include "lower/floats.h"
#include "lower/named_handles.h"
#include "lower/packing.h"

namespace ptxng::lower {
namespace {

using ptx::Type;

/// -32.0, so far below every level that the texture's lowest one is used.
constexpr uint32_t kBaseLevel = 0xc2000000;
constexpr uint32_t kLastLayer = 0xffff;
constexpr uint32_t kAllChannels = 0xf;

struct Geometry {
  ptx::Mod word;
  Mod mod;
  uint8_t axes;
  bool layered = false;
  bool multisample = false;

  constexpr bool isCube() const { return mod == Mod::CUBE || mod == Mod::ARRAY_CUBE; }
};

constexpr auto kGeometries = std::to_array<Geometry>({
    {ptx::Mod::Dim1, Mod::N1D, 1},
    {ptx::Mod::Dim2, Mod::N2D, 2},
    {ptx::Mod::Dim3, Mod::N3D, 3},
    {ptx::Mod::Cube, Mod::CUBE, 3},
    {ptx::Mod::A1d, Mod::ARRAY_1D, 1, true},
    {ptx::Mod::A2d, Mod::ARRAY_2D, 2, true},
    {ptx::Mod::Acube, Mod::ARRAY_CUBE, 3, true},
    {ptx::Mod::Multisample, Mod::N2D, 2, false, true},
    {ptx::Mod::ArrayMultisample, Mod::ARRAY_2D, 2, true, true},
});

const Geometry& geometryOf(const Lowering& l) {
  return *std::ranges::find_if(kGeometries, [&](const Geometry& geometry) { return l.has(geometry.word); });
}

bool isName(const Lowering& l, const ptx::Operand& handle) {
  const ptx::Variable* variable = handle.is(ptx::OperandKind::Symbol) ? l.variableOf(handle) : nullptr;
  return variable != nullptr && isNamedHandle(*variable);
}

/// The first `count` elements of a vector, or a lone scalar.
Vec readLeading(Lowering& l, const ptx::Operand& operand, size_t count) {
  if (!operand.is(ptx::OperandKind::Vector)) return l.read(operand, Type::B32);
  return readPacked(l, l.elements(operand).first(count), Type::B32);
}

/// The operands of a tex or tld4; those that were not written are empty.
struct Fetch : TexelPlace {
  Geometry geometry;
  Vec level, gradientX, gradientY, offsets, depth;
};

Fetch readFetch(Lowering& l) {
  Fetch fetch = {readTexelPlace(l, 1), geometryOf(l), {}, {}, {}, {}, {}};
  size_t next = 2;
  const auto readAxes = [&] { return readLeading(l, l.operand(next++), fetch.geometry.axes); };
  if (l.has(ptx::Mod::Level)) fetch.level = l.read32(next++);
  if (l.has(ptx::Mod::Grad)) {
    fetch.gradientX = readAxes();
    fetch.gradientY = readAxes();
  }
  if (next < l.operandCount() && l.operand(next).is(ptx::OperandKind::Vector)) fetch.offsets = readAxes();
  if (next < l.operandCount()) fetch.depth = l.read32(next);
  if ((l.elements(1).size() == 3) != l.module().independentTextures) {
    throw CompileError(l.line(), "A sampler must be named exactly if the target has texmode_independent");
  }
  return fetch;
}

Operand insertField(Lowering& l, Operand word, Operand field, uint32_t shift, uint32_t mask) {
  return l.logic((kLutA & kLutB) | (~kLutB & kLutC), l.shiftLeft(field, imm(shift)), imm(mask << shift), word);
}

/// The machine ignores the bits outside its fields, so the first offset needs no mask.
Vec packOffsets(Lowering& l, const Vec& offsets, uint32_t stride, uint32_t mask) {
  if (offsets.size() == 0) return {};
  Operand packed = offsets[0];
  for (uint32_t axis = 1; axis < offsets.size(); ++axis)
    packed = insertField(l, packed, offsets[axis], axis * stride, mask);
  return packed;
}

/// Scales a direction so that it ends on the cube.
void projectOnCube(Lowering& l, Vec& axes) {
  const Operand longer = l.op(Opcode::FMNMX, {}, {magnitude(axes[0]), magnitude(axes[1]), kFalse});
  const Operand scale = l.op(Opcode::MUFU, {Mod::RCP}, {l.op(Opcode::FMNMX, {}, {magnitude(axes[2]), longer, kFalse})});
  for (size_t axis = 0; axis < axes.size(); ++axis) axes[axis] = l.op(Opcode::FMUL, {}, {axes[axis], scale});
}

Mod ifPresent(const Vec& operand, Mod mod) { return operand.size() != 0 ? mod : Mod::None; }

bool yieldsHalves(const Lowering& l) { return l.type() == Type::F16 || l.type() == Type::F16x2; }
bool reportsResidency(const Lowering& l) { return l.operand(0).is(ptx::OperandKind::Pair); }

void writeTexels(Lowering& l, const Vec& packed, Operand resident) {
  const ptx::Operand& results = reportsResidency(l) ? l.elements(0)[0] : l.operand(0);
  writeUnpacked(l, l.elements(results), packed, bitsType(bitsOf(l.type())));
  if (reportsResidency(l)) l.write(l.elements(0)[1], resident, Type::Pred);
}

void emitFetch(Lowering& l, const Fetch& fetch, Opcode opcode, Mods mods, const Vec& coordinates, const Vec& more) {
  mods.add(ifPresent(fetch.offsets, Mod::AOFFI)).add(ifPresent(fetch.depth, Mod::DC)).add(fetch.geometry.mod);
  const Vec near = l.newValues(2);
  const Vec far = l.newValues(2);
  const Vec missing = reportsResidency(l) ? Vec(l.newPredicate()) : Vec();
  emitWithHandle(l, opcode, mods, {far, near, missing}, coordinates, more, kAllChannels, fetch.handle, fetch.sampler);
  const auto pack = [&](const Vec& two) { return packHalves(l, two.high(), two.low()); };
  writeTexels(l, yieldsHalves(l) ? Vec{pack(near), pack(far)} : joined({near, far}), inverted(missing.low()));
}

/// The function takes whole handles and vectors of four. It returns the residency, then the channels.
void fetchThroughDriver(Lowering& l, const Fetch& fetch, std::string_view service) {
  const auto padded = [](Vec vector) {
    while (vector.size() % 4 != 0) vector.push(kZero);
    return vector;
  };
  const std::span<const ptx::Operand> place = l.elements(1);
  const Vec results =
      l.callService(service,
                    {l.read(place[0], Type::B64), place.size() == 3 ? l.read(place[1], Type::B64) : Vec(),
                     padded(joined({fetch.layer, fetch.axes})), padded(fetch.gradientX), padded(fetch.gradientY),
                     padded(fetch.offsets), fetch.depth},
                    yieldsHalves(l) ? 3 : 5);
  writeTexels(l, Vec(std::span(results.begin() + 1, results.end())),
              l.compare(Mod::NE, Sign::Unsigned, results[0], kZero));
}

/// Brings the layer and the direction into the ranges that the machine takes.
void normalize(Lowering& l, Fetch& fetch) {
  if (fetch.geometry.layered) fetch.layer = l.minimum(Sign::Unsigned, fetch.layer.low(), imm(kLastLayer));
  if (fetch.geometry.isCube() && fetch.gradientX.size() == 0) projectOnCube(l, fetch.axes);
}

void fetchByGradients(Lowering& l, const Fetch& fetch, const Vec& offsets) {
  Vec gradients;
  for (size_t axis = 0; axis < fetch.axes.size(); ++axis) {
    gradients.push(fetch.gradientX[axis]);
    gradients.push(fetch.gradientY[axis]);
  }
  if (fetch.axes.size() == 3 || fetch.depth.size() != 0) {
    return emitFetch(l, fetch, Opcode::TXD, {Mod::NDV}, joined({fetch.layer, fetch.axes}),
                     joined({gradients, offsets, fetch.depth}));
  }
  Vec last = fetch.layer;
  if (offsets.size() != 0) last = insertField(l, last.size() != 0 ? last.low() : kZero, offsets.low(), 16, 0xfff);
  emitFetch(l, fetch, Opcode::TXD, {}, joined({fetch.axes, last}), gradients);
}

}  // namespace

Vec joined(ori::Builder::Operands parts) {
  Vec whole;
  for (const Vec& part : parts) {
    for (const Operand slot : part) whole.push(slot);
  }
  return whole;
}

Operand readHandle(Lowering& l, const ptx::Operand& handle) {
  return isName(l, handle) ? l.loadHandleSlot(handle) : l.read(handle, Type::B64).low();
}

TexelPlace readTexelPlace(Lowering& l, size_t operand) {
  const std::span<const ptx::Operand> parts = l.elements(operand);
  const Geometry& geometry = geometryOf(l);
  TexelPlace place;
  place.handle = readHandle(l, parts.front());
  if (parts.size() == 3 && l.supports(Feature::PackedHandles)) {
    const Operand sampler = readHandle(l, parts[1]);
    place.handle = l.logic((kLutA & kLutB) | (~kLutB & kLutC), place.handle, imm(cubin::kPackedTextureMask),
                           isName(l, parts[1]) ? sampler : l.shiftLeft(sampler, imm(cubin::kPackedSamplerShift)));
  } else if (parts.size() == 3) {
    place.sampler = readHandle(l, parts[1]);
  }
  const Vec all = readLeading(l, parts.back(), geometry.axes + geometry.layered + geometry.multisample);
  size_t next = 0;
  if (geometry.multisample) place.sample = all[next++];
  if (geometry.layered) place.layer = all[next++];
  while (next < all.size()) place.axes.push(all[next++]);
  return place;
}

void emitWithHandle(Lowering& l, Opcode opcode, Mods mods, ori::Builder::Operands defs, const Vec& coordinates,
                    const Vec& more, uint32_t channels, Operand handle, Operand sampler) {
  l.emit(opcode, mods, defs, {coordinates, more, imm(channels), handle, sampler}).form = ori::Form::PerValue;
  l.fn().resources.stagesUniforms = true;
}

void lowerTex(Lowering& l) {
  Fetch fetch = readFetch(l);
  const bool hasGradients = l.has(ptx::Mod::Grad);
  if (const std::string service = l.gradientService(); !service.empty()) return fetchThroughDriver(l, fetch, service);
  normalize(l, fetch);
  const Vec offsets = packOffsets(l, fetch.offsets, 4, 0xf);
  const bool independent = l.module().independentTextures;
  const bool hasLevel = fetch.level.size() != 0;
  const bool atLevelZero = hasLevel && fetch.level.low().is(0);
  const Vec level = atLevelZero ? Vec() : fetch.level;

  if (l.type(1) == Type::S32 && !hasGradients) {
    // A sampler's address modes apply only to a fetch by floating-point coordinates.
    if (!independent || hasLevel || fetch.geometry.multisample || fetch.geometry.mod == Mod::N1D) {
      const Mods mods = {level.size() != 0 ? Mod::LL : Mod::LZ, ifPresent(fetch.level, Mod::CL),
                         ifPresent(fetch.sample, Mod::MS)};
      return emitFetch(l, fetch, Opcode::TLD, mods, joined({fetch.layer, fetch.axes}),
                       joined({level, offsets, fetch.sample}));
    }
    for (size_t axis = 0; axis < fetch.axes.size(); ++axis) {
      fetch.axes[axis] = l.op(Opcode::I2FP, {Mod::F32, Mod::S32}, {fetch.axes[axis]});
    }
  }
  // In the unified mode, ptxas samples a line of texels as a plane with one row.
  const bool comparesOnSlope = hasGradients && fetch.depth.size() != 0;
  if (fetch.geometry.mod == Mod::N1D && !independent && l.type(1) == Type::F32 && !comparesOnSlope) {
    fetch.geometry.mod = Mod::N2D;
    for (Vec* operand : {&fetch.axes, &fetch.gradientX, &fetch.gradientY}) operand->push(kZero);
  }
  if (hasGradients) return fetchByGradients(l, fetch, offsets);
  if (!hasLevel && l.supports(target::Feature::ImpliedBaseLevel))
    return emitFetch(l, fetch, Opcode::TEX, {l.type(1) == Type::S32 ? Mod::LZ : Mod::None},
                     joined({fetch.layer, fetch.axes}), joined({offsets, fetch.depth}));
  emitFetch(l, fetch, Opcode::TEX, {atLevelZero ? Mod::LZ : Mod::LL}, joined({fetch.layer, fetch.axes}),
            joined({hasLevel ? level : Vec(imm(kBaseLevel)), offsets, fetch.depth}));
}

void lowerGather(Lowering& l) {
  Fetch fetch = readFetch(l);
  normalize(l, fetch);
  const Mod component = l.has(ptx::Mod::R)   ? Mod::R
                        : l.has(ptx::Mod::G) ? Mod::G
                        : l.has(ptx::Mod::B) ? Mod::B
                                             : Mod::A;
  emitFetch(l, fetch, Opcode::TLD4, {component}, joined({fetch.layer, fetch.axes}),
            joined({packOffsets(l, fetch.offsets, 8, 0x3f), fetch.depth}));
}

}  // namespace ptxng::lower
