// Which values differ between lanes, where the warp is whole, and which barriers make it so.
#pragma once

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/DenseSet.h>

#include "ori/slot_map.h"
#include "warp/scopes.h"

namespace ptxng::warp {

/// The convergence barriers that scopes may use. The next, the last that ptxas uses, is for the detours of collectives.
inline constexpr uint32_t kScopeBarrierCount = 11;

/// How the lanes of a masked or aligned operation come to run it together.
enum class Meeting : uint8_t {
  Present,     ///< They are there already.
  Partition,   ///< The warp is whole, but each mask's lanes must run it alone; afterwards they rejoin.
  Wait,        ///< A WARPSYNC precedes it: no other instruction could be the one that they come to.
  Collective,  ///< They may come to other instructions of its kind.
};

/// Whether all lanes that run it contribute to the result, so that a lane outside the mask must not be there.
bool countsBystanders(const ori::Instr& instr);
bool isBlockOrClusterBarrier(const ori::Instr& instr);
/// For a Masked or aligned instruction.
ori::Operand maskOf(const ori::Instr& instr);

/// One analysis, because each answer needs the others: a barrier is needed where a branch diverges, a branch diverges
/// if its condition varies, and a value varies unless the warp was whole when it was computed.
class Convergence {
 public:
  Convergence(const ori::Function& fn, const Scopes& scopes);

  bool hasBarrier(BlockId join) const { return blocks_[join].hasBarrier; }
  /// How many barriers are in use around the block's instructions, which is the number of one that ends there.
  uint32_t barrierDepth(BlockId block) const { return blocks_[block].barrierDepth; }
  /// Whether all lanes that have not exited run the block together, after the BSYNC that it may start with.
  bool isConverged(BlockId block) const { return blocks_[block].converged; }
  /// Whether the block's branch counts as no split because those that take it exit: it must become a guarded EXIT.
  bool shedsLanes(BlockId block) const { return blocks_[block].shedsLanes; }
  /// Whether all lanes that hold the value hold the same bits.
  bool isUniform(ori::Operand operand) const { return spreadOf(operand) == Spread::Uniform; }
  Meeting meetingOf(const ori::Instr& instr) const { return meetings_.lookup(&instr); }

 private:
  enum class Spread : uint8_t {
    Uniform,
    Grouped,  ///< Expected to be equal in lanes that run together. This saves barriers, and proves nothing.
    Varying,
  };

  /// The place of the latest branch whose lanes have not rejoined, or one of these.
  using Split = int32_t;
  static constexpr Split kWhole = -1;
  static constexpr Split kUntraceable = 0;

  struct BlockFacts {
    Split beforeBranch = kWhole;
    Split afterBranch = kWhole;
    uint32_t areaAfter = 0;
    uint32_t barrierDepth = 0;
    bool converged = false;
    bool shedsLanes = false;
    bool hasBarrier = false;
    bool tooDeep = false;
    bool escaped = false;  ///< Some lanes may leave its scope while others go on to it.
    bool leaky = false;    ///< A lane may yield in its scope, which lets the others through the BSYNC.
  };

  /// Code that the parts of a split warp may be running at one time.
  struct Area {
    uint32_t leader = 0;
    llvm::SmallVector<const ori::Instr*, 0> operations;  ///< One of each kind that waits there.
  };

  /// What holds at the instruction being visited.
  struct Cursor {
    BlockId block;
    Split split = kWhole;
    uint32_t area = 0;
    ori::Operand metMask;  ///< Its lanes are here.
    bool metExactly = false;
  };

  Spread spreadOf(ori::Operand operand) const;
  Spread widestSpread(std::span<const ori::Operand> operands) const;
  Spread resultSpread(const ori::Instr& instr, const Cursor& at) const;
  void raise(ori::Operand result, Spread spread);

  Cursor enter(BlockId block);
  void visit(const ori::Instr& instr, Cursor& at);
  Meeting meet(const ori::Instr& instr, Cursor& at);
  void leave(const Cursor& at);
  void markLeaky(BlockId block);

  uint32_t findArea(uint32_t area);
  void uniteAreas(uint32_t a, uint32_t b);
  void listInArea(const ori::Instr& operation, uint32_t area);

  void assumeTheWorst();
  void numberBarriers();
  void dropUnprofitableBarriers();

  const ori::Function& fn_;
  const Scopes& scopes_;
  IdMap<BlockId, BlockFacts> blocks_;
  ori::SlotMap<Spread> spreads_;
  std::vector<Area> areas_;
  llvm::DenseSet<const ori::Instr*> collective_;
  llvm::DenseMap<const ori::Instr*, Meeting> meetings_;
  bool allCollective_ = false;
  bool unsettled_ = true;
};

}  // namespace ptxng::warp
