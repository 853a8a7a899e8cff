// The pixel loops of render.cc. A row of the output is blended down, then across, then normalised and stored.
// Blends add up differences from their first tap. That keeps a flat area exact, for steps that drop fractions.
#pragma once

#include <algorithm>
#include <cstring>
#include <type_traits>
#include <vector>

#include "narrow.h"
#include "taps.h"
#include "vectors.h"

namespace ginfeed {

// The pixels that the taps read, from the top left corner of their window on.
template <class T>
struct Source {
  const T* corner;
  int64_t stride;  // values from one row to the next
};

// Holds the buffers that one op needs for any number of images.
class Resampler {
 public:
  // Each value becomes `(value - offsets[channel]) * factors[channel]`. With `is_planar`, the result is [C, H, W].
  Resampler(int64_t width, int64_t channels, const float* offsets, const float* factors, bool is_planar)
      : channels_(channels),
        is_planar_(is_planar),
        offsets_(width * channels),
        factors_(width * channels),
        line_(width * channels + kLanes) {
    for (int64_t i = 0; i < width * channels; i += channels) {
      std::copy_n(offsets, channels, &offsets_[i]);
      std::copy_n(factors, channels, &factors_[i]);
    }
    for (int64_t c = 0; c < channels; ++c) rescales_ |= offsets[c] != 0 || factors[c] != 1;
  }

  template <class In, class Out>
  void Render(const Axes& axes, Source<In> source, float fill, Out* out) {
    const Axis &rows = axes.rows, &columns = axes.columns;
    if constexpr (std::is_same_v<In, uint8_t> && std::is_same_v<Out, uint8_t>) {
      uint8_t level;
      Narrow(fill, level);
      if (rows.filter == Filter::kNearest && !rescales_ && !is_planar_) return CopyNearest(axes, source, level, out);
    }
    down_.Compute(rows);
    across_.Compute(columns);
    const int64_t read = across_.window.size() * channels_;
    const int64_t planes = is_planar_ ? channels_ : 1, depth = channels_ / planes;  // values of a pixel in each plane
    const int64_t written = columns.length * depth, plane = rows.length * written;
    const bool is_straight = columns.is_straight();
    blended_.assign(read + across_.most * channels_ + kLanes, 0);  // taps of no weight read past the window
    float* inside = &line_[columns.begin * channels_];
    std::fill(line_.begin(), line_.end(), fill);
    for (int64_t y = 0; y < rows.length; ++y) {
      // A batch is too large for any cache. Its next row can be on its way while this one is computed.
      Out* row = out + y * written;
      for (int64_t p = 0; p < planes && y + 1 < rows.length; ++p) Prefetch(row + p * plane + written, written);
      if (y == rows.end) std::fill(line_.begin(), line_.end(), fill);
      const bool is_inside = y >= rows.begin && y < rows.end && read > 0;
      if (is_inside) {
        BlendDown(source, y - rows.begin, read, is_straight ? inside : blended_.data());
        if (!is_straight) BlendAcross(inside, fill);
      }
      planes > 1 ? StorePlanes(written, plane, row)
                 : Store(line_.data(), offsets_.data(), factors_.data(), written, row);
      for (int64_t p = 0; p < planes && rows.is_padded_late; ++p, row += plane) {
        Out padding;
        Narrow(fill, padding);
        std::fill_n(row, is_inside ? columns.begin * depth : written, padding);
        if (is_inside) std::fill(row + columns.end * depth, row + written, padding);
      }
    }
  }

  // Masks take the nearest pixel, and never pass through a float.
  void Render(const Axes& axes, Source<int32_t> source, int32_t fill, int32_t* out) {
    CopyNearest(axes, source, fill, out);
  }

 private:
  static constexpr int kLanes = 4, kCacheLine = 64;
  using Pixel = Floats4;  // RGB and a lane to spare

  template <class T>
  void CopyNearest(const Axes& axes, Source<T> source, T fill, T* out) {
    const Axis &rows = axes.rows, &columns = axes.columns;
    down_.Compute(rows);
    across_.Compute(columns);
    const int64_t count = columns.end - columns.begin, channels = channels_, written = columns.length * channels;
    const int64_t* firsts = across_.firsts.data();
    for (int64_t y = 0; y < rows.length; ++y, out += written) {
      if (y + 1 < rows.length) Prefetch(out + written, written);
      const bool is_padding = y < rows.begin || y >= rows.end || count == 0;
      if (is_padding || count < columns.length) std::fill_n(out, written, fill);
      if (is_padding) continue;
      const T* row = source.corner + down_.firsts[y - rows.begin] * source.stride;
      T* inside = out + columns.begin * channels;
      if (columns.is_straight()) {
        std::copy_n(row, count * channels, inside);
      } else if (y > rows.begin && down_.firsts[y - rows.begin] == down_.firsts[y - rows.begin - 1]) {
        std::copy_n(inside - written, count * channels, inside);
      } else if (channels == 1) {
#pragma GCC unroll 8
        for (int64_t x = 0; x < count; ++x) inside[x] = row[firsts[x]];
      } else if (channels == 3) {
        for (int64_t x = 0; x < count; ++x) std::memcpy(inside + x * 3, row + firsts[x] * 3, 3 * sizeof(T));
      } else {
        for (int64_t c = 0; c < channels; ++c) {
          for (int64_t x = 0; x < count; ++x) inside[x * channels + c] = row[firsts[x] * channels + c];
        }
      }
    }
  }

  template <class In>
  void BlendDown(Source<In> source, int64_t y, int64_t length, float* line) const {
    const In* base = source.corner + down_.firsts[y] * source.stride;
    const float* weights = &down_.weights[y * down_.most];
    const int64_t count = down_.counts[y];
    switch (count) {
      case 1:
        return AddRows<0, false>(base, source.stride, 1, weights, length, line);
      case 2:
        return AddRows<1, false>(base, source.stride, 1, weights, length, line);
      case 3:
        return AddRows<2, false>(base, source.stride, 1, weights, length, line);
    }
    AddRows<3, false>(base, source.stride, 1, weights, length, line);
    int64_t tap = 4;
    for (; tap + 3 <= count; tap += 3) AddRows<3, true>(base, source.stride, tap, weights, length, line);
    for (; tap < count; ++tap) AddRows<1, true>(base, source.stride, tap, weights, length, line);
  }

  // Adds `kCount` taps, from `first` on, to the base row or to what `line` holds already.
  template <int kCount, bool kContinues, class In>
  static void AddRows(const In* __restrict base, int64_t stride, int64_t first, const float* __restrict weights,
                      int64_t length, float* __restrict line) {
    int64_t i = 0;
    auto add_while_one_fits = [&](auto& sum) {
      auto start = sum, tap = sum;
      for (constexpr int64_t kStep = sizeof sum / sizeof(float); i + kStep <= length; i += kStep) {
        Load(base + i, start);
        sum = start;
        if (kContinues) Load(line + i, sum);
        for (int k = 0; k < kCount; ++k) {
          Load(base + (first + k) * stride + i, tap);
          sum += (tap - start) * weights[first + k];
        }
        std::memcpy(line + i, &sum, sizeof sum);
      }
    };
    Floats8 eight{};
    float one{};
    add_while_one_fits(eight);
    add_while_one_fits(one);
  }

  void BlendAcross(float* out, float fill) const {
    if (channels_ != 3) {
      for (int64_t c = 0; c < channels_; ++c) Across<float, 0>(blended_.data() + c, out + c, channels_);
      return;
    }
    switch (across_.most) {
      case 1:
        Across<Pixel, 1>(blended_.data(), out, 3);
        break;
      case 2:
        Across<Pixel, 2>(blended_.data(), out, 3);
        break;
      case 3:
        Across<Pixel, 3>(blended_.data(), out, 3);
        break;
      case 4:
        Across<Pixel, 4>(blended_.data(), out, 3);
        break;
      default:
        Across<Pixel, 0>(blended_.data(), out, 3);
    }
    out[across_.firsts.size() * 3] = fill;  // over the last pixel's spare lane
  }

  // `kTaps` unrolls the inner loop, unless it is 0.
  template <class Value, int kTaps>
  void Across(const float* __restrict line, float* __restrict out, int64_t channels) const {
    const int64_t taps = kTaps ? kTaps : across_.most;
    const float* weights = across_.weights.data();
#pragma GCC unroll 4
    for (const int64_t first : across_.firsts) {
      const float* pixel = line + first * channels;
      Value start, tap;
      Load(pixel, start);
      Value sum = start;
      for (int64_t k = 1; k < taps; ++k) {
        Load(pixel + k * channels, tap);
        sum += (tap - start) * weights[k];
      }
      std::memcpy(out, &sum, sizeof sum);
      out += channels;
      weights += taps;
    }
  }

  template <class Out>
  static void Prefetch(const Out* out, int64_t length) {
    for (int64_t i = 0; i < length; i += kCacheLine / sizeof(Out)) __builtin_prefetch(out + i, 1);
  }

  template <class Out>
  static void Store(const float* __restrict line, const float* __restrict offsets, const float* __restrict factors,
                    int64_t length, Out* __restrict out) {
    for (int64_t i = 0; i < length; ++i) Narrow((line[i] - offsets[i]) * factors[i], out[i]);
  }

  template <class Out>
  void StorePlanes(int64_t width, int64_t plane, Out* out) const {
    if (channels_ == 3) return StoreRgb(line_.data(), width, out, out + plane, out + 2 * plane);
    for (int64_t c = 0; c < channels_; ++c) {
      for (int64_t x = 0; x < width; ++x)
        Narrow((line_[x * channels_ + c] - offsets_[c]) * factors_[c], out[c * plane + x]);
    }
  }

  template <class Out>
  void StoreRgb(const float* __restrict line, int64_t width, Out* __restrict red, Out* __restrict green,
                Out* __restrict blue) const {
    const float offsets[] = {offsets_[0], offsets_[1], offsets_[2]},
                factors[] = {factors_[0], factors_[1], factors_[2]};
    for (int64_t x = 0; x < width; ++x) {
      Narrow((line[3 * x] - offsets[0]) * factors[0], red[x]);
      Narrow((line[3 * x + 1] - offsets[1]) * factors[1], green[x]);
      Narrow((line[3 * x + 2] - offsets[2]) * factors[2], blue[x]);
    }
  }

  int64_t channels_;
  bool is_planar_;
  bool rescales_ = false;
  Taps down_, across_;
  std::vector<float> offsets_, factors_;  // repeated along a row, so that normalising vectorises
  std::vector<float> blended_, line_;     // a row of the source's window, and one of the output
};

}  // namespace ginfeed
