// The directives that carry debug information. Each function starts after the directive's name.
#pragma once

#include "ptx/body.h"
#include "ptx/scanner.h"

namespace ptxng::ptx {

SourceFile parseFileDirective(Scanner& in);
Location parseLocDirective(Scanner& in);
void parseSectionDirective(Scanner& in, std::vector<Section>& sections);

}  // namespace ptxng::ptx
