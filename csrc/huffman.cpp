#include "huffman.h"

#include <algorithm>
#include <bit>

namespace stoker {
namespace {

using Entry = HuffmanTable::Entry;

constexpr int kLastPlace = 63;
// No 8-bit image needs longer values.
constexpr int kMaxValueBits = 11;

// The value of the bits b under the mask m is at m + b. Those that start with a zero are negative.
constexpr auto kValues = [] {
    std::array<int16_t, 2 << kMaxValueBits> values{};
    for (int mask = 1; mask < 1 << kMaxValueBits; mask = 2 * mask + 1)
        for (int bits = 0; bits <= mask; ++bits)
            values[mask + bits] = int16_t(bits > mask / 2 ? bits : bits - mask);
    return values;
}();

// From the zigzag order to rows. The end-of-block code moves beyond the block and writes a zero to its last
// coefficient, which is zero anyway.
constexpr auto kZigzag = [] {
    std::array<uint8_t, 256> order{};
    order.fill(kLastPlace);
    int place = 0;
    for (int diagonal = 0; diagonal < 15; ++diagonal)
        for (int i = 0; i <= diagonal; ++i) {
            const int row = diagonal % 2 ? i : diagonal - i, column = diagonal - row;
            if (row < 8 && column < 8) order[place++] = uint8_t(8 * row + column);
        }
    return order;
}();

Entry lone_entry(int length, int symbol, bool dc) {
    const int value_bits = dc ? symbol : symbol & 15, zeros = dc ? 0 : symbol >> 4;
    if (value_bits > kMaxValueBits) return {};
    const bool ends_block = !dc && value_bits == 0 && zeros != 15;
    const uint8_t bits = uint8_t(length + value_bits), places = uint8_t(ends_block ? 64 : zeros + 1);
    const uint16_t mask = uint16_t((1 << value_bits) - 1);
    return {bits, places, bits, places, mask, mask};
}

// At least 57 bits of the stream, from the top down.
uint64_t window_at(const uint8_t* bytes, size_t position) {
    uint64_t word;
    std::memcpy(&word, bytes + position / 8, 8);
    if constexpr (std::endian::native == std::endian::little) word = __builtin_bswap64(word);
    return word << position % 8;
}

// The value whose bits end `bits` into the window.
int16_t value(uint64_t window, int bits, unsigned mask) {
    return kValues[(std::rotl(window, bits) & mask) + mask];
}

template <bool kKeep>
bool read_block(const uint8_t* bytes, size_t& start, const HuffmanTable& dc_table,
                const HuffmanTable& ac_table, int16_t& dc, int16_t* block) {
    uint64_t window = window_at(bytes, start);
    const Entry first = dc_table.find(window, window);
    if (!first.bits) return false;
    dc = int16_t(dc + value(window, first.bits, first.mask));
    if (kKeep) block[0] = dc;

    // The next look-up uses what is left of the last window, so it need not wait for the new one to load.
    size_t position = start + first.bits;
    uint64_t ahead = window << first.bits;
    Entry rare;
    for (size_t place = 0; place < kLastPlace;) {
        window = window_at(bytes, position);
        const Entry* entry = &ac_table.short_entry(ahead);
        if (!entry->bits) [[unlikely]] {
            rare = ac_table.find_long(window);
            if (!rare.bits) return false;
            entry = &rare;
        }
        const size_t first_place = place + entry->first_places;
        const int bits = entry->bits;
        place += entry->places;
        if (kKeep) block[kZigzag[first_place]] = value(window, entry->first_bits, entry->first_mask);
        if (first_place >= kLastPlace) {  // What looked like a second code belongs to the next block.
            position += entry->first_bits;
            break;
        }
        if (kKeep) block[kZigzag[place]] = value(window, bits, entry->mask);
        position += bits;
        ahead = window << bits;
    }
    start = position;
    return true;
}

}  // namespace

bool HuffmanTable::build(const uint8_t* counts, const uint8_t* symbols, bool dc) {
    // Codes count upwards from the shortest, so the short ones fill the table from its start.
    std::array<uint8_t, 256> lengths;
    int total = 0, short_codes = 0;
    uint32_t code = 0;
    for (int length = 1; length <= 16; ++length, code *= 2) {
        offsets_[length] = total - int(code);
        code += counts[length];
        if (code > 1u << length || total + counts[length] > 256) return false;
        limits_[length] = code << (16 - length);
        for (int i = 0; i < counts[length]; ++i, ++total)
            lengths[total] = uint8_t(length), lone_[total] = lone_entry(length, symbols[total], dc);
        if (length == kLookahead) short_codes = total;
    }

    Entry* next = entries_.data();
    for (int i = 0; i < short_codes; ++i) {
        const Entry& a = lone_[i];
        Entry* const end = next + (1 << (kLookahead - lengths[i]));
        const int room = dc || !a.bits || a.places > kLastPlace ? 0 : kLookahead - a.bits;
        // For each value of the first code, the second codes that fit the bits left over.
        while (room > 0 && next < end) {
            Entry* const value_end = next + (1 << room);
            for (int j = 0; j < short_codes && lengths[j] <= room; ++j) {
                const Entry& b = lone_[j];
                const Entry both = {
                    uint8_t(a.bits + b.bits), uint8_t(a.places + b.places), a.bits, a.places, b.mask, a.mask};
                next = std::fill_n(next, 1 << (room - lengths[j]), b.bits ? both : a);
            }
            next = std::fill_n(next, value_end - next, a);
        }
        next = std::fill_n(next, end - next, a);
    }
    std::fill(next, entries_.data() + entries_.size(), Entry{});
    return true;
}

Entry HuffmanTable::find_long(uint64_t window) const {
    const uint32_t prefix = uint32_t(window >> 48);
    if (prefix < limits_[kLookahead] || prefix >= limits_[16]) return {};
    int length = kLookahead + 1;
    for (int shorter = kLookahead + 1; shorter < 16; ++shorter) length += prefix >= limits_[shorter];
    return lone_[offsets_[length] + int(prefix >> (16 - length))];
}

bool decode_block(const uint8_t* bytes, size_t& position, const HuffmanTable& dc_table,
                  const HuffmanTable& ac_table, int16_t& dc, int16_t* block) {
    return read_block<true>(bytes, position, dc_table, ac_table, dc, block);
}

bool skip_block(const uint8_t* bytes, size_t& position, const HuffmanTable& dc_table,
                const HuffmanTable& ac_table, int16_t& dc) {
    return read_block<false>(bytes, position, dc_table, ac_table, dc, nullptr);
}

}  // namespace stoker
