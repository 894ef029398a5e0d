// What must, and what should, share a register.
#pragma once

#include <llvm/ADT/SmallVector.h>

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "analysis/loops.h"
#include "ori/function.h"

namespace ptxng::regalloc {

/// Spill slots are allocated like registers. No value is a barrier register, so they borrow that file's name:
/// until registers are written in, a spill is `slot = STL value` and a reload is `value = LDL slot`.
inline constexpr ori::RegFile kSlotFile = ori::RegFile::Barrier;

template <typename T>
struct PerFile {
  std::array<T, ori::kRegFileCount> items{};

  T& operator[](ori::RegFile file) { return items[static_cast<size_t>(file)]; }
  const T& operator[](ori::RegFile file) const { return items[static_cast<size_t>(file)]; }
};

/// ptxas starts each run of eight registers at a multiple of eight, so the machine may well need that.
constexpr uint32_t alignmentOfRun(size_t width) {
  return width >= 8 ? 8 : width > 2 ? 4 : static_cast<uint32_t>(width);
}

/// From this width on, a run fits in no chance hole. Only tensor memory and warpgroup products have such runs.
inline constexpr size_t kLongRun = 16;

/// Blocks are numbered in order. Their phis together, and then each instruction, take two positions: one to read and
/// one to write. Copies take none: they happen in parallel between two instructions or on an edge.
using Position = uint32_t;

/// A register holds `content` from `start` up to, but not including, `end`.
struct Segment {
  Position start;
  Position end;
  ori::ValueId content;
};

/// Webs start as the function's values, under the same numbers, followed by the stand-ins that instructions need.
using WebId = Id<struct WebTag>;
using BundleId = Id<struct BundleTag>;

/// Values that get one register.
struct Web {
  llvm::SmallVector<Segment, 1> segments;  ///< Disjoint and ascending. Empty once it has been merged into another.
  WebId leader;
  BundleId bundle;
  uint32_t late = 0;   ///< While coalescing, the index of its second list of segments.
  uint8_t offset = 0;  ///< Its place in `bundle`.
  ori::RegFile file = ori::RegFile::Gpr;
  bool pinned = false;  ///< An operand of a warpgroup product: it is never split, and has a least register.
};

/// Webs that get adjacent, aligned registers. A bundle that was merged into another has width 0.
struct Bundle {
  uint32_t firstMember;
  uint32_t width;
};

/// Before the instruction that reads at `position`, `web` must hold `source`, unless that is undefined; and `slot`, if
/// there is one, names the register of `web`.
struct Demand {
  Position position;
  WebId web;
  ori::Operand source;
  ori::Operand* slot;
};

/// The live ranges of a function, coalesced: phis, tied sources, copies and the members of wide operands join their
/// partners, hottest first, wherever the two never hold different contents at once. The function is left as it is.
class Webs {
 public:
  Webs(const ori::Function& fn, const analysis::Loops& loops);
  /// Marks the operands of warpgroup products and, if asked, keeps them alive until their waits.
  void pinProducts(const ori::Function& fn, bool untilWaits);

  size_t size() const { return webs_.size(); }
  const Web& operator[](WebId web) const { return webs_[web]; }
  static WebId of(ori::Operand value) { return WebId(value.bits); }
  std::span<const WebId> members(BundleId bundle) const {
    return {members_.data() + bundles_[bundle].firstMember, bundles_[bundle].width};
  }

  Position start(ori::BlockId block) const { return starts_[block.index()]; }
  Position end(ori::BlockId block) const { return starts_[block.index() + 1]; }
  ori::BlockId blockAt(Position position) const {
    return ori::BlockId(std::ranges::upper_bound(starts_, position) - starts_.begin() - 1);
  }
  /// A guess at how often the block runs, and the sum of that over all instructions.
  uint32_t frequency(ori::BlockId block) const { return frequencies_[block]; }
  uint64_t work() const { return work_; }
  Position positionCount() const { return starts_.back(); }
  /// In order of position.
  std::span<const Demand> demands() const { return demands_; }
  /// The ordinary registers of each instruction that reads three of them.
  std::span<const std::array<WebId, 3>> triples() const { return triples_; }
  /// The most webs of `file` that are live at once.
  uint32_t pressure(ori::RegFile file) const;

 private:
  friend class WebBuilder;

  struct Affinity {
    WebId a;
    WebId b;
    uint32_t priority;
  };

  void coalesce(std::vector<Affinity>& affinities);
  WebId find(WebId web);
  void tryMerge(WebId a, WebId b);
  bool interfere(WebId a, WebId b) const;
  void unite(WebId kept, WebId merged);

  IdMap<WebId, Web> webs_;
  IdMap<BundleId, Bundle> bundles_;
  std::vector<WebId> members_;
  std::vector<Position> starts_;
  IdMap<ori::BlockId, uint32_t> frequencies_;
  uint64_t work_ = 0;
  std::vector<Demand> demands_;
  std::vector<std::array<WebId, 3>> triples_;
  /// The first stays empty.
  std::vector<llvm::SmallVector<Segment, 0>> lateSegments_{1};
  std::vector<Segment> scratch_;
};

}  // namespace ptxng::regalloc
