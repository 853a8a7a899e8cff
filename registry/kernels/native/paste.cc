// Pastes windows of [N, H, W, C] images of any dtype onto a canvas, for a mosaic.
#include <cstring>
#include <vector>

#include "op.h"

namespace ginfeed {
namespace {

struct Window {
  int32_t image, top, left, height, width, canvas_top, canvas_left;
};

void Paste(const Call& call) {
  const Tensor images = call.Input(0), table = call.Input(1), size = call.Input(2), fill = call.Input(3);
  images.RequireShape({kAny, kAny, kAny, kAny});
  table.RequireShape({kAny, sizeof(Window) / sizeof(int32_t)});
  size.RequireShape({2});
  fill.RequireShape({});
  const int64_t height = size.data<int32_t>()[0], width = size.data<int32_t>()[1];
  const Tensor canvas = call.Output(0, {height, width, images.side(3)});
  if (BytesOf(canvas.dtype(), canvas.shape()) == 0) return;

  std::vector<Window> windows(table.side(0));
  if (!windows.empty()) std::memcpy(windows.data(), table.data<int32_t>(), windows.size() * sizeof(Window));
  auto fits = [](int64_t start, int64_t length, int64_t side) {
    return start >= 0 && length >= 0 && start + length <= side;
  };
  for (const Window& w : windows) {
    Require(fits(w.image, 1, images.side(0)) && fits(w.top, w.height, images.side(1)) &&
                fits(w.left, w.width, images.side(2)),
            "a window reaches outside its image");
    Require(fits(w.canvas_top, w.height, height) && fits(w.canvas_left, w.width, width),
            "a window reaches outside the canvas");
  }

  const int64_t value = BytesOf(images.dtype(), {}), pixel = value * images.side(3);
  std::vector<char> blank(width * pixel);
  for (int64_t i = 0; i < width * pixel; i += value) std::memcpy(&blank[i], fill.bytes(), value);
  const auto* pixels = static_cast<const char*>(images.bytes());
  auto* out = static_cast<char*>(canvas.bytes());
  for (int64_t y = 0; y < height; ++y, out += blank.size()) {
    std::memcpy(out, blank.data(), blank.size());
    for (const Window& w : windows) {
      if (y < w.canvas_top || y >= w.canvas_top + w.height || w.width == 0) continue;
      const int64_t row = w.image * images.side(1) + w.top + y - w.canvas_top;
      std::memcpy(out + w.canvas_left * pixel, pixels + (row * images.side(2) + w.left) * pixel, w.width * pixel);
    }
  }
}

[[maybe_unused]] const bool kRegistered = Register<Paste>({"GinfeedPaste",
                                                           {"images: T", "windows: int32", "size: int32", "fill: T"},
                                                           {"canvas: T"},
                                                           {"T: {uint8, int32, float}"}});

}  // namespace
}  // namespace ginfeed
