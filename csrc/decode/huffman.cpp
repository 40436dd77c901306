#include "huffman.h"

namespace stoker::jpeg {

size_t HuffmanCode::read(std::span<const uint8_t> bytes, bool is_dc) {
    if (bytes.size() < counts.size()) return 0;
    size_t total = 0;
    for (uint32_t length = 1, code = 0; length <= 16; ++length, code *= 2) {
        const uint8_t count = counts[length - 1] = bytes[length - 1];
        total += count, code += count;
        if (code >= 1u << length) return 0;  // No code is all ones.
    }
    if (total > symbols.size() || counts.size() + total > bytes.size()) return 0;
    std::copy_n(bytes.begin() + counts.size(), total, symbols.begin());
    if (is_dc &&
        std::any_of(symbols.begin(), symbols.begin() + total, [](uint8_t bits) { return bits > 15; }))
        return 0;
    return counts.size() + total;
}

// Codes count upwards from the shortest, so the short ones fill a table from its start.
SymbolTable::SymbolTable(const HuffmanCode& code) : symbols_(code.symbols.data()) {
    Entry* next = entries_.data();
    for (int length = 1, total = 0, first = 0; length <= 16; ++length) {
        const int count = code.counts[length - 1];
        offsets_[length] = total - first;
        limits_[length] = uint32_t(first + count) << (16 - length);
        for (int i = 0; i < count && length <= kLookahead; ++i)
            next = std::fill_n(next, 1 << (kLookahead - length), Entry{uint8_t(length), symbols_[total + i]});
        total += count, first = 2 * (first + count);
    }
    std::fill(next, entries_.data() + entries_.size(), Entry{});
}

PairTable::PairTable(const HuffmanCode& code) : singles(code) {
    // The lone entries for every look-ahead from 1 bit up, each at the offset of its own size. A code that
    // does not fit is kLong.
    std::array<Entry, 2 << kLookahead> lones;
    Entry* const full = &lones[1 << kLookahead];
    lones[1] = lone({});
    for (int length = 1, total = 0, first = 0; length <= kLookahead; ++length) {
        Entry* const level = &lones[size_t(1) << length];
        for (int i = 0; i < 1 << (length - 1); ++i)
            level[2 * i] = level[2 * i + 1] = lones[(1 << (length - 1)) + i];
        for (int i = 0; i < code.counts[length - 1]; ++i)
            level[first++] = lone({uint8_t(length), code.symbols[total++]});
        first *= 2;
    }

    for (int index = 0; index < 1 << kLookahead;) {
        const Entry a = full[index];
        const int room = kLookahead - a.bits;
        if (a.places >= kEnd || room < 1) {
            entries_[index++] = a;
            continue;
        }
        const int bits = index >> room & a.mask;
        const Entry first = {
            a.bits, a.places, a.bits, a.places, int16_t(bits > a.mask / 2 ? bits : bits - a.mask), 0};
        // No field overflows, so one addition joins them all.
        const uint64_t change =
            std::bit_cast<uint64_t>(first) - std::bit_cast<uint64_t>(Entry{0, 0, 0, 1, 0, 0});
        for (int i = 0; i < 1 << room; ++i) {
            const uint64_t b = std::bit_cast<uint64_t>(lones[(1 << room) + i]);
            const bool fits = uint8_t(b) != 0;
            entries_[index + i] = std::bit_cast<Entry>(fits ? b + change : std::bit_cast<uint64_t>(a));
        }
        index += 1 << room;
    }
}

}  // namespace stoker::jpeg
