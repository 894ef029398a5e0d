// Liveness, phis and spilling all cost the number of live values times the number of edges. Where that product is far
// beyond what registers could hold, most variables go to the stack before any of that work starts.
#include <algorithm>
#include <numeric>
#include <queue>

#include "lower/flow_builder.h"

namespace ptxng::lower {

class Crowding {
 public:
  explicit Crowding(FlowBuilder& builder) : builder_(builder), fn_(builder.fn()), edgesBefore_(1) {
    edgesBefore_.reserve(fn_.blocks.size() + 1);
    for (const ori::Block& block : fn_.blocks) edgesBefore_.push_back(edgesBefore_.back() + block.preds.size());
  }

  void relieve(bool phisEverywhere) {
    if (!isCrowded(phisEverywhere)) return;
    placeOnStack(chooseEvicted());
    addAccesses();
  }

 private:
  /// The average of live variables that any function may have, and more of them for a small one.
  static constexpr uint64_t kAlwaysTolerated = 256;
  static constexpr uint64_t kToleratedIfSmall = 640;
  static constexpr uint64_t kToleratedWithPhis = 48;
  static constexpr uint64_t kSmallAllowance = 2'000'000;
  static constexpr uint64_t kTinyAllowance = 50'000;
  /// What stays in SSA form: this average, and each variable that is live on few edges.
  static constexpr uint64_t kKept = 24;
  static constexpr uint64_t kShortLife = 16;

  /// It is live only from block `first` to block `last`.
  struct Life {
    FlowBuilder::VariableState* variable;
    BlockId first;
    BlockId last;
    uint32_t bindings = 0;
  };
  struct Access {
    BlockId block;
    uint32_t position;
    bool stores;
    Operand value;
    uint32_t offset;
  };

  bool isCrowded(bool phisEverywhere) {
    const uint64_t edges = edgesBefore_.back();
    uint64_t budget = std::min(kAlwaysTolerated * edges + kSmallAllowance, kToleratedIfSmall * edges + kTinyAllowance);
    if (phisEverywhere) budget = kToleratedWithPhis * edges;
    if (builder_.variables_.size() * edges <= budget) return false;
    uint64_t bound = 0;
    for (FlowBuilder::VariableState& variable : builder_.variables_) {
      if (variable.placeholders == FlowBuilder::kEndOfList) continue;
      const Life& life = lives_.emplace_back(lifeOf(variable));
      bound += edgesBefore_[life.last.index() + 1] - edgesBefore_[life.first.index()];
    }
    if (bound <= budget) return false;
    stamps_.assign(fn_.blocks.size());
    return !std::ranges::all_of(lives_, [&](const Life& life) { return fits(life, budget); });
  }

  Life lifeOf(FlowBuilder::VariableState& variable) const {
    Life life = {&variable, BlockId(fn_.blocks.size() - 1), BlockId(0)};
    builder_.forEachBinding(variable.assignments, [&](const FlowBuilder::Binding& binding) {
      life.first = std::min(life.first, builder_.cycles_[binding.block].first);
      life.last = std::max(life.last, binding.block);
      ++life.bindings;
    });
    builder_.forEachBinding(variable.placeholders, [&](const FlowBuilder::Binding& binding) {
      life.last = std::max(life.last, builder_.cycles_[binding.block].last);
      ++life.bindings;
    });
    life.first = std::min(life.first, life.last);
    return life;
  }

  /// Takes the edges on which the variable is live from `budget`, and gives up when that runs out.
  bool fits(const Life& life, uint64_t& budget) {
    ++stamp_;
    pending_.clear();
    builder_.forEachBinding(life.variable->assignments, [&](const auto& binding) { stamps_[binding.block] = stamp_; });
    builder_.forEachBinding(life.variable->placeholders, [&](const auto& binding) {
      stamps_[binding.block] = stamp_;
      pending_.push_back(binding.block);
    });
    while (!pending_.empty()) {
      const auto& preds = fn_.blocks[pending_.pop_back_val()].preds;
      if (preds.size() > budget) return false;
      budget -= preds.size();
      for (const BlockId pred : preds) {
        if (pred >= life.first && std::exchange(stamps_[pred], stamp_) != stamp_) pending_.push_back(pred);
      }
    }
    return true;
  }

  /// The variables that most blocks name have the first claim to stay.
  std::vector<Life> chooseEvicted() {
    std::ranges::stable_sort(lives_, std::greater(), &Life::bindings);
    uint64_t budget = kKept * edgesBefore_.back();
    std::erase_if(lives_, [&](const Life& life) {
      uint64_t own = kShortLife;
      return fits(life, own) || fits(life, budget);
    });
    return std::move(lives_);
  }

  void placeOnStack(std::vector<Life> evicted) {
    std::ranges::stable_sort(evicted, {}, &Life::first);
    uint32_t& top = fn_.resources.frameBytes;
    top = llvm::alignTo(top, sizeof(uint32_t));
    using Taken = std::pair<BlockId, uint32_t>;
    std::priority_queue<Taken, std::vector<Taken>, std::greater<>> taken;
    for (const Life& life : evicted) {
      uint32_t offset = top;
      if (!taken.empty() && taken.top().first < life.first) {
        offset = taken.top().second;
        taken.pop();
      } else {
        top += sizeof(uint32_t);
      }
      taken.emplace(life.last, offset);
      for (const bool stores : {false, true}) {
        uint32_t& list = stores ? life.variable->assignments : life.variable->placeholders;
        builder_.forEachBinding(std::exchange(list, FlowBuilder::kEndOfList), [&](const auto& binding) {
          accesses_.push_back({binding.block, binding.position, stores, binding.value, offset});
        });
      }
    }
  }

  void addAccesses() {
    // A lowering may assign a result before it emits the instruction.
    IdMap<ori::ValueId, std::pair<BlockId, uint32_t>> defined(fn_.values.size());
    for (size_t index = 0; index < fn_.blocks.size(); ++index) {
      for (const auto [position, instr] : llvm::enumerate(fn_.blocks[BlockId(index)].instrs)) {
        for (const Operand def : instr->defs()) {
          if (def.isValue()) defined[def.value()] = {BlockId(index), position + 1};
        }
      }
    }
    for (Access& access : accesses_) {
      if (access.value.isValue() && defined[access.value.value()].first == access.block)
        access.position = std::max(access.position, defined[access.value.value()].second);
    }
    std::ranges::stable_sort(accesses_, {}, [](const Access& a) { return std::tuple(a.block, a.position, a.stores); });
    std::vector<ori::Instr*> code;
    ori::Builder builder(fn_, code);
    for (auto next = accesses_.begin(); next != accesses_.end();) {
      const BlockId block = next->block;
      for (const auto [position, instr] : llvm::enumerate(fn_.blocks[block].instrs)) {
        builder.setLine(instr->line);
        for (; next != accesses_.end() && next->block == block && next->position == position; ++next)
          emitAccess(*next, builder);
        code.push_back(instr);
      }
      fn_.blocks[block].instrs = code;
      code.clear();
    }
  }

  /// A load defines the placeholder itself.
  void emitAccess(const Access& access, ori::Builder& builder) const {
    const bool isFlag = isPredicate(access.value.file);
    const auto offset = static_cast<int32_t>(access.offset);
    if (access.stores) {
      const Operand word = isFlag ? builder.select(access.value, ori::imm(1), ori::kZero) : access.value;
      builder.emit(ori::Opcode::STL, {}, {}, {ori::stackPointer(), word}).offset = offset;
      return;
    }
    const Operand word = isFlag ? fn_.newValue() : access.value;
    builder.emit(ori::Opcode::LDL, {}, {word}, {ori::stackPointer()}).offset = offset;
    if (!isFlag) return;
    const Operand flag = builder.compare(ori::Mod::NE, ori::Sign::Unsigned, word, ori::kZero);
    builder.emit(ori::Opcode::MOV, {}, {access.value}, {flag});
  }

  FlowBuilder& builder_;
  ori::Function& fn_;
  std::vector<uint64_t> edgesBefore_;
  std::vector<Life> lives_;
  std::vector<Access> accesses_;
  IdMap<BlockId, uint32_t> stamps_;
  llvm::SmallVector<BlockId> pending_;
  uint32_t stamp_ = 0;
};

void FlowBuilder::relieveCrowding(bool phisEverywhere) { Crowding(*this).relieve(phisEverywhere); }

}  // namespace ptxng::lower
