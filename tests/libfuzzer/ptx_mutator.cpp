#include "libfuzzer/ptx_mutator.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

#include <array>
#include <vector>

#include "libfuzzer/targets.h"
#include "ptx/sweep_cases.h"

namespace ptxng::fuzz {
namespace {

using llvm::StringRef;

// clang-format off
constexpr auto kNumbers = std::to_array<std::string_view>({
    "0", "0", "1", "1", "-1", "2", "3", "4", "7", "8", "15", "16", "24", "31", "32", "33", "63", "64", "128", "255", "256",
    "1024", "4096", "32768", "65535", "65536", "8388607", "8388608", "-8388609", "2147483647", "2147483648",
    "-2147483648", "4294967295", "4294967296", "9223372036854775807", "0x8000000000000000", "0xffffffffffffffff"});
constexpr auto kFloats = std::to_array<std::string_view>({
    "0.0", "-0.0", "1.0", "-1.0", "2.0", "0.5", "1e38", "1e-40", "0f7F800000", "0f7FC00000", "0d7FF8000000000000"});
constexpr auto kSpecials = std::to_array<std::string_view>({"%tid.x", "%ctaid.x", "%ntid.x", "%laneid", "%clock"});
constexpr auto kArchitectures = std::to_array<std::string_view>({
    "sm_90a", "sm_90a", "sm_90", "sm_75", "sm_80", "sm_86", "sm_89", "sm_100a", "sm_120"});
constexpr auto kStatements = std::to_array<std::string_view>({
    "ret;", "exit;", "trap;", "bar.sync 0;", "bar.warp.sync -1;", "membar.gl;", "brkpt;", ".pragma \"nounroll\";",
    ".loc 1 7 1", "wgmma.fence.sync.aligned;", "cp.async.wait_all;"});
constexpr auto kAttributes = std::to_array<std::string_view>({
    ".maxnreg 24", ".maxntid 1024", ".reqntid 32", ".reqntid 128, 2", ".minnctapersm 16", ".noreturn",
    ".reqnctapercluster 2", ".explicitcluster"});
// clang-format on

bool isWordCharacter(char c) { return llvm::isAlnum(c) || c == '_' || c == '$'; }

/// Names, numbers and dotted words; punctuation is left out.
std::vector<StringRef> tokensOf(StringRef text) {
  std::vector<StringRef> tokens;
  for (size_t at = 0; at < text.size();) {
    const size_t start = at++;
    if (!isWordCharacter(text[start]) && text[start] != '%' && text[start] != '.') continue;
    while (at < text.size() && (isWordCharacter(text[at]) || text.substr(at, 2) == "::")) at += text[at] == ':' ? 2 : 1;
    tokens.push_back(text.slice(start, at));
  }
  return tokens;
}

bool startsFunction(StringRef statement) { return statement.contains(".entry") || statement.contains(".func"); }
bool isInstruction(StringRef statement) { return statement.ends_with(";") && !statement.starts_with("."); }
bool isLabel(StringRef statement) { return statement.ends_with(":"); }

/// Labels and the braces of scopes are statements too.
std::vector<std::string> statementsOf(StringRef text) {
  std::vector<std::string> statements;
  std::string current;
  const auto finish = [&] {
    if (const StringRef trimmed = StringRef(current).trim(); !trimmed.empty()) statements.push_back(trimmed.str());
    current.clear();
  };
  for (const StringRef whole : llvm::split(text, '\n')) {
    const StringRef line = whole.split("//").first;
    for (size_t at = 0; at < line.size(); ++at) {
      const char c = line[at];
      const StringRef before = StringRef(current).trim();
      const bool isScope = c == '{' ? before.empty() || startsFunction(before) : c == '}' && !before.contains('{');
      if (isScope) finish();
      current += c;
      const bool endsLabel = c == ':' && !line.substr(at).starts_with("::") && llvm::all_of(before, isWordCharacter);
      if (isScope || endsLabel || c == ';') finish();
    }
    current += ' ';
    const StringRef rest = StringRef(current).trim();
    for (const char* directive : {".loc ", ".loc\t", ".file", ".version", ".target", ".address_size"}) {
      if (!rest.starts_with(directive)) continue;
      finish();
      break;
    }
  }
  finish();
  return statements;
}

/// `name<count>`, or with a count of 0 one register.
struct Declared {
  std::string name;
  std::string type;
  uint32_t count = 0;
};

const Declared* findDeclared(const std::vector<Declared>& registers, StringRef token) {
  const auto found = llvm::find_if(registers, [&](const Declared& each) {
    StringRef rest = token;
    return rest.consume_front(each.name) && rest.empty() == (each.count == 0) && llvm::all_of(rest, llvm::isDigit);
  });
  return found == registers.end() ? nullptr : &*found;
}

bool isCompatible(StringRef a, StringRef b) {
  const auto bits = [](StringRef type) { return type.ends_with("x2") ? "32" : type.ltrim("busf"); };
  const auto isBits = [](StringRef type) { return type.starts_with("b") && !type.starts_with("bf"); };
  return a == b || (bits(a) == bits(b) && (isBits(a) || isBits(b) || (!a.contains('f') && !b.contains('f'))));
}

class Editor {
 public:
  Editor(StringRef text, Random& random) : random_(random), statements_(statementsOf(text)) {
    if (text.consume_front(kOptionsMark)) options_ = text.split('\n').first.str();
    if (statements_.empty()) statements_.emplace_back();
    // Mostly an instruction, since there is more behind them than behind declarations.
    at_ = below(statements_.size());
    for (size_t tries = below(8); tries > 0 && !isInstruction(here()); --tries) at_ = below(statements_.size());
    findScope();
  }

  void mutate() {
    static constexpr auto kEdits = std::to_array<void (Editor::*)()>(
        {&Editor::changeOptions,  &Editor::changeOptions,  &Editor::changeOptions,  &Editor::changeTarget,
         &Editor::changeRegister, &Editor::changeRegister, &Editor::changeRegister, &Editor::useConstant,
         &Editor::useConstant,    &Editor::changeNumber,   &Editor::changeNumber,   &Editor::changeWord,
         &Editor::changeWord,     &Editor::changeName,     &Editor::toggleGuard,    &Editor::addBranch,
         &Editor::addBranch,      &Editor::addSwitch,      &Editor::addLoop,        &Editor::addFromTable,
         &Editor::addFromTable,   &Editor::addFromTable,   &Editor::addFixed,       &Editor::addAttribute,
         &Editor::remove,         &Editor::remove,         &Editor::repeat,         &Editor::move});
    (this->*pick(kEdits))();
  }

  void takeFrom(const Editor& donor) {
    std::vector<std::string> taken;
    for (size_t at = donor.at_, end = std::min(donor.end_, at + 1 + below(10)); at < end; ++at) {
      if (!isInstruction(donor.statements_[at])) continue;
      taken.push_back(renamed(donor.statements_[at], [&](StringRef token) {
        const Declared* declared = findDeclared(donor.registers_, token);
        return declared != nullptr ? declared->type : "";
      }));
    }
    statements_.insert(statements_.begin() + static_cast<ptrdiff_t>(at_), taken.begin(), taken.end());
  }

  std::string text() const { return fmt::format("{}{}\n{}\n", kOptionsMark, options_, llvm::join(statements_, "\n")); }

 private:
  size_t below(size_t count) { return random_() % count; }
  template <typename Items>
  const typename Items::value_type& pick(const Items& items) {
    return items[below(items.size())];
  }
  std::string& here() { return statements_[at_]; }
  size_t anywhere() { return begin_ + below(end_ - begin_); }
  void insert(size_t at, std::string text) { statements_[at] = std::move(text) + '\n' + statements_[at]; }

  /// Finds the registers that are declared at `at_`, and the statements of its function.
  void findScope() {
    std::vector<size_t> marks;
    for (size_t at = 0; at < at_; ++at) {
      const StringRef statement = statements_[at];
      if (statement == "{") {
        if (marks.empty()) begin_ = at + 1;
        marks.push_back(registers_.size());
      } else if (statement == "}" && !marks.empty()) {
        registers_.resize(marks.back());
        marks.pop_back();
      } else if (statement.starts_with(".reg")) {
        declare(tokensOf(statement));
        if (marks.size() == 1) begin_ = at + 1;
      }
    }
    for (end_ = at_ + 1; end_ < statements_.size() && !startsFunction(statements_[end_]);) ++end_;
  }

  void declare(const std::vector<StringRef>& tokens) {
    for (size_t at = 2; at < tokens.size() && !tokens[2].starts_with("."); ++at) {
      if (!llvm::isDigit(tokens[at].front())) {
        registers_.push_back({tokens[at].str(), tokens[1].drop_front().str()});
      } else if (!registers_.empty()) {
        tokens[at].getAsInteger(10, registers_.back().count);
      }
    }
  }

  /// Empty if there is none.
  std::string registerOf(StringRef type) {
    std::vector<const Declared*> fitting;
    for (const Declared& each : registers_) {
      if (isCompatible(each.type, type)) fitting.insert(fitting.end(), std::clamp(each.count, 1U, 8U), &each);
    }
    if (fitting.empty()) return "";
    const Declared& chosen = *pick(fitting);
    return chosen.count == 0 ? chosen.name : chosen.name + std::to_string(below(chosen.count));
  }

  /// Replaces each token that has a type by a register of this scope, or else by a new one.
  std::string renamed(StringRef statement, llvm::function_ref<std::string(StringRef)> typeOf) {
    std::string declarations;
    std::string result = statement.str();
    const std::vector<StringRef> tokens = tokensOf(statement);
    for (const StringRef token : llvm::reverse(tokens)) {
      const std::string type = typeOf(token);
      if (type.empty()) continue;
      std::string name = registerOf(type);
      if (name.empty()) {
        name = fmt::format("n{}", declarations.size());
        declarations += fmt::format(".reg .{} {};\n", type, name);
      }
      result.replace(token.data() - statement.data(), token.size(), name);
    }
    return declarations.empty() ? result : fmt::format("{{\n{}{}\n}}", declarations, result);
  }

  void replaceToken(llvm::function_ref<bool(StringRef)> isWanted, llvm::function_ref<std::string(StringRef)> make) {
    std::vector<StringRef> tokens = tokensOf(here());
    llvm::erase_if(tokens, [&](StringRef token) { return !isWanted(token); });
    if (tokens.empty()) return changeOptions();
    const StringRef token = pick(tokens);
    here().replace(token.data() - here().data(), token.size(), make(token));
  }

  void replaceRegister(llvm::function_ref<std::string(StringRef type)> make) {
    replaceToken([&](StringRef token) { return findDeclared(registers_, token) != nullptr; },
                 [&](StringRef token) { return make(findDeclared(registers_, token)->type); });
  }

  static const std::vector<ptx::SweepCase>& table() {
    static const std::vector<ptx::SweepCase> cases = [] {
      std::vector<ptx::SweepCase> all = ptx::makeSweepCases(4, std::random_device()());
      std::erase_if(all, [](const ptx::SweepCase& each) { return each.change == ptx::Change::Words; });
      return all;
    }();
    return cases;
  }

  std::string guard() {
    const std::string predicate = registerOf("pred");
    return predicate.empty() ? "" : fmt::format("@{}{} ", below(2) == 0 ? "!" : "", predicate);
  }

  std::string newLabel(size_t at) {
    std::string label = fmt::format("L{}", below(100000));
    insert(at, label + ':');
    return label;
  }

  void changeOptions() {
    options_.clear();
    for (size_t count = below(5); count > 0; --count) options_ += fmt::format(" {}", pick(fuzzedOptions()));
  }

  void changeTarget() {
    for (std::string& statement : statements_) {
      if (statement.starts_with(".target")) statement = fmt::format(".target {}", pick(kArchitectures));
      if (statement.starts_with(".version")) statement = ".version 9.0";
    }
  }

  void changeRegister() {
    replaceRegister([&](StringRef type) { return registerOf(below(16) == 0 ? pick(registers_).type : type.str()); });
  }

  void useConstant() {
    replaceRegister([&](StringRef type) {
      return std::string(type.contains('f') ? pick(kFloats) : below(10) == 0 ? pick(kSpecials) : pick(kNumbers));
    });
  }

  void changeNumber() {
    const auto isNumber = [](StringRef token) { return llvm::isDigit(token.front()); };
    for (size_t tries = 8; tries > 0 && llvm::none_of(tokensOf(here()), isNumber); --tries)
      at_ = below(statements_.size());
    replaceToken(isNumber, [&](StringRef) { return std::string(pick(kNumbers)); });
  }

  /// Takes the new word from another statement with the same opcode, if it finds one.
  void changeWord() {
    const auto isWord = [](StringRef token) { return token.starts_with("."); };
    StringRef model = pick(statements_);
    for (size_t tries = 300; tries > 0 && (model.data() == here().data() || !model.starts_with(here().substr(0, 3)));
         --tries)
      model = pick(table()).text;
    std::vector<StringRef> words = tokensOf(model);
    llvm::erase_if(words, std::not_fn(isWord));
    words.emplace_back();
    replaceToken(isWord, [&](StringRef old) { return (below(3) == 0 ? old.str() : "") + pick(words).str(); });
  }

  void changeName() {
    const auto isName = [&](StringRef token) {
      return !token.starts_with(".") && !llvm::isDigit(token.front()) && findDeclared(registers_, token) == nullptr;
    };
    const std::string donor = pick(statements_);
    std::vector<StringRef> names = tokensOf(donor);
    llvm::erase_if(names, std::not_fn(isName));
    if (!names.empty()) replaceToken(isName, [&](StringRef) { return pick(names).str(); });
  }

  void toggleGuard() { here() = here().starts_with('@') ? llvm::getToken(here()).second.str() : guard() + here(); }

  void addBranch() {
    const size_t to = anywhere();
    const std::string label = isLabel(statements_[to]) ? StringRef(statements_[to]).drop_back().str() : newLabel(to);
    insert(at_, fmt::format("{}bra{} {};", below(8) == 0 ? "" : guard(), below(4) == 0 ? ".uni" : "", label));
  }

  void addSwitch() {
    std::vector<std::string> labels(1 + below(5));
    for (std::string& label : labels) label = newLabel(anywhere());
    insert(at_, fmt::format("T{0}: .branchtargets {1};\nbrx.idx {2}, T{0};", labels[0], llvm::join(labels, ", "),
                            registerOf("u32")));
  }

  void addLoop() {
    const std::string counter = registerOf("u32");
    const std::string more = registerOf("pred");
    const std::string label = newLabel(at_);
    insert(std::min(end_ - 1, at_ + 1 + below(8)),
           fmt::format("add.u32 {0}, {0}, {1};\nsetp.{2}.s32 {3}, {0}, {4};\n@{3} bra {5};", counter,
                       below(2) == 0 ? "1" : pick(kNumbers), pick(std::array{"lt", "ne", "le", "gt"}), more,
                       below(2) == 0 ? registerOf("u32") : std::string(pick(kNumbers)), label));
    insert(at_, fmt::format("mov.u32 {}, {};", counter, pick(kNumbers)));
  }

  void addFromTable() {
    const std::string& instruction = pick(table()).text;
    if (below(4) == 0) {
      statements_ = statementsOf(ptx::sweepKernel(instruction));
      return;
    }
    // The table's registers are named as their type, with an underscore.
    insert(at_, renamed(instruction, [](StringRef token) { return token.consume_back("_") ? token.str() : ""; }));
  }

  void addFixed() { insert(at_, std::string(pick(kStatements))); }

  void addAttribute() {
    while (at_ > 0 && !startsFunction(here())) --at_;
    here() += fmt::format(" {}", pick(kAttributes));
  }

  void remove() {
    for (size_t at = at_, end = std::min(end_, at + 1 + below(12)); at < end; ++at) {
      if (at == at_ || isInstruction(statements_[at])) statements_[at].clear();
    }
  }

  void repeat() {
    std::string run;
    for (size_t at = at_, end = std::min(end_, at + 1 + below(4)); at < end; ++at) {
      if (at == at_ || isInstruction(statements_[at])) run += statements_[at] + '\n';
    }
    for (size_t count = 1 + below(8); count > 0; --count) insert(at_, run);
  }

  void move() { insert(anywhere(), std::exchange(here(), "")); }

  Random& random_;
  std::vector<std::string> statements_;
  std::string options_;
  std::vector<Declared> registers_;
  size_t at_ = 0;
  size_t begin_ = 0;
  size_t end_ = 0;
};

}  // namespace

std::string mutatePtx(std::string_view text, Random& random) {
  Editor editor(text, random);
  editor.mutate();
  return editor.text();
}

std::string crossPtx(std::string_view text, std::string_view donor, Random& random) {
  Editor editor(text, random);
  editor.takeFrom(Editor(donor, random));
  return editor.text();
}

}  // namespace ptxng::fuzz
