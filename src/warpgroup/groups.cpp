// The machine runs products in groups: WARPGROUP.ARRIVE, then products, the last of which has GSB0. Ours never leave
// a block. A group may be cut short anywhere, since more groups only make a later wait cover more.
#include <algorithm>
#include <bitset>
#include <optional>

#include "ori/builder.h"
#include "ori/warpgroup.h"
#include "warpgroup/passes.h"

namespace ptxng::warpgroup {
namespace {

using ori::BlockId;
using ori::Instr;
using ori::Mod;
using ori::Opcode;
using ori::Operand;
using Cause = ori::AddedWait::Cause;

constexpr size_t kGprCount = 256;
using GprSet = std::bitset<kGprCount>;

bool namesGpr(Operand slot) { return slot.isReg() && slot.file == ori::RegFile::Gpr; }

GprSet gprsOf(const Instr& instr) {
  GprSet set;
  for (const Operand slot : std::span(instr.slots, instr.defCount + instr.useCount)) {
    if (namesGpr(slot)) set.set(slot.bits);
  }
  return set;
}

/// The registers of the products that may be unfinished.
class Unfinished {
 public:
  bool empty() const { return youngest_ == kFinished; }

  /// How many groups a wait may leave pending, if `instr` needs one.
  std::optional<uint32_t> waitBefore(const Instr& instr) const {
    const bool isProduct = instr.opcode == Opcode::GMMA;
    uint8_t age = kFinished;
    for (size_t slot = 0; slot < size_t{instr.defCount} + instr.useCount; ++slot) {
      if (!namesGpr(instr.slots[slot])) continue;
      const Hold hold = holds_[instr.slots[slot].bits];
      if (!isProduct || hold.role != roleOf(instr, slot)) age = std::min(age, hold.age);
    }
    if (age == kFinished) return std::nullopt;
    return std::max<uint32_t>(age, 1) - 1;
  }

  /// The line of the youngest product that has one of these registers.
  uint32_t holderOf(const GprSet& registers) const {
    Hold youngest;
    for (size_t reg = 0; reg < kGprCount; ++reg) {
      if (registers[reg] && holds_[reg].age < youngest.age) youngest = holds_[reg];
    }
    return youngest.line;
  }

  void issue(const Instr& product) {
    for (size_t slot = 0; slot < size_t{product.defCount} + product.useCount; ++slot) {
      if (namesGpr(product.slots[slot])) holds_[product.slots[slot].bits] = {roleOf(product, slot), 0, product.line};
    }
    youngest_ = 0;
  }

  void commit() {
    const auto older = [](uint8_t age) { return age > ori::kMostPendingGroups ? age : age + 1; };
    for (Hold& hold : holds_) hold.age = older(hold.age);
    youngest_ = older(youngest_);
  }

  void wait(uint32_t pending) {
    for (Hold& hold : holds_) hold.age = hold.age > pending ? kFinished : hold.age;
    if (youngest_ > pending) youngest_ = kFinished;
  }

  /// Returns whether anything was new.
  bool absorb(const Unfinished& other) {
    bool grew = false;
    for (size_t reg = 0; reg < kGprCount && !other.empty(); ++reg) {
      const Hold own = holds_[reg];
      const Hold added = other.holds_[reg];
      if (added.age == kFinished) continue;
      holds_[reg] = {own.age == kFinished || own.role == added.role ? added.role : kMixed, std::min(own.age, added.age),
                     added.age < own.age ? added.line : own.line};
      grew |= holds_[reg].age != own.age || holds_[reg].role != own.role;
    }
    youngest_ = std::min(youngest_, other.youngest_);
    return grew;
  }

 private:
  static constexpr uint8_t kFinished = 255;
  static constexpr uint32_t kSource = 0;
  static constexpr uint32_t kMixed = 1;

  struct Hold {
    uint32_t role = kSource;
    uint8_t age = kFinished;  ///< The commits since its product.
    uint32_t line = 0;
  };

  /// Products may share a source, or the same sums if their shape is the same.
  static uint32_t roleOf(const Instr& product, size_t slot) {
    if (slot >= product.defCount) return kSource;
    const auto shape = static_cast<uint32_t>(product.mods[product.mods.has(Mod::SP) ? 1 : 0]);
    return shape << 16 | uint32_t{product.defCount} << 8 | product.def().bits;
  }

  std::array<Hold, kGprCount> holds_;
  uint8_t youngest_ = kFinished;
};

class GroupFormer {
 public:
  explicit GroupFormer(ori::Function& fn) : fn_(fn), builder_(fn, code_), atEntry_(fn.blocks.size()) {}

  /// A wait can shrink the state that leaves a block, but those at entries only grow, so the search ends.
  void run() {
    for (bool grew = true; grew;) {
      grew = false;
      for (size_t index = 0; index < fn_.blocks.size(); ++index) {
        const BlockId id(index);
        walk(id);
        for (const BlockId succ : fn_.blocks[id].succs) grew |= atEntry_[succ].absorb(state_) && succ <= id;
      }
    }
    rewriting_ = true;
    for (size_t index = 0; index < fn_.blocks.size(); ++index) {
      walk(BlockId(index));
      fn_.blocks[BlockId(index)].instrs.swap(code_);
    }
  }

 private:
  void walk(BlockId id) {
    const ori::Block& block = fn_.blocks[id];
    state_ = atEntry_[id];
    code_.clear();
    uncommitted_ = false;
    for (Instr* instr : block.instrs) {
      builder_.setLine(instr->line);
      if (instr->opcode == Opcode::GMMA) {
        addProduct(*instr);
      } else if (isGroupWait(*instr)) {
        addWait(instr->use(0).bits);
      } else if (isGroupCommit(*instr)) {
        addCommit();
      } else if (instr->opcode != Opcode::WARPGROUP) {
        addOther(*instr, block);
      }
    }
  }

  void addProduct(Instr& product) {
    if (const std::optional<uint32_t> pending = state_.waitBefore(product))
      forceWait(*pending, Cause::Touched, product);
    const GprSet registers = gprsOf(product);
    if ((registers & touched_).any()) {
      if (rewriting_) fn_.code.addedWaits.push_back({Cause::Regrouped, product.line, last_->line});
      close();
    }
    if (last_ == nullptr) open();
    last_ = &product;
    members_ |= registers;
    state_.issue(product);
    uncommitted_ = true;
    code_.push_back(&product);
    if (fn_.options.optLevel == 0) forceWait(0, Cause::Unoptimized, product);
  }

  void addCommit() {
    if (!std::exchange(uncommitted_, false) && !state_.empty()) {
      // The waits count an empty group too. A product without operands stands for it.
      open();
      last_ = &builder_.emit(Opcode::GMMA, {Mod::N64x8x16, Mod::F16}, {ori::kZero}, {});
      fn_.reshape(*last_, 1, ori::kFactor, 0);
      std::ranges::fill(last_->uses(), ori::kZero);
      last_->use(ori::kAddsSums) = ori::kFalse;
      state_.issue(*last_);
    }
    close();
  }

  /// One that has nothing to wait for is left out.
  void addWait(uint32_t pending) {
    close();
    if (state_.empty()) return;
    state_.wait(pending);
    if (rewriting_) builder_.emit(Opcode::WARPGROUP, {Mod::DEPBAR, Mod::LE, Mod::GSB0}, {}, {ori::imm(pending)});
  }

  void forceWait(uint32_t pending, Cause cause, const Instr& culprit) {
    if (rewriting_) {
      const uint32_t holder = state_.holderOf(gprsOf(culprit));
      fn_.code.addedWaits.push_back({cause, culprit.line, holder != 0 ? holder : state_.holderOf(~GprSet())});
    }
    addWait(pending);
  }

  void addOther(Instr& instr, const ori::Block& block) {
    if (!state_.empty()) {
      if (const std::optional<Cause> cause = givesUpRegisters(instr, block)) {
        forceWait(0, *cause, instr);
      } else if (const std::optional<uint32_t> pending = state_.waitBefore(instr)) {
        const Cause touch = instr.opcode == Opcode::MOV ? Cause::Copy : Cause::Touched;
        forceWait(*pending, instr.flags.spill ? Cause::Spill : touch, instr);
      }
    }
    if (last_ != nullptr) {
      touched_ |= gprsOf(instr);
      if (&instr == block.instrs.back()) close();
    }
    code_.push_back(&instr);
  }

  std::optional<Cause> givesUpRegisters(const Instr& instr, const ori::Block& block) const {
    using enum Opcode;
    if (instr.opcode == CALL || instr.opcode == RET) return Cause::Call;
    if (instr.opcode == SETMAXREG) return Cause::RegisterChange;
    // Such a branch becomes a guarded EXIT.
    const bool leaves = &instr == block.instrs.back() && std::ranges::any_of(block.succs, [&](BlockId succ) {
      return fn_.blocks[succ].instrs.front()->opcode == EXIT;
    });
    return leaves || instr.opcode == EXIT ? std::optional(Cause::Exit) : std::nullopt;
  }

  void open() { arrival_ = rewriting_ ? &builder_.emit(Opcode::WARPGROUP, {Mod::ARRIVE}, {}, {}) : nullptr; }

  void close() {
    if (last_ == nullptr) return;
    if (rewriting_) {
      last_->mods.add(Mod::GSB0);
      // As its sources, the group's registers are settled by the time of the arrival.
      fn_.reshape(*arrival_, 0, members_.count(), 0);
      Operand* slot = arrival_->slots;
      for (uint32_t reg = 0; reg < kGprCount; ++reg) {
        if (members_[reg]) *slot++ = Operand::ofReg(reg, ori::RegFile::Gpr);
      }
    }
    state_.commit();
    last_ = nullptr;
    members_.reset();
    touched_.reset();
  }

  ori::Function& fn_;
  std::vector<Instr*> code_;
  ori::Builder builder_;
  IdMap<BlockId, Unfinished> atEntry_;
  Unfinished state_;
  bool rewriting_ = false;
  /// This block has had a product since its last commit, so a group that was cut short can stand for the next one.
  bool uncommitted_ = false;
  /// The open group: its ends, its registers, and those that other instructions have touched since it began.
  Instr* arrival_ = nullptr;
  Instr* last_ = nullptr;
  GprSet members_;
  GprSet touched_;
};

}  // namespace

void finishWarpgroupCode(ori::Function& fn) {
  if (fn.mayContain(Opcode::GMMA) || fn.mayContain(Opcode::WARPGROUP)) GroupFormer(fn).run();
  repeatRegisterRequests(fn);
}

}  // namespace ptxng::warpgroup
