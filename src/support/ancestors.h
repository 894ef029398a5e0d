// A forest in which a climb takes logarithmic time, by the skew-binary jumps of Myers.
#pragma once

#include "support/id.h"

namespace ptxng {

template <typename Key>
class Ancestors {
 public:
  explicit Ancestors(size_t size) : nodes_(size) {}

  /// Parents come first. A node that is never attached is a root.
  void attach(Key node, Key parent) {
    const Key once = nodes_[parent].jump;
    const Key twice = once.valid() ? nodes_[once].jump : Key();
    const bool doubles = twice.valid() && depth(parent) - depth(once) == depth(once) - depth(twice);
    nodes_[node] = {parent, doubles ? twice : parent, depth(parent) + 1};
  }

  Key parent(Key node) const { return nodes_[node].parent; }
  uint32_t depth(Key node) const { return nodes_[node].depth; }

  /// Climbs from `node` for as long as `holds`, which must stay false above an ancestor for which it is.
  template <typename Holds>
  Key climbWhile(Key node, Holds holds) const {
    while (parent(node).valid() && holds(parent(node))) {
      node = holds(nodes_[node].jump) ? nodes_[node].jump : parent(node);
    }
    return node;
  }

 private:
  struct Node {
    Key parent;
    Key jump;
    uint32_t depth = 0;
  };

  IdMap<Key, Node> nodes_;
};

}  // namespace ptxng
