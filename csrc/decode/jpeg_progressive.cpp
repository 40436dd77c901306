// A progressive file brings its coefficients in several scans, a band or a bit at a time (ITU-T T.81, G.1.2).
// All scans advance together by one row of MCUs, so only that row is held, and all stop after the last row
// that is wanted.
#include "jpeg_scans.h"

namespace stoker::jpeg {
namespace {

// One component's blocks in a row of MCUs.
struct Strip {
    int width;
    // The columns whose values are wanted.
    int left, right;
    std::vector<Block> blocks;
    // For each block, a bit for each coefficient that is not zero, in zigzag order. Walking a scan that
    // refines needs no more than these.
    std::vector<uint64_t> nonzero;
};

class ScanDecoder {
public:
    ScanDecoder(const CodedImage& image, const Scan& scan)
        : jpeg_(image.jpeg), scan_(scan), data_(image.data), cursor_(scan) {
        for (const Scan::Part& part : scan.parts)
            if (const int code = std::max(part.dc_code, part.ac_code); code >= 0)
                tables_.emplace_back(jpeg_.codes[code]);
        // In a scan of one component, each block is an MCU, and none pads the image.
        const Component& only = jpeg_.components[scan.parts[0].component];
        const bool alone = scan.parts.size() == 1;
        columns_ = alone ? divide_up(jpeg_.width * only.across, 8 * jpeg_.most_across) : jpeg_.columns;
        rows_ = alone ? divide_up(jpeg_.height * only.down, 8 * jpeg_.most_down) : jpeg_.rows;
        rows_in_strip_ = alone ? only.down : 1;
    }

    uint64_t mark() const { return cursor_.mark(); }
    bool resume(int row, uint64_t mark) { return cursor_.resume(row * rows_in_strip_ * columns_, mark); }

    bool read_row(int row, std::vector<Strip>& strips) {
        const int count = std::min(rows_in_strip_, rows_ - row * rows_in_strip_);
        Strip& strip = strips[scan_.parts[0].component];
        if (scan_.first == 0)
            return for_each_mcu(count, [&](Cursor& at, int y, int x) { return read_dc(at, strips, y, x); });
        if (!scan_.refines)
            return for_each_mcu(
                count, [&](Cursor& at, int y, int x) { return read_band(at, strip, y * strip.width + x); });
        return for_each_mcu(count, [&](Cursor& at, int y, int x) {
            return refine_band(at, strip, y * strip.width + x, strip.left <= x && x < strip.right);
        });
    }

private:
    template <class Read>
    bool for_each_mcu(int rows, Read read) {
        return with_best_instructions([&] {
            Cursor at = cursor_;  // A copy can live in registers.
            for (int y = 0; y < rows; ++y)
                for (int x = 0; x < columns_; ++x)
                    if (!at.start_mcu() || !read(at, y, x) || !at.is_within_data()) return false;
            cursor_ = at;
            return true;
        });
    }

    bool read_dc(Cursor& at, std::vector<Strip>& strips, int row, int column) const {
        const bool alone = scan_.parts.size() == 1;
        for (size_t part = 0; part < scan_.parts.size(); ++part) {
            const int c = scan_.parts[part].component;
            const int across = alone ? 1 : jpeg_.components[c].across,
                      down = alone ? 1 : jpeg_.components[c].down;
            for (int y = row; y < row + down; ++y)
                for (int x = column * across; x < (column + 1) * across; ++x) {
                    int16_t& value = strips[c].blocks[y * strips[c].width + x].values[0];
                    const uint64_t window = window_at(data_, at.position);
                    if (scan_.refines) {
                        value |= int16_t(window >> 63 << scan_.shift), ++at.position;
                        continue;
                    }
                    const auto [length, bits] = tables_[part].find(window);
                    const int dc = at.carried[part] + signed_value(window << length, bits);
                    if (!length || dc != int16_t(dc)) return false;
                    at.position += length + bits, at.carried[part] = int16_t(dc);
                    value = int16_t(dc << scan_.shift);
                }
        }
        return true;
    }

    // A code that ends the band also counts the blocks after this one that have nothing new in it.
    static void end_band(Cursor& at, uint64_t window, int length, int bits) {
        at.carried[0] = int16_t((1 << bits) + leading(window << length, bits) - 1);
        at.position += length + bits;
    }

    bool read_band(Cursor& at, Strip& strip, int block) const {
        if (at.carried[0] > 0) return --at.carried[0], true;
        int16_t* const values = strip.blocks[block].values;
        const SymbolTable& table = tables_[0];
        const int last = scan_.last, shift = scan_.shift;
        uint64_t nonzero = 0, ahead = window_at(data_, at.position);
        for (int place = scan_.first; place <= last; ++place) {
            // What is left of the last window holds the code, so the look-up need not wait for the next.
            const auto [length, symbol] = table.find(ahead);
            const uint64_t window = window_at(data_, at.position);
            const int zeros = symbol >> 4, bits = symbol & 15;
            if (bits == 0 && zeros != 15) {
                if (!length) return false;
                end_band(at, window, length, zeros);
                break;
            }
            place += zeros;
            if (place > last || bits + shift > 14) return false;
            values[kZigzag[place]] = int16_t(signed_value(window << length, bits) << shift);
            nonzero |= uint64_t(bits != 0) << place;
            at.position += length + bits, ahead = window << (length + bits);
        }
        strip.nonzero[block] |= nonzero;
        return true;
    }

    // Codes place new coefficients among the zeros. Each older one that a code passes gets one more bit.
    bool refine_band(Cursor& at, Strip& strip, int block, bool is_wanted) const {
        int16_t* const values = strip.blocks[block].values;
        const SymbolTable& table = tables_[0];
        const int unit = 1 << scan_.shift;
        const uint64_t band = ~uint64_t(0) >> (63 - scan_.last) >> scan_.first << scan_.first;
        const uint64_t older = strip.nonzero[block] & band;
        uint64_t zeros_left = band ^ older, older_left = older, newer = 0, corrections = 0;
        const auto take_corrections = [&](int count) {
            if (count > 32) [[unlikely]]
                corrections = corrections << 32 | window_at(data_, at.position) >> 32, at.position += 32,
                count -= 32;
            corrections = corrections << count | leading(window_at(data_, at.position), count);
            at.position += count;
        };

        if (at.carried[0] > 0) {
            --at.carried[0];
        } else {
            while (zeros_left | older_left) {
                const uint64_t window = window_at(data_, at.position);
                const auto [length, symbol] = table.find(window);
                const int zeros = symbol >> 4, bits = symbol & 15;
                if (bits != 1) {
                    if (!length || bits) return false;
                    if (zeros != 15) {
                        end_band(at, window, length, zeros);
                        break;
                    }
                }
                zeros_left = without_lowest(zeros_left, zeros);
                if (!zeros_left) return false;
                const uint64_t before = zeros_left - 1, passed = older_left & before;
                const int place = std::countr_zero(zeros_left);
                values[kZigzag[place]] = int16_t((int(window << length >> 63) * 2 - 1) * (unit & -bits));
                newer |= uint64_t(bits) << place;
                at.position += length + bits;
                take_corrections(std::popcount(passed));
                zeros_left &= before, older_left ^= passed;
            }
        }
        take_corrections(std::popcount(older_left));
        strip.nonzero[block] |= newer;

        if (!is_wanted || !corrections) return true;
        corrections <<= 64 - std::popcount(older);
        for (uint64_t left = older; corrections; left &= left - 1, corrections <<= 1) {
            int16_t& value = values[kZigzag[std::countr_zero(left)]];
            const int change = unit & int(int64_t(corrections) >> 63), sign = value >> 15;
            value = int16_t(value + ((change ^ sign) - sign));
        }
        return true;
    }

    // Clears the lowest `count` ones. Most counts are small, and a loop over those would be mispredicted.
    static uint64_t without_lowest(uint64_t bits, int count) {
        for (int i = 0; i < 4; ++i) bits &= bits - (count > i);
        for (int i = 4; i < count; ++i) bits &= bits - 1;
        return bits;
    }

    const Structure& jpeg_;
    const Scan& scan_;
    const uint8_t* data_;
    Cursor cursor_;
    std::vector<SymbolTable> tables_;
    int columns_, rows_, rows_in_strip_;
};

}  // namespace

bool decode_progressive(const CodedImage& image, Box wanted, BlockSink& sink) {
    const Structure& jpeg = image.jpeg;
    std::vector<ScanDecoder> scans;
    scans.reserve(jpeg.scans.size());
    for (const Scan& scan : jpeg.scans) scans.emplace_back(image, scan);
    std::vector<Strip> strips;
    for (const Component& component : jpeg.components) {
        const int width = jpeg.columns * component.across + 1, count = width * component.down;
        strips.push_back({width, 0, 0, std::vector<Block>(count), std::vector<uint64_t>(count)});
    }

    // Start at the nearest row for which every scan has a mark.
    const size_t spacing = image.marks.spacing();
    const auto mark_number = [&](size_t row, size_t scan) { return row / spacing * scans.size() + scan; };
    const auto is_marked = [&](int row) {
        for (size_t s = 0; s < scans.size(); ++s)
            if (!image.marks.get(mark_number(row, s))) return false;
        return true;
    };
    int start = spacing ? int(wanted.top / spacing * spacing) : 0;
    while (start > 0 && !is_marked(start)) start -= int(spacing);
    for (size_t s = 0; start > 0 && s < scans.size(); ++s)
        if (!scans[s].resume(start, image.marks.get(mark_number(start, s)))) return false;

    for (int row = start; row < wanted.bottom(); ++row) {
        for (size_t c = 0; c < strips.size(); ++c) {
            std::ranges::fill(strips[c].nonzero, 0);
            if (row != std::max(start, wanted.top)) continue;
            // Blocks outside the wanted columns are written to but never read, so they are not cleared again.
            std::ranges::fill(strips[c].blocks, Block{});
            strips[c].left = wanted.left * jpeg.components[c].across;
            strips[c].right = wanted.right() * jpeg.components[c].across;
        }
        for (size_t s = 0; s < scans.size(); ++s) {
            if (spacing && row % spacing == 0) image.marks.set(mark_number(row, s), scans[s].mark());
            if (!scans[s].read_row(row, strips)) return false;
        }
        if (row < wanted.top) continue;
        for (int c = 0; c < int(strips.size()); ++c)
            for (int y = 0, down = jpeg.components[c].down; y < down; ++y) {
                Strip& strip = strips[c];
                Block* const blocks = &strip.blocks[y * strip.width];
                blocks[strip.right] = {};
                if (!sink.take(c, row * down + y, strip.left, blocks + strip.left, strip.right - strip.left))
                    return false;
            }
        sink.finish_row(row);
    }
    return true;
}

FileMarks progressive_marks(const Structure& jpeg, Bytes file, Marks& marks) {
    const int spacing = marks.is_roomy() ? 1 : 8;
    return marks.of(file, divide_up(jpeg.rows, spacing) * jpeg.scans.size(), spacing);
}

}  // namespace stoker::jpeg
