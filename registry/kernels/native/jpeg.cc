// The ops of the JPEG decoder. A file that it does not take is no error here, since TensorFlow then decodes it.
#include "jpeg_header.h"
#include "jpeg_window.h"
#include "op.h"

namespace ginfeed {
namespace {

constexpr int kLongestSide = 13376;  // no image of such sides has more than `MAX_PIXELS`

std::optional<jpeg::Header> HeaderOf(std::string_view file) {
  auto header = jpeg::ReadHeader(file);
  return header && header->height <= kLongestSide && header->width <= kLongestSide ? header : std::nullopt;
}

// The height and width of a usual JPEG that is not cut short and, if EXIF counts, is upright.
void OpenJpeg(const Call& call) {
  const Tensor data = call.Input(0);
  const std::string_view file = data.text();
  const auto header = HeaderOf(file);
  const bool is_upright = header && (header->orientation == 1 || !call.Input(1).scalar<bool>());
  const bool is_usual = is_upright && file.substr(file.size() - 2) == "\xFF\xD9";
  int32_t* size = call.Output(0, {2}).data<int32_t>();
  size[0] = is_usual ? header->height : 0;
  size[1] = is_usual ? header->width : 0;
  *call.Output(1, {}).data<bool>() = is_usual;
}

// RGB of a window, which is its top, left, height and width, or empty for the whole image. The pixels mean nothing
// unless `is_decoded`.
void DecodeJpeg(const Call& call) {
  const Tensor data = call.Input(0), sides = call.Input(1);
  const bool is_whole = sides.shape() == Shape{0};
  if (!is_whole) sides.RequireShape({4});
  const int32_t* given = sides.data<int32_t>();
  jpeg::Window window{};
  const auto header = HeaderOf(data.text());
  if (header) {
    const jpeg::Window whole{0, 0, header->height, header->width};
    const jpeg::Window asked = is_whole ? whole : jpeg::Window{given[0], given[1], given[2], given[3]};
    if (asked.height >= 0 && asked.height <= whole.height && asked.width >= 0 && asked.width <= whole.width) {
      window = asked;
    }
  }
  const Tensor pixels = call.Output(0, {window.height, window.width, 3});
  *call.Output(1, {}).data<bool>() = header && jpeg::Decode(*header, window, pixels.data<uint8_t>());
}

[[maybe_unused]] const bool kRegistered[] = {
    Register<OpenJpeg>(
        {"GinfeedOpenJpeg", {"data: string", "apply_exif: bool"}, {"size: int32", "is_usual: bool"}, {}}),
    Register<DecodeJpeg>(
        {"GinfeedDecodeJpeg", {"data: string", "window: int32"}, {"pixels: uint8", "is_decoded: bool"}, {}}),
};

}  // namespace
}  // namespace ginfeed
