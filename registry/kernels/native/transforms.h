// Composes crops, pads, flips and one resize. Each acts on rows and columns apart, so the result is two axes.
#pragma once

#include <cstdint>

namespace ginfeed {

// These three are as in sampling.py.
enum class Kind : int32_t { kSize, kCrop, kPad, kFlip, kResize, kLatePad };
enum class Filter : int32_t { kNearest, kBilinear, kBicubic, kAntialiasedBilinear, kAntialiasedBicubic };
inline constexpr int kTransformFields = 5;  // a kind, then two pairs of numbers: for the rows, and for the columns

// Maps position i to `start + direction * i`.
struct Shift {
  int64_t start = 0, direction = 1;
  int64_t operator()(int64_t position) const { return start + direction * position; }
};

// How one axis of the output reads the source.
struct Axis {
  int64_t length = 0;             // of the output
  int64_t begin = 0, end = 0;     // the part of the output that is not padding
  Shift to_resized;               // from the output to just after the resize
  int64_t before = 0, after = 0;  // the lengths around the resize
  Filter filter = Filter::kNearest;
  bool is_resized = false, align_corners = false;
  bool is_padded_late = false;  // after rescaling, which then spares the fill
  Shift to_source;              // from just before the resize to the source

  // Whether it reads the source's pixels one after another: no resize, and no flip.
  bool is_straight() const { return !is_resized && to_resized.direction > 0; }
};

struct Axes {
  Axis rows, columns;
  bool fits = true;  // false if a crop leaves its image, a pad cannot hold it, or a resize has no pixels
};

// `transforms` is [count, kTransformFields], and starts with the source's size. No pad may precede the resize.
Axes Compose(const int32_t* transforms, int64_t count);

}  // namespace ginfeed
