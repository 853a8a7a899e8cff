// Resamples rows of uint8 along their length, eight values at a time. A byte shuffle puts each tap's values in place.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

#include "simd.h"
#include "taps.h"
#include "vectors.h"

namespace ginfeed {

class ByteRows {
 public:
  // False if neighbouring values of the output lie too far apart in the source.
  bool Prepare(const Taps& across, int64_t channels) {
    const auto positions = static_cast<int64_t>(across.firsts.size());
    const int64_t count = (positions * channels + kValues - 1) / kValues;
    channels_ = channels;
    taps_ = across.most;
    read_ = across.window.size() * channels;
    groups_.resize(count);
    weights_.resize(count * (taps_ - 1) * kValues);
    int64_t position = 0, channel = 0;
    for (int64_t number = 0; number < count; ++number) {
      int64_t sources[kValues];
      for (int lane = 0; lane < kValues; ++lane) {
        sources[lane] = across.firsts[position] * channels + channel;
        for (int64_t tap = 1; tap < taps_; ++tap) {
          weights_[(number * (taps_ - 1) + tap - 1) * kValues + lane] = across.weights[position * taps_ + tap];
        }
        if (++channel < channels) continue;
        channel = 0;
        position = std::min(position + 1, positions - 1);  // spare lanes repeat the last pixel
      }
      if (!groups_[number].Aim(sources)) return false;
    }
    bytes_.assign(read_ + taps_ * channels + kReach, 0);  // taps of no weight read past the window
    return true;
  }

  // Of a resampled row, with its spare lanes.
  int64_t length() const { return static_cast<int64_t>(groups_.size()) * kValues; }

  // `row` starts at the window.
  void Resample(const uint8_t* row, float* out) {
    std::memcpy(bytes_.data(), row, read_);
#ifdef GINFEED_X86
    if (HasAvx2()) return WithAvx2([&] { ResampleWith<Shuffle>(out); });
#endif
    ResampleWith<Pick>(out);
  }

 private:
  static constexpr int kValues = 8, kHalf = 4, kReach = 16;

  // Where the first tap of eight values lies. Each half of them is within `kReach` bytes of its start.
  struct Group {
    uint32_t offsets[kValues];  // in the lowest byte. The others have the bit that makes a shuffle give zero
    int64_t starts[2];

    bool Aim(const int64_t* sources) {
      bool fits = true;
      for (int half = 0; half < 2; ++half) {
        const int64_t* own = sources + half * kHalf;
        starts[half] = std::min(std::min(own[0], own[1]), std::min(own[2], own[3]));
        for (int lane = 0; lane < kHalf; ++lane) {
          fits &= own[lane] - starts[half] < kReach;
          offsets[half * kHalf + lane] = static_cast<uint32_t>(own[lane] - starts[half]) | 0x80808000;
        }
      }
      return fits;
    }
  };

  struct Pick {
    static void Load(const uint8_t* bytes, const Group& group, Floats8& to) {
      auto at = [&](int lane) { return bytes[group.starts[lane / kHalf] + (group.offsets[lane] & 0xff)]; };
      to = __builtin_convertvector(Ints8{at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)}, Floats8);
    }
  };

#ifdef GINFEED_X86
  struct Shuffle {
    __attribute__((target("avx2"))) static void Load(const uint8_t* bytes, const Group& group, Floats8& to) {
      auto half = [&](int number) { return reinterpret_cast<const __m128i*>(bytes + group.starts[number]); };
      const __m256i both =
          _mm256_inserti128_si256(_mm256_castsi128_si256(_mm_loadu_si128(half(0))), _mm_loadu_si128(half(1)), 1);
      const __m256i offsets = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(group.offsets));
      to = _mm256_cvtepi32_ps(_mm256_shuffle_epi8(both, offsets));
    }
  };
#endif

  template <class Loader>
  void ResampleWith(float* out) const {
    switch (taps_) {
      case 1:
        return Blend<Loader, 1>(out);
      case 2:
        return Blend<Loader, 2>(out);
      case 3:
        return Blend<Loader, 3>(out);
      case 4:
        return Blend<Loader, 4>(out);
      case 5:
        return Blend<Loader, 5>(out);
      case 6:
        return Blend<Loader, 6>(out);
      default:
        return Blend<Loader, 0>(out);
    }
  }

  // `kTaps` unrolls the inner loop, unless it is 0.
  template <class Loader, int kTaps>
  void Blend(float* __restrict out) const {
    const int64_t taps = kTaps ? kTaps : taps_, channels = channels_;
    const uint8_t* bytes = bytes_.data();
    const float* weights = weights_.data();
    for (const Group& group : groups_) {
      Floats8 start, tap, weight;
      Loader::Load(bytes, group, start);
      Floats8 sum = start;
      for (int64_t k = 1; k < taps; ++k, weights += kValues) {
        Loader::Load(bytes + k * channels, group, tap);
        Load(weights, weight);
        sum += (tap - start) * weight;
      }
      std::memcpy(out, &sum, sizeof sum);
      out += kValues;
    }
  }

  int64_t channels_ = 0, taps_ = 0, read_ = 0;
  std::vector<Group> groups_;
  std::vector<float> weights_;  // [groups, taps after the first, kValues]
  std::vector<uint8_t> bytes_;  // a copy of the row, with room to read past its end
};

}  // namespace ginfeed
