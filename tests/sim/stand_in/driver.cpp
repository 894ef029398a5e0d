// Stands in for the CUDA driver, so that tests can follow cubin-run's calls without a GPU. It runs no code: whatever
// the cubin, a launch of `kernel(buffer, count)` adds its geometry to `count` words.
#include <array>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string_view>
#include <vector>

namespace {

constexpr int kInvalidValue = 1;
constexpr int kNoDevice = 100;
constexpr int kIllegalAddress = 700;

struct Context {
  std::vector<uint8_t> memory;
  bool faulted = false;
};

std::unique_ptr<Context> context;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are the driver's.
extern "C" {

int cuInit(unsigned) { return std::getenv("STAND_IN_NO_DEVICE") != nullptr ? kNoDevice : 0; }

int cuGetErrorName(int status, const char** name) {
  *name = status == kNoDevice         ? "CUDA_ERROR_NO_DEVICE"
          : status == kIllegalAddress ? "CUDA_ERROR_ILLEGAL_ADDRESS"
                                      : nullptr;
  return 0;
}

int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return 0;
}

int cuDeviceGetName(char* name, int size, int) {
  std::string_view("a stand-in, not a GPU").copy(name, size);
  return 0;
}

int cuCtxCreate_v2(void** created, unsigned, int) {
  if (context) return kInvalidValue;
  *created = (context = std::make_unique<Context>()).get();
  return 0;
}

int cuCtxDestroy_v2(void*) {
  context.reset();
  return 0;
}

int cuModuleLoadData(void**, const void* image) { return std::memcmp(image, "\177ELF", 4) == 0 ? 0 : kInvalidValue; }

int cuModuleGetFunction(void**, void*, const char*) { return 0; }

int cuMemAlloc_v2(uint64_t* pointer, size_t size) {
  *pointer = context->memory.size() + 256;
  context->memory.resize(*pointer + size);
  return 0;
}

int cuMemcpyHtoD_v2(uint64_t to, const void* from, size_t size) {
  std::memcpy(&context->memory[to], from, size);
  return 0;
}

int cuMemcpyDtoH_v2(void* to, uint64_t from, size_t size) {
  std::memcpy(to, &context->memory[from], size);
  return 0;
}

int cuLaunchKernel(void*, unsigned gridX, unsigned gridY, unsigned gridZ, unsigned blockX, unsigned blockY,
                   unsigned blockZ, unsigned shared, void*, void** arguments, void**) {
  const std::array geometry = {gridX, gridY, gridZ, blockX, blockY, blockZ, shared};
  const uint64_t buffer = *static_cast<uint64_t*>(arguments[0]);
  const size_t count = *static_cast<uint32_t*>(arguments[1]);
  context->faulted = buffer + 4 * count > context->memory.size();
  for (size_t i = 0; i < count && !context->faulted; ++i)
    context->memory[buffer + 4 * i] += geometry.at(i % geometry.size());
  return 0;
}

/// The map is the tensor's address, and then its last stride in words.
int cuTensorMapEncodeTiled(uint64_t* map, unsigned, unsigned rank, uint64_t address, const uint64_t*,
                           const uint64_t* strides, const unsigned*, const unsigned*, unsigned, unsigned, unsigned,
                           unsigned) {
  map[0] = address;
  map[1] = strides[rank - 2] / 4;
  return 0;
}

/// The cluster's size takes the place of the block's.
int cuLaunchKernelEx(const unsigned* config, void* function, void** arguments, void**) {
  const unsigned* attribute = nullptr;
  std::memcpy(static_cast<void*>(&attribute), &config[10], sizeof attribute);
  if (config[12] != 1 || attribute[0] != 4) return kInvalidValue;
  return cuLaunchKernel(function, config[0], config[1], config[2], attribute[2], attribute[3], attribute[4], config[6],
                        nullptr, arguments, nullptr);
}

int cuCtxSynchronize() { return context->faulted ? kIllegalAddress : 0; }
}
// NOLINTEND(readability-identifier-naming)
