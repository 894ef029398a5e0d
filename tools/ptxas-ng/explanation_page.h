// The file of --explain-html.
#pragma once

#include <string>
#include <vector>

#include "driver/options.h"

namespace ptxng {

class ExplanationPage {
 public:
  /// Hooks itself into `invocation`, if that asks for a page.
  explicit ExplanationPage(driver::Invocation& invocation);

  std::string path() const;
  std::string text() const;

 private:
  const driver::Invocation& invocation_;
  std::vector<explain::Explanation> explanations_;
};

}  // namespace ptxng
