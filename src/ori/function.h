// A function in Ori: blocks of instructions, its values, and what the phases learn about it.
#pragma once

#include <llvm/ADT/SmallVector.h>
#include <llvm/Support/Allocator.h>

#include <array>
#include <bitset>
#include <memory>
#include <string>
#include <vector>

#include "cubin/compatibility.h"
#include "cubin/mbarrier.h"
#include "mercury/instruction.h"
#include "ori/cache_rule.h"
#include "ori/debug_facts.h"
#include "ori/instr.h"
#include "ori/symbol.h"
#include "target/target.h"

namespace ptxng::analysis {
class Liveness;
}

namespace ptxng::ori {

/// Until it is laid out, a block ends in its only branch, and `succs` alone says where that leads:
///   BRA: one successor; guarded BRA: two, the taken one first; BRX: those of its jump table; EXIT: none.
/// No block is another's successor twice, and the entry has no predecessor.
/// Afterwards a block may end in several branches or fall into the next one; `succs` and `preds` stay exact.
struct Block {
  std::vector<Instr*> instrs;
  llvm::SmallVector<BlockId, 2> preds;
  llvm::SmallVector<BlockId, 2> succs;
  uint32_t position = 0;    ///< Where `sortBlocks` prefers it.
  bool keepRolled = false;  ///< A loop that it belongs to is not to be unrolled.
  bool cold = false;        ///< Rarely run, so laid out last.
  bool converged = false;   ///< All lanes of the warp that have not exited are proven to run it together.
  uint16_t trips = 0;       ///< If it heads a loop, the iterations expected each time that is entered; 0 if unknown.
  uint32_t runs = 0;  ///< By a profile, for `analysis::kEntryRuns` runs of the entry, and at least 1; 0 if unknown.
  mutable uint32_t lastFoundPred = 0;  ///< Where `predIndex` starts, so that asking for each in turn takes linear time.

  Instr& terminator() const { return *instrs.back(); }
  std::span<Instr* const> phis() const {
    size_t count = 0;
    while (count < instrs.size() && instrs[count]->isPhi()) ++count;
    return {instrs.data(), count};
  }
  size_t predIndex(BlockId pred) const;
};

struct ValueInfo {
  Instr* def = nullptr;
  RegFile file = RegFile::Gpr;
  bool uniform = false;  ///< Equal in all lanes that compute it together. Only a guide before reconvergence.
};

/// How far a function has come. Each stage keeps the promises of those before it, except where it says otherwise.
enum class Stage : uint8_t {
  Ssa,        ///< One definition for each value. Any source may be a constant.
  Legal,      ///< No Int64 forms; every operand is one that the machine takes, but for plain copies (MOV).
  Allocated,  ///< Registers instead of values; no phis and no tied sources.
  LaidOut,    ///< Machine instructions only, in their final order.
  Encoded,
};

struct Knobs;
extern const Knobs kDefaultKnobs;

struct CodeOptions {
  uint8_t optLevel = 3;
  bool fuseMultiplyAdd = true;
  bool relocatable = false;
  bool awaitsLinker = false;        ///< Another program will link the cubin.
  bool positionIndependent = true;  ///< Addresses are loaded from bank 4. Otherwise they are relocations in the code.
  bool avoidsJumpTableBank = false;
  bool errorsVisibleAtExit = false;
  bool protectStack = false;
  bool checkStackPointer = false;
  CacheRule loadCache;
  CacheRule storeCache;
  bool debug = false;
  bool decodesEveryWord = true;  ///< Otherwise only the first of each shape is decoded again, to check the encoder.
  uint8_t lineBits = 32;         ///< Of `Instr::line`, those that hold the PTX line: see DebugFacts.
  const Knobs* knobs = &kDefaultKnobs;

  bool operator==(const CodeOptions&) const = default;
};

/// Why a function's `setmaxnreg` instructions were dropped.
enum class IgnoredChanges : uint8_t { None, Relocatable, Call, UnknownCount, TooFewRegisters };

struct Resources {
  uint32_t registerLimit = 255;   ///< The most that it may declare, the two reserved ones included.
  uint32_t registerCount = 0;     ///< What it declares.
  uint32_t launchRegisters = 0;   ///< The count that directives or options fix, if they do; `setmaxnreg` needs one.
  bool changesRegisters = false;  ///< It keeps a `setmaxnreg`. `registerLimit` is then the most that it ever owns.
  uint32_t scratchRegisters = 0;  ///< Such a kernel keeps so many from `kFirstScratchRegister` for collective bodies.
  uint32_t frameBytes = 0;        ///< Local variables from [R1] up, then spill slots.
  uint32_t frameAlignment = 8;
  uint32_t parkedBytes = 0;  ///< It writes so many below the frame that any lane of its warp is in.
  IgnoredChanges ignoredChanges = IgnoredChanges::None;
  uint32_t argumentBytes = 0;     ///< The lowest part of the frame, for the arguments and results of its calls.
  bool hasAlloca = false;         ///< R1 moves, so the frame is found through `kFramePointer`.
  bool needsCallerStack = false;  ///< Some of its arguments are there.
  uint32_t firstTableByte = 0;    ///< Where its jump tables start in bank 2.
  uint32_t spillStoreBytes = 0;
  uint32_t spillLoadBytes = 0;
  uint32_t barrierCount = 0;  ///< The highest block-wide barrier that it names, plus one.
  uint32_t sharedBytes = 0;
  bool stagesUniforms = false;  ///< It needs the registers from `kFirstStagingRegister` up.
  cubin::Compatibility compatibility;
  uint32_t collectiveRegisters = 0;      ///< Collectives and quads will add so many above the allocated ones.
  uint32_t registerBudget = 0;           ///< The values that scheduling lets live at once; 0 until it has chosen.
  bool exactThreads = false;             ///< Every launch has just `maxThreads`.
  std::array<uint32_t, 3> maxThreads{};  ///< From `.maxntid` or `.reqntid`; zeros if unknown.

  /// As ptxas declares it, with the frame.
  uint32_t quadStackBytes() const { return parkedBytes == 0 ? 0 : frameBytes + parkedBytes; }
  bool operator==(const Resources&) const = default;
};

/// The `offset` of a BPT that reports a changed canary.
inline constexpr int32_t kCanaryTrap = 1;

struct IndirectBranch {
  uint32_t address = 0;
  std::vector<uint32_t> targets;
};

/// A wait for warpgroup products, or an end of their group, that the PTX did not ask for.
struct AddedWait {
  enum class Cause : uint8_t {
    Touched,  ///< The instruction uses a register of an unfinished product.
    Copy,     ///< The same, by a move.
    Spill,    ///< The same, by spill code.
    Call,     ///< A call or a return.
    Exit,
    RegisterChange,  ///< `setmaxnreg`.
    Unoptimized,     ///< Each product is waited for at -O0.
    Regrouped,       ///< No wait: the product's registers were used after its group's arrival, so it starts another.
  };
  Cause cause{};
  uint32_t line = 0;         ///< Of the instruction that needs it.
  uint32_t productLine = 0;  ///< Of a product that is waited for.
};

/// The finished code, and the places in it that the cubin lists. Addresses are byte offsets in `words`.
struct MachineCode {
  std::vector<mercury::Word> words;
  uint32_t length = 0;               ///< The words before the padding.
  std::vector<uint32_t> lines;       ///< The `Instr::line` of each word.
  std::vector<uint32_t> jumpTables;  ///< The contents of constant bank 2.
  std::vector<IndirectBranch> indirectBranches;
  std::vector<Relocation> relocations;
  std::vector<cubin::FrameRule> frameRules;
  std::vector<uint32_t> serviceCalls;  ///< The calls of functions that the driver supplies.
  uint32_t sparseProducts = 0;         ///< A bit for each kind of sparse matrix instruction, as the cubin has them.
  std::vector<uint32_t> exits;
  std::vector<uint32_t> canaryTraps;
  std::vector<uint32_t> spills;
  std::vector<uint32_t> warpOperations;
  std::vector<uint32_t> warpMasks;  ///< For each warp operation, the register with its mask, or ~0.
  std::vector<uint32_t> warpWide;
  std::vector<cubin::MbarrierAccess> mbarrierAccesses;
  std::vector<AddedWait> addedWaits;
};

/// A BRX's targets, as indices into the successors of its block.
struct JumpTable {
  uint32_t bankOffset = 0;
  std::vector<uint32_t> successors;
};

/// Work that a phase has left for a later instance of a cleaning phase, which otherwise returns at once.
struct Chores {
  bool simplify = true;
  bool deadCode = true;
  bool invariants = true;
  bool copies = true;
};

/// A record of its own, so that driver/twins.cpp fails to compile if it misses a member.
struct FunctionState {
  std::string name;
  const target::Target* target = nullptr;
  CodeOptions options;
  Stage stage = Stage::Ssa;
  bool isKernel = true;  ///< Otherwise it is called, perhaps by only some lanes of a warp, and follows the ABI.
  /// Between phases every block is reachable, and each precedes its successors except along the back edges of loops.
  IdMap<BlockId, Block> blocks;
  IdMap<ValueId, ValueInfo> values;
  std::vector<JumpTable> jumpTables;
  Resources resources;
  Chores chores;
  /// What the scheduler leaves for the next phase, since reordering a block does not change it. The manager drops it
  /// after any other phase.
  mutable std::shared_ptr<const analysis::Liveness> keptLiveness;
  MachineCode code;
  DebugFacts debug;
};

class Function : public FunctionState {
 public:
  Function(std::string name, const target::Target& target, CodeOptions options)
      : FunctionState{.name = std::move(name), .target = &target, .options = options} {}

  Operand newValue(RegFile file = RegFile::Gpr) { return Operand::ofValue(values.add({.file = file}), file); }

  /// An unguarded instruction in no block yet, with undefined slots. Call `recordDefs` once its results are set.
  Instr* newInstr(Opcode opcode, size_t defCount, size_t useCount, size_t tiedCount = 0);
  /// A phi in no block yet, with a new value as its result and undefined sources.
  Instr* newPhi(RegFile file, size_t sourceCount);
  void recordDefs(Instr& instr);
  /// A copy in no block yet, with the same sources and new values as its results.
  Instr* clone(const Instr& instr);
  /// Changes the number of slots of each group, keeping the guard and as many leading slots of each as fit.
  void reshape(Instr& instr, size_t defCount, size_t useCount, size_t tiedCount);
  void setOpcode(Instr& instr, Opcode opcode) {
    instr.opcode = opcode;
    opcodes_.set(static_cast<size_t>(opcode));
  }

  /// The instruction that defines `operand`, or null if that is no value.
  Instr* defOf(Operand operand) const { return operand.isValue() ? values[operand.value()].def : nullptr; }
  /// False only if it never had this opcode, so that an idle phase can return without a walk.
  bool mayContain(Opcode opcode) const { return opcodes_.test(static_cast<size_t>(opcode)); }
  using Opcodes = std::bitset<kOpcodeCount>;
  const Opcodes& opcodes() const { return opcodes_; }
  void addOpcodes(const Opcodes& more) { opcodes_ |= more; }
  bool takesPartInCalls() const { return !isKernel || mayContain(Opcode::CALL); }
  uint32_t ptxLine(uint32_t line) const { return ptxLineOf(line, options.lineBits); }
  const Knobs& knobs() const { return *options.knobs; }

 private:
  llvm::BumpPtrAllocatorImpl<llvm::MallocAllocator, 32768> arena_;
  Opcodes opcodes_;
};

}  // namespace ptxng::ori
