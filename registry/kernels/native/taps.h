// Which pixels of the source each position of an axis blends, and with what weights, as `tf.image.resize` has them.
#pragma once

#include <cstdint>
#include <vector>

#include "transforms.h"

namespace ginfeed {

struct Span {
  int64_t begin = 0, end = 0;
  int64_t size() const { return end - begin; }
};

// The part of the source that an axis reads. It is empty if the output is all padding.
Span WindowOf(const Axis& axis);

// For each position of the output that is not padding, a run of neighbouring pixels.
struct Taps {
  Span window;
  int64_t most = 1;             // taps of one position
  std::vector<int64_t> firsts;  // counted from the window's start
  std::vector<int64_t> counts;
  std::vector<float> weights;  // [positions, most], filled up with zeros

  void Compute(const Axis& axis);

 private:
  void Fill(const Axis& axis);
};

}  // namespace ginfeed
