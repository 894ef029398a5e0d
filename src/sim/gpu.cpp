#include "sim/gpu.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <stdexcept>

#include "cubin/reader.h"
#include "sim/tensor_map.h"

namespace ptxng::sim {
namespace {

constexpr const char* kDriverLibrary = "libcuda.so.1";
constexpr int kMaxDynamicSharedAttribute = 8;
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
void checkArguments(const std::string& cubin, const Launch& launch) {
  const cubin::File file(cubin);
  const cubin::Kernel* kernel = file.findKernel(launch.kernel);
  if (kernel == nullptr) throw std::runtime_error("the cubin has no such kernel");
  if (!std::ranges::equal(kernel->parameters, launch.arguments, {}, &cubin::Parameter::size,
                          [](const Argument& each) { return each.isBuffer ? sizeof(uint64_t) : each.bytes.size(); })) {
    throw std::runtime_error("the arguments do not match the kernel's parameters");
  }
}

}  // namespace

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
    name_ = name.data();
  } catch (const std::runtime_error& failure) {
    throw std::runtime_error(fmt::format("no GPU, so nothing was run: {}", failure.what()));
  }
}

/// `blame` says what a failure of the call in progress would mean.
void Gpu::launchIn(const std::string& cubin, const Launch& launch, Outcome& outcome, FaultKind& blame) const {
  checkArguments(cubin, launch);
  void* module = nullptr;
  void* function = nullptr;
  blame = FaultKind::Driver;
  call("cuModuleLoadData", &module, static_cast<const void*>(cubin.data()));
  call("cuModuleGetFunction", &function, module, launch.kernel.c_str());

  blame = FaultKind::BadLaunch;
  if (launch.dynamicSharedBytes > kDefaultDynamicSharedLimit) {
    call("cuFuncSetAttribute", function, kMaxDynamicSharedAttribute, static_cast<int>(launch.dynamicSharedBytes));
  }
  std::vector<std::pair<uint64_t, Argument*>> buffers;
  std::vector<std::vector<uint8_t>> parameters;
  std::vector<void*> values;
  for (Argument& argument : outcome.arguments) {
    std::vector<uint8_t>& bytes = parameters.emplace_back(argument.bytes);
    for (Argument& member : argument.members) {
      const uint64_t address = buffers.emplace_back(upload(member.bytes), &member).first;
      std::memcpy(&bytes[member.offset], &address, sizeof address);
      if (member.tensor) encodeMap(member.type, *member.tensor, address, &bytes[member.offset]);
    }
    if (argument.isBuffer) {
      const uint64_t address = upload(bytes);
      // Addresses differ from run to run, so a buffer that holds some is not compared.
      if (argument.members.empty()) buffers.emplace_back(address, &argument);
      bytes.resize(sizeof address);
      std::memcpy(bytes.data(), &address, sizeof address);
    }
    values.push_back(bytes.data());
  }
  blame = FaultKind::Driver;
  start(function, launch, values.data());
  call("cuCtxSynchronize");
  for (const auto& [address, buffer] : buffers) {
    if (address != 0) call("cuMemcpyDtoH_v2", static_cast<void*>(buffer->bytes.data()), address, buffer->bytes.size());
  }
}

uint64_t Gpu::upload(const std::vector<uint8_t>& bytes) const {
  uint64_t address = 0;
  if (bytes.empty()) return address;
  call("cuMemAlloc_v2", &address, bytes.size());
  call("cuMemcpyHtoD_v2", address, static_cast<const void*>(bytes.data()), bytes.size());
  return address;
}

void Gpu::encodeMap(ElementType type, const TensorShape& shape, uint64_t address, uint8_t* map) const {
  alignas(target::tensor_map::kBytes) std::array<uint8_t, target::tensor_map::kBytes> encoded{};
  const std::vector<uint64_t> size(shape.size.begin(), shape.size.end());
  const std::vector<uint32_t> steps(size.size(), 1);
  std::vector<uint64_t> strides(size.size());
  std::inclusive_scan(size.begin(), size.end(), strides.begin(), std::multiplies(), uint64_t{byteSize(type)});
  call("cuTensorMapEncodeTiled", encoded.data(), tensorElementCode(type), static_cast<uint32_t>(size.size()), address,
       size.data(), strides.data(), shape.box.data(), steps.data(), 0U, shape.swizzle, 0U, 0U);
  std::ranges::copy(encoded, map);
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
  void* context = nullptr;
  call("cuCtxCreate_v2", &context, 0U, device_);
  Outcome outcome = {.arguments = launch.arguments};
  FaultKind blame = FaultKind::BadLaunch;
  try {
    launchIn(cubin, launch, outcome, blame);
  } catch (const std::runtime_error& failure) {
    outcome.fault = {blame, fmt::format("{}: {}: {}", launch.kernel, spelling(blame), failure.what())};
  }
  tryCall("cuCtxDestroy_v2", context);
  return outcome;
}

}  // namespace ptxng::sim
