#include "ptx/declarations.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "ptx/constants.h"
#include "ptx/words.h"

namespace ptxng::ptx {
namespace {

constexpr size_t kMaxDimensions = 64;
constexpr uint64_t kMaxVariableBytes = uint64_t{1} << 48;

Word peekWord(const Scanner& in) {
  const std::string_view directive = in.peekDirective();
  return directive.empty() ? Word() : findWord(directive.substr(1));
}

void skipWord(Scanner& in) { in.advance(in.peekDirective().size()); }

bool isDeclarable(Type type) {
  switch (classOf(type)) {
    case TypeClass::Float:
      return type == Type::F16 || type == Type::F32 || type == Type::F64;
    case TypeClass::Packed:
      return type == Type::F16x2;
    case TypeClass::Predicate:
      return true;
    default:
      return bitsOf(type) >= 8 && bitsOf(type) <= 128;
  }
}

bool hasMember(Type opaque, std::string_view name) {
  using enum Mod;
  const Word word = findWord(name);
  if (word.kind != WordKind::Modifier || word.mod() < Width || word.mod() > MemoryLayout) return false;
  const Mod member = word.mod();
  if (opaque == Type::Samplerref) return member >= ForceUnnormalizedCoords && member <= AddrMode2;
  if (opaque == Type::Texref) return member != ForceUnnormalizedCoords && member != MemoryLayout;
  return member <= ChannelOrder || member == ArraySize || member == MemoryLayout;
}

}  // namespace

uint32_t DeclarationParser::parseAlignment() {
  const uint32_t line = in_.line();
  const uint32_t alignment = parseCount(in_);
  if (std::has_single_bit(alignment)) return alignment;
  in_.error(line, "Alignment must be a power of two");
  return 1;
}

void DeclarationParser::parseAttributes(bool* managed, bool& unified) {
  require(".attribute", {40});
  in_.expect('(');
  do {
    if (managed != nullptr && in_.acceptDirective(".managed")) {
      require(".managed", {40, 30});
      *managed = true;
      continue;
    }
    if (!in_.acceptDirective(".unified")) in_.syntaxError();
    require(".unified", {80, 90});
    unified = true;
    for (const char before : {'(', ','}) {
      in_.expect(before);
      parseLiteral(in_);
    }
    in_.expect(')');
  } while (in_.accept(','));
  in_.expect(')');
}

void DeclarationParser::parseCallingDirectives(Function& function) {
  constexpr std::string_view kNames[] = {".abi_preserve", ".abi_preserve_control"};
  constexpr uint32_t kLimits[] = {240, 16};
  if (in_.peekDirective() == ".noreturn") {
    require(".noreturn", {64, 30});
    function.noReturn = in_.acceptDirective(".noreturn");
    if (!function.results.empty())
      in_.error(fmt::format("Invalid directive '.noreturn' for function '{}'", function.name));
  }
  while (std::ranges::count(kNames, in_.peekDirective()) > 0) {
    const uint32_t line = in_.line();
    const size_t which = in_.peekDirective() == kNames[0] ? 0 : 1;
    require(kNames[which], {90, 80});
    skipWord(in_);
    const uint32_t count = parseCount(in_);
    if (std::exchange(function.preserved[which], count))
      in_.error(line, fmt::format("Attribute '{}' specified multiple times in function", kNames[which]));
    if (count >= kLimits[which])
      in_.error(line, fmt::format("{} {} is invalid for {}", kNames[which], count, module_.targetName));
  }
}

/// Banks were explicit before PTX 2.2.
void DeclarationParser::parseConstantBank() {
  constexpr uint32_t kLastBank = 10;
  bank_ = parseCount(in_);
  in_.expect(']');
  if (module_.version >= 22) in_.error("Constant banks are not supported in PTX ISA version 2.2 and later");
  if (bank_ > kLastBank) in_.error(fmt::format("Illegal bank number: {}", bank_));
}

void DeclarationParser::checkType(const Variable& variable) {
  const bool isOpaque = classOf(variable.type) == TypeClass::Opaque;
  if (variable.size > (module_.targetSm >= 100 && module_.version >= 88 ? 32U : 16U))
    in_.error("Vector type too large, exceeds 128 bit limit");
  if (variable.vectorSize > 1 && variable.type == Type::Pred)
    in_.error("Predicate type can only be used to define scalar register variables");
  if (variable.vectorSize > 1 && isOpaque) in_.error("Vector type only allowed over basic types");
  if (isOpaque) require("opaque type", {15});
  if (variable.type == Type::B128) require("Type .b128", {83, 70});
  if (variable.type == Type::F16x2) require(".f16x2 packed data-type", {42, 53});
}

Variable DeclarationParser::parseHead() {
  Variable variable;
  variable.space = Space::Generic;
  variable.alignment = 0;
  bank_ = 0;
  for (;;) {
    const Word word = peekWord(in_);
    if (word.kind == WordKind::Space && variable.space == Space::Generic) {
      if (word.space() == Space::SharedCluster || word.value > 0xff) in_.syntaxError();
      variable.space = word.space();
      skipWord(in_);
      if (variable.space == Space::Const && in_.accept('[')) parseConstantBank();
    } else if (in_.acceptDirective(".align")) {
      variable.alignment = std::max(variable.alignment, parseAlignment());
    } else if (in_.acceptDirective(".attribute")) {
      parseAttributes(&variable.managed, variable.unified);
    } else {
      break;
    }
  }
  if (variable.space == Space::Generic) in_.syntaxError();
  if (const Word word = peekWord(in_); word.kind == WordKind::Vector && word.value <= 4) {
    variable.vectorSize = static_cast<uint8_t>(word.value);
    skipWord(in_);
  }
  const Word word = peekWord(in_);
  if (word.kind != WordKind::Type || !isDeclarable(word.type())) in_.syntaxError();
  variable.type = word.type();
  variable.size = uint64_t{bytesOf(variable.type)} * variable.vectorSize;
  checkType(variable);
  if (variable.alignment == 0) variable.alignment = static_cast<uint32_t>(variable.size);
  skipWord(in_);
  return variable;
}

void DeclarationParser::parseDimensions(Variable& variable) {
  extents_.clear();
  while (in_.accept('[')) {
    const Constant written = in_.peek() == ']' ? Constant() : parseLiteral(in_);
    const uint64_t extent = written.bits;
    if (isFloat(written.type) || (extent == 0 && variable.isArray)) in_.syntaxError();
    if (extent > kMaxVariableBytes / variable.size || extents_.size() == kMaxDimensions) {
      in_.fatal(fmt::format("Array '{}' is too large", variable.name));
    }
    // To ptxas an array of an opaque type is memory for the driver's records.
    if (!variable.isArray && classOf(variable.type) == TypeClass::Opaque) {
      variable.size = variable.type == Type::Texref ? 52 : variable.type == Type::Surfref ? 28 : 20;
      variable.alignment = 4;
    }
    variable.isArray = true;
    variable.unsized = variable.unsized || extent == 0;
    variable.size *= std::max<uint64_t>(extent, 1);
    extents_.push_back(extent);
    in_.expect(']');
  }
  if (variable.vectorSize > 1) extents_.push_back(variable.vectorSize);
}

void DeclarationParser::checkStorage(const Variable& variable) {
  const auto complain = [&](fmt::format_string<const std::string_view&> format) {
    in_.error(variable.line, fmt::format(format, variable.name));
  };
  if (variable.type == Type::Pred && variable.space != Space::Reg) {
    complain("Predicate variable '{}' must be in register state space");
  }
  const bool opaque = classOf(variable.type) == TypeClass::Opaque;
  if (variable.space == Space::Reg && (variable.isArray || opaque)) {
    complain("Variable '{}' cannot be allocated into a register");
  } else if (opaque && variable.space != Space::Global && variable.space != Space::Param) {
    complain("Variable '{}' of an opaque type must be in the .global or .param state space");
  }
  if (variable.type == Type::Samplerref && !module_.independentTextures) {
    in_.error(variable.line, "Instruction or declaration violates .target texmode_unified setting");
  }
  if (variable.space == Space::Tex && module_.version >= 15)
    in_.error(variable.line, "Deprecated feature: '.tex' not supported as of PTX version 1.5");
  if (variable.space == Space::Tex && (variable.isArray || (variable.type != Type::U32 && variable.type != Type::U64)))
    complain("Variable '{}' must be type .u32 or .u64");
  if (variable.space == Space::Param && !variable.isArray && (variable.vectorSize > 1 || variable.type == Type::F16x2))
    complain("Variable '{}' cannot be allocated in .param state space");
  if (opaque && variable.linkage == Linkage::Common) in_.error(variable.line, "Illegal type for .common symbol");
  if (bank_ != 0 && !(variable.linkage == Linkage::Extern && variable.unsized))
    in_.error(variable.line, "Constant banks 1..11 are reserved for external incomplete arrays");
  if (variable.unified && variable.space != Space::Global)
    complain("Attribute .unified requires the .global state space for variable '{}'");
  if (variable.managed && variable.space != Space::Global) {
    complain("Attribute .managed requires the .global state space for variable '{}'");
  }
}

void DeclarationParser::parseVariables(Linkage linkage, Resolve resolve, Declare declare) {
  constexpr std::string_view kKeywords[] = {"_", "WARP_SZ", "function_name", "inlined_at"};
  const Variable head = parseHead();
  if (in_.accept(';')) return;
  do {
    Variable variable = head;
    variable.linkage = linkage;
    if (std::ranges::count(kKeywords, in_.peekName()) > 0) in_.syntaxError();
    variable.name = in_.name();
    std::optional<uint32_t> count;
    if (in_.accept('<')) {
      count = parseCount(in_);
      in_.expect('>');
    } else {
      parseDimensions(variable);
    }
    variable.line = in_.line();
    if (!count && in_.accept('=')) parseInitializer(variable, resolve);
    if (variable.unsized) {
      variable.size = 0;
      if (linkage != Linkage::Extern) {
        in_.error(variable.line, fmt::format("Non-external variable '{}' has incomplete type", variable.name));
      }
    }
    checkStorage(variable);
    declare(std::move(variable), count);
  } while (in_.accept(','));
  in_.expect(';');
}

void DeclarationParser::parsePointerAttributes(Variable& parameter, bool ofKernel) {
  if (in_.peekDirective() != ".ptr" && in_.peekDirective() != ".align") return;
  if (!ofKernel) in_.error("Illegal placement of kernel parameter attribute");
  require("kernel parameter pointer attribute", {22});
  parameter.isPointer = in_.acceptDirective(".ptr");
  if (const Word word = peekWord(in_); word.kind == WordKind::Space) {
    if (word.space() < Space::Global || word.space() > Space::Shared) in_.syntaxError();
    parameter.pointeeSpace = word.space();
    skipWord(in_);
  } else if (word.kind == WordKind::Type && classOf(word.type()) == TypeClass::Opaque) {
    skipWord(in_);
  }
  if (in_.acceptDirective(".align")) parameter.pointeeAlignment = parseAlignment();
}

void DeclarationParser::checkParameter(const Variable& parameter, ParametersOf owner, bool isResult) {
  constexpr uint32_t kMostAlignment = 128;
  const auto complainIf = [&](bool wrong, fmt::format_string<const std::string_view&> format) {
    if (wrong) in_.error(parameter.line, fmt::format(format, parameter.name));
  };
  const bool ofKernel = owner == ParametersOf::Kernel;
  const bool inMemory = parameter.space == Space::Param;
  complainIf(parameter.unsized && (ofKernel || in_.peek() == ','), "Non-external variable '{}' has incomplete type");
  checkStorage(parameter);
  if (ofKernel) return complainIf(!inMemory, "Entry parameter '{}' must have .param state space");
  complainIf(!inMemory && parameter.space != Space::Reg,
             "Function parameter '{}' must have .reg or .param state space");
  complainIf(inMemory && !isOpen({20, 20}, module_), "Function parameter '{}' has illegal state space");
  complainIf(inMemory && classOf(parameter.type) == TypeClass::Opaque,
             "Variable '{}' cannot be allocated in .param state space");
  complainIf(inMemory && parameter.alignment > kMostAlignment,
             "Parameter '{}' has illegal alignment (must be aligned to 1, 2, 4, 8, 16, 32, 64, or 128 bytes)");
  complainIf(owner == ParametersOf::Function && parameter.name == "_", "Illegal parameter name '{}'");
  complainIf(isResult && parameter.unsized, "Output parameter '{}' cannot be an incomplete array.");
  if (parameter.unsized) require("Unsized Array Parameter", {60, 30});
}

std::vector<Variable> DeclarationParser::parseParameters(ParametersOf owner, bool areResults) {
  std::vector<Variable> parameters;
  if (!in_.accept('(') || in_.accept(')')) return parameters;
  if (owner == ParametersOf::Kernel) require("kernel parameter list", {14});
  do {
    Variable parameter = parseHead();
    parsePointerAttributes(parameter, owner == ParametersOf::Kernel);
    parameter.line = in_.line();
    parameter.name = in_.name();
    parseDimensions(parameter);
    if (extents_.size() > (parameter.vectorSize > 1 ? 2U : 1U))
      in_.error(parameter.line, "Parsing error near '[': syntax error");
    if (parameter.unsized) parameter.size = 0;
    checkParameter(parameter, owner, areResults);
    parameters.push_back(std::move(parameter));
  } while (in_.accept(','));
  in_.expect(')');
  return parameters;
}

void DeclarationParser::parseInitializer(Variable& variable, Resolve resolve) {
  if (variable.space != Space::Global && variable.space != Space::Const) {
    in_.error(fmt::format("No initial value is allowed for '{}' in this state space", variable.name));
  } else if (variable.linkage == Linkage::Extern) {
    in_.error(fmt::format("No initial value is allowed for external symbol '{}'", variable.name));
  }
  if (variable.type == Type::F16 || variable.type == Type::F16x2) {
    in_.fatal(fmt::format("No initial value is allowed for .{} type", nameOf(variable.type)));
  }
  if (classOf(variable.type) == TypeClass::Opaque) return parseOpaqueInitializer(variable);
  variable.initialized = true;
  const uint64_t count = parseAggregate(variable, 0, resolve);
  if (variable.unsized) {
    if (count > kMaxVariableBytes / variable.size) in_.fatal(fmt::format("Array '{}' is too large", variable.name));
    variable.size *= count;
    variable.unsized = count == 0;
  }
}

/// Only a sampler's members reach the cubin.
void DeclarationParser::parseOpaqueInitializer(Variable& variable) {
  using Names = std::initializer_list<std::string_view>;
  const auto numberOf = [&](std::string_view name, Names names) {
    const auto* found = std::ranges::find(names, name);
    if (found == names.end())
      in_.fatal(fmt::format("Unexpected '{}' in the initial value of '{}'", name, variable.name));
    return static_cast<uint32_t>(found - names.begin());
  };
  in_.expect('{');
  if (in_.accept('}')) return;
  do {
    const std::string_view member = in_.name();
    if (!hasMember(variable.type, member))
      in_.error(fmt::format("Unrecognized field name '{}' in opaque struct initializer", member));
    in_.expect('=');
    const std::string_view word = atConstant(in_) ? std::string_view() : in_.name();
    uint64_t value = word.empty() ? parseConstant(in_).bits : 0;
    if (variable.type != Type::Samplerref) continue;
    if (member == "force_unnormalized_coords" && word.empty()) {
      variable.forcesUnnormalized = value != 0;
      continue;
    }
    const uint32_t shift = 8 * numberOf(member, {"addr_mode_0", "addr_mode_1", "addr_mode_2", "filter_mode"});
    if (!word.empty()) {
      value = member == "filter_mode"
                  ? numberOf(word, {"nearest", "linear"})
                  : numberOf(word, {"wrap", "mirror", "clamp_ogl", "clamp_to_edge", "clamp_to_border"});
    }
    variable.samplerModes = (variable.samplerModes & ~(0xffU << shift)) | (value & 0xff) << shift;
  } while (in_.accept(','));
  in_.expect('}');
}

/// Returns how many members the list has. The recursion is at most kMaxDimensions deep.
uint64_t DeclarationParser::parseAggregate(Variable& variable, size_t level, Resolve resolve) {
  if ((level < extents_.size()) != (in_.peek() == '{')) in_.fatal("Initial value type mismatch");
  if (level == extents_.size()) {
    parseElement(variable, resolve);
    return 1;
  }
  in_.expect('{');
  const bool isVector = variable.vectorSize > 1 && level + 1 == extents_.size();
  if (!isVector && in_.accept('}')) return 0;
  uint64_t count = 0;
  do {
    if (level + 1 == extents_.size() && bitsOf(variable.type) == 8) {
      // Compilers write all data as bytes, and there can be millions.
      const size_t before = variable.initializer.size();
      acceptPlainBytes(in_, extents_[level] != 0 ? extents_[level] - count : UINT64_MAX, variable.initializer);
      count += variable.initializer.size() - before;
    }
    if (++count > extents_[level] && extents_[level] != 0) in_.fatal("Greater number of elements in array initializer");
    parseAggregate(variable, level + 1, resolve);
  } while (in_.accept(','));
  if (isVector && count != variable.vectorSize) {
    in_.fatal("Incorrect number of elements in vector initializer");
  }
  in_.expect('}');
  return count;
}

bool DeclarationParser::atMask() const {
  if (!inClass(in_.peek(), kDigit)) return false;
  size_t length = 1;
  while (inClass(in_.peek(length), kNamePart | kBlank)) ++length;
  return in_.peek(length) == '(';
}

void DeclarationParser::parseElement(Variable& variable, Resolve resolve) {
  if (bitsOf(variable.type) == 8) {
    if (const std::optional<uint32_t> byte = acceptPlainNumber(in_))
      return variable.initializer.push_back(static_cast<uint8_t>(*byte));
  }
  int8_t maskedByte = -1;
  if (atMask()) {
    require("mask operator in initializer", {71});
    const uint64_t mask = parseLiteral(in_).bits;
    maskedByte = static_cast<int8_t>(std::countr_zero(mask) / 8 % 8);
    if (mask != uint64_t{0xff} << maskedByte * 8)
      in_.error(fmt::format("Invalid mask value '{:#x}' used in initializer", mask));
    in_.expect('(');
  }
  const uint32_t size = bytesOf(variable.type);
  uint64_t bits = 0;
  if (atConstant(in_)) {
    const Constant constant = parseConstant(in_);
    const bool fits = classOf(variable.type) == TypeClass::Bits || isFloat(constant.type) == isFloat(variable.type);
    if (!fits) in_.fatal("Initial value type mismatch");
    const Type type = variable.type == Type::B32 ? Type::F32 : variable.type;  // A double rounds for `.b32` too.
    bits = maskedByte >= 0 ? constant.bits >> maskedByte * 8 & 0xff : convertConstant(constant, type);
  } else {
    AddressInitializer address = parseAddress(resolve);
    if (classOf(variable.type) != TypeClass::Unsigned || size == 2 || (maskedByte < 0 && size == 1))
      in_.fatal("Initial value type mismatch");
    address.offset = variable.initializer.size();
    address.size = static_cast<uint8_t>(size);
    address.maskedByte = maskedByte;
    variable.addresses.push_back(address);
  }
  if (maskedByte >= 0) in_.expect(')');
  for (uint32_t byte = 0; byte < size; ++byte, bits >>= 8) variable.initializer.push_back(static_cast<uint8_t>(bits));
}

AddressInitializer DeclarationParser::parseAddress(Resolve resolve) {
  AddressInitializer address;
  require("addresses as initial values", {21});
  std::string_view name = in_.name();
  if (name == "generic" && in_.accept('(')) {
    require("generic() operator", {31});
    address.generic = true;
    name = in_.name();
    in_.expect(')');
  }
  const InitializerSymbol symbol = resolve(name);
  if (symbol.base == Base::None) in_.fatal(fmt::format("Invalid initial value symbol '{}'", name));
  if (symbol.base != Base::Function && symbol.space != Space::Global && symbol.space != Space::Const) {
    in_.fatal("Variable used as initial value not in .global or .const state space");
  }
  if (address.generic && symbol.base == Base::Function) in_.fatal("Invalid initial value expression");
  if (symbol.base == Base::Function && module_.functions[FunctionId(symbol.index)].isKernel)
    require("entry functions as initial values", {31, 35});
  address.base = symbol.base;
  address.index = symbol.index;
  if (symbol.base == Base::Function && in_.peek() == '+') in_.fatal("Initial value type mismatch");
  if (in_.accept('+')) address.addend = parseIntegerConstant(in_);
  return address;
}

}  // namespace ptxng::ptx
