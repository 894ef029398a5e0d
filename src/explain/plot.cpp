#include <fmt/core.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>

#include "explain/html.h"

namespace ptxng::explain {
namespace {

constexpr double kLeft = 44;
constexpr double kRight = 1188;
constexpr double kTop = 24;
constexpr double kBottom = 224;
constexpr double kLoopStripHeight = 5;
constexpr uint32_t kMostGridLines = 6;
/// The least distance between the names of two places, so that they do not overlap.
constexpr double kLabelSpacing = 190;
constexpr size_t kLongestLabel = 26;

class Painter {
 public:
  explicit Painter(const Plot& plot) : plot_(plot), peak_(plot.bars[plot.peakBar]) {
    const uint32_t highest = std::max(std::ranges::max_element(plot.bars, {}, &Plot::Bar::live)->live, 4U);
    // A limit far above the curve would only flatten it.
    showsRoom_ = peak_.room <= highest * 3 / 2;
    const uint32_t extent = std::max(
        {highest, showsRoom_ ? std::ranges::max_element(plot.bars, {}, &Plot::Bar::room)->room : 0, plot.stepRoom});
    gridStep_ = llvm::PowerOf2Ceil(llvm::divideCeil(extent, kMostGridLines));
    top_ = llvm::alignTo(extent, gridStep_);
  }

  std::string draw() && {
    svg_ = R"(<svg viewBox="0 0 1200 256" role="img" aria-label="Live values at each instruction">)";
    drawAxes();
    drawAreas();
    drawLimits();
    drawPeak();
    drawHints();
    svg_ += R"(</svg><p class="legend faint"><i class="live"></i>live values, instruction by instruction)";
    if (peak_.live > peak_.room) svg_ += R"(<i class="over"></i>more than fit)";
    if (showsRoom_) svg_ += R"(<i class="room"></i>room under the limit)";
    if (plot_.stepRoom != 0)
      svg_ += fmt::format(R"(<i class="step"></i>room at the next step of occupancy ({}))", plot_.stepRoom);
    if (std::ranges::any_of(plot_.bars, &Plot::Bar::inLoop)) svg_ += R"(<i class="loop"></i>loop)";
    return std::move(svg_) + "</p>\n";
  }

 private:
  double x(size_t bar) const {
    const uint32_t instruction = bar < plot_.bars.size() ? plot_.bars[bar].first : plot_.instructions;
    return kLeft + (kRight - kLeft) * instruction / plot_.instructions;
  }
  double y(uint32_t values) const { return kBottom - (kBottom - kTop) * values / top_; }

  /// The commands of a path that follows `heightOf`, from the left end on.
  template <typename Height>
  std::string steps(Height heightOf) const {
    std::string path;
    for (size_t bar = 0; bar < plot_.bars.size(); ++bar) {
      const double height = heightOf(plot_.bars[bar]);
      if (bar == 0 || height != heightOf(plot_.bars[bar - 1])) path += fmt::format("H{:.1f}V{:.1f}", x(bar), height);
    }
    return path + fmt::format("H{}", kRight);
  }

  template <typename Height>
  void fill(std::string_view kind, double base, Height heightOf) {
    svg_ += fmt::format(R"(<path class="{}" d="M{} {}{}V{}Z"/>)", kind, kLeft, base, steps(heightOf), base);
  }

  void drawAxes() {
    for (uint32_t values = 0; values <= top_; values += gridStep_) {
      svg_ += fmt::format(
          R"(<path class="grid" d="M{0} {1:.1f}H{2}"/><text x="{3}" y="{1:.1f}" dy="4" text-anchor="end">{4}</text>)",
          kLeft, y(values), kRight, kLeft - 8, values);
    }
    double free = kLeft;
    for (size_t bar = 0; bar < plot_.bars.size() && x(bar) < kRight - kLabelSpacing / 2; ++bar) {
      const std::string& place = plot_.bars[bar].place;
      const std::string_view label = std::string_view(place).substr(0, place.find(" > "));
      if (x(bar) < free) continue;
      svg_ +=
          fmt::format(R"(<path class="grid" d="M{0:.1f} {1}v26"/><text x="{0:.1f}" y="{1}" dx="4" dy="24">{2}</text>)",
                      x(bar), kBottom, escaped(label.size() <= kLongestLabel ? label : label.substr(label.rfind(':'))));
      free = x(bar) + kLabelSpacing;
    }
  }

  void drawAreas() {
    if (peak_.live > peak_.room) fill("over", kBottom, [&](const Plot::Bar& bar) { return y(bar.live); });
    fill("live", kBottom, [&](const Plot::Bar& bar) { return y(std::min(bar.live, bar.room)); });
    fill("loop", kBottom + 3, [](const Plot::Bar& bar) { return kBottom + 3 + (bar.inLoop ? kLoopStripHeight : 0); });
  }

  void drawLimits() {
    if (showsRoom_) {
      svg_ += fmt::format(R"(<path class="room" d="M{} {:.1f}{}"/>)", kLeft, y(plot_.bars.front().room),
                          steps([&](const Plot::Bar& bar) { return y(bar.room); }));
    }
    if (plot_.stepRoom != 0)
      svg_ += fmt::format(R"(<path class="step" d="M{} {:.1f}H{}"/>)", kLeft, y(plot_.stepRoom), kRight);
  }

  void drawPeak() {
    const double middle = (x(plot_.peakBar) + x(plot_.peakBar + 1)) / 2;
    const bool onRight = middle > (kLeft + kRight) / 2;
    svg_ += fmt::format(
        R"(<g class="peak"><circle cx="{0:.1f}" cy="{1:.1f}" r="4"/><text x="{0:.1f}" y="{1:.1f}" dy="-9" text-anchor="{2}">{3} at {4}</text></g>)",
        middle, y(peak_.live), onRight ? "end" : "start", peak_.live, escaped(peak_.place));
  }

  /// Browsers show a title while the pointer is over its shape.
  void drawHints() {
    const std::vector<Plot::Bar>& bars = plot_.bars;
    for (size_t first = 0, end = 0; first < bars.size(); first = end) {
      uint32_t live = 0;
      for (; end < bars.size() && bars[end].place == bars[first].place; ++end) live = std::max(live, bars[end].live);
      svg_ += fmt::format(
          R"(<rect x="{:.1f}" y="{}" width="{:.1f}" height="{}"><title>{} live at {}&#10;{}</title></rect>)", x(first),
          kTop, x(end) - x(first), kBottom - kTop, live, escaped(bars[first].place), escaped(bars[first].quote));
    }
  }

  const Plot& plot_;
  const Plot::Bar& peak_;
  bool showsRoom_ = false;
  uint32_t gridStep_ = 1;
  uint32_t top_ = 1;
  std::string svg_;
};

}  // namespace

std::string drawPlot(const Plot& plot) { return plot.bars.empty() ? std::string() : Painter(plot).draw(); }

}  // namespace ptxng::explain
