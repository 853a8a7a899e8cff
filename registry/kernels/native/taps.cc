#include "taps.h"

#include <algorithm>
#include <cmath>

#include "simd.h"

namespace ginfeed {
namespace {

constexpr float kBicubicSteps = 1024;  // TensorFlow looks its weights up in a table

// One axis of a resize. It rounds as TensorFlow's ops do, in float32, since that decides which pixel is nearest.
class Resizer {
 public:
  explicit Resizer(const Axis& axis) : axis_(axis) {
    const auto before = static_cast<float>(axis.before), after = static_cast<float>(axis.after);
    const bool antialias = axis.filter >= Filter::kAntialiasedBilinear;
    scale_ = antialias            ? 1 / (after / before)
             : axis.align_corners ? (before - 1) / std::max(after - 1, 1.f)
                                  : before / after;
    is_cubic_ = axis.filter == Filter::kBicubic || axis.filter == Filter::kAntialiasedBicubic;
    stretch_ = antialias ? std::max(scale_, 1.f) : 1;
    reach_ = (is_cubic_ ? 2 : 1) * stretch_;
  }

  // Where a position after the resize lies before it, if pixel i has its centre at i.
  float Centre(int64_t position) const {
    const auto at = static_cast<float>(position);
    if (axis_.filter == Filter::kNearest) {
      return axis_.align_corners ? std::round(at * scale_) : std::floor((at + .5f) * scale_);
    }
    const float centre = axis_.align_corners ? at * scale_ : (at + .5f) * scale_ - .5f, whole = std::floor(centre);
    return axis_.filter == Filter::kBicubic ? whole + std::rint((centre - whole) * kBicubicSteps) / kBicubicSteps
                                            : centre;
  }

  // The pixels that are nearer to a centre than the filter reaches: at least one, and all inside the image.
  Span Around(float centre) const {
    const double at = centre;
    const auto first = std::clamp<int64_t>(static_cast<int64_t>(std::floor(at - reach_)) + 1, 0, axis_.before - 1);
    return {first, std::clamp<int64_t>(static_cast<int64_t>(std::ceil(at + reach_)), first + 1, axis_.before)};
  }

  float Weight(int64_t pixel, float centre) const {
    const float x = std::abs(static_cast<float>(pixel) - centre) / stretch_;
    if (!is_cubic_) return std::max(1 - x, 0.f);
    if (x < 1) return (1.5f * x - 2.5f) * x * x + 1;  // Keys' cubic, with a = -0.5
    return x < 2 ? ((2.5f - .5f * x) * x - 4) * x + 2 : 0;
  }

  int64_t MostTaps() const {
    if (axis_.filter == Filter::kNearest) return 1;
    return std::min(static_cast<int64_t>(std::ceil(2 * reach_)), axis_.before);
  }

 private:
  const Axis& axis_;
  float scale_, stretch_, reach_;
  bool is_cubic_;
};

Span Shifted(const Span& span, const Shift& shift) {
  const int64_t first = shift(span.begin), last = shift(span.end - 1);
  return {std::min(first, last), std::max(first, last) + 1};
}

}  // namespace

Span WindowOf(const Axis& axis) {
  if (axis.begin >= axis.end) return {};
  const Span kept = Shifted({axis.begin, axis.end}, axis.to_resized);
  if (!axis.is_resized) return kept;
  const Resizer resizer(axis);
  const Span first = resizer.Around(resizer.Centre(kept.begin)), last = resizer.Around(resizer.Centre(kept.end - 1));
  return Shifted({first.begin, last.end}, axis.to_source);
}

void Taps::Compute(const Axis& axis) {
  Vectorized([&] { Fill(axis); });  // for the instructions that round
}

void Taps::Fill(const Axis& axis) {
  const int64_t positions = axis.end - axis.begin;
  window = WindowOf(axis);
  firsts.resize(positions);
  counts.assign(positions, 1);
  if (!axis.is_resized) {
    most = 1;
    weights.assign(positions, 1);
    for (int64_t i = 0; i < positions; ++i) firsts[i] = axis.to_resized(axis.begin + i) - window.begin;
    return;
  }
  const Resizer resizer(axis);
  most = resizer.MostTaps();
  weights.assign(positions * most, 0);
  for (int64_t i = 0; i < positions; ++i) {
    const float centre = resizer.Centre(axis.to_resized(axis.begin + i));
    Span span = resizer.Around(centre);
    span.end = std::min(span.end, span.begin + most);
    while (span.size() > 1 && resizer.Weight(span.begin, centre) == 0) ++span.begin;
    while (span.size() > 1 && resizer.Weight(span.end - 1, centre) == 0) --span.end;
    float *own = &weights[i * most], total = 0;
    for (int64_t k = 0; k < span.size(); ++k) total += own[k] = resizer.Weight(span.begin + k, centre);
    for (int64_t k = 0; k < span.size(); ++k) own[k] /= std::max(total, 1e-6f);
    if (axis.to_source.direction < 0) std::reverse(own, own + span.size());
    firsts[i] = Shifted(span, axis.to_source).begin - window.begin;
    counts[i] = span.size();
  }
}

}  // namespace ginfeed
