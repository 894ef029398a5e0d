// nvdisasm prints words that a GPU may refuse, so our compiler keeps to what ptxas was seen to emit.
#include <fmt/format.h>
#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/StringRef.h>

#include "check/checks.h"
#include "mercury/traits.h"

namespace ptxng::check {
namespace {

/// Sorted lines of a trait, a tab and SMs. One string, unlike pointers, costs a program nothing when it starts.
constexpr char kSeenTraits[] =
#include "check/seen.inc"
    ;

bool wasSeen(llvm::StringRef trait, uint32_t sm) {
  for (llvm::StringRef rest(kSeenTraits, sizeof kSeenTraits - 1); !rest.empty();) {
    const size_t start = rest.rfind('\n', rest.size() / 2) + 1;
    const auto [line, after] = rest.substr(start).split('\n');
    const auto [name, seenOn] = line.split('\t');
    if (name == trait) return mercury::countsFor(seenOn, sm);
    rest = name < trait ? after : rest.take_front(start);
  }
  return false;
}

}  // namespace

void checkForms(const Program& program, Report& report) {
  llvm::DenseSet<uint64_t> judged;
  for (uint32_t index = 0; index < program.size(); ++index) {
    if (!program[index].decoded || !judged.insert(shapeHash(program[index].instruction)).second) continue;
    for (const std::string& trait : mercury::traits(program.target().isa(), program[index].instruction)) {
      if (wasSeen(trait, program.target().sm)) continue;
      report.add(Fault::UnseenForm, index,
                 fmt::format("ptxas was never seen to emit '{}' for sm_{}, as in `{}`", trait, program.target().sm,
                             program.text(index)));
    }
  }
}

}  // namespace ptxng::check
