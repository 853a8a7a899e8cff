// `Canvas`: an image while it is edited. It stays in two buffers, and so in the core's cache, from edit to edit.
#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <utility>

#include "op.h"
#include "simd.h"

namespace ginfeed {

inline constexpr int kRgb = 3;

// How RGB is arranged. Loops that mix a pixel's channels vectorise far better on planes.
enum class Layout { kPixels, kPlanes, kEither };

class Canvas {
 public:
  const int64_t height, width, channels;

  Canvas(int64_t rows, int64_t columns, int64_t depth) : height(rows), width(columns), channels(depth) {}

  int64_t pixels() const { return height * width; }
  int64_t count() const { return pixels() * channels; }
  DType dtype() const { return dtype_; }

  // Shows other values, which are [H, W, C]. They are never written to.
  void Show(DType dtype, const void* values) {
    dtype_ = dtype;
    values_ = values;
    layout_ = Layout::kPixels;
  }

  template <class T>
  const T* Read(Layout layout) {
    Require(dtype_ == kDTypeOf<T>, "an edit does not take the image's dtype");
    Require(layout != Layout::kPlanes || channels == kRgb, "an edit needs RGB");
    const T* from = static_cast<const T*>(values_);
    if (layout == Layout::kEither || layout == layout_) return from;
    T* to = Replace<T>();
    const int64_t size = pixels();
    Vectorized(
        [=] { layout == Layout::kPlanes ? Split(from, size, to, to + size, to + 2 * size) : Join(from, size, to); });
    layout_ = layout;
    return to;
  }

  // The values, to be changed in place.
  template <class T>
  T* Change(Layout layout) {
    const T* from = Read<T>(layout);
    if (from != shown_.get()) std::memcpy(Replace<T>(), from, count() * sizeof(T));
    return reinterpret_cast<T*>(shown_.get());
  }

  // Room for new values in the same layout, which the caller must write. The last ones stay readable meanwhile.
  template <class T>
  T* Replace() {
    std::swap(shown_, spare_);
    if (!shown_) shown_.reset(::operator new(BytesOf(DType::kFloat, {height, width, channels})));
    dtype_ = kDTypeOf<T>;
    values_ = shown_.get();
    return static_cast<T*>(shown_.get());
  }

 private:
  struct Delete {
    void operator()(void* memory) const { ::operator delete(memory); }
  };

  template <class T>
  static void Split(const T* __restrict from, int64_t size, T* __restrict red, T* __restrict green,
                    T* __restrict blue) {
    for (int64_t i = 0; i < size; ++i) {
      red[i] = from[kRgb * i];
      green[i] = from[kRgb * i + 1];
      blue[i] = from[kRgb * i + 2];
    }
  }

  template <class T>
  static void Join(const T* __restrict planes, int64_t size, T* __restrict to) {
    for (int64_t i = 0; i < size; ++i) {
      to[kRgb * i] = planes[i];
      to[kRgb * i + 1] = planes[size + i];
      to[kRgb * i + 2] = planes[2 * size + i];
    }
  }

  DType dtype_{};
  Layout layout_ = Layout::kPixels;
  const void* values_ = nullptr;
  std::unique_ptr<void, Delete> shown_, spare_;
};

// Calls `function` with a value of the C++ type of a dtype that a canvas can hold.
template <class Function>
void WithType(DType dtype, const Function& function) {
  if (dtype == DType::kUint8) return function(uint8_t{});
  if (dtype == DType::kInt32) return function(int32_t{});
  Require(dtype == DType::kFloat, "an image must be uint8, int32 or float32");
  function(float{});
}

}  // namespace ginfeed
