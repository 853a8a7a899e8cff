// What every op is written with: checked tensors, errors that reach Python, and registration.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "tensorflow_api.h"

namespace ginfeed {

using DType = tf::DType;
using Shape = std::vector<int64_t>;

inline constexpr int64_t kAny = -1;  // in an expected shape

// Fails the op with an InvalidArgumentError unless the condition holds.
inline void Require(bool condition, const char* problem) {
  if (!condition) throw std::invalid_argument(problem);
}

// The bytes that a tensor takes. Fails on a negative side, on overflow, and on strings.
int64_t BytesOf(DType dtype, const Shape& shape);

template <class T>
inline constexpr DType kDTypeOf{};
template <>
inline constexpr DType kDTypeOf<double> = DType::kDouble;
template <>
inline constexpr DType kDTypeOf<float> = DType::kFloat;
template <>
inline constexpr DType kDTypeOf<int32_t> = DType::kInt32;
template <>
inline constexpr DType kDTypeOf<int64_t> = DType::kInt64;
template <>
inline constexpr DType kDTypeOf<uint8_t> = DType::kUint8;
template <>
inline constexpr DType kDTypeOf<bool> = DType::kBool;

// An input or an output of an op.
class Tensor {
 public:
  explicit Tensor(tf::Tensor* handle);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t side(size_t axis) const { return shape_.at(axis); }
  const tf::Tensor* handle() const { return handle_.get(); }
  void* bytes() const { return tf::TensorData(handle()); }

  // Fails unless the tensor has this shape.
  void RequireShape(std::initializer_list<int64_t> expected) const;

  // Its values, if they have this type.
  template <class T>
  T* data() const {
    Require(dtype_ == kDTypeOf<T>, "a tensor has a dtype that the op does not take");
    return static_cast<T*>(bytes());
  }

  template <class T>
  T scalar() const {
    RequireShape({});
    return *data<T>();
  }

  // The value of a string scalar. It lives as long as the tensor.
  std::string_view text() const;

 private:
  std::unique_ptr<tf::Tensor, void (*)(tf::Tensor*)> handle_;
  DType dtype_;
  Shape shape_;
};

// One run of an op.
class Call {
 public:
  Call(tf::Context* context, tf::Status* status) : context_(context), status_(status) {}

  Tensor Input(int number) const;
  DType OutputDType(int number) const { return tf::ExpectedOutputDataType(context_, number); }
  // Allocates an output, whose values the op must then write.
  Tensor Output(int number, const Shape& shape) const;
  void SetOutput(int number, const Tensor& tensor) const;

 private:
  void RequireOk() const;

  tf::Context* context_;
  tf::Status* status_;
};

// An op's name, and its inputs, outputs and attributes as TensorFlow spells them: "image: T", "T: type".
struct Signature {
  const char* name;
  std::vector<const char*> inputs, outputs, attributes;
};

void Run(void (*kernel)(const Call&), tf::Context* context);
bool Register(const Signature& signature, void (*compute)(void*, tf::Context*));

// Assign the result to a constant at namespace scope, so that loading the library registers the op.
template <void (*kernel)(const Call&)>
bool Register(const Signature& signature) {
  return Register(signature, [](void*, tf::Context* context) { Run(kernel, context); });
}

}  // namespace ginfeed
