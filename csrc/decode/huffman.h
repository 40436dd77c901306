// JPEG's Huffman codes (ITU-T T.81, annex C and F.2.2), whose decoding is most of the time that a photo
// takes.
#pragma once

#include <span>

#include "../kernels.h"

namespace stoker::jpeg {

// From the zigzag order to rows. Places beyond a block lead to its spare value.
inline constexpr auto kZigzag = [] {
    std::array<uint8_t, 384> order{};
    order.fill(Block::kSpare);
    int place = 0;
    for (int diagonal = 0; diagonal < 15; ++diagonal)
        for (int i = 0; i <= diagonal; ++i) {
            const int row = diagonal % 2 ? i : diagonal - i, column = diagonal - row;
            if (row < 8 && column < 8) order[place++] = uint8_t(8 * row + column);
        }
    return order;
}();

// At least 57 bits of the stream, from the top down.
STOKER_INLINE uint64_t window_at(const uint8_t* data, size_t position) {
    return big_endian<uint64_t>(data + position / 8) << position % 8;
}

// The first `count` bits of a window, which may be none.
STOKER_INLINE uint64_t leading(uint64_t window, int count) { return window >> 1 >> (63 - count); }

// The number in the first `count` bits of a window. Those that start with a zero are negative.
STOKER_INLINE int signed_value(uint64_t window, int count) {
    const int64_t negative = int64_t(~window) >> 63;
    return int((int64_t(leading(window ^ negative, count)) ^ negative) - negative);
}

// A table as the file gives it.
struct HuffmanCode {
    // `counts[n]` codes have n + 1 bits.
    std::array<uint8_t, 16> counts;
    std::array<uint8_t, 256> symbols;

    // Returns the number of bytes read, or 0 if they are no code that libjpeg takes.
    size_t read(std::span<const uint8_t> bytes, bool is_dc);
};

// Decodes one code at a time.
class SymbolTable {
public:
    // A length of 0 stands for an unknown code.
    struct Entry {
        uint8_t length, symbol;
    };

    explicit SymbolTable(const HuffmanCode& code);
    STOKER_INLINE Entry find(uint64_t window) const {
        const Entry entry = entries_[window >> (64 - kLookahead)];
        if (entry.length) [[likely]]
            return entry;
        return find_long(window);
    }

private:
    static constexpr int kLookahead = 9;

    STOKER_INLINE Entry find_long(uint64_t window) const {
        const uint32_t prefix = uint32_t(window >> 48);
        if (prefix >= limits_[16]) return {};
        int length = kLookahead + 1;
        for (int shorter = kLookahead + 1; shorter < 16; ++shorter) length += prefix >= limits_[shorter];
        return {uint8_t(length), symbols_[offsets_[length] + int(prefix >> (16 - length))]};
    }

    std::array<Entry, 1 << kLookahead> entries_;
    // For each length: the 16-bit prefixes below `limit` have a code that long or shorter.
    std::array<uint32_t, 17> limits_;
    std::array<int, 17> offsets_;
    const uint8_t* symbols_;
};

// Decodes up to two AC coefficients of a sequential scan with one look-up, and without a branch on their
// kind.
class PairTable {
public:
    static constexpr int kLookahead = 10;
    // No 8-bit image needs longer values.
    static constexpr int kMaxValueBits = 11;
    // As `places`: the block ends here, or the code is too long for the table.
    static constexpr int kEnd = 128, kLong = 255;

    // The first coefficient lies within the look-ahead, value and all. Of the second, only the code does.
    // Where there is room for only one, the first is a zero that the second may overwrite.
    struct Entry {
        // The bits that both take, and how far both move along the block.
        uint8_t bits, places;
        uint8_t first_bits, first_places;
        int16_t first_value;
        // Ones for the value bits of the second.
        uint16_t mask;
    };

    explicit PairTable(const HuffmanCode& code);
    const Entry& find(uint64_t window) const { return entries_[window >> (64 - kLookahead)]; }
    // The entry for one code. Its `places` are kLong if the code is unknown.
    static STOKER_INLINE Entry lone(SymbolTable::Entry code) {
        const int value_bits = code.symbol & 15, zeros = code.symbol >> 4;
        if (!code.length || value_bits > kMaxValueBits) return {0, kLong, 0, 1, 0, 0};
        const int places = value_bits == 0 && zeros != 15 ? kEnd : zeros + 1;
        return {uint8_t(code.length + value_bits), uint8_t(places), 0, 1, 0, uint16_t((1 << value_bits) - 1)};
    }

    const SymbolTable singles;

private:
    std::array<Entry, 1 << kLookahead> entries_;
};

}  // namespace stoker::jpeg
