// Edits that fill a box of an RGB image, as far as it lies in the image. Their first arguments are its edges.
#include <algorithm>
#include <cmath>

#include "edits.h"
#include "rgb.h"

namespace ginfeed {
namespace {

// Calls `function` with the number of the first value in the box, and the count, of each of its rows.
template <class Function>
void ForEachRow(const Canvas& canvas, Arguments arguments, Function function) {
  Require(canvas.channels == kRgb, "an edit needs RGB");
  const int64_t top = arguments.Whole(0, 0, canvas.height), bottom = arguments.Whole(2, top, canvas.height);
  const int64_t left = arguments.Whole(1, 0, canvas.width), right = arguments.Whole(3, left, canvas.width);
  for (int64_t y = top; y < bottom; ++y) function((y * canvas.width + left) * kRgb, (right - left) * kRgb);
}

// `hashing.fold`.
uint64_t Fold(uint64_t key, uint64_t number) {
  uint64_t bits = key + (number + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

template <size_t kCount>
float Polynomial(const float (&terms)[kCount], float x) {
  float sum = 0;
  for (const float term : terms) sum = term + sum * x;
  return sum;
}

// `_normal` of draws.py, with the inverse error function of Giles (2010), as in XLA.
float Normal(uint64_t bits) {
  constexpr float kMiddle[] = {2.81022636e-08f, 3.43273939e-07f, -3.5233877e-06f, -4.39150654e-06f, 0.00021858087f,
                               -0.00125372503f, -0.00417768164f, 0.246640727f,    1.50140941f};
  constexpr float kTails[] = {-0.000200214257f, 0.000100950558f, 0.00134934322f, -0.00367342844f, 0.00573950773f,
                              -0.0076224613f,   0.00943887047f,  1.00167406f,    2.83297682f};
  const float x = static_cast<float>(static_cast<int32_t>(bits >> 41) * 2 + 1 - (1 << 23)) * 0x1p-23f;
  const auto w = static_cast<float>(-std::log(1 - double{x} * x));
  return 1.41421356f * (x * (w < 5 ? Polynomial(kMiddle, w - 2.5f) : Polynomial(kTails, std::sqrt(w) - 3)));
}

}  // namespace

void Cutout(Canvas& canvas, Arguments arguments) {
  const auto level = static_cast<uint8_t>(arguments.Whole(4, 0, 255));
  uint8_t* values = canvas.Change<uint8_t>(Layout::kPixels);
  ForEachRow(canvas, arguments, [=](int64_t first, int64_t count) { std::fill_n(values + first, count, level); });
}

// A value becomes the noise that `ctx.normal` has at its place, for a key that comes 16 bits at a time.
void Erase(Canvas& canvas, Arguments arguments) {
  uint64_t key = 0;
  for (int part = 0; part < 4; ++part) key |= static_cast<uint64_t>(arguments.Whole(4 + part, 0, 0xffff)) << 16 * part;
  const float *means = arguments.Span(8, kRgb), *deviations = arguments.Span(11, kRgb);
  const float low = arguments[14], high = arguments[15], gain = arguments[16];
  float* values = canvas.Change<float>(Layout::kPixels);
  ForEachRow(canvas, arguments, [=](int64_t first, int64_t count) {
    for (int64_t i = first; i < first + count; i += kRgb) {
      for (int c = 0; c < kRgb; ++c) {
        const float noise = deviations[c] == 0 ? 0 : Normal(Fold(key, i + c)) * deviations[c];
        values[i + c] = Clip(noise + means[c], low, high) * gain;
      }
    }
  });
}

}  // namespace ginfeed
