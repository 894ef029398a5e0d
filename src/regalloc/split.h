#pragma once

#include "regalloc/assign.h"

namespace ptxng::regalloc {

/// Places a web for which no single register below `cap` is free throughout: in one register after another, each for as
/// long as it is free, changing before a loop rather than in it. Fails, with no effect, where none at all is free.
bool splitWeb(const ori::Function& fn, const analysis::Loops& loops, const Webs& webs, WebId web, uint32_t cap,
              FileAssignment& assignment);

}  // namespace ptxng::regalloc
