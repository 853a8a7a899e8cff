// Colour edits of float32 RGB in 0..1, as color_float.py defines them.
#include <limits>

#include "edits.h"
#include "rgb.h"

namespace ginfeed {
namespace {

// Clips to 0..1 if the edit asks for that.
struct Clipper {
  float low, high;

  explicit Clipper(float clips) {
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    low = clips != 0 ? 0 : -kInfinity;
    high = clips != 0 ? 1 : kInfinity;
  }
  float operator()(float value) const { return Clip(value, low, high); }
  Pixel operator()(Pixel pixel) const { return {(*this)(pixel.red), (*this)(pixel.green), (*this)(pixel.blue)}; }
};

}  // namespace

void FloatScale(Canvas& canvas, Arguments arguments) {
  const float factor = arguments[0], delta = arguments[1];
  const Clipper clipped(arguments[2]);
  ChangeValues<float>(canvas, [=](float value) { return clipped(factor * value + delta); });
}

void FloatGrayscale(Canvas& canvas, Arguments) {
  ChangePixels<float>(canvas, [](Pixel pixel) {
    const float gray = Gray(pixel.red, pixel.green, pixel.blue);
    return Pixel{gray, gray, gray};
  });
}

void FloatContrast(Canvas& canvas, Arguments arguments) {
  const float factor = arguments[0];
  const Clipper clipped(arguments[1]);
  const Pixel mean = MeanOf<float>(canvas);
  ChangePixels<float>(canvas, [=](Pixel pixel) {
    auto channel = [=](float value, float middle) { return clipped(middle + factor * (value - middle)); };
    return Pixel{channel(pixel.red, mean.red), channel(pixel.green, mean.green), channel(pixel.blue, mean.blue)};
  });
}

// Scales HSV's S, up to 1. With hue and value fixed, that scales each channel's distance from the largest.
void FloatSaturation(Canvas& canvas, Arguments arguments) {
  const float factor = arguments[0];
  const Clipper clipped(arguments[1]);
  ChangePixels<float>(canvas, [=](Pixel pixel) {
    const float high = Highest(pixel), most = high / Max(high - Lowest(pixel), kLeastSpread);
    const float scale = high > 0 ? Min(factor, most) : 0.0f;
    auto channel = [=](float value) { return clipped(high - (high - value) * scale); };
    return Pixel{channel(pixel.red), channel(pixel.green), channel(pixel.blue)};
  });
}

void FloatHue(Canvas& canvas, Arguments arguments) {
  const float turns = arguments[0];
  const Clipper clipped(arguments[1]);
  ChangePixels<float>(canvas, [=](Pixel pixel) { return clipped(WithHueShifted(pixel, turns)); });
}

void FloatClip(Canvas& canvas, Arguments arguments) {
  ChangeValues<float>(canvas, [white = arguments[0]](float value) { return Clip(value, 0, white); });
}

}  // namespace ginfeed
