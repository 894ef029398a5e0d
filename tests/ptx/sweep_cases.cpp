#include "sweep_cases.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <random>
#include <set>

#include "ptx/signatures.h"

namespace ptxng::ptx {
namespace {

constexpr std::string_view kSweepRegisters[] = {"pred", "b8", "b16", "b32", "b64", "b128", "u8",  "u16", "u32",
                                                "u64",  "s8", "s16", "s32", "s64", "f16",  "f32", "f64", "f16x2"};

constexpr std::string_view kOddOperands[] = {"1",          "0",           "-1",      "300",     "1.5",    "0f3f800000",
                                             "_",          "!pred_",      "%laneid", "gv",      "sv",     "[gv]",
                                             "[sv+4]",     "[u64_]",      "[u32_]",  "[8]",     "{b32_}", "{b32_,b32_}",
                                             "b32_|pred_", "pred_|pred_", "-s32_",   "u32_.b1", "Top"};

constexpr std::string_view kCommonWords[] = {"rn",      "rz",    "rni",   "ftz",   "sat", "approx",  "relu",
                                             "cc",      "lo",    "wide",  "sync",  "uni", "aligned", "global",
                                             "shared",  "local", "const", "param", "v2",  "v4",      "volatile",
                                             "relaxed", "gpu",   "cta",   "add",   "eq"};

class CaseMaker {
 public:
  explicit CaseMaker(uint32_t seed) : random_(seed) {
    module_.version = 90;
    module_.targetSm = 100;
  }

  std::string make(Opcode opcode, const Form& form, const std::vector<Form>& siblings, Change change) {
    std::vector<std::string> words = chooseWords(form);
    if (change == Change::Words) changeWords(words, siblings);
    std::string text(nameOf(opcode));
    for (const std::string& word : words) text += "." + word;
    ResolvedSpelling spelling = spellings_.resolve(HashedName(text), module_);
    spelling.signatures.clear();
    addSignatures(spelling, form.operands, {}, module_);
    std::vector<std::string> operands;
    for (const OperandRule& rule : pick(spelling.signatures).operands) operands.push_back(operandFor(rule, spelling));
    if (opcode == Opcode::Call) operands.emplace_back("callee");
    if (change == Change::Operands) changeOperands(operands);
    return fmt::format("{} {};", text, fmt::join(operands, ", "));
  }

 private:
  size_t below(size_t count) { return random_() % count; }

  template <typename Items>
  auto pick(const Items& items) -> decltype(items[0]) {
    return items[below(std::size(items))];
  }

  std::string wordOf(const Choice& choice) {
    if (choice.word.kind != WordKind::Shape || choice.word.n() != 0) return std::string(choice.text);
    return fmt::format("m{}n{}k{}", choice.word.m(), 8 * (1 + below(6)), choice.word.k());
  }

  std::vector<std::string> chooseWords(const Form& form) {
    std::vector<std::string> words;
    for (const Slot& slot : form.slots) {
      if (!slot.optional || below(2) == 0)
        words.push_back(wordOf(form.choices[slot.firstChoice + below(slot.choiceCount)]));
    }
    return words;
  }

  void changeWords(std::vector<std::string>& words, const std::vector<Form>& siblings) {
    const Form& sibling = pick(siblings);
    const std::string other =
        sibling.choices.empty() || below(3) == 0 ? std::string(pick(kCommonWords)) : wordOf(pick(sibling.choices));
    const size_t way = words.empty() ? 0 : below(4);
    if (way == 0) {
      words.insert(words.begin() + static_cast<ptrdiff_t>(below(words.size() + 1)), other);
    } else if (way == 1) {
      words.erase(words.begin() + static_cast<ptrdiff_t>(below(words.size())));
    } else {
      std::string& word = words[below(words.size())];
      word = findWord(word).kind == WordKind::Type && way == 2 ? std::string(pick(kSweepRegisters)) : other;
    }
  }

  void changeOperands(std::vector<std::string>& operands) {
    const std::string other =
        below(2) == 0 ? std::string(pick(kOddOperands)) : fmt::format("{}_", pick(kSweepRegisters));
    const size_t way = operands.empty() ? 0 : below(12);
    if (way == 0) return operands.push_back(other);
    if (way == 1) return operands.pop_back();
    std::string& operand = operands[below(operands.size())];
    if (!operand.starts_with('{') || !operand.ends_with('}') || way < 4 ||
        other.find_first_of("[{|") != std::string::npos) {
      operand = other;
    } else if (way < 8) {
      operand = "{" + other + operand.substr(operand.find_first_of(",}"));
    } else {
      operand = fmt::format("{{{}}}", fmt::join(std::vector(std::ranges::count(operand, ',') + 1, other), ","));
    }
  }

  std::string registerFor(const OperandRule& rule) {
    std::vector<std::string_view> fitting;
    for (const std::string_view name : kSweepRegisters) {
      const Type type = findWord(name).type();
      const bool isUsual = (type == rule.type || classOf(type) == TypeClass::Bits) && bitsOf(type) == bitsOf(rule.type);
      if (isUsual && (rule.registerTypes >> static_cast<uint32_t>(type) & 1) != 0) fitting.push_back(name);
    }
    return fmt::format("{}_", fitting.empty() ? "b32" : pick(fitting));
  }

  std::string valueFor(const OperandRule& rule) {
    const std::string element = registerFor(rule);
    if (rule.count > 0) return fmt::format("{{{}}}", fmt::join(std::vector(rule.count, element), ","));
    return element;
  }

  /// The lowest or the highest value of a list such as `4|8|16` or `24..256%8`.
  std::string boundOf(std::string_view values) {
    values = values.substr(0, values.find('%'));
    return std::string(below(2) == 0 ? values.substr(0, values.find_first_of(".|"))
                                     : values.substr(values.find_last_of(".|") + 1));
  }

  std::string coordinatesFor(const OperandRule& rule, const ResolvedSpelling& spelling) {
    const std::string values = valueFor(rule);
    return hasLayer(spelling) ? "{u32_" + values.substr(values.find_first_of(",}")) : values;
  }

  std::string operandFor(const OperandRule& rule, const ResolvedSpelling& spelling) {
    const bool isSurface = spelling.opcode >= Opcode::Suld && spelling.opcode <= Opcode::Sust;
    const bool isTexture =
        spelling.opcode == Opcode::Tex || spelling.opcode == Opcode::Tld4 || spelling.opcode == Opcode::Txq;
    const std::string_view handle = isSurface                                                  ? "surface"
                                    : isTexture && !spelling.has(Mod::ForceUnnormalizedCoords) ? "texture"
                                                                                               : "u64_";
    switch (rule.role) {
      case Role::Address:
        return spelling.text.starts_with("tcgen05") && rule.space == Space::Generic ? "[b32_]" : "[u64_]";
      case Role::Tuple:
        return fmt::format("[{}, {}]", handle, coordinatesFor(rule, spelling));
      case Role::Handle:
        return fmt::format("[{}]", handle);
      case Role::Label:
        return "Top";
      case Role::BranchTargets:
        return "Table";
      case Role::Sink:
        return "_";
      case Role::Immediate:
        return rule.values.empty() ? "4" : boundOf(rule.values);
      default:
        break;
    }
    constexpr std::string_view kSelectors[] = {"", ".b2", ".h1", ".h21", ".b7150", ".h1", ".b310"};
    const bool paired = rule.needsPair || (rule.pair && below(2) == 0);
    return fmt::format("{}{}{}", valueFor(rule), kSelectors[static_cast<size_t>(rule.selector)],
                       paired ? "|pred_" : "");
  }

  std::mt19937 random_;
  Module module_;
  SpellingCache spellings_;
};

}  // namespace

std::string sweepDeclarations() {
  std::string text =
      ".global .u32 gv; .shared .u32 sv; .global .texref texture; .global .surfref surface; .func callee() { ret; } "
      ".entry k() {";
  for (const std::string_view type : kSweepRegisters) {
    if (type != "b128") text += fmt::format(" .reg .{0} {0}_;", type);
  }
  return text + " Top: Table: .branchtargets Top;";
}

std::string sweptArchitecture() {
  const char* name = std::getenv("PTXNG_ARCH");
  return name != nullptr ? name : "sm_90a";
}

uint32_t sweptCasesPerRow() {
  const char* count = std::getenv("PTXNG_PER_ROW");
  return count != nullptr ? std::stoul(count) : 20;
}

std::string sweepKernel(const std::string& instruction, const std::string& architecture) {
  std::string loads;
  std::string stores;
  for (const std::string_view type : kSweepRegisters) {
    if (instruction.find(fmt::format("{}_", type)) == std::string::npos) continue;
    if (type == "pred") {
      loads += "ld.volatile.shared.b32 word, [slot]; setp.ne.b32 pred_, word, 0; ";
      stores += "@pred_ st.volatile.shared.b32 [slot], 1; ";
      continue;
    }
    const std::string_view bits = type.ends_with("x2") ? "32" : type.substr(type.find_first_of("13468"));
    loads += fmt::format("ld.shared.b{} {}_, [slot]; ", bits, type);
    stores += fmt::format("st.shared.b{} [slot], {}_; ", bits, type);
  }
  std::string text = fmt::format(".version 9.0 .target {} .address_size 64 .shared .align 16 .b8 slot[16]; {}",
                                 architecture, sweepDeclarations());
  for (const auto& [name, declaration] :
       {std::pair{"texture", ".global .texref texture;"}, {"surface", ".global .surfref surface;"}}) {
    if (instruction.find(name) == std::string::npos) text.erase(text.find(declaration), std::strlen(declaration));
  }
  // setmaxnreg is ignored unless the kernel's register count is known.
  text.replace(text.find("k()"), 3, "k() .maxntid 384 .minnctapersm 1");
  return fmt::format("{} .reg .b128 b128_; .reg .b32 word;\n{}\n{}\n{}}}\n", text, loads, instruction, stores);
}

std::vector<SweepCase> makeSweepCases(uint32_t perRow, uint32_t seed) {
  CaseMaker maker(seed);
  std::vector<SweepCase> cases;
  std::set<std::string> seen;
  for (auto index = static_cast<size_t>(Opcode::Pragma) + 1; index < static_cast<size_t>(Opcode::Count); ++index) {
    const auto opcode = static_cast<Opcode>(index);
    const std::vector<Form> forms = formsOf(opcode);
    for (const Form& form : forms) {
      for (uint32_t count = 0; count < 3 * perRow; ++count) {
        const auto change = static_cast<Change>(count / perRow);
        const std::string text = maker.make(opcode, form, forms, change);
        if (seen.insert(text).second) cases.push_back({text, change});
      }
    }
  }
  return cases;
}

}  // namespace ptxng::ptx
