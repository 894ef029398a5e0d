#include "sim/device.h"

#include <fmt/core.h>
#include <llvm/BinaryFormat/ELF.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "cubin/tensor_memory.h"
#include "sim/tensor_map.h"

namespace ptxng::sim {
namespace {

constexpr uint32_t kStackTop = 0xfffdc0;
constexpr uint32_t kStackMove = 0x12340;
/// For a recursive kernel, whose need the file cannot state.
constexpr uint32_t kUnboundedStackBytes = 16 << 10;
constexpr uint32_t kMaxStackBytes = 512 << 10;
constexpr uint32_t kMaxBlockThreads = 1024;
constexpr uint64_t kMaxVariableBytes = uint64_t{1} << 31;

constexpr uint32_t kEnvironmentRegisterCount = 16;

template <typename... Args>
void require(bool condition, fmt::format_string<Args...> text, Args&&... args) {
  if (!condition) throw Stop{FaultKind::BadLaunch, fmt::format(text, std::forward<Args>(args)...)};
}

uint64_t product(const cubin::Dim3& size) { return uint64_t{size[0]} * size[1] * size[2]; }

/// Recursion and `alloca` take more than a file declares, and the driver's stack limit is what they get.
uint32_t stackBytesFor(const cubin::Kernel& kernel, const Code& code) {
  if (kernel.stackSize == ~0U) return kUnboundedStackBytes + kernel.frameSize;
  // ptxas declares no frame for a recursive function, so any function that has one may be.
  const uint32_t ownBytes = kernel.functions.empty() ? code.size() : kernel.functions.front().offset;
  return std::max(code.growsStack(ownBytes) ? kUnboundedStackBytes : 0, kernel.stackSize) + kernel.quadStackSize;
}

}  // namespace

Device::Device(Image& image, const cubin::Kernel& kernel, const Launch& launch, const RunOptions& options)
    : target(image.target()),
      kernel(kernel),
      launch(launch),
      options(options),
      code(image.code(kernel)),
      memory(options.endlessMemory),
      schedule(options.seed),
      garbage(~options.garbageSeed),
      stackTop(kStackTop - (options.moveStack ? kStackMove : 0)),
      stackBytes(stackBytesFor(kernel, code)),
      sharedBytes(std::max<uint64_t>(kernel.sharedBytes, target.reservedSharedBytes) + launch.dynamicSharedBytes),
      file_(image.file()) {
  checkLaunch();
  if (image.file().type() != llvm::ELF::ET_EXEC) unmodelled("an object that is not linked");
  formClusters();
  findTensorBooks();
  if (options.findRaces) races.emplace();
  for (size_t bank = 0; bank < banks_.size(); ++bank) {
    const cubin::Section* section = kernel.constantBanks.at(bank);
    // The driver writes all of bank 0 itself; what the file holds there does not reach the kernel.
    const cubin::Bytes bytes = section == nullptr ? cubin::Bytes() : section->data;
    if (section == nullptr && bank != target::kParameterBank && bank != target::kUserConstantBank) continue;
    banks_.at(bank) = &memory.allocate(fmt::format("constant bank {}", bank), {bytes.begin(), bytes.end()}, 1 << 20);
    banks_.at(bank)->writable = false;
  }
  loadVariables(image.file());
  relocateCode();
  fillParameterBank();
  bindHandles();
}

void Device::checkLaunch() const {
  const Dim3& block = launch.block;
  const uint64_t limit = kernel.maxThreads ? product(*kernel.maxThreads) : kMaxBlockThreads;
  require(std::max({block.x, block.y, block.z}) <= kMaxBlockThreads && block.count() != 0 &&
              block.count() <= std::min<uint64_t>(limit, kMaxBlockThreads),
          "a block of {} threads is outside 1 to {}", block.count(), limit);
  require(launch.grid.count() != 0 && launch.grid.y <= 0xffff && launch.grid.z <= 0xffff, "the grid's size is illegal");
  require(!kernel.requiredThreads || *kernel.requiredThreads == cubin::Dim3{block.x, block.y, block.z},
          "the kernel requires another block size");
  require(kernel.registerCount <= target.maxRegisters &&
              block.count() <= uint64_t{target.residentWarps(kernel.registerCount)} * kLaneCount,
          "{} threads with {} registers each do not fit on an SM", block.count(), kernel.registerCount);
  require(kernel.sharedBytes <= target.sharedBytesPerSm && sharedBytes <= target.sharedBytesPerSm,
          "{} bytes of shared memory do not fit on an SM", sharedBytes);
  require(stackBytes <= kMaxStackBytes, "a stack of {} bytes is too large", stackBytes);
  require(launch.arguments.size() == kernel.parameters.size(), "the kernel takes {} arguments, not {}",
          kernel.parameters.size(), launch.arguments.size());
  for (size_t index = 0; index < kernel.parameters.size(); ++index) {
    const Argument& argument = launch.arguments[index];
    const size_t size = argument.isBuffer ? sizeof(uint64_t) : argument.bytes.size();
    require(size == kernel.parameters[index].size, "parameter {} has {} bytes, not {}", index,
            kernel.parameters[index].size, size);
  }
}

void Device::formClusters() {
  constexpr uint32_t kMaxClusterBlocks = 16;
  grid = launch.grid;
  explicitCluster = kernel.blocksPerCluster || kernel.explicitCluster || launch.cluster;
  const Dim3 asked = launch.cluster.value_or(Dim3());
  const auto [x, y, z] = kernel.blocksPerCluster.value_or(cubin::Dim3{asked.x, asked.y, asked.z});
  require(!launch.cluster || (x == asked.x && y == asked.y && z == asked.z),
          "the kernel requires another cluster size");
  clusterSize = {x, y, z};
  require(std::max({x, y, z}) <= kMaxClusterBlocks && clusterSize.count() - 1 < kMaxClusterBlocks,
          "the cluster's size is illegal");
  if (kernel.blocksAreClusters) grid = {grid.x * x, grid.y * y, grid.z * z};
  require(grid.x % x == 0 && grid.y % y == 0 && grid.z % z == 0, "the grid is no multiple of the cluster's size");
  nextCluster = options.onlyCluster.value_or(0);
  endCluster = options.onlyCluster ? nextCluster + 1 : clusterCount().count();
}

void Device::findTensorBooks() {
  if (std::ranges::count(kernel.attributes, cubin::AttributeCode::EntryFragments, &cubin::Attribute::code) == 0) return;
  const auto books = std::ranges::find(file_.symbols(), cubin::partition::kSymbol, &cubin::Symbol::name);
  require(books != file_.symbols().end() && books->value <= target.reservedSharedBytes &&
              books->value + cubin::partition::kBytes <= target.reservedSharedBytes,
          "the books on tensor memory are not in the reserved shared memory");
  firstSharedByte = tensorBooks.emplace(books->value);
}

void Device::loadVariables(const cubin::File& file) {
  for (const cubin::Symbol& symbol : file.symbols()) {
    const cubin::Section* section = symbol.section;
    if (section == nullptr || symbol.type == llvm::ELF::STT_SECTION || !section->name.starts_with(".nv.global"))
      continue;
    require(symbol.value <= section->size && symbol.size <= std::min(section->size - symbol.value, kMaxVariableBytes),
            "variable {} does not fit its section", symbol.name);
    std::vector<uint8_t> bytes(symbol.size);
    if (!section->data.empty()) std::ranges::copy(section->data.subspan(symbol.value, symbol.size), bytes.begin());
    const uint64_t alignment = std::max<uint64_t>(section->alignment, 256);
    variables_.push_back(
        {&symbol, &memory.allocate(fmt::format("variable {}", symbol.name), std::move(bytes), alignment)});
  }
  for (Variable& variable : variables_) {
    relocate(*variable.symbol->section, variable.symbol->value, variable.allocation->bytes);
    variable.initial = variable.allocation->bytes;
  }
  for (size_t bank = 1; bank < banks_.size(); ++bank) {
    if (kernel.constantBanks.at(bank) != nullptr) relocate(*kernel.constantBanks.at(bank), 0, banks_.at(bank)->bytes);
  }
}

void Device::fillParameterBank() {
  const target::ConstantBankLayout& layout = target.constants;
  Allocation& bank = *banks_[target::kParameterBank];
  require(kernel.parameterBytes == 0 || kernel.parameterBase == layout.parameters, "the parameters start at {:#x}",
          kernel.parameterBase);
  require(kernel.parameterBytes <= 0xffff, "the parameters are too large");
  bank.bytes.resize(layout.parameters + llvm::alignTo(kernel.parameterBytes, 8));
  fillWithGarbage(bank.bytes.data(), bank.bytes.size());
  const auto put = [&](uint32_t offset, const auto& value) {
    if (offset == target::kNoWord) return;
    std::memcpy(&bank.bytes[offset], &value, sizeof value);
    for (uint32_t at = 0; at < sizeof value; at += 4) driverWords_.set((offset + at) / 4);
  };
  put(layout.blockSize, launch.block);
  put(layout.gridSize, grid);
  put(layout.localWindow, kLocalWindow);
  put(layout.stackPointer, stackTop);
  put(layout.dynamicSharedSize, launch.dynamicSharedBytes);
  put(layout.gridId, uint64_t{1});
  // Two of them point to where a cooperative launch counts the blocks at the grid's barrier.
  const uint64_t workspace = memory.allocate("the grid's workspace", std::vector<uint8_t>(8)).address;
  std::array<uint32_t, kEnvironmentRegisterCount> environment = {0, llvm::Hi_32(workspace), llvm::Lo_32(workspace)};
  put(layout.environmentRegisters, environment);
  environment = {};
  environment.back() = 0xe31;
  put(layout.laterEnvironmentRegisters, environment);
  put(layout.sharedWindow, kSharedWindow + kSharedWindowSkew);
  put(layout.bankWindow, bank.address);
  put(layout.bankSize, static_cast<uint32_t>(bank.bytes.size() - 1));
  put(layout.stackCanary, uint64_t{0x5ec2e7ca9a21e500});
  put(layout.constantWindow, banks_[target::kUserConstantBank]->address);
  put(layout.parameterWindow, std::array{bank.address + layout.parameters, bank.address + bank.bytes.size() - 1});
  put(layout.multiprocessorCount, kMultiprocessorCount);
  put(layout.globalDescriptor, kGlobalDescriptor);
  put(layout.reservedSharedSize, target.systemSharedBytes);
  put(layout.reservedSharedEnd, target.reservedSharedBytes * 7 / 8);
  put(layout.reservedSharedOffset1, target.reservedSharedBytes / 2);
  put(layout.aggregateSharedSize, static_cast<uint32_t>(sharedBytes));
  put(layout.currentGraph, uint64_t{0x67'0000'0e0c});
  // Rounded up, so that truncating a product with it divides exactly.
  const auto inverse = [](uint32_t size) {
    const float nearest = 1.0F / static_cast<float>(size);
    return double{nearest} * size < 1 ? std::nextafter(nearest, 1.0F) : nearest;
  };
  put(layout.explicitCluster, explicitCluster ? 1U : 0U);
  put(layout.clusterSize, clusterSize);
  put(layout.clusterSizeInverse, std::array{inverse(clusterSize.x), inverse(clusterSize.y), inverse(clusterSize.z)});
  put(layout.clusterCount, clusterCount());
  put(layout.clusterBlocks, static_cast<uint32_t>(clusterSize.count()));

  uint32_t nextBank = target::kAddressBank + 1;
  for (size_t index = 0; index < launch.arguments.size(); ++index) {
    const Argument& argument = launch.arguments[index];
    const cubin::Parameter& parameter = kernel.parameters[index];
    if (parameter.size == 0) continue;
    require(uint64_t{parameter.offset} + parameter.size <= kernel.parameterBytes, "parameter {} is misplaced", index);
    std::vector<uint8_t> bytes = bindMembers(argument, index);
    const void* value = bytes.data();
    if (argument.isBuffer) {
      value = &buffers_.emplace_back(&memory.allocate(fmt::format("argument {}", index), std::move(bytes)))->address;
    }
    const uint64_t inBank = uint64_t{nextBank} << 16;
    if (argument.isBuffer && parameter.pointeeSpace == cubin::kConstantPointee) {
      require(nextBank < banks_.size(), "parameter {} needs one constant bank too many", index);
      banks_.at(nextBank++) = buffers_.back();
      value = &inBank;
    }
    std::memcpy(&bank.bytes[layout.parameters + parameter.offset], value, parameter.size);
  }
}

std::vector<uint8_t> Device::bindMembers(const Argument& argument, size_t index) {
  std::vector<uint8_t> bytes = argument.bytes;
  for (const Argument& member : argument.members) {
    const std::string name = fmt::format("argument {}, offset {}", index, member.offset);
    const uint64_t address = buffers_.emplace_back(&memory.allocate(name, member.bytes))->address;
    std::memcpy(&bytes[member.offset], &address, sizeof address);
    if (member.tensor) encodeTensorMap(member.type, *member.tensor, address, &bytes[member.offset]);
  }
  return bytes;
}

const uint8_t* Device::constant(uint32_t bank, uint32_t offset, uint32_t size, uint32_t lane) const {
  const Allocation* allocation = bank < banks_.size() ? banks_[bank] : nullptr;
  if (allocation == nullptr || offset % size != 0 || uint64_t{offset} + size > allocation->bytes.size()) {
    throw Stop{FaultKind::BadAddress,
               fmt::format("{} bytes at c[{:#x}][{:#x}] are misaligned or outside the bank", size, bank, offset), lane};
  }
  if (bank == target::kParameterBank && offset < target.constants.parameters && !driverWords_[offset / 4]) {
    unmodelled(fmt::format("the driver's value at c[0x0][{:#x}]", offset));
  }
  if (bank == target::kParameterBank && offset == target.constants.reservedSharedOffset1)
    firstSharedByte = std::min(firstSharedByte, target.reservedSharedBytes / 2);
  return &allocation->bytes[offset];
}

void Device::fillWithGarbage(void* start, size_t size) {
  auto* bytes = static_cast<uint8_t*>(start);
  for (; size >= sizeof(uint64_t); size -= sizeof(uint64_t), bytes += sizeof(uint64_t)) {
    const uint64_t word = garbage.next();
    std::memcpy(bytes, &word, sizeof word);
  }
  std::fill_n(bytes, size, static_cast<uint8_t>(garbage.next()));
}

void Device::collect(Outcome& outcome) {
  auto buffer = buffers_.begin();
  for (const Argument& argument : launch.arguments) {
    outcome.arguments.push_back({.isBuffer = argument.isBuffer, .type = argument.type, .members = argument.members});
    for (Argument& member : outcome.arguments.back().members) member.bytes = std::move((*buffer++)->bytes);
    outcome.arguments.back().bytes = argument.isBuffer ? std::move((*buffer++)->bytes) : std::vector(argument.bytes);
  }
  for (Variable& variable : variables_) {
    Allocation& allocation = *variable.allocation;
    if (allocation.bytes == variable.initial) continue;
    outcome.regions.push_back({allocation.name, std::move(allocation.bytes), std::move(variable.initial)});
  }
  for (const llvm::StringRef request : requests.keys()) outcome.regions.push_back({request.str(), {1}, {0}, true});
  memory.reportPages(outcome);
  for (const auto& [thread, text] : services.printed) outcome.printed += text;
  surfaces.report(outcome);
}

}  // namespace ptxng::sim
