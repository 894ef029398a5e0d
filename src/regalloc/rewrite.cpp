#include "regalloc/rewrite.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "ori/builder.h"
#include "ori/cfg.h"
#include "ori/slot_map.h"
#include "regalloc/many_slots.h"
#include "regalloc/prepare.h"
#include "support/diagnostics.h"

namespace ptxng::regalloc {
namespace {

using ori::Block;
using ori::BlockId;
using ori::Instr;
using ori::Mod;
using ori::Opcode;
using ori::Operand;
using ori::RegFile;

constexpr uint32_t kSlotBytes = 4;
constexpr uint32_t kMinimumRegisterCount = 4;
/// A forward branch gets a block of its own for more copies than this, so that the other path doesn't run them.
constexpr size_t kMostCopiesBeforeBranch = 3;
constexpr size_t kMostRegisterCopies = 512;

constexpr uint32_t kValueToReg =
    static_cast<uint32_t>(Operand::Kind::Value) ^ static_cast<uint32_t>(Operand::Kind::Reg);

struct Copy {
  Operand to;
  Operand from;
};

class Rewriter {
 public:
  Rewriter(ori::Function& fn, const analysis::Loops& loops, const Webs& webs, const Assignment& assignment)
      : fn_(fn), loops_(loops), webs_(webs), assignment_(assignment), builder_(fn, out_), demands_(webs.demands()) {}

  void run() {
    placeSpillArea();
    collectMoves();
    listRegisters();
    const size_t blockCount = fn_.blocks.size();
    for (size_t index = 0; index < blockCount; ++index) rewriteBlock(BlockId(index));
    for (Block& block : fn_.blocks) {
      block.instrs.erase(block.instrs.begin(), block.instrs.begin() + std::ssize(block.phis()));
    }
    if (fn_.blocks.size() != blockCount) sortBlocks(fn_);

    ori::Resources& resources = fn_.resources;
    resources.registerCount =
        std::max(assignment_[RegFile::Gpr].count + target::kReservedRegisters, kMinimumRegisterCount);
    if (slotCount_ > 0) resources.frameBytes = llvm::alignTo(offsetOfSlot(slotCount_), resources.frameAlignment);
    fn_.stage = ori::Stage::Allocated;
  }

 private:
  void placeSpillArea() {
    slotCount_ = assignment_[kSlotFile].count;
    if (slotCount_ == 0) return;
    uint32_t alignment = kSlotBytes;
    for (size_t index = 0; index < webs_.size(); ++index) {
      const Web& web = webs_[WebId(index)];
      if (web.file == kSlotFile)
        alignment = std::max(alignment, kSlotBytes * std::min(alignmentOfRun(web.offset + 1), 4U));
    }
    spillBase_ = llvm::alignTo(fn_.resources.frameBytes, alignment);
    fn_.resources.frameAlignment = std::max(fn_.resources.frameAlignment, alignment);
  }

  uint32_t offsetOfSlot(uint32_t slot) const { return spillBase_ + slot * kSlotBytes; }

  Operand registerOf(WebId id, Position position) const {
    const Web& web = webs_[id];
    return Operand::ofReg(assignment_[web.file].registerAt(web.leader, position), web.file);
  }
  Operand located(Operand slot, Position position) const {
    return slot.isValue() ? registerOf(Webs::of(slot), position) : slot.plain();
  }

  void listRegisters() {
    registers_.resize(fn_.values.size());
    for (size_t index = 0; index < fn_.values.size(); ++index) {
      const Web& web = webs_[WebId(index)];
      const std::vector<uint32_t>& registers = assignment_[web.file].registers;
      if (!registers.empty()) registers_[ori::ValueId(index)] = registers[web.leader.index()];
    }
  }

  void collectMoves() {
    for (const FileAssignment& file : assignment_.items)
      moves_.insert(moves_.end(), file.moves.begin(), file.moves.end());
    // Descending, so that they are taken from the back.
    llvm::stable_sort(moves_, [](const Move& a, const Move& b) { return a.position > b.position; });
  }

  void rewriteBlock(BlockId id) {
    const std::vector<Instr*>& instrs = fn_.blocks[id].instrs;
    const std::span<Instr* const> phis = fn_.blocks[id].phis();
    // Phis stay until every predecessor has read them.
    out_.assign(phis.begin(), phis.end());
    out_.reserve(instrs.size());
    mayWriteUniforms_ = fn_.blocks[id].converged;
    Position position = webs_.start(id);
    for (Instr* instr : std::span(instrs).subspan(phis.size())) {
      position += 2;
      builder_.setLine(instr->line);
      emitCopiesBefore(position);
      rewriteInstr(*instr, position);
    }
    bool sharesBranch = false;
    for (size_t edge = 0; edge < fn_.blocks[id].succs.size(); ++edge) resolveEdge(id, edge, sharesBranch);
    while (!moves_.empty() && moves_.back().position == webs_.end(id)) moves_.pop_back();
    fn_.blocks[id].instrs.swap(out_);
  }

  void emitCopiesBefore(Position position) {
    for (; !demands_.empty() && demands_.front().position == position; demands_ = demands_.subspan(1)) {
      const Demand& demand = demands_.front();
      addCopy(registerOf(demand.web, position), located(demand.source, position - 1));
      if (demand.slot != nullptr) demand.slot->retarget(registerOf(demand.web, position));
    }
    for (; !moves_.empty() && moves_.back().position == position; moves_.pop_back()) {
      addCopy(moves_.back().to, moves_.back().from);
    }
    emitCopies(position - 1, position);
  }

  void rewriteInstr(Instr& instr, Position position) {
    if (instr.tiedCount > 0) fn_.reshape(instr, instr.defCount, instr.useCount, 0);
    for (Operand& slot : std::span(instr.slots, instr.defCount + instr.useCount + 1)) {
      const uint32_t reg = registers_[slot] < FileAssignment::kSplit ? registers_[slot] : located(slot, position).bits;
      const uint32_t isValue = ori::maskIf(slot.isValue());
      slot.bits = (reg & isValue) | (slot.bits & ~isValue);
      slot.kind = static_cast<Operand::Kind>(static_cast<uint32_t>(slot.kind) ^ (kValueToReg & isValue));
    }
    if (instr.flags.spill && instr.opcode == Opcode::STL) {
      emitSpillAccess(Opcode::STL, ori::Vec(instr.uses()), instr.def().bits);
    } else if (instr.flags.spill && instr.opcode == Opcode::LDL) {
      emitSpillAccess(Opcode::LDL, ori::Vec(instr.defs()), instr.use(0).bits);
    } else if (!instr.is(Opcode::MOV) || instr.isGuarded() || instr.def() != instr.use(0)) {
      out_.push_back(&instr);
    }
  }

  void emitSpillAccess(Opcode opcode, const ori::Vec& data, uint32_t slot) {
    const Mod size = data.size() == 1 ? Mod::None : data.size() == 2 ? Mod::N64 : Mod::N128;
    const bool stores = opcode == Opcode::STL;
    Instr& access = stores ? builder_.emit(opcode, {size}, {}, {ori::stackPointer(), data})
                           : builder_.emit(opcode, {size}, {data}, {ori::stackPointer()});
    access.offset = static_cast<int32_t>(offsetOfSlot(slot));
    access.flags.spill = true;
    (stores ? fn_.resources.spillStoreBytes : fn_.resources.spillLoadBytes) += data.size() * kSlotBytes;
  }

  /// Emits the copies for the successor's phis and for split webs: before the branch that `out_` ends in, or in a new
  /// block.
  void resolveEdge(BlockId from, size_t edge, bool& sharesBranch) {
    const BlockId to = fn_.blocks[from].succs[edge];
    const Position before = webs_.end(from) - 1;
    const size_t source = fn_.blocks[to].predIndex(from);
    for (const Instr* phi : fn_.blocks[to].phis()) {
      if (phi->def().isValue()) addCopy(located(phi->def(), webs_.start(to)), located(phi->use(source), before));
    }
    for (const Move& move : llvm::reverse(moves_)) {
      if (move.position != webs_.end(from)) break;
      if (move.successor == to) addCopy(move.to, move.from);
    }
    if (copies_.empty()) return;

    Instr* branch = out_.back();
    const std::optional<Operand> guard = sharesBranch ? std::nullopt : guardBeforeBranch(from, edge);
    if (guard) {
      sharesBranch = true;
      out_.pop_back();
      const size_t first = out_.size();
      emitCopies(before, webs_.start(to));
      for (Instr* copy : std::span(out_).subspan(first)) copy->guard() = *guard;
      out_.push_back(branch);
      return;
    }
    Block& block = fn_.blocks[addEdgeBlock(fn_, from, to)];
    const bool wasAllowed = std::exchange(mayWriteUniforms_, block.converged);
    builder_.appendTo(block.instrs);
    emitCopies(before, webs_.start(to));
    std::ranges::rotate(block.instrs, block.instrs.begin() + 1);
    builder_.appendTo(out_);
    mayWriteUniforms_ = wasAllowed;
  }

  /// The guard under which the pending copies can run before the branch, if that is possible and cheaper than a block.
  std::optional<Operand> guardBeforeBranch(BlockId from, size_t edge) const {
    const Instr& branch = *out_.back();
    const BlockId to = fn_.blocks[from].succs[edge];
    if (branch.opcode != Opcode::BRA) return std::nullopt;
    if (!branch.isGuarded()) return ori::kTrue;
    const bool leavesLoop = loops_.innermost(from).valid() && !loops_.contains(loops_.innermost(from), to);
    if (leavesLoop || fn_.blocks[to].cold || (to > from && copies_.size() > kMostCopiesBeforeBranch))
      return std::nullopt;
    const auto isHarmless = [&](const Copy& copy) {
      return copy.to.file != kSlotFile &&
             !assignment_[copy.to.file].occupancy.isTaken(copy.to.bits, webs_.end(from) - 2);
    };
    if (std::ranges::all_of(copies_, isHarmless)) return ori::kTrue;
    // The register map cannot follow a guarded copy.
    if (fn_.options.debug) return std::nullopt;
    const auto isOrdinary = [](const Copy& copy) { return copy.to.file == RegFile::Gpr; };
    if (branch.guard().file != RegFile::Pred || !branch.guard().isReg() || !std::ranges::all_of(copies_, isOrdinary)) {
      return std::nullopt;
    }
    return edge == 0 ? branch.guard() : inverted(branch.guard());
  }

  void addCopy(Operand to, Operand from) {
    if (from.isUndef() || to == from) return;
    const bool mayRepeat = to.file == kSlotFile && copies_.size() > kMostPackedSlots + kMostRegisterCopies;
    if (mayRepeat || std::ranges::find(copies_, to, &Copy::to) == copies_.end()) copies_.push_back({to, from});
  }

  /// Emits the pending copies so that each reads what its source held at `before`.
  void emitCopies(Position before, Position after) {
    if (copies_.empty()) return;
    for (const Copy& copy : copies_) {
      if (isUniform(copy.to.file) && !mayWriteUniforms_) {
        throw CompileError(builder_.line(),
                           "Internal error: a uniform register needs a copy where the warp may be split");
      }
    }
    // Slots go first, while the registers that are free at `before` still are.
    const auto slotsEnd = std::ranges::partition(copies_, [](Copy c) { return c.to.file == kSlotFile; }).begin();
    const std::span<Copy> slots(copies_.begin(), slotsEnd);
    if (!slots.empty()) emitSlotCopies(slots, before);
    sequence(
        {slotsEnd, copies_.end()}, [&](Copy copy) { builder_.emit(Opcode::MOV, {}, {copy.to}, {copy.from}); },
        [&](RegFile file) { return findFree(file, before, after); });
    copies_.clear();
  }

  void emitSlotCopies(std::span<Copy> copies, Position before) {
    const std::optional<Operand> free = findFree(RegFile::Gpr, before, before);
    const Operand carrier = free.value_or(Operand::ofReg(0, RegFile::Gpr));
    const auto extraSlot = [&](uint32_t index) {
      slotCount_ = std::max(slotCount_, assignment_[kSlotFile].count + index + 1);
      return assignment_[kSlotFile].count + index;
    };
    if (!free) emitSpillAccess(Opcode::STL, carrier, extraSlot(0));
    const auto move = [&](Copy copy) {
      emitSpillAccess(Opcode::LDL, carrier, copy.from.bits);
      emitSpillAccess(Opcode::STL, carrier, copy.to.bits);
    };
    const auto spare = [&](uint32_t index) { return Operand::ofReg(extraSlot(1 + index), kSlotFile); };
    if (copies.size() <= kMostPackedSlots) {
      sequence(copies, move, [&](RegFile) { return std::optional(spare(0)); });
    } else {
      // Ordering so many would take too long, so all go through spare slots.
      for (const auto [index, copy] : llvm::enumerate(copies)) move({spare(index), copy.from});
      for (const auto [index, copy] : llvm::enumerate(copies)) move({copy.to, spare(index)});
    }
    if (!free) emitSpillAccess(Opcode::LDL, carrier, extraSlot(0));
  }

  template <typename Move, typename FindScratch>
  void sequence(std::span<Copy> pending, Move move, FindScratch findScratch) {
    while (!pending.empty()) {
      const size_t count = pending.size();
      for (size_t index = 0; index < pending.size(); ++index) {
        const Copy copy = pending[index];
        if (copy.to != copy.from) {
          if (std::ranges::find(pending, copy.to, &Copy::from) != pending.end()) continue;
          move(copy);
        }
        std::rotate(pending.data(), &pending[index], &pending[index] + 1);
        pending = pending.subspan(1);
        --index;
      }
      if (pending.size() < count) continue;

      // Only cycles remain, in which each register has one reader.
      Copy& copy = pending.front();
      Copy& reader = *std::ranges::find(pending, copy.to, &Copy::from);
      if (const std::optional<Operand> scratch = findScratch(copy.to.file)) {
        move({*scratch, copy.to});
        reader.from = *scratch;
      } else {
        emitSwap(copy.to, copy.from);
        std::swap(reader.from, copy.from);
      }
    }
  }

  void emitSwap(Operand a, Operand b) {
    if (isUniform(a.file)) throw CompileError(builder_.line(), "Internal error: too many uniform values are live");
    const Operand table = ori::imm(ori::kLutA ^ ori::kLutB);
    for (const Operand result : {a, b, a}) {
      if (isPredicate(a.file)) {
        builder_.emit(Opcode::PLOP3, {}, {result}, {a, b, ori::kTrue, table, ori::kZero});
      } else {
        builder_.emit(Opcode::LOP3, {}, {result}, {a, b, ori::kZero, table});
      }
    }
  }

  std::optional<Operand> findFree(RegFile file, Position before, Position after) const {
    const FileAssignment& used = assignment_[file];
    const uint32_t count = file == RegFile::Gpr ? used.count : registersAvailable(fn_, file);
    for (uint32_t reg = 0; reg < count; ++reg) {
      if (reg < Occupancy::kPageSize && (reservedRegisters(file) >> reg & 1) != 0) continue;
      if (used.occupancy.isTaken(reg, before) || used.occupancy.isTaken(reg, after)) continue;
      return Operand::ofReg(reg, file);
    }
    return std::nullopt;
  }

  ori::Function& fn_;
  const analysis::Loops& loops_;
  const Webs& webs_;
  const Assignment& assignment_;
  ori::SlotMap<uint32_t> registers_;  ///< As in `FileAssignment`, but for each value.
  std::vector<Instr*> out_;
  ori::Builder builder_;
  std::span<const Demand> demands_;
  std::vector<Move> moves_;
  std::vector<Copy> copies_;
  bool mayWriteUniforms_ = false;
  uint32_t spillBase_ = 0;
  uint32_t slotCount_ = 0;
};

}  // namespace

void writeRegisters(ori::Function& fn, const analysis::Loops& loops, const Webs& webs, const Assignment& assignment) {
  Rewriter(fn, loops, webs, assignment).run();
}

}  // namespace ptxng::regalloc
