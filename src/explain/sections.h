// The sections of an explanation.
#pragma once

#include <optional>

#include "explain/explain.h"

namespace ptxng::explain {

Section explainPressure(const Record& record, Sources& sources);
Section explainSpills(const Record& record, std::string_view limitSource, Sources& sources);
std::optional<Section> explainProducts(const Record& record, Sources& sources);

/// `1 block`, `2 blocks`.
std::string counted(uint64_t count, std::string_view noun);

}  // namespace ptxng::explain
