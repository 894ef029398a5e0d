// Reads the operand column of the instruction table for one spelling.
#include "ptx/signatures.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

namespace ptxng::ptx {
namespace {

struct RuleFlag {
  std::string_view name;
  bool OperandRule::* member;
};

constexpr RuleFlag kRuleFlags[] = {
    {"sink", &OperandRule::sink},     {"pair", &OperandRule::pair},       {"needspair", &OperandRule::needsPair},
    {"symbol", &OperandRule::symbol}, {"special", &OperandRule::special}, {"minus", &OperandRule::minus},
    {"braces", &OperandRule::braces}, {"shared", &OperandRule::shared},
};

/// In the order of SelectorRule.
constexpr std::string_view kSelectorRules[] = {"", "part", "needspart", "halves", "bytes", "halfmask", "bytemask"};

constexpr Type kRegisterTypes[] = {Type::Pred, Type::B8,  Type::B16, Type::B32, Type::B64, Type::B128,
                                   Type::U8,   Type::U16, Type::U32, Type::U64, Type::S8,  Type::S16,
                                   Type::S32,  Type::S64, Type::F16, Type::F32, Type::F64, Type::F16x2};

bool registerHolds(Type held, Type type, bool widerAllowed) {
  if (held == type || held == Type::Pred || type == Type::Pred) return held == type;
  if (widerAllowed ? bitsOf(held) < bitsOf(type) : bitsOf(held) != bitsOf(type)) return false;
  return classOf(held) == TypeClass::Bits || classOf(type) == TypeClass::Bits || (isInteger(held) && isInteger(type));
}

Type operandType(std::string_view text, const ResolvedSpelling& spelling) {
  if (text.empty()) return Type::None;
  if (text == "w") return static_cast<Type>(static_cast<uint8_t>(spelling.types[0]) + 1);  // Twice as wide.
  return text.size() == 1 ? spelling.types[text[0] - '0'] : findWord(text).type();
}

uint32_t repeatCount(const ResolvedSpelling& spelling) {
  for (uint32_t log = 0; log < 8; ++log) {
    if (spelling.has(static_cast<Mod>(static_cast<uint32_t>(Mod::X1) + log))) return 1U << log;
  }
  return 1;
}

uint32_t dimensionCount(const ResolvedSpelling& spelling) {
  for (uint32_t count = 1; count <= 5; ++count) {
    if (spelling.has(static_cast<Mod>(static_cast<uint32_t>(Mod::Dim1) + count - 1))) return count;
  }
  if (spelling.has(Mod::A1d)) return 1;
  return spelling.has(Mod::Cube) || spelling.has(Mod::Acube) ? 3 : 2;
}

uint32_t paddedToVector(uint32_t count) { return count > 2 ? 4 : count; }

uint32_t coordinateCount(const ResolvedSpelling& spelling) {
  const bool extra = spelling.has(Mod::A1d) || spelling.has(Mod::A2d) || spelling.has(Mod::Multisample) ||
                     spelling.has(Mod::ArrayMultisample);
  return paddedToVector(dimensionCount(spelling) + (extra ? 1 : 0));
}

/// How many registers hold one thread's part of the matrix A, B or C.
uint32_t fragmentRegisters(char matrix, Type element, const ResolvedSpelling& spelling) {
  const bool isWmma = spelling.opcode >= Opcode::WmmaLoad && spelling.opcode <= Opcode::WmmaStore;
  if (isWmma && element == Type::F16 && matrix != 'C') return 8;
  uint32_t threads = spelling.opcode == Opcode::WgmmaMmaAsync ? 128 : 32;
  if (spelling.opcode == Opcode::Mma && spelling.k == 4 && spelling.types[1] == Type::F16) threads = 8;
  uint32_t elements = (matrix == 'B' ? spelling.k : spelling.m) * (matrix == 'A' ? spelling.k : spelling.n) / threads;
  if (matrix == 'A' && (spelling.has(Mod::Sp) || spelling.has(Mod::SpOrderedMetadata))) elements /= 2;
  const bool inBytes = spelling.has(Mod::KindF8f6f4) || spelling.has(Mod::KindMxf8f6f4);
  return elements * std::clamp(bitsOf(element), inBytes ? 8U : 1U, 32U) / 32;
}

void setCount(OperandRule& rule, std::string_view text, const ResolvedSpelling& spelling) {
  uint32_t count = 1;
  const std::string_view unit(std::from_chars(text.data(), text.data() + text.size(), count).ptr,
                              text.data() + text.size());
  if (unit == "v") {
    rule.braces = true;
    if (spelling.vectorSize == 1) return;
    count = spelling.vectorSize;
  } else if (unit == "A" || unit == "B" || unit == "C") {
    count = fragmentRegisters(unit[0], rule.type, spelling);
    if (rule.type == Type::F16) {
      rule.type = Type::F16x2;
    } else if (bitsOf(rule.type) < 32 || rule.type == Type::Tf32) {
      // Of all packed words only `.b32` registers hold floats, as they do `.bf16x2`.
      rule.type = isFloat(rule.type) ? Type::Bf16x2 : Type::U32;
    }
  } else if (unit == "x") {
    count *= repeatCount(spelling);
  } else if (unit == "dims") {
    count = dimensionCount(spelling);
  } else if (unit == "inner") {
    count = dimensionCount(spelling) - 2;
  } else if (unit == "axes") {
    count = paddedToVector(dimensionCount(spelling));
  } else if (unit == "coords") {
    count = coordinateCount(spelling);
  } else if (unit == "lanes") {
    count = spelling.has(Mod::CtaGroup2) ? 8 : 4;
  }
  rule.count = static_cast<uint8_t>(std::min(count, 255U));
}

struct OperandColumn {
  OperandRule rule;
  bool optional = false;
  bool present = true;
  std::string_view gate;
};

OperandColumn readOperand(std::string_view text, const ResolvedSpelling& spelling) {
  OperandColumn column;
  OperandRule& rule = column.rule;
  std::string_view flags = takeUntil(text, '@');
  column.gate = text;
  std::string_view count = takeUntil(flags, '/');
  std::string_view type = takeUntil(count, '*');
  rule.role = static_cast<Role>(takeUntil(type, ':')[0]);
  if (rule.role != Role::Address) {
    rule.type = operandType(type, spelling);
    rule.space = spelling.spaces[0];
  } else if (type.size() > 1) {
    rule.space = findWord(type).space();
  } else {
    rule.space = spelling.spaces[type == "1" ? 1 : 0];
  }
  if (!count.empty()) setCount(rule, count, spelling);
  bool wider = false;
  while (!flags.empty()) {
    std::string_view value = takeUntil(flags, '/');
    const std::string_view name = takeUntil(value, '=');
    if (const auto* flag = std::ranges::find(kRuleFlags, name, &RuleFlag::name); flag != std::end(kRuleFlags)) {
      rule.*flag->member = true;
    } else if (const auto* selector = std::ranges::find(kSelectorRules, name); selector != std::end(kSelectorRules)) {
      rule.selector = static_cast<SelectorRule>(selector - kSelectorRules);
    } else if (name == "if") {
      column.present = spelling.has(findWord(value).mod());
    } else if (name == "in") {
      rule.values = value;
    } else if (name == "opt") {
      column.optional = true;
    } else if (name == "wide") {
      wider = true;
    } else {
      throw CompileError(0, fmt::format("The instruction table misspells {}", name));
    }
  }
  rule.registerTypes = registerTypesFor(rule.type, wider);
  const bool holdsIntegers = isInteger(rule.type) || rule.type == Type::U16x2 || rule.type == Type::S16x2;
  if (type.size() == 1 && holdsIntegers && bitsOf(rule.type) == 32) {  // There ptxas takes `.f16x2` for `.b32`.
    rule.registerTypes |= uint64_t{1} << static_cast<uint8_t>(Type::F16x2);
  }
  rule.plain = (rule.role == Role::Result || rule.role == Role::Source || rule.role == Role::RegisterSource) &&
               rule.count == 0 && !rule.needsPair && rule.selector != SelectorRule::RequiredPart;
  return column;
}

}  // namespace

uint64_t registerTypesFor(Type type, bool widerAllowed) {
  uint64_t types = 0;
  for (const Type held : kRegisterTypes) {
    if (registerHolds(held, type, widerAllowed)) types |= uint64_t{1} << static_cast<uint8_t>(held);
  }
  return types;
}

void addSignatures(ResolvedSpelling& spelling, std::string_view operands, const std::vector<std::string>& errors,
                   const Module& module) {
  std::vector<Signature>& signatures = spelling.signatures;
  const size_t first = signatures.size();
  signatures.push_back({{}, errors});
  signatures.back().operands.reserve(4);
  for (std::string_view set; !set.empty() || !operands.empty();) {
    if (set.empty() && operands.starts_with('$')) set = expandSet(takeUntil(operands, ' '));
    const OperandColumn column = readOperand(takeUntil(set.empty() ? operands : set, ' '), spelling);
    if (!column.present) continue;
    const std::vector<std::string> closed =
        gateErrors(parseGate(column.gate), "Feature", nameOf(spelling.opcode), module);
    for (size_t at = first, end = signatures.size(); at < end; ++at) {
      if (column.optional) signatures.push_back(signatures[at]);
      Signature& signature = column.optional ? signatures.back() : signatures[at];
      signature.operands.push_back(column.rule);
      signature.errors.insert(signature.errors.end(), closed.begin(), closed.end());
    }
  }
}

}  // namespace ptxng::ptx
