#include "jpeg_huffman.h"

#include <algorithm>

namespace ginfeed::jpeg {
namespace {

int ByteAt(std::string_view bytes, size_t place) { return static_cast<uint8_t>(bytes[place]); }

// Calls `visit(code, length, symbol)` for each code of up to `longest` bits.
template <class Visit>
void ForEachCode(std::string_view table, int longest, const Visit& visit) {
  for (int length = 1, code = 0, place = 16; length <= longest; ++length, code <<= 1) {
    for (int rest = ByteAt(table, length - 1); rest > 0; --rest) {
      const int symbol = ByteAt(table, place++);
      visit(code++, length, Symbol{symbol >> 4, symbol & 15});
    }
  }
}

}  // namespace

bool Code::Build(std::string_view table, bool is_dc) {
  symbols_ = table.substr(16);
  for (int length = 1, code = 0, number = 0; length <= 16; ++length, code <<= 1) {
    offsets_[length] = number - code;
    number += ByteAt(table, length - 1);
    code += ByteAt(table, length - 1);
    ends_[length] = code;
    if (code >= 1 << length) return false;  // no code is all ones
  }
  std::fill_n(short_, 1 << kShortBits, Short{});
  ForEachCode(table, kShortBits, [&](int code, int length, Symbol symbol) {
    const Short entry{static_cast<uint8_t>(length), static_cast<uint8_t>(symbol.run << 4 | symbol.size)};
    std::fill_n(short_ + (code << (kShortBits - length)), 1 << (kShortBits - length), entry);
  });
  return !is_dc || std::all_of(symbols_.begin(), symbols_.end(), [](uint8_t size) { return size < 16; });
}

Code::Short Code::Long(int bits) const {
  for (uint8_t length = kShortBits + 1; length <= 16; ++length) {
    const int code = bits >> (16 - length);
    if (code < ends_[length]) return {length, static_cast<uint8_t>(symbols_[code + offsets_[length]])};
  }
  return {1, 0};
}

bool AcCode::Build(std::string_view table) {
  if (!code_.Build(table, false)) return false;
  BuildStrides(table);
  BuildPairs(table);
  return true;
}

void AcCode::BuildStrides(std::string_view table) {
  for (int bits = 1; bits <= kStrideBits; ++bits) {
    Stride* const strides = strides_ + (1 << bits);
    std::fill_n(strides, 1 << bits, bits == kStrideBits ? kTooFar << 8 : 0);
    ForEachCode(table, bits, [&](int code, int length, Symbol symbol) {
      const auto first = static_cast<Stride>(AdvanceOf(symbol) << 8 | (length + symbol.size));
      Stride* own = strides + (code << (bits - length));
      const int rest = bits - length - symbol.size;
      if (rest <= 0 || AdvanceOf(symbol) == kEndOfBlock) {
        std::fill_n(own, 1 << (bits - length), first);
        return;
      }
      for (int i = 0; i < 1 << rest; ++i) {
        const auto all = static_cast<Stride>(first + strides_[(1 << rest) + i]);
        own[i] = all >> 8 & kTooFar ? first : all;
      }
      for (int done = 1 << rest; done < 1 << (bits - length); done *= 2) std::copy_n(own, done, own + done);
    });
  }
}

void AcCode::BuildPairs(std::string_view table) {
  // Enters a symbol as the last of a pair. `code` and `length` include the first symbol and its value, if there is one.
  auto enter_last = [&](Pair pair, int code, int length, Symbol symbol) {
    const int signs = symbol.size > 0, unknown = kPairBits - length - signs;
    if (unknown < 0) return;
    pair.bits = static_cast<uint8_t>(length + symbol.size);
    pair.advance = static_cast<uint8_t>(pair.first_advance + AdvanceOf(symbol));
    if (pair.first_advance == 0) pair.first_advance = pair.advance;  // a lone symbol overwrites the first value
    for (int is_positive = 0; is_positive <= signs; ++is_positive) {
      pair.second_offset = static_cast<uint16_t>(-(code << symbol.size) - (is_positive ? 0 : (1 << symbol.size) - 1));
      std::fill_n(pairs_ + ((code << signs | is_positive) << unknown), 1 << unknown, pair);
    }
  };
  std::fill_n(pairs_, 1 << kPairBits, Pair{0, kTooFar, 0, 0, 0});
  ForEachCode(table, kPairBits, [&](int code, int length, Symbol symbol) {
    enter_last(Pair{}, code, length, symbol);
    const int used = length + symbol.size, mask = (1 << symbol.size) - 1;
    if (used >= kPairBits || AdvanceOf(symbol) == kEndOfBlock) return;
    for (int bits = 0; bits <= mask; ++bits) {
      Pair pair{};
      pair.first_advance = static_cast<uint8_t>(AdvanceOf(symbol));
      pair.first = static_cast<int16_t>(2 * bits > mask ? bits : bits - mask);
      ForEachCode(table, kPairBits - used, [&](int second_code, int second_length, Symbol second) {
        enter_last(pair, (code << symbol.size | bits) << second_length | second_code, used + second_length, second);
      });
    }
  });
}

}  // namespace ginfeed::jpeg
