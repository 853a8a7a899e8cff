// Affine and perspective warps of an [H, W, C] image or mask. Pixel (x, y) is sampled at `matrix @ (x, y, 1)`.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <memory>
#include <vector>

#include "border.h"
#include "edits.h"
#include "rgb.h"
#include "simd.h"
#include "vectors.h"

namespace ginfeed {
namespace {

constexpr int64_t kLongestSide = std::numeric_limits<int32_t>::max() / 2;
constexpr int64_t kSmallPixels = 32768 / kRgb;

struct Warp {
  int32_t height, width, out_height, out_width;
  int64_t channels;
  const float* matrix;
  bool is_perspective;
  Border border;
  bool rounds_once = int64_t{height} * width <= kSmallPixels;  // as in affine.py
};

// Where the pixels of one output row are sampled, along one axis.
struct Positions {
  std::vector<float> exact;
  std::vector<int32_t> nearest;  // rounded half away from zero. NaN, and what does not fit, lies far outside

  explicit Positions(int32_t width) : exact(width), nearest(width) {}

  void Compute(const Warp& warp, int axis, int32_t y) {
    constexpr float kLimit = 2147483648.0f;
    const int32_t width = warp.out_width;
    float* __restrict out = exact.data();
    int32_t* __restrict rounded = nearest.data();
    auto line = [&](int row) {
      const float *at = warp.matrix + 3 * row, slope = at[0], of_row = at[1] * static_cast<float>(y), offset = at[2];
      return [=](int32_t x) { return slope * static_cast<float>(x) + of_row + offset; };
    };
    const auto position = line(axis);
    if (warp.rounds_once) {
      const float *at = warp.matrix + 3 * axis, of_row = at[1] * static_cast<float>(y), offset = at[2];
      const double slope = at[0];
      for (int32_t x = 0; x < width; ++x) out[x] = static_cast<float>(slope * x + of_row) + offset;
    } else {
      for (int32_t x = 0; x < width; ++x) out[x] = position(x);
    }
    if (warp.is_perspective) {
      const auto depth = line(2);
      for (int32_t x = 0; x < width; ++x) out[x] /= depth(x);
    }
    const float tie_break = warp.is_perspective ? 1e-3f : 0;  // as in affine.py
    for (int32_t x = 0; x < width; ++x) {
      const float moved = out[x] + tie_break, nudged = moved + std::copysign(0.5f, moved);
      rounded[x] = static_cast<int32_t>(std::fabs(nudged) < kLimit ? nudged : -kLimit);
    }
  }
};

bool IsInside(int32_t position, int32_t side) { return static_cast<uint32_t>(position) < static_cast<uint32_t>(side); }

// A pixel of `kChannels` is copied without a call. 0 stands for any number.
template <int64_t kChannels, class T>
void TakeNearest(const Warp warp, const T* pixels, const T* fill, T* out) {
  const int64_t channels = kChannels ? kChannels : warp.channels;
  Positions across(warp.out_width), down(warp.out_width);
  const int32_t *columns = across.nearest.data(), *rows = down.nearest.data();
  auto pixel = [=](int64_t row, int64_t column) { return pixels + (row * warp.width + column) * channels; };
  auto outside = [=](int32_t row, int32_t column) {
    if (warp.border == Border::kConstant) return fill;
    return pixel(Reflected(row, warp.height, warp.border), Reflected(column, warp.width, warp.border));
  };
  for (int32_t y = 0; y < warp.out_height; ++y) {
    Vectorized([&] { across.Compute(warp, 0, y), down.Compute(warp, 1, y); });
    for (int32_t x = 0; x < warp.out_width; ++x, out += channels) {
      const int32_t row = rows[x], column = columns[x];
      const bool is_inside = IsInside(row, warp.height) && IsInside(column, warp.width);
      std::memcpy(out, is_inside ? pixel(row, column) : outside(row, column), channels * sizeof(T));
    }
  }
}

constexpr int64_t kLanes = 4, kMargin = 2;  // channels are blended four at a time

// Leaves the fraction of each position, which is first kept within the image, and gives its whole part plus `offset`.
void SplitPositions(float* __restrict at, int64_t count, float last, int32_t offset, int32_t* __restrict wholes) {
  for (int64_t x = 0; x < count; ++x) {
    const float inside = Min(Max(-0.5f, at[x]), last);  // and not NaN
    const int32_t whole = static_cast<int32_t>(inside + 1) - 1;
    wholes[x] = whole + offset;
    at[x] = inside - static_cast<float>(whole);
  }
}

template <class T>
void CopyLanes(const T* from, int64_t lanes, T* to) {
  if (lanes == kRgb) {  // with no call
    to[0] = from[0], to[1] = from[1], to[2] = from[2];
  } else {
    std::copy_n(from, lanes, to);
  }
}

// Each position's first tap, counted from the margin's start, and the weights of all `kTaps`.
template <int kTaps>
struct Taps : Positions {
  std::vector<int32_t> firsts;
  std::vector<float> weights;  // [kTaps, width]

  explicit Taps(int32_t width) : Positions(width), firsts(width), weights(kTaps * int64_t{width}) {}

  void Compute(const Warp& warp, int axis, int32_t y) {
    Positions::Compute(warp, axis, y);
    const int64_t width = warp.out_width;
    const auto side = static_cast<float>(axis ? warp.height : warp.width);
    float* __restrict at = exact.data();
    if (warp.border != Border::kConstant) {
      const float edge = warp.border == Border::kMirror ? 0.5f : 0, half = std::max(side - 1 + 2 * edge, 1.0f);
      for (int64_t x = 0; x < width; ++x) {
        const float moved = at[x] + edge;
        at[x] = std::fabs(moved - 2 * half * std::floor(moved / (2 * half) + 0.5f)) - edge;
      }
    }
    SplitPositions(at, width, side - 0.5f, kMargin + 1 - kTaps / 2, firsts.data());
    for (int tap = 0; tap < kTaps; ++tap) {
      // Polynomials in the fraction. The cubic is that of Pillow's warps: Keys', with a = -1.
      constexpr float kLinear[4][4] = {{1, -1}, {0, 1}};
      constexpr float kCubic[4][4] = {{0, -1, 2, -1}, {1, 0, -2, 1}, {0, 1, 1, -1}, {0, 0, -1, 1}};
      const float* terms = kTaps == 2 ? kLinear[tap] : kCubic[tap];
      const float a = terms[0], b = terms[1], c = terms[2], d = terms[3];
      float* __restrict weight = &weights[tap * width];
      for (int64_t x = 0; x < width; ++x) weight[x] = a + at[x] * (b + at[x] * (c + at[x] * d));
    }
  }
};

// Up to `kLanes` channels of each pixel, with the edges repeated into a margin, so that taps need no checks.
template <class T>
void Pad(const Warp warp, const T* pixels, int64_t lanes, T* line, float* __restrict out) {
  const int64_t length = (warp.width + 2 * kMargin) * kLanes;
  for (int64_t y = -kMargin; y < warp.height + kMargin; ++y, out += length) {
    T* to = line;
    const T* row = pixels + std::clamp<int64_t>(y, 0, warp.height - 1) * warp.width * warp.channels;
    for (int64_t x = -kMargin; x < warp.width + kMargin; ++x, to += kLanes) {
      const T* pixel = row + std::clamp<int64_t>(x, 0, warp.width - 1) * warp.channels;
      CopyLanes(pixel, lanes, to);
    }
    Vectorized([=] { std::copy_n(line, length, out); });
  }
}

// Pillow drops the fraction. The nudge keeps a flat area from losing a level to rounding.
void Store(const float* __restrict values, int64_t count, uint8_t* __restrict out) {
  for (int64_t i = 0; i < count; ++i) out[i] = ToLevel(values[i] + 1e-3f);
}
void Store(const float* values, int64_t count, float* out) { std::copy_n(values, count, out); }

template <int kTaps, class T>
void Interpolate(const Warp warp, const T* pixels, const T* fill, T* out) {
  const int64_t width = warp.out_width, stride = (warp.width + 2 * kMargin) * kLanes;
  const std::unique_ptr<float[]> padded(new float[(warp.height + 2 * kMargin) * stride]);
  std::vector<T> narrowed(std::max(stride, width * kLanes));
  std::vector<float> line(width * kLanes);
  Taps<kTaps> across(warp.out_width), down(warp.out_width);
  auto blend_row = [&across, &down, width, stride, source = padded.get(), blended = line.data(),
                    stored = narrowed.data()] {
    const float *of_columns = across.weights.data(), *of_rows = down.weights.data();
    const int32_t *columns = across.firsts.data(), *rows = down.firsts.data();
    for (int64_t x = 0; x < width; ++x) {
      const float* corner = source + rows[x] * stride + columns[x] * kLanes;
      Floats4 sum{};
      for (int pair = 0; pair < kTaps; pair += 2) {  // of columns
        Floats8 both{}, tap;
        for (int row = 0; row < kTaps; ++row) {
          Load(corner + row * stride + pair * kLanes, tap);
          both += tap * of_rows[row * width + x];
        }
        sum += Floats4{both[0], both[1], both[2], both[3]} * of_columns[pair * width + x];
        sum += Floats4{both[4], both[5], both[6], both[7]} * of_columns[(pair + 1) * width + x];
      }
      std::memcpy(blended + x * kLanes, &sum, sizeof sum);
    }
    Store(blended, width * kLanes, stored);
  };
  for (int64_t first = 0; first < warp.channels; first += kLanes) {
    const int64_t lanes = std::min(kLanes, warp.channels - first);
    Pad(warp, pixels + first, lanes, narrowed.data(), padded.get());
    const int32_t *columns = across.nearest.data(), *rows = down.nearest.data();
    const T* stored = narrowed.data();
    T* to = out + first;
    for (int32_t y = 0; y < warp.out_height; ++y) {
      Vectorized([&] { across.Compute(warp, 0, y), down.Compute(warp, 1, y), blend_row(); });
      for (int64_t x = 0; x < width; ++x, to += warp.channels) {
        const bool is_inside = IsInside(rows[x], warp.height) && IsInside(columns[x], warp.width);
        const T* from = is_inside || warp.border != Border::kConstant ? stored + x * kLanes : fill + first;
        CopyLanes(from, lanes, to);
      }
    }
  }
}

template <class T>
void BlendRows(const T* __restrict upper, const T* __restrict lower, float of_upper, float of_lower, int64_t count,
               float* __restrict out) {
  int64_t i = 0;
  for (Floats8 first, second; i + 8 <= count; i += 8) {
    Load(upper + i, first), Load(lower + i, second);
    first = first * of_upper + second * of_lower;
    std::memcpy(out + i, &first, sizeof first);
  }
  for (; i < count; ++i) out[i] = upper[i] * of_upper + lower[i] * of_lower;
}

// Of RGB pixels. It writes one value past the last.
void BlendColumns(const float* __restrict line, const int32_t* __restrict firsts, const float* __restrict weights,
                  int64_t width, float* __restrict out) {
#pragma GCC unroll 4
  for (int64_t x = 0; x < width; ++x) {
    Floats4 left, right;
    const float* pixel = line + int64_t{firsts[x]} * kRgb;
    Load(pixel, left), Load(pixel + kRgb, right);
    left += (right - left) * weights[width + x];
    std::memcpy(out + x * kRgb, &left, sizeof left);
  }
}

// A bilinear warp that only scales and shifts. It blends whole rows and then columns, and reads only what it needs.
template <class T>
void InterpolateUpright(const Warp warp, const T* pixels, const T* fill, T* out) {
  const int64_t width = warp.out_width, stride = int64_t{warp.width} * kRgb;
  Taps<2> across(warp.out_width), down(1);
  Warp one_column = warp;
  one_column.out_width = 1;
  across.Compute(warp, 0, 0);
  const auto [least, most] = std::minmax_element(across.firsts.begin(), across.firsts.end());
  const int64_t begin = std::max<int64_t>(*least - kMargin, 0) * kRgb;
  const int64_t end = std::min<int64_t>(*most - kMargin + 2, warp.width) * kRgb;
  std::vector<float> blended(stride + 2 * kMargin * kRgb + kLanes), line(width * kRgb + kLanes);
  std::vector<int64_t> outside;
  for (int64_t x = 0; x < width; ++x) {
    if (!IsInside(across.nearest[x], warp.width)) outside.push_back(x);
  }
  for (int32_t y = 0; y < warp.out_height; ++y, out += width * kRgb) {
    down.Compute(one_column, 1, y);
    if (!IsInside(down.nearest[0], warp.height)) {
      for (int64_t x = 0; x < width; ++x) CopyLanes(fill, kRgb, out + x * kRgb);
      continue;
    }
    auto row = [&](int tap) {
      return pixels + std::clamp<int64_t>(down.firsts[0] - kMargin + tap, 0, warp.height - 1) * stride;
    };
    Vectorized([&] {
      float* inside = &blended[kMargin * kRgb];
      BlendRows(row(0) + begin, row(1) + begin, down.weights[0], down.weights[1], end - begin, inside + begin);
      for (int c = 0; c < kRgb; ++c) inside[c - kRgb] = inside[c], inside[stride + c] = inside[stride - kRgb + c];
      BlendColumns(blended.data(), across.firsts.data(), across.weights.data(), width, line.data());
      Store(line.data(), width * kRgb, out);
    });
    for (const int64_t x : outside) CopyLanes(fill, kRgb, out + x * kRgb);
  }
}

template <class T>
void Sample(const Warp& warp, int32_t taps, const T* pixels, const T* fill, T* out) {
  Require(taps == 1 || taps == 2 || taps == 4, "the taps must be 1, 2 or 4");
  if (taps == 1) {
    if (warp.channels == 1) return TakeNearest<1>(warp, pixels, fill, out);
    return warp.channels == kRgb ? TakeNearest<kRgb>(warp, pixels, fill, out) : TakeNearest<0>(warp, pixels, fill, out);
  }
  Require(!std::is_same_v<T, int32_t>, "a mask's ids cannot be blended");
  if constexpr (!std::is_same_v<T, int32_t>) {
    Require(std::max(warp.height, warp.width) <= 1 << 22, "a side is too long to interpolate");
    const bool is_upright = !warp.is_perspective && warp.matrix[1] == 0 && warp.matrix[3] == 0;
    if (taps == 2 && is_upright && warp.channels == kRgb && warp.border == Border::kConstant) {
      return InterpolateUpright(warp, pixels, fill, out);
    }
    taps == 2 ? Interpolate<2>(warp, pixels, fill, out) : Interpolate<4>(warp, pixels, fill, out);
  }
}

// `taps` is how many pixels are read along each axis: 1 is nearest, 2 bilinear and 4 bicubic. A `size` of
// zeros is the image's.
void AffineOp(const Call& call) {
  const Tensor image = call.Input(0), matrix = call.Input(1), fill = call.Input(2);
  image.RequireShape({kAny, kAny, kAny});
  matrix.RequireShape({kAny, 3});
  Require(matrix.side(0) == 2 || matrix.side(0) == 3, "the matrix must be 2 by 3, or 3 by 3");
  fill.RequireShape({image.side(2)});
  const Border border = BorderOf(call.Input(3).scalar<int32_t>());
  const auto taps = call.Input(4).scalar<int32_t>();
  const Tensor size = call.Input(5);
  size.RequireShape({2});
  const int32_t* sides = size.data<int32_t>();
  const bool keeps_size = sides[0] == 0 && sides[1] == 0;
  const Tensor result = call.Output(0, keeps_size ? image.shape() : Shape{sides[0], sides[1], image.side(2)});
  if (BytesOf(image.dtype(), result.shape()) == 0) return;
  Require(BytesOf(image.dtype(), image.shape()) > 0, "the image has no pixels");
  Require(std::max(image.side(0), image.side(1)) <= kLongestSide, "a side is too long");

  auto side = [](const Tensor& tensor, size_t axis) { return static_cast<int32_t>(tensor.side(axis)); };
  const Warp warp{side(image, 0), side(image, 1),       side(result, 0),     side(result, 1),
                  image.side(2),  matrix.data<float>(), matrix.side(0) == 3, border};
  WithType(image.dtype(), [&](auto value) {
    using T = decltype(value);
    Sample<T>(warp, taps, image.data<T>(), fill.data<T>(), result.data<T>());
  });
}

[[maybe_unused]] const bool kRegistered =
    Register<AffineOp>({"GinfeedAffine",
                        {"image: T", "matrix: float", "fill: T", "border: int32", "taps: int32", "size: int32"},
                        {"result: T"},
                        {"T: {uint8, int32, float}"}});

}  // namespace

// The arguments are the border, the taps, the fill of each channel, and the matrix.
void Affine(Canvas& canvas, Arguments arguments) {
  const int64_t channels = canvas.channels, entries = arguments.size() - 2 - channels;
  Require(entries == 6 || entries == 9, "the matrix must be 2 by 3, or 3 by 3");
  Require(std::max(canvas.height, canvas.width) <= kLongestSide, "a side is too long");
  const auto height = static_cast<int32_t>(canvas.height), width = static_cast<int32_t>(canvas.width);
  const Border border = BorderOf(arguments.Whole(0, -1, 9));
  const Warp warp{height, width, height, width, channels, arguments.Span(2 + channels, entries), entries == 9, border};
  WithType(canvas.dtype(), [&](auto value) {
    using T = decltype(value);
    std::vector<T> fill(channels);
    for (int64_t c = 0; c < channels; ++c) {
      if constexpr (std::is_same_v<T, float>) {
        fill[c] = arguments[2 + c];
      } else {
        fill[c] = static_cast<T>(arguments.Whole(2 + c, std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
      }
    }
    const T* pixels = canvas.Read<T>(Layout::kPixels);
    Sample<T>(warp, static_cast<int32_t>(arguments.Whole(1, 0, 9)), pixels, fill.data(), canvas.Replace<T>());
  });
}

}  // namespace ginfeed
