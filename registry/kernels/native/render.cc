// The ops that crop, resize, pad, flip, normalise and cast in one pass, computing only the pixels that are kept.
// Before that, they run the image's table of edits, if it has one.
#include <cmath>
#include <cstring>

#include "edits.h"
#include "op.h"
#include "resampler.h"
#include "simd.h"
#include "taps.h"
#include "transforms.h"

namespace ginfeed {
namespace {

// The inputs of both rendering ops. `pixels`, `transforms` and `edits` may each have one more, leading axis: of images.
class Job {
 public:
  explicit Job(const Call& call)
      : pixels_(call.Input(0)),
        transforms_(call.Input(1)),
        corner_(call.Input(2)),
        scaling_(call.Input(3)),
        edits_(call.Input(6)) {
    const Shape& shape = pixels_.shape();
    if (is_many()) {
      transforms_.RequireShape({shape[0], kAny, kTransformFields});
    } else {
      pixels_.RequireShape({kAny, kAny, kAny});
      transforms_.RequireShape({kAny, kTransformFields});
    }
    height_ = shape.end()[-3], width_ = shape.end()[-2], channels_ = shape.back();
    Require(channels_ > 0, "an image needs a channel");
    corner_.RequireShape({2});
    scaling_.RequireShape({2, channels_});
    fill_ = call.Input(4).scalar<double>();
    is_planar_ = call.Input(5).scalar<bool>();
    if (edits_.shape() != Shape{0}) is_many() ? edits_.RequireShape({shape[0], kAny}) : edits_.RequireShape({kAny});
  }

  bool is_many() const { return pixels_.shape().size() == 4; }
  int64_t count() const { return is_many() ? pixels_.side(0) : 1; }
  Shape ShapeOf(int64_t height, int64_t width) const {
    return is_planar_ ? Shape{channels_, height, width} : Shape{height, width, channels_};
  }
  bool is_planar() const { return is_planar_; }

  Axes AxesOf(int64_t image) const {
    const int64_t length = transforms_.shape().end()[-2];
    return Compose(transforms_.data<int32_t>() + image * length * kTransformFields, length);
  }

  // Writes the images from `out[first]` on. One whose transforms do not fit it becomes zeros.
  void RenderAll(DType dtype, void* out, int64_t first, int64_t height, int64_t width, bool streams, bool* fits) const {
    auto into = [&](auto* typed) {
      RenderEach(typed + first * height * width * channels_, height, width, streams, fits);
    };
    if (pixels_.dtype() == DType::kInt32) {
      Require(dtype == DType::kInt32 && fill_ >= INT32_MIN && fill_ <= INT32_MAX, "a mask and its fill stay int32");
      Require(!is_planar_, "a mask's channels stay last");
      return into(static_cast<int32_t*>(out));
    }
    Require(pixels_.dtype() == DType::kUint8 || pixels_.dtype() == DType::kFloat,
            "an image has a dtype that the op does not take");
    if (dtype == DType::kFloat) return into(static_cast<float*>(out));
    if (dtype == DType::kUint8) return into(static_cast<uint8_t*>(out));
    if (dtype == DType::kBfloat16) return into(static_cast<Bfloat16*>(out));
    Require(dtype == DType::kHalf, "an image must become float32, float16, bfloat16 or uint8");
    into(static_cast<Half*>(out));
  }

 private:
  template <class Out>
  void RenderEach(Out* out, int64_t height, int64_t width, bool streams, bool* fits) const {
    const int64_t size = height * width * channels_, length = edits_.shape().back();
    const int64_t bytes = BytesOf(pixels_.dtype(), {height_, width_, channels_});
    Resampler resampler(size ? width : 0, channels_, scaling_.data<float>(), scaling_.data<float>() + channels_,
                        is_planar_, streams);
    Editor editor(height_, width_, channels_);
    for (int64_t image = 0; image < count(); ++image, out += size) {
      const Axes axes = AxesOf(image);
      fits[image] = axes.fits && axes.rows.length == height && axes.columns.length == width;
      if (size == 0) continue;
      if (!fits[image]) {
        std::fill_n(out, size, Out{});
        continue;
      }
      const char* pixels = static_cast<const char*>(pixels_.bytes()) + image * bytes;
      Canvas& canvas = editor.Run(pixels_.dtype(), pixels, edits_.data<float>() + image * length, length);
      if constexpr (std::is_same_v<Out, int32_t>) {
        Require(axes.rows.filter == Filter::kNearest, "a mask's ids cannot be blended");
        RenderOne(resampler, axes, canvas.Read<int32_t>(Layout::kPixels), static_cast<int32_t>(fill_), out);
      } else if (canvas.dtype() == DType::kUint8) {
        RenderOne(resampler, axes, canvas.Read<uint8_t>(Layout::kPixels), static_cast<float>(fill_), out);
      } else {
        RenderOne(resampler, axes, canvas.Read<float>(Layout::kPixels), static_cast<float>(fill_), out);
      }
    }
  }

  template <class In, class Fill, class Out>
  void RenderOne(Resampler& resampler, const Axes& axes, const In* pixels, Fill fill, Out* out) const {
    const int64_t top = corner_.data<int32_t>()[0], left = corner_.data<int32_t>()[1];
    const Span rows = WindowOf(axes.rows), columns = WindowOf(axes.columns);
    Source<In> source{pixels, width_ * channels_};
    if (rows.size() > 0 && columns.size() > 0) {
      Require(rows.begin >= top && rows.end <= top + height_ && columns.begin >= left && columns.end <= left + width_,
              "the pixels are fewer than the image's size says");
      source.corner += (rows.begin - top) * source.stride + (columns.begin - left) * channels_;
      Vectorized([&] { resampler.Render(axes, source, fill, out); });
    } else {
      Axes padding;
      padding.rows.length = axes.rows.length;
      padding.columns.length = axes.columns.length;
      padding.rows.is_padded_late = axes.rows.is_padded_late;
      resampler.Render(padding, source, fill, out);
    }
  }

  Tensor pixels_, transforms_, corner_, scaling_, edits_;
  int64_t height_, width_, channels_;
  double fill_;
  bool is_planar_;
};

// The top, left, height and width of the part of an image that its transforms read. It is never empty.
void Window(const Call& call) {
  const Tensor transforms = call.Input(0);
  transforms.RequireShape({kAny, kTransformFields});
  const Axes axes = Compose(transforms.data<int32_t>(), transforms.side(0));
  Require(axes.fits, "a crop reaches outside its image, a pad is smaller than it, or a resize has no pixels.");
  const Span rows = WindowOf(axes.rows), columns = WindowOf(axes.columns);
  const bool is_empty = rows.size() == 0 || columns.size() == 0;
  const Shape window = is_empty ? Shape{0, 0, 1, 1} : Shape{rows.begin, columns.begin, rows.size(), columns.size()};
  std::copy(window.begin(), window.end(), call.Output(0, {4}).data<int32_t>());
}

void Render(const Call& call) {
  const Job job(call);
  Require(!job.is_many(), "several images need a batch to be written into");
  const Axes axes = job.AxesOf(0);
  const Tensor image = call.Output(0, job.ShapeOf(axes.rows.length, axes.columns.length));
  job.RenderAll(image.dtype(), image.bytes(), 0, axes.rows.length, axes.columns.length, false,
                call.Output(1, {}).data<bool>());
}

// Writes into `batch`, from `row` on.
void RenderInto(const Call& call) {
  const Job job(call);
  const Tensor batch = call.Input(7);
  const int64_t row = call.Input(8).scalar<int32_t>();
  batch.RequireShape({kAny, kAny, kAny, kAny});
  const int64_t height = batch.side(1 + job.is_planar()), width = batch.side(2 + job.is_planar());
  const Shape image = job.ShapeOf(height, width);
  batch.RequireShape({kAny, image[0], image[1], image[2]});
  Require(row >= 0 && row + job.count() <= batch.side(0), "the row is outside the batch");
  const Tensor fits = call.Output(0, job.is_many() ? Shape{job.count()} : Shape{});
  const bool streams = BytesOf(batch.dtype(), batch.shape()) >= kStreamedBytes;
  job.RenderAll(batch.dtype(), batch.bytes(), row, height, width, streams, fits.data<bool>());
}

[[maybe_unused]] const bool kRegistered[] = {
    Register<Window>({"GinfeedWindow", {"transforms: int32"}, {"window: int32"}, {}}),
    Register<Render>({"GinfeedRender",
                      {"pixels: T", "transforms: int32", "corner: int32", "scaling: float", "fill: double",
                       "channels_first: bool", "edits: float"},
                      {"image: dtype", "fits: bool"},
                      {"T: type", "dtype: type"}}),
    Register<RenderInto>({"GinfeedRenderInto",
                          {"pixels: T", "transforms: int32", "corner: int32", "scaling: float", "fill: double",
                           "channels_first: bool", "edits: float", "batch: dtype", "row: int32"},
                          {"fits: bool"},
                          {"T: type", "dtype: type"}}),
};

}  // namespace
}  // namespace ginfeed
