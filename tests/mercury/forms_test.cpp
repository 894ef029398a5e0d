// Confirms every field of the ISA description against nvdisasm.
#include <catch2/catch.hpp>
#include <cstdio>
#include <random>

#include "common/environment.h"
#include "mercury/codec.h"
#include "mercury/comparison.h"
#include "mercury/isa.h"

namespace ptxng::test {
namespace {

using namespace mercury;

/// Makes words of one form with random fields.
class WordMaker {
 public:
  Bits make(const Form& form) {
    Bits bits = toBits(form.fixedBits) | kGuardField.place(random_()) | kGuardInvertField.place(random_()) |
                kStallField.place(2) | kKeepWarpField.place(1) | kWriteScoreboardField.place(Control::kNoScoreboard) |
                kReadScoreboardField.place(Control::kNoScoreboard);
    size_t modifiers = 0;
    for (const ModifierGroup& group : isa_.groups(form)) {
      const Choice& choice = isa_.choices(group)[random_() % group.choices.count];
      bits |= Bits{choice.bits} << kWindowShift;
      modifiers += choice.count;
    }
    if (modifiers > Mods::kCapacity) return make(form);
    for (const Slot& slot : isa_.slots(form)) bits |= operand(slot);
    return bits;
  }

 private:
  /// Zero and all ones print in ways of their own, so they come often.
  uint64_t value() {
    const uint64_t kind = random_() % 8;
    return kind == 0 ? 0 : (kind == 1 ? ~uint64_t{0} : random_());
  }

  Bits operand(const Slot& slot) {
    Bits bits = slot.reg.place(slot.kind == OperandKind::Scoreboard ? random_() % 6 : value()) |
                slot.ureg.place(value()) | slot.descriptor.place(value()) | slot.bank.place(random_() % 18);
    const uint64_t number = slot.kind == OperandKind::Target ? random_() % 0x100000 : value();
    bits |= slot.value.place(number) | slot.valueHigh.place(number >> slot.value.size);
    for (const uint8_t bit : {slot.negateBit, slot.absoluteBit, slot.invertBit, slot.reuseBit}) {
      if (bit != 0) bits |= Field{bit, 1}.place(random_());
    }
    const uint64_t selector = random_() % slot.selector.limit();
    return slot.selectors[selector] != Selector::None ? bits | slot.selector.place(selector) : bits;
  }

  const Isa& isa_ = sm90Isa();
  std::mt19937_64 random_{90};
};

TEST_CASE("random words of every form print as nvdisasm prints them", "[forms]") {
  if (!haveNvidiaTool("nvdisasm")) return;
  const Isa& isa = sm90Isa();
  WordMaker maker;
  std::vector<Word> words;
  for (const Form& form : isa.forms.subspan(1)) {
    for (int round = 0; round < 40; ++round) words.push_back(toWord(maker.make(form)));
  }
  const std::string faults = codecFaults(words);
  std::fputs(faults.c_str(), stdout);
  CHECK(faults.empty());
}

}  // namespace
}  // namespace ptxng::test
