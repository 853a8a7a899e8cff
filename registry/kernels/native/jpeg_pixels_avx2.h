// jpeg_pixels.h in AVX2. Most of its shuffles work on the two halves of a vector apart.
#pragma once

#include <immintrin.h>

#include <cstring>

#include "jpeg_pixels.h"

#define GINFEED_AVX2 __attribute__((target("avx2,bmi2")))

namespace ginfeed::jpeg {

struct Avx2Pixels {
  GINFEED_AVX2 static bool InverseDct(const Block& block, const Steps& steps, uint8_t* out, int64_t stride) {
    __m256i pairs[4], sums[8], excess = _mm256_setzero_si256();
    for (int i = 0; i < 4; ++i) {
      const __m256i values = Load(block, i);
      excess = _mm256_or_si256(excess, _mm256_subs_epu16(_mm256_abs_epi16(values), Load(steps.limits, i)));
      pairs[i] = _mm256_mullo_epi16(values, Load(steps.sizes, i));
    }
    Pass<kFirstShift>(pairs, sums);
    TurnToPairs(sums, pairs);
    Pass<kSecondShift>(pairs, sums);
    __m256i columns[4], furthest = _mm256_setzero_si256();
    for (int i = 0; i < 4; ++i) {
      columns[i] = _mm256_packs_epi32(sums[2 * i], sums[2 * i + 1]);
      furthest = _mm256_or_si256(furthest, _mm256_abs_epi16(columns[i]));
    }
    const __m256i left = ToRows(columns[0], columns[1]), right = ToRows(columns[2], columns[3]);
    StoreRows(_mm256_unpacklo_epi32(left, right), out, stride);
    StoreRows(_mm256_unpackhi_epi32(left, right), out + 2 * stride, stride);
    excess = _mm256_or_si256(excess, _mm256_subs_epu16(furthest, _mm256_set1_epi16(kFurthestPixel)));
    return _mm256_testz_si256(excess, excess);
  }

  GINFEED_AVX2 static void ToRgb(const uint8_t* y, const uint8_t* cb, const uint8_t* cr, int count, uint8_t* out) {
    if (count < 32) return PlainPixels::ToRgb(y, cb, cr, count, out);
    for (int done = 0; done < count; done += 32) {
      const int i = std::min(done, count - 32);  // the last 32 may overlap those before
      const __m256i luma = Load(y + i), blue = Load(cb + i), red = Load(cr + i), zero = _mm256_setzero_si256();
      __m256i low[3], high[3], planes[3];
      Convert(_mm256_unpacklo_epi8(luma, zero), _mm256_unpacklo_epi8(blue, zero), _mm256_unpacklo_epi8(red, zero), low);
      Convert(_mm256_unpackhi_epi8(luma, zero), _mm256_unpackhi_epi8(blue, zero), _mm256_unpackhi_epi8(red, zero),
              high);
      for (int c = 0; c < 3; ++c) planes[c] = _mm256_packus_epi16(low[c], high[c]);
      StoreInterleaved(planes, out + 3 * i);
    }
  }

 private:
  GINFEED_AVX2 static __m256i Load(const void* from) { return _mm256_loadu_si256(static_cast<const __m256i*>(from)); }
  GINFEED_AVX2 static __m256i Load(const Block& block, int part) { return Load(block.values + 16 * part); }

  // The first of each pair of int16 times one weight, plus the second times the other.
  GINFEED_AVX2 static __m256i Weigh(__m256i pairs, int first, int second) {
    return _mm256_madd_epi16(pairs, _mm256_set1_epi32(second * 65536 + (first & 0xFFFF)));
  }

  template <int kShift>
  GINFEED_AVX2 static void Pass(const __m256i (&pairs)[4], __m256i (&out)[8]) {
    __m256i even[4];
    for (int i = 0; i < 2; ++i) {
      const __m256i half = _mm256_set1_epi32(1 << (kShift - 1));
      const __m256i slow = _mm256_add_epi32(Weigh(pairs[0], kBasis[i][0], kBasis[i][1]), half);
      const __m256i fast = Weigh(pairs[1], kBasis[i][2], kBasis[i][3]);
      even[i] = _mm256_add_epi32(slow, fast);
      even[3 - i] = _mm256_sub_epi32(slow, fast);
    }
    for (int i = 0; i < 4; ++i) {
      const __m256i odd =
          _mm256_add_epi32(Weigh(pairs[2], kBasis[i][4], kBasis[i][5]), Weigh(pairs[3], kBasis[i][6], kBasis[i][7]));
      out[i] = _mm256_srai_epi32(_mm256_add_epi32(even[i], odd), kShift);
      out[7 - i] = _mm256_srai_epi32(_mm256_sub_epi32(even[i], odd), kShift);
    }
  }

  // From a vector for each row, whose frequencies are in `kPairOrder`, to one for each pair of frequencies.
  GINFEED_AVX2 static void TurnToPairs(const __m256i (&rows)[8], __m256i (&pairs)[4]) {
    __m256i firsts[2], seconds[2];  // of the two pairs in each half, for four rows
    for (int i = 0; i < 2; ++i) {
      const __m256 upper = _mm256_castsi256_ps(_mm256_packs_epi32(rows[4 * i], rows[4 * i + 1]));
      const __m256 lower = _mm256_castsi256_ps(_mm256_packs_epi32(rows[4 * i + 2], rows[4 * i + 3]));
      firsts[i] = _mm256_castps_si256(_mm256_shuffle_ps(upper, lower, _MM_SHUFFLE(2, 0, 2, 0)));
      seconds[i] = _mm256_castps_si256(_mm256_shuffle_ps(upper, lower, _MM_SHUFFLE(3, 1, 3, 1)));
    }
    pairs[0] = _mm256_permute2x128_si256(firsts[0], firsts[1], 0x20);
    pairs[1] = _mm256_permute2x128_si256(seconds[0], seconds[1], 0x20);
    pairs[2] = _mm256_permute2x128_si256(firsts[0], firsts[1], 0x31);
    pairs[3] = _mm256_permute2x128_si256(seconds[0], seconds[1], 0x31);
  }

  // From four columns of int16 around 0 to eight rows of four bytes around 128.
  GINFEED_AVX2 static __m256i ToRows(__m256i first_two, __m256i last_two) {
    const __m128i turn = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    const __m256i bytes = _mm256_xor_si256(_mm256_packs_epi16(first_two, last_two), _mm256_set1_epi8(-128));
    return _mm256_shuffle_epi8(bytes, _mm256_broadcastsi128_si256(turn));
  }

  // Stores the rows 0, 1, 4 and 5.
  GINFEED_AVX2 static void StoreRows(__m256i rows, uint8_t* out, int64_t stride) {
    const __m128i halves[2] = {_mm256_castsi256_si128(rows), _mm256_extracti128_si256(rows, 1)};
    for (int i = 0; i < 2; ++i, out += 4 * stride) {
      _mm_storeu_si64(out, halves[i]);
      _mm_storeu_si64(out + stride, _mm_unpackhi_epi64(halves[i], halves[i]));
    }
  }

  // Each of libjpeg's factors is split into a whole number and a fraction that fits in 16 bits.
  GINFEED_AVX2 static void Convert(__m256i y, __m256i cb, __m256i cr, __m256i (&rgb)[3]) {
    const __m256i blue = _mm256_sub_epi16(cb, _mm256_set1_epi16(128));
    const __m256i red = _mm256_sub_epi16(cr, _mm256_set1_epi16(128));
    __m256i green[2] = {_mm256_unpacklo_epi16(blue, red), _mm256_unpackhi_epi16(blue, red)};
    for (__m256i& half : green) {
      half = _mm256_srai_epi32(_mm256_add_epi32(Weigh(half, -22554, 65536 - 46802), _mm256_set1_epi32(32768)), 16);
    }
    const __m256i twice_blue = _mm256_add_epi16(blue, blue);
    rgb[0] = _mm256_add_epi16(_mm256_add_epi16(y, red), _mm256_mulhrs_epi16(red, _mm256_set1_epi16(13173)));
    rgb[1] = _mm256_add_epi16(_mm256_sub_epi16(y, red), _mm256_packs_epi32(green[0], green[1]));
    rgb[2] = _mm256_add_epi16(_mm256_add_epi16(y, twice_blue), _mm256_mulhrs_epi16(blue, _mm256_set1_epi16(-7471)));
  }

  // For each 16 bytes of the 48 that 16 pixels make, and each colour: the pixel of each byte, or -1 for another colour.
  static constexpr auto kPicks = [] {
    std::array<std::array<std::array<int8_t, 32>, 3>, 3> picks{};
    for (int byte = 0; byte < 48; ++byte) {
      for (int c = 0; c < 3; ++c) {
        auto& own = picks[byte / 16][c];
        own[byte % 16] = own[16 + byte % 16] = static_cast<int8_t>(byte % 3 == c ? byte / 3 : -1);
      }
    }
    return picks;
  }();

  GINFEED_AVX2 static void StoreInterleaved(const __m256i (&planes)[3], uint8_t* out) {
    for (int part = 0; part < 3; ++part) {
      __m256i bytes = _mm256_setzero_si256();
      for (int c = 0; c < 3; ++c) {
        bytes = _mm256_or_si256(bytes, _mm256_shuffle_epi8(planes[c], Load(kPicks[part][c].data())));
      }
      _mm_storeu_si128(reinterpret_cast<__m128i*>(out) + part, _mm256_castsi256_si128(bytes));
      _mm_storeu_si128(reinterpret_cast<__m128i*>(out) + 3 + part, _mm256_extracti128_si256(bytes, 1));
    }
  }
};

}  // namespace ginfeed::jpeg
