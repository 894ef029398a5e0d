#include "ptx/operand_checks.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "ptx/constants.h"

namespace ptxng::ptx {
namespace {

/// In the order of OperandChecker::Fault. {0} is the opcode and {1} the operand's position.
constexpr std::string_view kFaultTexts[] = {
    "",
    "Arguments mismatch for instruction '{0}'",
    "Result register required for instruction '{0}'",
    "Argument {1} of instruction '{0}': must be register",
    "Label expected for argument {1} of instruction '{0}'",
    "Result discard mode is not allowed for instruction '{0}'",
    "Special register argument not allowed for instruction '{0}'",
    "Argument vector size mismatch for instruction '{0}'",
    "Vector operand is not allowed for instruction '{0}'",
    "Incompatible elements of vector expression",
    "Operand negation not allowed for instruction '{0}'",
    "Illegal operand selector for argument {1} of instruction '{0}'",
    "Argument {1} of instruction '{0}': {2}",
    "State space mismatch between instruction and address in instruction '{0}'",
    "Immediate addresses allowed only for .local state space",
    "Illegal to use symbol '{3}' of type .{4} as address operand. Use integer or bit only.",
};

/// `values` is a list such as `4|8|16`, whose members may be ranges with a step: `24..256%8`.
bool isAmong(int64_t value, std::string_view values) {
  while (!values.empty()) {
    const std::string_view range = takeUntil(values, '|');
    const char* end = range.data() + range.size();
    int64_t low = 0;
    int64_t step = 1;
    const char* at = std::from_chars(range.data(), end, low).ptr;
    int64_t high = low;
    if (at != end) at = std::from_chars(at + 2, end, high).ptr;
    if (at != end) std::from_chars(at + 1, end, step);
    if (value >= low && value <= high && value % step == 0) return true;
  }
  return false;
}

std::string describeBadValue(int64_t value, std::string_view values) {
  if (values.find("..") == std::string_view::npos) {
    std::string text = fmt::format("unexpected value '{}', expected to be {}", value, takeUntil(values, '|'));
    while (!values.empty()) text += fmt::format(" or {}", takeUntil(values, '|'));
    return text;
  }
  const std::string_view range = takeUntil(values, '%');
  return fmt::format("value '{}' out of range, expected to be in range [{}]{}{}", value, range,
                     values.empty() ? "" : " and a multiple of ", values);
}

bool selectorFits(Selector selector, SelectorRule rule) {
  if (selector.laneBits == 0) return rule != SelectorRule::RequiredPart;
  const uint32_t lanes = 32 / selector.laneBits;
  uint32_t highest = 0;
  bool descending = true;
  for (uint32_t position = 0; position < selector.count; ++position) {
    const uint32_t digit = selector.digits >> position * 4 & 0xf;
    descending = descending && (position == 0 || digit > highest);
    highest = std::max(highest, digit);
  }
  switch (rule) {
    case SelectorRule::None:
      return false;
    case SelectorRule::Part:
    case SelectorRule::RequiredPart:
      return selector.count == 1 && highest < lanes;
    case SelectorRule::Halves:
      return lanes == 2 && selector.count == 2 && highest < 4;
    case SelectorRule::Bytes:
      return lanes == 4 && selector.count == 4 && highest < 8;
    default:
      return lanes == (rule == SelectorRule::HalfMask ? 2 : 4) && descending && highest < lanes;
  }
}

bool isIntegerOrBits(Type type) { return isInteger(type) || classOf(type) == TypeClass::Bits; }

Type bitsTypeOf(uint32_t width) {
  return width == 8 ? Type::B8 : width == 16 ? Type::B16 : width == 32 ? Type::B32 : Type::B64;
}

/// Early PTX had a 16-bit `%tid` and a 32-bit `%gridid`, and such reads still work.
bool specialFits(const Operand& operand, const OperandRule& rule) {
  if (hasType(rule.registerTypes, operand.type)) return true;
  const bool hadLessBits = operand.special() <= Special::Nctaid || operand.special() == Special::Gridid;
  return hadLessBits && isIntegerOrBits(rule.type) && bitsOf(rule.type) >= 16 &&
         bitsOf(rule.type) < bitsOf(operand.type);
}

bool spaceReaches(Space instruction, Space variable) {
  if (instruction == Space::Generic)
    return variable == Space::Global || variable == Space::Shared || variable == Space::Local;
  return instruction == variable || (instruction == Space::SharedCluster && variable == Space::Shared);
}

}  // namespace

bool literalFits(const Operand& literal, Type type) {
  if (!isFloat(literal.type)) return isIntegerOrBits(type) || type == Type::Pred;
  return type == Type::F32 || type == Type::F64 ||
         (classOf(type) == TypeClass::Bits && bitsOf(type) == bitsOf(literal.type));
}

void convertLiteral(Operand& literal, Type type) {
  literal.value = static_cast<int64_t>(convertConstant({literal.bits(), literal.type}, type));
  literal.type = type;
}

OperandChecker::Fault OperandChecker::matchRegister(const Operand& operand, const OperandRule& rule) const {
  if (rule.role == Role::Immediate || !hasType(rule.registerTypes, operand.type)) return Fault::Mismatch;
  if (operand.negated && !(operand.type == Type::Pred ? rule.role != Role::Result : rule.minus)) return Fault::Negation;
  return selectorFits(operand.selector(), rule.selector) ? Fault::None : Fault::BadSelector;
}

OperandChecker::Fault OperandChecker::matchSymbol(const Operand& operand, const OperandRule& rule) const {
  if (!rule.symbol) return Fault::NeedsRegister;
  if (!isIntegerOrBits(rule.type) || bitsOf(rule.type) > 64) return Fault::Mismatch;
  const Variable* named = variable(operand);
  if (rule.space == Space::Generic && !rule.shared) return Fault::None;
  return named != nullptr && spaceReaches(rule.shared ? Space::Shared : rule.space, named->space) ? Fault::None
                                                                                                  : Fault::WrongSpace;
}

OperandChecker::Fault OperandChecker::matchScalar(const Operand& operand, const OperandRule& rule) const {
  if (operand.is(OperandKind::Register)) return matchRegister(operand, rule);
  if (operand.is(OperandKind::Sink)) {
    if (rule.sink) return Fault::None;
    return rule.role == Role::Result ? Fault::Discard : Fault::Mismatch;
  }
  if (operand.kind > OperandKind::Symbol) return Fault::Mismatch;
  if (rule.role == Role::Result) return Fault::NeedsResultRegister;
  if (operand.is(OperandKind::Symbol)) return matchSymbol(operand, rule);
  if (operand.is(OperandKind::Special)) {
    if (!rule.special) return Fault::SpecialRegister;
    return specialFits(operand, rule) ? Fault::None : Fault::Mismatch;
  }
  if (!literalFits(operand, rule.type)) return Fault::Mismatch;
  if (rule.role == Role::RegisterSource) return Fault::NeedsRegister;
  return rule.values.empty() || isAmong(operand.value, rule.values) ? Fault::None : Fault::BadValue;
}

OperandChecker::Fault OperandChecker::matchVector(const Operand& operand, const OperandRule& rule) const {
  if (!operand.is(OperandKind::Vector)) return Fault::Mismatch;
  if (operand.value != std::max<int64_t>(rule.count, 1)) return Fault::VectorSize;
  // A vector has one type: that of its registers if they agree, and otherwise untyped bits of their width.
  Type common = Type::None;
  bool hasFloat = false;
  bool hasInteger = false;
  bool hasBits = false;
  for (const Operand& element : body_.elements(operand)) {
    hasFloat = hasFloat || isFloat(element.type);
    hasInteger = hasInteger || isInteger(element.type);
    hasBits = hasBits || classOf(element.type) == TypeClass::Bits;
    if (!element.is(OperandKind::Register) || element.type == common) continue;
    if (common != Type::None && bitsOf(common) != bitsOf(element.type)) return Fault::MixedVector;
    common = common == Type::None ? element.type : bitsTypeOf(bitsOf(common));
  }
  const bool isAccess = spelling_->opcode == Opcode::St || spelling_->opcode == Opcode::Ld;
  if (isAccess && hasFloat && hasInteger && !hasBits) return Fault::MixedVector;
  bool allSinks = true;
  for (Operand element : body_.elements(operand)) {
    allSinks = allSinks && element.is(OperandKind::Sink);
    if (element.is(OperandKind::Sink) && rule.role == Role::Result) continue;
    if (element.is(OperandKind::Register)) element.type = common;
    const bool isRawBits = element.is(OperandKind::Immediate) && common != Type::None && element.type != Type::F64;
    if (isRawBits && rule.role == Role::Source && (element.type != Type::F32 || bitsOf(rule.type) == 32)) continue;
    if (const Fault fault = matchScalar(element, rule); fault != Fault::None) return fault;
  }
  return allSinks ? Fault::Mismatch : Fault::None;
}

OperandChecker::Fault OperandChecker::matchPair(const Operand& operand, const OperandRule& rule) const {
  if (!rule.pair && !rule.needsPair) return Fault::Mismatch;
  if (rule.count > 0 && module_.version < 71) return Fault::Mismatch;  // Textures got their predicate in PTX 7.1.
  const Operand& first = body_.elements(operand)[0];
  const Operand& second = body_.elements(operand)[1];
  const bool isPredicate = second.is(OperandKind::Register) && second.type == Type::Pred && !second.negated;
  if (!isPredicate &&
      !(second.is(OperandKind::Sink) && !first.is(OperandKind::Sink) && spelling_->opcode != Opcode::Elect))
    return Fault::Mismatch;
  return rule.count > 0 ? matchVector(first, rule) : matchScalar(first, rule);
}

OperandChecker::Fault OperandChecker::matchAddress(const Operand& operand, const OperandRule& rule) const {
  if (!operand.is(OperandKind::Address) || operand.base == Base::Function) return Fault::Mismatch;
  if (operand.base == Base::Register)
    return isIntegerOrBits(operand.type) && operand.type != Type::B128 ? Fault::None : Fault::AddressType;
  if (operand.base == Base::None) return rule.space == Space::Local ? Fault::None : Fault::ImmediateAddress;
  return spaceReaches(rule.shared ? Space::Shared : rule.space, variable(operand)->space) ? Fault::None
                                                                                          : Fault::WrongSpace;
}

/// A texture, sampler, surface or tensor map: a variable or a 64-bit register.
bool OperandChecker::isHandle(const Operand& operand) const {
  if (operand.base == Base::Register) return isIntegerOrBits(operand.type) && bitsOf(operand.type) >= 32;
  const Variable* named = variable(operand);
  if (named == nullptr) return false;
  const bool isTensorMap = spelling_->opcode <= Opcode::CpReduceAsyncBulkTensor;
  return isTensorMap || classOf(named->type) == TypeClass::Opaque || named->space == Space::Tex;
}

OperandChecker::Fault OperandChecker::matchTuple(const Operand& operand, const OperandRule& rule) const {
  if (!operand.is(OperandKind::Tuple)) return Fault::Mismatch;
  const std::span<const Operand> parts = body_.elements(operand);
  const bool samples = spelling_->opcode == Opcode::Tex || spelling_->opcode == Opcode::Tld4;
  if (parts.size() > (samples ? 3U : 2U)) return Fault::Mismatch;
  for (const Operand& handle : parts.first(parts.size() - 1)) {
    if (!isHandle(handle)) return Fault::Mismatch;
  }
  OperandRule coordinates = rule;
  coordinates.role = Role::Source;
  if (!parts.back().is(OperandKind::Vector))
    return rule.count == 1 ? matchScalar(parts.back(), coordinates) : Fault::Mismatch;
  if (rule.braces && parts.back().value == 4) coordinates.count = 4;  // Texture coordinates may be padded.
  if (parts.back().value != coordinates.count) return Fault::VectorSize;
  bool isLayer = hasLayer(*spelling_);
  const OperandRule layer{.registerTypes = registerTypesFor(Type::U32, false), .type = Type::U32};
  for (const Operand& element : body_.elements(parts.back())) {
    if (const Fault fault = matchScalar(element, isLayer ? layer : coordinates); fault != Fault::None) return fault;
    isLayer = false;
  }
  return Fault::None;
}

OperandChecker::Fault OperandChecker::match(const Operand& operand, const OperandRule& rule) const {
  switch (rule.role) {
    case Role::Address:
      return matchAddress(operand, rule);
    case Role::Tuple:
      return matchTuple(operand, rule);
    case Role::Handle:
      return operand.is(OperandKind::Address) && isHandle(operand) ? Fault::None : Fault::Mismatch;
    case Role::Label:
      return operand.is(OperandKind::Label) ? Fault::None : Fault::NeedsLabel;
    case Role::BranchTargets:
      return operand.is(OperandKind::BranchTargets) ? Fault::None : Fault::NeedsLabel;
    case Role::Sink:
      return operand.is(OperandKind::Sink) ? Fault::None : Fault::Mismatch;
    default:
      break;
  }
  if (operand.is(OperandKind::Pair)) return matchPair(operand, rule);
  if (rule.needsPair) return Fault::Mismatch;
  if (operand.is(OperandKind::Vector)) {
    if (rule.count > 0 || rule.braces) return matchVector(operand, rule);
    return operand.value == 1 ? Fault::UnexpectedVector : Fault::Mismatch;
  }
  return rule.count > 0 ? Fault::Mismatch : matchScalar(operand, rule);
}

void OperandChecker::finish(Operand& operand, const OperandRule& rule) {
  if (operand.is(OperandKind::Tuple)) {
    Operand& coordinates = elementsOf(operand).back();
    const bool layerIsLiteral = hasLayer(*spelling_) && elementsOf(coordinates)[0].is(OperandKind::Immediate);
    finish(coordinates, rule);
    if (layerIsLiteral) elementsOf(coordinates)[0].type = Type::U32;
    return;
  }
  if (operand.is(OperandKind::Immediate)) return convertLiteral(operand, rule.type);
  if (operand.is(OperandKind::Pair) && !rule.needsPair && elementsOf(operand)[1].is(OperandKind::Sink))
    operand = elementsOf(operand)[0];
  if (operand.is(OperandKind::Symbol)) return checkAddressTaken(operand);
  if (!operand.is(OperandKind::Vector)) return;
  for (Operand& element : elementsOf(operand)) {
    if (element.is(OperandKind::Immediate)) convertLiteral(element, rule.type);
  }
  if (rule.count == 0) operand = elementsOf(operand)[0];
}

/// Reports the fault of the signature that matches the most operands.
void OperandChecker::explain(std::span<const Operand> operands) {
  Fault worst = Fault::Mismatch;
  size_t furthest = 0;
  std::string_view values;
  for (const Signature& signature : spelling_->signatures) {
    if (signature.operands.size() != operands.size()) continue;
    for (size_t at = 0; at < operands.size(); ++at) {
      const Fault fault = match(operands[at], signature.operands[at]);
      if (fault == Fault::None) continue;
      if (at > furthest || (at == furthest && worst == Fault::Mismatch)) {
        worst = fault;
        furthest = at;
        values = signature.operands[at].values;
      }
      break;
    }
  }
  const Operand culprit = operands.empty() ? Operand() : operands[furthest];
  std::string name;
  if (worst == Fault::AddressType) {
    const Register& reg = body_.registers[culprit.reg()];
    name = reg.number == Register::kUnnumbered ? std::string(reg.name) : fmt::format("{}{}", reg.name, reg.number);
  }
  error(fmt::format(fmt::runtime(kFaultTexts[static_cast<size_t>(worst)]), nameOf(spelling_->opcode), furthest,
                    describeBadValue(culprit.value, values), name, nameOf(culprit.type)));
}

void OperandChecker::checkParameterAccess(const Instr& instr) {
  const bool isStore = instr.opcode == Opcode::St;
  const Operand& address = body_.operands(instr)[isStore ? 0 : 1];
  if (isStore && address.base == Base::Parameter) {
    error(fmt::format("Illegal to write to function input parameter '{}'", variable(address)->name));
  } else if (!isStore && address.base == Base::Result) {
    error(fmt::format("Illegal to read function return parameter '{}'", variable(address)->name));
  } else if (instr.guard.valid() && address.base == Base::BodyVariable) {
    error(fmt::format("Illegal to predicate instruction '{}.param' with operand '{}'", nameOf(instr.opcode),
                      variable(address)->name));
  }
}

void OperandChecker::checkAddressTaken(const Operand& source) {
  if (source.base == Base::BodyVariable && variable(source)->space == Space::Param) {
    error(fmt::format("Illegal to take address of parameter '{}'", variable(source)->name));
  }
}

void OperandChecker::check(Instr& instr, const ResolvedSpelling& spelling) {
  spelling_ = &spelling;
  line_ = instr.line;
  if (spelling.signatures.empty()) {
    for (const std::string& text : spelling.errors) error(text);
    return;
  }
  if (instr.opcode == Opcode::Call) return checkCall(instr);
  const std::span<Operand> operands(body_.operandPool.data() + instr.firstOperand, instr.operandCount);
  const Signature* gated = nullptr;
  for (const Signature& signature : spelling.signatures) {
    if (signature.operands.size() != operands.size()) continue;
    size_t at = 0;
    for (; at < operands.size(); ++at) {
      const Operand& operand = operands[at];
      const OperandRule& rule = signature.operands[at];
      const bool isPlain = operand.is(OperandKind::Register) && rule.plain && !operand.negated && operand.value == 0;
      if (isPlain ? !hasType(rule.registerTypes, operand.type) : match(operand, rule) != Fault::None) break;
    }
    if (at < operands.size()) continue;
    if (!signature.errors.empty()) {  // A later row may have an open gate.
      if (gated == nullptr) gated = &signature;
      continue;
    }
    for (at = 0; at < operands.size(); ++at) {
      if (!operands[at].is(OperandKind::Register)) finish(operands[at], signature.operands[at]);
    }
    if (instr.space() == Space::Param && (instr.opcode == Opcode::Ld || instr.opcode == Opcode::St)) {
      checkParameterAccess(instr);
    }
    return;
  }
  if (gated == nullptr) return explain(operands);
  for (const std::string& text : gated->errors) error(text);
}

}  // namespace ptxng::ptx
