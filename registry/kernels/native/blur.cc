// Blurs a uint8 or float32 [H, W, C] image with a symmetric kernel along each axis. uint8 is rounded.
#include <algorithm>
#include <type_traits>
#include <vector>

#include "border.h"
#include "edits.h"
#include "narrow.h"
#include "simd.h"

namespace ginfeed {
namespace {

// Against the center's weight. Smaller weights are lost in float32's rounding, and would be slow as denormals.
constexpr float kLeastWeight = 1e-8f;

// The two rows that lie at one distance before and after a center row, and so share a weight.
// A list of taps ends with a null one. Given their count, GCC merges pairs of them into a loop that is not vectorised.
template <class T>
struct Tap {
  const T *before, *after;
  float weight;
};

// `kCount` values from `start` on. Their sums stay in registers over all taps.
template <int kCount, class T>
void FilterBlock(const T* center, float weight, const Tap<T>* taps, int64_t start, float* __restrict out) {
  float sums[kCount];
  for (int i = 0; i < kCount; ++i) sums[i] = weight * center[start + i];
  for (const Tap<T>* tap = taps; tap->before != nullptr; ++tap) {
    const T *before = tap->before + start, *after = tap->after + start;
    for (int i = 0; i < kCount; ++i) sums[i] += tap->weight * (before[i] + after[i]);
  }
  for (int i = 0; i < kCount; ++i) out[start + i] = sums[i];
}

template <class T>
void Filter(const T* center, float weight, const Tap<T>* taps, int64_t length, float* out) {
  constexpr int kBlock = 64;
  if (length < kBlock) {
    for (int64_t start = 0; start < length; ++start) FilterBlock<1>(center, weight, taps, start, out);
    return;
  }
  for (int64_t start = 0; start < length; start += kBlock) {  // the last block overlaps the one before it
    FilterBlock<kBlock>(center, weight, taps, std::min(start, length - kBlock), out);
  }
}

// Each row is blurred down the columns, and then along itself while it is still in the cache.
template <class T>
void BlurRows(Canvas& canvas, const float* weights, int64_t reach, Border border) {
  const int64_t height = canvas.height, width = canvas.width, channels = canvas.channels, length = width * channels;
  const bool is_constant = border == Border::kConstant;
  const int64_t depth = is_constant ? std::min(reach, height) : reach;
  const int64_t margin = is_constant ? std::min(reach, width) : reach;
  std::vector<Tap<T>> down(depth + 1);
  std::vector<Tap<float>> across(margin + 1);
  std::vector<T> zeros(length);
  std::vector<float> padded(length + 2 * margin * channels), line(length);
  float* middle = padded.data() + margin * channels;
  for (int64_t x = 1; x <= margin; ++x) across[x - 1] = {middle - x * channels, middle + x * channels, weights[x]};

  const T* values = canvas.Read<T>(Layout::kPixels);
  T* out = canvas.Replace<T>();
  auto row = [&](int64_t y) -> const T* {
    if (!is_constant) return values + Reflected(y, height, border) * length;
    return y >= 0 && y < height ? values + y * length : zeros.data();
  };
  auto reflect = [&](int64_t x) {
    std::copy_n(middle + Reflected(x, width, border) * channels, channels, middle + x * channels);
  };
  Vectorized([&] {
    for (int64_t y = 0; y < height; ++y) {
      for (int64_t dy = 1; dy <= depth; ++dy) down[dy - 1] = {row(y - dy), row(y + dy), weights[dy]};
      Filter(row(y), weights[0], down.data(), length, middle);
      for (int64_t dx = 1; dx <= margin && !is_constant; ++dx) reflect(-dx), reflect(width - 1 + dx);
      if constexpr (std::is_same_v<T, float>) {
        Filter(middle, weights[0], across.data(), length, out + y * length);
      } else {
        Filter(middle, weights[0], across.data(), length, line.data());
        const float* __restrict blurred = line.data();
        T* __restrict to = out + y * length;
        for (int64_t i = 0, count = length; i < count; ++i) Narrow(blurred[i], to[i]);
      }
    }
  });
}

}  // namespace

// The arguments are the border, which is zeros if it is constant, and a weight for each distance from the center.
void Blur(Canvas& canvas, Arguments arguments) {
  const Border border = BorderOf(arguments.Whole(0, -1, 9));
  int64_t reach = arguments.size() - 2;
  Require(reach >= 0, "the kernel needs a weight");
  const float* weights = arguments.Span(1, reach + 1);
  while (reach > 0 && weights[reach] < kLeastWeight * weights[0]) --reach;
  canvas.dtype() == DType::kUint8 ? BlurRows<uint8_t>(canvas, weights, reach, border)
                                  : BlurRows<float>(canvas, weights, reach, border);
}

}  // namespace ginfeed
