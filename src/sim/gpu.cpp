#include "sim/gpu.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <stdexcept>

#include "cubin/reader.h"

namespace ptxng::sim {
namespace {

constexpr const char* kDriverLibrary = "libcuda.so.1";
constexpr int kMaxDynamicSharedAttribute = 8;
constexpr uint32_t kDefaultDynamicSharedLimit = 16 << 10;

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
  std::vector<uint64_t> pointers(launch.arguments.size());
  std::vector<void*> values;
  for (size_t index = 0; index < pointers.size(); ++index) {
    std::vector<uint8_t>& bytes = outcome.arguments[index].bytes;
    values.push_back(launch.arguments[index].isBuffer ? static_cast<void*>(&pointers[index]) : bytes.data());
    if (!launch.arguments[index].isBuffer || bytes.empty()) continue;
    call("cuMemAlloc_v2", &pointers[index], bytes.size());
    call("cuMemcpyHtoD_v2", pointers[index], static_cast<const void*>(bytes.data()), bytes.size());
  }

  blame = FaultKind::Driver;
  call("cuLaunchKernel", function, launch.grid.x, launch.grid.y, launch.grid.z, launch.block.x, launch.block.y,
       launch.block.z, launch.dynamicSharedBytes, static_cast<void*>(nullptr), values.data(),
       static_cast<void**>(nullptr));
  call("cuCtxSynchronize");
  for (size_t index = 0; index < pointers.size(); ++index) {
    std::vector<uint8_t>& bytes = outcome.arguments[index].bytes;
    if (pointers[index] != 0) call("cuMemcpyDtoH_v2", static_cast<void*>(bytes.data()), pointers[index], bytes.size());
  }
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
