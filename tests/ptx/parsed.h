// Runs the whole front end on a text.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ptx/body.h"

namespace ptxng::ptx {

inline constexpr std::string_view kTestHeader = ".version 9.0\n.target sm_90a\n.address_size 64\n";

struct Parsed {
  explicit Parsed(std::string_view source) : text(source.begin(), source.end()) {
    module = parseModule({text.data(), text.size()}, "test.ptx", diagnostics);
    if (diagnostics.failed() && diagnostics.messages().back().severity == Severity::Fatal) return;
    for (size_t index = 0; index < module.functions.size(); ++index) {
      if (module.functions[FunctionId(index)].defined)
        bodies.push_back(parseBody(module, FunctionId(index), diagnostics));
    }
  }

  /// One line for each message: `4: text`.
  std::string messages() const {
    std::string all;
    for (const Diagnostic& message : diagnostics.messages())
      all += std::to_string(message.line) + ": " + message.text + "\n";
    return all;
  }

  std::vector<char> text;  ///< Without a terminator, so that a sanitizer sees reads past the end.
  Diagnostics diagnostics;
  Module module;
  std::vector<Body> bodies;
};

}  // namespace ptxng::ptx
