// The 64 coefficients of a block of 8 by 8 pixels, in the order in which the inverse DCT wants them.
#pragma once

#include <array>
#include <cstdint>

namespace ginfeed::jpeg {

// The inverse DCT takes frequencies in these pairs, since one instruction multiplies and adds two neighbours.
inline constexpr int kPairOrder[8] = {0, 4, 2, 6, 1, 3, 5, 7};
inline constexpr int kPlaceInPairs[8] = {0, 4, 2, 5, 1, 6, 3, 7};  // the inverse

constexpr int PlaceOf(int row, int column) {
  return kPlaceInPairs[row] / 2 * 16 + kPlaceInPairs[column] * 2 + kPlaceInPairs[row] % 2;
}

inline constexpr int kSparePlace = 64;

// The place of the coefficient that a file has as its nth, counted from 1. Any other number gives the spare place.
inline constexpr std::array<uint8_t, 256> kPlaces = [] {
  std::array<uint8_t, 256> places{};
  for (uint8_t& place : places) place = kSparePlace;
  int number = 0;
  for (int diagonal = 0; diagonal < 15; ++diagonal) {
    for (int step = 0; step <= diagonal; ++step) {
      const int row = diagonal % 2 ? step : diagonal - step, column = diagonal - row;
      if (row < 8 && column < 8) places[++number] = static_cast<uint8_t>(PlaceOf(row, column));
    }
  }
  return places;
}();

struct alignas(32) Block {
  int16_t values[kSparePlace + 1] = {};
};

// A component's table of quantization.
struct Steps {
  Block sizes;
  Block limits;  // the highest coefficients whose products with `sizes` fit in 16 bits
};

// libjpeg's own versions disagree about a pixel that lies further from grey before it is clipped. No encoder makes one.
inline constexpr int kFurthestPixel = 511;

// libjpeg's accurate inverse DCT as a matrix, times 2^13. `kBasis[i][n]` is what the frequency `kPairOrder[n]` adds
// to pixel i. Pixel 7 - i gets the same from the first four, and the opposite from the others.
inline constexpr int kBasis[4][8] = {
    {8192, 8192, 10703, 4433, 11363, 9633, 6437, 2260},
    {8192, -8192, 4433, -10704, 9633, -2259, -11362, -6436},
    {8192, -8192, -4433, 10704, 6437, -11362, 2261, 9633},
    {8192, 8192, -10703, -4433, 2260, -6436, 9633, -11363},
};
inline constexpr int kFirstShift = 11, kSecondShift = 18;  // after the pass down the columns, and along the rows

}  // namespace ginfeed::jpeg
