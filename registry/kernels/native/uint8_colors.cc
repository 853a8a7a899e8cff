// Colour edits of uint8 RGB, as color_uint8.py and color_pillow.py define them.
#include <algorithm>
#include <array>
#include <limits>

#include "edits.h"
#include "rgb.h"

namespace ginfeed {
namespace {

constexpr int kLevels = 256;

float Blend(float degenerate, float value, float factor) { return degenerate + factor * (value - degenerate); }

Pixel Blend(float gray, Pixel pixel, float factor) {
  return {Blend(gray, pixel.red, factor), Blend(gray, pixel.green, factor), Blend(gray, pixel.blue, factor)};
}

// For values that are not negative. Unlike std::floor, it vectorises on every CPU.
float Floor(float value) { return static_cast<float>(static_cast<int32_t>(value)); }

// Pillow's mode L. Every sum is below 2^24, and so exact.
int32_t Luma(Pixel pixel) {
  return static_cast<int32_t>(pixel.red * 19595 + pixel.green * 38470 + pixel.blue * 7471 + 32768) >> 16;
}

template <class Function>
void ForEachPlane(Canvas& canvas, Function function) {
  uint8_t* planes = canvas.Change<uint8_t>(Layout::kPlanes);
  const int64_t pixels = canvas.pixels();
  for (int channel = 0; channel < kRgb; ++channel) Vectorized([=] { function(planes + channel * pixels, pixels); });
}

std::array<int32_t, kLevels> Histogram(const uint8_t* plane, int64_t pixels) {
  // Neighbours often have one level. With counters of their own, they need not wait for each other.
  constexpr int kLanes = 4;
  std::array<int32_t, kLevels> counts[kLanes] = {};
  int64_t start = 0;
  for (; start + kLanes <= pixels; start += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) ++counts[lane][plane[start + lane]];
  }
  for (; start < pixels; ++start) ++counts[0][plane[start]];
  for (int level = 0; level < kLevels; ++level) {
    for (int lane = 1; lane < kLanes; ++lane) counts[0][level] += counts[lane][level];
  }
  return counts[0];
}

// All but the first and last pixel of a row of `length` values, which must have a row above and a row below it.
void BlendWithSmoothed(const uint8_t* __restrict row, int64_t length, float factor, int bias, uint8_t* __restrict out) {
  auto column = [=](int64_t i) { return row[i - length] + row[i] + row[i + length]; };
  for (int64_t i = kRgb; i < length - kRgb; ++i) {
    const auto sum = static_cast<uint16_t>(column(i - kRgb) + column(i) + column(i + kRgb) + 4 * row[i] + bias);
    out[i] = ToLevel(Blend(static_cast<uint16_t>(sum / 13), row[i], factor));
  }
}

}  // namespace

void Invert(Canvas& canvas, Arguments) {
  ChangeValues<uint8_t>(canvas, [](uint8_t level) -> uint8_t { return ~level; });
}

void Posterize(Canvas& canvas, Arguments arguments) {
  const auto kept = static_cast<uint8_t>(0xff00 >> arguments.Whole(0, 0, 8));
  ChangeValues<uint8_t>(canvas, [=](uint8_t level) -> uint8_t { return level & kept; });
}

void Solarize(Canvas& canvas, Arguments arguments) {
  const auto threshold = static_cast<int16_t>(arguments.Whole(0, 0, kLevels));
  ChangeValues<uint8_t>(canvas, [=](uint8_t level) -> uint8_t { return level < threshold ? level : ~level; });
}

void SolarizeAdd(Canvas& canvas, Arguments arguments) {
  const auto addition = static_cast<int16_t>(arguments.Whole(0, -255, 255));
  const auto threshold = static_cast<int16_t>(arguments.Whole(1, 0, kLevels));
  ChangeValues<uint8_t>(canvas, [=](uint8_t level) {
    const int16_t sum = level + (level < threshold ? addition : 0);
    return static_cast<uint8_t>(sum < 0 ? 0 : sum > 255 ? 255 : sum);
  });
}

void Brightness(Canvas& canvas, Arguments arguments) {
  ChangeValues<uint8_t>(canvas, [factor = arguments[0]](uint8_t level) { return ToLevel(level * factor); });
}

void Color(Canvas& canvas, Arguments arguments) {
  ChangePixels<uint8_t>(canvas, [factor = arguments[0]](Pixel pixel) {
    constexpr float kUnit = 1.0f / 255;
    return Blend(Floor(Gray(pixel.red * kUnit, pixel.green * kUnit, pixel.blue * kUnit) * 255.5f), pixel, factor);
  });
}

void Contrast(Canvas& canvas, Arguments arguments) {
  const Pixel mean = MeanOf<uint8_t>(canvas);
  const Pixel center{mean.red / 255, mean.green / 255, mean.blue / 255};
  ChangePixels<uint8_t>(canvas, [center, factor = arguments[0]](Pixel pixel) {
    auto stretched = [=](float middle, float level) { return Blend(middle, level * (1.0f / 255), factor) * 255.5f; };
    return Pixel{stretched(center.red, pixel.red), stretched(center.green, pixel.green),
                 stretched(center.blue, pixel.blue)};
  });
}

void Autocontrast(Canvas& canvas, Arguments) {
  ForEachPlane(canvas, [](uint8_t* plane, int64_t pixels) {
    uint8_t low = 255, high = 0;
    for (int64_t i = 0; i < pixels; ++i) {
      low = plane[i] < low ? plane[i] : low;
      high = plane[i] > high ? plane[i] : high;
    }
    if (high == low) return;
    const float start = low, gain = 255 / static_cast<float>(high - low);
    for (int64_t i = 0; i < pixels; ++i) plane[i] = ToLevel((plane[i] - start) * gain + 0.001f);
  });
}

void Equalize(Canvas& canvas, Arguments) {
  Require(canvas.pixels() <= std::numeric_limits<int32_t>::max() / 2, "the image has too many pixels to count");
  ForEachPlane(canvas, [](uint8_t* plane, int64_t pixels) {
    const auto counts = Histogram(plane, pixels);
    const int32_t of_highest = *std::find_if(counts.rbegin(), counts.rend(), [](int32_t count) { return count > 0; });
    const auto step = static_cast<int32_t>((pixels - of_highest) / 255);
    if (step == 0) return;
    uint8_t table[kLevels];
    int32_t below = step / 2;
    for (int level = 0; level < kLevels; below += counts[level++]) table[level] = std::min(below / step, 255);
#pragma GCC unroll 8
    for (int64_t i = 0; i < pixels; ++i) plane[i] = table[plane[i]];
  });
}

// The border stays as it is. The smoothed copy is rounded as in Pillow, or else loses its fraction.
void Sharpness(Canvas& canvas, Arguments arguments) {
  Require(canvas.channels == kRgb, "an edit needs RGB");
  const float factor = arguments[0];
  const int bias = arguments[1] != 0 ? 6 : 0;
  const int64_t height = canvas.height, length = canvas.width * kRgb;
  const uint8_t* values = canvas.Read<uint8_t>(Layout::kPixels);
  uint8_t* out = canvas.Replace<uint8_t>();
  std::copy_n(values, canvas.count(), out);
  Vectorized([=] {
    for (int64_t y = 1; y < height - 1; ++y) {
      BlendWithSmoothed(values + y * length, length, factor, bias, out + y * length);
    }
  });
}

void PillowColor(Canvas& canvas, Arguments arguments) {
  ChangePixels<uint8_t>(
      canvas, [factor = arguments[0]](Pixel pixel) { return Blend(static_cast<float>(Luma(pixel)), pixel, factor); });
}

void PillowContrast(Canvas& canvas, Arguments arguments) {
  const uint8_t* planes = canvas.Read<uint8_t>(Layout::kPlanes);
  const int64_t pixels = canvas.pixels();
  float gray;
  Vectorized([=, &gray] {
    int64_t sum = 0;
    for (int64_t i = 0; i < pixels; ++i) {
      sum += Luma({1.0f * planes[i], 1.0f * planes[pixels + i], 1.0f * planes[2 * pixels + i]});
    }
    gray = static_cast<float>((2 * sum + pixels) / (2 * pixels));
  });
  ChangeValues<uint8_t>(canvas,
                        [gray, factor = arguments[0]](uint8_t level) { return ToLevel(Blend(gray, level, factor)); });
}

void PillowHue(Canvas& canvas, Arguments arguments) {
  ChangePixels<uint8_t>(canvas, [turns = arguments[0]](Pixel pixel) {
    const auto [red, green, blue] = WithHueShifted(pixel, turns);
    return Pixel{red + 0.5f, green + 0.5f, blue + 0.5f};
  });
}

}  // namespace ginfeed
