#include "sim/gpu.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/xxhash.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <limits>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "cubin/reader.h"
#include "sim/tensor_map.h"

namespace ptxng::sim {
namespace {

constexpr const char* kDriverLibrary = "libcuda.so.1";
constexpr int kMaxDynamicSharedAttribute = 8;
constexpr int kMajorCapabilityAttribute = 75;
constexpr int kStackLimit = 0;
constexpr size_t kGpuStackBytes = 16 << 10;
constexpr size_t kMostLoadedModules = 8;
constexpr uint32_t kDefaultDynamicSharedLimit = 16 << 10;

/// The driver's `CUlaunchAttribute` and `CUlaunchConfig`.
struct ClusterAttribute {
  uint32_t id = 4;
  alignas(8) Dim3 size;
  std::array<uint8_t, 52> padding{};
};
struct LaunchConfig {
  Dim3 grid;
  Dim3 block;
  uint32_t sharedBytes;
  void* stream;
  const ClusterAttribute* attributes;
  uint32_t attributeCount;
};

/// The driver reads as many parameters as the kernel declares, whatever it was given.
void checkArguments(const cubin::File& file, const Launch& launch) {
  const cubin::Kernel* kernel = file.findKernel(launch.kernel);
  if (kernel == nullptr) throw std::runtime_error("the cubin has no such kernel");
  if (!std::ranges::equal(kernel->parameters, launch.arguments, {}, &cubin::Parameter::size,
                          [](const Argument& each) { return each.isBuffer ? sizeof(uint64_t) : each.bytes.size(); })) {
    throw std::runtime_error("the arguments do not match the kernel's parameters");
  }
}

/// The real library talks to the kernel's driver through these files; under WSL, through the last.
bool holdsGpuDevice() {
  std::error_code ignored;
  for (const auto& descriptor : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    const std::string path = std::filesystem::read_symlink(descriptor, ignored);
    if ((path.starts_with("/dev/nvidia") || path == "/dev/dxg") && descriptor.is_character_file(ignored)) return true;
  }
  return false;
}

}  // namespace

std::vector<Argument*> resultBuffers(std::vector<Argument>& arguments) {
  std::vector<Argument*> buffers;
  for (Argument& argument : arguments) {
    for (Argument& member : argument.members) buffers.push_back(&member);
    if (argument.isBuffer && argument.members.empty()) buffers.push_back(&argument);
  }
  return buffers;
}

template <typename... Args>
int Gpu::tryCall(const char* function, Args... args) const {
  void* address = library_.getAddressOfSymbol(function);
  if (address == nullptr) throw std::runtime_error(fmt::format("{} has no {}", kDriverLibrary, function));
  return reinterpret_cast<int (*)(Args...)>(address)(args...);
}

template <typename... Args>
void Gpu::call(const char* function, Args... args) const {
  const int status = tryCall(function, args...);
  if (status == 0) return;
  const char* name = nullptr;
  tryCall("cuGetErrorName", status, &name);
  throw std::runtime_error(
      fmt::format("{} gave {} ({})", function, name != nullptr ? name : "an unknown error", status));
}

Gpu::Gpu() {
  std::string error;
  library_ = llvm::sys::DynamicLibrary::getPermanentLibrary(kDriverLibrary, &error);
  try {
    if (!library_.isValid()) throw std::runtime_error(error);
    call("cuInit", 0U);
    call("cuDeviceGet", &device_, 0);
    std::array<char, 256> name{};
    call("cuDeviceGetName", name.data(), static_cast<int>(name.size() - 1), device_);
    isHardware_ = holdsGpuDevice();
    name_ = fmt::format("{}{}", name.data(), isHardware_ ? "" : " (NOT HARDWARE: the library opened no GPU)");
  } catch (const std::runtime_error& failure) {
    throw std::runtime_error(fmt::format("no GPU, so nothing was run: {}", failure.what()));
  }
}

uint32_t Gpu::capability() const {
  int major = 0;
  int minor = 0;
  call("cuDeviceGetAttribute", &major, kMajorCapabilityAttribute, device_);
  call("cuDeviceGetAttribute", &minor, kMajorCapabilityAttribute + 1, device_);
  return static_cast<uint32_t>(10 * major + minor);
}

/// A launch's arguments on the device.
class Gpu::Transfer {
 public:
  explicit Transfer(const Gpu& gpu) : gpu_(gpu) {}
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;

  /// Returns what the driver wants: the address of each parameter's bytes.
  void** upload(const std::vector<Argument>& arguments) {
    for (const Argument& argument : arguments) {
      std::vector<uint8_t>& bytes = parameters_.emplace_back();
      if (!argument.isBuffer || !argument.members.empty()) bytes = argument.bytes;
      for (const Argument& member : argument.members) {
        const uint64_t address = results_.emplace_back(copyOf(member.bytes));
        std::memcpy(&bytes[member.offset], &address, sizeof address);
        if (member.tensor) encodeMap(member.type, *member.tensor, address, &bytes[member.offset]);
      }
      if (argument.isBuffer) {
        const uint64_t address =
            argument.members.empty() ? results_.emplace_back(copyOf(argument.bytes)) : copyOf(bytes);
        bytes.resize(sizeof address);
        std::memcpy(bytes.data(), &address, sizeof address);
      }
      values_.push_back(bytes.data());
    }
    return values_.data();
  }

  void download(std::vector<Argument>& arguments) const {
    for (const auto& [address, buffer] : llvm::zip_equal(results_, resultBuffers(arguments))) {
      if (address != 0)
        gpu_.call("cuMemcpyDtoH_v2", static_cast<void*>(buffer->bytes.data()), address, buffer->bytes.size());
    }
  }

  /// After a failure the memory goes with the context instead.
  void release() const {
    for (const uint64_t address : allocations_) gpu_.call("cuMemFree_v2", address);
  }

 private:
  uint64_t copyOf(const std::vector<uint8_t>& bytes) {
    if (bytes.empty()) return 0;
    uint64_t& address = allocations_.emplace_back();
    gpu_.call("cuMemAlloc_v2", &address, bytes.size());
    gpu_.call("cuMemcpyHtoD_v2", address, static_cast<const void*>(bytes.data()), bytes.size());
    return address;
  }

  void encodeMap(ElementType type, const TensorShape& shape, uint64_t address, uint8_t* map) const {
    alignas(target::tensor_map::kBytes) std::array<uint8_t, target::tensor_map::kBytes> encoded{};
    const std::vector<uint64_t> size(shape.size.begin(), shape.size.end());
    const std::vector<uint32_t> steps(size.size(), 1);
    std::vector<uint64_t> strides(size.size());
    std::inclusive_scan(size.begin(), size.end(), strides.begin(), std::multiplies(), uint64_t{byteSize(type)});
    gpu_.call("cuTensorMapEncodeTiled", encoded.data(), tensorElementCode(type), static_cast<uint32_t>(size.size()),
              address, size.data(), strides.data(), shape.box.data(), steps.data(), 0U, shape.swizzle, 0U, 0U);
    std::ranges::copy(encoded, map);
  }

  const Gpu& gpu_;
  std::vector<uint64_t> allocations_;
  std::vector<uint64_t> results_;  ///< In the order of `resultBuffers`.
  std::vector<std::vector<uint8_t>> parameters_;
  std::vector<void*> values_;
};

void Gpu::openContext() const {
  if (context_ != nullptr) return;
  call("cuCtxCreate_v2", &context_, 0U, device_);
  // As much as the emulator gives to recursion. A device that cannot afford it keeps its default.
  tryCall("cuCtxSetLimit", kStackLimit, kGpuStackBytes);
}

void Gpu::closeContext() const {
  tryCall("cuCtxDestroy_v2", std::exchange(context_, nullptr));
  modules_.clear();
}

/// Returns the kernel. `blame` says what a failure of the call in progress would mean.
void* Gpu::load(const std::string& cubin, const Launch& launch, FaultKind& blame) const {
  const cubin::File file(cubin);
  checkArguments(file, launch);
  blame = FaultKind::Driver;
  const bool hasVariables = file.findSection(".nv.global") != nullptr || file.findSection(".nv.global.init") != nullptr;
  if (hasVariables || modules_.size() > kMostLoadedModules) {
    for (const auto& loaded : modules_) call("cuModuleUnload", loaded.second);
    modules_.clear();
  }
  const auto [entry, isNew] = modules_.try_emplace(llvm::xxh3_64bits(cubin) >> 1);
  if (isNew) call("cuModuleLoadData", &entry->second, static_cast<const void*>(cubin.data()));
  void* function = nullptr;
  call("cuModuleGetFunction", &function, entry->second, launch.kernel.c_str());

  blame = FaultKind::BadLaunch;
  if (launch.dynamicSharedBytes > kDefaultDynamicSharedLimit) {
    call("cuFuncSetAttribute", function, kMaxDynamicSharedAttribute, static_cast<int>(launch.dynamicSharedBytes));
  }
  return function;
}

void Gpu::start(void* function, const Launch& launch, void** values) const {
  if (!launch.cluster) {
    return call("cuLaunchKernel", function, launch.grid.x, launch.grid.y, launch.grid.z, launch.block.x, launch.block.y,
                launch.block.z, launch.dynamicSharedBytes, static_cast<void*>(nullptr), values,
                static_cast<void**>(nullptr));
  }
  const ClusterAttribute attribute = {.size = *launch.cluster};
  const LaunchConfig config = {launch.grid, launch.block, launch.dynamicSharedBytes, nullptr, &attribute, 1};
  call("cuLaunchKernelEx", &config, function, values, static_cast<void**>(nullptr));
}

Outcome Gpu::run(const std::string& cubin, const Launch& launch) const {
  openContext();
  Outcome outcome = {.arguments = launch.arguments};
  FaultKind blame = FaultKind::BadLaunch;
  try {
    void* function = load(cubin, launch, blame);
    Transfer transfer(*this);
    void** values = transfer.upload(launch.arguments);
    blame = FaultKind::Driver;
    start(function, launch, values);
    call("cuCtxSynchronize");
    transfer.download(outcome.arguments);
    transfer.release();
  } catch (const std::runtime_error& failure) {
    outcome.fault = {blame, fmt::format("{}: {}: {}", launch.kernel, spelling(blame), failure.what())};
    closeContext();
  }
  return outcome;
}

float Gpu::time(const std::string& cubin, const Launch& launch, uint32_t repeats) const {
  openContext();
  try {
    FaultKind blame{};
    void* function = load(cubin, launch, blame);
    std::array<void*, 2> events{};
    for (void*& event : events) call("cuEventCreate", &event, 0U);
    float least = std::numeric_limits<float>::max();
    for (uint32_t repeat = 0; repeat < repeats; ++repeat) {
      Transfer transfer(*this);
      void** values = transfer.upload(launch.arguments);
      call("cuCtxSynchronize");
      call("cuEventRecord", events[0], static_cast<void*>(nullptr));
      start(function, launch, values);
      call("cuEventRecord", events[1], static_cast<void*>(nullptr));
      call("cuCtxSynchronize");
      float milliseconds = 0;
      call("cuEventElapsedTime", &milliseconds, events[0], events[1]);
      least = std::min(least, 1000 * milliseconds);
      transfer.release();
    }
    for (void* event : events) call("cuEventDestroy_v2", event);
    return least;
  } catch (const std::runtime_error&) {
    closeContext();
    throw;
  }
}

}  // namespace ptxng::sim
