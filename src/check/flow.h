// Runs an analysis forward over every path of a program, until its states stop growing.
#pragma once

#include <llvm/ADT/DenseMap.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <queue>
#include <utility>
#include <vector>

#include "check/program.h"

namespace ptxng::check {

/// A callee is walked once for each state that it is called in, and returns only to the callers that had this state
/// (Sharir and Pnueli's functional approach). So what is pending at one call does not leak out of another.
///
/// An `Analysis` has a comparable `State`, and:
/// - `State entry(bool kernel)`;
/// - `void run(State&, uint32_t step)`, which also does the reporting;
/// - `void leave(State&, uint32_t step, bool taken)` for each way out of a transfer;
/// - `bool merge(State& into, const State& from)`, true if `into` grew.
template <typename Analysis>
class Flow {
 public:
  Flow(const Program& program, Analysis& analysis, Report& report)
      : program_(program), analysis_(analysis), report_(report) {}

  void solve() {
    if (program_.size() == 0) return;
    enter(0, analysis_.entry(program_.code().isKernel));
    drain();
    for (const uint32_t start : program_.functions()) {
      if (contextsAt_.contains(start)) continue;
      enter(start, analysis_.entry(false));
      drain();
    }
  }

 private:
  using State = typename Analysis::State;
  /// A step and a context.
  using Place = std::pair<uint32_t, uint32_t>;
  /// Further calls of a function share its last context.
  static constexpr size_t kMaxContexts = 32;

  struct Context {
    State entry;
    std::optional<State> exit;
    std::vector<Place> returns;
  };
  struct Node {
    State state;
    bool queued = false;
  };

  uint32_t enter(uint32_t start, const State& state) {
    std::vector<uint32_t>& known = contextsAt_[start];
    for (const uint32_t context : known) {
      if (contexts_[context].entry == state) return context;
    }
    if (known.size() < kMaxContexts) {
      known.push_back(static_cast<uint32_t>(contexts_.size()));
      contexts_.push_back({state, std::nullopt, {}});
    }
    reach({start, known.back()}, state);
    return known.back();
  }

  void reach(Place place, const State& state) {
    if (place.first == program_.size()) {
      report_.add(Fault::ControlFlow, place.first - 1, "execution runs off the end of the code");
      return;
    }
    const auto [found, added] = nodes_.try_emplace(place);
    Node& node = found->second;
    if (added) node.state = state;
    if ((added || analysis_.merge(node.state, state)) && !std::exchange(node.queued, true)) work_.push(place);
  }

  void drain() {
    while (!work_.empty()) {
      auto [index, context] = work_.top();
      work_.pop();
      Node& node = nodes_[{index, context}];
      node.queued = false;
      State state = node.state;
      for (; program_[index].decoded; ++index) {
        analysis_.run(state, index);
        if (index + 1 < program_.size() && !program_[index + 1].startsBlock) continue;
        finishBlock(index, context, state);
        break;
      }
    }
  }

  void finishBlock(uint32_t index, uint32_t context, State& state) {
    const Step& step = program_[index];
    const Place next = {index + 1, context};
    if (step.transfer != Transfer::None) {
      State taken = state;
      analysis_.leave(taken, index, true);
      analysis_.leave(state, index, false);
      if (step.transfer == Transfer::CallOutside) reach(next, taken);
      if (step.transfer == Transfer::Return) leaveFunction(contexts_[context], taken);
      for (const uint32_t destination : program_.targets(step)) {
        if (step.transfer == Transfer::Call) {
          call(destination, next, taken);
        } else {
          reach({destination, context}, taken);
        }
      }
    }
    if (step.fallsThrough) reach(next, state);
  }

  void call(uint32_t start, Place next, const State& state) {
    const uint32_t context = enter(start, state);
    Context& callee = contexts_[context];
    if (std::ranges::find(callee.returns, next) == callee.returns.end()) callee.returns.push_back(next);
    if (callee.exit) reach(next, *callee.exit);
  }

  void leaveFunction(Context& callee, const State& state) {
    if (!callee.exit) {
      callee.exit = state;
    } else if (!analysis_.merge(*callee.exit, state)) {
      return;
    }
    for (const Place& place : callee.returns) reach(place, *callee.exit);
  }

  const Program& program_;
  Analysis& analysis_;
  Report& report_;
  std::vector<Context> contexts_;
  llvm::DenseMap<uint32_t, std::vector<uint32_t>> contextsAt_;
  llvm::DenseMap<Place, Node> nodes_;
  std::priority_queue<Place, std::vector<Place>, std::greater<>> work_;
};

}  // namespace ptxng::check
