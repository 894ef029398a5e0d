// Confirms every field of the ISA description against nvdisasm.
#include <algorithm>
#include <catch2/catch.hpp>
#include <cstring>
#include <random>
#include <regex>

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
  /// Tame words have aligned registers that leave room for any width. nvdisasm does not chart UR0 to UR3.
  explicit WordMaker(bool tame) : tame_(tame) {}

  Bits make(const Form& form) {
    Bits bits = toBits(form.fixedBits) | kGuardField.place(random_()) | kGuardInvertField.place(random_()) |
                kStallField.place(2) | kKeepWarpField.place(1) | kWriteScoreboardField.place(Control::kNoScoreboard) |
                kReadScoreboardField.place(Control::kNoScoreboard);
    // Only a yielding instruction may have fixed bits where reuse flags lie.
    if (form.fixedBits.high >> 58 != 0) bits &= ~kKeepWarpField.place(1);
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
  /// Some values print in ways of their own, so they come often.
  uint64_t value() {
    const std::array<uint64_t, 8> values = {0,         ~uint64_t{0}, 0xff,      uint64_t{1} << random_() % 32,
                                            random_(), random_(),    random_(), random_()};
    return values[random_() % values.size()];
  }

  Bits number(Field field) {
    const uint64_t chosen = tame_ && field.size > 4 ? random_() % 6 * 8 + 8 : value();
    return field.place(testedSm() >= 100 && chosen % 256 == kAbsent ? 0 : chosen);
  }

  Bits operand(const Slot& slot) {
    Bits bits = (slot.kind == OperandKind::Scoreboard ? slot.reg.place(random_() % 6) : number(slot.reg)) |
                number(slot.ureg) | number(slot.descriptor) | slot.bank.place(random_() % 18);
    bits |= slot.regHigh.place(random_() % 6 + 1);
    const uint64_t raw = slot.kind == OperandKind::Target ? random_() % 0x100000 : value();
    bits |= slot.value.place(raw) | slot.valueHigh.place(raw >> slot.value.size);
    for (const uint8_t bit : {slot.negateBit, slot.absoluteBit, slot.invertBit, slot.reuseBit}) {
      if (bit != 0) bits |= Field{bit, 1}.place(random_());
    }
    const uint64_t selector = random_() % slot.selector.limit();
    return slot.selectors[selector] != Selector::None ? bits | slot.selector.place(selector) : bits;
  }

  const Isa& isa_ = *findIsa(testedSm());
  bool tame_;
  std::mt19937_64 random_{90};
};

TEST_CASE("random words of every form print as nvdisasm prints them", "[forms]") {
  if (!haveNvidiaTool("nvdisasm")) return;
  const Isa& isa = *findIsa(testedSm());
  WordMaker maker(false);
  std::vector<Word> words;
  for (const Form& form : isa.forms.subspan(1)) {
    for (int round = 0; round < (testedSm() == 90 ? 40 : 12); ++round) words.push_back(toWord(maker.make(form)));
  }
  // For the other chips the description admits combinations that they lack. Only seen.txt keeps those from our code.
  if (testedSm() != 90) {
    const std::vector<std::string> texts = nvdisasmTexts(testedSm(), words);
    const std::regex nameless("^$|[?]|INVALID");
    std::vector<Word> legal;
    for (size_t index = 0; index < words.size(); ++index) {
      if (texts[index] != kIllegal && !std::regex_search(texts[index], nameless)) legal.push_back(words[index]);
    }
    CHECK(legal.size() > words.size() * 9 / 10);
    words = legal;
  }
  CHECK(codecFaults(testedSm(), words) == "");
}

TEST_CASE("every form reads and writes the registers that nvdisasm charts", "[widths]") {
  if (!haveNvidiaTool("nvdisasm") || !haveNvidiaTool("ptxas")) return;
  const Isa& isa = *findIsa(testedSm());
  WordMaker maker(true);
  std::vector<Word> words;
  for (const Form& form : isa.forms.subspan(1)) {
    const bool jumps =
        std::ranges::any_of(isa.slots(form), [](const Slot& slot) { return slot.kind == OperandKind::Target; });
    if (jumps || form.mnemonic == Mnemonic::EXIT || form.mnemonic == Mnemonic::CALL) continue;
    for (int round = 0; round < 8; ++round) words.push_back(toWord(maker.make(form)));
  }
  // nvdisasm charts only cubins, so the words replace the start of a kernel that is long enough.
  std::string ptx = ".version 9.0\n.target " + testedSpecificArchitecture() + "\n.address_size 64\n.entry host() {\n";
  for (size_t index = 0; index < words.size(); ++index) ptx += "pmevent 1;\n";
  std::string bytes = referenceCubin(ptx + "}\n", {"-arch=" + testedSpecificArchitecture(), "-O0"});
  std::memcpy(&bytes[cubin::File(bytes).kernels().at(0).codeFileOffset], words.data(), words.size() * sizeof(Word));
  writeFile(scratchPath("forms.cubin"), bytes);
  const ProgramResult result = runIsaTool("widths.py", {programPath("cubin-dis"), scratchPath("forms.cubin")});
  INFO(result.out << result.err);
  CHECK(result.status == 0);
}

}  // namespace
}  // namespace ptxng::test
