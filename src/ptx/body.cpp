#include "ptx/body.h"

#include <fmt/format.h>

#include <algorithm>

#include "ptx/body_parser.h"
#include "ptx/constants.h"
#include "ptx/debug_directives.h"
#include "ptx/pragmas.h"
#include "support/activity.h"
#include "support/limits.h"

namespace ptxng::ptx {
namespace {

constexpr Spelling kPseudoSpelling{};
constexpr size_t kMaxOperands = 32;
constexpr size_t kTypicalInstructionBytes = 32;

}  // namespace

BodyParser::BodyParser(const Module& module, const Function& function, Body& body, Diagnostics& diagnostics)
    : module_(module),
      function_(function),
      body_(body),
      in_(function.bodyText, function.bodyLine, diagnostics, nullptr),
      declarations_(in_, module),
      scopes_(body, function.bodyText.size()),
      checker_(module, function, body, diagnostics),
      gates_(&module),
      spellings_(&module.names->spellings) {}

void BodyParser::followTarget() {
  const std::deque<Retargeting>& all = module_.names->retargetings;
  if (all.empty()) return;
  const Retargeting& current = std::ranges::lower_bound(all, in_.position(), {}, &Retargeting::from)[-1];
  gates_ = &current.header;
  spellings_ = &current.spellings;
  recent_ = {};
}

void BodyParser::parse() {
  const size_t expected = function_.bodyText.size() / kTypicalInstructionBytes;
  body_.instrs.reserve(expected);
  body_.operandPool.reserve(expected * 3);
  body_.registers.reserve(expected);
  followTarget();
  in_.expect('{');
  scopes_.open();
  body_.resultRegisters = declareParameters(function_.results, Base::Result);
  body_.parameterRegisters = declareParameters(function_.parameters, Base::Parameter);
  while (scopes_.depth() > 0) {
    body_.endLine = in_.line();
    in_.limit(body_.instrs.size(), limits::kStatements, "statements in a function");
    in_.limit(scopes_.depth(), limits::kScopeDepth, "nested scopes");
    in_.limitMessages();
    if (in_.peek() == '.') {
      parseDirective();
    } else if (in_.accept('{')) {
      scopes_.open();
    } else if (in_.accept('}')) {
      scopes_.close();
    } else {
      parseInstruction();
    }
  }
  resolveLabels();
}

std::vector<RegId> BodyParser::declareParameters(const std::vector<Variable>& parameters, Base base) {
  std::vector<RegId> registers(parameters.size());
  for (uint32_t index = 0; index < parameters.size(); ++index) {
    const Variable& parameter = parameters[index];
    if (parameter.space == Space::Reg) {
      declare(Variable(parameter), std::nullopt);
      Meaning meaning;
      scopes_.find(parameter.name, meaning);
      registers[index] = meaning.operand.reg();
    } else if (!scopes_.bind(parameter.name, {.kind = OperandKind::Symbol, .base = base, .index = index})) {
      in_.error(parameter.line, fmt::format("Duplicate definition of variable '{}'", parameter.name));
    }
  }
  return registers;
}

void BodyParser::declare(Variable&& variable, std::optional<uint32_t> count) {
  const std::string_view name = variable.name;
  const uint32_t line = variable.line;
  if (variable.space == Space::Tex || classOf(variable.type) == TypeClass::Opaque) {
    in_.error(line, "Texture/surface variable must be at module or entry parameter scope");
  }
  if (variable.space == Space::Param && function_.isKernel && !isOpen({20, 10}, module_)) {
    in_.error(line, "Parameter variables must be declared within .entry parameter list");
  }
  if (!(count ? scopes_.declareFamily(variable, *count) : scopes_.declare(std::move(variable)))) {
    in_.error(line, fmt::format("Duplicate definition of variable '{}{}'", name, count ? "<" : ""));
  }
  in_.limit(scopes_.widerFamilies(), limits::kNarrowingFamilies, "nested and ever smaller families of one name");
}

void BodyParser::addPseudo(Opcode opcode, const Operand& operand, uint32_t line) {
  Instr& instr = body_.instrs.emplace_back();
  instr.opcode = opcode;
  instr.operandCount = 1;
  instr.line = line;
  instr.firstOperand = static_cast<uint32_t>(body_.operandPool.size());
  instr.loc = loc_;
  instr.spelling = &kPseudoSpelling;
  body_.operandPool.push_back(operand);
}

void BodyParser::parseLocation() {
  const uint32_t line = in_.line();
  const char* position = in_.position();
  const Location location = parseLocDirective(in_);
  if (!loc_.valid() && module_.files.empty())
    in_.warn(
        0, ".loc directive without .file directive is found, line information in generated binary may not be complete");
  if (!location.functionName.empty()) {
    for (; placesListed_ < body_.locations.size(); ++placesListed_) {
      const Location& earlier = body_.locations[LocId(placesListed_)];
      places_.insert({earlier.file, earlier.line, earlier.column});
    }
    const SourcePlace caller(location.inlinedFile, location.inlinedLine, location.inlinedColumn);
    if (!places_.contains(caller) && !isLocatedBefore(module_, caller, position)) {
      in_.error(line,
                fmt::format(
                    "Source location {} {} {} used in inlined_at directive must be used in a preceding .loc directive",
                    location.inlinedFile, location.inlinedLine, location.inlinedColumn));
    }
    if (location.functionName[0] != '.' &&
        module_.names->sectionLabels.find(HashedName(location.functionName)) == nullptr)
      body_.whenCompiled.report(
          Severity::Error, line,
          fmt::format("Unresolved label '{}' used in function_name attribute.", location.functionName));
  }
  loc_ = body_.locations.add(location);
}

void BodyParser::parseDirective() {
  const uint32_t line = in_.line();
  if (in_.acceptDirective(".loc")) {
    parseLocation();
  } else if (const char* end = module_.names->hoisted.lookup(in_.position())) {
    while (in_.position() < end) in_.skipToken();
    followTarget();
  } else if (in_.acceptDirective(".pragma")) {
    auto index = static_cast<int64_t>(body_.pragmas.size());
    parsePragmas(in_, module_, function_.isKernel ? PragmaPlace::KernelBody : PragmaPlace::FunctionBody, body_.pragmas,
                 body_.whenCompiled);
    for (; index < std::ssize(body_.pragmas); ++index) {
      addPseudo(Opcode::Pragma, {.kind = OperandKind::Immediate, .type = Type::U32, .value = index}, line);
    }
  } else {
    const auto resolveName = [&](std::string_view name) -> InitializerSymbol {
      Meaning meaning;
      if (!find(name, meaning) || !meaning.operand.is(OperandKind::Symbol)) return {};
      const Variable* variable = variableOf(meaning.operand, module_, function_, body_);
      return {meaning.operand.base, meaning.operand.index, variable != nullptr ? variable->space : Space::Generic};
    };
    declarations_.parseVariables(
        Linkage::Internal, resolveName,
        [&](Variable&& variable, std::optional<uint32_t> count) { declare(std::move(variable), count); });
  }
}

/// Until resolveLabels, a LabelId in an operand or a list is the number of a use.
Operand BodyParser::parseBranchTargets() {
  std::vector<LabelId>& targets = body_.branchTargets.emplace_back();
  do {
    const uint32_t line = in_.line();
    const std::string_view name = in_.name();
    if (!in_.accept('<')) {
      targets.push_back(parseUnknown(name, line).label());
      continue;
    }
    const uint32_t count = parseCount(in_);
    if (count == 0 || count > function_.bodyText.size()) in_.fatal(fmt::format("Unknown symbol '{}<{}>'", name, count));
    in_.expect('>');
    in_.limit(madeUpNames_.size() + count, limits::kMadeUpLabelsPerByte * function_.bodyText.size(),
              "branch targets in a function of this size");
    for (uint32_t number = 0; number < count; ++number) {
      targets.push_back(parseUnknown(madeUpNames_.emplace_back(fmt::format("{}{}", name, number)), line).label());
    }
  } while (in_.accept(','));
  return {.kind = OperandKind::BranchTargets, .index = static_cast<uint32_t>(body_.branchTargets.size() - 1)};
}

Operand BodyParser::parseCallTargets() {
  std::vector<FunctionId>& targets = body_.callTargets.emplace_back();
  do {
    const uint32_t line = in_.line();
    const std::string_view name = in_.name();
    Meaning meaning;
    if (!find(name, meaning)) {
      in_.error(line, fmt::format("Unknown symbol '{}'", name));
    } else if (meaning.operand.base != Base::Function) {
      in_.error(line, "Illegal call target, device function expected");
    } else {
      targets.push_back(meaning.operand.function());
    }
  } while (in_.accept(','));
  return {.kind = OperandKind::CallTargets, .index = static_cast<uint32_t>(body_.callTargets.size() - 1)};
}

Operand BodyParser::parsePrototype() {
  Function head;
  head.results = declarations_.parseParameters(ParametersOf::Prototype, true);
  if (in_.peekName() != "_") in_.syntaxError();
  head.name = in_.name();
  head.parameters = declarations_.parseParameters(ParametersOf::Prototype);
  declarations_.parseCallingDirectives(head);
  body_.prototypes.push_back({std::move(head.results), std::move(head.parameters), head.noReturn});
  return {.kind = OperandKind::Prototype, .index = static_cast<uint32_t>(body_.prototypes.size() - 1)};
}

void BodyParser::parseLabelled(std::string_view name, uint32_t line) {
  std::optional<Operand> list;
  if (in_.acceptDirective(".branchtargets")) {
    require(in_, module_, ".branchtargets directive", {60, 30}, line);
    list = parseBranchTargets();
  } else if (in_.acceptDirective(".calltargets")) {
    require(in_, module_, ".calltargets directive", {21, 20}, line);
    list = parseCallTargets();
  } else if (in_.acceptDirective(".callprototype")) {
    require(in_, module_, ".callprototype directive", {21, 20}, line);
    list = parsePrototype();
  }
  bool isNew = false;
  if (list) {
    in_.expect(';');
    isNew = scopes_.bind(name, *list);
  } else {
    const LabelId label = body_.labels.add({name, static_cast<uint32_t>(body_.instrs.size())});
    isNew = scopes_.bind(name, {.kind = OperandKind::Label, .index = label.index()});
    addPseudo(Opcode::Label, {.kind = OperandKind::Label, .index = scopes_.useLabel(name, line)}, line);
  }
  if (!isNew) in_.error(line, fmt::format("Duplicate definition of label '{}'", name));
}

void BodyParser::parseGuard(Instr& instr) {
  instr.guardNegated = in_.accept('!');
  const std::string_view name = in_.name();
  Meaning meaning;
  bool known = find(name, meaning);
  if (const std::optional<SpecialName> special = known ? std::nullopt : findSpecial(name)) {
    const Operand value = parseSpecial(*special, instr.line);
    meaning.operand = compute("mov", Type::Pred, {value});
    known = true;
  }
  if (known && meaning.operand.type == Type::Pred) {
    instr.guard = meaning.operand.reg();
    return;
  }
  in_.error(instr.line, "Predicate expression expected");
  if (!known) in_.error(instr.line, fmt::format("Unknown symbol '{}'", name));
}

const ResolvedSpelling& BodyParser::resolve(std::string_view text) {
  const HashedName name(text);
  RecentSpelling& recent = recent_[name.hash >> 56];
  if (!(recent.text == name)) {
    recent.spelling = &spellings_->resolve(name, *gates_);
    recent.text = name;
    recent.text.text = recent.spelling->text;
  }
  return *recent.spelling;
}

void BodyParser::parseInstruction() {
  Instr instr;
  instr.line = in_.line();
  const bool guarded = in_.accept('@');
  if (guarded) parseGuard(instr);
  if (!in_.atName()) in_.syntaxError();
  instr.line = in_.line();
  std::string_view text = in_.peekDotted();
  in_.advance(text.size());
  if (in_.peek() == ':' && !guarded && text.find_first_of(".:") == std::string_view::npos) {
    if (text == "_") in_.fatal("Parsing error near '_': syntax error");
    in_.advance(1);
    return parseLabelled(text, instr.line);
  }
  const size_t unbroken = text.size();
  if (in_.peek() == '.') {  // Blanks may stand between the words, though not within the opcode.
    for (joinedSpelling_ = text; in_.peek() == '.' && !inClass(in_.peek(1), kBlank);) {
      joinedSpelling_ += in_.peekDotted();
      in_.advance(in_.peekDotted().size());
    }
    text = joinedSpelling_;
  }
  const ResolvedSpelling& spelling = resolve(text);
  spelling_ = &spelling;
  opcode_ = spelling.opcode;
  if (opcode_ == Opcode::Count) {
    instr.line = in_.line();
  } else if (unbroken < text.size() && unbroken < nameOf(opcode_).size()) {
    in_.error(instr.line, fmt::format("Unknown modifier '{}'", nameOf(opcode_).substr(unbroken)));
  }
  operands_.clear();
  if (in_.peek() != ';') {
    do {
      if (operands_.size() == kMaxOperands) in_.syntaxError();
      append(operands_, parseOperand());
    } while (in_.accept(','));
  }

  in_.expect(';');
  instr.opcode = spelling.opcode;
  instr.vectorSize = spelling.vectorSize;
  instr.operandCount = static_cast<uint8_t>(operands_.size());
  instr.firstOperand = static_cast<uint32_t>(body_.operandPool.size());
  instr.loc = loc_;
  instr.spelling = &spelling;
  for (const Operand& operand : operands_) body_.operandPool.push_back(operand);
  if (checker_.check(instr, spelling)) body_.instrs.push_back(instr);
}

void BodyParser::resolveLabels() {
  const std::vector<Scopes::LabelUse>& uses = scopes_.labelUses();
  for (const Scopes::LabelUse& use : uses) {
    if (!use.label.valid()) in_.error(use.line, fmt::format("Unknown symbol '{}'", scopes_.nameOf(use)));
  }
  for (Operand& operand : body_.operandPool) {
    if (operand.is(OperandKind::Label)) operand.index = uses[operand.index].label.index();
  }
  for (std::vector<LabelId>& targets : body_.branchTargets) {
    for (LabelId& target : targets) target = uses[target.index()].label;
  }
}

Body parseBody(const Module& module, FunctionId function, Diagnostics& diagnostics) {
  Body body;
  body.spellings = module.names;
  try {
    const Function& source = module.functions[function];
    Activity::run(source.name, "Parsing", [&] { BodyParser(module, source, body, diagnostics).parse(); });
  } catch (const ParseAborted&) {
    return {};
  }
  return body;
}

const Variable* variableOf(const Operand& operand, const Module& module, const Function& function, const Body& body) {
  switch (operand.base) {
    case Base::ModuleVariable:
      return &module.variables[operand.variable()];
    case Base::BodyVariable:
      return &body.variables[operand.variable()];
    case Base::Parameter:
      return &function.parameters[operand.index];
    case Base::Result:
      return &function.results[operand.index];
    default:
      return nullptr;
  }
}

}  // namespace ptxng::ptx
