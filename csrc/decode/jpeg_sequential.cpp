// Codes have no fixed length, so the only way to a block is to walk those before it: from the start of the
// scan, from a restart marker, or from a mark that an earlier walk has left.
#include "jpeg_scans.h"

namespace stoker::jpeg {
namespace {

constexpr size_t kLastPlace = 63;

// The value of the bits b under the mask m is at m + b.
constexpr auto kValues = [] {
    std::array<int16_t, 2 << PairTable::kMaxValueBits> values{};
    for (int mask = 1; mask < 1 << PairTable::kMaxValueBits; mask = 2 * mask + 1)
        for (int bits = 0; bits <= mask; ++bits)
            values[mask + bits] = int16_t(bits > mask / 2 ? bits : bits - mask);
    return values;
}();

// Reads one block, or without `kKeep` only finds its end and its DC value.
template <bool kKeep>
STOKER_INLINE bool read_block(const uint8_t* data, size_t& position, const SymbolTable& dc_table,
                              const PairTable& ac_table, int16_t& dc, int16_t* values) {
    uint64_t window = window_at(data, position);
    const auto [length, dc_bits] = dc_table.find(window);
    if (!length) return false;
    dc = int16_t(dc + signed_value(window << length, dc_bits));
    if (kKeep) values[0] = dc;
    position += length + dc_bits;
    window <<= length + dc_bits;

    size_t place = 0;
    // Turning the window, and not shifting it, brings the value's bits to the bottom.
    const auto step = [&](const PairTable::Entry& entry) {
        const size_t bits = entry.bits, mask = entry.mask;
        if (kKeep) values[kZigzag[place + entry.first_places]] = entry.first_value;
        place += entry.places, position += bits;
        window = std::rotl(window, int(bits));
        if (kKeep) values[kZigzag[place]] = kValues[(window & mask) + mask];
    };
    for (PairTable::Entry rare;;) {
        // A window lasts for two steps and the look-up after them, which so need not wait for the next to
        // load.
        const PairTable::Entry* entry;
        do {
            entry = &ac_table.find(window);
            window = window_at(data, position);
            step(*entry);
            if (place >= kLastPlace) break;
            step(*(entry = &ac_table.find(window)));
        } while (place < kLastPlace);

        if (entry->places == PairTable::kLong) [[unlikely]] {
            place -= PairTable::kLong;
            window = window_at(data, position);
            entry = &(rare = PairTable::lone(ac_table.singles.find(window)));
            if (!rare.bits) return false;
            step(rare);
            if (place < kLastPlace) continue;
        }
        const size_t first_place = place - entry->places + entry->first_places;
        if (first_place >= kLastPlace && entry->first_bits) [[unlikely]] {
            position -=
                entry->bits - entry->first_bits;  // What looked like a second code is the next block's.
            return first_place == kLastPlace;
        }
        return (place == kLastPlace) | (place >= PairTable::kEnd);
    }
}

class SequentialDecoder {
public:
    explicit SequentialDecoder(const CodedImage& image)
        : jpeg_(image.jpeg), data_(image.data), marks_(image.marks), cursor_(jpeg_.scans[0]) {
        const auto& parts = jpeg_.scans[0].parts;
        int row = 0;
        for (int c = 0; c < int(parts.size()); ++c) {
            // The two components of chroma usually share their tables.
            const int dc = c > 0 && parts[c].dc_code == parts[c - 1].dc_code ? c - 1 : c;
            const int ac = c > 0 && parts[c].ac_code == parts[c - 1].ac_code ? c - 1 : c;
            const SymbolTable* dc_table =
                dc < c ? slots_[count_ - 1].dc_table : &dc_tables_[c].emplace(jpeg_.codes[parts[c].dc_code]);
            const PairTable* ac_table =
                ac < c ? slots_[count_ - 1].ac_table : &ac_tables_[c].emplace(jpeg_.codes[parts[c].ac_code]);
            const Component& component = jpeg_.components[c];
            for (int y = 0; y < component.down; ++y, row += kRun * component.across)
                for (int x = 0; x < component.across; ++x)
                    slots_[count_++] = {dc_table, ac_table, c, row + x, component.across};
        }
        std::fill_n(blocks_.begin(), row, Block{});
        next_mark_ = marks_.spacing() ? 0 : -1;
    }

    bool run(Box wanted, BlockSink& sink) {
        for (int row = wanted.top; row < wanted.bottom(); ++row) {
            if (!seek(row * jpeg_.columns + wanted.left)) return false;
            for (int column = wanted.left; column < wanted.right(); column += kRun) {
                const int count = std::min(kRun, wanted.right() - column);
                if (!read_mcus<true>(count)) return false;
                Block* blocks = blocks_.data();
                for (int c = 0; c < int(jpeg_.components.size()); ++c) {
                    const int across = jpeg_.components[c].across, down = jpeg_.components[c].down;
                    for (int y = 0; y < down; ++y, blocks += kRun * across)
                        if (!sink.take(c, row * down + y, column * across, blocks, count * across))
                            return false;
                }
            }
            sink.finish_row(row);
        }
        return true;
    }

private:
    // So many MCUs are decoded before their blocks are handed on, which keeps them in the first-level cache.
    static constexpr int kRun = 8;

    // One block of an MCU. That of MCU i of a run is `blocks_[first + i * step]`.
    struct Slot {
        const SymbolTable* dc_table;
        const PairTable* ac_table;
        int component, first, step;
    };

    bool seek(int place) {
        int start = std::max(cursor_.place(), cursor_.restart_before(place));
        uint64_t mark = 0;
        const int64_t spacing = marks_.spacing();
        for (int64_t i = spacing ? place / spacing : 0; i * spacing > start; --i)
            if ((mark = marks_.get(i))) start = int(i * spacing);
        if (start > cursor_.place()) {
            if (!cursor_.resume(start, mark)) return false;
            if (spacing) next_mark_ = (start + spacing - 1) / spacing * spacing;
        }
        return read_mcus<false>(place - start);
    }

    template <bool kKeep>
    bool read_mcus(int count) {
        return with_best_instructions([&] {
            for (int i = 0; i < count; ++i) {
                if (cursor_.place() == next_mark_) {
                    marks_.set(uint32_t(next_mark_) / marks_.spacing(), cursor_.mark());
                    next_mark_ += marks_.spacing();
                }
                if (!cursor_.start_mcu()) return false;
                size_t position = cursor_.position;
                for (const Slot& slot : std::span(slots_.data(), count_))
                    if (!read_block<kKeep>(data_, position, *slot.dc_table, *slot.ac_table,
                                           cursor_.carried[slot.component],
                                           kKeep ? blocks_[slot.first + i * slot.step].values : nullptr))
                        return false;
                cursor_.position = position;
                if (!cursor_.is_within_data()) return false;
            }
            return true;
        });
    }

    const Structure& jpeg_;
    const uint8_t* data_;
    FileMarks marks_;
    Cursor cursor_;
    int64_t next_mark_;
    std::array<Slot, 10> slots_;
    size_t count_ = 0;
    std::array<std::optional<SymbolTable>, 3> dc_tables_;
    std::array<std::optional<PairTable>, 3> ac_tables_;
    std::array<Block, 10 * kRun> blocks_;
};

}  // namespace

bool decode_sequential(const CodedImage& image, Box wanted, BlockSink& sink) {
    return std::make_unique<SequentialDecoder>(image)->run(wanted, sink);
}

// Close marks spare the blocks beside a crop. Those of every other row still spare the blocks above it.
FileMarks sequential_marks(const Structure& jpeg, Bytes file, Marks& marks) {
    const int spacing = marks.is_roomy() ? std::max(jpeg.columns / 12, 4) : 2 * jpeg.columns;
    return marks.of(file, divide_up(jpeg.rows * jpeg.columns, spacing), spacing);
}

}  // namespace stoker::jpeg
