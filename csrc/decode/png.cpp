// From a PNG's compressed rows to the pixels of a box.
//
// Only inflating all rows tells whether a file is sound, so that is done the first time. Its marks are the
// checksums of the rows down to a few depths. Later, inflating stops at the first of those below the box.
#include <vector>

#include "../kernels.h"
#include "exif.h"
#include "libraries.h"
#include "png_structure.h"

namespace stoker::png {
namespace {

class PngDecoder final : public Decoder {
    static constexpr int kBands = 16;
    // A smaller image is inflated in a few microseconds.
    static constexpr size_t kWorthMarking = 8192;
    // The most that one step of inflating writes, unless it copies a block that is not compressed.
    static constexpr size_t kLongestMatch = 258;
    // No zlib stream expands by more.
    static constexpr size_t kMaxRatio = 1032;

    bool has_palette() const override { return png_.kind == Kind::Palette; }
    bool has_transparency() const override { return png_.has_transparency; }
    bool is_sound() const override { return marks_.get(0) != 0; }

    bool parse(Bytes file, const Request& request) override {
        const std::optional<Structure> structure = Structure::read(file, data_);
        if (!structure || int64_t(structure->height) * structure->width > request.max_pixels) return false;
        png_ = *structure;
        const bool has_alpha = png_.samples() % 2 == 0;
        if ((has_alpha && !request.channels) || size_of(png_.height) / kMaxRatio > png_.compressed_size)
            return false;
        const std::optional<Turn> turn = request.upright ? turn_of(png_.exif, png_.xmp) : Turn{};
        if (!turn || (request.upright && png_.has_other_metadata)) return false;
        turn_ = *turn;
        const bool is_colour = png_.samples() >= 3 || (png_.kind == Kind::Palette && request.channels);
        stored_ = {png_.height, png_.width, is_colour ? 3 : 1};
        if (request.marks && size_of(png_.height) >= kWorthMarking)
            marks_ = request.marks->of(file, kBands, 1);
        return true;
    }

    std::optional<Image> decode_stored(Box box, Scratch& scratch) const override {
        uint8_t* const filtered = scratch.bytes(size_of(png_.height));
        if (!inflate_down_to(box.bottom(), filtered) && !inflate_all(filtered)) return {};

        // A byte depends only on those above it and to its left, and in some rows on none above.
        const auto filter_of = [&](int y) { return PngFilter(filtered[size_of(y)]); };
        int start = box.top;
        while (start > 0 && filter_of(start) > PngFilter::Sub) --start;
        const size_t count = png_.bytes_of(box.right()), stride = count + kSlack;
        uint8_t *above = scratch.bytes(2 * stride), *row = above + stride;
        std::memset(above, 0, count);
        const Image image = scratch.fresh({box.height, box.width, stored_.channels});
        for (int y = start; y < box.bottom(); ++y, std::swap(above, row)) {
            kernels().unfilter(filter_of(y), png_.samples(), filtered + size_of(y) + 1, above, row, count);
            if (y >= box.top) convert(row, box.left, box.width, image.row(y - box.top));
        }
        return image;
    }

    // Each row starts with the number of its filter.
    size_t size_of(int rows) const { return size_t(rows) * (1 + png_.bytes_of(png_.width)); }
    int end_of_band(int band) const { return png_.height * (band + 1) / kBands; }
    Bytes compressed() const { return {data_.data(), png_.compressed_size}; }
    static uint64_t as_mark(uint32_t checksum) { return uint64_t(1) << 32 | checksum; }

    bool inflate_all(uint8_t* filtered) const {
        if (!inflate(compressed(), {filtered, size_of(png_.height)})) return false;
        for (int y = 0; y < png_.height; ++y)
            if (PngFilter(filtered[size_of(y)]) > PngFilter::Paeth) return false;
        if (!marks_.spacing() || marks_.get(kBands - 1)) return true;
        uint32_t checksum = 0;
        for (int band = 0; band < kBands; ++band) {
            const size_t from = size_of(end_of_band(band - 1));
            checksum = libdeflate()->crc32(checksum, filtered + from, size_of(end_of_band(band)) - from);
            marks_.set(band, as_mark(checksum));
        }
        return true;
    }

    // libdeflate stops when it runs out of room, but promises nothing about what it has written by then.
    // The checksum settles that.
    bool inflate_down_to(int rows, uint8_t* filtered) const {
        int band = 0;
        while (end_of_band(band) < rows) ++band;
        const size_t size = size_of(end_of_band(band));
        if (!marks_.get(band) || size + kLongestMatch >= size_of(png_.height)) return false;
        inflate(compressed(), {filtered, size + kLongestMatch});
        return as_mark(libdeflate()->crc32(0, filtered, size)) == marks_.get(band);
    }

    void convert(const uint8_t* row, int left, int count, uint8_t* out) const {
        const int samples = png_.samples(), depth = png_.depth, brightest = (1 << depth) - 1;
        if (depth == 8 && samples == stored_.channels)
            return copy_row(out, row + left * samples, size_t(count) * samples);
        if (samples == 4) return kernels().drop_fourth(row + 4 * left, out, count);
        const int gain = png_.kind == Kind::Palette ? 1 : 255 / brightest;
        const auto sample = [&](int x) {
            const int bit = (left + x) * samples * depth;
            return row[bit / 8] >> (8 - depth - bit % 8) & brightest;
        };
        if (stored_.channels == 3)
            for (int x = 0; x < count; ++x) std::memcpy(out + 3 * x, &png_.palette[sample(x)], 3);
        else
            for (int x = 0; x < count; ++x) out[x] = uint8_t(sample(x) * gain);
    }

    Structure png_;
    FileMarks marks_;
};

}  // namespace
}  // namespace stoker::png

std::unique_ptr<stoker::Decoder> stoker::new_png_decoder() { return std::make_unique<png::PngDecoder>(); }
