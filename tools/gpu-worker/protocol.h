// What gpu-suite and its worker say to each other, over a socket.
//
// The worker first reports `hardware NAME`, `stand-in NAME` or `error TEXT`. A request is the three lines `run` or
// `time`, a cubin's path and a launch line. The answer is `error TEXT`, or `ok` and the bytes of the result buffers, or
// `ok MICROSECONDS`. The worker ends after an error, since a fault can spoil its process.
#pragma once

#include <string_view>

namespace ptxng::gpu {

/// Kernels may print on standard output.
inline constexpr int kWorkerSocket = 3;

inline constexpr std::string_view kHardware = "hardware ";
inline constexpr std::string_view kStandIn = "stand-in ";
inline constexpr std::string_view kError = "error ";
inline constexpr std::string_view kOk = "ok ";
inline constexpr std::string_view kRun = "run";
inline constexpr std::string_view kTime = "time";

}  // namespace ptxng::gpu
