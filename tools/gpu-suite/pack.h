// The manifest of a pack, as tools/scripts/gpu_pack.py writes it.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace ptxng::gpu {

struct Build {
  std::string setting;
  std::string path;
};

/// The cubins of one PTX file, and the lines to launch them with.
struct Module {
  std::string group;
  std::string name;
  std::optional<std::string> reference;  ///< The cubin of ptxas, unless that is known to be wrong.
  std::vector<Build> ours;
  std::vector<std::string> launches;
};

struct Pack {
  std::string origin;  ///< The versions of both compilers.
  std::vector<Module> checks;
  std::vector<Module> timings;
};

std::string readPackFile(const std::string& path);

/// Reads `manifest.json` of the current folder. Throws `std::runtime_error` if it, or a cubin that it names, is amiss.
Pack readPack();

}  // namespace ptxng::gpu
