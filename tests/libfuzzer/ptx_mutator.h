// Edits PTX by statements and tokens, with an eye on the types of its registers, so that much of it still compiles.
#pragma once

#include <random>
#include <string>
#include <string_view>

namespace ptxng::fuzz {

using Random = std::minstd_rand;

/// The result has a line of options, then one statement a line.
std::string mutatePtx(std::string_view text, Random& random);

/// Puts a few statements of `donor` into `text`, with registers of the place where they land.
std::string crossPtx(std::string_view text, std::string_view donor, Random& random);

}  // namespace ptxng::fuzz
