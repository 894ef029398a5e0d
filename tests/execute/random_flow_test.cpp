// Random flow graphs with votes anywhere in them. A lane's n-th vote meets the n-th of the others, wherever that is.
#include <fmt/core.h>

#include <bit>
#include <catch2/catch.hpp>
#include <random>

#include "execute/lanes.h"

namespace ptxng::test {
namespace {

enum class Choice : uint8_t { Never, ByLane, ByWarp, ByVote, ByFuel, Table };

struct FlowNode {
  uint32_t rounds;
  bool votes;
  Choice choice;
  uint32_t bit;
  std::array<uint32_t, 2> targets;  ///< Past the last node come the end, then an exit without a result.
};

/// `y` differs between lanes, `b` is the last vote, `a` counts down the backward jumps, and `c` is scratch.
struct RandomFlow {
  static constexpr uint32_t kFuel = 6;
  std::vector<FlowNode> nodes;
  bool tiled;

  explicit RandomFlow(uint32_t seed) : tiled(seed % 4 == 3) {
    std::mt19937 random(seed);
    const auto below = [&](uint32_t limit) { return static_cast<uint32_t>(random() % limit); };
    const uint32_t count = 4 + below(12);
    const uint32_t voteRarity = 2 + below(10);
    for (uint32_t index = 0; index < count; ++index) {
      const auto target = [&] { return below(4) == 0 ? below(count + 2) : std::min(index + 1 + below(4), count); };
      nodes.push_back(
          {below(3) * below(5), below(voteRarity) == 0, static_cast<Choice>(below(6)), below(8), {target(), target()}});
    }
    nodes.back().votes = true;
  }

  std::string body() const {
    std::string code = fmt::format("mov.u32 y, x; mov.u32 b, 0; mov.u32 a, {}; {}\n", kFuel,
                                   tiled ? "and.b32 m, lane, 16; shl.b32 m, 0xffff, m;" : "mov.u32 m, -1;");
    for (uint32_t index = 0; index < nodes.size(); ++index) {
      const FlowNode& node = nodes[index];
      code += fmt::format("N{}:", index);
      for (uint32_t round = 0; round < node.rounds; ++round)
        code += fmt::format("mad.lo.u32 y, y, 5, {}; shf.l.wrap.b32 y, y, y, 7;", index);
      if (node.votes) code += "setp.lt.s32 q, y, 0; vote.sync.ballot.b32 b, q, m; add.u32 y, y, b;";
      if (node.choice == Choice::Never) continue;
      const std::string_view source = std::array{"", "y", "c", "b", "a", "y"}[static_cast<size_t>(node.choice)];
      code += fmt::format("shr.u32 c, t, 5; bfe.u32 c, {}, {}, 1;", source, bitOf(node));
      if (spendsFuel(index)) code += fmt::format("setp.eq.u32 p, a, 0; @p bra N{}; sub.u32 a, a, 1;", index + 1);
      code += node.choice == Choice::Table ? fmt::format("T{0}: .branchtargets N{1}, N{2}; brx.idx c, T{0};\n", index,
                                                         node.targets[1], node.targets[0])
                                           : fmt::format("setp.ne.u32 p, c, 0; @p bra N{};\n", node.targets[0]);
    }
    return code + fmt::format("N{}: bra DONE; N{}: exit;", nodes.size(), nodes.size() + 1);
  }

  static uint32_t bitOf(const FlowNode& node) {
    return node.choice == Choice::ByWarp || node.choice == Choice::ByFuel ? 0 : node.bit;
  }
  bool spendsFuel(uint32_t index) const {
    const FlowNode& node = nodes[index];
    return node.targets[0] <= index || (node.choice == Choice::Table && node.targets[1] <= index);
  }

  struct Lane {
    uint32_t y = 0;
    uint32_t ballot = 0;
    uint32_t fuel = kFuel;
    uint32_t at = 0;
    bool voting = false;
  };

  void branch(Lane& lane, uint32_t warp) const {
    const uint32_t index = lane.at++;
    const FlowNode& node = nodes[index];
    const uint32_t source =
        std::array{0U, lane.y, warp, lane.ballot, lane.fuel, lane.y}[static_cast<size_t>(node.choice)];
    if (node.choice == Choice::Never || (spendsFuel(index) && lane.fuel == 0)) return;
    if (spendsFuel(index)) --lane.fuel;
    const bool taken = (source >> bitOf(node) & 1) != 0;
    if (taken || node.choice == Choice::Table) lane.at = node.targets[taken ? 0 : 1];
  }

  void runToVote(Lane& lane, uint32_t warp) const {
    if (std::exchange(lane.voting, false)) branch(lane, warp);
    for (; lane.at < nodes.size(); branch(lane, warp)) {
      for (uint32_t round = 0; round < nodes[lane.at].rounds; ++round) lane.y = std::rotl(lane.y * 5 + lane.at, 7);
      lane.voting = nodes[lane.at].votes;
      if (lane.voting) return;
    }
  }

  uint32_t resultOf(const Thread& thread) const {
    const uint32_t first = tiled ? thread.lane() & 16 : 0;
    std::vector<Lane> lanes(tiled ? 16 : 32);
    for (uint32_t index = 0; index < lanes.size(); ++index) lanes[index].y = thread.xOf(first + index);
    const Lane& own = lanes[thread.lane() - first];
    do {
      uint32_t ballot = 0;
      for (uint32_t index = 0; index < lanes.size(); ++index) {
        runToVote(lanes[index], thread.id / 32);
        if (lanes[index].voting) ballot |= lanes[index].y >> 31 << (first + index);
      }
      for (Lane& lane : lanes) {
        if (lane.voting) lane.y += lane.ballot = ballot;
      }
    } while (own.voting);
    return own.at == nodes.size() ? own.y : 0;
  }
};

void checkRandomFlows(uint32_t firstSeed, uint32_t count) {
  std::vector<LaneCase> cases;
  for (uint32_t seed = firstSeed; seed < firstSeed + count; ++seed) {
    const RandomFlow flow(seed);
    cases.push_back(
        {fmt::format("flow {}", seed), flow.body(), [=](const Thread& thread) { return flow.resultOf(thread); }});
  }
  // ptxas gets some of these wrong: it takes the warp to be whole in a loop that a divergent branch enters in two
  // places.
  checkLaneCases(cases, true);
}

TEST_CASE("votes meet in random flow graphs", "[warp][divergence]") { checkRandomFlows(0, 40); }

TEST_CASE("votes meet in many more random flow graphs", "[.long]") {
  for (uint32_t seed = 40; seed < 640; seed += 100) checkRandomFlows(seed, 100);
}

}  // namespace
}  // namespace ptxng::test
