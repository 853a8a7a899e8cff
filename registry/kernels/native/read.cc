// Reads parts of a local file, which no op of TensorFlow's does. A file that is missing or short is no error here:
// each op says whether it could read, since that is a miss for a cache and a bad record for a shard.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "op.h"

namespace ginfeed {
namespace {

class File {
 public:
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  explicit File(const std::string& path)
      : descriptor_(path.find('\0') == path.npos ? open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1) {
    struct stat facts;
    if (descriptor_ >= 0 && fstat(descriptor_, &facts) == 0 && S_ISREG(facts.st_mode)) size_ = facts.st_size;
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  bool Has(int64_t start, int64_t count) const {
    return start >= 0 && count >= 0 && start <= size_ && count <= size_ - start;
  }

  bool Read(int64_t start, int64_t count, char* into) const {
    for (int64_t done = 0; done < count;) {
      const int64_t got = pread(descriptor_, into + done, std::min(count - done, kMostAtOnce), start + done);
      if (got == 0 || (got < 0 && errno != EINTR)) return false;
      done += std::max<int64_t>(got, 0);
    }
    return true;
  }

 private:
  static constexpr int64_t kMostAtOnce = 1 << 30;  // macOS refuses more than 2 GB
  const int descriptor_;
  int64_t size_ = -1;
};

const auto StringInit = tf::Find<void(void*)>("TF_StringInit");
const auto StringCopy = tf::Find<void(void*, const char*, size_t)>("TF_StringCopy");
const auto StringDealloc = tf::Find<void(void*)>("TF_StringDealloc");

Tensor StringScalar(const std::string& text) {
  struct alignas(64) Storage {
    char string[64];  // a TF_TString takes 24
  };
  auto release = [](void* storage, size_t, void*) {
    StringDealloc(storage);
    delete static_cast<Storage*>(storage);
  };
  auto* storage = new Storage;
  StringInit(storage);
  StringCopy(storage, text.data(), text.size());
  return Tensor(tf::NewTensor(DType::kString, nullptr, 0, storage, sizeof(Storage), release, nullptr));
}

// `count` rows from `top` on, of the array of a shape that is stored from `start` on. If the array or the file lacks
// any of them, there are none. It also gives where the array ends.
void ReadRows(const Call& call) {
  const int64_t start = call.Input(1).scalar<int64_t>();
  const int64_t top = call.Input(3).scalar<int32_t>(), count = call.Input(4).scalar<int32_t>();
  const Tensor sides = call.Input(2);
  sides.RequireShape({kAny});
  Shape shape(sides.data<int32_t>(), sides.data<int32_t>() + sides.side(0));
  Require(!shape.empty(), "the shape needs an axis");
  const int64_t height = shape[0], all_bytes = BytesOf(call.OutputDType(0), shape);
  const int64_t row_bytes = all_bytes / std::max<int64_t>(height, 1);
  int64_t end = 0;
  Require(start >= 0 && !__builtin_add_overflow(start, all_bytes, &end), "the start is negative or too large");

  const File file{std::string(call.Input(0).text())};
  const bool is_inside = top >= 0 && count >= 0 && top + count <= height;
  const bool is_there = is_inside && file.Has(start + top * row_bytes, count * row_bytes);
  shape[0] = is_there ? count : 0;
  char* rows = static_cast<char*>(call.Output(0, shape).bytes());
  const bool is_read = is_there && file.Read(start + top * row_bytes, count * row_bytes, rows);
  if (is_there && !is_read) std::fill_n(rows, count * row_bytes, 0);  // it was cut short just now
  *call.Output(1, {}).data<bool>() = is_read;
  *call.Output(2, {}).data<int64_t>() = end;
}

// The bytes of each (start, end), joined. It is empty unless all can be read.
void ReadRanges(const Call& call) {
  const Tensor ranges = call.Input(1);
  ranges.RequireShape({kAny, 2});
  const File file{std::string(call.Input(0).text())};
  std::string joined;
  for (const int64_t *range = ranges.data<int64_t>(), *last = range + 2 * ranges.side(0); range < last; range += 2) {
    const int64_t start = range[0], count = start >= 0 && range[1] >= start ? range[1] - start : -1;
    const size_t before = joined.size();
    const bool is_there = file.Has(start, count);
    if (is_there) joined.resize(before + count);
    if (!is_there || !file.Read(start, count, joined.data() + before)) {
      joined.clear();
      break;
    }
  }
  call.SetOutput(0, StringScalar(joined));
}

[[maybe_unused]] const bool kRegistered[] = {
    Register<ReadRows>({"GinfeedReadRows",
                        {"path: string", "start: int64", "shape: int32", "top: int32", "count: int32"},
                        {"rows: dtype", "is_read: bool", "end: int64"},
                        {"dtype: {uint8, int64}"}}),
    Register<ReadRanges>({"GinfeedReadRanges", {"path: string", "ranges: int64"}, {"joined: string"}, {}}),
};

}  // namespace
}  // namespace ginfeed
