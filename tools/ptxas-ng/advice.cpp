#include "advice.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SetVector.h>
#include <llvm/ADT/StringExtras.h>

#include <array>

#include "driver/compile.h"
#include "driver/option_table.h"
#include "ptx/forms.h"
#include "ptx/scanner.h"
#include "source_text.h"
#include "spelling.h"

namespace ptxng::cli {
namespace {

using llvm::StringRef;

constexpr auto kDirectives = std::to_array<std::string_view>(
    {".reg",     ".param",        ".entry",    ".func",          ".global",      ".shared",
     ".local",   ".const",        ".align",    ".visible",       ".extern",      ".weak",
     ".version", ".target",       ".maxntid",  ".minnctapersm",  ".reqntid",     ".maxnreg",
     ".pragma",  ".address_size", ".section",  ".file",          ".loc",         ".alias",
     ".common",  ".ptr",          ".noreturn", ".callprototype", ".calltargets", ".branchtargets"});

constexpr std::string_view kArchitectures = "ptxas-ng generates code for -arch=sm_75 to -arch=sm_121";

StringRef firstQuoted(StringRef message) { return message.split('\'').second.split('\'').first; }
StringRef wordAfter(StringRef message, StringRef lead) { return message.split(lead).second.split(' ').first; }
std::string versionText(uint32_t version) { return fmt::format("{}.{}", version / 10, version % 10); }

/// The longest instruction name that `token` starts with.
std::optional<ptx::Opcode> opcodeOf(StringRef token) {
  for (; !token.empty(); token = token.contains('.') ? token.rsplit('.').first : StringRef()) {
    if (const std::optional<ptx::Opcode> opcode = ptx::findOpcode(token)) return opcode;
  }
  return {};
}

class Adviser {
 public:
  Adviser(const ptx::Module& module, const Diagnostic& message)
      : module_(module), message_(message.text), quoted_(firstQuoted(message_)) {
    pointAt(message.line, quoted_);
  }

  Advice advise() && {
    struct Rule {
      std::string_view words;
      std::string (Adviser::*fix)();
    };
    static constexpr auto kRules = std::to_array<Rule>({
        {"Not a name of any known instruction", &Adviser::nearestInstruction},
        {"Unknown modifier", &Adviser::nearestModifier},
        {"Illegal matrix shape", &Adviser::listShapes},
        {"Illegal modifier", &Adviser::removeModifier},
        {"Unexpected instruction types", &Adviser::listTypes},
        {"Rounding modifier", &Adviser::addRounding},
        {"Arguments mismatch", &Adviser::describeOperands},
        {"Unknown symbol", &Adviser::nearestSymbol},
        {"Parsing error near", &Adviser::mendSyntax},
        {"non-ASCII character", &Adviser::findNonAscii},
        {"requires PTX ISA .version", &Adviser::raiseVersion},
        {"does not support .target", &Adviser::versionForTarget},
        {"Unsupported .version", &Adviser::lowerVersion},
        {"Missing .", &Adviser::addHeader},
        {"requires .target", &Adviser::raiseTarget},
        {"not supported on .target", &Adviser::specificTarget},
        {"Unsupported .target", &Adviser::listArchitectures},
        {"for option 'gpu-name'", &Adviser::listArchitectures},
        {"specified by .target is higher", &Adviser::matchTarget},
        {"with .target", &Adviser::matchTarget},
        {"Unresolved extern function", &Adviser::linkLater},
        {"Unknown function", &Adviser::nearestKernel},
    });
    const auto* rule = llvm::find_if(kRules, [&](const Rule& each) { return message_.contains(each.words); });
    if (rule != kRules.end()) advice_.fix = (this->*rule->fix)();
    return std::move(advice_);
  }

 private:
  /// At the first token that is `word` or has it as a dotted part; else at the line's first.
  void pointAt(uint32_t line, StringRef word) {
    if (line == 0) return;
    advice_.line = line;
    advice_.text = lineOf(module_, line);
    tokens_ = tokensOf(advice_.text);
    const auto partOf = [&](StringRef token) {
      for (size_t at = 0; !word.empty() && (at = token.find(word, at)) != StringRef::npos; ++at) {
        const StringRef after = token.drop_front(at + word.size());
        if ((at == 0 || word[0] == '.') && (after.empty() || after[0] == '.')) return token.substr(at, word.size());
      }
      return StringRef();
    };
    token_ = llvm::find_if(tokens_, [&](StringRef token) { return !partOf(token).empty(); }) - tokens_.begin();
    if (token_ < tokens_.size()) {
      advice_.culprit = partOf(tokens_[token_]);
      return;
    }
    token_ = llvm::find_if(tokens_, [](StringRef token) { return opcodeOf(token).has_value(); }) - tokens_.begin();
    if (token_ == tokens_.size()) token_ = 0;
    advice_.culprit = tokens_.empty() ? advice_.text.take_front(0) : tokens_[token_];
  }

  StringRef token() const { return tokens_.empty() ? StringRef() : tokens_[token_]; }

  std::vector<ptx::Form> forms() const {
    const std::optional<ptx::Opcode> opcode = opcodeOf(token());
    return opcode ? ptx::formsOf(*opcode) : std::vector<ptx::Form>();
  }

  std::string place(uint32_t line) const { return fmt::format("line {}", module_.position(line).line); }

  std::string nearestInstruction() {
    Speller speller(quoted_);
    for (auto index = static_cast<size_t>(ptx::Opcode::Pragma) + 1; index < static_cast<size_t>(ptx::Opcode::Count);
         ++index) {
      speller.offer(StringRef(nameOf(static_cast<ptx::Opcode>(index))).split('.').first);
    }
    return speller.question();
  }

  std::string nearestModifier() {
    Speller speller(quoted_);
    for (const ptx::Form& form : forms()) {
      for (const ptx::Choice& choice : form.choices) speller.offer(fmt::format(".{}", choice.text));
    }
    return speller.question();
  }

  std::string listWords(ptx::WordKind kind, std::string_view what) const {
    constexpr size_t kMostWords = 24;
    llvm::SmallSetVector<StringRef, kMostWords> words;
    for (const ptx::Form& form : forms()) {
      for (const ptx::Choice& choice : form.choices) {
        if (choice.word.kind == kind) words.insert(choice.text);
      }
    }
    if (words.empty()) return fmt::format("it takes no {}", what);
    return fmt::format("its {} are among .{}{}", what, llvm::join(words.getArrayRef().take_front(kMostWords), " ."),
                       words.size() > kMostWords ? " and others" : "");
  }

  std::string listShapes() { return listWords(ptx::WordKind::Shape, "shapes"); }

  std::string listTypes() {
    if (!tokens_.empty()) advice_.culprit = token();
    return listWords(ptx::WordKind::Type, "types");
  }

  std::string removeModifier() { return fmt::format("remove '{}'", quoted_.str()); }

  std::string addRounding() {
    pointAt(advice_.line, firstQuoted(message_.split("instruction").second));
    return "add one after the instruction's name, such as '.rn', or '.rzi' for an integer result";
  }

  bool isUnknownOutsideFunctions(StringRef name) const {
    return !name.empty() && ptx::inClass(name[0], ptx::kNameStart) && name != "_" && name != "WARP_SZ" &&
           !ptx::findSpecial(name) && !module_.findVariable(name).valid() && !module_.findFunction(name).valid();
  }

  std::string describeOperands() {
    const std::vector<Declared> declared = declarationsAround(module_, advice_.line);
    llvm::SmallSetVector<StringRef, 8> seen;
    std::vector<std::string> types;
    for (size_t at = token_ + 1; at < tokens_.size() && tokens_[at] != ";"; ++at) {
      const StringRef name = tokens_[at].split('.').first;
      const auto found = llvm::find_if(declared, [&](const Declared& each) { return each.covers(name); });
      if (found == declared.end() && isUnknownOutsideFunctions(name)) {
        // The message about that name follows, and says more.
        advice_ = {};
        return {};
      }
      if (found != declared.end() && !found->type.empty() && seen.insert(name))
        types.push_back(fmt::format("{} is .{}", name.str(), found->type.str()));
    }
    if (!tokens_.empty()) advice_.culprit = token();
    return fmt::format("check the number and the types of the operands{}{}", types.empty() ? "" : ": ",
                       llvm::join(types, ", "));
  }

  std::string nearestSymbol() {
    const StringRef family = quoted_.rtrim("0123456789");
    const StringRef digits = quoted_.drop_front(family.size());
    uint32_t number = 0;
    llvm::to_integer(digits, number, 10);
    Speller speller(quoted_);
    for (const Declared& each : declarationsAround(module_, advice_.line)) {
      if (each.name == family && each.count != 0 && number >= each.count) {
        return fmt::format("'{0}<{1}>' ends at {0}{2}; declare '{0}<{3}>'", family.str(), each.count, each.count - 1,
                           number + uint64_t{1});
      }
      speller.offer(each.count == 0 ? each.name.str()
                                    : fmt::format("{}{}", each.name.str(), std::min(number, each.count - 1)));
    }
    for (const ptx::Variable& variable : module_.variables) speller.offer(variable.name);
    for (const ptx::Function& function : module_.functions) speller.offer(function.name);
    for (size_t index = 0; index < static_cast<size_t>(ptx::Special::Count); ++index) {
      const ptx::SpecialInfo& special = infoOf(static_cast<ptx::Special>(index));
      if (special.count == 0) speller.offer(special.name);
    }
    const std::string question = speller.question();
    return question.empty() ? "declare it before this line" : question;
  }

  std::string mendSyntax() {
    if (quoted_.empty()) return "the input ends too early; is a '}' or a '*/' missing?";
    if (quoted_.starts_with(".") && !llvm::is_contained(kDirectives, std::string_view(quoted_))) {
      Speller speller(quoted_);
      for (const std::string_view directive : kDirectives) speller.offer(directive);
      for (size_t type = 1; type < static_cast<size_t>(ptx::Type::Count); ++type) {
        speller.offer(fmt::format(".{}", nameOf(static_cast<ptx::Type>(type))));
      }
      return speller.question();
    }
    if (token_ != 0) return "is a ',' or a ';' missing before it?";
    const std::vector<StringRef> before =
        tokensOf(StringRef(module_.text).take_front(advice_.text.data() - module_.text.data()));
    if (before.empty() || StringRef(";{}:,(").contains(before.back())) return {};
    const auto lines = StringRef(before.back().data(), advice_.text.data() - before.back().data()).count('\n');
    return fmt::format("is a ';' missing at the end of {}?", place(advice_.line - lines));
  }

  std::string findNonAscii() {
    const auto foreign = llvm::find_if(tokens_, [](StringRef token) { return !llvm::isASCII(token); });
    if (foreign != tokens_.end()) {
      advice_.culprit = advice_.text.drop_front(foreign->data() - advice_.text.data()).take_until([](char c) {
        return llvm::isASCII(c);
      });
    }
    return "outside comments and strings, PTX is ASCII";
  }

  static std::string useVersion(std::string_view version) {
    return fmt::format("start the file with '.version {}'", version);
  }

  std::string raiseVersion() { return useVersion(wordAfter(message_, "ISA .version ")); }

  std::string versionForTarget() {
    const StringRef target = wordAfter(message_, ".target ");
    pointAt(advice_.line, target);
    for (const uint32_t version : driver::acceptedPtxVersions()) {
      Diagnostics diagnostics;
      ptx::parseModule(
          fmt::format(".version {}\n.target {}\n.address_size 64\n.entry k() {{}}", versionText(version), target.str()),
          "", diagnostics);
      if (!diagnostics.failed()) return useVersion(versionText(version));
    }
    return {};
  }

  std::string lowerVersion() {
    const StringRef written = wordAfter(message_, ".version ").rtrim(';');
    pointAt(advice_.line, written);
    double number = 0;
    llvm::to_float(written, number);
    const std::vector<uint32_t> versions = driver::acceptedPtxVersions();
    const auto above = llvm::upper_bound(versions, 10 * number + 0.5);
    return useVersion(versionText(above == versions.begin() ? *above : above[-1]));
  }

  std::string addHeader() { return "a module starts with '.version 8.0', '.target sm_90' and '.address_size 64'"; }

  std::string useTarget(std::string_view target) const {
    return fmt::format("write '.target {0}' on {1}, and pass -arch={0}", target, place(module_.targetLine));
  }

  std::string raiseTarget() { return useTarget(wordAfter(message_, "requires .target ")); }

  std::string specificTarget() {
    for (const ptx::Form& form : forms()) {
      StringRef targets = quoted_.contains('.') && !opcodeOf(quoted_) ? "" : ptx::parseGate(form.gate).targets;
      for (const ptx::Choice& choice : form.choices) {
        if (quoted_.rsplit('.').second == StringRef(choice.text) && !choice.gate.empty())
          targets = ptx::parseGate(choice.gate).targets;
      }
      if (!targets.empty()) return useTarget("sm_" + targets.split(',').first.str());
    }
    return {};
  }

  std::string listArchitectures() { return std::string(kArchitectures); }

  std::string matchTarget() {
    pointAt(module_.targetLine, module_.targetName);
    return fmt::format("pass -arch=sm_{}", StringRef(module_.targetName).split('_').second.str());
  }

  std::string linkLater() {
    if (const ptx::FunctionId id = module_.findFunction(quoted_); id.valid())
      pointAt(module_.functions[id].line, quoted_);
    return "define it, or compile with -c and link with nvlink";
  }

  std::string nearestKernel() {
    Speller speller(wordAfter(message_, "function "));
    for (const ptx::Function& function : module_.functions) {
      if (function.isKernel) speller.offer(function.name);
    }
    return speller.question();
  }

  const ptx::Module& module_;
  const StringRef message_;
  const StringRef quoted_;
  std::vector<StringRef> tokens_;
  size_t token_ = 0;  ///< The one that holds the culprit.
  Advice advice_;
};

}  // namespace

Advice adviseOn(const ptx::Module& module, const Diagnostic& message) { return Adviser(module, message).advise(); }

std::string adviseOnUsage(StringRef message) {
  if (message.ends_with("for option 'gpu-name'")) return std::string(kArchitectures);
  if (!message.starts_with("Unknown option")) return {};
  const std::string written = "-" + firstQuoted(message).str();
  Speller speller(written);
  for (const driver::OptionInfo& option : driver::optionTable()) {
    speller.offer(fmt::format("--{}", option.name));
    if (!option.shortName.empty()) speller.offer(fmt::format("-{}", option.shortName));
  }
  const std::string question = speller.question();
  return question.empty() ? "--help lists the options" : question;
}

}  // namespace ptxng::cli
