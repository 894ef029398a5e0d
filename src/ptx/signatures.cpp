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
    {"sink", &OperandRule::sink},       {"pair", &OperandRule::pair},       {"needspair", &OperandRule::needsPair},
    {"symbol", &OperandRule::symbol},   {"special", &OperandRule::special}, {"minus", &OperandRule::minus},
    {"braces", &OperandRule::braces},   {"shared", &OperandRule::shared},   {"list", &OperandRule::list},
    {"scalar", &OperandRule::scalar},   {"padded", &OperandRule::padded},   {"short", &OperandRule::mayBeShort},
    {"mixed", &OperandRule::mixed},     {"each", &OperandRule::each},       {"offset", &OperandRule::offset},
    {"ignored", &OperandRule::ignored}, {"power", &OperandRule::power},     {"fraction", &OperandRule::fraction},
    {"global", &OperandRule::global},   {"opaque", &OperandRule::opaque},   {"absolute", &OperandRule::absolute},
    {"narrow", &OperandRule::narrow},
};

/// In the order of SelectorRule.
constexpr std::string_view kSelectorRules[] = {"", "part", "halves", "bytes", "halfmask", "bytemask"};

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

constexpr uint64_t bitOf(Type type) { return uint64_t{1} << static_cast<uint8_t>(type); }

constexpr uint64_t kIntegerTypes = [] {
  uint64_t types = 0;
  for (const Type type : kRegisterTypes) types |= isInteger(type) ? bitOf(type) : 0;
  return types;
}();
constexpr uint64_t kPointerTypes =
    kIntegerTypes | bitOf(Type::B8) | bitOf(Type::B16) | bitOf(Type::B32) | bitOf(Type::B64);

uint64_t typesNamed(std::string_view names) {
  uint64_t types = 0;
  while (!names.empty()) types |= bitOf(findWord(takeUntil(names, '|')).type());
  return types;
}

uint8_t odditiesNamed(std::string_view letters) {
  uint8_t oddities = 0;
  for (const char letter : letters) oddities |= 1U << std::string_view("ifdsvpx_").find(letter);
  return oddities;
}

/// ptxas holds a predicate to be as large as 32 bits.
uint64_t typesAsLargeAs(Type type) {
  return registerTypesFor(bitsTypeOf(bitsOf(type)), false) | (bitsOf(type) == 32 ? bitOf(Type::Pred) : 0);
}

struct OperandColumn {
  OperandRule rule;
  bool optional = false;
  bool needed = false;
  bool present = true;
  bool hasInstructionType = false;
  std::optional<uint8_t> vectorLiterals;
  uint64_t typesAlone = 0;
  std::string_view gate;
};

/// Where an operand has one of the instruction's own types, ptxas takes `.f16x2` for an integer of 32 bits.
uint64_t usualTypes(const OperandColumn& column, bool wider) {
  const Type type = column.rule.type;
  const bool holdsIntegers = isInteger(type) || type == Type::U16x2 || type == Type::S16x2;
  const bool takesPair = type == Type::Pred || (holdsIntegers && (wider ? bitsOf(type) <= 32 : bitsOf(type) == 32));
  return registerTypesFor(type, wider) | (column.hasInstructionType && takesPair ? bitOf(Type::F16x2) : 0);
}

/// Returns false if the flag says nothing about types.
bool readTypeFlag(OperandColumn& column, std::string_view name, std::string_view value) {
  OperandRule& rule = column.rule;
  uint64_t& types = rule.role == Role::Address ? rule.baseTypes : rule.registerTypes;
  if (name == "wide") {
    types |= usualTypes(column, true);
  } else if (name == "also") {
    types |= typesNamed(value);
  } else if (name == "not") {
    types &= ~typesNamed(value);
  } else if (name == "only") {
    types = typesNamed(value);
  } else if (name == "alone") {
    if (column.typesAlone == 0) column.typesAlone = typesNamed(value);
  } else if (name == "any") {
    types |= typesAsLargeAs(rule.type);
    if (rule.role != Role::Result) rule.literals |= literalsFor(bitsTypeOf(bitsOf(rule.type))) & ~kIntegerLiteral;
  } else if (name == "bare") {
    rule.registerTypes = value.empty() ? ~uint64_t{0} : typesNamed(value);
  } else if (name == "tmem") {
    rule.tensorMemory = true;
    types = registerTypesFor(Type::U32, false);
  } else {
    return false;
  }
  return true;
}

void readFlags(OperandColumn& column, std::string_view flags, const ResolvedSpelling& spelling) {
  OperandRule& rule = column.rule;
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
    } else if (name == "lit" || name == "odd") {
      (name == "lit" ? rule.literals : rule.oddities) = odditiesNamed(value);
    } else if (name == "opt" || name == "needed") {
      column.optional = true;
      column.needed = name == "needed";
    } else if (name == "fill") {
      column.vectorLiterals = odditiesNamed(value);
    } else if (name == "nosink") {
      rule.sink = false;
    } else if (name == "together") {
      rule.each = false;
    } else if (!readTypeFlag(column, name, value)) {
      throw CompileError(0, fmt::format("The instruction table misspells {}", name));
    }
  }
}

void setDefaults(OperandColumn& column, char unit) {
  OperandRule& rule = column.rule;
  rule.registerTypes = usualTypes(column, false);
  rule.baseTypes = kPointerTypes;
  rule.oddities = static_cast<uint8_t>(rule.role == Role::Result ? odditiesNamed("svpx_") : odditiesNamed("ifdsvpx"));
  if (rule.role != Role::Result && rule.role != Role::RegisterSource) rule.literals = literalsFor(rule.type);
  if (unit == 'A' || unit == 'B') rule.literals &= ~kIntegerLiteral;
  if (unit == 'C' && rule.type == Type::F32) rule.literals &= ~kDoubleLiteral;
}

OperandColumn readOperand(std::string_view text, size_t number, const ResolvedSpelling& spelling) {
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
  const bool isFragment = count == "A" || count == "B" || count == "C";
  column.hasInstructionType = type.size() == 1 && !isFragment;
  setDefaults(column, isFragment ? count[0] : '\0');
  readFlags(column, flags, spelling);
  for (const Quirk& quirk : spelling.quirks) {
    if (quirk.operands.find(static_cast<char>('0' + number)) != std::string_view::npos)
      readFlags(column, quirk.text, spelling);
  }
  rule.vectorTypes = rule.registerTypes;
  rule.vectorLiterals = column.vectorLiterals.value_or(rule.literals);
  if (column.typesAlone != 0 && rule.count > 0) rule.registerTypes = column.typesAlone;
  if (rule.ignored) rule.literals &= literalsFor(rule.type);
  if (column.hasInstructionType && (rule.type == Type::F16 || rule.type == Type::F32 || rule.type == Type::F64)) {
    rule.vectorTypes |= typesAsLargeAs(rule.type) & kIntegerTypes;
    if (rule.type == Type::F64 && rule.count > 0 && rule.role == Role::Source) rule.vectorLiterals |= kIntegerLiteral;
  }
  if (holdsValue(rule.role) && rule.role != Role::Immediate && rule.count == 0 && !rule.needsPair && !rule.ignored) {
    rule.plainTypes = rule.registerTypes & (rule.type == Type::Pred ? bitOf(Type::Pred) : ~bitOf(Type::Pred));
  }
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

uint8_t literalsFor(Type type) {
  if (type == Type::F32 || type == Type::F64) return kSingleLiteral | kDoubleLiteral;
  if (type == Type::B32 || type == Type::B64)
    return kIntegerLiteral | (type == Type::B32 ? kSingleLiteral : kDoubleLiteral);
  return isIntegerOrBits(type) || type == Type::Pred ? kIntegerLiteral : 0;
}

void addSignatures(ResolvedSpelling& spelling, std::string_view operands, const std::vector<std::string>& errors,
                   const Module& module) {
  std::vector<Signature>& signatures = spelling.signatures;
  const size_t first = signatures.size();
  signatures.push_back({{}, errors});
  signatures.back().operands.reserve(4);
  size_t number = 0;
  for (std::string_view set; !set.empty() || !operands.empty();) {
    if (set.empty() && operands.starts_with('$')) set = expandSet(takeUntil(operands, ' '));
    const std::string_view text = takeUntil(set.empty() ? operands : set, ' ');
    if (text == "!" || text == "?") {
      signatures.back().effect = text == "!" ? Effect::None : Effect::RoundsToNearest;
      continue;
    }
    const OperandColumn column = readOperand(text, number++, spelling);
    if (!column.present) continue;
    const std::vector<std::string> closed =
        gateErrors(parseGate(column.gate), "Feature", nameOf(spelling.opcode), module);
    for (size_t at = first, end = signatures.size(); at < end; ++at) {
      if (column.optional) signatures.push_back(signatures[at]);
      if (column.needed) signatures[at].effect = Effect::None;
      Signature& signature = column.optional ? signatures.back() : signatures[at];
      signature.operands.push_back(column.rule);
      signature.errors.insert(signature.errors.end(), closed.begin(), closed.end());
    }
  }
}

}  // namespace ptxng::ptx
