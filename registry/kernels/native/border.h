// What lies beyond an image's edge, as in borders.py.
#pragma once

#include <algorithm>
#include <cstdint>

#include "op.h"

namespace ginfeed {

// Before the pixels `abc` lies a constant, `cba`, or `cb`.
enum class Border : int32_t { kConstant, kMirror, kReflect };

inline Border BorderOf(int64_t number) {
  const Border border{static_cast<int32_t>(number)};
  Require(border >= Border::kConstant && border <= Border::kReflect, "an unknown kind of border");
  return border;
}

// The pixel that is seen at any position of an axis, whose border is not constant.
inline int64_t Reflected(int64_t position, int64_t side, Border border) {
  const int64_t repeated = border == Border::kMirror, period = std::max<int64_t>(2 * (side - 1 + repeated), 1);
  int64_t folded = position < 0 ? -repeated - position : position;
  if (folded >= period) folded %= period;  // dividing is slow, and seldom needed
  return std::min(folded, period - repeated - folded);
}

}  // namespace ginfeed
