// Parses operands. What they may be is decided afterwards, in operand_checks.cpp.
#include <fmt/format.h>
#include <llvm/ADT/SmallVector.h>

#include "ptx/body_parser.h"
#include "ptx/constants.h"

namespace ptxng::ptx {
namespace {

Operand immediateOperand(Constant constant) {
  return {.kind = OperandKind::Immediate, .type = constant.type, .value = static_cast<int64_t>(constant.bits)};
}

int64_t wrappingSum(int64_t a, uint64_t b) { return static_cast<int64_t>(static_cast<uint64_t>(a) + b); }

/// Packs `.b3210` as Operand::selector reads it; 0 if the text is no selector.
int64_t packSelector(std::string_view text) {
  if (text.size() < 3 || text.size() > 6 || (text[1] != 'b' && text[1] != 'h')) return 0;
  int64_t digits = 0;
  for (const char digit : text.substr(2)) {
    if (!inClass(digit, kDigit)) return 0;
    digits = digits << 4 | (digit - '0');
  }
  return (text[1] == 'b' ? 8 : 16) << 24 | (std::ssize(text) - 2) << 16 | digits;
}

}  // namespace

bool BodyParser::find(std::string_view name, Meaning& meaning) {
  if (scopes_.find(name, meaning)) return true;
  const ModuleSymbol* symbol = module_.names->symbols.find(HashedName(name));
  while (symbol != nullptr && symbol->declaredAt > in_.position()) symbol = symbol->hidden;
  if (symbol == nullptr) return false;
  meaning.operand = {.kind = OperandKind::Symbol, .base = symbol->base, .index = symbol->index};
  if (symbol->base == Base::ModuleVariable && module_.variables[meaning.operand.variable()].space == Space::Reg)
    meaning = moduleRegister(meaning.operand.variable());
  return true;
}

Meaning BodyParser::moduleRegister(VariableId id) {
  const Variable& declared = module_.variables[id];
  const auto [entry, isNew] = moduleRegisters_.try_emplace(id.index(), RegId(body_.registers.size()));
  for (uint8_t component = 0; isNew && component < declared.vectorSize; ++component)
    body_.registers.add({.name = declared.name, .type = declared.type, .component = component, .ofModule = id});
  return {
      {.kind = OperandKind::Register, .base = Base::Register, .type = declared.type, .index = entry->second.index()},
      declared.vectorSize};
}

Operand BodyParser::makeList(OperandKind kind, std::span<const Operand> elements) {
  const auto first = static_cast<uint32_t>(body_.elementPool.size());
  body_.elementPool.insert(body_.elementPool.end(), elements.begin(), elements.end());
  return {.kind = kind, .index = first, .value = std::ssize(elements)};
}

Operand BodyParser::parseOperand() {
  if (in_.peek() == '[') return parseBrackets();
  if (in_.peek() == '(' && opcode_ == Opcode::Call) return parseList(OperandKind::Arguments, ')');
  const Operand first = parseTerm();
  if (first.is(OperandKind::Special) && opcode_ == Opcode::Mov && spelling_->vectorSize == 1 && !operands_.empty() &&
      operands_[0].is(OperandKind::Vector))
    return inRegister(first);
  if (!in_.accept('|')) return first;
  const Operand both[] = {first, parseScalar()};
  return makeList(OperandKind::Pair, both);
}

Operand BodyParser::parseTerm() { return in_.peek() == '{' ? parseList(OperandKind::Vector, '}') : parseScalar(); }

Operand BodyParser::parseList(OperandKind kind, char close) {
  llvm::SmallVector<Operand, 16> elements;
  in_.advance(1);
  inVector_ = kind == OperandKind::Vector;
  if (kind != OperandKind::Arguments || in_.peek() != close) {
    do {
      elements.push_back(kind == OperandKind::Vector ? inRegister(parseScalar()) : parseScalar());
    } while (in_.accept(','));
  }
  inVector_ = false;
  in_.expect(close);
  return makeList(kind, elements);
}

Operand BodyParser::parseScalar() {
  const char first = in_.peek();
  if (first == '%' || (in_.atName() && !atConstant(in_))) return parseNamed();
  if (first == '!' || first == '-') {
    Scanner ahead = in_;
    ahead.advance(1);
    if (ahead.atName() && !atConstant(ahead)) {
      in_.advance(1);
      const uint32_t line = in_.line();
      Operand operand = inRegister(parseNamed());
      if (!operand.is(OperandKind::Register) || (operand.type == Type::Pred) != (first == '!')) {
        in_.error(line, first == '!' ? "Predicate expression expected" : "Illegal operand negation");
      }
      operand.negated = true;
      return operand;
    }
  }
  return immediateOperand(parseConstant(in_));
}

Operand BodyParser::parseNamed() {
  Operand usual;
  const size_t length = scopes_.findRegister(in_.rest(), usual);
  if (length == 0) return parseAnyNamed();
  in_.advance(length);
  return in_.peek() == '.' || in_.peek() == '+' ? parseRegisterSuffix({usual}) : usual;
}

Operand BodyParser::parseAnyNamed() {
  const uint32_t line = in_.line();
  const std::string_view name = in_.peekName();
  in_.advance(name.size());
  Meaning meaning;
  if (!find(name, meaning)) {
    if (name == "_") return {};
    const std::optional<SpecialName> special = name[0] == '%' ? findSpecial(name) : std::nullopt;
    if (special) {
      const bool isWhole = infoOf(special->special).components == 1;
      const Operand value = parseSpecial(*special, line);
      return isWhole && (inBrackets_ || in_.peek() == '+') ? parseOffset(compute("mov", value.type, {value})) : value;
    }
    if (in_.accept('+')) parseConstant(in_);
    if (in_.peek() == '.') in_.advance(in_.peekDirective().size());
    return parseUnknown(name, line);
  }
  Operand operand = meaning.operand;
  if (operand.is(OperandKind::Register)) {
    const char next = in_.peek();
    return next == '.' || next == '+' || meaning.vectorSize > 1 ? parseRegisterSuffix(meaning) : operand;
  }
  if (operand.is(OperandKind::Label)) return parseUnknown(name, line);
  if (!operand.is(OperandKind::Symbol)) return operand;
  if (in_.peek() == '[') return parseArrayElement(operand);
  if (!in_.accept('+')) return operand;
  operand.value = parseIntegerConstant(in_);
  if (!inBrackets_) operand.type = Type::U64;
  return operand;
}

/// Only a label may be used before it is declared.
Operand BodyParser::parseUnknown(std::string_view name, uint32_t line) {
  return {.kind = OperandKind::Label, .index = scopes_.useLabel(name, line)};
}

std::optional<uint32_t> BodyParser::acceptComponent(uint32_t count) {
  const std::string_view text = in_.peekDirective();
  const size_t found = text.size() == 2 ? std::string_view("xyzwrgba").find(text[1]) : std::string_view::npos;
  if (found == std::string_view::npos) return std::nullopt;
  const bool exists = count > 1 && found % 4 < count;
  if (!exists) in_.error(fmt::format("Illegal vector selector '{}'", text));
  in_.advance(text.size());
  return exists ? found % 4 : 0;
}

Operand BodyParser::parseSpecial(SpecialName name, uint32_t line) {
  const SpecialInfo& info = infoOf(name.special);
  const bool isLateCounter = name.special == Special::Pm && name.number >= 4;
  require(in_, *gates_, info.name, isLateCounter ? Gate{30, 20} : Gate{info.version, info.sm}, line);
  Operand operand{.kind = OperandKind::Special,
                  .type = info.type,
                  .index = static_cast<uint32_t>(name.special),
                  .value = name.number};
  const std::optional<uint32_t> component = acceptComponent(info.components);
  if (info.components == 1) return operand;
  std::array<Operand, 4> components{};
  for (uint32_t at = 0; at < 3; ++at) {
    operand.value = at;
    components[at] = operand;
  }
  components[3] = immediateOperand({});  // `.w` is always zero.
  if (component) return components[*component];
  const Type type = spelling_ != nullptr && bitsOf(spelling_->types[0]) == 16 ? Type::U16 : info.type;
  for (Operand& element : std::span(components).first(3)) element = compute("mov", type, {element});
  return makeList(OperandKind::Vector, components);
}

/// Adds an instruction that computes an operand's expression into a new register, so that no lowering sees one.
Operand BodyParser::compute(std::string_view opcode, Type type, std::initializer_list<Operand> sources) {
  const ResolvedSpelling& spelling = resolve(fmt::format("{}.{}", opcode, nameOf(type)));
  const Type resultType = spelling.has(Mod::Wide) ? bitsTypeOf(2 * bitsOf(type))
                          : type == Type::Pred    ? type
                                                  : bitsTypeOf(bitsOf(type));
  const bool readsSpecial = sources.begin()->is(OperandKind::Special);
  const RegId id = body_.registers.add({.name = readsSpecial ? kSpecialCopy : "%expression", .type = resultType});
  const Operand result{.kind = OperandKind::Register, .base = Base::Register, .type = resultType, .index = id.index()};
  Instr instr;
  instr.opcode = spelling.opcode;
  instr.operandCount = static_cast<uint8_t>(sources.size() + 1);
  instr.line = in_.line();
  instr.firstOperand = static_cast<uint32_t>(body_.operandPool.size());
  instr.loc = loc_;
  instr.spelling = &spelling;
  body_.operandPool.push_back(result);
  body_.operandPool.insert(body_.operandPool.end(), sources);
  checker_.check(instr, spelling);
  body_.instrs.push_back(instr);
  return result;
}

/// Reads a special register among a source vector's elements beforehand.
Operand BodyParser::inRegister(const Operand& element) {
  return element.is(OperandKind::Special) && !operands_.empty() ? compute("mov", element.type, {element}) : element;
}

Operand BodyParser::parseRegisterSuffix(const Meaning& meaning) {
  Operand operand = meaning.operand;
  const bool isArgument = opcode_ == Opcode::Call;
  if (isArgument && (in_.peek() == '.' || in_.peek() == '+')) in_.syntaxError();
  if (inBrackets_ && in_.peek() == '.' && !inVector_) in_.syntaxError();
  if (const std::optional<uint32_t> component = acceptComponent(meaning.vectorSize)) {
    operand.index += *component;
    return operand;
  }
  if (meaning.vectorSize > 1) {
    llvm::SmallVector<Operand, 8> components;
    for (; components.size() < meaning.vectorSize; ++operand.index) components.push_back(operand);
    return makeList(OperandKind::Vector, components);
  }
  if (in_.peek() != '.') return parseOffset(operand);
  operand.value = packSelector(in_.peekDirective());
  if (operand.value == 0) in_.syntaxError();
  in_.advance(in_.peekDirective().size());
  return operand;
}

/// `r+1`, other than in an address.
Operand BodyParser::parseOffset(const Operand& base) {
  if ((inBrackets_ && !inVector_) || !in_.accept('+')) return base;
  if (operands_.empty() && !inBrackets_)
    in_.error(
        fmt::format("Result register required for instruction '{}'", opcode_ == Opcode::Count ? "" : nameOf(opcode_)));
  const uint32_t bits = bitsOf(base.type);
  const Type type = bits == 64 ? Type::U64 : bits == 16 ? Type::U16 : Type::U32;
  return compute("add", type, {base, immediateOperand(parseConstant(in_))});
}

/// A register of 32 or 64 bits with the value of what stands in `a[i]`.
Operand BodyParser::parseIndex() {
  if (!in_.atName()) in_.syntaxError();
  inBrackets_ = true;
  const Operand index = parseNamed();
  inBrackets_ = false;
  if (index.is(OperandKind::Symbol)) return compute("mov", Type::U64, {index});
  if (bitsOf(index.type) != 16 || !isIntegerOrBits(index.type)) return index;
  const Type type = isSigned(index.type) ? Type::S16 : Type::U16;
  return compute("mul.wide", type, {index, immediateOperand({1})});
}

/// `a[i]` is the element's address: an Address for an access, and a Symbol for `mov` and `cvta`.
Operand BodyParser::parseArrayElement(Operand array) {
  const Variable* variable = variableOf(array, module_, function_, body_);
  if (variable == nullptr || inBrackets_) in_.syntaxError();
  if (!variable->isArray) in_.error("Array indexing on non-array");
  const uint64_t stride = uint64_t{bytesOf(variable->type)} * variable->vectorSize;
  const bool isAccess = opcode_ == Opcode::Ld || opcode_ == Opcode::Ldu || opcode_ == Opcode::St;
  in_.advance(1);
  if (atConstant(in_)) {
    array.value = static_cast<int64_t>(parseIntegerConstant(in_) * stride);
  } else {
    const Operand index = parseIndex();
    if (in_.accept('+')) array.value = static_cast<int64_t>(parseIntegerConstant(in_) * stride);
    const std::initializer_list<Operand> terms = {index, immediateOperand({stride}),
                                                  compute("mov", Type::U64, {array})};
    array = bitsOf(index.type) == 64 ? compute("mad.lo", Type::U64, terms) : compute("mad.wide", Type::S32, terms);
  }
  in_.expect(']');
  if (isAccess) array.kind = OperandKind::Address;
  return array;
}

Operand BodyParser::parseBrackets() {
  in_.advance(1);
  inBrackets_ = true;
  Operand first = parseScalar();
  if (in_.peek() == ',') {
    llvm::SmallVector<Operand, 4> parts = {first};
    while (in_.accept(',')) parts.push_back(parseTerm());
    first = makeList(OperandKind::Tuple, parts);
  } else if (first.negated || (first.is(OperandKind::Register) && first.value != 0)) {
    in_.syntaxError();
  } else if (first.is(OperandKind::Register) || first.is(OperandKind::Symbol)) {
    first.kind = OperandKind::Address;
    if (in_.accept('+')) first.value = wrappingSum(first.value, parseIntegerConstant(in_));
  } else if (first.is(OperandKind::Immediate) && !isFloat(first.type)) {
    first = {.kind = OperandKind::Address, .value = first.value};
  } else if (!first.is(OperandKind::Label)) {
    in_.syntaxError();
  } else {
    first = makeList(OperandKind::Arguments, {&first, 1});  // Fits no operand, so `[unknown]` is a mismatch.
  }
  inBrackets_ = false;
  in_.expect(']');
  if (in_.peek() == '.' && in_.acceptDirective(".unified")) checkUnified(first);
  return first;
}

void BodyParser::checkUnified(const Operand& address) {
  const Variable* variable =
      address.is(OperandKind::Address) ? variableOf(address, module_, function_, body_) : nullptr;
  const bool mayBeGlobal = spelling_->spaces[0] == Space::Generic || spelling_->spaces[0] == Space::Global;
  if (opcode_ == Opcode::St || (opcode_ == Opcode::Ld && (!mayBeGlobal || (variable != nullptr && !variable->unified))))
    in_.error(fmt::format("Illegal use of attribute '.unified' for instruction '{}'", nameOf(opcode_)));
}

}  // namespace ptxng::ptx
