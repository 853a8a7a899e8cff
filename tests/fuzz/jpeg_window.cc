// libFuzzer's target for the JPEG decoder. Whatever window it accepts, libjpeg must decode to the same bytes.
#include "jpeg_window.h"

#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <random>
#include <vector>

// It needs <cstdio> before it.
#include <jpeglib.h>

namespace {

using ginfeed::jpeg::Header;
using ginfeed::jpeg::Window;

constexpr int kMostPixels = 1 << 18;

// Whether libjpeg gives these bytes for the window, when it decodes whole rows from the top.
bool LibjpegAgrees(std::string_view file, const Header& header, const Window& window, const uint8_t* pixels) {
  static std::jmp_buf on_error;
  static std::vector<uint8_t> line(3 * 65536);
  jpeg_decompress_struct in;
  jpeg_error_mgr errors;
  in.err = jpeg_std_error(&errors);
  errors.error_exit = [](j_common_ptr) { std::longjmp(on_error, 1); };
  errors.output_message = [](j_common_ptr) {};
  if (setjmp(on_error)) return false;
  jpeg_create_decompress(&in);
  jpeg_mem_src(&in, reinterpret_cast<const uint8_t*>(file.data()), file.size());
  jpeg_read_header(&in, TRUE);
  in.out_color_space = JCS_RGB;
  in.dct_method = JDCT_ISLOW;
  jpeg_start_decompress(&in);
  bool agrees =
      static_cast<int>(in.output_height) == header.height && static_cast<int>(in.output_width) == header.width;
  for (int y = -window.top; y < window.height && agrees; ++y) {
    uint8_t* row = line.data();
    jpeg_read_scanlines(&in, &row, 1);
    agrees = y < 0 || std::memcmp(row + 3 * window.left, pixels + 3 * y * window.width, 3 * window.width) == 0;
  }
  jpeg_destroy_decompress(&in);
  return agrees;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view file(reinterpret_cast<const char*>(data), size);
  const auto header = ginfeed::jpeg::ReadHeader(file);
  if (!header || header->height > 65500 || header->width > 65500 || header->height > kMostPixels / header->width) {
    return 0;
  }
  std::minstd_rand random(std::hash<std::string_view>()(file));
  auto below = [&](int count) { return static_cast<int>(random() % count); };
  Window window{0, 0, header->height, header->width};
  if (below(4) > 0) {
    window.top = below(header->height);
    window.left = below(header->width);
    window.height = 1 + below(header->height - window.top);
    window.width = 1 + below(header->width - window.left);
  }
  std::vector<uint8_t> pixels(3 * window.height * window.width);
  if (Decode(*header, window, pixels.data()) && !LibjpegAgrees(file, *header, window, pixels.data())) std::abort();
  return 0;
}
