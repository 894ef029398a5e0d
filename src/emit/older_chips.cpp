#include "emit/older_chips.h"

#include <algorithm>

#include "emit/saved_registers.h"
#include "ori/abi.h"
#include "ori/builder.h"
#include "target/timing.h"

namespace ptxng::emit {
namespace {

using ori::Instr;
using ori::kZero;
using ori::Mod;
using ori::Opcode;
using ori::Operand;
using target::Feature;

void clearBarriers(ori::Function& fn) {
  std::vector<Instr*> code;
  ori::Builder builder(fn, code);
  for (ori::Block& block : fn.blocks) {
    for (Instr* instr : block.instrs) {
      if (instr->opcode == Opcode::BSSY) {
        builder.setLine(instr->line);
        Instr& clear = builder.emit(Opcode::BMOV, {Mod::CLEAR}, {kZero}, {instr->def()});
        clear.guard() = instr->guard();
        clear.control.waitMask = instr->control.waitMask;
      }
      code.push_back(instr);
    }
    block.instrs.swap(code);
    code.clear();
  }
}

void padWithIdleSums(ori::Function& fn) {
  for (const ori::Block& block : fn.blocks) {
    for (Instr* instr : block.instrs) {
      if (instr->opcode != Opcode::NOP || instr->flags != ori::InstrFlags() || instr->control.waitMask != 0) continue;
      fn.setOpcode(*instr, Opcode::UIADD3);
      fn.reshape(*instr, 1, 3, 0);
      std::fill_n(instr->slots, 4, kZero);
      instr->guard() = ori::kFalse;
    }
  }
}

/// Lanes exchange values only if they run one instruction together. So all regions of a kind call one routine, where
/// the lanes meet at a WARPSYNC. Nothing is in flight at either end of a region, so any region's controls will do.
class CollectiveOutliner {
 public:
  explicit CollectiveOutliner(ori::Function& fn) : fn_(fn), builder_(fn, code_) {}

  void run() {
    for (ori::Block& block : fn_.blocks) {
      for (auto next = block.instrs.begin(); next != block.instrs.end(); ++next) {
        if (!(*next)->mods.has(Mod::COLLECTIVE)) {
          code_.push_back(*next);
          continue;
        }
        const auto end = std::ranges::find(next, block.instrs.end(), Opcode::ENDCOLLECTIVE, &Instr::opcode);
        call({next, end + 1});
        next = end;
      }
      block.instrs.swap(code_);
      code_.clear();
    }
    for (std::vector<Instr*>& routine : routines_) fn_.blocks.add({.instrs = std::move(routine), .cold = true});
  }

 private:
  static const Instr& operationOf(std::span<Instr* const> region) {
    const auto found =
        std::ranges::find_if(region.subspan(1), [](const Instr* instr) { return instr->flags.anchored; });
    return **found;
  }

  void call(std::span<Instr* const> region) {
    Instr& opening = *region.front();
    const Instr& operation = operationOf(region);
    const ori::Vec pair = {gpr(region.back()->offset), gpr(region.back()->offset + 1)};
    const auto routine = std::ranges::find_if(routines_, [&](const std::vector<Instr*>& known) {
      const Instr& other = operationOf(known);
      return other.opcode == operation.opcode && other.mods == operation.mods;
    });
    builder_.setLine(opening.line);
    builder_.emit(Opcode::MOV, {}, {pair.high()}, {kZero}).control = {
        .stall = 2, .waitMask = std::exchange(opening.control.waitMask, 0)};
    Instr& address = builder_.emit(Opcode::MOV, {}, {pair.low()}, {ori::imm(1)});
    address.control.stall = target::kLongestAfterRead;
    address.offset = ori::abi::kToReturnAddress;
    Instr& jump = builder_.emit(Opcode::BRA, {Mod::REL, Mod::NOINC}, {}, {});
    jump.control.stall = target::kLongestAfterRead;
    jump.offset = static_cast<int32_t>(fn_.blocks.size() + (routine - routines_.begin()));
    if (routine != routines_.end()) return;

    // Groups with different masks may leave a plain WARPSYNC together. For sm_75 the lowering has seen to that.
    const bool countsBystanders =
        fn_.target->has(mercury::Mnemonic::REDUX) &&
        (operation.opcode == Opcode::VOTE || operation.opcode == Opcode::MATCH || operation.opcode == Opcode::REDUX);
    opening.mods = opening.mods.without(Mod::COLLECTIVE).with(countsBystanders ? Mod::EXCLUSIVE : Mod::None);
    builder_.rewrite(*region.back(), Opcode::ENDCOLLECTIVE, {Mod::REL, Mod::NODEC}, {pair});
    routines_.emplace_back(region.begin(), region.end());
  }

  ori::Function& fn_;
  std::vector<Instr*> code_;
  ori::Builder builder_;
  std::vector<std::vector<Instr*>> routines_;
};

}  // namespace

void fitOlderChips(ori::Function& fn) {
  if (fn.target->has(mercury::Mnemonic::ENDCOLLECTIVE)) return;
  if (fn.target->has(Feature::ClearedBarriers) && fn.mayContain(Opcode::BSSY)) clearBarriers(fn);
  if (fn.target->has(Feature::IdlePadding)) padWithIdleSums(fn);
  if (fn.mayContain(Opcode::ENDCOLLECTIVE)) CollectiveOutliner(fn).run();
  std::vector<Instr*>& entry = fn.blocks[ori::BlockId(0)].instrs;
  for (size_t count = preambleOf(fn).size(); count != 0; --count) {
    Instr* room = fn.newInstr(Opcode::NOP, 0, 0);
    room->line = entry.front()->line;
    entry.insert(entry.begin(), room);
  }
}

/// Each kernel that ptxas makes for sm_87 starts so. UR2 seems to tell whether the warp's slot has been through it.
std::vector<mercury::Instruction> preambleOf(const ori::Function& fn) {
  using enum mercury::Mnemonic;
  using enum mercury::OperandKind;
  std::vector<mercury::Instruction> code;
  if (!fn.isKernel || !fn.target->has(Feature::BarrierPreamble)) return code;
  using Operands = std::initializer_list<mercury::Operand>;
  const auto add = [&](mercury::Mnemonic mnemonic, ori::Mods mods, uint8_t stall, Operands defs, Operands uses) {
    code.push_back({mnemonic, mods, {.stall = stall, .yield = stall > target::kMaxStallWithoutYield}});
    for (const mercury::Operand& def : defs) code.back().addDef(def);
    for (const mercury::Operand& use : uses) code.back().addUse(use);
  };
  constexpr mercury::Operand kMark = {UGpr, 2};
  constexpr uint8_t kLast = target::kBarrierRegisterCount - 1;
  add(ISETP, {Mod::NE, Mod::U32, Mod::AND}, 13, {{Pred, 0}}, {{Gpr}, kMark});
  add(BRA, {}, 5, {}, {{Target}});
  code.back().guard = {Pred, 0};
  add(BMOV, {Mod::N32}, 4, {{Barrier, 0}}, {{.kind = Imm, .value = 0xffffffff}});
  for (uint8_t barrier = 1; barrier <= kLast; ++barrier)
    add(BMOV, {Mod::N32, Mod::CLEAR}, 4, {{Barrier, barrier}}, {{Barrier, static_cast<uint8_t>(barrier - 1)}});
  add(BMOV, {Mod::N32}, 4, {{Barrier, kLast}}, {{Imm}});
  add(UMOV, {}, 2, {kMark}, {{.kind = Imm, .value = 1}});
  code[1].uses()[0].value = static_cast<int64_t>(code.size() * mercury::kInstructionBytes);
  return code;
}

}  // namespace ptxng::emit
