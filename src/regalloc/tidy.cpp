// Removes copies once their registers are known.
#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "ori/builder.h"
#include "regalloc/regalloc.h"

namespace ptxng::regalloc {
namespace {

using ori::BlockId;
using ori::Instr;
using ori::Opcode;
using ori::Operand;

constexpr size_t kGprNames = 256;

bool isGpr(Operand slot) { return slot.isReg() && slot.file == ori::RegFile::Gpr; }

bool isPlainGprCopy(const Instr& instr) {
  return instr.is(Opcode::MOV) && isGpr(instr.def()) && !instr.isGuarded() && !instr.use(0).hasModifiers();
}

/// Numbers what the general registers hold. Equal numbers mean equal bits.
class RegisterContents {
 public:
  /// Returns false if `instr` is a copy that changes nothing.
  bool apply(const Instr& instr) {
    if (isPlainGprCopy(instr) && (instr.use(0).isImm() || isGpr(instr.use(0)))) {
      const uint64_t number = instr.use(0).isImm() ? instr.use(0).bits : numberOf(instr.use(0).bits);
      return std::exchange(numbers_[instr.def().bits], Entry{number, epoch_}) != Entry{number, epoch_};
    }
    for (const Operand def : instr.defs()) {
      if (isGpr(def)) numbers_[def.bits].epoch = 0;
    }
    return true;
  }

  void forget() { ++epoch_; }

 private:
  struct Entry {
    uint64_t number = 0;  ///< A constant is its own number.
    uint32_t epoch = 0;

    bool operator==(const Entry&) const = default;
  };

  uint64_t numberOf(uint32_t reg) {
    if (numbers_[reg].epoch != epoch_) numbers_[reg] = {nextNumber_++, epoch_};
    return numbers_[reg].number;
  }

  std::array<Entry, kGprNames> numbers_;
  uint64_t nextNumber_ = uint64_t{1} << 32;
  uint32_t epoch_ = 1;
};

}  // namespace

void dropRedundantCopies(ori::Function& fn) {
  RegisterContents contents;
  for (size_t index = 0; index < fn.blocks.size(); ++index) {
    ori::Block& block = fn.blocks[BlockId(index)];
    if (block.preds.size() != 1 || block.preds.front() != BlockId(index - 1)) contents.forget();
    std::erase_if(block.instrs, [&](const Instr* instr) { return !contents.apply(*instr); });
  }
}

void zeroPairsAtOnce(ori::Function& fn) {
  struct Access {
    uint32_t time = 0;
    Instr* zeroing = nullptr;  ///< If that is what it was.
  };
  std::array<Access, kGprNames> latest;
  std::vector<Instr*> unused;
  ori::Builder builder(fn, unused);
  uint32_t time = 0;
  for (ori::Block& block : fn.blocks) {
    const auto zeroes = [](const Instr* instr) { return isPlainGprCopy(*instr) && instr->use(0).is(0); };
    if (std::ranges::count_if(block.instrs, zeroes) < 2) continue;
    uint32_t blockStart = time;
    std::erase_if(block.instrs, [&](Instr* instr) {
      if (!zeroes(instr)) {
        ++time;
        if (instr->opcode == Opcode::CALL) blockStart = time;
        for (const Operand slot : std::span(instr->slots, instr->defCount + instr->useCount)) {
          if (isGpr(slot)) latest[slot.bits] = {time, nullptr};
        }
        return false;
      }
      const uint32_t reg = instr->def().bits;
      const Access partner = latest[reg ^ 1];
      if (partner.zeroing == nullptr || partner.time <= std::max(blockStart, latest[reg].time)) {
        latest[reg] = {++time, instr};
        return false;
      }
      Instr& pair = *partner.zeroing;
      fn.reshape(pair, 2, 1, 0);
      for (uint32_t half = 0; half < 2; ++half) {
        pair.def(half) = Operand::ofReg((reg & ~1U) + half, ori::RegFile::Gpr);
        pair.def(half).width = half == 0 ? 2 : 0;
      }
      builder.rewrite(pair, Opcode::CS2R_64, {}, {builder.specialRegister("SRZ")});
      latest[reg] = latest[reg ^ 1] = {partner.time, nullptr};
      return true;
    });
  }
}

}  // namespace ptxng::regalloc
