// From the coded data of a JPEG to its blocks of coefficients, for one box of MCUs.
#pragma once

#include "jpeg_structure.h"

namespace stoker::jpeg {

// Where a scan's decoder stands.
class Cursor {
public:
    // In bits.
    size_t position = 0;
    // The last DC value of each component. In a progressive scan of AC, the first counts the empty blocks to
    // come.
    std::array<int16_t, 3> carried{};

    explicit Cursor(const Scan& scan) : scan_(&scan) {}

    // The number of the next MCU.
    int place() const { return place_; }
    // Call this before each MCU. False if the data has run out.
    STOKER_INLINE bool start_mcu() {
        if (place_ == next_restart_ && !restart_at(place_)) return false;
        ++place_;
        return true;
    }
    // Whether all that has been read was there.
    bool is_within_data() const { return position <= limit_; }
    // The last place, up to `place`, where decoding can start afresh.
    int restart_before(int place) const {
        return scan_->restart_interval ? place - place % scan_->restart_interval : 0;
    }
    bool restart_at(int place) {
        const int interval = scan_->restart_interval;
        const size_t number = interval ? place / interval : 0;
        if (number + 1 >= scan_->bounds.size()) return false;
        position = size_t(8) * scan_->bounds[number], limit_ = size_t(8) * scan_->bounds[number + 1];
        carried = {}, place_ = place, next_restart_ = interval ? place + interval : -1;
        return true;
    }

    // The position plus one in 28 bits, and each carried number in 12. 0 where they do not fit.
    uint64_t mark() const {
        uint64_t mark = position + 1, misfit = mark >> kPositionBits;
        for (int c = 0; c < 3; ++c) {
            const uint64_t value = uint64_t(carried[c] + kCarriedOffset);
            mark |= value << (kPositionBits + kCarriedBits * c), misfit |= value >> kCarriedBits;
        }
        return misfit ? 0 : mark;
    }
    // False unless the mark lies in the data that belongs to `place`.
    bool resume(int place, uint64_t mark) {
        if (!restart_at(restart_before(place))) return false;
        if (place_ == place) return true;
        place_ = place, position = (mark & ((1 << kPositionBits) - 1)) - 1;
        for (int c = 0; c < 3; ++c)
            carried[c] = int16_t((mark >> (kPositionBits + kCarriedBits * c) & ((1 << kCarriedBits) - 1)) -
                                 kCarriedOffset);
        return is_within_data();
    }

private:
    static constexpr int kPositionBits = 28, kCarriedBits = 12, kCarriedOffset = 1 << (kCarriedBits - 1);

    const Scan* scan_;
    int place_ = 0, next_restart_ = 0;
    size_t limit_ = 0;
};

// Takes blocks that lie side by side, and leaves them zeroed. The block after the last must be zero too.
class BlockSink {
public:
    // `row` and `column` count the component's blocks in the image. False if the values are beyond any
    // image's.
    virtual bool take(int component, int row, int column, Block* blocks, int count) = 0;
    // All blocks of this row of MCUs have been given.
    virtual void finish_row(int row) = 0;

protected:
    ~BlockSink() = default;
};

struct CodedImage {
    const Structure& jpeg;
    const uint8_t* data;
    FileMarks marks;
};

// `wanted` counts MCUs. False at damaged data.
bool decode_sequential(const CodedImage& image, Box wanted, BlockSink& sink);
bool decode_progressive(const CodedImage& image, Box wanted, BlockSink& sink);

FileMarks sequential_marks(const Structure& jpeg, Bytes file, Marks& marks);
FileMarks progressive_marks(const Structure& jpeg, Bytes file, Marks& marks);

}  // namespace stoker::jpeg
