// mbarrier objects before sm_90: two plain words of shared memory.
#pragma once

#include "lower/lowering.h"

namespace ptxng::lower {

void initWords(Lowering& l);
void arriveAtWords(Lowering& l);
void testWords(Lowering& l);
void countPendingOfWords(Lowering& l);
void arriveAtWordsAfterCopies(Lowering& l);

}  // namespace ptxng::lower
