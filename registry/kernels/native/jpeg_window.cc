// A scan is a sequence of MCUs: one block of each of Cb and Cr, after the blocks of Y that cover the same pixels.
#include "jpeg_window.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "jpeg_huffman.h"
#include "jpeg_pixels.h"
#include "jpeg_scan.h"
#include "simd.h"
#ifdef GINFEED_X86
#include "jpeg_pixels_avx2.h"
#endif

namespace ginfeed::jpeg {
namespace {

constexpr int kMostBlocks = 6;  // of an MCU

int DivideUp(int number, int divisor) { return (number + divisor - 1) / divisor; }

// One of Y, Cb and Cr. It holds the pixels of the last two rows of MCUs, as far across as the window reaches.
struct Plane {
  Code dc;
  const AcCode* ac;
  Steps steps;
  uint16_t level;  // the first coefficient of the last block, from which the next is counted
  int across, down, stride;
  std::vector<uint8_t> pixels, upsampled;

  uint8_t* Row(int row) { return &pixels[(row & (16 * down - 1)) * static_cast<size_t>(stride)]; }
};

class Decoder {
 public:
  Decoder(const Header& header, const Window& window)
      : header_(header), window_(window), scan_(header.scan, kMostBlocks * kMostBytesOfBlock) {
    // A subsampled colour is interpolated from the pixels around it.
    const int beside = header.across - 1, above = header.down - 1, wide = 8 * header.across, high = 8 * header.down;
    first_column_ = std::max(window.left - beside, 0) / wide;
    first_row_ = std::max(window.top - above, 0) / high;
    columns_ = DivideUp(std::min(window.left + window.width + beside, header.width), wide) - first_column_;
    end_row_ = DivideUp(std::min(window.top + window.height + above, header.height), high);
    mcus_across_ = DivideUp(header.width, wide);
    mcus_ = mcus_across_ * DivideUp(header.height, high);
    interval_ = header.restart_interval ? header.restart_interval : mcus_;
    is_usual_ = scan_.is_whole() && scan_.count() == static_cast<size_t>(DivideUp(mcus_, interval_));
    for (int c = 0; c < header.count && is_usual_; ++c) is_usual_ = Prepare(c);
  }

  template <class Pixels>
  bool Run(uint8_t* out) {
    int row = window_.top;
    const int end = window_.top + window_.height;
    for (int y = first_row_; y < end_row_ && is_usual_; ++y) {
      DecodeRow<Pixels>(y);
      // In 4:2:0, the last row of an MCU waits for the colours below it.
      const int ready = y + 1 == end_row_ ? end : std::min(end, (y + 1) * 8 * header_.down - (header_.down - 1));
      for (; row < ready; ++row, out += 3 * window_.width) WriteRow<Pixels>(row, out);
    }
    return is_usual_;
  }

 private:
  bool Prepare(int c) {
    const Component& own = header_.components[c];
    Plane& plane = planes_[c];
    plane.across = c == 0 ? header_.across : 1;
    plane.down = c == 0 ? header_.down : 1;
    plane.stride = 8 * plane.across * columns_;
    plane.pixels.resize(16 * plane.down * static_cast<size_t>(plane.stride));
    plane.upsampled.resize(plane.across < header_.across ? 2 * plane.stride : 0);
    sums_.resize(plane.stride + 2);
    for (int block = 0; block < plane.across * plane.down; ++block) plane_of_block_[blocks_++] = &plane;
    for (int i = 0; i < 64; ++i) {
      const auto size = static_cast<uint8_t>(own.quantization[i]);
      plane.steps.sizes.values[kPlaces[i + 1]] = size;
      plane.steps.limits.values[kPlaces[i + 1]] = static_cast<int16_t>(INT16_MAX / std::max<int>(size, 1));
    }
    const bool is_shared = c > 0 && own.ac == header_.components[c - 1].ac;
    plane.ac = is_shared ? planes_[c - 1].ac : &ac_codes_[c];
    return plane.dc.Build(own.dc, true) && (is_shared || ac_codes_[c].Build(own.ac));
  }

  // Goes on to an MCU, by way of the last restart marker before it.
  void Seek(int mcu) {
    if (mcu >= segment_end_) {
      segment_ = mcu / interval_;
      mcu_ = segment_ * interval_;
      segment_end_ = std::min(mcu_ + interval_, mcus_);
      in_ = Bits(scan_.begin(segment_));
      for (Plane& plane : planes_) plane.level = 0;
    }
    Bits in = in_;  // copies, which can stay in registers
    bool is_usual = is_usual_;
    for (; mcu_ < mcu && is_usual; ++mcu_) {
      for (int block = 0; block < blocks_; ++block) {
        Plane& plane = *plane_of_block_[block];
        plane.level += plane.dc.Read(in, is_usual).value;
        plane.ac->Skip(in, is_usual);
      }
      is_usual &= !in.IsPast(scan_.end(segment_));
    }
    in_ = in;
    is_usual_ = is_usual;
  }

  template <class Pixels>
  void DecodeRow(int y) {
    for (int x = 0; x < columns_; ++x, ++mcu_) {
      Seek(y * mcus_across_ + first_column_ + x);
      if (!is_usual_) return;
      Bits in = in_;
      bool is_usual = true;
      for (int block = 0; block < blocks_; ++block) {
        Plane& plane = *plane_of_block_[block];
        plane.level += plane.dc.Read(in, is_usual).value;
        plane.ac->Decode(in, coefficients_[block], is_usual);
        coefficients_[block].values[0] = static_cast<int16_t>(plane.level);
      }
      in_ = in;
      for (int block = 0; block < blocks_; ++block) {
        Plane& plane = *plane_of_block_[block];
        const int inner = &plane == planes_ ? block : 0;
        uint8_t* corner = plane.Row(8 * (y * plane.down + inner / 2)) + 8 * (x * plane.across + inner % 2);
        is_usual &= Pixels::InverseDct(coefficients_[block], plane.steps, corner, plane.stride);
        std::fill_n(coefficients_[block].values, 64, 0);
      }
      // Bytes that are left over are the usual sign of damage, of which libjpeg warns.
      const bool has_spare_bytes = mcu_ + 1 == segment_end_ && !in.IsPast(scan_.end(segment_), 8);
      is_usual_ = is_usual && !in.IsPast(scan_.end(segment_)) && !has_spare_bytes;
    }
  }

  template <class Pixels>
  void WriteRow(int row, uint8_t* out) {
    const int left = window_.left - 8 * header_.across * first_column_, width = window_.width;
    const uint8_t* luma = planes_[0].Row(row) + left;
    if (header_.count == 3) {
      return Pixels::ToRgb(luma, Chroma(planes_[1], row) + left, Chroma(planes_[2], row) + left, width, out);
    }
    for (int i = 0; i < width; ++i) out[3 * i] = out[3 * i + 1] = out[3 * i + 2] = luma[i];
  }

  // Cb or Cr, for each pixel of a row.
  const uint8_t* Chroma(Plane& plane, int row) {
    if (header_.across == 1) return plane.Row(row);
    const bool is_420 = header_.down == 2;
    const int near = is_420 ? row / 2 : row;
    const int far = is_420 ? std::clamp(near + (row % 2 ? 1 : -1), 0, (header_.height - 1) / 2) : near;
    const int count = std::min(plane.stride, DivideUp(header_.width, 2) - 8 * first_column_);
    Upsample(plane.Row(near), plane.Row(far), count, is_420, sums_.data(), plane.upsampled.data());
    return plane.upsampled.data();
  }

  const Header& header_;
  const Window window_;
  const Scan scan_;
  int first_row_, end_row_, first_column_, columns_;  // the MCUs that the window needs
  int mcus_across_, mcus_, interval_;
  bool is_usual_;

  Plane planes_[3];
  AcCode ac_codes_[3];
  int blocks_ = 0;
  Plane* plane_of_block_[kMostBlocks];
  Block coefficients_[kMostBlocks];
  std::vector<uint16_t> sums_;

  Bits in_{scan_.begin(0)};
  int mcu_ = 0, segment_ = 0, segment_end_ = 0;  // where `in_` is
};

#ifdef GINFEED_X86
GINFEED_AVX2 __attribute__((flatten)) bool RunWithAvx2(Decoder& decoder, uint8_t* out) {
  return decoder.Run<Avx2Pixels>(out);
}
#endif

}  // namespace

bool Decode(const Header& header, const Window& window, uint8_t* out) {
  if (window.top < 0 || window.height <= 0 || window.height > header.height - window.top) return false;
  if (window.left < 0 || window.width <= 0 || window.width > header.width - window.left) return false;
  const auto decoder = std::make_unique<Decoder>(header, window);
#ifdef GINFEED_X86
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2")) return RunWithAvx2(*decoder, out);
#endif
  return decoder->Run<PlainPixels>(out);
}

}  // namespace ginfeed::jpeg
