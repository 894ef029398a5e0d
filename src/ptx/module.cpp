#include "ptx/module.h"

#include <fmt/format.h>
#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/StringRef.h>

#include <algorithm>

#include "ptx/constants.h"
#include "ptx/debug_directives.h"
#include "ptx/declarations.h"
#include "ptx/header.h"
#include "ptx/module_names.h"

namespace ptxng::ptx {
namespace {

constexpr uint32_t kMaxModuleFamily = 1 << 16;

struct LinkageName {
  std::string_view directive;
  Linkage linkage;
};

constexpr LinkageName kLinkages[] = {{".visible", Linkage::Visible},
                                     {".extern", Linkage::Extern},
                                     {".weak", Linkage::Weak},
                                     {".common", Linkage::Common}};

bool sameShape(const Variable& a, const Variable& b) {
  return a.space == b.space && a.type == b.type && a.vectorSize == b.vectorSize && a.isArray == b.isArray &&
         (a.size == b.size || a.unsized || b.unsized);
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
    while (!in_.atEnd()) parseStatement();
    for (const auto& [alias, line] : aliases_) checkAlias(module_.functions[alias], line);
  }

 private:
  void parseStatement() {
    const uint32_t line = in_.line();
    if (in_.acceptDirective(".file")) {
      const SourceFile& file = module_.files.emplace_back(parseFileDirective(in_));
      if (!fileIndices_.insert(file.index).second) in_.error(line, fmt::format("Duplicate file index #{}", file.index));
    } else if (in_.acceptDirective(".section")) {
      parseSectionDirective(in_, module_.sections);

    } else if (in_.acceptDirective(".pragma")) {
      declarations_.parsePragmas(module_.pragmas);
    } else if (in_.acceptDirective(".alias")) {
      parseAlias(line);
    } else if (in_.rest().starts_with("@@DWARF")) {
      in_.advance(std::min(in_.rest().find('\n'), in_.rest().size()));
    } else {
      parseDeclaration();
    }
  }

  void parseDeclaration() {
    Linkage linkage = Linkage::Internal;
    for (const LinkageName& name : kLinkages) {
      if (linkage == Linkage::Internal && in_.acceptDirective(name.directive)) linkage = name.linkage;
    }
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

  void declareVariable(Variable&& variable) {
    const uint32_t line = variable.line;
    if (variable.space == Space::Param) in_.error(line, "Parameter variables may not be declared at module scope");
    if (variable.space == Space::Reg || (variable.space == Space::Local && module_.version >= 30)) {
      in_.error(line, fmt::format("Module-scoped variables in .{} state space are not allowed with ABI",
                                  nameOf(variable.space)));
    }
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
    } else if (earlier == nullptr || !sameShape(*earlier, variable) || earlier->linkage == Linkage::Internal ||
               variable.linkage == Linkage::Internal) {
      in_.error(line, fmt::format("Inconsistent redefinition of variable '{}'", variable.name));
    } else if (variable.linkage != Linkage::Extern) {
      *earlier = std::move(variable);
    }
  }

  void parseFunction(Linkage linkage, bool isKernel) {
    Function function;
    function.linkage = linkage;
    function.isKernel = isKernel;
    if (in_.acceptDirective(".attribute")) {
      bool managed = false;
      declarations_.parseAttributes(managed, function.unified);
    }
    if (!isKernel) function.results = declarations_.parseParameters(false);
    function.line = in_.line();
    function.name = in_.name();
    function.parameters = declarations_.parseParameters(isKernel);
    while (parseFunctionDirective(function)) {
    }
    checkFunction(function);
    const char* declaredAt = in_.position();
    if (in_.peek() == '{') {
      function.defined = true;
      function.bodyLine = in_.line();
      const Scanner::Block block = in_.skimBlock();
      function.bodyText = block.text;
      function.declaresStatics = block.declaresStatics;
      function.mayUseGradients = llvm::StringRef(block.text).contains(".grad");
    } else if (!in_.accept(';') && in_.peek() != '.') {  // Old compilers end a prototype without a semicolon.
      in_.syntaxError();
    }
    declareFunction(std::move(function), declaredAt);
  }

  uint32_t parsePositive(std::string_view directive) {
    const uint32_t line = in_.line();
    const uint32_t value = parseCount(in_);
    if (value == 0 && directive != ".maxclusterrank")
      in_.error(line, fmt::format("Positive non-zero value expected for {}", directive.substr(1)));
    return value;
  }

  bool acceptValue(std::string_view directive, uint32_t& value) {
    if (!in_.acceptDirective(directive)) return false;
    value = parsePositive(directive);
    return true;
  }

  bool acceptExtents(std::string_view directive, Extents& extents) {
    if (!acceptValue(directive, extents[0])) return false;
    for (size_t axis = 1; axis < extents.size(); ++axis) extents[axis] = in_.accept(',') ? parsePositive(directive) : 1;
    return true;
  }

  bool acceptFlag(std::string_view directive, bool& flag) {
    if (!in_.acceptDirective(directive)) return false;
    flag = true;
    return true;
  }

  bool parseFunctionDirective(Function& function) {
    if (!function.isKernel) {
      if (in_.acceptDirective(".abi_preserve") || in_.acceptDirective(".abi_preserve_control")) {
        parseCount(in_);
        return true;
      }
      return acceptFlag(".noreturn", function.noReturn);
    }
    if (in_.acceptDirective(".pragma")) {
      declarations_.parsePragmas(function.pragmas);
      return true;
    }
    return acceptExtents(".maxntid", function.maxntid) || acceptExtents(".reqntid", function.reqntid) ||
           acceptExtents(".reqnctapercluster", function.reqnctapercluster) ||
           acceptValue(".minnctapersm", function.minnctapersm) ||
           (module_.version < 21 && acceptValue(".maxnctapersm", function.minnctapersm)) ||
           acceptValue(".maxnreg", function.maxnreg) || acceptValue(".maxclusterrank", function.maxclusterrank) ||
           acceptFlag(".explicitcluster", function.explicitCluster) ||
           acceptFlag(".blocksareclusters", function.blocksAreClusters);
  }

  void checkFunction(const Function& function) {
    const auto complainIf = [&](bool wrong, const char* text) {
      if (wrong) in_.error(text);
    };
    const bool clusterShape = function.reqnctapercluster[0] != 0;
    complainIf(function.maxntid[0] != 0 && function.reqntid[0] != 0,
               "Conflicting directives: .maxntid and .reqntid cannot both be specified");
    complainIf(clusterShape && function.maxclusterrank != 0,
               "Conflicting directives: .reqnctapercluster and .maxclusterrank cannot both be specified");
    complainIf(function.blocksAreClusters && (!clusterShape || function.reqntid[0] == 0),
               ".reqntid and .reqnctapercluster directive(s) required for directive '.blocksareclusters'");
    complainIf(function.noReturn && !function.results.empty(),
               "Directive .noreturn is not allowed for a function with return parameters");
    complainIf(function.results.size() > 1 && std::ranges::count(function.results, Space::Param, &Variable::space) > 0,
               "Multiple return parameters require .register state space");
    require(clusterShape, ".reqnctapercluster", {78, 90});
    require(function.explicitCluster, ".explicitcluster", {78, 90});
    require(function.maxclusterrank != 0, ".maxclusterrank", {78, 90});
    require(function.blocksAreClusters, ".blocksareclusters", {90, 90});
    require(function.noReturn, ".noreturn", {64, 30});
  }

  void require(bool used, std::string_view feature, Gate gate) {
    if (!used) return;
    for (std::string& text : gateErrors(gate, "Feature", feature, module_)) in_.error(std::move(text));
  }

  void checkSamePrototype(const Function& earlier, const Function& function) {
    const char* difference = nullptr;
    if (earlier.parameters.size() != function.parameters.size()) {
      difference = "number of parameters differ";
    } else if (earlier.results.size() != function.results.size()) {
      difference = "number of return parameters differ";
    } else if (!std::ranges::equal(earlier.parameters, function.parameters, sameShape) ||
               !std::ranges::equal(earlier.results, function.results, sameShape)) {
      difference = "parameter types differ";
    } else if (!std::ranges::equal(earlier.parameters, function.parameters, {}, &Variable::alignment,
                                   &Variable::alignment)) {
      difference = "parameter alignment differ";
    }
    if (difference != nullptr) {
      in_.error(function.line, fmt::format("Inconsistent prototypes of '{}', {}", function.name, difference));
    }
  }

  void declareFunction(Function&& function, const char* declaredAt) {
    const auto complain = [&](fmt::format_string<std::string_view&> format) {
      in_.error(function.defined ? function.bodyLine : function.line, fmt::format(format, function.name));
    };
    ModuleSymbol& symbol = symbolToDeclare(function.name);
    Function* earlier = symbol.base == Base::Function ? &module_.functions[FunctionId(symbol.index)] : nullptr;
    if (earlier != nullptr && function.linkage == Linkage::Internal && earlier->linkage != Linkage::Extern)
      function.linkage = earlier->linkage;
    if (symbol.base != Base::None &&
        (earlier == nullptr || earlier->isKernel != function.isKernel || earlier->linkage != function.linkage)) {
      complain("Inconsistent redefinition of variable '{}'");
    }
    if (function.defined && (earlier != nullptr ? earlier->linkage : function.linkage) == Linkage::Extern) {
      complain("Function definition conflicts with '.extern' declaration for function '{}'");
    }
    if (symbol.base == Base::None) {
      symbol = {Base::Function, module_.functions.add(std::move(function)).index(), declaredAt, symbol.hidden};
    } else if (earlier != nullptr) {
      checkSamePrototype(*earlier, function);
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

  void parseAlias(uint32_t line) {
    require(true, ".alias", {63, 30});
    const FunctionId id = parseAliasOperand();
    in_.expect(',');
    Function& alias = module_.functions[id];
    if (alias.defined || alias.aliasOf.valid() || alias.isKernel)
      in_.error(line, fmt::format("Alias '{}' must be a device function without a body", alias.name));
    alias.aliasOf = parseAliasOperand();
    in_.expect(';');
    aliases_.emplace_back(id, line);
  }

  void checkAlias(const Function& alias, uint32_t line) {
    const Function& target = module_.functions[alias.aliasOf];
    if (!target.defined || target.isKernel) {
      in_.error(line, fmt::format("Aliased function '{}' must be a device function with a body", target.name));
    } else if (target.linkage == Linkage::Weak) {
      in_.error(line, fmt::format("Function '{}' with .weak scope cannot be aliased", target.name));
    }
    checkSamePrototype(target, alias);
  }

  Module& module_;
  ModuleNames& names_;
  Scanner in_;
  DeclarationParser declarations_;
  const char* start_;
  llvm::DenseSet<uint64_t> fileIndices_;
  std::vector<std::pair<FunctionId, uint32_t>> aliases_;  ///< With their lines.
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
