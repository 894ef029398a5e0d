// The dependences within a region, for both schedulers.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "ori/function.h"
#include "target/timing.h"

namespace ptxng::sched {

/// Calls `visit` with each region of the block that has something to reorder. A region is a run of instructions after
/// the phis that ends in one that must stay last: one that nothing may cross, or the block's last.
template <typename Visit>
void forEachRegion(ori::Block& block, Visit visit) {
  const size_t size = block.instrs.size();
  size_t start = block.phis().size();
  for (size_t index = start; index < size; ++index) {
    const ori::Effects effects = ori::effectsOf(*block.instrs[index]);
    // A clock is read in order to time the instructions around it.
    const bool timely = effects.isVolatile && !effects.mayFault && !effects.convergent;
    if (!effects.control && !timely && index + 1 != size) continue;
    if (index - start >= 2) visit(start, index + 1 - start);
    start = index + 1;
  }
}

struct Edge {
  uint32_t from;
  uint32_t to;
  uint32_t latency;
  uint32_t nextOut;  ///< The next edge with the same `from`; 0 ends the list.
};

struct Node {
  ori::Instr* instr = nullptr;
  target::Timing timing;
  uint32_t firstIn = 0;
  uint32_t inCount = 0;
  uint32_t firstOut = 0;
  /// The cycles from its issue to the end of the region, along the longest path.
  uint32_t height = 0;
  /// It is a load, or one depends on it.
  bool leadsToLoad = false;
};

/// Nodes are numbered in the region's present order, so each edge leads to a higher number.
class DependenceGraph {
 public:
  explicit DependenceGraph(const ori::Function& fn);

  /// Asks that `later` be defined after the reads of `earlier` that precede it now, so that they can share a register.
  void preferSharing(ori::ValueId later, ori::ValueId earlier);
  void build(std::span<ori::Instr* const> region);

  uint32_t size() const { return static_cast<uint32_t>(nodes_.size()); }
  /// The cycles along the longest path.
  uint32_t height() const { return height_; }
  const Node& operator[](uint32_t index) const { return nodes_[index]; }
  std::span<const Edge> incoming(const Node& node) const { return {edges_.data() + node.firstIn, node.inCount}; }
  template <typename Visit>
  void forEachOutgoing(const Node& node, Visit visit) const {
    for (uint32_t edge = node.firstOut; edge != 0; edge = edges_[edge].nextOut) visit(edges_[edge]);
  }

 private:
  static constexpr uint32_t kNoNode = ~0U;

  /// What the region has done so far to a register or a value.
  struct Storage {
    uint32_t region = 0;
    uint32_t writer = kNoNode;
    uint32_t readers = 0;
    target::Port port{};
  };
  struct Reader {
    uint32_t node;
    uint32_t next;
  };
  struct MemoryAccess {
    uint32_t node;
    bool spill;
    /// Equal bases hold equal addresses.
    std::array<uint64_t, 2> base;
    int64_t begin;
    int64_t end;
  };
  /// The accesses to one space since the last that all later ones must follow.
  struct MemoryChain {
    uint32_t fence = kNoNode;
    std::vector<MemoryAccess> loads;
    std::vector<MemoryAccess> stores;
  };

  Storage& storageOf(const ori::Operand& slot);
  void addEdge(uint32_t from, uint32_t latency);
  void followReaders(const Storage& storage, bool sameRegister);
  void addDataEdges(const Node& node);
  void addEffectEdges(const ori::Instr& instr, const ori::Effects& effects);
  void addMemoryEdges(MemoryChain& chain, const MemoryAccess& access, bool writes);
  void closeChain(MemoryChain& chain);
  MemoryAccess describeAccess(const ori::Instr& instr);
  void computeHeights();

  const target::TimingModel& model_;
  std::vector<Node> nodes_;
  std::vector<Edge> edges_;
  std::vector<Storage> storage_;
  std::vector<Reader> readers_;
  IdMap<ori::ValueId, ori::ValueId> sharesWith_;
  std::array<MemoryChain, 3> chains_;
  uint32_t height_ = 0;
  uint32_t region_ = 0;
  uint32_t current_ = 0;
  uint32_t lastVolatile_ = kNoNode;
  uint32_t lastConvergent_ = kNoNode;
};

}  // namespace ptxng::sched
