// The public interface of ptxas-ng: PTX in memory to a cubin in memory.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ptxng {

struct CompileResult {
  bool succeeded = false;
  std::string cubin;  ///< Empty after a failure, and for a `compute_N` architecture.
  std::string log;    ///< What the program would print on stderr.
};

/// Compiles `ptx`. `options` are words of the command line, such as `{"-arch=sm_90", "-O2"}`; those that name an input
/// or an output, or that print something instead of compiling, fail. Any number of threads may call this at once.
CompileResult compile(std::string_view ptx, const std::vector<std::string_view>& options);

}  // namespace ptxng
