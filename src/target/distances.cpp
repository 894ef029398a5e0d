// The distances, twice: a model of the chip, written from the measurements, and the measurements themselves.
#include "target/distances.h"

#include <algorithm>
#include <initializer_list>

namespace ptxng::target {
namespace {

using enum Hazard;
using enum Port;
using enum RegisterFile;
using Ports = std::initializer_list<Port>;
using Row = std::array<uint8_t, Distances::kPorts>;

struct Columns {
  Ports seconds;
  uint8_t cycles;
};

/// One hazard in one register file. A later statement overrides an earlier one.
struct Matrix {
  Distances& table;
  Hazard hazard;
  RegisterFile file;

  constexpr Row& row(Port first) const { return table.cycles[Distances::row(hazard, file, first)]; }
  constexpr const Matrix& all(uint8_t cycles) const {
    for (size_t port = 0; port < Distances::kPorts; ++port) row(static_cast<Port>(port)).fill(cycles);
    return *this;
  }
  constexpr const Matrix& after(Ports firsts, uint8_t otherwise, std::initializer_list<Columns> columns = {}) const {
    for (const Port first : firsts) row(first).fill(otherwise);
    return but(firsts, columns);
  }
  constexpr const Matrix& but(Ports firsts, std::initializer_list<Columns> columns) const {
    for (const Port first : firsts) {
      for (const Columns& group : columns) {
        for (const Port second : group.seconds) row(first)[static_cast<size_t>(second)] = group.cycles;
      }
    }
    return *this;
  }
};

/// The largest entry of each row is its writer's worst case.
constexpr void addReadsAfterWrites(Distances& table) {
  const Ports early = {Slow, Constant, Branch};
  const Ports arithmetic = {Alu, Cs2r, Fma, Wide, WideLow, Half, HalfMinMax, ToUniform};
  const Ports vector = {Alu, Fma, Wide, Half, HalfMinMax, Double};
  Matrix{table, ReadAfterWrite, Gpr}
      .all(28)
      .after({Alu, Vote, Fma, WideHigh, Half, HalfMinMax}, 7,
             {{early, 4}, {arithmetic, 5}, {{Memory}, 5}, {{Double}, 6}, {{WideHigh}, 3}})
      .but({Alu, Vote}, {{{Alu, Cs2r, ToUniform}, 4}})
      .but({Fma}, {{{Fma, Wide, WideLow}, 4}, {{WideHigh}, 2}})
      .but({WideHigh}, {{{Fma, WideLow, WideHigh}, 4}, {{Wide}, 6}})
      .but({Half}, {{{Half}, 4}})
      .but({HalfMinMax}, {{{HalfMinMax}, 4}})
      .after({WideLow}, 7, {{early, 4}, {arithmetic, 3}, {{Fma, Wide, WideLow, WideHigh, Double}, 4}, {{Memory}, 5}})
      .after({Cs2r}, 9, {{early, 5}, {arithmetic, 7}, {{Alu, ToUniform}, 6}, {{WideHigh, Memory}, 5}, {{Double}, 7}})
      .after({Double}, 11, {{early, 6}, {arithmetic, 10}, {{Memory}, 7}, {{Double, WideHigh}, 8}})
      .after({MmaTiny}, 19,
             {{early, 11},
              {arithmetic, 13},
              {{Memory, WideHigh}, 11},
              {{MmaTiny, MmaShort, MmaLong, MmaFactor, Double}, 13}})
      .after({MmaShort}, 19,
             {{early, 14}, {arithmetic, 16}, {{Memory, WideHigh}, 14}, {{MmaTiny, MmaShort, MmaLong, MmaFactor}, 16}})
      .but({MmaShort}, {{{Memory}, 15}, {{Double}, 18}})
      .after({MmaLong}, 27,
             {{early, 22}, {arithmetic, 24}, {{Memory, WideHigh}, 22}, {{MmaTiny, MmaShort, MmaLong, MmaFactor}, 24}})
      .but({MmaLong}, {{{Memory}, 23}, {{Double}, 26}})
      .after({Compare, Packed, Long}, 8,
             {{early, 4},
              {arithmetic, 5},
              {{Memory, Compare, Packed, Long}, 4},
              {{Double, MmaShort, MmaLong, MmaFactor}, 6}})
      .after({Wgmma}, 4);
  Matrix{table, ReadAfterWrite, Pred}
      .all(16)
      .after({Compare, Long}, 14, {{{Alu, Compare, Long, Fma, Wide, Half, HalfMinMax}, 5}})
      .after({Alu, Vote, Cs2r, Fma, Wide, Half, HalfMinMax}, 13, {{{Alu, Fma, Wide, Half, HalfMinMax}, 5}})
      .but({Alu, Vote}, {{{Alu}, 4}})
      .but({Fma, Wide}, {{{Fma, Wide}, 4}})
      .after({Double}, 14, {{vector, 6}})
      .after({ToUniform}, 13, {{{Alu}, 8}});
  Matrix{table, ReadAfterWrite, UGpr}
      .all(16)
      .after({Uniform}, 12, {{{Uniform}, 4}, {vector, 6}, {{UniformMove}, 7}, {{Memory, Slow, Wgmma, Branch}, 9}})
      .after({UniformMove, UniformVote, Vote}, 2, {{{Branch}, 3}, {{Constant}, 5}, {{Unmeasured}, 7}})
      .after({ToUniform}, 13, {{{Unmeasured}, 16}});
  Matrix{table, ReadAfterWrite, UPred}
      .all(13)
      .after({Uniform}, 11, {{{Uniform}, 4}, {{Alu}, 6}, {{Branch, Wgmma}, 9}})
      .after({UniformVote}, 2, {{{Guard}, 5}, {{Unmeasured}, 7}});
}

/// Two writes need only land in order, which most do at any distance.
constexpr void addWritesAfterWrites(Distances& table, Hazard hazard) {
  const Ports late = {Slow, Memory, Constant};
  const Matrix registers = {table, hazard, Gpr};
  registers.all(1)
      .but({Alu, Vote, Fma, WideLow, WideHigh, Half, HalfMinMax, Cs2r}, {{late, 6}})
      .but({Alu}, {{{Alu}, 2}})
      .after({Double}, 4, {{{Double}, 2}, {{Alu, Fma}, 6}, {late, 10}})
      .after({MmaTiny}, 8)
      .after({MmaShort}, 11)
      .after({MmaLong}, 19);
  if (hazard == WriteAfterGuardedWrite) registers.but({Double}, {{{Double, Alu, Fma}, 8}});
  Matrix{table, hazard, Pred}.all(1).but({Alu}, {{{Alu}, 2}});
  Matrix{table, hazard, UPred}.all(1);
  Matrix{table, hazard, UGpr}
      .all(1)
      .but({Uniform}, {{{UniformMove}, 7}})
      .but({ToUniform}, {{{Uniform, UniformMove}, 7}});
}

constexpr void addWritesAfterReads(Distances& table) {
  Matrix{table, WriteAfterRead, Gpr}
      .all(1)
      .but({Alu, Vote, Fma, Wide, WideLow, WideHigh, Half}, {{{Slow, Memory, Constant}, 2}})
      .but({Alu}, {{{Alu, Vote, Cs2r}, 2}})
      .but({Double}, {{{Double}, 2}})
      .but({Wide, WideLow, WideHigh}, {{{Fma, WideLow, WideHigh}, 4}})
      .but({MmaLong}, {{{Alu, Fma, WideLow, WideHigh}, 7}});
  Matrix{table, WriteAfterRead, Pred}.all(1);
  Matrix{table, WriteAfterRead, UPred}.all(1);
  Matrix{table, WriteAfterRead, UGpr}.all(1).but({Uniform}, {{{Uniform}, 2}, {{UniformMove, UniformVote}, 3}});
}

constexpr size_t kRowsPerHazard = Distances::kFiles * Distances::kPorts;
constexpr bool followsRead(size_t row) { return row / kRowsPerHazard == static_cast<size_t>(WriteAfterRead); }

constexpr Distances withHorizons(Distances table) {
  for (size_t row = 0; row < Distances::kRows; ++row) {
    uint8_t& horizon = table.horizons[followsRead(row) ? row : row % kRowsPerHazard];
    horizon = std::max(horizon, std::ranges::max(table.cycles[row]));
  }
  return table;
}

constexpr Distances kHopperModel = [] {
  Distances table;
  addReadsAfterWrites(table);
  addWritesAfterWrites(table, WriteAfterWrite);
  addWritesAfterWrites(table, WriteAfterGuardedWrite);
  addWritesAfterReads(table);
  return withHorizons(table);
}();

constexpr Distances kWorstCases = [] {
  Distances table;
  for (size_t row = 0; row < Distances::kRows; ++row) {
    table.cycles[row].fill(followsRead(row) ? kLongestAfterRead : kHopperModel.horizons[row % kRowsPerHazard]);
  }
  return withHorizons(table);
}();

/// Starts from the worst case, and shortens a distance only as far as ptxas did.
struct Measurements {
  struct Seen {
    Port second;
    uint8_t cycles;
  };

  /// Where a chip is slower than sm_90: the worst case after these writers, and what some readers need.
  constexpr Measurements& slower(RegisterFile file, Ports firsts, uint8_t worst,
                                 std::initializer_list<Columns> columns = {}) {
    Matrix{tables.required, ReadAfterWrite, file}.but(firsts, columns);
    for (const Hazard hazard : {ReadAfterWrite, WriteAfterWrite, WriteAfterGuardedWrite})
      Matrix{tables.kept, hazard, file}.after(firsts, worst);
    for (const Port first : firsts) tables.kept.horizons[Distances::row(ReadAfterWrite, file, first)] = worst;
    return *this;
  }
  constexpr Measurements& readingLonger(Ports firsts, uint8_t worst) {
    Matrix{tables.kept, WriteAfterRead, Gpr}.after(firsts, worst);
    for (const Port first : firsts) tables.kept.horizons[Distances::row(WriteAfterRead, Gpr, first)] = worst;
    return *this;
  }
  /// For readers of which only some kinds were seen to come closer.
  constexpr void keepAtLeast(RegisterFile file, Ports firsts, Ports seconds, uint8_t cycles) {
    for (const Port first : firsts) {
      Row& row = Matrix{tables.kept, ReadAfterWrite, file}.row(first);
      for (const Port second : seconds)
        row[static_cast<size_t>(second)] = std::max(row[static_cast<size_t>(second)], cycles);
    }
  }
  /// What ptxas leaves only with a wait between the two, or in code that is not measured. We keep the measured
  /// distance.
  constexpr Measurements& allowing(Hazard hazard, RegisterFile file, Port first,
                                   std::initializer_list<Columns> columns) {
    Matrix{tables.required, hazard, file}.but({first}, columns);
    return *this;
  }
  constexpr void operator()(Hazard hazard, RegisterFile file, Port first, std::initializer_list<Seen> shortest) {
    const size_t row = Distances::row(hazard, file, first);
    for (const Seen& entry : shortest) {
      uint8_t& kept = tables.kept.cycles[row][static_cast<size_t>(entry.second)];
      uint8_t& required = tables.required.cycles[row][static_cast<size_t>(entry.second)];
      kept = std::min(kept, entry.cycles);
      required = std::min(required, entry.cycles);
    }
  }

  DistanceTables tables = {kWorstCases, kHopperModel};
};

constexpr Measurements ampere() {
  return Measurements()
      .allowing(ReadAfterWrite, Gpr, Cs2r, {{{Double}, 6}, {{MmaLong}, 7}})
      .allowing(WriteAfterRead, Gpr, WideLow, {{{Fma}, 1}})
      .allowing(WriteAfterRead, Gpr, Wide, {{{Fma}, 1}});
}

constexpr Measurements blackwell() {
  return Measurements()
      .slower(Gpr, {MmaShort}, 27)
      .allowing(ReadAfterWrite, Gpr, Cs2r, {{{MmaLong}, 7}})
      .allowing(ReadAfterWrite, UPred, UniformVote, {{{Uniform}, 1}});
}

}  // namespace

constexpr DistanceTables kSm75Distances = [] {
  Measurements seen;
  const Ports halves = {Half, HalfMinMax};
  seen.slower(Gpr, {Alu, Vote, Fma, WideLow, WideHigh}, 8, {{halves, 6}, {{Slow, Constant, Branch}, 6}, {{Memory}, 8}})
      .slower(Gpr, halves, 8, {{{Alu, Fma, Wide, Double, Slow, Memory, Constant, Branch}, 8}, {halves, 6}})
      .slower(Gpr, {Double}, 11, {{{Slow, Memory, Branch}, 9}})
      .slower(Pred, halves, 14, {{{Alu}, 8}, {{Guard}, 14}})
      .slower(Pred, {Double}, 15, {{{Alu}, 9}, {{Double}, 8}, {{Vote, Branch, Guard}, 15}})
      .allowing(WriteAfterRead, Gpr, Alu, {{{Alu}, 1}})
      .allowing(ReadAfterWrite, Pred, Cs2r, {{{Vote}, 12}});  // After R2P.
#include "target/distances/sm75.def"
  seen.keepAtLeast(Gpr, {Alu, Vote, Fma, WideLow, WideHigh}, {MmaFactor}, 8);  // For IMMA.
  return seen.tables;
}();

constexpr DistanceTables kSm80Distances = [] {
  Measurements seen = ampere().allowing(WriteAfterRead, Gpr, WideHigh, {{{Fma}, 1}});  // On sm_87.
#include "target/distances/sm80.def"
  return seen.tables;
}();

constexpr DistanceTables kSm86Distances = [] {
  Measurements seen = ampere();
#include "target/distances/sm86.def"
  return seen.tables;
}();

constexpr DistanceTables kSm89Distances = [] {
  Measurements seen = ampere();
#include "target/distances/sm86.def"  // Its code runs here too.
#include "target/distances/sm89.def"
  return seen.tables;
}();

constexpr DistanceTables kSm90Distances = [] {
  Measurements seen;
#include "target/distances/sm90.def"
  return seen.tables;
}();

constexpr DistanceTables kSm100Distances = [] {
  Measurements seen = blackwell();
#include "target/distances/sm100.def"
  return seen.tables;
}();

constexpr DistanceTables kSm103Distances = [] {
  Measurements seen = blackwell();
#include "target/distances/sm103.def"
  seen.keepAtLeast(Pred, {HalfMinMax}, {Alu}, 5);  // For SEL.
  return seen.tables;
}();

constexpr DistanceTables kSm110Distances = [] {
  Measurements seen = blackwell();
#include "target/distances/sm110.def"
  return seen.tables;
}();

constexpr DistanceTables kSm120Distances = [] {
  Measurements seen;
  seen.slower(Gpr, {Compare}, 8)
      .slower(Pred, {Compare}, 14)
      .slower(Pred, {HalfMinMax}, 14, {{{Alu}, 4}})
      .slower(Gpr, {Long}, 9);
  seen.allowing(ReadAfterWrite, Gpr, Long, {{{Half}, 6}}).allowing(WriteAfterRead, Gpr, Wide, {{{Compare}, 1}});
  seen.allowing(ReadAfterWrite, UPred, UniformVote, {{{Alu}, 1}}).allowing(WriteAfterRead, Gpr, Alu, {{{Vote}, 1}});
  seen.slower(Gpr, {MmaShort, MmaLong}, 30).readingLonger({MmaShort, MmaLong, MmaFactor}, 9);
#include "target/distances/sm120.def"
  for (const RegisterFile file : {Gpr, Pred}) seen.keepAtLeast(file, {Long}, {Alu, Compare, Long}, 6);
  return seen.tables;
}();

}  // namespace ptxng::target
