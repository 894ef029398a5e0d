// Stands in for the CUDA driver, so that tests can follow our calls without a GPU. It runs no code: a launch of any
// `kernel(buffer, count)` adds its geometry to `count` words. If the cubin holds the text `standIn_KERNEL_`, what
// follows that makes the launch go otherwise: `wrong`, `fault`, `hang`, `crash` or `slow`.
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace {

constexpr int kInvalidValue = 1;
constexpr int kNoDevice = 100;
constexpr int kIllegalAddress = 700;

struct Context {
  std::vector<uint8_t> memory;
  size_t allocations = 0;
  std::deque<std::string> texts;  ///< A module is its bytes, and a function the mishap that it is to have.
  std::deque<float> events;
  float clock = 0;
};

std::unique_ptr<Context> context;
/// As on a GPU, a fault lasts until the process ends.
bool faulted = false;

/// Our section headers and those of ptxas come behind all that matters here.
size_t sizeOfElf(const char* image) {
  uint64_t sectionHeaders = 0;
  std::memcpy(&sectionHeaders, image + 0x28, sizeof sectionHeaders);
  return sectionHeaders;
}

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
  const char* other = std::getenv("STAND_IN_NAME");
  std::string_view(other != nullptr ? other : "a stand-in").copy(name, size);
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int) {
  *value = attribute != 75 ? 0 : std::getenv("STAND_IN_AMPERE") != nullptr ? 8 : 9;
  return 0;
}

int cuCtxSetLimit(int, size_t) { return 0; }

int cuCtxCreate_v2(void** created, unsigned, int) {
  if (context) return kInvalidValue;
  *created = (context = std::make_unique<Context>()).get();
  return 0;
}

int cuCtxDestroy_v2(void*) {
  context.reset();
  return 0;
}

int cuModuleLoadData(std::string** module, const char* image) {
  if (std::memcmp(image, "\177ELF", 4) != 0) return kInvalidValue;
  *module = &context->texts.emplace_back(image, sizeOfElf(image));
  return 0;
}

int cuModuleUnload(std::string* module) {
  module->clear();
  return 0;
}

int cuModuleGetFunction(std::string** function, const std::string* module, const char* name) {
  if (module->empty()) return kInvalidValue;
  const std::string mark = std::string("standIn_") + name + "_";
  const size_t at = module->find(mark);
  *function = &context->texts.emplace_back(at == std::string::npos ? "" : &module->at(at + mark.size()));
  return 0;
}

int cuEventCreate(float** event, unsigned) {
  *event = &context->events.emplace_back();
  return 0;
}

int cuEventRecord(float* event, void*) {
  *event = context->clock;
  return 0;
}

int cuEventElapsedTime(float* milliseconds, const float* start, const float* end) {
  *milliseconds = *end - *start;
  return 0;
}

int cuEventDestroy_v2(float*) { return 0; }

int cuMemFree_v2(uint64_t) {
  if (--context->allocations == 0) context->memory.clear();
  return 0;
}

int cuMemAlloc_v2(uint64_t* pointer, size_t size) {
  ++context->allocations;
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

int cuLaunchKernel(const std::string* mishap, unsigned gridX, unsigned gridY, unsigned gridZ, unsigned blockX,
                   unsigned blockY, unsigned blockZ, unsigned shared, void*, void** arguments, void**) {
  const std::array geometry = {gridX, gridY, gridZ, blockX, blockY, blockZ, shared};
  const uint64_t buffer = *static_cast<uint64_t*>(arguments[0]);
  const size_t count = *static_cast<uint32_t*>(arguments[1]);
  if (*mishap == "hang") pause();
  if (*mishap == "crash") _exit(1);
  faulted = faulted || *mishap == "fault" || buffer + 4 * count > context->memory.size();
  for (size_t i = 0; i < count && !faulted; ++i) context->memory[buffer + 4 * i] += geometry.at(i % geometry.size());
  if (*mishap == "wrong") ++context->memory[buffer];
  context->clock += *mishap == "slow" ? 2 : 1;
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
int cuLaunchKernelEx(const unsigned* config, const std::string* function, void** arguments, void**) {
  const unsigned* attribute = nullptr;
  std::memcpy(static_cast<void*>(&attribute), &config[10], sizeof attribute);
  if (config[12] != 1 || attribute[0] != 4) return kInvalidValue;
  return cuLaunchKernel(function, config[0], config[1], config[2], attribute[2], attribute[3], attribute[4], config[6],
                        nullptr, arguments, nullptr);
}

int cuCtxSynchronize() { return faulted ? kIllegalAddress : 0; }
}
// NOLINTEND(readability-identifier-naming)
