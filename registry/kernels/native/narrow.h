// Conversions from float32 to each dtype that a batch can have, written so that they vectorise. Ties go to even.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace ginfeed {

struct Bfloat16 {
  uint16_t bits;
};
struct Half {
  uint16_t bits;
};

template <class To, class From>
To BitCast(From value) {
  To result;
  std::memcpy(&result, &value, sizeof result);
  return result;
}

inline void Narrow(float value, float& out) { out = value; }

// Clips to 0..255, and makes NaN 0. Compilers vectorise this on the bits far better than two comparisons of floats.
inline float ClipToLevels(float value) {
  const int32_t positive = BitCast<int32_t>(value) & -static_cast<int32_t>(value > 0);
  return BitCast<float>(std::min(positive, BitCast<int32_t>(255.0f)));
}

inline void Narrow(float value, uint8_t& out) {
  out = static_cast<uint8_t>(
      BitCast<uint32_t>(ClipToLevels(value) + 0x1p23f));  // the sum has no bits left for a fraction
}

inline void Narrow(float value, Bfloat16& out) {
  const auto bits = BitCast<uint32_t>(value);
  out.bits = static_cast<uint16_t>(value == value ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fc0);
}

inline void Narrow(float value, Half& out) {
  constexpr uint32_t kSmallestNormal = 113 << 23, kOverflow = 143 << 23, kInfinity = 255 << 23, kRebias = 112 << 23;
  const uint32_t bits = BitCast<uint32_t>(value), size = bits & 0x7fffffff;
  const uint32_t normal = (size - kRebias + 0xfff + (size >> 13 & 1)) >> 13;
  // The last bit of 0.5 is worth what a subnormal half's is.
  const uint32_t subnormal = BitCast<uint32_t>(BitCast<float>(size) + .5f) - BitCast<uint32_t>(.5f);
  const uint32_t finite = size < kSmallestNormal ? subnormal : normal, special = size > kInfinity ? 0x7e00 : 0x7c00;
  out.bits = static_cast<uint16_t>((bits >> 16 & 0x8000) | (size < kOverflow ? finite : special));
}

}  // namespace ginfeed
