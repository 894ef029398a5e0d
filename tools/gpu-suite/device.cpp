#include "device.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <llvm/ADT/StringRef.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <stdexcept>
#include <system_error>
#include <utility>

#include "gpu-worker/protocol.h"
#include "sim/gpu.h"

namespace ptxng::gpu {
namespace {

/// A driver that nothing keeps loaded takes seconds to start, and the first launch makes the context.
constexpr std::chrono::seconds kStartPatience{60};
constexpr int kFirstLaunchFactor = 3;

}  // namespace

Device::Device(std::string worker, Clock::duration patience, Clock::time_point deadline)
    : worker_(std::move(worker)), patience_(patience), deadline_(deadline) {}

void Device::start() {
  if (socket_ >= 0) return;
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw std::system_error(errno, std::generic_category(), "socketpair");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, STDIN_FILENO, kWorkerSocket);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  const std::array<char*, 2> words = {worker_.data(), nullptr};
  const int error = posix_spawn(&process_, worker_.c_str(), &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (error != 0) {
    close(ends[0]);
    throw std::system_error(error, std::generic_category(), worker_);
  }
  socket_ = ends[0];
  answerDue_ = Clock::now() + kStartPatience;
  try {
    const std::string greeting = readLine();
    llvm::StringRef text = greeting;
    if (text.consume_front(kError)) throw std::runtime_error(text.str());
    sawStandIn_ |= !text.consume_front(kHardware);
    text.consume_front(kStandIn);
    name_ = text.str();
  } catch (const sim::Fault& fault) {
    throw std::runtime_error(fmt::format("{} did not start: {}", worker_, fault.message));
  }
}

/// Nobody waits for the process: the driver may take long to let go of a hung kernel.
void Device::stop() {
  if (socket_ < 0) return;
  kill(process_, SIGKILL);
  close(std::exchange(socket_, -1));
}

void Device::read(void* bytes, size_t size) {
  for (size_t done = 0; done < size;) {
    const auto wait = std::chrono::ceil<std::chrono::milliseconds>(std::min(answerDue_, deadline_) - Clock::now());
    pollfd ready = {.fd = socket_, .events = POLLIN};
    if (poll(&ready, 1, static_cast<int>(std::max<int64_t>(wait.count(), 0))) == 0) {
      if (deadline_ < answerDue_) throw OutOfTime{};
      throw sim::Fault{sim::FaultKind::StepBudget, "no answer in time"};
    }
    const ssize_t count = recv(socket_, static_cast<char*>(bytes) + done, size - done, MSG_DONTWAIT);
    if (count < 0 && (errno == EINTR || errno == EAGAIN)) continue;
    if (count <= 0) throw sim::Fault{sim::FaultKind::Driver, "the worker's process died"};
    done += static_cast<size_t>(count);
  }
}

std::string Device::readLine() {
  std::string line;
  for (char next = 0; read(&next, 1), next != '\n';) line += next;
  return line;
}

std::string Device::request(std::string_view job, const std::string& cubin, const std::string& line) {
  if (Clock::now() >= deadline_) throw OutOfTime{};
  const bool isFirst = socket_ < 0;
  start();
  answerDue_ = Clock::now() + patience_ * (isFirst ? kFirstLaunchFactor : 1);
  const std::string text = fmt::format("{}\n{}\n{}\n", job, cubin, line);
  // If the worker is gone, reading says so.
  send(socket_, text.data(), text.size(), MSG_NOSIGNAL);
  const std::string answer = readLine();
  if (!answer.starts_with(kOk))
    throw sim::Fault{sim::FaultKind::Driver, answer.substr(std::min(kError.size(), answer.size()))};
  return answer.substr(kOk.size());
}

sim::Outcome Device::run(const std::string& cubin, const std::string& line, const sim::Launch& launch) {
  sim::Outcome outcome = {.arguments = launch.arguments};
  try {
    request(kRun, cubin, line);
    for (sim::Argument* buffer : sim::resultBuffers(outcome.arguments))
      read(buffer->bytes.data(), buffer->bytes.size());
  } catch (const sim::Fault& fault) {
    outcome.fault = fault;
    stop();
  }
  return outcome;
}

Timing Device::time(const std::string& cubin, const std::string& line) {
  try {
    return {std::stod(request(kTime, cubin, line))};
  } catch (const sim::Fault& fault) {
    stop();
    return {.fault = fault};
  }
}

}  // namespace ptxng::gpu
