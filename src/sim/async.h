// Work that finishes after its instruction, and the mbarriers that tell of it.
#pragma once

#include <functional>
#include <vector>

#include "sim/op.h"

namespace ptxng::sim {

using Deferred = std::function<void()>;

/// One warp's asynchronous work of one kind. It is done as late as the waits allow.
class WorkGroups {
 public:
  void add(Deferred work) { work_.push_back(std::move(work)); }
  /// Closes a group, which holds `scoreboard` until it is done.
  void commit(uint32_t scoreboard) { groups_.push_back({scoreboard, added()}); }
  /// Does the groups that hold a scoreboard in `mask`, but for the latest `allowed` of them.
  void wait(uint32_t mask, uint32_t allowed = 0);
  /// How much has been added so far.
  uint64_t added() const { return done_ + work_.size(); }
  void finishUpTo(uint64_t count);
  bool hasGroups() const { return !groups_.empty(); }

 private:
  struct Group {
    uint32_t scoreboard;
    uint64_t end;
  };

  std::vector<Deferred> work_;
  std::vector<Group> groups_;
  uint64_t done_ = 0;
};

struct MbarrierUpdate {
  uint32_t arrivals = 0;
  int32_t transactions = 0;  ///< Positive when they are expected, negative when they complete.
  bool drops = false;        ///< Later phases expect `arrivals` fewer.
};

/// Applies `update` to the eight bytes at `object` and returns what they held. Throws `Stop` if too many arrive.
uint64_t updateMbarrier(uint8_t* object, const MbarrierUpdate& update);

/// Work that ends by updating an mbarrier. It is done only once a thread has found that mbarrier's phase unfinished.
class Signals {
 public:
  void defer(const uint8_t* object, Deferred work) { pending_.emplace_back(object, std::move(work)); }
  /// All of it, if `object` is null.
  void deliver(const uint8_t* object = nullptr);

 private:
  std::vector<std::pair<const uint8_t*, Deferred>> pending_;
};

}  // namespace ptxng::sim
