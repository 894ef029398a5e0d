// The directives that carry debug information. Each function starts after the directive's name.
#pragma once

#include "ptx/body.h"
#include "ptx/module_names.h"
#include "ptx/scanner.h"

namespace ptxng::ptx {

SourceFile parseFileDirective(Scanner& in, const Module& module);
Location parseLocDirective(Scanner& in);
void parseSectionDirective(Scanner& in, Module& module, ModuleNames& names);
/// Whether a `.loc` anywhere in the module names that place before `position`.
bool isLocatedBefore(const Module& module, const SourcePlace& place, const char* position);

}  // namespace ptxng::ptx
