// Reads the Huffman codes of blocks. A look-up in a table steps over several symbols, or decodes two.
//
// A symbol is a run of zeros and the size of the value after it. The value's bits follow the symbol's code.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

#include "jpeg_block.h"

namespace ginfeed::jpeg {

// No block takes more, even if it is damaged: 64 codes and values, and what `Bits` reads ahead.
inline constexpr int kMostBytesOfBlock = 64 * 4 + 16;

// Reads bits from bytes that have no stuffing. It checks no bound: its user does, after each few blocks.
class Bits {
 public:
  explicit Bits(const uint8_t* start) : next_(start) { Refill(); }

  // At least 56 bits can be seen after this, and 25 after the next `Drop`.
  void Refill() {
    uint64_t word;
    std::memcpy(&word, next_, sizeof word);
    held_ |= (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? __builtin_bswap64(word) : word) >> count_;
    next_ += (63 - count_) >> 3;
    count_ |= 56;
  }

  uint64_t Peek(unsigned count) const { return held_ >> (-count & 63); }  // of 1 or more bits

  void Drop(unsigned count) {
    held_ <<= count & 63;
    count_ -= count;
  }

  // Whether it has read beyond `end`, or would with `more` bits.
  bool IsPast(const uint8_t* end, int more = 0) const {
    return (next_ - end) * 8 + more > static_cast<int64_t>(count_);
  }

 private:
  const uint8_t* next_;
  uint64_t held_ = 0;  // from the highest bit down
  unsigned count_ = 0;
};

struct Symbol {
  int run = 0, size = 0;
  int value = 0;
};

// Decodes one symbol at a time.
class Code {
 public:
  // False if libjpeg refuses the table.
  bool Build(std::string_view table, bool is_dc);

  // It clears `is_usual` for bits that are no code.
  Symbol Read(Bits& in, bool& is_usual) const {
    Short found = short_[in.Peek(kShortBits)];
    in.Refill();
    if (__builtin_expect(found.length == 0, 0)) {
      found = Long(static_cast<int>(in.Peek(16)));
      is_usual &= found.length > kShortBits;
    }
    const int size = found.symbol & 15, mask = (1 << size) - 1;
    const int bits = static_cast<int>(in.Peek(found.length + size)) & mask;
    in.Drop(found.length + size);
    return {found.symbol >> 4, size, bits - (mask & -static_cast<int>(2 * bits <= mask))};
  }

 private:
  static constexpr int kShortBits = 9;
  struct Short {
    uint8_t length, symbol;
  };

  Short Long(int bits) const;

  Short short_[1 << kShortBits];
  int ends_[17], offsets_[17];  // by length: past the last code, and from a code to the number of its symbol
  std::string_view symbols_;
};

// Decodes the 63 coefficients after a block's first.
class AcCode {
 public:
  bool Build(std::string_view table);

  void Skip(Bits& in, bool& is_usual) const {
    for (unsigned count = 1; count < 64;) {
      const Stride stride = strides_[(1 << kStrideBits) + in.Peek(kStrideBits)];
      const unsigned next = count + (stride >> 8);
      if (__builtin_expect(next & kTooFar, 0)) {
        count += AdvanceOf(code_.Read(in, is_usual));
        continue;
      }
      in.Refill();
      in.Drop(stride & 255);
      count = next;
    }
  }

  // `block` must hold zeros.
  void Decode(Bits& in, Block& block, bool& is_usual) const {
    for (unsigned count = 1; count < 64;) {
      const Pair& pair = pairs_[in.Peek(kPairBits)];
      const unsigned next = count + pair.advance, bits = pair.bits;
      if (__builtin_expect(next & kTooFar, 0)) {
        const Symbol symbol = code_.Read(in, is_usual);
        count += AdvanceOf(symbol);
        is_usual &= symbol.size == 0 || count <= 64;
        block.values[kPlaces[count]] = static_cast<int16_t>(symbol.value);
        continue;
      }
      in.Refill();
      const auto second = static_cast<int16_t>(in.Peek(bits) + pair.second_offset);
      in.Drop(bits);
      block.values[kPlaces[count + pair.first_advance]] = pair.first;
      block.values[kPlaces[next]] = second;
      count = next;
    }
  }

  // What a symbol adds to the count of coefficients.
  static unsigned AdvanceOf(const Symbol& symbol) {
    return symbol.size > 0 || symbol.run == 15 ? symbol.run + 1 : kEndOfBlock;
  }

 private:
  static constexpr int kStrideBits = 12, kPairBits = 10;
  // A block that has its last coefficient ends with no symbol for that, so a look-up may run on into the next block.
  // A count then has the bit `kTooFar`, and one symbol is read alone. That is also the advance for a long code.
  static constexpr unsigned kTooFar = 64, kEndOfBlock = 128;

  using Stride = uint16_t;  // some symbols: their advance, times 256, plus their bits

  // One or two symbols. Only the sign of the second value need be among the bits that are looked up.
  struct Pair {
    uint8_t bits, advance, first_advance;
    int16_t first;
    uint16_t second_offset;  // from all the pair's bits, as a number, to that value
  };

  void BuildStrides(std::string_view table);
  void BuildPairs(std::string_view table);

  Code code_;
  Stride strides_[2 << kStrideBits];  // from 2^n on, the table for n bits. Each is made of smaller ones.
  Pair pairs_[1 << kPairBits];
};

}  // namespace ginfeed::jpeg
