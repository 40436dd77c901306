// Huffman decoding of JPEG blocks (ITU-T T.81, F.2.2), which is most of the time that a photo takes.
//
// Codes have no fixed length, so every block before the crop's last must be walked. libjpeg's decoder takes
// one code at a time and branches on its kind. This one takes up to two codes with one look-up, branches
// only at the end of a block, and does not work out the values of blocks outside the crop.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>

namespace stoker {

class HuffmanTable {
public:
    static constexpr int kLookahead = 10;

    // Two codes, each with the value bits that follow it. A lone code is entered twice.
    struct Entry {
        // Bits taken, and places moved along the block, by both codes and by the first.
        uint8_t bits, places, first_bits, first_places;
        // Ones for the value bits.
        uint16_t mask, first_mask;
    };

    // `counts[n]` codes have n bits, from 1 to 16. False if they are no prefix code.
    bool build(const uint8_t* counts, const uint8_t* symbols, bool dc);

    // `ahead` starts with kLookahead bits of the stream and `window` with 16. `bits` is 0 for an unknown
    // code.
    Entry find(uint64_t ahead, uint64_t window) const {
        const Entry entry = entries_[ahead >> (64 - kLookahead)];
        return entry.bits ? entry : find_long(window);
    }
    const Entry& short_entry(uint64_t ahead) const { return entries_[ahead >> (64 - kLookahead)]; }
    Entry find_long(uint64_t window) const;

private:
    std::array<Entry, 1 << kLookahead> entries_;
    // For each length: the 16-bit prefixes below `limit` have a code that long or shorter.
    std::array<uint32_t, 17> limits_;
    std::array<int, 17> offsets_;
    std::array<Entry, 256> lone_;
};

// Reads one block at bit `position` of `bytes`, moves `position` on and adds the DC difference to `dc`.
// `block` must be zeroed. False at an unknown code.
bool decode_block(const uint8_t* bytes, size_t& position, const HuffmanTable& dc_table,
                  const HuffmanTable& ac_table, int16_t& dc, int16_t* block);
bool skip_block(const uint8_t* bytes, size_t& position, const HuffmanTable& dc_table,
                const HuffmanTable& ac_table, int16_t& dc);

}  // namespace stoker
