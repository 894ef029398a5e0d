#include "sim/services.h"

#include <fmt/core.h>
#include <llvm/Support/Format.h>
#include <llvm/Support/MathExtras.h>
#include <llvm/Support/raw_ostream.h>

#include <bit>
#include <cstring>

#include "sim/access.h"
#include "sim/bulk_copy.h"

namespace ptxng::sim {
namespace {

constexpr uint32_t kFirstArgumentRegister = 4;
constexpr uint32_t kReturnAddressRegister = 20;
constexpr uint32_t kFirstPreservedUniform = 36;
constexpr uint32_t kFirstPreservedBarrier = 6;
/// The driver's default.
constexpr uint64_t kHeapBytes = 8 << 20;
constexpr size_t kLongestText = 1 << 16;

/// More than the ABI promises: ptxas keeps values in any register from R32 up across these functions.
bool survivesCall(uint32_t reg) { return reg == 1 || reg == 2 || (reg >= 16 && reg / 2 != kReturnAddressRegister / 2); }

/// There are no graphs, so a call is only noted, with this many words of arguments.
struct GraphService {
  std::string_view name;
  uint32_t words;
};
constexpr auto kGraphServices = std::to_array<GraphService>({{"cudaGraphLaunch", 4},
                                                             {"cudaGraphSetConditional", 3},
                                                             {"cudaGraphKernelNodeSetEnabled", 3},
                                                             {"cudaGraphKernelNodeSetGridDim", 5},
                                                             {"cudaGraphKernelNodeSetParam", 8},
                                                             {"cudaGraphKernelNodeUpdatesApply", 4}});

/// One thread's call.
class ServiceCall {
 public:
  ServiceCall(Step& step, uint32_t lane)
      : step_(step),
        lane_(lane),
        thread_(step.warp.block.number * step.device.launch.block.count() + uint64_t{step.warp.index} * kLaneCount +
                lane) {}

  uint64_t pair(uint32_t first) const { return word(first) | uint64_t{word(first + 1)} << 32; }

  std::optional<std::array<uint32_t, 5>> fetch(std::string_view name) const {
    return fetchInDriver(
        name, [&](uint32_t reg) { return word(reg); }, [&](uint32_t offset) { return stackWord(offset); });
  }

  uint64_t run(std::string_view name) {
    const uint64_t first = pair(kFirstArgumentRegister);
    const uint64_t second = pair(kFirstArgumentRegister + 2);
    if (name == "vprintf") return print(first, second);
    if (name == "malloc" || name == "__cuda_syscall_aligned_malloc") return allocate(first);
    if (const auto* graph = std::ranges::find(kGraphServices, name, &GraphService::name);
        graph != kGraphServices.end()) {
      std::string request(name);
      for (uint32_t index = 0; index < graph->words; ++index)
        request += fmt::format(" {:#x}", word(kFirstArgumentRegister + index));
      step_.device.requests.insert(request);
      return 0;
    }
    if (name == "free") return release(first);
    if (copyInDriver(
            step_, name, [&](uint32_t reg) { return word(reg); }, [&](uint32_t offset) { return stackWord(offset); }))
      return 0;
    if (name != "__assertfail") unmodelled(fmt::format("the driver's function {}", name));
    throw Stop{FaultKind::Trap,
               fmt::format("{}:{}: {}: assertion `{}` failed", text(second), word(kFirstArgumentRegister + 4),
                           text(pair(kFirstArgumentRegister + 6)), text(first)),
               lane_};
  }

 private:
  uint32_t word(uint32_t reg) const {
    if (reg >= step_.warp.registers.size())
      throw Stop{FaultKind::BadCode, "the kernel declares too few registers for a call"};
    return step_.warp.registers[reg][lane_];
  }

  uint32_t stackWord(uint32_t offset) const {
    return static_cast<uint32_t>(load(kLocalWindow + word(target::kStackPointer) + offset, 4));
  }

  uint64_t load(uint64_t address, uint32_t size) const {
    uint64_t value = 0;
    std::memcpy(&value, Access(step_, address).locate(lane_, size, false), size);
    return value;
  }

  std::string text(uint64_t address) const {
    std::string result;
    while (result.size() < kLongestText) {
      const auto next = static_cast<char>(load(address++, 1));
      if (next == 0) break;
      result += next;
    }
    return result;
  }

  uint64_t nextArgument(uint32_t size) {
    arguments_ = llvm::alignTo(arguments_, size) + size;
    ++argumentCount_;
    return load(arguments_ - size, size);
  }

  /// `flags` are all that stands between the `%` and `conversion`.
  void convert(std::string flags, char conversion, llvm::raw_ostream& out) {
    const bool wide = flags.find_first_of("lzjt") != std::string::npos;
    std::erase_if(flags, [](char flag) { return std::string_view("lzjt").find(flag) != std::string_view::npos; });
    for (size_t star = 0; (star = flags.find('*')) != std::string::npos;) {
      flags.replace(star, 1, std::to_string(static_cast<int32_t>(nextArgument(4)) % 4096));
    }
    const auto put = [&](std::string_view length, auto value) {
      out << llvm::format(fmt::format("%{}{}{}", flags, length, conversion).c_str(), value);
    };
    const auto among = [&](std::string_view set) { return set.find(conversion) != std::string_view::npos; };
    if (conversion == '%') {
      out << '%';
    } else if (conversion == 'p') {
      out << fmt::format("{:#x}", nextArgument(8));
    } else if (conversion == 's') {
      const uint64_t address = nextArgument(8);
      put("", (address == 0 ? std::string("(null)") : text(address)).c_str());
    } else if (among("aAeEfFgG")) {
      put("", std::bit_cast<double>(nextArgument(8)));
    } else if (among("diouxX") && wide) {
      put("l", nextArgument(8));
    } else if (among("cdiouxX")) {
      put("", static_cast<uint32_t>(nextArgument(4)));
    } else {
      unmodelled(fmt::format("the conversion %{} of printf", conversion));
    }
  }

  /// Returns how many arguments it read, as the driver's does.
  uint64_t print(uint64_t formatAddress, uint64_t arguments) {
    if (formatAddress == 0) return ~uint64_t{0};
    arguments_ = arguments;
    const std::string format = text(formatAddress);
    llvm::raw_string_ostream out(step_.device.services.printed[thread_]);
    for (size_t at = 0; at < format.size(); ++at) {
      const size_t end =
          format[at] == '%' ? format.find_first_not_of("#0123456789 +-.*hlzjt", at + 1) : std::string::npos;
      if (end == std::string::npos) {
        out << format[at];
        continue;
      }
      convert(format.substr(at + 1, end - at - 1), format[end], out);
      at = end;
    }
    return argumentCount_;
  }

  /// A block's name decides its address, so the order in which threads run does not.
  uint64_t allocate(uint64_t size) {
    Services& services = step_.device.services;
    if (size > kHeapBytes - services.heapBytes) return 0;
    services.heapBytes += size;
    std::vector<uint8_t> bytes(size);
    step_.device.fillWithGarbage(bytes.data(), bytes.size());
    Allocation& block = step_.device.memory.allocate(
        fmt::format("heap block {} of thread {}", services.blockCounts[thread_]++, thread_), std::move(bytes));
    services.blocks[block.address] = &block;
    return block.address;
  }

  uint64_t release(uint64_t address) {
    if (address == 0) return 0;
    Services& services = step_.device.services;
    const auto block = services.blocks.find(address);
    if (block == services.blocks.end()) {
      throw Stop{FaultKind::BadAddress, fmt::format("{:#x} is freed, but is no block of the heap", address), lane_};
    }
    services.heapBytes -= std::exchange(block->second->bytes, {}).size();
    services.blocks.erase(block);
    return 0;
  }

  Step& step_;
  uint32_t lane_;
  uint64_t thread_;
  uint64_t arguments_ = 0;
  uint32_t argumentCount_ = 0;
};

}  // namespace

WideLanes callService(Step& step, std::string_view name, LaneMask lanes) {
  Warp& warp = step.warp;
  Random& garbage = step.device.garbage;
  WideLanes returns{};
  forLanes(lanes, [&](uint32_t lane) {
    ServiceCall call(step, lane);
    returns[lane] = call.pair(kReturnAddressRegister);
    const auto texels = call.fetch(name);
    const uint64_t result = texels ? 0 : call.run(name);
    for (uint32_t reg = 0; reg < warp.registers.size(); ++reg) {
      if (!survivesCall(reg)) warp.registers[reg][lane] = static_cast<uint32_t>(garbage.next());
    }
    warp.registers[kFirstArgumentRegister][lane] = static_cast<uint32_t>(result);
    warp.registers[kFirstArgumentRegister + 1][lane] = static_cast<uint32_t>(result >> 32);
    for (uint32_t word = 0; texels && word < texels->size(); ++word) {
      warp.registers[kFirstArgumentRegister + word][lane] = texels->at(word);
    }
    for (uint32_t barrier = 0; barrier < kFirstPreservedBarrier; ++barrier) warp.convergence[barrier][lane] = 0;
  });
  for (uint32_t predicate = 0; predicate < target::kPredicateCount; ++predicate) {
    warp.predicates[predicate] ^= lanes & static_cast<LaneMask>(garbage.next());
  }
  step.device.fillWithGarbage(warp.uniformRegisters.data(), kFirstPreservedUniform * sizeof(uint32_t));
  return returns;
}

}  // namespace ptxng::sim
