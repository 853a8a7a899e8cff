#include "jpeg_header.h"

#include <cstdint>

namespace ginfeed::jpeg {
namespace {

using namespace std::string_view_literals;

enum Marker {
  kBaselineFrame = 0xC0,
  kExtendedFrame = 0xC1,
  kHuffmanTables = 0xC4,
  kScan = 0xDA,
  kQuantizationTables = 0xDB,
  kRestartInterval = 0xDD,
  kApp0 = 0xE0,
  kApp1 = 0xE1,
  kApp14 = 0xEE,
  kApp15 = 0xEF,
  kComment = 0xFE,
};

constexpr int kTables = 4;
constexpr int kNarrowest = 5;  // libjpeg does not interpolate the colours of a narrower image

// Takes bytes from the front. Past the end it gives zeros, and is no longer `ok`.
class Reader {
 public:
  explicit Reader(std::string_view bytes, bool is_big_endian = true) : rest_(bytes), is_big_endian_(is_big_endian) {}

  bool ok() const { return ok_; }
  bool is_done() const { return ok_ && rest_.empty(); }
  std::string_view rest() const { return rest_; }

  std::string_view Take(size_t count) {
    ok_ = ok_ && count <= rest_.size();
    const std::string_view taken = rest_.substr(0, ok_ ? count : 0);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  // Takes these bytes if they come next.
  bool Skip(std::string_view start) { return rest_.substr(0, start.size()) == start && !Take(start.size()).empty(); }

  uint32_t Number(size_t length) {
    const std::string_view bytes = Take(length);
    uint32_t number = 0;
    for (size_t i = 0; i < bytes.size(); ++i) {
      number = number << 8 | static_cast<uint8_t>(bytes[is_big_endian_ ? i : length - 1 - i]);
    }
    return number;
  }

  int Byte() { return static_cast<int>(Number(1)); }
  int Word() { return static_cast<int>(Number(2)); }

 private:
  std::string_view rest_;
  bool is_big_endian_, ok_ = true;
};

// The orientation in an EXIF block, or nothing if it states none.
std::optional<int> ExifOrientation(std::string_view block) {
  constexpr int kOrientationTag = 0x112, kShort = 3;
  const bool is_big_endian = block.substr(0, 4) == "MM\0*"sv;
  if (!is_big_endian && block.substr(0, 4) != "II*\0"sv) return kUnknownOrientation;
  Reader directory(block, is_big_endian);
  directory.Take(Reader(block.substr(4), is_big_endian).Number(4));
  for (int entries = directory.Word(); entries > 0 && directory.ok(); --entries) {
    Reader entry(directory.Take(12), is_big_endian);
    if (entry.Word() != kOrientationTag) continue;
    const bool is_one_short = entry.Word() == kShort && entry.Number(4) == 1;
    const int value = entry.Word();
    return is_one_short && value <= 8 ? value : kUnknownOrientation;
  }
  return directory.ok() ? std::nullopt : std::optional(kUnknownOrientation);
}

// Each method reads one kind of segment, and gives whether it was as expected.
class Parser {
 public:
  std::optional<Header> Parse(std::string_view file) {
    Reader in(file);
    if (!in.Skip("\xFF\xD8")) return std::nullopt;
    while (in.Skip("\xFF")) {
      const int marker = in.Byte(), length = in.Word();
      if (length < 2) break;
      const Reader segment(in.Take(length - 2));
      if (!in.ok() || !Segment(marker, segment)) break;
      if (marker == kScan) {
        header_.scan = in.rest();
        header_.orientation = exif_orientation_.value_or(has_xmp_orientation_ ? kUnknownOrientation : 1);
        return header_;
      }
    }
    return std::nullopt;
  }

 private:
  bool Segment(int marker, Reader in) {
    switch (marker) {
      case kBaselineFrame:
      case kExtendedFrame:
        return Frame(in);
      case kHuffmanTables:
        return HuffmanTables(in);
      case kQuantizationTables:
        return QuantizationTables(in);
      case kRestartInterval:
        header_.restart_interval = in.Word();
        return in.is_done();
      case kScan:
        return Scan(in);
      case kApp1:
        return Metadata(in);
      case kApp14:
        if (in.Skip("Adobe")) may_be_rgb_ |= in.Take(6).empty() || in.Byte() != 1;
        return true;
      default:
        return (marker >= kApp0 && marker <= kApp15) || marker == kComment;
    }
  }

  bool Frame(Reader in) {
    if (header_.count != 0 || in.Byte() != 8) return false;
    header_.height = in.Word();
    header_.width = in.Word();
    header_.count = in.Byte();
    if (header_.height == 0 || header_.width < kNarrowest || (header_.count != 1 && header_.count != 3)) return false;
    for (int c = 0; c < header_.count; ++c) {
      ids_[c] = in.Byte();
      const int sampling = in.Byte();
      quantization_numbers_[c] = in.Byte();
      const bool is_subsampled = c == 0 && (sampling == 0x21 || sampling == 0x22);
      if ((sampling != 0x11 && !is_subsampled) || quantization_numbers_[c] >= kTables) return false;
      if (c > 0 && ids_[c] <= ids_[c - 1]) return false;  // which also leaves out 'R', 'G' and 'B'
      if (is_subsampled && header_.count == 3) {
        header_.across = sampling >> 4;
        header_.down = sampling & 15;
      }
    }
    return in.is_done();
  }

  bool HuffmanTables(Reader in) {
    while (in.ok() && !in.is_done()) {
      const int name = in.Byte(), is_ac = name >> 4, number = name & 15;
      Reader counts(in.rest());
      size_t symbols = 0;
      for (int length = 1; length <= 16; ++length) symbols += counts.Byte();
      if (is_ac > 1 || number >= kTables || symbols > 256) return false;
      (is_ac ? ac_ : dc_)[number] = in.Take(16 + symbols);
    }
    return in.ok();
  }

  bool QuantizationTables(Reader in) {
    while (in.ok() && !in.is_done()) {
      const int number = in.Byte();  // higher for steps of 16 bits
      if (number >= kTables) return false;
      quantization_[number] = in.Take(64);
    }
    return in.ok();
  }

  bool Metadata(Reader in) {
    if (in.Skip("Exif\0\0"sv)) {
      exif_orientation_ = has_exif_ ? kUnknownOrientation : ExifOrientation(in.rest());
      has_exif_ = true;
    } else {
      has_xmp_orientation_ |= in.rest().find("tiff:Orientation") != std::string_view::npos;
    }
    return true;
  }

  bool Scan(Reader in) {
    if (header_.count == 0 || in.Byte() != header_.count || (header_.count == 3 && may_be_rgb_)) return false;
    for (int c = 0; c < header_.count; ++c) {
      const int id = in.Byte(), numbers = in.Byte(), dc = numbers >> 4, ac = numbers & 15;
      if (id != ids_[c] || dc >= kTables || ac >= kTables) return false;
      const Component& own = header_.components[c] = {quantization_[quantization_numbers_[c]], dc_[dc], ac_[ac]};
      if (own.quantization.empty() || own.dc.empty() || own.ac.empty()) return false;
    }
    return in.rest() == "\0\x3F\0"sv;  // all coefficients, with all their bits
  }

  Header header_;
  std::string_view quantization_[kTables], dc_[kTables], ac_[kTables];
  int ids_[3] = {}, quantization_numbers_[3] = {};
  std::optional<int> exif_orientation_;
  bool has_exif_ = false, has_xmp_orientation_ = false, may_be_rgb_ = false;
};

}  // namespace

std::optional<Header> ReadHeader(std::string_view file) { return Parser().Parse(file); }

}  // namespace ginfeed::jpeg
