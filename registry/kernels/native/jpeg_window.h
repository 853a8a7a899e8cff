// Decodes one window of a baseline JPEG, to the bytes that libjpeg's accurate DCT gives for the whole image.
#pragma once

#include <cstdint>

#include "jpeg_header.h"

namespace ginfeed::jpeg {

struct Window {
  int top, left, height, width;
};

// Writes [height, width, 3] bytes of RGB. False if the window is empty or leaves the image, or if anything is odd about
// the part of the file that it needs. libjpeg must then decide what the pixels are.
bool Decode(const Header& header, const Window& window, uint8_t* out);

}  // namespace ginfeed::jpeg
