#include <algorithm>
#include <utility>

#include "opt/passes.h"
#include "ori/builder.h"
#include "ori/warpgroup.h"
#include "warp/uniform_twins.h"
#include "warp/whole_requests.h"
#include "warpgroup/passes.h"

namespace ptxng::warpgroup {
namespace {

using ori::Instr;
using ori::kDescriptorSlots;
using ori::Mod;
using ori::Opcode;
using ori::Operand;
using ori::RegFile;

/// Products take turns with this many sets of staging registers, so that the next descriptors can be set early.
constexpr uint32_t kDescriptorSets = 3;

class OperandBinder {
 public:
  explicit OperandBinder(ori::Function& fn) : fn_(fn), builder_(fn, code_) {}

  void run() {
    for (ori::Block& block : fn_.blocks) {
      if (std::ranges::none_of(block.instrs, [](const Instr* instr) { return instr->opcode == Opcode::GMMA; }))
        continue;
      staged_ = {};
      groupStart_ = kNoGroup;
      for (Instr* instr : block.instrs) {
        if (instr->opcode == Opcode::GMMA) {
          bind(*instr);
        } else if (instr->opcode == Opcode::WARPGROUP) {
          groupStart_ = instr->mods.has(Mod::ARRIVE) ? code_.size() : kNoGroup;
        }
        // Other users of the staging registers are expanded later, so no scheduler would see the conflict.
        if (instr->form != ori::Form::Machine && !instr->isPhi()) instr->flags.anchored = true;
        if (instr->isStaged() || std::ranges::any_of(instr->defs(), &Operand::isReg) || effectsOf(*instr).control)
          staged_ = {};
        code_.push_back(instr);
      }
      block.instrs.swap(code_);
      code_.clear();
    }
  }

 private:
  static constexpr size_t kNoGroup = ~size_t{0};

  void bind(Instr& product) {
    builder_.setLine(product.line);
    tieSums(product);
    const size_t start = code_.size();
    for (Operand& sum : product.tied()) materialise(sum);
    for (Operand& source : heldSources(product).subspan(product.mods.has(Mod::SP) ? 0 : 1)) materialise(source);
    // Written after the fence, they would cut the group in two.
    if (groupStart_ != kNoGroup) {
      std::rotate(code_.data() + groupStart_, code_.data() + start, code_.data() + code_.size());
      groupStart_ += code_.size() - start;
    }
    stageDescriptors(product);
    Operand& addsSums = product.use(ori::kAddsSums);
    if (addsSums.isImm()) return;
    const Operand agreed = fn_.newValue(RegFile::UPred);
    builder_.emit(Opcode::VOTEU, {Mod::ANY}, {ori::kZero, agreed}, {addsSums.isUndef() ? ori::kTrue : addsSums});
    addsSums = agreed;
  }

  void tieSums(Instr& product) {
    const std::span<const Operand> old = product.uses().last(product.defCount);
    const llvm::SmallVector<Operand, 128> sums(old.begin(), old.end());
    const bool adds = !product.use(ori::kAddsSums).is(0);
    fn_.reshape(product, product.defCount, product.useCount - product.defCount, adds ? product.defCount : 0);
    std::ranges::transform(std::span(sums).first(product.tiedCount), product.tied().begin(), &Operand::plain);
  }

  void materialise(Operand& slot) {
    if (!slot.isValue()) slot.retarget(builder_.copy(slot.isUndef() ? ori::kZero : slot.plain()));
  }

  void stageDescriptors(Instr& product) {
    const uint32_t first = turn_++ % kDescriptorSets * kDescriptorSlots;
    const bool inRegisters = product.useCount > ori::kFactor;
    for (uint32_t word = 0; word < kDescriptorSlots; ++word) {
      Operand& slot = product.use(ori::kDescriptors + word);
      const Operand staging = Operand::ofReg(ori::kFirstStagingRegister + first + word, RegFile::UGpr);
      const Operand source = slot.isUndef() ? ori::kZero : slot.plain();
      const bool wanted = !inRegisters || word >= kDescriptorSlots / 2;
      if (wanted && std::exchange(staged_[first + word], source) != source) {
        warp::copyToUniform(builder_, staging, source);
      }
      slot.retarget(staging);
    }
  }

  ori::Function& fn_;
  std::vector<Instr*> code_;
  ori::Builder builder_;
  /// What each staging register is known to hold.
  std::array<Operand, size_t{kDescriptorSets} * kDescriptorSlots> staged_;
  uint32_t turn_ = 0;
  size_t groupStart_ = kNoGroup;  ///< The place in `code_` of the fence that the next product follows.
};

}  // namespace

void bindOperands(ori::Function& fn) {
  warp::bindWholeRequests(fn);
  if (!fn.mayContain(Opcode::GMMA)) return;
  fn.resources.stagesUniforms = true;
  OperandBinder(fn).run();
  // Sums that are not added may have had no other reader.
  if (fn.options.optLevel > 0) opt::removeDeadCode(fn);
}

}  // namespace ptxng::warpgroup
