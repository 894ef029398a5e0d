// Merges webs. Two that hold the same content do not interfere (Boissinot et al., Revisiting Out-of-SSA Translation).
#include <algorithm>
#include <iterator>
#include <utility>

#include "regalloc/webs.h"
#include "support/counting_sort.h"

namespace ptxng::regalloc {
namespace {

/// A web with this many segments collects more in a second list, until the square of that list's length is
/// `kLateShare` times the first's. Otherwise each merge into its middle would move half of it.
constexpr size_t kLongList = 256;
constexpr size_t kLateShare = 4;

/// The first segment that ends after `position`.
template <typename Iterator>
Iterator firstReaching(Iterator begin, Iterator end, Position position) {
  return std::partition_point(begin, end, [&](const Segment& segment) { return segment.end <= position; });
}

bool clash(std::span<const Segment> shorter, std::span<const Segment> longer) {
  if (longer.size() < shorter.size()) std::swap(shorter, longer);
  auto next = longer.begin();
  for (const Segment& segment : shorter) {
    next = firstReaching(next, longer.end(), segment.start);
    for (auto other = next; other != longer.end() && other->start < segment.end; ++other) {
      if (other->content != segment.content || !segment.content.valid()) return true;
    }
  }
  return false;
}

/// Extends `earlier` by `later`, if they touch and hold the same.
bool absorb(Segment& earlier, const Segment& later) {
  if (earlier.end < later.start || earlier.content != later.content) return false;
  earlier.end = std::max(earlier.end, later.end);
  return true;
}

void mergeInto(llvm::SmallVectorImpl<Segment>& into, std::span<const Segment> from, std::vector<Segment>& scratch) {
  if (from.empty()) return;
  if (from.size() == 1 && !into.empty() && into.back().start <= from[0].start) {
    if (!absorb(into.back(), from[0])) into.push_back(from[0]);
    return;
  }
  // Only the stretch that `from` touches is rebuilt.
  auto* first = firstReaching(into.begin(), into.end(), std::max(from.front().start, 1U) - 1);
  auto* last = std::partition_point(first, into.end(), [&](const Segment& s) { return s.start <= from.back().end; });
  scratch.clear();
  std::ranges::merge(first, last, from.begin(), from.end(), std::back_inserter(scratch), {}, &Segment::start,
                     &Segment::start);
  size_t count = 0;
  for (const Segment segment : scratch) {
    if (count == 0 || !absorb(scratch[count - 1], segment)) scratch[count++] = segment;
  }
  const size_t reused = std::min<size_t>(count, last - first);
  first = into.erase(std::copy_n(scratch.data(), reused, first), last);
  into.insert(first, scratch.data() + reused, scratch.data() + count);
}

}  // namespace

void Webs::coalesce(std::vector<Affinity>& affinities) {
  // Priorities are small, but for the two highest there are.
  uint32_t highest = 0;
  for (const Affinity& affinity : affinities) highest = std::max(highest, affinity.priority + 2);
  sortByCounting(affinities, size_t{highest} + 3, [&](const Affinity& affinity) {
    return affinity.priority >= ~1U ? ~affinity.priority : highest + 2 - affinity.priority;
  });
  for (const Affinity& affinity : affinities) tryMerge(find(affinity.a), find(affinity.b));
  for (size_t index = 0; index < webs_.size(); ++index) {
    Web& web = webs_[WebId(index)];
    web.leader = find(WebId(index));
    if (web.late != 0) mergeInto(web.segments, lateSegments_[web.late], scratch_);
  }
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
  const std::span<const Segment> lateA = lateSegments_[webs_[a].late];
  const std::span<const Segment> lateB = lateSegments_[webs_[b].late];
  if (clash(webs_[a].segments, webs_[b].segments)) return true;
  if (lateA.empty() && lateB.empty()) return false;
  return clash(lateA, webs_[b].segments) || clash(webs_[a].segments, lateB) || clash(lateA, lateB);
}

void Webs::unite(WebId kept, WebId merged) {
  Web& into = webs_[kept];
  Web& other = webs_[merged];
  other.leader = kept;
  auto from = std::move(other.segments);
  other.segments.clear();
  // Swapping would copy the long list whenever the short one is stored inline.
  if (into.segments.size() < from.size()) {
    from = std::exchange(into.segments, std::move(from));
    std::swap(into.late, other.late);
  }
  mergeInto(from, lateSegments_[std::exchange(other.late, 0)], scratch_);
  if (into.segments.size() < kLongList) {
    mergeInto(into.segments, from, scratch_);
    return;
  }
  if (into.late == 0) {
    into.late = lateSegments_.size();
    lateSegments_.emplace_back();
  }
  auto& late = lateSegments_[into.late];
  mergeInto(late, from, scratch_);
  if (late.size() * late.size() < kLateShare * into.segments.size()) return;
  mergeInto(into.segments, late, scratch_);
  late.clear();
}

}  // namespace ptxng::regalloc
