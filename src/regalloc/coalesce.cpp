// Merges webs. Two that hold the same content do not interfere (Boissinot et al., Revisiting Out-of-SSA Translation).
#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <iterator>

#include "regalloc/webs.h"

namespace ptxng::regalloc {
namespace {

/// The first segment that ends after `position`.
template <typename Iterator>
Iterator firstReaching(Iterator begin, Iterator end, Position position) {
  return std::partition_point(begin, end, [&](const Segment& segment) { return segment.end <= position; });
}

}  // namespace

void Webs::coalesce(std::vector<Affinity>& affinities) {
  llvm::stable_sort(affinities, [](const Affinity& a, const Affinity& b) { return a.priority > b.priority; });
  for (const Affinity& affinity : affinities) tryMerge(find(affinity.a), find(affinity.b));
  for (size_t index = 0; index < webs_.size(); ++index) webs_[WebId(index)].leader = find(WebId(index));
}

WebId Webs::find(WebId web) {
  while (webs_[web].leader != web) web = webs_[web].leader = webs_[webs_[web].leader].leader;
  return web;
}

void Webs::tryMerge(WebId a, WebId b) {
  if (a == b) return;
  const auto widthAround = [&](WebId web) { return webs_[web].bundle.valid() ? bundles_[webs_[web].bundle].width : 1; };
  if (widthAround(a) < widthAround(b)) std::swap(a, b);
  if (!webs_[b].bundle.valid()) {
    if (!interfere(a, b)) unite(a, b);
    return;
  }

  // The narrower bundle must lie inside the wider one, so that no bundle outgrows the widest operand.
  const BundleId inner = webs_[b].bundle;
  const uint32_t width = bundles_[inner].width;
  if (webs_[a].bundle == inner || webs_[a].offset < webs_[b].offset) return;
  const uint32_t shift = webs_[a].offset - webs_[b].offset;
  if (shift % alignmentOfRun(width) != 0 || shift + width > widthAround(a)) return;
  const std::span<const WebId> kept = members(webs_[a].bundle).subspan(shift);
  const std::span<const WebId> merged = members(inner);
  for (size_t slot = 0; slot < width; ++slot) {
    if (interfere(kept[slot], merged[slot])) return;
  }
  for (size_t slot = 0; slot < width; ++slot) unite(kept[slot], merged[slot]);
  bundles_[inner].width = 0;
}

bool Webs::interfere(WebId a, WebId b) const {
  if (webs_[a].segments.size() < webs_[b].segments.size()) std::swap(a, b);
  const auto& longer = webs_[a].segments;
  const Segment* next = longer.begin();
  for (const Segment& segment : webs_[b].segments) {
    next = firstReaching(next, longer.end(), segment.start);
    for (const Segment* other = next; other != longer.end() && other->start < segment.end; ++other) {
      if (other->content != segment.content || !segment.content.valid()) return true;
    }
  }
  return false;
}

void Webs::unite(WebId kept, WebId merged) {
  webs_[merged].leader = kept;
  auto& into = webs_[kept].segments;
  auto& from = webs_[merged].segments;
  if (into.size() < from.size()) std::swap(into, from);
  if (from.empty()) return;

  // Only the stretch that the shorter list touches is rebuilt. Webs mostly grow at their end.
  auto* first = firstReaching(into.begin(), into.end(), std::max(from.front().start, 1U) - 1);
  auto* last = std::partition_point(first, into.end(), [&](const Segment& s) { return s.start <= from.back().end; });
  scratch_.clear();
  std::ranges::merge(first, last, from.begin(), from.end(), std::back_inserter(scratch_), {}, &Segment::start,
                     &Segment::start);
  size_t count = 0;
  for (const Segment segment : scratch_) {
    if (count > 0 && scratch_[count - 1].end >= segment.start && scratch_[count - 1].content == segment.content) {
      scratch_[count - 1].end = std::max(scratch_[count - 1].end, segment.end);
    } else {
      scratch_[count++] = segment;
    }
  }
  const size_t reused = std::min<size_t>(count, last - first);
  first = into.erase(std::copy_n(scratch_.data(), reused, first), last);
  into.insert(first, scratch_.data() + reused, scratch_.data() + count);
  from.clear();
}

}  // namespace ptxng::regalloc
