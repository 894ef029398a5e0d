#include <fmt/format.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <array>

#include "explain/sections.h"

namespace ptxng::explain {
namespace {

using target::BlockNeeds;
using target::Occupancy;
using target::Resource;

constexpr std::array<uint32_t, 5> kUsualBlockSizes = {64, 128, 256, 512, 1024};
/// The summary assumes this size if the kernel states none.
constexpr uint32_t kAssumedBlockSize = 256;
constexpr std::array<std::pair<Resource, std::string_view>, 3> kResourceNames = {
    {{Resource::Registers, "registers"}, {Resource::SharedMemory, "shared memory"}, {Resource::Barriers, "barriers"}}};

class BlockSizeVerdict {
 public:
  BlockSizeVerdict(const target::Target& target, BlockNeeds needs, uint32_t threads) : target_(target), needs_(needs) {
    needs_.threads = threads;
    occupancy_ = occupancyOf(target, needs_);
  }

  std::string percentage() const {
    return fmt::format("{}%", llvm::divideNearest(100 * occupancy_.warps, target_.maxWarpsPerSm));
  }

  std::string limiters() const {
    if (isFull()) return "-";
    // Where the SM's slots run out, less of the others would change nothing.
    if (limits(Resource::Warps)) return "the SM's warp slots";
    if (limits(Resource::Blocks)) return "the SM's block slots";
    std::vector<std::string_view> names;
    for (const auto& [resource, name] : kResourceNames) {
      if (limits(resource)) names.push_back(name);
    }
    return fmt::format("{}", fmt::join(names, " and "));
  }

  std::string summary() const {
    return fmt::format("{} at {} threads{}", percentage(), needs_.threads,
                       isFull() ? "" : ", limited by " + limiters());
  }

  /// The live values that one more block would leave room for; 0 unless only registers keep it out.
  uint32_t stepRoom() const {
    const bool alone = std::ranges::count(occupancy_.allowed, occupancy_.blocks) == 1;
    return alone && limits(Resource::Registers) ? registersForNextStep() - kUnusableRegisters : 0;
  }

  std::vector<std::string> row() const {
    const uint32_t blocks = occupancy_.blocks;
    return {fmt::to_string(needs_.threads),
            fmt::to_string(blocks),
            fmt::to_string(occupancy_.warps),
            percentage(),
            blocks == 0 ? "-" : fmt::to_string(sharedBytesForBlocks(target_, blocks) - needs_.sharedBytes),
            limiters(),
            nextStep()};
  }

 private:
  bool isFull() const { return occupancy_.warps == target_.maxWarpsPerSm; }
  bool limits(Resource resource) const { return occupancy_.allowedBy(resource) == occupancy_.blocks; }

  uint32_t registersForNextStep() const {
    return target_.registersForWarps((occupancy_.blocks + 1) * llvm::divideCeil(needs_.threads, target::kWarpSize));
  }

  std::string nextStep() const {
    if (isFull()) return "-";
    if (limits(Resource::Warps)) return "another block size";
    if (limits(Resource::Blocks)) return "larger blocks";
    const uint32_t blocks = occupancy_.blocks + 1;
    BlockNeeds less = needs_;
    std::vector<std::string> steps;
    if (limits(Resource::Registers)) {
      less.registers = registersForNextStep();
      steps.push_back(counted(less.registers, "register"));
    }
    if (limits(Resource::SharedMemory)) {
      less.sharedBytes = sharedBytesForBlocks(target_, blocks);
      steps.push_back(fmt::format("{} bytes of shared memory", less.sharedBytes));
    }
    if (limits(Resource::Barriers)) {
      less.barriers = barriersForBlocks(target_, blocks);
      steps.push_back(counted(less.barriers, "barrier"));
    }
    return fmt::format("{} with at most {}", counted(occupancyOf(target_, less).blocks, "block"),
                       fmt::join(steps, " and "));
  }

  const target::Target& target_;
  BlockNeeds needs_;
  Occupancy occupancy_;
};

}  // namespace

void addOccupancy(Explanation& kernel, const target::Target& target, const BlockNeeds& needs, bool relocatable) {
  using enum Column::Kind;
  const BlockSizeVerdict verdict(target, needs, needs.threads != 0 ? needs.threads : kAssumedBlockSize);
  kernel.registers = needs.registers;
  kernel.occupancy = verdict.summary();
  for (Section& each : kernel.sections) each.plot.stepRoom = verdict.stepRoom();

  Section section{.title = "Occupancy",
                  .table = {.columns = {{"Threads", Number},
                                        {"Blocks/SM", Number},
                                        {"Warps", Number},
                                        {"Occupancy", Number},
                                        {"Spare shared", Number},
                                        {"Limited by", Prose},
                                        {"Next step", Prose}}}};
  section.paragraphs.push_back(fmt::format("{}. A thread has {}; a block has {} of static shared memory and {}.",
                                           kernel.occupancy, counted(needs.registers, "register"),
                                           counted(needs.sharedBytes, "byte"), counted(needs.barriers, "barrier")));
  if (!kernel.largestCallee.empty()) {
    section.paragraphs.push_back(
        fmt::format("The register count is that of the called function {}.", kernel.largestCallee));
  }
  if (needs.threads != 0) {
    section.table.rows.push_back(verdict.row());
  } else {
    for (const uint32_t size : kUsualBlockSizes)
      section.table.rows.push_back(BlockSizeVerdict(target, needs, size).row());
    section.notes.emplace_back(
        "The kernel states no block size (__launch_bounds__, .maxntid, .reqntid), so these are the usual ones.");
  }
  section.notes.emplace_back(
      "A launch that asks for more bytes of dynamic shared memory than are spare gets fewer blocks.");
  if (relocatable) section.notes.emplace_back("The functions that the linker adds may need more of each resource.");
  kernel.sections.insert(kernel.sections.begin(), std::move(section));
}

}  // namespace ptxng::explain
