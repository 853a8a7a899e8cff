// From coefficients to RGB in plain C++, rounding as libjpeg does. jpeg_pixels_avx2.h gives the same bytes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "jpeg_block.h"

namespace ginfeed::jpeg {

inline uint8_t ClipToByte(int value) { return static_cast<uint8_t>(std::clamp(value, 0, 255)); }

struct PlainPixels {
  // False if the block's values are too large for a picture.
  static bool InverseDct(const Block& block, const Steps& steps, uint8_t* out, int64_t stride) {
    bool fits = true;
    int16_t frequencies[8][8], turned[8][8];
    int sums[8][8];
    for (int n = 0; n < 8; ++n) {
      for (int lane = 0; lane < 8; ++lane) {
        const int place = n / 2 * 16 + lane * 2 + n % 2;
        fits &= std::abs(block.values[place]) <= steps.limits.values[place];
        frequencies[n][lane] = static_cast<int16_t>(block.values[place] * steps.sizes.values[place]);
      }
    }
    Pass(frequencies, kFirstShift, sums);
    for (int row = 0; row < 8; ++row) {
      for (int n = 0; n < 8; ++n) turned[n][row] = static_cast<int16_t>(std::clamp(sums[row][n], -32768, 32767));
    }
    Pass(turned, kSecondShift, sums);
    for (int row = 0; row < 8; ++row) {
      for (int column = 0; column < 8; ++column) {
        fits &= std::abs(sums[column][row]) <= kFurthestPixel;
        out[row * stride + column] = ClipToByte(sums[column][row] + 128);
      }
    }
    return fits;
  }

  static void ToRgb(const uint8_t* __restrict y, const uint8_t* __restrict cb, const uint8_t* __restrict cr, int count,
                    uint8_t* __restrict out) {
    for (int i = 0; i < count; ++i) {
      const int blue = cb[i] - 128, red = cr[i] - 128;
      out[3 * i] = ClipToByte(y[i] + ((91881 * red + 32768) >> 16));
      out[3 * i + 1] = ClipToByte(y[i] + ((-22554 * blue - 46802 * red + 32768) >> 16));
      out[3 * i + 2] = ClipToByte(y[i] + ((116130 * blue + 32768) >> 16));
    }
  }

 private:
  // Eight transforms side by side.
  static void Pass(const int16_t (&frequencies)[8][8], int shift, int (&out)[8][8]) {
    for (int i = 0; i < 4; ++i) {
      for (int lane = 0; lane < 8; ++lane) {
        int even = 1 << (shift - 1), odd = 0;
        for (int n = 0; n < 4; ++n) {
          even += kBasis[i][n] * frequencies[n][lane];
          odd += kBasis[i][n + 4] * frequencies[n + 4][lane];
        }
        out[i][lane] = (even + odd) >> shift;
        out[7 - i][lane] = (even - odd) >> shift;
      }
    }
  }
};

// Doubles the width of a row of Cb or Cr with libjpeg's triangle filter. For 4:2:0, `far` is the other row that the
// result lies between, and for 4:2:2 it is `near`. `sums` has room for `count` + 2 values.
inline void Upsample(const uint8_t* near, const uint8_t* far, int count, bool is_420, uint16_t* __restrict sums,
                     uint8_t* __restrict out) {
  for (int i = 0; i < count; ++i) sums[i + 1] = static_cast<uint16_t>(3 * near[i] + far[i]);
  sums[0] = sums[1];
  sums[count + 1] = sums[count];
  const uint16_t left_bias = is_420 ? 8 : 4, right_bias = is_420 ? 7 : 8;
  for (int i = 0; i < count; ++i) {
    out[2 * i] = static_cast<uint8_t>(static_cast<uint16_t>(3 * sums[i + 1] + sums[i] + left_bias) >> 4);
    out[2 * i + 1] = static_cast<uint8_t>(static_cast<uint16_t>(3 * sums[i + 1] + sums[i + 2] + right_bias) >> 4);
  }
}

}  // namespace ginfeed::jpeg
