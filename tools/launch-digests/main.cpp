// launch-digests: prints a hash of the memory that each launch line of a PTX file leaves on the emulator, so that the
// fuzzer can keep the results of ptxas instead of its cubins. A line is KERNEL, a tab, and the hash or `!` and a
// message.
#include <fmt/core.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/xxhash.h>

#include <algorithm>
#include <stdexcept>

#include "sim/emulator.h"

namespace {

namespace cl = llvm::cl;
using namespace ptxng::sim;

constexpr int kTrouble = 2;

std::string readFile(const std::string& path) {
  const auto buffer = llvm::MemoryBuffer::getFile(path);
  if (!buffer) throw std::runtime_error(fmt::format("{}: {}", path, buffer.getError().message()));
  return (*buffer)->getBuffer().str();
}

std::string digestOf(Outcome outcome) {
  if (outcome.fault) return "!" + outcome.fault->message;
  std::string hashes = outcome.printed;
  for (const Argument& argument : outcome.arguments) hashes += fmt::format(" {:x}", llvm::xxh3_64bits(argument.bytes));
  std::ranges::sort(outcome.regions, {}, &Region::name);
  for (const Region& region : outcome.regions) {
    if (region.bytes != region.initial) hashes += fmt::format(" {}={:x}", region.name, llvm::xxh3_64bits(region.bytes));
  }
  return fmt::format("{:016x}", llvm::xxh3_64bits(hashes));
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const cl::opt<std::string> cubin{cl::Positional, cl::Required, cl::desc("A.cubin")};
    const cl::opt<std::string> ptx{cl::Positional, cl::Required, cl::desc("FILE.ptx")};
    const cl::opt<uint64_t> budget{"budget", cl::desc("The most warp instructions for one run"), cl::Required};
    const cl::opt<uint64_t> seed{"seed", cl::desc("Run again in the order, and with the garbage, that this picks")};
    if (!cl::ParseCommandLineOptions(argc, argv, "Hashes what launches leave in memory.\n", &llvm::errs()))
      return kTrouble;
    const Program program(readFile(cubin));
    for (const std::string& line : findLaunchLines(readFile(ptx))) {
      const Launch launch = parseLaunch(line);
      RunOptions options = {.fixedSchedule = true, .stepBudget = budget, .modelCycles = false};
      std::string digest = digestOf(program.run(launch, options));
      if (seed.getNumOccurrences() != 0 && !digest.starts_with('!')) {
        options = {
            .seed = seed, .stepBudget = budget, .garbageSeed = seed + 1, .moveStack = true, .modelCycles = false};
        const std::string second = digestOf(program.run(launch, options));
        if (second != digest) digest = second.starts_with('!') ? second : "!: unstable: the seeded run differs";
      }
      fmt::print("{}\t{}\n", launch.kernel, digest);
    }
    return 0;
  } catch (const std::exception& error) {
    llvm::errs() << "launch-digests: " << error.what() << '\n';
    return kTrouble;
  }
}
