#include "edits.h"

#include <cstring>

#include "rgb.h"

namespace ginfeed {
namespace {

template <class From, class To, class Function>
void Convert(const From* __restrict from, int64_t count, To* __restrict to, Function function) {
  for (int64_t i = 0; i < count; ++i) to[i] = function(from[i]);
}

void ToUint8(Canvas& canvas, Arguments) {
  const float* from = canvas.Read<float>(Layout::kEither);
  uint8_t* to = canvas.Replace<uint8_t>();
  Vectorized([&] { Convert(from, canvas.count(), to, [](float value) { return ToLevel(value); }); });
}

void ToFloat(Canvas& canvas, Arguments) {
  const uint8_t* from = canvas.Read<uint8_t>(Layout::kEither);
  float* to = canvas.Replace<float>();
  Vectorized([&] { Convert(from, canvas.count(), to, [](uint8_t level) { return level; }); });
}

void AddWeighted(const uint8_t* __restrict values, int64_t count, float weight, float* __restrict sums) {
  for (int64_t i = 0; i < count; ++i) sums[i] += weight * values[i];
}

// These two are as in edits.py.
enum Kind { kNone, kStartBlend, kAddToBlend, kEndBlend, kFirstFunction };
constexpr void (*kFunctions[])(Canvas&, Arguments) = {
    ToUint8,        ToFloat,       Invert,          Posterize, Solarize,    SolarizeAdd,    Brightness, Color,
    Contrast,       Autocontrast,  Equalize,        Sharpness, PillowColor, PillowContrast, PillowHue,  FloatScale,
    FloatGrayscale, FloatContrast, FloatSaturation, FloatHue,  FloatClip,   Cutout,         Erase,      Hsv,
    Blur,           Affine,
};
constexpr int64_t kKinds = kFirstFunction + std::size(kFunctions);

void Edit(const Call& call) {
  const Tensor image = call.Input(0), table = call.Input(1);
  image.RequireShape({kAny, kAny, kAny});
  table.RequireShape({kAny});
  const Tensor result = call.Output(0, image.shape());
  if (BytesOf(result.dtype(), result.shape()) == 0) return;
  Editor editor(image.side(0), image.side(1), image.side(2));
  Canvas& canvas = editor.Run(image.dtype(), image.bytes(), table.data<float>(), table.side(0));
  WithType(result.dtype(), [&](auto value) {
    using T = decltype(value);
    std::copy_n(canvas.Read<T>(Layout::kPixels), canvas.count(), result.data<T>());
  });
}

[[maybe_unused]] const bool kRegistered =
    Register<Edit>({"GinfeedEdit", {"image: T", "edits: float"}, {"result: dtype"}, {"T: type", "dtype: type"}});

}  // namespace

Canvas& Editor::Run(DType dtype, const void* values, const float* table, int64_t length) {
  canvas_.Show(dtype, values);
  clean_.clear();
  const Arguments numbers(table, length);
  for (int64_t next = 0; next < length && canvas_.count() > 0;) {
    const int64_t kind = numbers.Whole(next++, -1, kKinds);
    Require(kind >= 0 && kind < kKinds, "an unknown kind of edit");
    if (kind == kNone) continue;
    const int64_t count = numbers.Whole(next++, 0, length);
    const Arguments arguments(numbers.Span(next, count), count);
    next += count;
    if (kind >= kFirstFunction) {
      kFunctions[kind - kFirstFunction](canvas_, arguments);
    } else if (kind == kStartBlend) {
      StartBlend(arguments[0]);
    } else {
      Require(!clean_.empty(), "a blend has not been started");
      kind == kAddToBlend ? AddToBlend(arguments[0]) : canvas_.Show(DType::kFloat, sums_.data());
    }
  }
  return canvas_;
}

void Editor::StartBlend(float weight) {
  const uint8_t* values = canvas_.Read<uint8_t>(Layout::kPixels);
  clean_ = std::vector<uint8_t>(values, values + canvas_.count());  // which `values` may point into
  sums_.assign(canvas_.count(), 0);
  canvas_.Show(DType::kUint8, clean_.data());
  AddToBlend(weight);
}

void Editor::AddToBlend(float weight) {
  const uint8_t* values = canvas_.Read<uint8_t>(Layout::kPixels);
  Vectorized([&] { AddWeighted(values, canvas_.count(), weight, sums_.data()); });
  canvas_.Show(DType::kUint8, clean_.data());
}

}  // namespace ginfeed
