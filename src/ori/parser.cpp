#include <fmt/format.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringRef.h>

#include <algorithm>

#include "ori/spellings.h"
#include "ori/text.h"
#include "support/diagnostics.h"

namespace ptxng::ori {
namespace {

using llvm::StringRef;

template <size_t Size>
std::optional<size_t> indexOfWord(const std::array<std::string_view, Size>& words, std::string_view word) {
  const auto* found = std::find(words.begin(), words.end(), word);
  return found == words.end() ? std::nullopt : std::optional<size_t>(found - words.begin());
}

/// Reads one line at a time into a function.
class TextParser {
 public:
  TextParser(Function& fn, size_t textBytes) : fn_(fn), mostValues_(kFreeValues + kValuesPerByte * textBytes) {}

  void parseLine(StringRef text) {
    ++line_;
    rest_ = text.split("//").first.trim();
    if (rest_.empty()) return;
    if (accept("func ")) {
      parseHeader();
    } else if (accept("table ")) {
      parseTable();
    } else if (accept("b")) {
      parseBlock();
    } else {
      parseInstr();
    }
    if (!rest_.trim().empty()) fail("the end of the line");
  }

  /// Blocks that do not list their predecessors get them in block order.
  void finish() {
    if (fn_.blocks.size() == 0) fail("a block");
    IdMap<BlockId, uint8_t> listed;
    for (const Block& block : fn_.blocks) listed.add(block.preds.empty() ? 0 : 1);
    for (size_t index = 0; index < fn_.blocks.size(); ++index) {
      for (const BlockId pred : fn_.blocks[BlockId(index)].preds) requireBlock(pred);
      for (const BlockId succ : fn_.blocks[BlockId(index)].succs) {
        requireBlock(succ);
        if (listed[succ] == 0) fn_.blocks[succ].preds.emplace_back(index);
      }
    }
  }

 private:
  /// A dump leaves out the values that phases have removed, but the table of values has room for all.
  static constexpr size_t kFreeValues = 1 << 20;
  static constexpr size_t kValuesPerByte = 4;

  [[noreturn]] void fail(std::string_view expected) const {
    throw CompileError(line_, fmt::format("Expected {} near '{}'", expected, rest_.str()));
  }
  void requireBlock(BlockId block) const {
    if (!fn_.blocks.contains(block)) fail(fmt::format("block b{}", block.index()));
  }
  bool accept(std::string_view token) {
    rest_ = rest_.ltrim();
    return rest_.consume_front(token);
  }
  void expect(std::string_view token) {
    if (!accept(token)) fail(fmt::format("'{}'", token));
  }
  std::string_view word() {
    rest_ = rest_.ltrim();
    const StringRef taken = rest_.take_while([](char c) { return llvm::isAlnum(c) || c == '_' || c == '$'; });
    if (taken.empty()) fail("a name");
    rest_ = rest_.drop_front(taken.size());
    return taken;
  }
  uint32_t number() {
    rest_ = rest_.ltrim();
    int64_t value = 0;
    if (rest_.consumeInteger(0, value)) fail("a number");
    return static_cast<uint32_t>(value);
  }

  void parseHeader() {
    fn_.name = word();
    while (!rest_.empty()) {
      const std::string_view key = word();
      if (const auto stage = indexOfWord(kStageNames, key)) {
        fn_.stage = static_cast<Stage>(*stage);
        continue;
      }
      expect("=");
      if (key == "threads" || key == "exactly") {
        fn_.resources.exactThreads = key == "exactly";
        for (uint32_t& extent : fn_.resources.maxThreads) {
          extent = number();
          accept(",");
        }
        continue;
      }
      const auto* field = std::ranges::find(kResourceFields, key, &ResourceField::name);
      if (field == kResourceFields.end()) fail("a function attribute");
      fn_.resources.*field->member = number();
    }
  }

  void parseTable() {
    JumpTable& table = fn_.jumpTables.emplace_back();
    table.bankOffset = number();
    expect(":");
    do {
      table.successors.push_back(number());
    } while (accept(","));
  }

  void parseBlockList(llvm::SmallVectorImpl<BlockId>& blocks) {
    do {
      expect("b");
      blocks.emplace_back(number());
    } while (accept(","));
  }

  void parseBlock() {
    Block block;
    block.position = number();
    if (block.position != fn_.blocks.size()) fail(fmt::format("block b{}", fn_.blocks.size()));
    expect(":");
    if (accept("from=")) parseBlockList(block.preds);
    if (accept("to=")) parseBlockList(block.succs);
    block.keepRolled = accept("rolled");
    block.cold = accept("cold");
    block.converged = accept("converged");
    if (accept("trips=")) block.trips = static_cast<uint16_t>(number());
    fn_.blocks.add(std::move(block));
  }

  Operand parseSlot() {
    for (size_t index = 0; index < kRegFileCount; ++index) {
      const auto file = static_cast<RegFile>(index);
      if (accept(kRegisterPrefixes[index])) return Operand::ofReg(number(), file);
      if (!accept(kValuePrefixes[index])) continue;
      const ValueId id(number());
      if (id.index() > mostValues_ || !id.valid()) fail("a smaller value number");
      if (!fn_.values.contains(id)) fn_.values.resize(id.index() + 1);
      fn_.values[id].file = file;
      return Operand::ofValue(id, file);
    }
    if (accept("true")) return kTrue;
    if (accept("false")) return kFalse;
    if (accept("undefp")) return Operand::undefined(RegFile::Pred);
    if (accept("undef")) return Operand::undefined(RegFile::Gpr);
    return imm(number());
  }

  void parseOperand(std::vector<Operand>& slots) {
    const bool negate = accept("-");
    const bool invert = accept("!") || accept("~");
    const bool absolute = accept("|");
    const size_t start = slots.size();
    const bool vector = accept("{");
    do {
      slots.push_back(parseSlot());
      slots.back().width = 0;
    } while (vector && !accept("}"));
    if (absolute) expect("|");
    Operand& first = slots[start];
    first.width = static_cast<uint8_t>(slots.size() - start);
    first.negate = negate;
    first.invert = invert;
    first.absolute = absolute;
    while (accept(".")) {
      if (accept("reuse")) {
        first.reuse = true;
        continue;
      }
      const std::optional<Selector> selector = mercury::findSelector(word());
      if (!selector) fail("a selector");
      first.selector = *selector;
    }
  }

  std::vector<Operand> parseOperands() {
    std::vector<Operand> slots;
    do {
      parseOperand(slots);
    } while (accept(","));
    return slots;
  }

  void parseSuffixes(Instr& instr) {
    while (rest_.consume_front(".")) {
      const std::string_view suffix = word();
      const std::optional<Mod> mod = mercury::findMod(suffix);
      if (const auto form = indexOfWord(kFormNames, suffix)) {
        instr.form = static_cast<Form>(*form);
      } else if (mod && instr.mods.size() < Mods::kCapacity) {
        instr.mods.add(*mod);
      } else {
        fail("a modifier");
      }
    }
  }

  void parseAttributes(Instr& instr) {
    if (accept("offset=")) instr.offset = static_cast<int32_t>(number());
    instr.flags = {accept(kFlagNames[0]), accept(kFlagNames[1]), accept(kFlagNames[2]),
                   accept(kFlagNames[3]), accept(kFlagNames[4]), accept(kFlagNames[5])};
    if (accept("wait=")) instr.control.waitMask = number() & 0x3f;
    if (accept("rd=")) instr.control.readScoreboard = number() & 7;
    if (accept("wr=")) instr.control.writeScoreboard = number() & 7;
    if (accept("stall=")) instr.control.stall = number() & 15;
    instr.control.yield = accept("yield");
    if (accept("line=")) instr.line = number();
  }

  void parseInstr() {
    if (fn_.blocks.size() == 0) fail("a block");
    std::vector<Operand> defs;
    if (rest_.split(';').first.contains('=')) {
      defs = parseOperands();
      expect("=");
    }
    std::vector<Operand> guard;
    if (accept("@")) parseOperand(guard);
    const std::optional<Opcode> opcode = findOpcode(word());
    if (!opcode) fail("an opcode");
    Instr& instr = *fn_.newInstr(*opcode, 0, 0);
    parseSuffixes(instr);
    rest_ = rest_.ltrim();
    const bool hasUses = !rest_.empty() && !rest_.starts_with(";") && !rest_.starts_with("else");
    const std::vector<Operand> uses = hasUses ? parseOperands() : std::vector<Operand>();
    const std::vector<Operand> tied = accept("else") ? parseOperands() : std::vector<Operand>();
    fn_.reshape(instr, defs.size(), uses.size(), tied.size());
    std::ranges::copy(defs, instr.defs().begin());
    std::ranges::copy(uses, instr.uses().begin());
    std::ranges::copy(tied, instr.tied().begin());
    if (!guard.empty()) instr.guard() = guard.front();
    if (accept(";")) parseAttributes(instr);
    fn_.recordDefs(instr);
    fn_.blocks[BlockId(fn_.blocks.size() - 1)].instrs.push_back(&instr);
  }

  Function& fn_;
  size_t mostValues_;
  StringRef rest_;
  uint32_t line_ = 0;
};

}  // namespace

Function parseFunction(std::string_view text, const target::Target& target, CodeOptions options) {
  Function fn("", target, options);
  TextParser parser(fn, text.size());
  for (const StringRef line : llvm::split(text, '\n')) parser.parseLine(line);
  parser.finish();
  return fn;
}

}  // namespace ptxng::ori
