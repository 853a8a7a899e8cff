// The op that moves the channels of images before their rows.
#include <algorithm>

#include "op.h"
#include "simd.h"

namespace ginfeed {
namespace {

// `kChannels` lets the loop be vectorised, unless it is 0.
template <int kChannels, class T>
void Separate(const T* __restrict in, int64_t pixels, int64_t channels, T* __restrict out) {
  if (kChannels) channels = kChannels;
  for (int64_t i = 0; i < pixels; ++i) {
    for (int64_t c = 0; c < channels; ++c) out[c * pixels + i] = in[i * channels + c];
  }
}

// `T` has the size of a value.
template <class T>
void SeparateAll(const Tensor& images, const Tensor& planes) {
  const int64_t channels = images.shape().back(), pixels = images.shape().end()[-3] * images.shape().end()[-2];
  const int64_t values = BytesOf(images.dtype(), images.shape()) / static_cast<int64_t>(sizeof(T));
  const T* in = static_cast<const T*>(images.bytes());
  T* out = static_cast<T*>(planes.bytes());
  for (int64_t done = 0; done < values; done += pixels * channels) {
    Vectorized([&] {
      channels == 3 ? Separate<3>(in + done, pixels, 3, out + done)
                    : Separate<0>(in + done, pixels, channels, out + done);
    });
  }
}

// From [..., H, W, C] to [..., C, H, W].
void ChannelsFirst(const Call& call) {
  const Tensor images = call.Input(0);
  Shape shape = images.shape();
  Require(shape.size() >= 3, "an image needs a height, a width and channels");
  std::rotate(shape.end() - 3, shape.end() - 1, shape.end());
  const Tensor planes = call.Output(0, shape);
  const int64_t bytes = BytesOf(images.dtype(), {});
  bytes == 1   ? SeparateAll<uint8_t>(images, planes)
  : bytes == 2 ? SeparateAll<uint16_t>(images, planes)
               : SeparateAll<uint32_t>(images, planes);
}

[[maybe_unused]] const bool kRegistered = Register<ChannelsFirst>(
    {"GinfeedChannelsFirst", {"images: T"}, {"planes: T"}, {"T: {uint8, half, bfloat16, float}"}});

}  // namespace
}  // namespace ginfeed
