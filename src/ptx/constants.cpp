#include "ptx/constants.h"

#include <llvm/ADT/StringExtras.h>

#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <optional>

namespace ptxng::ptx {
namespace {

constexpr uint32_t kMaxExpressionDepth = 200;

enum class Operator : uint8_t {
  Or,
  And,
  BitOr,
  BitXor,
  BitAnd,
  Eq,
  Ne,
  Lt,
  Gt,
  Le,
  Ge,
  Shl,
  Shr,
  Add,
  Sub,
  Mul,
  Div,
  Rem
};

struct OperatorInfo {
  std::string_view text;
  Operator op;
  uint8_t precedence;
};

/// Longer spellings come first.
constexpr OperatorInfo kOperators[] = {
    {"||", Operator::Or, 1},    {"&&", Operator::And, 2}, {"==", Operator::Eq, 6},   {"!=", Operator::Ne, 6},
    {"<=", Operator::Le, 7},    {">=", Operator::Ge, 7},  {"<<", Operator::Shl, 8},  {">>", Operator::Shr, 8},
    {"<", Operator::Lt, 7},     {">", Operator::Gt, 7},   {"|", Operator::BitOr, 3}, {"^", Operator::BitXor, 4},
    {"&", Operator::BitAnd, 5}, {"+", Operator::Add, 9},  {"-", Operator::Sub, 9},   {"*", Operator::Mul, 10},
    {"/", Operator::Div, 10},   {"%", Operator::Rem, 10},
};

Constant truthValue(bool value) { return {value ? 1U : 0U, Type::S64}; }
Constant doubleValue(double value) { return {std::bit_cast<uint64_t>(value), Type::F64}; }
Type commonType(Constant a, Constant b) { return a.type == Type::U64 ? a.type : b.type; }

template <typename Number>
std::optional<Constant> compareNumbers(Operator op, Number a, Number b) {
  switch (op) {
    case Operator::Eq:
      return truthValue(a == b);
    case Operator::Ne:
      return truthValue(a != b);
    case Operator::Lt:
      return truthValue(a < b);
    case Operator::Gt:
      return truthValue(a > b);
    case Operator::Le:
      return truthValue(a <= b);
    case Operator::Ge:
      return truthValue(a >= b);
    default:
      return std::nullopt;
  }
}

std::optional<Constant> applyToDoubles(Operator op, double a, double b) {
  switch (op) {
    case Operator::Add:
      return doubleValue(a + b);
    case Operator::Sub:
      return doubleValue(a - b);
    case Operator::Mul:
      return doubleValue(a * b);
    case Operator::Div:
      return doubleValue(a / b);
    default:
      return compareNumbers(op, a, b);
  }
}

std::optional<Constant> applyToIntegers(Operator op, Constant left, Constant right) {
  const uint64_t a = left.bits;
  const uint64_t b = right.bits;
  const auto signedA = static_cast<int64_t>(a);
  const auto signedB = static_cast<int64_t>(b);
  const Type type = commonType(left, right);
  switch (op) {
    case Operator::Or:
      return truthValue(a != 0 || b != 0);
    case Operator::And:
      return truthValue(a != 0 && b != 0);
    case Operator::BitOr:
      return Constant{a | b, type};
    case Operator::BitXor:
      return Constant{a ^ b, type};
    case Operator::BitAnd:
      return Constant{a & b, type};
    case Operator::Shl:
      return Constant{a << b % 64, left.type};
    case Operator::Shr:
      return Constant{left.type == Type::U64 ? a >> b % 64 : static_cast<uint64_t>(signedA >> b % 64), left.type};
    case Operator::Add:
      return Constant{a + b, type};
    case Operator::Sub:
      return Constant{a - b, type};
    case Operator::Mul:
      return Constant{a * b, type};
    case Operator::Rem:
      return Constant{a % b, Type::U64};
    case Operator::Div:
      if (type == Type::U64) return Constant{a / b, type};
      return Constant{signedB == -1 ? 0 - a : static_cast<uint64_t>(signedA / signedB), type};
    default:
      return type == Type::U64 ? compareNumbers(op, a, b) : compareNumbers(op, signedA, signedB);
  }
}

bool endsExpression(char c) { return c == ';' || c == ',' || c == ']' || c == '}' || c == ')'; }

bool atSingleLiteral(const Scanner& in) { return in.peek() == '0' && (in.peek(1) | 0x20) == 'f'; }

class ExpressionParser {
 public:
  explicit ExpressionParser(Scanner& in) : in_(in) {}

  Constant conditional() {
    const Constant condition = binary(1);
    if (!in_.accept('?')) return condition;
    const Constant yes = nested(&ExpressionParser::conditional);
    in_.expect(':');
    const Constant no = nested(&ExpressionParser::conditional);
    if (isFloat(condition.type) || isFloat(yes.type) || isFloat(no.type)) return mismatch();
    return condition.bits != 0 ? yes : no;
  }

 private:
  Constant nested(Constant (ExpressionParser::*parse)()) {
    if (++depth_ > kMaxExpressionDepth) in_.fatal("Constant expression is nested too deeply");
    const Constant value = (this->*parse)();
    --depth_;
    return value;
  }

  Constant asOperand(Constant value) {
    if (value.type != Type::F32) return value;
    in_.warn(in_.line(), "An expression takes the bits of a 0f literal for a double, though ptxas leaves it unchecked");
    return {value.bits, Type::F64};
  }

  Constant mismatch() {
    in_.error("Constant expression type mismatch");
    return {};
  }

  const OperatorInfo* nextOperator() const {
    if (endsExpression(in_.peek()) || in_.peekName().size() > 1) return nullptr;
    for (const OperatorInfo& info : kOperators) {
      if (in_.rest().starts_with(info.text)) return &info;
    }
    return nullptr;
  }

  Constant binary(uint32_t leastPrecedence) {
    Constant left = unary();
    for (const OperatorInfo* info = nextOperator(); info != nullptr && info->precedence >= leastPrecedence;
         info = nextOperator()) {
      in_.advance(info->text.size());
      left = apply(info->op, left, binary(info->precedence + 1));
    }
    return left;
  }

  Constant apply(Operator op, Constant a, Constant b) {
    if (isFloat(a.type) != isFloat(b.type)) return mismatch();
    a = asOperand(a);
    b = asOperand(b);
    const bool zero = isFloat(b.type) ? b.bits << 1 == 0 : b.bits == 0;
    if ((op == Operator::Div || op == Operator::Rem) && zero) in_.fatal("Constant expression has division by zero");
    const std::optional<Constant> result =
        isFloat(a.type) ? applyToDoubles(op, std::bit_cast<double>(a.bits), std::bit_cast<double>(b.bits))
                        : applyToIntegers(op, a, b);
    return result ? *result : mismatch();
  }

  Constant unary() {
    const char c = in_.peek();
    if (c == '(') return parenthesized();
    if (c != '-' && c != '+' && c != '!' && c != '~') {
      if (atSingleLiteral(in_)) in_.syntaxError();
      return parseLiteral(in_);
    }
    in_.advance(1);
    const Constant value = asOperand(nested(&ExpressionParser::unary));
    if (c == '+') return value;
    if (c == '-') return {isFloat(value.type) ? value.bits ^ uint64_t{1} << 63 : 0 - value.bits, value.type};
    if (isFloat(value.type)) return mismatch();
    return c == '!' ? truthValue(value.bits == 0) : Constant{~value.bits, Type::U64};
  }

  Constant parenthesized() {
    in_.advance(1);
    const bool toSigned = in_.acceptDirective(".s64");
    if (toSigned || in_.acceptDirective(".u64")) {
      in_.expect(')');
      const Constant value = nested(&ExpressionParser::unary);
      return isFloat(value.type) ? mismatch() : Constant{value.bits, toSigned ? Type::S64 : Type::U64};
    }
    const Constant value = atSingleLiteral(in_) ? parseLiteral(in_) : nested(&ExpressionParser::conditional);
    in_.expect(')');
    return value;
  }

  Scanner& in_;
  uint32_t depth_ = 0;
};

Constant parseHexFloat(Scanner& in, size_t digits, Type type) {
  const std::string_view text = in.rest().substr(2, digits);
  uint64_t bits = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), bits, 16).ptr != text.data() + digits) in.syntaxError();
  in.advance(digits + 2);
  return {bits, type};
}

Constant parseDecimalFloat(Scanner& in) {
  const std::string_view text = in.rest();
  double value = 0;
  const auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (status == std::errc::invalid_argument) in.syntaxError();
  if (status == std::errc::result_out_of_range || std::fpclassify(value) == FP_SUBNORMAL) in.error("Constant overflow");
  in.advance(static_cast<size_t>(end - text.data()));
  return doubleValue(value);
}

Constant parseIntegerLiteral(Scanner& in, size_t prefix, uint32_t base) {
  uint64_t value = 0;
  bool overflows = false;
  size_t length = prefix;
  for (; llvm::hexDigitValue(in.peek(length)) < base; ++length) {
    overflows = overflows || value >> 63 != 0;  // ptxas notices no other overflow, and wraps.
    value = value * base + llvm::hexDigitValue(in.peek(length));
  }
  if (length == prefix) in.syntaxError();
  size_t digits = length;
  while (inClass(in.peek(digits), kDigit)) ++digits;  // `09.5` is no octal number.
  if (prefix == 0 && (in.peek(digits) == '.' || (in.peek(digits) | 0x20) == 'e')) return parseDecimalFloat(in);
  if (overflows) in.error("Constant overflow");
  const bool suffixed = in.peek(length) == 'U';
  in.advance(length + (suffixed ? 1 : 0));
  return {value, suffixed || value >> 63 != 0 ? Type::U64 : Type::S64};
}

}  // namespace

bool atConstant(const Scanner& in) {
  const char c = in.peek();
  return inClass(c, kDigit) || c == '-' || c == '+' || c == '!' || c == '~' || c == '(' ||
         (c == '.' && inClass(in.peek(1), kDigit)) || (c == 'W' && in.peekName() == "WARP_SZ");
}

Constant parseLiteral(Scanner& in) {
  if (in.peek() == '0') {
    switch (in.peek(1) | 0x20) {
      case 'x':
        return parseIntegerLiteral(in, 2, 16);
      case 'b':
        return parseIntegerLiteral(in, 2, 2);
      case 'f':
        return parseHexFloat(in, 8, Type::F32);
      case 'd':
        return parseHexFloat(in, 16, Type::F64);
      default:
        return parseIntegerLiteral(in, 0, 8);
    }
  }
  if (inClass(in.peek(), kDigit)) return parseIntegerLiteral(in, 0, 10);
  if (in.peek() == '.') return parseDecimalFloat(in);
  if (!in.acceptName("WARP_SZ")) in.syntaxError();
  return {32, Type::S64};
}

std::optional<uint32_t> acceptPlainNumber(Scanner& in) {
  uint32_t value = 0;
  size_t length = 0;
  for (; length < 9 && inClass(in.peek(length), kDigit); ++length) value = value * 10 + (in.peek(length) - '0');
  if (length == 0 || (length > 1 && in.peek() == '0') || !endsExpression(in.peek(length))) return std::nullopt;
  in.advance(length);
  return value;
}

void acceptPlainBytes(Scanner& in, uint64_t most, std::vector<uint8_t>& bytes) {
  constexpr ptrdiff_t kLookahead = 8;
  const char* at = in.position();
  for (const char* end = at + in.rest().size(); most > 0 && end - at > kLookahead; --most) {
    // Without branches, since the lengths follow no pattern.
    const auto digit = [at](size_t place) { return static_cast<uint32_t>(at[place] - '0'); };
    const size_t two = digit(1) < 10 ? 1 : 0;
    const size_t three = two & (digit(2) < 10 ? 1 : 0);
    const std::array values = {digit(0), 10 * digit(0) + digit(1), 100 * digit(0) + 10 * digit(1) + digit(2)};
    const char* comma = at + 1 + two + three;
    const char* next = comma + (comma[1] == ' ' ? 2 : 1);
    const size_t isOctal = two & (digit(0) == 0 ? 1 : 0);
    if (digit(0) >= 10 || isOctal != 0 || *comma != ',' || !inClass(*next, kDigit)) break;
    bytes.push_back(static_cast<uint8_t>(values[two + three]));
    at = next;
  }
  in.seek(at, in.line());
}

Constant parseConstant(Scanner& in) {
  if (const std::optional<uint32_t> number = acceptPlainNumber(in)) return {*number, Type::S64};
  return atSingleLiteral(in) ? parseLiteral(in) : ExpressionParser(in).conditional();
}

int64_t parseIntegerConstant(Scanner& in) {
  const Constant constant = parseConstant(in);
  if (isFloat(constant.type)) in.error("Integer constant expression expected");
  return static_cast<int64_t>(constant.bits);
}

uint32_t parseCount(Scanner& in) {
  const uint32_t line = in.line();
  const Constant constant = parseLiteral(in);
  if (isFloat(constant.type)) in.fatal("Parsing error near a floating-point constant: syntax error");
  if (constant.bits >> 32 != 0) in.error(line, "Constant overflow");
  return static_cast<uint32_t>(constant.bits);
}

uint64_t convertConstant(Constant constant, Type type) {
  const uint32_t width = bitsOf(type);
  if (type == Type::Pred) return constant.bits != 0 ? 1 : 0;
  if (constant.type == Type::F64 && type == Type::F32) {
    return std::bit_cast<uint32_t>(static_cast<float>(std::bit_cast<double>(constant.bits)));
  }

  return width < 64 ? constant.bits & ((uint64_t{1} << width) - 1) : constant.bits;
}

}  // namespace ptxng::ptx
