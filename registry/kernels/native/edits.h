// Runs a table of edits on an image: colour changes, blurs, warps and erasing. edits.py describes the table.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "canvas.h"

namespace ginfeed {

// The numbers of one edit.
class Arguments {
 public:
  Arguments(const float* values, int64_t count) : values_(values), count_(count) {}

  int64_t size() const { return count_; }
  float operator[](int64_t number) const { return *Span(number, 1); }

  const float* Span(int64_t first, int64_t count) const {
    Require(first + count <= count_, "an edit has too few arguments");
    return values_ + first;
  }

  // A whole number, which is clipped to the range. NaN gives the lowest.
  int64_t Whole(int64_t number, int64_t lowest, int64_t highest) const {
    const double value = (*this)[number];
    return value > lowest ? static_cast<int64_t>(std::min<double>(value, highest)) : lowest;
  }

 private:
  const float* values_;
  int64_t count_;
};

// Holds the buffers that one op needs for any number of images of one shape.
class Editor {
 public:
  Editor(int64_t height, int64_t width, int64_t channels) : canvas_(height, width, channels) {}

  // The result lasts until the next call.
  Canvas& Run(DType dtype, const void* values, const float* table, int64_t length);

 private:
  void StartBlend(float weight);
  void AddToBlend(float weight);

  Canvas canvas_;
  std::vector<uint8_t> clean_;  // AugMix's image before its chains of edits,
  std::vector<float> sums_;     // and their weighted sum
};

// uint8_colors.cc
void Invert(Canvas&, Arguments);
void Posterize(Canvas&, Arguments);
void Solarize(Canvas&, Arguments);
void SolarizeAdd(Canvas&, Arguments);
void Brightness(Canvas&, Arguments);
void Color(Canvas&, Arguments);
void Contrast(Canvas&, Arguments);
void Autocontrast(Canvas&, Arguments);
void Equalize(Canvas&, Arguments);
void Sharpness(Canvas&, Arguments);
void PillowColor(Canvas&, Arguments);
void PillowContrast(Canvas&, Arguments);
void PillowHue(Canvas&, Arguments);
// float_colors.cc
void FloatScale(Canvas&, Arguments);
void FloatGrayscale(Canvas&, Arguments);
void FloatContrast(Canvas&, Arguments);
void FloatSaturation(Canvas&, Arguments);
void FloatHue(Canvas&, Arguments);
void FloatClip(Canvas&, Arguments);
// erasing.cc
void Cutout(Canvas&, Arguments);
void Erase(Canvas&, Arguments);
// Each in a file of its own.
void Hsv(Canvas&, Arguments);
void Blur(Canvas&, Arguments);
void Affine(Canvas&, Arguments);

}  // namespace ginfeed
