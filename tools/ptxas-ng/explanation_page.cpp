#include "explanation_page.h"

#include <fmt/core.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Path.h>

#include "driver/compile.h"
#include "explain/sources.h"

namespace ptxng {

ExplanationPage::ExplanationPage(driver::Invocation& invocation) : invocation_(invocation) {
  if (!invocation.explanationPage) return;
  invocation.hooks.onExplanation = [this](explain::Explanation each) { explanations_.push_back(std::move(each)); };
}

std::string ExplanationPage::path() const {
  const std::string given = invocation_.explanationPage.value_or("");
  if (!llvm::sys::fs::is_directory(given)) return given;
  return fmt::format("{}/{}.html", given, explain::baseName(llvm::sys::path::stem(invocation_.output)));
}

std::string ExplanationPage::text() const {
  const llvm::StringRef input =
      invocation_.inputs.empty() ? driver::kUnnamedInput : std::string_view(invocation_.inputs.front());
  return explain::formatPage(fmt::format("{} for {}, explained", explain::baseName(input), invocation_.architecture),
                             explanations_);
}

}  // namespace ptxng
