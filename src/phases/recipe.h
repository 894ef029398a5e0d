// A user's changes to the phases and the knobs. See docs/recipes.md.
#pragma once

#include <llvm/ADT/STLFunctionalExtras.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ori/knobs.h"
#include "phases/order.h"
#include "support/statements.h"

namespace ptxng::phases {

/// How one function is compiled.
struct Plan {
  Order order;
  ori::Knobs knobs;
  std::optional<uint32_t> limit;  ///< Only so many optional phases run.
  std::string statements;         ///< Those that made it so, a line each.
};

/// It points into the texts and names that it is given. Errors are CompileErrors whose text names the file and line.
class Recipe {
 public:
  void addFile(std::string_view text, std::string_view file);
  /// Without a header, and with `;` between statements.
  void addFlag(std::string_view text);

  /// Tries each part by itself, whether or not it names a function of the module.
  void check(llvm::function_ref<bool(std::string_view)> hasFunction) const;
  void apply(std::string_view function, Plan& plan) const;
  bool empty() const { return parts_.empty(); }

 private:
  /// Without a head, it is for all functions.
  struct Part {
    std::optional<Statement> head;
    std::vector<Statement> statements;
  };

  void add(std::vector<Statement> statements);

  std::vector<Part> parts_;
};

/// Obeys one statement other than `kernel`.
void obey(const Statement& statement, Plan& plan);

/// Makes sound changes that depend only on the seed and the function's name.
void applyRandomRecipe(uint64_t seed, std::string_view function, Plan& plan);

}  // namespace ptxng::phases
