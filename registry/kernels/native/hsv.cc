// Changes the hue, saturation and value of a uint8 RGB image, between changes of its levels, in one pass.
#include <algorithm>
#include <cmath>

#include "edits.h"
#include "rgb.h"
#include "simd.h"

namespace ginfeed {
namespace {

// As in color_hsv.py.
struct Amounts {
  float addition, first_gain, hue, saturation, value, last_gain;
};
constexpr int kAmounts = sizeof(Amounts) / sizeof(float);

constexpr int64_t kChunk = 512;  // pixels, whose planes stay in the first cache from one loop to the next

// A plane for each channel vectorises better than interleaved pixels do.
using Planes = uint8_t[kRgb][kChunk];

void Split(const uint8_t* __restrict values, int64_t pixels, Planes& __restrict planes) {
  for (int64_t i = 0; i < pixels; ++i) {
    for (int c = 0; c < kRgb; ++c) planes[c][i] = values[kRgb * i + c];
  }
}

void Join(const Planes& __restrict planes, int64_t pixels, uint8_t* __restrict out) {
  for (int64_t i = 0; i < pixels; ++i) {
    for (int c = 0; c < kRgb; ++c) out[kRgb * i + c] = planes[c][i];
  }
}

// Pixels in fixed point, of which a vector holds twice as many as of floats. As in color_hsv.py.
constexpr int kSixth = 4096, kCircle = 6 * kSixth;  // of hue. Red is at 0, green at two sixths and blue at four.
constexpr int kLevel = 128;
struct Colors {
  int16_t hue[kChunk];
  uint16_t value[kChunk], chroma[kChunk];  // the highest channel, and twice its distance from the lowest
};

// Short loops keep their values in registers, which one long loop does not.
void ToHsv(const Planes& __restrict planes, int64_t pixels, float saturation, float gain, Colors& __restrict colors) {
  uint8_t highs[kChunk], spreads[kChunk];
  for (int64_t i = 0; i < pixels; ++i) {
    const uint8_t red = planes[0][i], green = planes[1][i], blue = planes[2][i];
    const uint8_t high = std::max(red, std::max(green, blue)), spread = high - std::min(red, std::min(green, blue));
    const int16_t from_red = green - blue, from_green = blue - red + 2 * spread, from_blue = red - green + 4 * spread;
    colors.hue[i] = high == red ? from_red : high == green ? from_green : from_blue;
    highs[i] = high, spreads[i] = spread;
  }
  for (int64_t i = 0; i < pixels; ++i) {
    const float high = highs[i], spread = spreads[i], value = Min(high * gain, 255) * kLevel;
    colors.hue[i] = static_cast<int16_t>(static_cast<int32_t>(colors.hue[i] * (kSixth / Max(spread, 1))));
    colors.value[i] = static_cast<uint16_t>(static_cast<int32_t>(value));
    colors.chroma[i] =
        static_cast<uint16_t>(static_cast<int32_t>(value * Min(spread * saturation / Max(high, 1), 1) * 2));
  }
}

// `shift` is from -kCircle to 0.
void ToRgb(const Colors& __restrict colors, int64_t pixels, int16_t shift, Planes& __restrict planes) {
  for (int64_t i = 0; i < pixels; ++i) {
    auto wrapped = [](int16_t hue) -> int16_t { return hue < 0 ? hue + kCircle : hue; };
    const int16_t hue = wrapped(wrapped(colors.hue[i]) + shift);
    auto distance = [=](int sixths) -> int16_t { return std::abs(static_cast<int16_t>(hue - sixths * kSixth)); };
    auto level = [&](int16_t drop) {
      const auto share = static_cast<uint16_t>(std::min<int16_t>(std::max<int16_t>(drop, 0), kSixth) * 8);
      const auto less = static_cast<uint16_t>(uint32_t{share} * colors.chroma[i] >> 16);
      return static_cast<uint8_t>(static_cast<uint16_t>(colors.value[i] + kLevel / 2 - less) / kLevel);
    };
    planes[0][i] = level(2 * kSixth - distance(3));
    planes[1][i] = level(distance(2) - kSixth);
    planes[2][i] = level(distance(4) - kSixth);
  }
}

void Add(uint8_t* values, int64_t count, float addition) {
  const auto whole = static_cast<int16_t>(std::floor(Clip(addition, -255, 255)));
  for (int64_t i = 0; whole != 0 && i < count; ++i) {
    values[i] = static_cast<uint8_t>(std::clamp<int16_t>(values[i] + whole, 0, 255));
  }
}

void Multiply(uint8_t* values, int64_t count, float gain) {
  for (int64_t i = 0; gain != 1 && i < count; ++i) values[i] = ToLevel(values[i] * gain);
}

void ChangeChunk(uint8_t* out, int64_t pixels, const Amounts& amounts) {
  Add(out, pixels * kRgb, amounts.addition);
  Multiply(out, pixels * kRgb, amounts.first_gain);
  if (amounts.hue != 0 || amounts.saturation != 1 || amounts.value != 1) {
    Planes planes;
    Colors colors;
    Split(out, pixels, planes);
    ToHsv(planes, pixels, amounts.saturation, amounts.value, colors);
    ToRgb(colors, pixels, static_cast<int16_t>(std::floor((amounts.hue - std::floor(amounts.hue)) * kCircle) - kCircle),
          planes);
    Join(planes, pixels, out);
  }
  Multiply(out, pixels * kRgb, amounts.last_gain);
}

}  // namespace

void Hsv(Canvas& canvas, Arguments arguments) {
  const float* numbers = arguments.Span(0, kAmounts);
  const Amounts amounts{numbers[0], numbers[1], numbers[2], numbers[3], numbers[4], numbers[5]};
  Require(std::all_of(numbers, numbers + kAmounts, [](float number) { return std::isfinite(number); }) &&
              amounts.saturation >= 0 && amounts.value >= 0,
          "the amounts must be finite, and the gains of saturation and value not negative");
  Require(canvas.channels == kRgb, "an edit needs RGB");
  uint8_t* values = canvas.Change<uint8_t>(Layout::kPixels);
  Vectorized([=, pixels = canvas.pixels()] {
    for (int64_t start = 0; start < pixels; start += kChunk) {
      ChangeChunk(values + start * kRgb, std::min(kChunk, pixels - start), amounts);
    }
  });
}

}  // namespace ginfeed
