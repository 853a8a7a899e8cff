#include "op.h"

#include <algorithm>
#include <new>

namespace ginfeed {
namespace {

using OwnedStatus = std::unique_ptr<tf::Status, void (*)(tf::Status*)>;

template <class Sides>
std::string Spelled(const Sides& sides) {
  std::string text;
  for (int64_t side : sides) text += (text.empty() ? "" : ", ") + (side == kAny ? "?" : std::to_string(side));
  return "[" + text + "]";
}

}  // namespace

int64_t BytesOf(DType dtype, const Shape& shape) {
  auto bytes = static_cast<int64_t>(tf::DataTypeSize(dtype));
  Require(bytes > 0, "the op takes only numbers");
  int64_t bound = bytes;  // leaves out zeros, as TensorFlow aborts if any part of the product overflows
  for (int64_t side : shape) {
    Require(side >= 0 && !__builtin_mul_overflow(bound, std::max<int64_t>(side, 1), &bound),
            "a shape is negative or too large");
    bytes *= side;
  }
  Require(shape.size() <= 64, "a shape has too many axes");
  return bytes;
}

Tensor::Tensor(tf::Tensor* handle)
    : handle_(handle, tf::DeleteTensor), dtype_(tf::TensorType(handle)), shape_(tf::NumDims(handle)) {
  for (size_t axis = 0; axis < shape_.size(); ++axis) shape_[axis] = tf::Dim(handle, static_cast<int>(axis));
}

void Tensor::RequireShape(std::initializer_list<int64_t> expected) const {
  auto fits = [](int64_t side, int64_t wanted) { return wanted == kAny || side == wanted; };
  if (!std::equal(shape_.begin(), shape_.end(), expected.begin(), expected.end(), fits)) {
    throw std::invalid_argument("a tensor has the shape " + Spelled(shape_) + ", and needs " + Spelled(expected));
  }
}

std::string_view Tensor::text() const {
  RequireShape({});
  Require(dtype_ == DType::kString, "a tensor must be a string");
  const auto* value = static_cast<const tf::String*>(bytes());
  return {tf::StringGetDataPointer(value), tf::StringGetSize(value)};
}

Tensor Call::Input(int number) const {
  tf::Tensor* handle = nullptr;
  tf::GetInput(context_, number, &handle, status_);
  RequireOk();
  return Tensor(handle);
}

Tensor Call::Output(int number, const Shape& shape) const {
  const DType dtype = OutputDType(number);
  const int64_t bytes = BytesOf(dtype, shape);
  tf::Tensor* handle =
      tf::AllocateOutput(context_, number, dtype, shape.data(), static_cast<int>(shape.size()), bytes, status_);
  if (handle == nullptr) throw std::bad_alloc();
  return Tensor(handle);
}

void Call::SetOutput(int number, const Tensor& tensor) const {
  tf::SetOutput(context_, number, tensor.handle(), status_);
  RequireOk();
}

void Call::RequireOk() const {
  if (tf::GetCode(status_) != tf::Code::kOk) throw std::runtime_error(tf::Message(status_));
}

void Run(void (*kernel)(const Call&), tf::Context* context) {
  const OwnedStatus status(tf::NewStatus(), tf::DeleteStatus);
  try {
    return kernel(Call(context, status.get()));
  } catch (const std::bad_alloc&) {
    tf::SetStatus(status.get(), tf::Code::kResourceExhausted, "there is not enough memory");
  } catch (const std::exception& error) {
    tf::SetStatus(status.get(), tf::Code::kInvalidArgument, error.what());
  }
  tf::OpKernelContext_Failure(context, status.get());
}

bool Register(const Signature& signature, void (*compute)(void*, tf::Context*)) {
  if (!tf::is_complete) return false;
  const OwnedStatus status(tf::NewStatus(), tf::DeleteStatus);
  tf::OpBuilder* op = tf::NewOpDefinitionBuilder(signature.name);
  for (const char* input : signature.inputs) tf::OpDefinitionBuilderAddInput(op, input);
  for (const char* output : signature.outputs) tf::OpDefinitionBuilderAddOutput(op, output);
  for (const char* attribute : signature.attributes) tf::OpDefinitionBuilderAddAttr(op, attribute);
  tf::OpDefinitionBuilderSetShapeInferenceFunction(op, tf::ShapeInferenceContextSetUnknownShape);  // Python sets them
  tf::RegisterOpDefinition(op, status.get());
  tf::RegisterKernelBuilder(signature.name, tf::NewKernelBuilder(signature.name, "CPU", nullptr, compute, nullptr),
                            status.get());
  return tf::GetCode(status.get()) == tf::Code::kOk;
}

}  // namespace ginfeed
