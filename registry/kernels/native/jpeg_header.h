// Reads the segments of a JPEG file that come before its pixels.
#pragma once

#include <optional>
#include <string_view>

namespace ginfeed::jpeg {

inline constexpr int kUnknownOrientation = 0;

// The tables of one of Y, Cb and Cr, as the file has them.
struct Component {
  std::string_view quantization;  // 64 steps, in zigzag order
  std::string_view dc, ac;        // how many codes have each length from 1 to 16, and then their symbols
};

// It points into the file, which must outlive it.
struct Header {
  int height = 0, width = 0;  // as stored
  int count = 0;              // of components: 1 or 3
  int across = 1, down = 1;   // blocks of Y for each of Cb and Cr
  Component components[3];
  int restart_interval = 0;  // in MCUs, or 0 for none
  int orientation = 1;       // EXIF's, or unknown if the metadata is not in its usual form
  std::string_view scan;     // the rest of the file
};

// Nothing unless the file is a baseline JPEG of one scan, in grey, 4:4:4, 4:2:2 or 4:2:0, with nothing odd about it.
std::optional<Header> ReadHeader(std::string_view file);

}  // namespace ginfeed::jpeg
