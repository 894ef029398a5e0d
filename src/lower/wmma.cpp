// wmma. PTX leaves its fragments' layout open; ours is that of ptxas, on which programs have come to rely.
//
// A fragment is a row of `mma` fragments, whatever the layout in memory. m8n32k16 is computed as its transpose.
#include "lower/matrix.h"
#include "lower/packing.h"

namespace ptxng::lower {
namespace {

using ptx::Type;

constexpr uint32_t kTileLineCount = 8;

/// Where products of integers have only eight rows, they need no transposing.
bool isTransposed(const Lowering& l) {
  const ptx::Spelling& shape = *l.instr().spelling;
  return shape.m < shape.n && (isFloat(l.type()) || l.supports(Feature::LargeProducts));
}

/// Where a tile starts in its matrix, in elements: at which line, and how far along it.
struct TileOrigin {
  uint32_t line;
  uint32_t along;
};

/// The tiles of the fragment that an instruction loads or stores.
struct FragmentLayout {
  explicit FragmentLayout(const Lowering& l) : bits(bitsOf(l.type())) {
    using enum ptx::Mod;
    const ptx::Spelling& shape = *l.instr().spelling;
    const bool isSum = !l.has(A) && !l.has(B);
    const bool linesAreRows = isSum ? !isTransposed(l) : l.has(A);
    lines = linesAreRows ? shape.m : shape.n;
    length = isSum ? shape.m * shape.n / lines : shape.k;
    perLane = isSum ? 2 : std::max(32 / bits, 1U);
    contiguous = l.has(Row) == linesAreRows;
    const bool isSecondFactor = !isSum && l.has(A) == isTransposed(l);
    const uint32_t blockLines = isSecondFactor ? kTileLineCount : std::min(lines, 16U);
    for (uint32_t block = 0; block < lines; block += blockLines) {
      for (uint32_t along = 0; along < length; along += 4 * perLane) {
        for (uint32_t line = block; line < block + blockLines; line += kTileLineCount) tiles.push_back({line, along});
      }
    }
  }

  uint32_t bits;
  uint32_t lines;
  uint32_t length;
  uint32_t perLane;  ///< Elements of one tile.
  bool contiguous;   ///< Whether a line's elements are adjacent in memory.
  llvm::SmallVector<TileOrigin, 8> tiles;
};

/// Addresses in a matrix in memory, which is a series of runs, `stride` elements apart.
class StridedMatrix {
 public:
  StridedMatrix(Lowering& l, const FragmentLayout& layout, size_t number)
      : l_(l), start_(l.address(l.operand(number), l.instr().space())), bits_(layout.bits) {
    const bool hasStride = l.operandCount() == 3;
    stride_ = hasStride ? l.read32(2) : imm(layout.contiguous ? layout.length : layout.lines);
    if (bits_ >= 8) return;
    const auto shift = static_cast<uint32_t>(std::countr_zero(8 / bits_));
    stride_ = stride_.isImm() ? imm(stride_.bits >> shift) : l.shiftRight(Sign::Unsigned, stride_, imm(shift));
  }

  bool isShared() const { return start_.space == ptx::Space::Shared; }

  /// Moves this lane's start on by `runs` runs and `bytes` bytes.
  void advance(Operand runs, Operand bytes) {
    if (hasShortStride()) {
      const Operand offset = l_.multiply(runs, imm(stride_.bits * unit()), bytes);
      start_.base = isShared() ? Vec(l_.add(start_.base.low(), offset)) : l_.add64(start_.base, {offset, kZero});
    } else if (const Operand scaled = l_.multiply(runs, imm(unit())); isShared()) {
      start_.base = l_.add(start_.base.low(), l_.multiply(scaled, stride_, bytes));
    } else {
      start_.base = l_.add64(start_.base, l_.multiplyWide(Sign::Unsigned, scaled, stride_, {bytes, kZero}));
    }
  }

  Address at(uint32_t run, uint32_t element) const {
    Address address = start_;
    address.offset += static_cast<int32_t>(element * bits_ / 8);
    if (hasShortStride()) {
      address.offset += static_cast<int32_t>(run * stride_.bits * unit());
    } else if (run != 0) {
      address.base = isShared() ? Vec(l_.multiply(stride_, imm(run * unit()), start_.base.low()))
                                : l_.multiplyWide(Sign::Unsigned, stride_, imm(run * unit()), start_.base);
    }
    if (address.offset < kOffsetLimit) return address;
    const auto offset = static_cast<uint32_t>(std::exchange(address.offset, 0));
    address.base = isShared() ? Vec(l_.add(address.base.low(), imm(offset))) : l_.add64(address.base, imm64(offset));
    return address;
  }

 private:
  static constexpr int32_t kOffsetLimit = 1 << 23;

  uint32_t unit() const { return std::max(bits_ / 8, 1U); }
  /// Whether the distance to any run is a constant that fits an instruction.
  bool hasShortStride() const { return stride_.isImm() && stride_.bits < kOffsetLimit / 32 / unit(); }

  Lowering& l_;
  Address start_;
  uint32_t bits_;
  Operand stride_;
};

/// `count` bits of the lane's number from bit `first`, times `scale`.
Operand laneField(Lowering& l, uint32_t first, uint32_t count, uint32_t scale = 1) {
  Operand field = l.readSpecial("SR_LANEID");
  if (first != 0) field = l.shiftRight(Sign::Unsigned, field, imm(first));
  if (first + count < 5) field = l.bitAnd(field, imm((1U << count) - 1));
  return scale == 1 ? field : l.multiply(field, imm(scale));
}

Fragment loadSharedTiles(Lowering& l, const FragmentLayout& layout, StridedMatrix& matrix) {
  const auto inMemory = [&](size_t tile) {
    const TileOrigin origin = layout.tiles[tile];
    return layout.contiguous ? origin : TileOrigin{origin.along, origin.line};
  };
  // Bits 3 and 4 of a lane's number choose its tile, and each is a step in one direction.
  const size_t count = std::min<size_t>(layout.tiles.size(), 4);
  Operand runs = laneField(l, 0, 3);
  Operand bytes = kZero;
  for (uint32_t bit = 0; (size_t{1} << bit) < count; ++bit) {
    const TileOrigin step = inMemory(size_t{1} << bit);
    Operand& sum = step.line != 0 ? runs : bytes;
    sum = l.multiply(laneField(l, 3 + bit, 1), imm(step.line != 0 ? step.line : step.along * layout.bits / 8), sum);
  }
  matrix.advance(runs, bytes);
  Fragment fragment;
  for (size_t first = 0; first < layout.tiles.size(); first += count) {
    const Vec tiles = loadTiles(l, matrix.at(inMemory(first).line, inMemory(first).along), count, !layout.contiguous);
    fragment.append(tiles.begin(), tiles.end());
  }
  return fragment;
}

/// Calls `access` with the address and size of each of a lane's pieces, in the fragment's order. Tiles of halves that
/// lie across the runs come transposed; other such tiles come an element at a time.
template <typename Access>
void forEachPiece(Lowering& l, const FragmentLayout& layout, StridedMatrix& matrix, Access access) {
  const bool wholeTiles = layout.contiguous || layout.bits == 16;
  const uint32_t bytes = (wholeTiles ? layout.perLane : 1) * layout.bits / 8;
  const Operand runs = wholeTiles ? laneField(l, 2, 3) : laneField(l, 0, 2, layout.perLane);
  matrix.advance(runs, wholeTiles ? laneField(l, 0, 2, bytes) : laneField(l, 2, 3, bytes));
  for (const TileOrigin tile : layout.tiles) {
    for (uint32_t element = 0; element < (wholeTiles ? 1 : layout.perLane); ++element) {
      access(layout.contiguous ? matrix.at(tile.line, tile.along) : matrix.at(tile.along + element, tile.line), bytes);
      l.last().flags.aligned = true;
    }
  }
}

void transposeIfAcross(Lowering& l, const FragmentLayout& layout, Fragment& fragment) {
  if (layout.contiguous || layout.bits != 16) return;
  for (Operand& tile : fragment) tile = transposeTile(l, tile);
}

Fragment packBytes(Lowering& l, const Fragment& bytes) {
  Fragment words;
  for (size_t first = 0; first < bytes.size(); first += 4) {
    const Operand low = l.permute(bytes[first], bytes[first + 1], insertingSelection(1, 1));
    const Operand high = l.permute(bytes[first + 2], bytes[first + 3], insertingSelection(1, 1));
    words.push_back(l.permute(low, high, insertingSelection(2, 2)));
  }
  return words;
}

}  // namespace

void lowerWmmaLoad(Lowering& l) {
  const FragmentLayout layout(l);
  StridedMatrix matrix(l, layout, 1);
  const bool narrowFactor = !l.has(ptx::Mod::C) && layout.bits <= 16;
  if (matrix.isShared() && narrowFactor && (layout.contiguous || layout.bits == 16)) {
    return writeFragment(l, loadSharedTiles(l, layout, matrix), l.type());
  }
  Fragment fragment;
  forEachPiece(l, layout, matrix, [&](const Address& address, uint32_t bytes) {
    const Vec piece = l.load(address, bytes, Sign::Unsigned, cacheModifiers(l, address, l.fn().options.loadCache));
    fragment.append(piece.begin(), piece.end());
  });
  transposeIfAcross(l, layout, fragment);
  writeFragment(l, !layout.contiguous && layout.bits == 8 ? packBytes(l, fragment) : fragment, l.type());
}

void lowerWmmaStore(Lowering& l) {
  const FragmentLayout layout(l);
  StridedMatrix matrix(l, layout, 0);
  Fragment fragment = readFragment(l, 1, l.type());
  transposeIfAcross(l, layout, fragment);
  size_t first = 0;
  forEachPiece(l, layout, matrix, [&](const Address& address, uint32_t bytes) {
    l.store(address, bytes, sliceOf(fragment, first, bytes / 4), cacheModifiers(l, address, l.fn().options.storeCache));
    first += bytes / 4;
  });
}

void lowerWmmaMma(Lowering& l) {
  const ptx::Spelling& shape = *l.instr().spelling;
  const bool ofHalves = shape.typeCount == 2;
  const Type factorType = ofHalves ? Type::F16 : l.type(1);
  const Type addendType = l.type(shape.typeCount - 1);
  const Type sumType = addendType == l.type() ? addendType : Type::F32;
  const Fragment a = readFragment(l, isTransposed(l) ? 2 : 1, factorType);
  const Fragment b = readFragment(l, isTransposed(l) ? 1 : 2, factorType);
  Fragment c = readFragment(l, 3, addendType);
  if (addendType != sumType) c = halvesToFloats(l, c);

  // Products of tf32 go four columns at a time, as in ptxas, which decides where they are rounded.
  const size_t steps = factorType == Type::Tf32 ? 2 : 1;
  const bool flat = shape.m == kTileLineCount && !isTransposed(l);
  const size_t blocks = flat ? shape.n / kTileLineCount : 2;
  const size_t bSlots = size_t{shape.k} * bitsOf(factorType) / 128 / steps;
  const size_t aSlots = flat ? bSlots : 2 * bSlots;
  const size_t cSlots = c.size() / blocks;
  const bool sharesA = flat || shape.m == shape.n;
  for (size_t step = 0; step < steps; ++step) {
    for (size_t block = 0; block < blocks; ++block) {
      const Vec sum = multiplyMatrices(
          l, {factorType, factorType, sumType, sliceOf(a, ((sharesA ? 0 : block * steps) + step) * aSlots, aSlots),
              sliceOf(b, ((sharesA ? block * steps : 0) + step) * bSlots, bSlots), sliceOf(c, block * cSlots, cSlots)});
      std::ranges::copy(sum, &c[block * cSlots]);
    }
  }
  writeFragment(l, l.type() == sumType ? c : floatsToHalves(l, c), l.type());
}

}  // namespace ptxng::lower
