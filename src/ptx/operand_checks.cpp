#include "ptx/operand_checks.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <functional>
#include <utility>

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
    "Vector with elements of different types are not allowed in {0} instruction",
    "Operand negation not allowed for instruction '{0}'",
    "Illegal operand selector for argument {1} of instruction '{0}'",
    "Argument {1} of instruction '{0}': {2}",
    "State space mismatch between instruction and address in instruction '{0}'",
    "Immediate addresses allowed only for .local state space",
    "Illegal to use symbol '{3}' of type .{4} as address operand. Use integer or bit only.",
    "Argument {1} of instruction '{0}': {5} or .u64 register expected",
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
  if (selector.laneBits == 0) return true;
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
      return selector.count == 1 && highest < lanes;
    case SelectorRule::Halves:
      return lanes == 2 && selector.count == 2 && highest < 4;
    case SelectorRule::Bytes:
      return lanes == 4 && selector.count == 4 && highest < 8;
    default:
      return lanes == (rule == SelectorRule::HalfMask ? 2 : 4) && descending && highest < lanes;
  }
}

uint8_t literalKind(const Operand& literal) {
  return literal.type == Type::F32 ? kSingleLiteral : literal.type == Type::F64 ? kDoubleLiteral : kIntegerLiteral;
}

uint32_t sizeInVector(Type type) { return type == Type::Pred ? 32 : bitsOf(type); }

/// Neighbours in a vector must be of one kind, unless one of them is untyped.
bool mayBeNeighbours(Type a, Type b) {
  const auto kindOf = [](Type type) { return isInteger(type) ? TypeClass::Unsigned : classOf(type); };
  return a == Type::None || b == Type::None || kindOf(a) == kindOf(b) || kindOf(a) == TypeClass::Bits ||
         kindOf(b) == TypeClass::Bits;
}

bool isSurfaceOpcode(Opcode opcode) { return opcode >= Opcode::Suld && opcode <= Opcode::Sust; }

/// Early PTX had a 16-bit `%tid` and a 32-bit `%gridid`, and such reads still work.
bool specialFits(const Operand& operand, const OperandRule& rule) {
  if (isFloat(rule.type)) return false;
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

/// A cube takes no offsets. From sm_90 on, ptxas passes one that stands before a depth as that depth.
bool hasIntegerForDepth(const ResolvedSpelling& spelling, std::span<const Operand> operands, const Module& module) {
  constexpr size_t kOffsets = 4;
  return operands.size() == kOffsets + 2 && spelling.opcode == Opcode::Tex && spelling.vectorSize == 4 &&
         module.targetSm >= 90 && spelling.has(Mod::Grad) && (spelling.has(Mod::Cube) || spelling.has(Mod::Acube)) &&
         isInteger(operands[kOffsets].type);
}

}  // namespace

bool literalFits(const Operand& literal, Type type) { return (literalsFor(type) & literalKind(literal)) != 0; }

void convertLiteral(Operand& literal, Type type) {
  literal.value = static_cast<int64_t>(convertConstant({literal.bits(), literal.type}, type));
  literal.type = type;
}

OperandChecker::Fault OperandChecker::matchRegister(const Operand& operand, const OperandRule& rule) const {
  if (rule.role == Role::Immediate || !hasType(rule.registerTypes, operand.type)) return Fault::Mismatch;
  if (operand.negated && !(operand.type == Type::Pred ? rule.role != Role::Result : rule.minus)) return Fault::Negation;
  return selectorFits(operand.selector(), rule.selector) ? Fault::None : Fault::BadSelector;
}

/// Most instructions take a variable's address only in an expression, and a function's always.
OperandChecker::Fault OperandChecker::matchSymbol(const Operand& operand, const OperandRule& rule) const {
  const bool isExpression = operand.type != Type::None || operand.base == Base::Function;
  if (!rule.symbol && !(isExpression && rule.role == Role::Source)) return Fault::NeedsRegister;
  if (!isIntegerOrBits(rule.type)) return Fault::Mismatch;
  const Variable* named = variable(operand);
  if (rule.opaque && (named == nullptr || classOf(named->type) != TypeClass::Opaque)) return Fault::Mismatch;
  if (!rule.symbol || (rule.space == Space::Generic && !rule.shared)) return Fault::None;
  return named != nullptr && spaceReaches(rule.shared ? Space::Shared : rule.space, named->space) ? Fault::None
                                                                                                  : Fault::WrongSpace;
}

OperandChecker::Fault OperandChecker::matchLiteral(const Operand& operand, const OperandRule& rule) const {
  if ((rule.literals & literalKind(operand)) == 0) {
    if (rule.role == Role::Result) return Fault::NeedsResultRegister;
    return rule.role == Role::RegisterSource && literalFits(operand, rule.type) ? Fault::NeedsRegister
                                                                                : Fault::Mismatch;
  }
  if (rule.fraction) {
    const auto value =
        std::bit_cast<float>(static_cast<uint32_t>(convertConstant({operand.bits(), operand.type}, Type::F32)));
    return value > 0 && value <= 1 ? Fault::None : Fault::BadValue;
  }
  if (rule.power && !std::has_single_bit(operand.bits())) return Fault::BadValue;
  return rule.values.empty() || isAmong(operand.value, rule.values) ? Fault::None : Fault::BadValue;
}

OperandChecker::Fault OperandChecker::matchScalar(const Operand& operand, const OperandRule& rule) const {
  if (operand.is(OperandKind::Register)) return matchRegister(operand, rule);
  if (operand.is(OperandKind::Immediate)) return matchLiteral(operand, rule);
  if (operand.is(OperandKind::Sink)) {
    if (rule.sink) return Fault::None;
    return rule.role == Role::Result ? Fault::Discard : Fault::Mismatch;
  }
  if (operand.kind > OperandKind::Symbol) return Fault::Mismatch;
  if (rule.role == Role::Result) return Fault::NeedsResultRegister;
  if (operand.is(OperandKind::Symbol)) return matchSymbol(operand, rule);
  if (!rule.special) return Fault::SpecialRegister;
  return specialFits(operand, rule) ? Fault::None : Fault::Mismatch;
}

Type OperandChecker::elementType(const Operand& element) const {
  if (element.is(OperandKind::Special)) return bitsTypeOf(sizeInVector(element.type));
  if (!element.is(OperandKind::Symbol)) return element.type;
  return variable(element) != nullptr ? variable(element)->type : Type::U64;
}

uint8_t OperandChecker::oddityOf(const Operand& element) const {
  switch (element.kind) {
    case OperandKind::Register:
      if (element.type == Type::Pred) return kPredicate;
      if (element.value != 0) return kSelectedPart;
      return body_.registers[element.reg()].name == kSpecialCopy ? kSpecialRegister : 0;
    case OperandKind::Immediate:
      return literalKind(element);
    case OperandKind::Sink:
      return kSink;
    case OperandKind::Special:
      return kSpecialRegister;
    default:
      return kVariable;
  }
}

/// A vector has one type: that of its registers if they agree, and otherwise untyped bits of their width.
OperandChecker::Fault OperandChecker::matchVector(const Operand& operand, const OperandRule& rule) const {
  if (!operand.is(OperandKind::Vector)) return Fault::Mismatch;
  const int64_t count = std::max<int64_t>(rule.count, 1);
  const bool mayBeLonger = rule.count == 0 ? rule.list : rule.padded || rule.offset;
  if (operand.value < count ? !rule.mayBeShort : operand.value > count && !mayBeLonger) return Fault::VectorSize;
  Type common = Type::None;
  Type previous = Type::None;
  uint8_t oddities = 0;
  for (const Operand& element : body_.elements(operand)) {
    if (element.kind > OperandKind::Symbol) return Fault::Mismatch;
    if (element.negated) return Fault::Negation;
    const Type type = elementType(element);
    oddities |= oddityOf(element);
    if (!rule.mixed && !mayBeNeighbours(std::exchange(previous, type), type)) return Fault::MixedKinds;
    if (element.is(OperandKind::Immediate) || type == Type::None || type == common) continue;
    if (rule.each && !hasType(rule.vectorTypes, type)) return Fault::Mismatch;
    if (common != Type::None && sizeInVector(common) != sizeInVector(type)) return Fault::MixedVector;
    common = common == Type::None ? type : bitsTypeOf(sizeInVector(type));
  }
  if (common == Type::None) {
    const uint8_t literals = oddities & ~kSink;
    const bool fits = literals != 0 && (oddities & ~(rule.vectorLiterals | (rule.oddities & kSink))) == 0;
    return fits && rule.role != Role::Result ? Fault::None : Fault::Mismatch;
  }
  if ((oddities & ~rule.oddities) != 0) return rule.role == Role::Result ? Fault::NeedsResultRegister : Fault::Mismatch;
  const bool addsUp =
      rule.list && rule.braces && rule.count == 0 && operand.value * bitsOf(common) == bitsOf(rule.type);
  return addsUp || hasType(rule.vectorTypes, common) ? Fault::None : Fault::Mismatch;
}

OperandChecker::Fault OperandChecker::matchPair(const Operand& operand, const OperandRule& rule) const {
  if (!rule.pair && !rule.needsPair) return Fault::Mismatch;
  if (rule.count > 0 && !isOpen({71, 60}, module_)) return Fault::Mismatch;  // The predicate of a texture.
  const Operand& first = body_.elements(operand)[0];
  const Operand& second = body_.elements(operand)[1];
  const bool isPredicate = second.is(OperandKind::Register) && second.type == Type::Pred && !second.negated;
  if (!isPredicate &&
      !(second.is(OperandKind::Sink) && !first.is(OperandKind::Sink) && spelling_->opcode != Opcode::Elect))
    return Fault::Mismatch;
  return rule.count > 0 ? matchVector(first, rule) : matchScalar(first, rule);
}

OperandChecker::Fault OperandChecker::matchBareAddress(const Operand& operand, const OperandRule& rule) const {
  const bool isEarly = module_.version < 12;  // Brackets were optional.
  if (operand.is(OperandKind::Register))
    return hasType(isEarly ? rule.baseTypes : rule.registerTypes, operand.type) && operand.value == 0 &&
                   (!operand.negated || operand.type == Type::Pred)
               ? Fault::None
               : Fault::Mismatch;
  if (operand.is(OperandKind::Immediate)) return matchLiteral(operand, rule);
  if (operand.is(OperandKind::Sink)) return rule.sink ? Fault::None : Fault::Mismatch;
  if (!operand.is(OperandKind::Symbol) || !(isEarly || rule.symbol)) return Fault::Mismatch;
  Operand address = operand;
  address.kind = OperandKind::Address;
  return matchAddress(address, rule);
}

OperandChecker::Fault OperandChecker::matchAddress(const Operand& operand, const OperandRule& rule) const {
  if (!operand.is(OperandKind::Address)) return matchBareAddress(operand, rule);
  if (operand.base == Base::Register) return hasType(rule.baseTypes, operand.type) ? Fault::None : Fault::AddressType;
  if (operand.base == Base::None)
    return rule.space == Space::Local || rule.absolute ? Fault::None : Fault::ImmediateAddress;
  if (operand.base == Base::Function || rule.tensorMemory) return Fault::Mismatch;
  const Variable& named = *variable(operand);
  if (classOf(named.type) == TypeClass::Opaque) return Fault::Mismatch;
  const Space space = rule.shared ? Space::Shared : rule.global ? Space::Global : rule.space;
  return spaceReaches(space, named.space) ? Fault::None : Fault::WrongSpace;
}

/// A texture, sampler, surface or tensor map: a variable or a register.
OperandChecker::Fault OperandChecker::matchHandle(const Operand& operand, bool isSampler) const {
  const Opcode opcode = spelling_->opcode;
  const bool isTensorMap = opcode <= Opcode::CpReduceAsyncBulkTensor;
  if (operand.base == Base::Register) {
    const bool fits = isTensorMap ? bitsOf(operand.type) >= 32 : bitsOf(operand.type) == 64 && module_.version >= 31;
    return fits && isIntegerOrBits(operand.type) ? Fault::None : Fault::Mismatch;
  }
  const Variable* named = variable(operand);
  if (named == nullptr || (!isTensorMap && operand.value != 0)) return Fault::Mismatch;
  if (isTensorMap || named->space == Space::Tex) return Fault::None;
  if (isSampler || (opcode == Opcode::Txq && named->type == Type::Samplerref))
    return classOf(named->type) == TypeClass::Opaque ? Fault::None : Fault::Mismatch;
  return named->type == (isSurfaceOpcode(opcode) ? Type::Surfref : Type::Texref) ? Fault::None : Fault::HandleType;
}

OperandChecker::Fault OperandChecker::matchTuple(const Operand& operand, const OperandRule& rule) const {
  if (!operand.is(OperandKind::Tuple)) return Fault::Mismatch;
  const std::span<const Operand> parts = body_.elements(operand);
  const bool samples = spelling_->opcode == Opcode::Tex || spelling_->opcode == Opcode::Tld4;
  if (parts.size() > (samples ? 3U : 2U)) return Fault::Mismatch;
  for (size_t at = 0; at + 1 < parts.size(); ++at) {
    if (const Fault fault = matchHandle(parts[at], at == 1); fault != Fault::None) return fault;
  }
  OperandRule coordinates = rule;
  coordinates.role = Role::Source;
  if (!parts.back().is(OperandKind::Vector))
    return rule.count == 1 ? matchScalar(parts.back(), coordinates) : Fault::Mismatch;
  if (rule.braces && parts.back().value == 4) coordinates.count = 4;  // Texture coordinates may be padded.
  if (parts.back().value != coordinates.count) return Fault::VectorSize;
  bool isLayer = hasLayer(*spelling_);
  const OperandRule layer{
      .registerTypes = registerTypesFor(Type::U32, false), .type = Type::U32, .literals = kIntegerLiteral};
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
      return operand.is(OperandKind::Address) ? matchHandle(operand, false) : Fault::Mismatch;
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
    if (rule.count > 0 || rule.braces || rule.list) return matchVector(operand, rule);
    return operand.value == 1 ? Fault::UnexpectedVector : Fault::Mismatch;
  }
  return rule.count == 0 || rule.scalar || rule.offset || operand.is(OperandKind::Sink) ? matchScalar(operand, rule)
                                                                                        : Fault::Mismatch;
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
                    isFloat(culprit.type) ? "value out of range" : describeBadValue(culprit.value, values), name,
                    nameOf(culprit.type), isSurfaceOpcode(spelling_->opcode) ? ".surfref" : ".texref"));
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

void OperandChecker::require(std::string_view feature, Gate gate) {
  for (std::string& text : gateErrors(gate, "Feature", feature, module_)) error(std::move(text));
}

/// Of a generic or global address.
void OperandChecker::noteAddressWidth(uint32_t bits) {
  if (bits >= 64 || !body_.whenCompiled.messages().empty()) return;
  if (bits == 32) {
    return body_.whenCompiled.report(
        Severity::Error, line_,
        module_.targetSm < 90
            ? "32-Bit compilation is no longer supported"
            : "32-Bit ABI (--machine 32 or 32-Bit addressing) is not supported on sm_90 or higher architectures.");
  }
  body_.whenCompiled.report(
      Severity::Warning, 0,
      fmt::format("Program uses {}-bit address on line '{}' which is conflicting with .address_size 64", bits, line_));
}

void OperandChecker::checkAddressTaken(const Operand& source, const OperandRule& rule) {
  const Variable* named = variable(source);
  if (named == nullptr) {
    require("device function addresses", {21});
    const std::string_view name = module_.functions[source.function()].name;
    if (source.value != 0) error(fmt::format("Cannot take address of function '{}' in arithmetic expressions", name));
    if (bitsOf(rule.type) == 16)
      diagnostics_.report(Severity::Warning, line_,
                          "Unexpected instruction types specified for 'mov instruction with function address operand'");
  } else if (source.base == Base::BodyVariable && named->space == Space::Param) {
    error(fmt::format("Illegal to take address of parameter '{}'", named->name));
  } else if (source.base == Base::Result) {
    require("address of return parameter", {60});
  } else if (classOf(named->type) == TypeClass::Opaque) {
    if (bitsOf(rule.type) != 64) error("Indirect access to texture requires .u64 type");
  } else if (named->space == Space::Global && spelling_->opcode == Opcode::Mov) {
    noteAddressWidth(bitsOf(rule.type));
  }
}

/// `{byte, thread}` picks the scale factors, of which a register holds one, two or four to an instruction.
void OperandChecker::checkScaleSelector(const Operand& selector, uint64_t threads) {
  const bool takesTwo = spelling_->has(Mod::ScaleVec2X) || spelling_->has(Mod::KindMxf4);
  const uint64_t bytes = spelling_->has(Mod::ScaleVec4X) ? 4 : takesTwo ? 2 : 1;
  const Operand& byte = body_.elements(selector)[0];
  const Operand& thread = body_.elements(selector)[1];
  if ((byte.is(OperandKind::Immediate) && (byte.bits() >= 4 || byte.bits() % bytes != 0)) ||
      (thread.is(OperandKind::Immediate) && thread.bits() >= threads))
    error("Selector of scale factors out of range for instruction 'mma'");
}

/// What no rule about a single operand can say.
void OperandChecker::checkRelations(const Instr& instr) {
  const std::span<const Operand> operands = body_.operands(instr);
  if (instr.opcode == Opcode::Ld || instr.opcode == Opcode::St) {
    if (instr.space() == Space::Param) checkParameterAccess(instr);
  } else if (instr.opcode == Opcode::Cvta) {
    noteAddressWidth(bitsOf(instr.type()));
  } else if (instr.opcode == Opcode::Mma && instr.has(Mod::BlockScale)) {
    checkScaleSelector(operands[operands.size() - 3], 2);
    checkScaleSelector(operands.back(), 4);
  } else if (instr.opcode == Opcode::Vmad && operands[1].negated != operands[2].negated && operands[3].negated) {
    error("Operand negation limited to either (source A xor source B) or source C");
  }
}

bool OperandChecker::check(Instr& instr, const ResolvedSpelling& spelling) {
  spelling_ = &spelling;
  line_ = instr.line;
  kept_ = true;
  if (spelling.signatures.empty()) {
    for (const std::string& text : spelling.errors) error(text);
    return true;
  }
  for (const std::string& text : spelling.warnings) diagnostics_.report(Severity::Warning, line_, text);
  if (instr.opcode == Opcode::Call) {
    checkCall(instr);
  } else {
    checkAgainstSignatures(instr);
  }
  return kept_;
}

void OperandChecker::applyEffect(Effect effect) {
  kept_ = kept_ && effect != Effect::None;
  diagnostics_.report(Severity::Warning, line_,
                      fmt::format("This form of instruction '{}' has no meaning, though ptxas leaves it unchecked; {}",
                                  nameOf(spelling_->opcode), kept_ ? "it rounds to nearest" : "it is left out"));
}

void OperandChecker::checkAgainstSignatures(Instr& instr) {
  const std::span<Operand> operands(body_.operandPool.data() + instr.firstOperand, instr.operandCount);
  const Signature* gated = nullptr;
  const Signature* chosen = nullptr;
  for (const Signature& signature : spelling_->signatures) {
    if (signature.operands.size() != operands.size()) continue;
    size_t at = 0;
    for (; at < operands.size(); ++at) {
      const Operand& operand = operands[at];
      const OperandRule& rule = signature.operands[at];
      const bool isPlain = operand.is(OperandKind::Register) && hasType(rule.plainTypes, operand.type) &&
                           !operand.negated && operand.value == 0;
      if (!isPlain && match(operand, rule) != Fault::None) break;
    }
    if (at < operands.size()) continue;
    if (!signature.errors.empty()) {  // A later row may have an open gate.
      if (gated == nullptr) gated = &signature;
      continue;
    }
    const bool usesAll = std::ranges::equal(operands, signature.operands, std::not_fn(isIgnored));
    if (chosen == nullptr || usesAll) chosen = &signature;
    if (usesAll) break;
  }
  if (chosen != nullptr) {
    if (hasIntegerForDepth(*spelling_, operands, module_)) return error("Arguments mismatch for instruction 'tex'");
    finishAll(instr, *chosen);
    if (chosen->effect != Effect::AsWritten) applyEffect(chosen->effect);
    return checkRelations(instr);
  }
  if (gated == nullptr) return explain(operands);
  for (const std::string& text : gated->errors) error(text);
}

}  // namespace ptxng::ptx
