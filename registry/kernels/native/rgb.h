// What the colour ops share. Their arithmetic is in the order of their twins', so that both round alike.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "canvas.h"
#include "narrow.h"

namespace ginfeed {

// Clips to 0..255 and drops the fraction. NaN gives 0.
inline uint8_t ToLevel(float value) { return static_cast<uint8_t>(static_cast<int32_t>(ClipToLevels(value))); }

inline float Gray(float red, float green, float blue) { return red * 0.2989f + green * 0.5870f + blue * 0.1140f; }

struct Pixel {
  float red, green, blue;
};

// These take values, as the references that std::min and std::max give can keep a loop from vectorising.
inline float Min(float a, float b) { return b < a ? b : a; }
inline float Max(float a, float b) { return a < b ? b : a; }
inline float Clip(float value, float low, float high) { return Min(Max(value, low), high); }  // NaN stays NaN

inline float Highest(Pixel pixel) { return Max(pixel.red, Max(pixel.green, pixel.blue)); }
inline float Lowest(Pixel pixel) { return Min(pixel.red, Min(pixel.green, pixel.blue)); }

inline constexpr float kLeastSpread = 1e-20f;  // so that gray does not divide by zero

// Turns HSV's H by a share of the circle.
inline Pixel WithHueShifted(Pixel pixel, float turns) {
  const auto [red, green, blue] = pixel;
  const float high = Highest(pixel), spread = high - Lowest(pixel);
  const float from_green = blue - red + 2 * spread, from_blue = red - green + 4 * spread;
  const float scaled = high == red ? green - blue : high == green ? from_green : from_blue;
  const float sixths = scaled / Max(spread, kLeastSpread) + 6 * turns;
  const float place = sixths - 6 * std::floor(sixths * (1.0f / 6));  // red is at 0, green at 2 and blue at 4
  auto channel = [=](float drop) { return high - spread * Clip(drop, 0, 1); };
  return {channel(2 - std::fabs(place - 3)), channel(std::fabs(place - 2) - 1), channel(std::fabs(place - 4) - 1)};
}

template <class T, class Function>
void ChangePlanes(T* __restrict red, T* __restrict green, T* __restrict blue, int64_t pixels, Function function) {
  auto stored = [](float value) {
    if constexpr (std::is_same_v<T, float>) {
      return value;
    } else {
      return ToLevel(value);
    }
  };
  for (int64_t i = 0; i < pixels; ++i) {
    const Pixel pixel = function(Pixel{1.0f * red[i], 1.0f * green[i], 1.0f * blue[i]});
    red[i] = stored(pixel.red);
    green[i] = stored(pixel.green);
    blue[i] = stored(pixel.blue);
  }
}

// Replaces each pixel by a function of it. uint8 is clipped, and loses its fraction.
template <class T, class Function>
void ChangePixels(Canvas& canvas, Function function) {
  T* planes = canvas.Change<T>(Layout::kPlanes);
  const int64_t pixels = canvas.pixels();
  Vectorized([=] { ChangePlanes(planes, planes + pixels, planes + 2 * pixels, pixels, function); });
}

// Replaces each value by a function of it.
template <class T, class Function>
void ChangeValues(Canvas& canvas, Function function) {
  T* values = canvas.Change<T>(Layout::kEither);
  Vectorized([values, function, count = canvas.count()] { std::transform(values, values + count, values, function); });
}

// The mean of each channel.
template <class T>
Pixel MeanOf(Canvas& canvas) {
  constexpr int kLanes = 32;           // each has a sum of its own, so the order is the same at any vector width
  constexpr int kBlock = 32 * kLanes;  // few enough values to add up in float32
  const int64_t pixels = canvas.pixels();
  auto mean = [=](const T* plane) {
    double sum = 0;
    int64_t start = 0;
    for (; start + kBlock <= pixels; start += kBlock) {
      float lanes[kLanes] = {};
      for (const T* part = plane + start; part < plane + start + kBlock; part += kLanes) {
        for (int lane = 0; lane < kLanes; ++lane) lanes[lane] += part[lane];
      }
      for (const float lane : lanes) sum += lane;
    }
    for (; start < pixels; ++start) sum += plane[start];
    return static_cast<float>(sum / static_cast<double>(pixels));
  };
  const T* planes = canvas.Read<T>(Layout::kPlanes);
  Pixel means;
  Vectorized([&] { means = {mean(planes), mean(planes + pixels), mean(planes + 2 * pixels)}; });
  return means;
}

}  // namespace ginfeed
