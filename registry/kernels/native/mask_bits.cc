// Instance masks as int32 [H, W, words], with a bit for each mask. Neighbours are mostly equal, so these work by runs.
#include <algorithm>
#include <limits>

#include "op.h"
#include "simd.h"

namespace ginfeed {
namespace {

constexpr int64_t kWordBits = 32;
constexpr int64_t kBlock = 32;  // words that are compared at once

uint32_t* WordsOf(const Tensor& tensor) { return reinterpret_cast<uint32_t*>(tensor.data<int32_t>()); }
int64_t WordsFor(int64_t count) { return (count + kWordBits - 1) / kWordBits; }
uint32_t BitOf(int64_t mask) { return uint32_t{1} << (mask % kWordBits); }

// Equal pixels of a row, from `left` to before `right`.
struct PixelRun {
  int64_t y, left, right;
  const uint32_t* pixel;
};

class Bits {
 public:
  explicit Bits(const Tensor& tensor) {
    tensor.RequireShape({kAny, kAny, kAny});
    height = tensor.side(0), width = tensor.side(1), words = tensor.side(2), data_ = WordsOf(tensor);
  }

  void RequireRoom(int64_t count) const {
    Require(count >= 0 && WordsFor(count) <= words, "the count must be from 0 to the number of bits a pixel");
  }

  template <class Visit>
  void ForEachRun(const Visit& visit) const {
    if (width == 0 || words == 0) return;
    Vectorized([&] {
      for (int64_t y = 0; y < height; ++y) {
        const uint32_t* row = data_ + y * width * words;
        for (int64_t left = 0, right; left < width; left = right) {
          right = EndOfRun(row, left);
          visit(PixelRun{y, left, right, row + left * words});
        }
      }
    });
  }

  // Visits each of the first `count` masks that holds the run.
  template <class Visit>
  void ForEachMask(const PixelRun& run, int64_t count, const Visit& visit) const {
    for (int64_t word = 0; word < words; ++word) {
      for (uint32_t rest = run.pixel[word]; rest != 0; rest &= rest - 1) {
        const int64_t mask = word * kWordBits + __builtin_ctz(rest);
        if (mask >= count) return;
        visit(mask);
      }
    }
  }

  int64_t height, width, words;

 private:
  int64_t EndOfRun(const uint32_t* row, int64_t left) const {
    const int64_t end = width * words;
    int64_t at = (left + 1) * words;
    for (; at + kBlock <= end; at += kBlock) {
      uint32_t changes = 0;
      for (int64_t lane = 0; lane < kBlock; ++lane) changes |= row[at + lane] ^ row[at + lane - words];
      if (changes != 0) break;
    }
    while (at < end && row[at] == row[at - words]) ++at;
    return at / words;
  }

  const uint32_t* data_;
};

void SelectMasks(const Call& call) {
  const Tensor input = call.Input(0), sources = call.Input(1);
  const Bits bits(input);
  sources.RequireShape({kAny});
  const int32_t* source_of = sources.data<int32_t>();
  const int64_t count = sources.side(0), words = WordsFor(count);
  const Tensor result = call.Output(0, {bits.height, bits.width, words});
  if (bits.height == 0 || bits.width == 0 || words == 0) return;
  // The masks of the result that copy each source, as linked lists that end with -1.
  const int64_t known = bits.words * kWordBits;
  std::vector<int64_t> first(known, -1), next(count, -1);
  for (int64_t mask = 0; mask < count; ++mask) {
    if (const int64_t source = source_of[mask]; source >= 0 && source < known) {
      next[mask] = first[source], first[source] = mask;
    }
  }
  uint32_t* out = WordsOf(result);
  if (known == 0) std::fill_n(out, bits.height * bits.width * words, 0);
  bits.ForEachRun([&](const PixelRun& run) {
    uint32_t* start = out + (run.y * bits.width + run.left) * words;
    std::fill_n(start, words, 0);
    bits.ForEachMask(run, known, [&](int64_t source) {
      for (int64_t mask = first[source]; mask >= 0; mask = next[mask]) start[mask / kWordBits] |= BitOf(mask);
    });
    const int64_t length = (run.right - run.left) * words;
    for (int64_t done = words; done < length; done *= 2)
      std::copy_n(start, std::min(done, length - done), start + done);
  });
}

void UnpackMasks(const Call& call) {
  const Tensor input = call.Input(0);
  const Bits bits(input);
  const int64_t count = call.Input(1).scalar<int32_t>();
  bits.RequireRoom(count);
  const Tensor result = call.Output(0, {count, bits.height, bits.width});
  uint8_t* out = result.data<uint8_t>();
  std::fill_n(out, count * bits.height * bits.width, 0);
  bits.ForEachRun([&](const PixelRun& run) {
    bits.ForEachMask(run, count, [&](int64_t mask) {
      std::fill_n(out + (mask * bits.height + run.y) * bits.width + run.left, run.right - run.left, 1);
    });
  });
}

void MaskExtents(const Call& call) {
  const Tensor input = call.Input(0);
  const Bits bits(input);
  const int64_t count = call.Input(1).scalar<int32_t>();
  bits.RequireRoom(count);
  Require(bits.height * bits.width <= std::numeric_limits<int32_t>::max(), "an area must be within int32");
  const Tensor boxes = call.Output(0, {count, 4}), areas = call.Output(1, {count});
  float* corners = boxes.data<float>();
  int32_t* area_of = areas.data<int32_t>();
  std::fill_n(corners, count * 4, 0.0f);
  std::fill_n(area_of, count, 0);
  bits.ForEachRun([&](const PixelRun& run) {
    const auto left = static_cast<float>(run.left), right = static_cast<float>(run.right);
    bits.ForEachMask(run, count, [&](int64_t mask) {
      float* box = corners + mask * 4;
      if (area_of[mask] == 0) box[0] = left, box[1] = static_cast<float>(run.y);
      box[0] = std::min(box[0], left), box[2] = std::max(box[2], right), box[3] = static_cast<float>(run.y + 1);
      area_of[mask] += static_cast<int32_t>(run.right - run.left);
    });
  });
}

// Each toggle, mask * (H * W + 1) + place, inverts that mask from that place on. Places count down the columns.
void FillMasks(const Call& call) {
  const Tensor toggles = call.Input(0), size = call.Input(1);
  toggles.RequireShape({kAny});
  size.RequireShape({2});
  const int64_t height = size.data<int32_t>()[0], width = size.data<int32_t>()[1];
  const int64_t count = call.Input(2).scalar<int32_t>(), words = WordsFor(count);
  Require(count >= 0, "the count must be 0 or more");
  const Tensor result = call.Output(0, {height, width, words});
  const int64_t pixels = height * width, stride = width * words;
  if (pixels == 0 || words == 0) return;
  uint32_t* out = WordsOf(result);
  std::fill_n(out, pixels * words, 0);
  std::vector<uint32_t> carried(stride + words);  // what the columns before each have toggled
  const int64_t* values = toggles.data<int64_t>();
  for (int64_t number = 0; number < toggles.side(0); ++number) {
    const int64_t mask = values[number] / (pixels + 1), place = values[number] % (pixels + 1);
    Require(values[number] >= 0 && mask < count, "a toggle must be within the masks");
    if (place == pixels) continue;
    const int64_t in_row = place / height * words + mask / kWordBits;
    out[place % height * stride + in_row] ^= BitOf(mask);
    carried[in_row + words] ^= BitOf(mask);
  }
  for (int64_t at = words; at < stride; ++at) carried[at] ^= carried[at - words];
  Vectorized([&] {
    const uint32_t* above = carried.data();
    for (uint32_t* row = out; row < out + height * stride; above = row, row += stride) {
      for (int64_t at = 0; at < stride; ++at) row[at] ^= above[at];
    }
  });
}

[[maybe_unused]] const bool kRegistered[] = {
    Register<SelectMasks>({"GinfeedSelectMasks", {"bits: int32", "sources: int32"}, {"result: int32"}, {}}),
    Register<UnpackMasks>({"GinfeedUnpackMasks", {"bits: int32", "count: int32"}, {"masks: uint8"}, {}}),
    Register<MaskExtents>(
        {"GinfeedMaskExtents", {"bits: int32", "count: int32"}, {"boxes: float", "areas: int32"}, {}}),
    Register<FillMasks>({"GinfeedFillMasks", {"toggles: int64", "size: int32", "count: int32"}, {"bits: int32"}, {}}),
};

}  // namespace
}  // namespace ginfeed
