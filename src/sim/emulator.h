// Runs the kernels of an sm_90 cubin on the host, as unkindly as the hardware may.
#pragma once

#include <llvm/ADT/BitVector.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cubin/reader.h"
#include "profile/profile.h"
#include "sim/launch.h"

namespace ptxng::sim {

/// The hardware's MUFU results are unpublished. `Nearest` is the fixed function for comparisons; the others go to the
/// ends of the documented error bound: always toward zero, always away from it, or either by a hash of the input.
enum class MufuMode : uint8_t { Nearest, Low, High, Mixed };

/// Makes each global address outside the buffers valid, and says which pseudo-random values it holds.
enum class EndlessMemory : uint8_t { None, Floats, SmallIntegers, ExtremeFloats, Zeros, Pointers };

/// What a debugger would see of a thread before one of its instructions.
struct ThreadView {
  std::string_view section;
  uint32_t address = 0;  ///< In that section.
  std::string instruction;
  std::vector<uint32_t> registers;
  uint32_t predicates = 0;  ///< A bit for each.
  uint32_t stackStart = 0;  ///< The local address of `stack`.
  std::span<const uint8_t> stack;
};

struct RunOptions {
  /// Picks the order of blocks, warps, divergent paths and the lanes of an atomic.
  uint64_t seed = 1;
  /// One plain order instead of the seeded one, so that counts of two cubins compare.
  bool fixedSchedule = false;
  /// Runs one block at a time, and each warp as far ahead of the others as it can get.
  bool longTurns = false;
  MufuMode mufu = MufuMode::Nearest;
  /// The most warp instructions that a launch may issue.
  uint64_t stepBudget = 50'000'000;
  /// Picks what registers, shared memory and stacks hold before they are written.
  uint64_t garbageSeed = 1;
  /// Moves the stack, which a result should not depend on.
  bool moveStack = false;
  /// Fills in `Outcome::cycles`.
  bool modelCycles = true;
  EndlessMemory endlessMemory = EndlessMemory::None;
  /// Makes each cache hint and prefetch a region of the outcome. Correct cubins may differ in those of dead loads.
  bool recordsAdvice = false;
  /// Runs only this cluster, or block, of the grid.
  std::optional<uint64_t> onlyCluster;
  /// Makes a data race a fault. It needs `onlyCluster`.
  bool findRaces = false;
  /// Fills in `Outcome::counts`. A run then throws if the cubin has no line tables.
  bool countsBlocks = false;
  /// Receives a line for each instruction that reaches thread `traceThread`, counted through the whole grid.
  std::function<void(std::string_view)> trace;
  uint64_t traceThread = 0;
  /// Is shown that thread before each of them.
  std::function<void(const ThreadView&)> inspect;
};

enum class FaultKind : uint8_t {
  Unmodelled,     ///< An instruction, modifier or service that the emulator does not know.
  BadLaunch,      ///< The launch does not fit what the kernel declares.
  BadCode,        ///< An illegal word, register or jump.
  Hazard,         ///< A register touched before the wait for its scoreboard.
  AbsentLane,     ///< A warp operation without a lane that it names.
  BadAddress,     ///< A misaligned access, or one outside every buffer.
  OutsideFrame,   ///< A local access outside the declared stack.
  OutsideShared,  ///< A shared access outside the block's memory.
  Trap,
  Deadlock,
  StepBudget,
  Driver,  ///< On a GPU: the driver refused the cubin, or reported an error from the kernel.
  DataRace,
};

std::string_view spelling(FaultKind kind);

struct Fault {
  FaultKind kind = FaultKind::Unmodelled;
  std::string message;  ///< Names the kernel, address, instruction, thread and cause.
};

/// Memory that the launch changed and that is no argument: a variable, or a page of endless memory.
/// A request such as a prefetch, which changes no memory, is a region of one byte with its operands in its name.
struct Region {
  std::string name;
  std::vector<uint8_t> bytes;
  std::vector<uint8_t> initial;
  bool isRequest = false;
};

struct Outcome {
  std::optional<Fault> fault;
  std::vector<Argument> arguments;  ///< Those of the launch, with the buffers as it left them.
  std::vector<Region> regions;
  std::string printed;        ///< By `printf`: all of the first thread, then all of the next.
  llvm::BitVector executed;   ///< A bit for each instruction that some lane ran.
  uint64_t instructions = 0;  ///< Warp issues, guarded-off ones too.
  uint64_t cycles = 0;        ///< Modelled, not measured: see docs/emulator.md.
  profile::KernelCounts counts;
};

/// What a cubin declares about a kernel's launch.
struct KernelSignature {
  std::string name;
  std::vector<uint32_t> parameterBytes;
  std::optional<Dim3> requiredBlock;
  uint32_t maxThreads = 1024;
  Dim3 cluster;
};

class Image;

/// A loaded cubin. Each run starts from the variables' initial values. Code is decoded as runs reach it, so one
/// program serves one thread at a time.
class Program {
 public:
  /// Throws `std::runtime_error` if the bytes are no cubin for an architecture that we model.
  explicit Program(std::string_view cubin);
  Program(Program&&) noexcept;
  Program& operator=(Program&&) noexcept;
  ~Program();

  const cubin::File& file() const;
  Outcome run(const Launch& launch, const RunOptions& options = {}) const;

 private:
  std::unique_ptr<Image> image_;
};

/// The first difference between the memory that two runs of one launch left, naming the element and both values.
std::optional<std::string> findDifference(const Outcome& first, const Outcome& second);

}  // namespace ptxng::sim
