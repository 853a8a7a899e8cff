// The pixel loops of render.cc. A row of the output is blended along both axes, and then normalised and stored.
// Blends add up differences from their first tap. That keeps a flat area exact, for steps that drop fractions.
#pragma once

#include <algorithm>
#include <cstring>
#include <type_traits>
#include <utility>
#include <vector>

#include "byte_rows.h"
#include "narrow.h"
#include "simd.h"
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
  Resampler(int64_t width, int64_t channels, const float* offsets, const float* factors, bool is_planar, bool streams)
      : channels_(channels),
        is_planar_(is_planar),
        streams_(streams),
        offsets_(width * channels),
        factors_(width * channels),
        line_(width * channels + kSpare),
        staged_(streams ? width * channels : 0) {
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
    bool is_across_first = false;
    if constexpr (std::is_same_v<In, uint8_t>) is_across_first = !columns.is_straight() && PrepareRing();
    if (!is_across_first) blended_.assign(read + across_.most * channels_ + kSpare, 0);  // taps of no weight read on
    float* inside = &line_[columns.begin * channels_];
    std::fill(line_.begin(), line_.end(), fill);
    for (int64_t y = 0; y < rows.length; ++y) {
      if (y == rows.end) std::fill(line_.begin(), line_.end(), fill);
      const bool is_inside = y >= rows.begin && y < rows.end && read > 0;
      if (is_inside && is_across_first) {
        if constexpr (std::is_same_v<In, uint8_t>) BlendAcrossThenDown(source, y - rows.begin, inside, fill);
      } else if (is_inside) {
        const In* first = source.corner + down_.firsts[y - rows.begin] * source.stride;
        auto row_at = [=](int64_t tap) { return first + tap * source.stride; };
        BlendDown(row_at, y - rows.begin, read, columns.is_straight() ? inside : blended_.data());
        if (!columns.is_straight()) BlendAcross(inside, fill);
      }
      Out* row = streams_ ? reinterpret_cast<Out*>(staged_.data()) : out + y * written;
      const int64_t stride = streams_ ? written : plane;
      planes > 1 ? StorePlanes(written, stride, row)
                 : Store(line_.data(), offsets_.data(), factors_.data(), written, row);
      for (int64_t p = 0; p < planes; ++p, row += stride) {
        if (rows.is_padded_late) {
          Out padding;
          Narrow(fill, padding);
          std::fill_n(row, is_inside ? columns.begin * depth : written, padding);
          if (is_inside) std::fill(row + columns.end * depth, row + written, padding);
        }
        if (streams_) Stream(row, written * sizeof(Out), out + p * plane + y * written);
      }
    }
    if (streams_) FinishStreaming();
  }

  // Masks take the nearest pixel, and never pass through a float.
  void Render(const Axes& axes, Source<int32_t> source, int32_t fill, int32_t* out) {
    CopyNearest(axes, source, fill, out);
  }

 private:
  static constexpr int kSpare = 8;  // values that a loop may read or write past a row's end
  using Pixel = Floats4;            // RGB and a lane to spare

  template <class T>
  void CopyNearest(const Axes& axes, Source<T> source, T fill, T* out) {
    const Axis &rows = axes.rows, &columns = axes.columns;
    down_.Compute(rows);
    across_.Compute(columns);
    const int64_t count = columns.end - columns.begin, channels = channels_, written = columns.length * channels;
    const int64_t* firsts = across_.firsts.data();
    for (int64_t y = 0; y < rows.length; ++y, out += written) {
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

  // Whether uint8 is best blended across first, which is so unless the image shrinks a lot.
  bool PrepareRing() {
    const auto rows = static_cast<int64_t>(down_.firsts.size());
    const bool is_cheap = std::min(down_.window.size(), rows * down_.most) <= 2 * rows;
    if (!is_cheap || across_.firsts.empty() || !byte_rows_.Prepare(across_, channels_)) return false;
    size_t slots = 1;
    while (static_cast<int64_t>(slots) < down_.most) slots *= 2;
    held_.assign(slots, -1);
    ring_.resize(slots * byte_rows_.length());
    return true;
  }

  void BlendAcrossThenDown(Source<uint8_t> source, int64_t y, float* line, float fill) {
    const int64_t count = across_.firsts.size() * channels_;
    const int64_t first = down_.firsts[y], last_slot = held_.size() - 1, length = byte_rows_.length();
    if (down_.most == 1) {
      byte_rows_.Resample(source.corner + first * source.stride, line);
      return std::fill(line + count, line + length, fill);
    }
    auto row_at = [=, ring = ring_.data()](int64_t tap) { return ring + ((first + tap) & last_slot) * length; };
    for (int64_t tap = 0; tap < down_.counts[y]; ++tap) {
      if (std::exchange(held_[(first + tap) & last_slot], first + tap) == first + tap) continue;
      byte_rows_.Resample(source.corner + (first + tap) * source.stride, row_at(tap));
    }
    BlendDown(row_at, y, count, line);
  }

  // `row_at` gives the values of each tap.
  template <class RowAt>
  void BlendDown(RowAt row_at, int64_t y, int64_t length, float* line) const {
    const float* weights = &down_.weights[y * down_.most];
    const int64_t count = down_.counts[y];
    switch (count) {
      case 1:
        return AddRows<0, false>(row_at, 1, weights, length, line);
      case 2:
        return AddRows<1, false>(row_at, 1, weights, length, line);
      case 3:
        return AddRows<2, false>(row_at, 1, weights, length, line);
    }
    AddRows<3, false>(row_at, 1, weights, length, line);
    int64_t tap = 4;
    for (; tap + 3 <= count; tap += 3) AddRows<3, true>(row_at, tap, weights, length, line);
    if (tap + 2 == count) return AddRows<2, true>(row_at, tap, weights, length, line);
    if (tap + 1 == count) return AddRows<1, true>(row_at, tap, weights, length, line);
  }

  // Adds `kCount` taps, from `first` on, to the base row or to what `line` holds already.
  template <int kCount, bool kContinues, class RowAt>
  static void AddRows(RowAt row_at, int64_t first, const float* __restrict weights, int64_t length,
                      float* __restrict line) {
    decltype(row_at(0)) rows[kCount + 1] = {row_at(0)};
    float own[kCount + 1] = {};
    for (int k = 1; k <= kCount; ++k) {
      rows[k] = row_at(first + k - 1);
      own[k] = weights[first + k - 1];
    }
    int64_t i = 0;
    auto add_while_one_fits = [&](auto& sum) {
      auto start = sum, tap = sum;
      for (constexpr int64_t kStep = sizeof sum / sizeof(float); i + kStep <= length; i += kStep) {
        Load(rows[0] + i, start);
        sum = start;
        if (kContinues) Load(line + i, sum);
        for (int k = 1; k <= kCount; ++k) {
          Load(rows[k] + i, tap);
          sum += (tap - start) * own[k];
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
  bool is_planar_, streams_;
  bool rescales_ = false;
  Taps down_, across_;
  std::vector<float> offsets_, factors_;  // repeated along a row, so that normalising vectorises
  std::vector<float> blended_, line_;     // a row of the source's window, and one of the output
  std::vector<float> staged_;             // room for a row of any dtype, on its way past the caches
  ByteRows byte_rows_;
  std::vector<float> ring_;    // the last rows of the source that it has resampled,
  std::vector<int64_t> held_;  // and their numbers
};

}  // namespace ginfeed
