// The 159 phases as data.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace ptxng::ori {
class Function;
}

namespace ptxng::phases {

struct Run;

inline constexpr size_t kPhaseCount = 159;
inline constexpr size_t kDispatchedCount = 157;

enum class Category : uint8_t {
  Validation,
  Optimization,
  Lowering,
  Analysis,
  Gate,
  Cleanup,
  Reporting,
  RegAlloc,
  Scheduling,
  Encoding
};
enum class Gate : uint8_t { Always, AboveO0, AboveO1, AboveO2, AboveO3, OnlyO0 };
enum class Status : uint8_t { Active, Hook, Graphics };

struct Phase {
  std::string_view name;
  Category category;
  Gate gate;
  Status status;
  bool required;  ///< Correct code needs it, so it cannot be switched off.
  void (*run)(ori::Function&);
  std::string_view role;
  void (*serve)(Run&) = nullptr;  ///< In place of `run`, if it needs the options or the report.

  /// Correct code needs it too, but a recipe may name it as if it did nothing: it runs once, and in its place.
  bool pinned = false;

  /// It checks or prints, and so may run at any level.
  bool onlyLooks() const;
  bool printsFinishedCode() const { return name.starts_with("DumpNVuCode"); }
  /// It may change the code, and correct code can do without it.
  bool isOptional() const;
  bool runsAt(uint32_t optLevel) const;
};

std::span<const Phase, kPhaseCount> allPhases();

/// The index of a phase, by its name in any case.
std::optional<size_t> findPhase(std::string_view name);

}  // namespace ptxng::phases
