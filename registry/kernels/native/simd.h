// Chooses vector code at run time. Most kernels are plain loops, which the compiler vectorises for each target.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#if defined(__x86_64__) && !defined(GINFEED_PLAIN)
#define GINFEED_X86
#include <immintrin.h>
#endif

namespace ginfeed {

#ifdef GINFEED_X86

inline bool HasAvx2() { return __builtin_cpu_supports("avx2"); }

template <class Work>
__attribute__((target("avx2"), flatten, noinline)) void WithAvx2(const Work& work) {
  work();
}

// Runs `work`, and all that it calls in the same file, in the best instructions that this CPU has.
template <class Work>
void Vectorized(const Work& work) {
  HasAvx2() ? WithAvx2(work) : work();
}

// Copies past the caches, so that the memory is not read first. Other threads see it after `FinishStreaming`.
inline void Stream(const void* source, int64_t bytes, void* target) {
  const char* from = static_cast<const char*>(source);
  char* to = static_cast<char*>(target);
  if ((reinterpret_cast<uintptr_t>(to) | bytes) % 4 != 0) return static_cast<void>(std::memcpy(to, from, bytes));
  auto stream_word = [&](int64_t i) {
    int word;
    std::memcpy(&word, from + i, 4);
    _mm_stream_si32(reinterpret_cast<int*>(to + i), word);
  };
  int64_t i = 0;
  for (; i < bytes && reinterpret_cast<uintptr_t>(to + i) % 16 != 0; i += 4) stream_word(i);
#pragma GCC unroll 4
  for (; i + 16 <= bytes; i += 16) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + i), _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i)));
  }
  for (; i < bytes; i += 4) stream_word(i);
}

inline void FinishStreaming() { _mm_sfence(); }

#else

template <class Work>
void Vectorized(const Work& work) {
  work();
}

inline void Stream(const void* source, int64_t bytes, void* target) { std::memcpy(target, source, bytes); }
inline void FinishStreaming() {}

#endif

// A buffer of this size will have left the caches before it is read.
inline constexpr int64_t kStreamedBytes = 8 << 20;

}  // namespace ginfeed
