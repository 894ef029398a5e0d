// The dependences within a region, for both schedulers.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "ori/function.h"
#include "ori/slot_map.h"
#include "target/timing.h"

namespace ptxng::sched {

/// A run of a block's instructions after the phis. It ends in one that must stay last: one that nothing may cross,
/// or the block's last.
struct Region {
  std::span<ori::Instr*> instrs;
};

class RegionFinder {
 public:
  /// The regions that have something to reorder, in order. They are valid until the next call.
  std::span<const Region> split(ori::Block& block);

 private:
  std::vector<Region> regions_;
};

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
  void build(const Region& region);

  /// Whether it was last built from these instructions, in this order.
  bool isOf(const Region& region) const;

  uint32_t size() const { return size_; }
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

  /// What has been done so far to a register or a value. Writers and readers are numbered through all the regions, so
  /// that those of earlier ones need not be forgotten.
  struct Storage {
    uint32_t writer = 0;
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
    std::pair<uint64_t, uint64_t> base;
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
  /// Above the current node if the region has none.
  uint32_t writerOf(const Storage& storage) const { return storage.writer - firstWriter_; }
  /// Does nothing unless `from` precedes the current node.
  void addEdge(uint32_t from, uint32_t latency);
  void followWriter(const Storage& storage, target::Hazard hazard, const ori::Operand& slot, target::Port port);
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
  ori::SlotMap<ori::ValueId> sharesWith_;
  std::array<MemoryChain, 3> chains_;
  uint32_t height_ = 0;
  uint32_t size_ = 0;
  uint32_t edgeCount_ = 0;
  uint32_t firstEdge_ = 0;  ///< Of the current node.
  uint32_t readerCount_ = 0;
  uint32_t firstWriter_ = 1;  ///< The numbers of this region's first node and first reader.
  uint32_t firstReader_ = 1;
  uint32_t current_ = 0;
  uint32_t lastVolatile_ = kNoNode;
  uint32_t lastConvergent_ = kNoNode;
};

}  // namespace ptxng::sched
