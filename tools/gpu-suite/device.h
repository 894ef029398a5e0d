// What the suite runs launches on.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>

#include "sim/emulator.h"

namespace ptxng::gpu {

using Clock = std::chrono::steady_clock;

/// Thrown when the suite's time is over, which says nothing about the launch in progress.
struct OutOfTime {};

struct Timing {
  double microseconds = 0;
  std::optional<sim::Fault> fault;
};

/// The GPU, behind a worker process that is replaced after each fault, crash or hang. One thread uses it, from its
/// first launch to its end, since the worker dies with the thread that started it.
class Device {
 public:
  /// A launch that takes longer than `patience` has hung: its fault is `StepBudget`.
  Device(std::string worker, Clock::duration patience, Clock::time_point deadline);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device() { stop(); }

  /// Starts the worker unless it runs. Throws `std::runtime_error` if that finds no GPU.
  void start();
  const std::string& name() const { return name_; }
  /// False once any worker was not on hardware.
  bool isHardware() const { return !name_.empty() && !sawStandIn_; }

  /// `launch` is what `line` says.
  sim::Outcome run(const std::string& cubin, const std::string& line, const sim::Launch& launch);
  Timing time(const std::string& cubin, const std::string& line);

 private:
  void stop();
  /// Returns what follows `ok`. This and the readers throw `sim::Fault`.
  std::string request(std::string_view job, const std::string& cubin, const std::string& line);
  std::string readLine();
  void read(void* bytes, size_t size);

  std::string worker_;
  Clock::duration patience_;
  Clock::time_point deadline_;
  Clock::time_point answerDue_;
  pid_t process_ = 0;
  int socket_ = -1;
  std::string name_;
  bool sawStandIn_ = false;
};

}  // namespace ptxng::gpu
