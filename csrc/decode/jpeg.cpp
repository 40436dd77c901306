// From a JPEG's blocks to the pixels of a box: the inverse DCT, chroma at full resolution, and RGB.
#include "exif.h"
#include "jpeg_scans.h"

namespace stoker::jpeg {
namespace {

// The samples of one component, for the last two rows of MCUs.
class Plane {
public:
    // `reduction` is the number of times that the image is halved.
    Plane(const Structure& jpeg, const Component& component, int reduction)
        : component_(component), reduction_(reduction) {
        stretch_across_ = jpeg.most_across / component.across,
        stretch_down_ = jpeg.most_down / component.down;
        // Chroma that is stored smaller is reduced less, instead of being stretched afterwards.
        while (reduction_ > 0 && stretch_across_ % 2 == 0 && stretch_down_ % 2 == 0)
            --reduction_, stretch_across_ /= 2, stretch_down_ /= 2;
        width_ = divide_up(jpeg.width * component.across, jpeg.most_across << reduction_);
        height_ = divide_up(jpeg.height * component.down, jpeg.most_down << reduction_);
        // libjpeg repeats samples in all other cases.
        interpolates_ = reduction < 3 && std::max(stretch_across_, stretch_down_) == 2 &&
                        (stretch_across_ == 1 || width_ > 2);
    }

    // Whether a pixel depends on the samples of the next one.
    bool reaches_across() const { return interpolates_ && stretch_across_ == 2; }
    bool reaches_down() const { return interpolates_ && stretch_down_ == 2; }

    void allocate(Box mcus) {
        const int side = 8 >> reduction_;
        left_ = mcus.left * component_.across * side, count_ = mcus.width * component_.across * side;
        row_mask_ = int(std::bit_ceil(2u * component_.down * side)) - 1;
        stride_ = (count_ + 2 * kMargin) / 16 * 16;
        samples_.reserve(size_t(stride_) * (row_mask_ + 1));
        stretched_.reserve(size_t(count_ + kMargin) * stretch_across_);
    }

    bool take(int row, int column, Block* blocks, int count) {
        const int side = 8 >> reduction_;
        return kernels().inverse_dct[reduction_](blocks, count, component_.steps.data(),
                                                 at(row * side, column * side), stride_);
    }

    // `count` samples of a row of pixels, at full resolution.
    const uint8_t* pixels(int y, int left, int count) {
        const int row = y / stretch_down_;
        if (stretch_across_ == 1 && !interpolates_) return at(row, left);
        uint8_t* const out = stretched_.data();
        if (!interpolates_) {
            for (int x = 0; x < count; ++x) out[x] = *at(row, (left + x) / stretch_across_);
            return out;
        }
        // The roundings alternate, so that they have no bias.
        const int other = stretch_down_ == 1 ? row : std::clamp(y % 2 ? row + 1 : row - 1, 0, height_ - 1);
        if (stretch_across_ == 1) {
            const uint8_t *a = at(row, left), *b = at(other, left);
            for (int x = 0; x < count; ++x) out[x] = uint8_t((3 * a[x] + b[x] + 1 + y % 2) >> 2);
            return out;
        }
        repeat_edges(row), repeat_edges(other);
        const int whole_vectors = (count / 2 / kPixelsAtOnce + 1) * kPixelsAtOnce;
        kernels().widen_chroma(at(row, left / 2), at(other, left / 2), stretch_down_ == 1 ? 4 : 8,
                               stretch_down_ == 1 ? 8 : 7, out, whole_vectors);
        return out + left % 2;
    }

private:
    static constexpr int kMargin = kPixelsAtOnce;

    uint8_t* at(int row, int column) const {
        return samples_.data() + ptrdiff_t(row & row_mask_) * stride_ + kMargin + (column - left_);
    }
    void repeat_edges(int row) {
        if (left_ == 0) *at(row, -1) = *at(row, 0);
        if (left_ + count_ >= width_) *at(row, width_) = *at(row, width_ - 1);
    }

    const Component& component_;
    int reduction_, stretch_across_, stretch_down_, width_, height_;
    bool interpolates_;
    // The columns that are held.
    int left_ = 0, count_ = 0;
    int row_mask_ = 0, stride_ = 0;
    Buffer samples_, stretched_;
};

// Fills an image with the pixels of a box, as its blocks arrive.
class Painter final : public BlockSink {
public:
    Painter(const Structure& jpeg, int reduction, Box box, Image out)
        : box_(box),
          out_(out),
          is_rgb_(jpeg.is_rgb),
          mcu_height_(8 * jpeg.most_down >> reduction),
          next_row_(box.top) {
        int across = 0;
        for (const Component& component : jpeg.components) {
            const Plane& plane = planes_.emplace_back(jpeg, component, reduction);
            across |= plane.reaches_across(), lag_ |= plane.reaches_down();
        }
        const int mcu_width = 8 * jpeg.most_across >> reduction;
        const int top = std::max(box.top - lag_, 0) / mcu_height_,
                  left = std::max(box.left - across, 0) / mcu_width;
        mcus_ = Box{top, left, divide_up(box.bottom() + lag_, mcu_height_) - top,
                    divide_up(box.right() + across, mcu_width) - left} &
                Box{0, 0, jpeg.rows, jpeg.columns};
        for (Plane& plane : planes_) plane.allocate(mcus_);
    }

    // Those that the box depends on.
    Box mcus() const { return mcus_; }

    bool take(int component, int row, int column, Block* blocks, int count) override {
        return planes_[component].take(row, column, blocks, count);
    }

    void finish_row(int row) override {
        const int end = row + 1 == mcus_.bottom() ? box_.bottom() : (row + 1) * mcu_height_ - lag_;
        for (; next_row_ < std::min(end, box_.bottom()); ++next_row_) {
            uint8_t* const to = out_.row(next_row_ - box_.top);
            const auto samples = [&](int c) { return planes_[c].pixels(next_row_, box_.left, box_.width); };
            if (planes_.size() == 1) {
                std::memcpy(to, samples(0), box_.width);
            } else if (!is_rgb_) {
                kernels().from_ycbcr(samples(0), samples(1), samples(2), to, box_.width);
            } else {
                for (int c = 0; c < 3; ++c) {
                    const uint8_t* from = samples(c);
                    for (int x = 0; x < box_.width; ++x) to[3 * x + c] = from[x];
                }
            }
        }
    }

private:
    Box box_, mcus_;
    Image out_;
    bool is_rgb_;
    // `lag_` is 1 if the last row of pixels of an MCU must wait for the MCU below.
    int mcu_height_, next_row_, lag_ = 0;
    std::vector<Plane> planes_;
};

class JpegDecoder final : public Decoder {
    bool is_sound() const override { return true; }

    bool parse(Bytes file, const Request& request) override {
        std::optional<Structure> structure = Structure::read(file, data_);
        if (!structure || int64_t(structure->height) * structure->width > request.max_pixels) return false;
        jpeg_ = std::move(*structure);
        const std::optional<Turn> turn = request.upright ? turn_of(jpeg_.exif, jpeg_.xmp) : Turn{};
        if (!turn) return false;
        turn_ = *turn;
        if (request.draft_width) {
            const int scale =
                std::min(jpeg_.width / request.draft_width, jpeg_.height / request.draft_height);
            reduction_ = (scale >= 2) + (scale >= 4) + (scale >= 8);
        }
        stored_ = {divide_up(jpeg_.height, 1 << reduction_), divide_up(jpeg_.width, 1 << reduction_),
                   int(jpeg_.components.size())};
        if (request.marks && file.size() >= kWorthMarking)
            marks_ = (jpeg_.progressive ? progressive_marks : sequential_marks)(jpeg_, file, *request.marks);
        return true;
    }

    std::optional<Image> decode_stored(Box box, Scratch& scratch) const override {
        const size_t stride = size_t(box.width) * stored_.channels;
        uint8_t* const pixels = scratch.bytes(stride * box.height + 3 * kPixelsAtOnce);
        const Image image = {{box.height, box.width, stored_.channels}, pixels, ptrdiff_t(stride)};
        Painter painter(jpeg_, reduction_, box, image);
        const auto decode = jpeg_.progressive ? decode_progressive : decode_sequential;
        if (!decode({jpeg_, data_.data(), marks_}, painter.mcus(), painter)) return {};
        return image;
    }

    // A thumbnail is walked in a few microseconds.
    static constexpr size_t kWorthMarking = 2048;

    Structure jpeg_;
    int reduction_ = 0;
    FileMarks marks_;
};

}  // namespace
}  // namespace stoker::jpeg

std::unique_ptr<stoker::Decoder> stoker::new_jpeg_decoder() { return std::make_unique<jpeg::JpegDecoder>(); }
