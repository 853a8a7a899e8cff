#include "transforms.h"

#include <algorithm>
#include <utility>

#include "op.h"

namespace ginfeed {
namespace {

// Follows the transforms from the source onwards. Until a resize comes, all that is known is in `to_resized`.
Axis Along(int number, const int32_t* transform, int64_t count, bool& fits) {
  Axis axis;
  bool is_padded = false;
  for (int64_t done = 0; done < count; ++done, transform += kTransformFields) {
    const Kind kind{transform[0]};
    const int64_t first = transform[1 + number], length = transform[3 + number];
    Require((kind == Kind::kSize) == (done == 0), "the transforms must start with the image's size");
    auto shift_by = [&](int64_t offset) {
      axis.to_resized.start = axis.to_resized(offset);
      axis.begin = std::clamp<int64_t>(axis.begin - offset, 0, std::max<int64_t>(length, 0));
      axis.end = std::clamp<int64_t>(axis.end - offset, 0, std::max<int64_t>(length, 0));
      axis.length = length;
    };
    switch (kind) {
      case Kind::kSize:
        fits &= length >= 0;
        axis.length = axis.end = length;
        break;
      case Kind::kCrop:
        fits &= first >= 0 && length >= 0 && first + length <= axis.length;
        shift_by(first);
        break;
      case Kind::kPad:
      case Kind::kLatePad:
        axis.is_padded_late = kind == Kind::kLatePad;
        fits &= first >= 0 && first + axis.length <= length;
        shift_by(-first);
        is_padded = true;
        break;
      case Kind::kFlip:
        if (first == 0) break;
        axis.to_resized = {axis.to_resized(axis.length - 1), -axis.to_resized.direction};
        axis.begin = axis.length - std::exchange(axis.end, axis.length - axis.begin);
        break;
      case Kind::kResize:
        Require(!axis.is_resized && !is_padded, "a resize must not follow a pad or another resize");
        axis.filter = Filter{transform[1]};
        Require(axis.filter >= Filter::kNearest && axis.filter <= Filter::kAntialiasedBicubic, "an unknown filter");
        fits &= axis.length > 0 && length > 0;
        axis.is_resized = true;
        axis.align_corners = transform[2] != 0;
        axis.to_source = std::exchange(axis.to_resized, Shift{});
        axis.before = axis.length;
        axis.after = axis.length = axis.end = length;
        break;
      default:
        Require(false, "an unknown kind of transform");
    }
  }
  return axis;
}

}  // namespace

Axes Compose(const int32_t* transforms, int64_t count) {
  Require(count > 0, "the transforms must start with the image's size");
  Axes axes;
  axes.rows = Along(0, transforms, count, axes.fits);
  axes.columns = Along(1, transforms, count, axes.fits);
  return axes;
}

}  // namespace ginfeed
