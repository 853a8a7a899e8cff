// The coded pixels of a JPEG file, without the bytes that are stuffed among them, in segments between restart markers.
#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <string_view>
#include <vector>

namespace ginfeed::jpeg {

class Scan {
 public:
  // After the last segment come `padding` zeros, so that a reader may notice late that it has passed the end.
  Scan(std::string_view file, size_t padding) : bytes_(new uint8_t[file.size() + padding]), bounds_{bytes_.get()} {
    constexpr int kFirstRestart = 0xD0, kEndOfImage = 0xD9;
    uint8_t* to = bytes_.get();
    for (size_t mark; (mark = file.find('\xFF')) < file.size() - 1 && !file.empty(); file.remove_prefix(mark + 2)) {
      const int marker = static_cast<uint8_t>(file[mark + 1]);
      std::memcpy(to, file.data(), mark + 1);
      to += mark + (marker == 0);
      if (marker == 0) continue;
      const bool is_next_restart = marker == kFirstRestart + static_cast<int>(count() % 8);
      bounds_.push_back(to);
      if (is_next_restart) continue;
      is_whole_ = marker == kEndOfImage;
      break;
    }
    std::memset(to, 0, padding);
  }

  // Whether it reaches the end of the image, with no marker on the way but restarts in their order.
  bool is_whole() const { return is_whole_; }
  size_t count() const { return bounds_.size() - 1; }
  const uint8_t* begin(size_t segment) const { return bounds_.at(segment); }
  const uint8_t* end(size_t segment) const { return bounds_.at(segment + 1); }

 private:
  std::unique_ptr<uint8_t[]> bytes_;
  std::vector<const uint8_t*> bounds_;
  bool is_whole_ = false;
};

}  // namespace ginfeed::jpeg
