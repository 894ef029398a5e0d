// gpu-worker: makes the driver's calls for gpu-suite, which replaces it when a kernel faults or hangs.
#include <fmt/core.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/raw_ostream.h>
#include <sys/prctl.h>

#include <csignal>
#include <iostream>
#include <stdexcept>

#include "protocol.h"
#include "sim/gpu.h"

namespace {

using namespace ptxng;

constexpr uint32_t kCapability = 90;
constexpr uint32_t kTimedRepeats = 5;

void serve(llvm::raw_ostream& answers) {
  const sim::Gpu device;
  if (device.capability() != kCapability) {
    throw std::runtime_error(fmt::format("no GPU for sm_{}, so nothing was run: {} is sm_{}", kCapability,
                                         device.name(), device.capability()));
  }
  (answers << (device.isHardware() ? gpu::kHardware : gpu::kStandIn) << device.name() << '\n').flush();
  for (std::string job, path, line; getline(std::cin, job) && getline(std::cin, path) && getline(std::cin, line);) {
    const auto file = llvm::MemoryBuffer::getFile(path);
    if (!file) throw std::system_error(file.getError(), path);
    const std::string cubin = (*file)->getBuffer().str();
    if (job == gpu::kTime) {
      answers << fmt::format("{}{}\n", gpu::kOk, device.time(cubin, sim::parseLaunch(line), kTimedRepeats));
    } else {
      sim::Outcome outcome = device.run(cubin, sim::parseLaunch(line));
      if (outcome.fault) throw std::runtime_error(outcome.fault->message);
      answers << gpu::kOk << '\n';
      for (const sim::Argument* buffer : sim::resultBuffers(outcome.arguments))
        answers.write(reinterpret_cast<const char*>(buffer->bytes.data()), buffer->bytes.size());
    }
    answers.flush();
  }
}

}  // namespace

int main() {
  // A hung kernel must not outlive an interrupted suite.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  llvm::raw_fd_ostream answers(gpu::kWorkerSocket, /*shouldClose=*/false);
  try {
    serve(answers);
    return 0;
  } catch (const std::exception& error) {
    answers << gpu::kError << error.what() << '\n';
    return 1;
  }
}
