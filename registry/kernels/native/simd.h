// Chooses vector code at run time. Kernels are plain loops, which the compiler vectorises for each target.
#pragma once

namespace ginfeed {

#if defined(__x86_64__) && !defined(GINFEED_PLAIN)
#define GINFEED_X86

template <class Work>
__attribute__((target("avx2"), flatten)) void WithAvx2(const Work& work) {
  work();
}

// Runs `work`, and all that it calls in the same file, in the best instructions that this CPU has.
template <class Work>
void Vectorized(const Work& work) {
  __builtin_cpu_supports("avx2") ? WithAvx2(work) : work();
}

#else

template <class Work>
void Vectorized(const Work& work) {
  work();
}

#endif

}  // namespace ginfeed
