#include "random_function.h"

#include <algorithm>
#include <array>
#include <random>

#include "analysis/dominators.h"
#include "ori/builder.h"
#include "ori/cfg.h"

namespace ptxng::test {
namespace {

using ori::BlockId;
using ori::Instr;
using ori::Mod;
using ori::Opcode;
using ori::Operand;
using ori::RegFile;
using ori::Vec;

class Generator {
 public:
  Generator(ori::Function& fn, uint32_t seed) : fn_(fn), random_(seed), builder_(fn, unused_) {
    windows_ = {4 + below(70), 2 + below(12), 8};
    allConverged_ = below(4) == 0;
  }

  void run() {
    makeFlow(1 + below(14));
    const analysis::Dominators dominators(fn_);
    IdMap<BlockId, Pool> pools(fn_.blocks.size());
    for (size_t index = 0; index < fn_.blocks.size(); ++index) {
      const BlockId id(index);
      if (index > 0) pool_ = pools[dominators.parent(id)];
      fill(id);
      pools[id] = pool_;
    }
    for (const ori::Block& block : fn_.blocks) {
      for (size_t edge = 0; edge < block.preds.size(); ++edge) {
        pool_ = pools[block.preds[edge]];
        for (Instr* phi : block.phis()) phi->use(edge) = looseSource(phi->def().file);
      }
    }
    fn_.stage = ori::Stage::Legal;
  }

 private:
  /// The values that dominate the present place: general, predicate and uniform ones.
  using Pool = std::array<std::vector<Operand>, 3>;

  uint32_t below(size_t bound) { return random_() % bound; }

  void makeFlow(uint32_t count) {
    fn_.blocks.resize(count);
    for (uint32_t index = 0; index + 1 < count; ++index) {
      for (uint32_t extra = below(8) == 0 ? 2 : below(2); extra > 0; --extra) {
        const BlockId target(1 + below(count - 1));
        const auto& succs = fn_.blocks[BlockId(index)].succs;
        if (target.index() != index + 1 && std::ranges::count(succs, target) == 0) addEdge(fn_, BlockId(index), target);
      }
      addEdge(fn_, BlockId(index), BlockId(index + 1));
    }
  }

  Operand pick(RegFile file) {
    const std::vector<Operand>& values = pool_[static_cast<size_t>(file)];
    return values[values.size() - 1 - below(std::min<size_t>(values.size(), windows_[static_cast<size_t>(file)]))];
  }

  /// Half of the runs are values that were defined next to each other.
  Vec pickRun(size_t width, RegFile file = RegFile::Gpr) {
    const std::vector<Operand>& values = pool_[static_cast<size_t>(file)];
    const size_t first = std::ranges::find(values, pick(file)) - values.begin();
    if (below(2) == 0 && first + width <= values.size()) return Vec(std::span(values).subspan(first, width));
    Vec run;
    while (run.size() < width) run.push(pick(file));
    return run;
  }

  /// For a phi or a tied source.
  Operand looseSource(RegFile file) {
    const uint32_t choice = below(16);
    if (choice == 0) return Operand::undefined(file);
    if (choice == 1) return file == RegFile::Pred ? ori::boolean(below(2) == 0) : ori::imm(below(3));
    return pick(choice == 2 && file == RegFile::Gpr ? RegFile::UGpr : file);
  }

  void publish(const Instr& instr) {
    for (const Operand def : instr.defs()) {
      if (def.isValue()) pool_[static_cast<size_t>(def.file)].push_back(def.plain());
    }
  }

  void fill(BlockId id) {
    ori::Block& block = fn_.blocks[id];
    block.position = id.index();
    block.converged = id.index() == 0 || allConverged_;
    block.cold = id.index() > 0 && below(10) == 0;
    builder_.appendTo(block.instrs);
    if (id.index() == 0) {
      defineFirstValues();
    } else if (block.preds.size() > 1 || below(8) == 0) {
      for (uint32_t count = below(windows_[0] / 2 + 4); count > 0; --count) addPhi(block.preds.size());
      if (!allConverged_ && below(4) == 0) builder_.emit(Opcode::BSYNC, {}, {}, {Operand::ofReg(0, RegFile::Barrier)});
    }
    for (uint32_t count = below(40); count > 0; --count) {
      addInstr();
      if (builder_.last().form == ori::Form::Machine && below(5) == 0) guardLast();
      publish(builder_.last());
    }
    addBranch(block);
  }

  void defineFirstValues() {
    for (int32_t index = 0; index < 4; ++index) {
      publish(
          builder_.emit(Opcode::ULDC, {Mod::N64}, {builder_.newValues(2, RegFile::UGpr)}, {ori::kZero, ori::kZero}));
      builder_.last().offset = 8 * index;
      publish(builder_.emit(Opcode::LDS, {}, {fn_.newValue()}, {ori::stackPointer()}));
      builder_.compare(Mod::LT, ori::Sign::Signed, pick(RegFile::Gpr), ori::imm(index));
      publish(builder_.last());
    }
  }

  void addPhi(size_t sourceCount) {
    const uint32_t choice = below(12);
    const RegFile file = choice < 3 ? RegFile::Pred : choice == 3 && allConverged_ ? RegFile::UGpr : RegFile::Gpr;
    Instr& phi = builder_.emit(Opcode::MOV, {}, {fn_.newValue(file)}, {});
    phi.form = ori::Form::Phi;
    fn_.reshape(phi, 1, sourceCount, 0);
    publish(phi);
  }

  void addInstr() {
    const auto gpr = [&] { return pick(RegFile::Gpr); };
    const size_t width = size_t{1} << below(3);
    const Mod size = width == 1 ? Mod::None : width == 2 ? Mod::N64 : Mod::N128;
    switch (below(14)) {
      case 0: {
        Vec results = builder_.newValues(width);
        if (below(4) == 0) results[below(width)] = ori::kZero;
        builder_.emit(Opcode::LDG, {Mod::E, size}, {results}, {pickRun(2), ori::globalDescriptor()});
        break;
      }
      case 1:
        builder_.emit(Opcode::STG, {Mod::E, size}, {}, {pickRun(2), pickRun(width), ori::globalDescriptor()});
        break;
      case 2:
        builder_.op64(Opcode::DFMA, {},
                      {pickRun(2), pickRun(2, below(4) == 0 ? RegFile::UGpr : RegFile::Gpr), pickRun(2)});
        break;
      case 3:
      case 4:
        builder_.test(Opcode::ISETP, {Mod::LT, Mod::AND}, {gpr(), gpr(), pick(RegFile::Pred)});
        break;
      case 5:
        builder_.select(inverted(pick(RegFile::Pred)), gpr(), gpr());
        break;
      case 6:
        builder_.copy(below(2) == 0 ? ori::imm(below(4)) : pick(static_cast<RegFile>(below(3))));
        break;
      case 7:
        builder_.loadConstant(0, 8 * below(4), 1 + below(2));
        break;
      case 8:
        builder_.add(ori::stackPointer(), ori::imm(below(3)));
        break;
      case 9:
        builder_.emit(Opcode::SHFL, {Mod::IDX}, {fn_.newValue(), builder_.newPredicate()}, {gpr(), gpr(), gpr(), gpr()})
            .form = ori::Form::Masked;
        break;
      case 10:
        builder_.emit(Opcode::IADD3, {}, {fn_.newValue(), builder_.newPredicate()}, {gpr(), -gpr(), gpr()});
        break;
      default:
        builder_.multiply(gpr(), gpr(), gpr());
    }
  }

  void guardLast() {
    Instr& instr = builder_.last();
    fn_.reshape(instr, instr.defCount, instr.useCount, instr.defCount);
    instr.guard() = pick(RegFile::Pred);
    for (size_t slot = 0; slot < instr.defCount; ++slot) instr.tied()[slot] = looseSource(instr.def(slot).file);
  }

  void addBranch(const ori::Block& block) {
    if (block.succs.size() > 2) {
      builder_.emit(Opcode::BRX, {}, {}, {pickRun(2)}).offset = static_cast<int32_t>(fn_.jumpTables.size());
      fn_.jumpTables.push_back({0, {0, 1, 2}});
      return;
    }
    Instr& branch = builder_.emit(block.succs.empty() ? Opcode::EXIT : Opcode::BRA, {}, {}, {});
    if (block.succs.size() == 2) branch.guard() = below(2) == 0 ? pick(RegFile::Pred) : inverted(pick(RegFile::Pred));
  }

  ori::Function& fn_;
  std::mt19937 random_;
  std::vector<Instr*> unused_;
  ori::Builder builder_;
  Pool pool_;
  /// Sources come from this many of the latest values.
  std::array<uint32_t, 3> windows_{};
  bool allConverged_ = false;
};

}  // namespace

ori::Function randomFunction(uint32_t seed, uint32_t registerLimit) {
  ori::Function fn("random", *target::findTarget("sm_90"), {.optLevel = static_cast<uint8_t>(seed % 8 == 0 ? 0 : 3)});
  fn.resources.registerLimit = registerLimit;
  fn.resources.frameBytes = 8 * (seed % 3);
  Generator(fn, seed).run();
  return fn;
}

}  // namespace ptxng::test
