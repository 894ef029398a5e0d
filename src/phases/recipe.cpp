#include "phases/recipe.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/Error.h>
#include <llvm/Support/GlobPattern.h>

#include <algorithm>
#include <array>

namespace ptxng::phases {
namespace {

constexpr uint32_t kRecipeVersion = 1;
constexpr size_t kMostRepeats = 16;
constexpr size_t kMostSteps = 1000;

uint8_t phaseAt(const Statement& statement, size_t word) {
  const std::string_view name = statement.words[word];
  if (const std::optional<size_t> index = findPhase(name)) return static_cast<uint8_t>(*index);
  statement.fail(fmt::format("Unknown phase '{}'; {}", name,
                             name.starts_with("cpy") ? "cpyN is a statement by itself" : "--list-phases names them"));
}

uint8_t movablePhaseOf(const Statement& statement) {
  const uint8_t phase = phaseAt(statement, 1);
  if (!windowOf(phase))
    statement.fail(fmt::format("Unsafe order: {} must run once, and in its place", allPhases()[phase].name));
  return phase;
}

/// The step that the table gave `phase`, wherever it now is; failing that, the first that a recipe added.
Order::iterator stepOf(const Statement& statement, Order& order, uint8_t phase) {
  auto step = std::ranges::find_if(order, [&](Step each) { return each.phase == phase && !each.inserted; });
  if (step == order.end()) step = std::ranges::find(order, phase, &Step::phase);
  if (step == order.end())
    statement.fail(fmt::format("{} is not in the order; insert it first", allPhases()[phase].name));
  return step;
}

Order::iterator placeOf(const Statement& statement, Order& order) {
  const llvm::StringRef side = statement.words[2];
  if (side != "before" && side != "after")
    statement.fail(fmt::format("Expected 'before' or 'after', not '{}'", std::string_view(side)));
  return stepOf(statement, order, phaseAt(statement, 3)) + (side == "after" ? 1 : 0);
}

template <bool kDisabled>
void switchPhases(const Statement& statement, Plan& plan) {
  for (size_t word = 1; word < statement.words.size(); ++word) {
    const bool all = statement.words[word] == "all";
    const uint8_t phase = all ? 0 : phaseAt(statement, word);
    if (kDisabled && !all && allPhases()[phase].required)
      statement.fail(
          fmt::format("Phase '{}' cannot be disabled, since correct code needs it", allPhases()[phase].name));
    for (Step& step : plan.order) {
      if (all ? allPhases()[step.phase].isOptional() : step.phase == phase) step.disabled = kDisabled;
    }
  }
}

void repeatPhase(const Statement& statement, Plan& plan) {
  const auto step = stepOf(statement, plan.order, movablePhaseOf(statement));
  Step again = *step;
  again.inserted |= allPhases()[again.phase].pinned;
  plan.order.insert(step + 1, statement.number(2, 1, kMostRepeats) - 1, again);
}

void insertPhase(const Statement& statement, Plan& plan) {
  const Step step = {.phase = movablePhaseOf(statement), .inserted = true};
  plan.order.insert(placeOf(statement, plan.order), step);
}

void movePhase(const Statement& statement, Plan& plan) {
  const auto step = stepOf(statement, plan.order, movablePhaseOf(statement));
  const auto place = placeOf(statement, plan.order);
  if (allPhases()[step->phase].pinned) {
    plan.order.insert(place, {.phase = step->phase, .inserted = true});
    return;
  }
  // A row without work has its window checked all the same, since a later release may give it some.
  step->inserted |= allPhases()[step->phase].status != Status::Active;
  if (place > step) {
    std::rotate(step, step + 1, place);
  } else {
    std::rotate(place, step, step + 1);
  }
}

void injectCopyPropagation(const Statement& statement, Plan& plan) {
  Statement position = statement;
  position.words[0].consume_front("cpy");
  const auto before = static_cast<uint8_t>(position.number(0, 0, kDispatchedCount - 1));
  plan.order.insert(stepOf(statement, plan.order, before),
                    {.phase = static_cast<uint8_t>(findPhase("OriCopyProp").value_or(0)), .inserted = true});
}

void assignKnobs(const Statement& statement, Plan& plan) {
  try {
    for (const llvm::StringRef assignment : llvm::drop_begin(statement.words)) ori::setKnob(plan.knobs, assignment);
  } catch (const CompileError& error) {
    statement.fail(error.what());
  }
}

void limitPhases(const Statement& statement, Plan& plan) { plan.limit = statement.number(1, 0, UINT32_MAX); }

struct Verb {
  std::string_view name;
  size_t words;  ///< 0 for a list.
  std::string_view usage;
  void (*obey)(const Statement&, Plan&);
};

constexpr auto kVerbs = std::to_array<Verb>({
    {"disable", 0, " PHASE...", switchPhases<true>},
    {"enable", 0, " PHASE...", switchPhases<false>},
    {"repeat", 3, " PHASE TIMES", repeatPhase},
    {"insert", 4, " PHASE before|after PHASE", insertPhase},
    {"move", 4, " PHASE before|after PHASE", movePhase},
    {"cpy", 1, "N", injectCopyPropagation},
    {"knob", 0, " NAME=VALUE...", assignKnobs},
    {"limit", 2, " N", limitPhases},
});

bool namesFunction(const Statement& head, llvm::StringRef pattern, std::string_view function) {
  if (pattern.find_first_of("*?[\\") == llvm::StringRef::npos) return std::string_view(pattern) == function;
  llvm::Expected<llvm::GlobPattern> glob = llvm::GlobPattern::create(pattern);
  if (!glob)
    head.fail(fmt::format("Bad pattern '{}': {}", std::string_view(pattern), llvm::toString(glob.takeError())));
  return glob->match(function);
}

}  // namespace

void obey(const Statement& statement, Plan& plan) {
  const std::string_view word = statement.words[0];
  const auto* verb = std::ranges::find(kVerbs, word.starts_with("cpy") ? word.substr(0, 3) : word, &Verb::name);
  if (verb == kVerbs.end()) {
    statement.fail(fmt::format(
        "Unknown statement '{}'; expected kernel, disable, enable, repeat, insert, move, cpyN, knob or limit", word));
  }
  if (verb->words == 0 ? statement.words.size() < 2 : statement.words.size() != verb->words)
    statement.fail(fmt::format("Expected '{}{}'", verb->name, verb->usage));
  verb->obey(statement, plan);
  if (plan.order.size() > kMostSteps) statement.fail(fmt::format("The order has more than {} steps", kMostSteps));
  if (const std::optional<std::string> fault = findUnsoundStep(plan.order)) statement.fail(*fault);
  plan.statements += llvm::join(statement.words, " ") + '\n';
}

void Recipe::addFile(std::string_view text, std::string_view file) {
  add(readVersionedFile(text, file, "recipe", kRecipeVersion));
}

void Recipe::addFlag(std::string_view text) {
  std::vector<Statement> statements;
  for (const llvm::StringRef piece : llvm::split(text, ';')) {
    for (const Statement& spaced : splitStatements(piece, "--recipe-text")) {
      // Colons stand for blanks, which nvcc's -Xptxas would split at.
      Statement statement = {spaced.file, static_cast<uint32_t>(statements.size() + 1)};
      for (const llvm::StringRef word : spaced.words) llvm::SplitString(word, statement.words, ":");
      if (!statement.words.empty()) statements.push_back(std::move(statement));
    }
  }
  add(std::move(statements));
}

void Recipe::add(std::vector<Statement> statements) {
  parts_.emplace_back();
  for (Statement& statement : statements) {
    if (statement.words[0] != "kernel") {
      parts_.back().statements.push_back(std::move(statement));
      continue;
    }
    if (statement.words.size() < 2) statement.fail("Expected 'kernel NAME...'");
    parts_.push_back({std::move(statement), {}});
  }
}

void Recipe::check(llvm::function_ref<bool(std::string_view)> hasFunction) const {
  Plan common = {defaultOrder()};
  for (const Part& part : parts_) {
    Plan own = common;
    for (const Statement& statement : part.statements) obey(statement, own);
    bool forAll = !part.head;
    for (size_t word = 1; part.head && word < part.head->words.size(); ++word) {
      const llvm::StringRef name = part.head->words[word];
      forAll |= namesFunction(*part.head, name, "");
      if (name.find_first_of("*?[") == llvm::StringRef::npos && !hasFunction(name))
        part.head->fail(fmt::format("Unknown kernel '{}'", std::string_view(name)));
    }
    own.statements.clear();
    if (forAll) common = std::move(own);
  }
}

void Recipe::apply(std::string_view function, Plan& plan) const {
  for (const Part& part : parts_) {
    const auto matches = [&](llvm::StringRef pattern) { return namesFunction(*part.head, pattern, function); };
    if (part.head && llvm::none_of(llvm::drop_begin(part.head->words), matches)) continue;
    for (const Statement& statement : part.statements) obey(statement, plan);
  }
}

}  // namespace ptxng::phases
