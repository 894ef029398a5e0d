// Puts the records of a kernel into words. docs/explain.md describes the result.
#pragma once

#include <string_view>

#include "explain/explanation.h"
#include "explain/record.h"
#include "explain/sources.h"
#include "target/occupancy.h"

namespace ptxng::explain {

/// `limitSource` says what sets the function's register limit, such as `--maxrregcount`.
Explanation explainFunction(const ori::Function& fn, const Record& record, std::string_view limitSource,
                            Sources& sources);

/// Appends what there is to say about a function that is called, not inlined.
void addCallee(Explanation& kernel, const Explanation& callee);

/// The last step for a kernel. `needs` has 0 threads if it states none, and only its static shared memory.
void addOccupancy(Explanation& kernel, const target::Target& target, const target::BlockNeeds& needs, bool relocatable);

}  // namespace ptxng::explain
