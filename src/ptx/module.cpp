#include "ptx/module.h"

#include <fmt/format.h>
#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/StringRef.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <utility>

#include "ptx/constants.h"
#include "ptx/debug_directives.h"
#include "ptx/declarations.h"
#include "ptx/header.h"
#include "ptx/module_names.h"
#include "ptx/pragmas.h"

namespace ptxng::ptx {
namespace {

constexpr uint32_t kMaxModuleFamily = 1 << 16;

struct LinkageName {
  std::string_view directive;
  Linkage linkage;
  Gate gate{};
};

constexpr LinkageName kLinkages[] = {{".visible", Linkage::Visible},
                                     {".extern", Linkage::Extern},
                                     {".weak", Linkage::Weak, {31}},
                                     {".common", Linkage::Common, {50, 20}}};

bool sameShape(const Variable& a, const Variable& b) {
  return a.space == b.space && a.type == b.type && a.vectorSize == b.vectorSize && a.isArray == b.isArray &&
         (a.size == b.size || a.unsized || b.unsized);
}

bool sameParameter(const Variable& a, const Variable& b) { return sameShape(a, b) && a.unsized == b.unsized; }

/// What differs, if anything does.
const char* differenceOf(const Function& a, const Function& b) {
  const auto allAre = [&](auto alike) {
    return std::ranges::equal(a.parameters, b.parameters, alike) && std::ranges::equal(a.results, b.results, alike);
  };
  if (a.parameters.size() != b.parameters.size()) return "number of parameters";
  if (a.results.size() != b.results.size()) return "number of return parameters";
  if (!allAre(sameParameter)) return "parameter types";
  if (!allAre([](const Variable& x, const Variable& y) { return x.alignment == y.alignment; }))
    return "parameter alignment";
  return a.preserved != b.preserved ? "number of parameter registers" : nullptr;
}

class ModuleParser {
 public:
  ModuleParser(Module& module, ModuleNames& names, std::string_view text, uint32_t line, Diagnostics& diagnostics)
      : module_(module),
        names_(names),
        in_(text, line, diagnostics, &module.lineMarkers),
        declarations_(in_, module),
        start_(text.data()) {
    for (const SourceFile& file : module.files) fileIndices_.insert(file.index);
  }

  void parse() {
    in_.advance(0);
    parseHeader(in_, module_);
    if (!in_.atEnd()) checkTargetVersion(in_, module_);
    while (!in_.atEnd()) {
      parseStatement();
      in_.limit(module_.functions.size(), limits::kFunctions, "functions");
      in_.limit(module_.sections.size(), limits::kDebugSections, "sections");
      in_.limitMessages();
    }
    for (const FunctionId alias : aliases_) checkAlias(module_.functions[alias]);
    if (module_.debug && !hasDwarfLines_) checkDebugSections();
  }

 private:
  void checkDebugSections() {
    if (module_.sections.empty()) return in_.error(0, "Debug information not found in presence of .target debug");
    for (const std::string_view name : {".debug_abbrev", ".debug_info"}) {
      if (std::ranges::count(module_.sections, name, &Section::name) == 0)
        module_.whenCompiled.report(Severity::Warning, 0, fmt::format("{} section not found", name));
    }
  }

  void parseStatement() {
    if (in_.acceptDirective(".file")) {
      const SourceFile& file = module_.files.emplace_back(parseFileDirective(in_, module_));
      if (!fileIndices_.insert(file.index).second) in_.error(fmt::format("Duplicate file index #{}", file.index));
    } else if (in_.acceptDirective(".section")) {
      parseSectionDirective(in_, module_, names_);
    } else if (in_.acceptDirective(".pragma")) {
      parsePragmas(in_, module_, PragmaPlace::Module, module_.pragmas, module_.whenCompiled);
    } else if (in_.acceptDirective(".alias")) {
      parseAlias();
    } else if (in_.rest().starts_with("@@DWARF")) {
      if (module_.version >= 20)
        in_.error("Deprecated feature: '@@DWARF directive' not supported as of PTX version 2.0");
      hasDwarfLines_ = true;
      in_.advance(std::min(in_.rest().find('\n'), in_.rest().size()));
    } else {
      parseDeclaration();
    }
  }

  Linkage parseLinkage() {
    const auto* name = std::ranges::find(kLinkages, in_.peekDirective(), &LinkageName::directive);
    if (name == std::end(kLinkages)) return Linkage::Internal;
    if (!isOpen(name->gate, module_)) require(fmt::format("{} directive", name->directive), name->gate);
    in_.advance(name->directive.size());
    return name->linkage;
  }

  void parseDeclaration() {
    const Linkage linkage = parseLinkage();
    if (linkage != Linkage::Common) {
      const bool isKernel = in_.acceptDirective(".entry");
      if (isKernel || in_.acceptDirective(".func")) return parseFunction(linkage, isKernel);
    }
    declarations_.parseVariables(
        linkage, [&](std::string_view name) { return resolve(name); },
        [&](Variable&& variable, std::optional<uint32_t> count) {
          if (!count) return declareVariable(std::move(variable));
          declareFamily(variable, *count);
        });
  }

  InitializerSymbol resolve(std::string_view name) const {
    const ModuleSymbol* symbol = names_.symbols.find(HashedName(name));
    if (symbol == nullptr) return {};
    if (symbol->base == Base::Function) return {symbol->base, symbol->index};
    return {symbol->base, symbol->index, module_.variables[VariableId(symbol->index)].space};
  }

  ModuleSymbol& symbolNamed(std::string_view name) { return names_.symbols[names_.symbols.intern(HashedName(name))]; }

  /// A variable or device function that an earlier input keeps to itself gives up its name, and gets another.
  ModuleSymbol& symbolToDeclare(std::string_view name) {
    const ModuleSymbol earlier = symbolNamed(name);
    const auto giveWay = [&](auto& declaration) {
      if (declaration.linkage != Linkage::Internal) return;
      declaration.name = names_.madeUp.emplace_back(fmt::format("{}${}", name, declaration.line));
      while (symbolNamed(declaration.name).base != Base::None) {
        declaration.name = names_.madeUp.emplace_back(fmt::format("{}$", declaration.name));
      }
      symbolNamed(declaration.name) = earlier;
      symbolNamed(name) = {.hidden = &names_.hidden.emplace_back(earlier)};
    };
    if (earlier.base == Base::None || earlier.declaredAt > start_) return symbolNamed(name);
    if (earlier.base == Base::ModuleVariable) {
      giveWay(module_.variables[VariableId(earlier.index)]);
    } else if (Function& function = module_.functions[FunctionId(earlier.index)]; !function.isKernel) {
      giveWay(function);
    }
    return symbolNamed(name);
  }

  void declareFamily(const Variable& pattern, uint32_t count) {
    if (count > kMaxModuleFamily) in_.fatal(fmt::format("Too many variables in '{}<{}>'", pattern.name, count));
    for (uint32_t number = 0; number < count; ++number) {
      Variable variable = pattern;
      variable.name = names_.madeUp.emplace_back(fmt::format("{}{}", pattern.name, number));
      declareVariable(std::move(variable));
    }
  }

  void disableAbi(const std::string& cause) {
    if (!std::exchange(module_.withoutAbi, true)) in_.warn(0, cause + " found, disabling ABI");
  }

  void noteThreadState(const Variable& variable) {
    if (module_.version >= 30) {
      return in_.error(variable.line, fmt::format("Module-scoped variables in .{} state space are not allowed with ABI",
                                                  nameOf(variable.space)));
    }
    module_.hasThreadState = true;
    disableAbi(fmt::format("Use of module scoped .local or .reg variable '{}'", variable.name));
  }

  void declareVariable(Variable&& variable) {
    const uint32_t line = variable.line;
    in_.limit(module_.variables.size() + 1, limits::kVariables, "variables at module scope");
    in_.limitMessages();
    if (variable.space == Space::Param) in_.error(line, "Parameter variables may not be declared at module scope");
    if (variable.space == Space::Reg || variable.space == Space::Local) noteThreadState(variable);
    if (findSpecial(variable.name))
      in_.error(line, fmt::format("Inconsistent redefinition of variable '{}'", variable.name));
    if (variable.linkage == Linkage::Common && variable.space != Space::Global) {
      in_.error(line,
                fmt::format("Variable '{}' with .common linkage must be in the .global state space", variable.name));
    }
    ModuleSymbol& symbol = symbolToDeclare(variable.name);
    if (symbol.base == Base::None) {
      symbol = {Base::ModuleVariable, module_.variables.add(std::move(variable)).index(), in_.position(),
                symbol.hidden};
      return;
    }
    Variable* earlier = symbol.base == Base::ModuleVariable ? &module_.variables[VariableId(symbol.index)] : nullptr;
    if (earlier != nullptr && earlier->linkage != Linkage::Extern && variable.linkage != Linkage::Extern) {
      in_.error(line, fmt::format("Duplicate definition of variable '{}'", variable.name));
    } else if (earlier == nullptr || !sameShape(*earlier, variable) || variable.linkage == Linkage::Internal) {
      in_.error(line, fmt::format("Inconsistent redefinition of variable '{}'", variable.name));
    } else if (variable.linkage != Linkage::Extern) {
      *earlier = std::move(variable);
      earlier->wasExtern = true;
    }
  }

  void parseFunction(Linkage linkage, bool isKernel) {
    Function function;
    function.linkage = linkage;
    function.isKernel = isKernel;
    if (!isKernel && in_.acceptDirective(".attribute")) declarations_.parseAttributes(nullptr, function.unified);
    if (!isKernel) function.results = declarations_.parseParameters(ParametersOf::Function, true);
    function.line = in_.line();
    function.name = in_.name();
    function.parameters = declarations_.parseParameters(isKernel ? ParametersOf::Kernel : ParametersOf::Function);
    const char* afterParameters = in_.position();
    if (!isKernel) declarations_.parseCallingDirectives(function);
    while (isKernel && parseKernelDirective(function)) {
    }
    if (function.reqnctapercluster[0] != 0 && function.maxclusterrank != 0)
      in_.error("Conflicting directives: .reqnctapercluster and .maxclusterrank cannot both be specified");
    checkResults(function);
    const char* declaredAt = in_.position();
    function.bodyLine = function.endLine = in_.line();
    Scanner::Block block;
    if (in_.peek() == '{' && !isHoisting_) {
      block = in_.skimBlock();
      function.defined = true;
      function.bodyText = block.text;
      function.endLine = block.endLine;
      function.declaresStatics = block.declaresStatics;
      function.mayUseGradients = block.mayUseGradients;
      function.mayQueryHandles = block.mayQueryHandles;
    } else if (isKernel && declaredAt != afterParameters) {
      in_.syntaxError();
    } else if (!in_.accept(';') && in_.peek() != '.' && !in_.atEnd()) {  // Old compilers leave the semicolon out.
      in_.syntaxError();
    }
    const std::string_view name = function.name;
    declareFunction(std::move(function), declaredAt);
    const FunctionId id = module_.findFunction(name);
    if (!id.valid() || block.text.empty() || module_.functions[id].bodyText.data() != block.text.data()) return;
    if (block.mayNeedHoisting || (isKernel && module_.version < 14)) hoistFrom(id);
    if (isKernel) checkKernel(module_.functions[id]);
  }

  /// Reads the directives in a body that concern the module or the function's head.
  void hoistFrom(FunctionId id) {
    const std::pair after(in_.position(), in_.line());
    const std::string_view text = module_.functions[id].bodyText;
    in_.seek(text.data(), module_.functions[id].bodyLine);
    isHoisting_ = true;
    for (char previous = '{'; in_.position() < text.data() + text.size();) {
      const char* start = in_.position();
      const bool continuesOpcode = inClass(previous, kNameStart | kDot) && in_.peekDirective() == ".param";
      if (!continuesOpcode && hoistDirective(id)) {
        names_.hoisted[start] = in_.position();
      } else {
        in_.skipToken();
      }
      previous = names_.hoisted.contains(start) ? ';' : *start;
    }
    isHoisting_ = false;
    in_.seek(after.first, after.second);
  }

  bool hoistDirective(FunctionId id) {
    const char* start = in_.position();
    Scanner ahead = in_;
    if (std::ranges::count(kLinkages, in_.peekDirective(), &LinkageName::directive) > 0)
      ahead.advance(in_.peekDirective().size());
    if (ahead.peekDirective() == ".func") {
      parseDeclaration();
    } else if (in_.acceptDirective(".alias")) {
      parseAlias();
    } else if (in_.acceptDirective(".target")) {
      retarget(start);
    } else if (in_.peekDirective() == ".param" && module_.version < 14 && module_.functions[id].isKernel) {
      declarations_.parseVariables(
          Linkage::Internal, [](std::string_view) { return InitializerSymbol(); },
          [&](Variable&& parameter, std::optional<uint32_t> count) {
            if (count) in_.syntaxError();
            module_.functions[id].parameters.push_back(std::move(parameter));
          });
    }
    return in_.position() != start;
  }

  /// The module keeps the highest of its targets.
  void retarget(const char* from) {
    const auto copyTarget = [](const Module& source, Module& to) {
      to.version = source.version;
      to.independentTextures = source.independentTextures;
      to.targetSm = source.targetSm;
      to.targetSuffix = source.targetSuffix;
      to.targetName = source.targetName;
    };
    if (names_.retargetings.empty()) copyTarget(module_, names_.retargetings.emplace_back().header);
    const Module& before = names_.retargetings.back().header;
    Retargeting& next = names_.retargetings.emplace_back();
    next.from = from;
    copyTarget(before, next.header);
    next.header.targetLine = in_.line();
    parseTargets(in_, next.header);
    checkTargetVersion(in_, next.header);
    if (std::tie(next.header.targetSm, next.header.targetSuffix) > std::tie(module_.targetSm, module_.targetSuffix))
      copyTarget(next.header, module_);
  }

  bool acceptKernelDirective(std::string_view directive, Gate gate) {
    if (in_.peekDirective() != directive) return false;
    require(directive, gate);
    return in_.acceptDirective(directive);
  }

  uint32_t parseAmount(std::string_view directive) {
    const uint32_t line = in_.line();
    const uint32_t value = parseCount(in_);
    if (value == 0 && directive.find("cluster") == std::string_view::npos)
      in_.error(line, fmt::format("Positive non-zero value expected for {}", directive.substr(1)));
    return value;
  }

  bool acceptValue(std::string_view directive, Gate gate, uint32_t& value) {
    if (!acceptKernelDirective(directive, gate)) return false;
    value = parseAmount(directive);
    return true;
  }

  bool acceptExtents(std::string_view directive, Gate gate, Extents& extents) {
    if (!acceptValue(directive, gate, extents[0])) return false;
    for (size_t axis = 1; axis < extents.size(); ++axis) extents[axis] = in_.accept(',') ? parseAmount(directive) : 1;
    return true;
  }

  bool acceptFlag(std::string_view directive, Gate gate, bool& flag) {
    if (!acceptKernelDirective(directive, gate)) return false;
    flag = true;
    return true;
  }

  bool parseKernelDirective(Function& kernel) {
    constexpr Gate kClusters{78, 90};
    if (in_.acceptDirective(".pragma")) {
      parsePragmas(in_, module_, PragmaPlace::KernelHead, kernel.pragmas, module_.whenCompiled);
      return true;
    }
    if (uint32_t ignored = 0; module_.version == 20 && in_.peekDirective() == ".maxnctapersm") {
      in_.warn(in_.line(), ".maxnctapersm directive deprecated in PTX version 2.0, will be ignored.");
      return acceptValue(".maxnctapersm", {}, ignored);
    }
    return acceptExtents(".maxntid", {13}, kernel.maxntid) || acceptExtents(".reqntid", {21}, kernel.reqntid) ||
           acceptExtents(".reqnctapercluster", kClusters, kernel.reqnctapercluster) ||
           acceptValue(".minnctapersm", {20}, kernel.minnctapersm) ||
           (module_.version < 20 && acceptValue(".maxnctapersm", {13}, kernel.minnctapersm)) ||
           acceptValue(".maxnreg", {13}, kernel.maxnreg) ||
           acceptValue(".maxclusterrank", kClusters, kernel.maxclusterrank) ||
           acceptFlag(".explicitcluster", kClusters, kernel.explicitCluster) ||
           acceptFlag(".blocksareclusters", {90, 90}, kernel.blocksAreClusters);
  }

  void checkResults(const Function& function) {
    if (function.results.size() < 2) return;
    if (std::ranges::count(function.results, Space::Param, &Variable::space) > 0)
      return in_.error("Multiple return parameters require .register state space");
    disableAbi(fmt::format("Function '{}' with multiple return values", function.name));
  }

  void checkKernel(const Function& kernel) {
    const auto complainIf = [&](bool wrong, const char* text) {
      if (wrong) in_.error(kernel.endLine, text);
    };
    const bool clusterShape = kernel.reqnctapercluster[0] != 0;
    complainIf(kernel.maxntid[0] != 0 && kernel.reqntid[0] != 0,
               "Conflicting directives: .maxntid and .reqntid cannot both be specified");
    complainIf(kernel.blocksAreClusters && (!clusterShape || kernel.reqntid[0] == 0),
               ".reqntid and .reqnctapercluster directive(s) required for directive '.blocksareclusters'");
    checkParameterSpace(kernel);
  }

  void checkParameterSpace(const Function& kernel) {
    constexpr uint64_t kUsualLimit = 0x1100;
    uint64_t bytes = 0;
    for (const Variable& parameter : kernel.parameters) {
      if (classOf(parameter.type) != TypeClass::Opaque)
        bytes = llvm::SaturatingAdd(llvm::alignTo(bytes, parameter.alignment), parameter.size);
    }
    const uint64_t limit = module_.version < 15 ? 0x100 : module_.version < 81 ? kUsualLimit : 0x7ffc;
    if (bytes > limit) {
      in_.error(kernel.endLine,
                fmt::format("Entry function '{}' uses too much parameter space ({:#x} bytes, {:#x} max).", kernel.name,
                            bytes, limit));
    } else if (bytes > kUsualLimit) {
      ptx::require(in_, module_, "Kernel parameter size larger than 4352 bytes", {81, 70}, kernel.endLine);
    }
  }

  void require(std::string_view feature, Gate gate) { ptx::require(in_, module_, feature, gate); }

  void declareFunction(Function&& function, const char* declaredAt) {
    const auto complain = [&](fmt::format_string<std::string_view&> format) {
      in_.error(function.bodyLine, fmt::format(format, function.name));
    };
    ModuleSymbol& symbol = symbolToDeclare(function.name);
    Function* earlier = symbol.base == Base::Function ? &module_.functions[FunctionId(symbol.index)] : nullptr;
    if (earlier != nullptr && function.linkage == Linkage::Internal && earlier->linkage != Linkage::Extern)
      function.linkage = earlier->linkage;
    if (symbol.base != Base::None && (earlier == nullptr || earlier->isKernel != function.isKernel ||
                                      earlier->linkage != function.linkage || earlier->noReturn != function.noReturn)) {
      complain("Inconsistent redefinition of variable '{}'");
    }
    if (function.defined && (earlier != nullptr ? earlier->linkage : function.linkage) == Linkage::Extern) {
      in_.error(
          function.endLine,
          fmt::format("Function definition conflicts with '.extern' declaration for function '{}'", function.name));
    }
    if (symbol.base == Base::None) {
      symbol = {Base::Function, module_.functions.add(std::move(function)).index(), declaredAt, symbol.hidden};
    } else if (earlier != nullptr) {
      if (const char* difference = differenceOf(*earlier, function))
        in_.error(function.bodyLine,
                  fmt::format("Inconsistent prototypes of '{}', {} differ", function.name, difference));
      if (earlier->defined || earlier->aliasOf.valid()) {
        complain("Duplicate definition of function '{}'");
      } else if (function.defined) {
        *earlier = std::move(function);
      }
    }
  }

  FunctionId parseAliasOperand() {
    const std::string_view name = in_.name();
    const FunctionId id = module_.findFunction(name);
    if (!id.valid()) in_.fatal(fmt::format("Unknown symbol '{}'", name));
    return id;
  }

  void parseAlias() {
    const uint32_t line = in_.line();
    require(".alias", {63, 30});
    const FunctionId id = parseAliasOperand();
    in_.expect(',');
    Function& alias = module_.functions[id];
    if (alias.defined || alias.aliasOf.valid() || alias.isKernel)
      in_.error(line, fmt::format("Alias '{}' must be a device function without a body", alias.name));
    const FunctionId named = parseAliasOperand();
    const Function& target = module_.functions[named];
    alias.aliasOf = target.aliasOf.valid() ? target.aliasOf : named;
    alias.endLine = line;
    in_.expect(';');
    if (const char* difference = differenceOf(target, alias)) {
      in_.error(line, fmt::format("Mismatch in prototype of alias '{}' and aliasee '{}'. {} differ(s)", alias.name,
                                  target.name, difference));
    }
    aliases_.push_back(id);
  }

  void checkAlias(const Function& alias) {
    const Function& target = module_.functions[alias.aliasOf];
    if (!target.defined || target.isKernel) {
      in_.error(alias.endLine, fmt::format("Aliased function '{}' must be a device function with a body", target.name));
    } else if (target.linkage == Linkage::Weak) {
      in_.error(alias.endLine, fmt::format("Function '{}' with .weak scope cannot be aliased", target.name));
    }
  }

  Module& module_;
  ModuleNames& names_;
  Scanner in_;
  DeclarationParser declarations_;
  const char* start_;
  llvm::DenseSet<uint64_t> fileIndices_;
  std::vector<FunctionId> aliases_;
  bool isHoisting_ = false;
  bool hasDwarfLines_ = false;
};

uint32_t findSymbol(const Module& module, std::string_view name, Base base) {
  const ModuleSymbol* symbol = module.names ? module.names->symbols.find(HashedName(name)) : nullptr;
  return symbol != nullptr && symbol->base == base ? symbol->index : FunctionId().index();
}

}  // namespace

SourcePosition Module::position(uint32_t physicalLine) const {
  const auto after = std::ranges::upper_bound(lineMarkers, physicalLine, {}, &LineMarker::from);
  if (after == lineMarkers.begin()) return {fileName, physicalLine};
  const LineMarker& marker = after[-1];
  return {marker.file, marker.line + (physicalLine - marker.from)};
}

FunctionId Module::findFunction(std::string_view name) const {
  return FunctionId(findSymbol(*this, name, Base::Function));
}

VariableId Module::findVariable(std::string_view name) const {
  return VariableId(findSymbol(*this, name, Base::ModuleVariable));
}

std::string_view withoutPadding(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  while (text.ends_with('\0')) text.remove_suffix(1);
  return text;
}

bool parseText(Module& module, ModuleNames& names, std::string_view text, uint32_t line, Diagnostics& diagnostics) {
  if (module.text.size() > limits::kPtxBytes) {
    diagnostics.report(Severity::Fatal, 0, fmt::format("The input exceeds the limit of {} bytes", limits::kPtxBytes));
    return false;
  }
  // A comment would silently swallow the rest of such a file.
  if (text.find('\n') == std::string_view::npos && text.find('\r', text.find("//")) != std::string_view::npos) {
    diagnostics.report(Severity::Fatal, line, "Lines end in a bare carriage return; save the file with LF or CRLF");
    return false;
  }
  try {
    ModuleParser(module, names, text, line, diagnostics).parse();
  } catch (const ParseAborted&) {
    return false;
  }
  return true;
}

Module parseModule(std::string_view text, std::string_view fileName, Diagnostics& diagnostics) {
  const auto names = std::make_shared<ModuleNames>();
  Module module;
  module.fileName = fileName;
  module.text = withoutPadding(text);
  module.names = names;
  parseText(module, *names, module.text, 1, diagnostics);
  return module;
}

}  // namespace ptxng::ptx
