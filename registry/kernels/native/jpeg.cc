// The ops of the JPEG decoder. A file that it does not take is no error here, since TensorFlow then decodes it.
#include <algorithm>
#include <cstring>

#include "jpeg_header.h"
#include "jpeg_scan.h"
#include "jpeg_window.h"
#include "op.h"

namespace ginfeed {
namespace {

constexpr int kLongestSide = 13376;  // no image of such sides has more than `MAX_PIXELS`

std::optional<jpeg::Header> HeaderOf(std::string_view file) {
  auto header = jpeg::ReadHeader(file);
  return header && header->height <= kLongestSide && header->width <= kLongestSide ? header : std::nullopt;
}

// How EXIF makes an image upright: it may transpose it, and then reverse its rows and its columns. As in exif.py.
struct Turn {
  bool transposes, flips_rows, flips_columns;

  explicit Turn(int orientation)
      : transposes(orientation >= 5),
        flips_rows(orientation % 4 == 3 || orientation % 4 == 0),
        flips_columns(orientation % 4 == 2 || orientation % 4 == 3) {}

  jpeg::Window Whole(const jpeg::Header& header) const {
    return transposes ? jpeg::Window{0, 0, header.width, header.height}
                      : jpeg::Window{0, 0, header.height, header.width};
  }

  // The part of the stored image that a window of the upright one shows.
  jpeg::Window Stored(const jpeg::Header& header, const jpeg::Window& window) const {
    const jpeg::Window whole = Whole(header);
    const int top = flips_rows ? whole.height - window.top - window.height : window.top;
    const int left = flips_columns ? whole.width - window.left - window.width : window.left;
    return transposes ? jpeg::Window{left, top, window.width, window.height}
                      : jpeg::Window{top, left, window.height, window.width};
  }

  // Writes [height, width, 3]. It goes through narrow strips, so that a stored column stays in the cache.
  void Apply(const uint8_t* stored, int64_t height, int64_t width, uint8_t* out) const {
    int64_t down = transposes ? 3 : 3 * width, across = transposes ? 3 * height : 3;
    stored += (flips_rows ? (height - 1) * down : 0) + (flips_columns ? (width - 1) * across : 0);
    down = flips_rows ? -down : down;
    across = flips_columns ? -across : across;
    const int64_t strip = transposes ? 64 : width;
    for (int64_t left = 0; left < width; left += strip) {
      for (int64_t y = 0; y < height; ++y) {
        for (int64_t x = left; x < std::min(left + strip, width); ++x) {
          std::memcpy(out + 3 * (y * width + x), stored + y * down + x * across, 3);
        }
      }
    }
  }
};

// For a usual JPEG that is not cut short: its orientation, which is 1 if EXIF is ignored, and its upright size.
void OpenJpeg(const Call& call) {
  const Tensor data = call.Input(0);
  const std::string_view file = data.text();
  const auto header = HeaderOf(file);
  const int orientation = header && call.Input(1).scalar<bool>() ? header->orientation : 1;
  // Phones append data of their own.
  const bool has_end = header && (file.substr(file.size() - 2) == "\xFF\xD9" || jpeg::Scan(header->scan, 0).is_whole());
  const bool is_usual = has_end && orientation != jpeg::kUnknownOrientation;
  const jpeg::Window whole = is_usual ? Turn(orientation).Whole(*header) : jpeg::Window{};
  int32_t* size = call.Output(0, {2}).data<int32_t>();
  size[0] = whole.height;
  size[1] = whole.width;
  *call.Output(1, {}).data<int32_t>() = orientation;
  *call.Output(2, {}).data<bool>() = is_usual;
}

// The window that `sides` ask for, or an empty one if it leaves the image.
jpeg::Window WindowIn(const jpeg::Window& whole, const Tensor& sides) {
  if (sides.shape() == Shape{0}) return whole;
  sides.RequireShape({4});
  const int32_t* given = sides.data<int32_t>();
  const bool is_inside = *std::min_element(given, given + 4) >= 0 && given[2] <= whole.height - given[0] &&
                         given[3] <= whole.width - given[1];
  return is_inside ? jpeg::Window{given[0], given[1], given[2], given[3]} : jpeg::Window{};
}

// RGB of a window of the upright image: its top, left, height and width, or no numbers for all of it. The pixels mean
// nothing unless `is_decoded`.
void DecodeJpeg(const Call& call) {
  const Tensor data = call.Input(0);
  const int orientation = call.Input(2).scalar<int32_t>();
  Require(orientation >= 1 && orientation <= 8, "an orientation is from 1 to 8");
  const Turn turn(orientation);
  const jpeg::Header header = HeaderOf(data.text()).value_or(jpeg::Header{});  // which has room for no window
  const jpeg::Window window = WindowIn(turn.Whole(header), call.Input(1));
  const Shape shape{window.height, window.width, 3};
  const Tensor pixels = call.Output(0, shape);
  const std::unique_ptr<uint8_t[]> stored(orientation == 1 ? nullptr : new uint8_t[BytesOf(DType::kUint8, shape)]);
  const bool is_decoded = Decode(header, turn.Stored(header, window), stored ? stored.get() : pixels.data<uint8_t>());
  if (is_decoded && stored) turn.Apply(stored.get(), window.height, window.width, pixels.data<uint8_t>());
  *call.Output(1, {}).data<bool>() = is_decoded;
}

[[maybe_unused]] const bool kRegistered[] = {
    Register<OpenJpeg>({"GinfeedOpenJpeg",
                        {"data: string", "apply_exif: bool"},
                        {"size: int32", "orientation: int32", "is_usual: bool"},
                        {}}),
    Register<DecodeJpeg>({"GinfeedDecodeJpeg",
                          {"data: string", "window: int32", "orientation: int32"},
                          {"pixels: uint8", "is_decoded: bool"},
                          {}}),
};

}  // namespace
}  // namespace ginfeed
