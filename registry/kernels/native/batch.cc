// Batch buffers that are used again once their last reader lets go, and the op that copies rows into them.
// Fresh memory would cost a page fault for every 4 KB, which takes longer than resizing does.
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <new>

#include "op.h"
#include "simd.h"

namespace ginfeed {
namespace {

constexpr size_t kMostIdle = 4;  // buffers of one size
constexpr size_t kAlignment = 64, kHugePage = 2 << 20;

// Its lock is taken twice for each buffer of a batch. It keeps idle buffers of a size only while some are in use.
class Pool {
 public:
  void* Take(size_t bytes) {
    const std::lock_guard guard(lock_);
    Buffers& buffers = by_size_[bytes];
    void* memory = nullptr;
    if (buffers.idle.empty()) {
      buffers.idle.reserve(kMostIdle + 1);  // so that `GiveBack` cannot throw
      if (posix_memalign(&memory, bytes < kHugePage ? kAlignment : kHugePage, bytes) != 0) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
      if (bytes >= kHugePage) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
    } else {
      memory = buffers.idle.back();
      buffers.idle.pop_back();
    }
    ++buffers.in_use;
    return memory;
  }

  void GiveBack(void* memory, size_t bytes) {
    const std::lock_guard guard(lock_);
    Buffers& buffers = by_size_[bytes];
    buffers.idle.push_back(memory);
    const size_t kept = --buffers.in_use > 0 ? kMostIdle : 0;
    for (; buffers.idle.size() > kept; buffers.idle.pop_back()) std::free(buffers.idle.back());
  }

 private:
  struct Buffers {
    size_t in_use = 0;
    std::vector<void*> idle;
  };
  std::mutex lock_;
  std::map<size_t, Buffers> by_size_;
};

Pool& pool = *new Pool;  // never destroyed, as a batch may outlive `main`

// A tensor whose values are not set. TensorFlow counts its references, and NumPy, PyTorch and JAX each hold one.
// The input `after` and the attribute `purpose` only stop TensorFlow from sharing one result among several uses.
void NewBatch(const Call& call) {
  const Tensor sides = call.Input(0);
  sides.RequireShape({kAny});
  const Shape shape(sides.data<int64_t>(), sides.data<int64_t>() + sides.side(0));
  const DType dtype = call.OutputDType(0);
  const int64_t bytes = BytesOf(dtype, shape);
  Require(bytes > 0, "a batch must not be empty");
  auto give_back = [](void* memory, size_t size, void*) { pool.GiveBack(memory, size); };
  const int rank = static_cast<int>(shape.size());
  call.SetOutput(0, Tensor(tf::NewTensor(dtype, shape.data(), rank, pool.Take(bytes), bytes, give_back, nullptr)));
}

// Copies one tensor into `batch[row]`, and gives `row` when it is done.
void WriteRow(const Call& call) {
  const Tensor batch = call.Input(0), row = call.Input(1), values = call.Input(2);
  Require(!batch.shape().empty() && Shape(batch.shape().begin() + 1, batch.shape().end()) == values.shape(),
          "the values do not have the shape of the batch's rows");
  const int64_t number = row.scalar<int32_t>(), bytes = BytesOf(values.dtype(), values.shape());
  Require(number >= 0 && number < batch.side(0), "the row is outside the batch");
  char* target = static_cast<char*>(batch.bytes()) + number * bytes;
  if (bytes * batch.side(0) >= kStreamedBytes) {
    Stream(values.bytes(), bytes, target);
    FinishStreaming();
  } else if (bytes > 0) {
    std::memmove(target, values.bytes(), bytes);
  }
  call.SetOutput(0, row);
}

// Gives the batch itself. Readers of the result come after the writers that `done` depends on.
void FinishBatch(const Call& call) { call.SetOutput(0, call.Input(0)); }

[[maybe_unused]] const bool kRegistered[] = {
    Register<FinishBatch>({"GinfeedFinishBatch", {"batch: T", "done: D"}, {"finished: T"}, {"T: type", "D: type"}}),
    Register<NewBatch>(
        {"GinfeedNewBatch", {"shape: int64", "after: int64"}, {"batch: dtype"}, {"dtype: type", "purpose: string"}}),
    Register<WriteRow>({"GinfeedWriteRow", {"batch: T", "row: int32", "values: T"}, {"done: int32"}, {"T: type"}}),
};

}  // namespace
}  // namespace ginfeed
