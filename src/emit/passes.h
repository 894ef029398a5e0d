// From allocated Ori to machine words.
#pragma once

#include "ori/function.h"

namespace ptxng::emit {

/// Gives copies their machine form, drops those that copy nothing, and runs the next two.
void expandCopiesAndPrologue(ori::Function& fn);
/// Makes machine code of calls, returns and arriving arguments.
void expandCalls(ori::Function& fn);
/// Adds the prologue and the epilogues, and settles the size of the frame.
void buildFrame(ori::Function& fn);
/// The uniform register that holds the memory descriptor once calls are expanded.
uint32_t descriptorRegisterOf(const ori::Function& fn);

/// Orders the blocks, cold ones last, and writes the branches that this order needs. Reaches Stage::LaidOut.
void layOutBlocks(ori::Function& fn);

/// Adds the idle loads and block-wide barriers that ptxas puts before MEMBAR.
void prepareMemoryBarriers(ori::Function& fn);

/// Adds the idle loads that ptxas puts before LDGSTS, and drops the fences between initialisations of mbarriers.
void fitAsyncInstructions(ori::Function& fn);

/// Once the code is final: fills `mbarrierAccesses`.
void listMbarrierAccesses(ori::Function& fn);
/// Likewise `serviceCalls`, and the relocations of direct calls.
void listCalls(ori::Function& fn);

/// Likewise `frameRules`.
void listFrameRules(ori::Function& fn);

/// Encodes each instruction, and fails unless the word decodes to what was asked for.
void encodeInstructions(ori::Function& fn);

/// Ends the code as the instruction fetcher expects, fills the jump tables, and lists the offsets that a cubin records.
void finishCode(ori::Function& fn);
/// The first of those, anew.
void padCode(ori::Function& fn);

}  // namespace ptxng::emit
