// Finds the first of some crops of a mask that no class dominates. It counts in the mask as it was decoded, weighing
// each pixel by how often the crop repeats it, so that the mask is never resized for a crop that is turned down.
#include <algorithm>
#include <array>
#include <numeric>
#include <unordered_map>
#include <vector>

#include "op.h"
#include "simd.h"
#include "taps.h"
#include "transforms.h"

namespace ginfeed {
namespace {

// The number of pixels that have each id.
class Counts {
 public:
  int64_t& operator[](int32_t id) { return static_cast<uint32_t>(id) < small_.size() ? small_[id] : others_[id]; }

  // Whether there are pixels, and each id has less than this share of them.
  bool AreAllBelow(double share) const {
    int64_t most = 0, total = 0;
    for (const int64_t count : small_) most = std::max(most, count), total += count;
    for (const auto& [id, count] : others_) most = std::max(most, count), total += count;
    return total > 0 && static_cast<double>(most) / static_cast<double>(total) < share;
  }

 private:
  std::array<int64_t, 256> small_{};
  std::unordered_map<int32_t, int64_t> others_;
};

// How often an axis reads each pixel of its window.
std::vector<int64_t> RepeatsOf(const Taps& taps) {
  std::vector<int64_t> repeats(taps.window.size());
  for (const int64_t first : taps.firsts) ++repeats.at(first);
  return repeats;
}

// Where the run of equal ids that starts at `x` ends.
int64_t EndOfRun(const int32_t* row, int64_t x, int64_t width) {
  constexpr int kBlock = 32;
  const int32_t id = row[x];
  for (; x + kBlock <= width; x += kBlock) {
    int32_t differences = 0;
    for (int i = 0; i < kBlock; ++i) differences |= row[x + i] ^ id;
    if (differences != 0) break;
  }
  while (x < width && row[x] == id) ++x;
  return x;
}

Counts Count(const Tensor& mask, const Axes& axes) {
  Require(axes.fits, "a crop reaches outside its mask, a pad is smaller than it, or a resize has no pixels");
  Require(axes.rows.filter == Filter::kNearest, "a mask's ids cannot be blended");
  Taps down, across;
  down.Compute(axes.rows);
  across.Compute(axes.columns);
  Require(down.window.begin >= 0 && down.window.end <= mask.side(0) && across.window.begin >= 0 &&
              across.window.end <= mask.side(1),
          "the pixels are fewer than the mask's size says");
  const std::vector<int64_t> rows = RepeatsOf(down), columns = RepeatsOf(across);
  std::vector<int64_t> before(columns.size() + 1);  // the repeats of all columns before each
  std::partial_sum(columns.begin(), columns.end(), before.begin() + 1);

  Counts counts;
  const int32_t* ids = mask.data<int32_t>();
  const int64_t stride = mask.side(1), width = across.window.size();
  Vectorized([&] {
    for (int64_t y = 0; y < down.window.size(); ++y) {
      const int32_t* row = ids + (down.window.begin + y) * stride + across.window.begin;
      for (int64_t x = 0, end; rows[y] > 0 && x < width; x = end) {
        end = EndOfRun(row, x, width);
        counts[row[x]] += rows[y] * (before[end] - before[x]);
      }
    }
  });
  return counts;
}

// `corners` holds each crop's top and left in the transformed mask. Gives the last one's number if no other will do.
void FirstMixedCrop(const Call& call) {
  const Tensor mask = call.Input(0), transforms = call.Input(1), corners = call.Input(2), size = call.Input(3);
  const int32_t ignore_label = call.Input(4).scalar<int32_t>();
  const double max_share = call.Input(5).scalar<double>();
  mask.RequireShape({kAny, kAny, 1});
  transforms.RequireShape({kAny, kTransformFields});
  corners.RequireShape({kAny, 2});
  size.RequireShape({2});
  Require(corners.side(0) > 0, "there must be a crop to choose");
  const int32_t *given = transforms.data<int32_t>(), *sides = size.data<int32_t>();
  int32_t number = 0;
  for (const int32_t* corner = corners.data<int32_t>(); number + 1 < corners.side(0); ++number, corner += 2) {
    std::vector<int32_t> table(given, given + transforms.side(0) * kTransformFields);
    table.insert(table.end(), {static_cast<int32_t>(Kind::kCrop), corner[0], corner[1], sides[0], sides[1]});
    Counts counts = Count(mask, Compose(table.data(), transforms.side(0) + 1));
    counts[ignore_label] = 0;
    if (counts.AreAllBelow(max_share)) break;
  }
  *call.Output(0, {}).data<int32_t>() = number;
}

[[maybe_unused]] const bool kRegistered = Register<FirstMixedCrop>(
    {"GinfeedFirstMixedCrop",
     {"mask: int32", "transforms: int32", "corners: int32", "size: int32", "ignore_label: int32", "max_share: double"},
     {"number: int32"},
     {}});

}  // namespace
}  // namespace ginfeed
