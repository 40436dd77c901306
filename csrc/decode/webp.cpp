// Still WebP images. libwebp stops after a box's last row, and converts only the box to RGB.
//
// Only decoding all rows tells whether a file is sound, so that is done the first time, and its one mark
// says so.
#include "exif.h"
#include "libraries.h"

namespace stoker::webp {
namespace {

// What Pillow's reader of the container checks, and libwebp's plain decoder does not.
struct Structure {
    int height = 0, width = 0;
    bool has_alpha = false;
    // These lie in the file. `frame` is the chunk of pixels, after that of alpha if there is one.
    Bytes frame, exif, xmp;

    bool read(Bytes file) {
        const size_t size = size_t(8) + little_endian<uint32_t>(&file[4]);
        if (size > file.size() || size < 12) return false;
        std::string_view previous;
        for (Bytes rest = file.first(size).subspan(12); !rest.empty();) {
            const size_t length = rest.size() < 8 ? rest.size() : little_endian<uint32_t>(&rest[4]);
            if (8 + length + length % 2 > rest.size()) return false;
            const std::string_view name = as_text(rest.first(4));
            if (!read_chunk(name, rest.subspan(8, length), previous)) return false;
            if (name == "ALPH" || name == "VP8 " || name == "VP8L")
                frame = {frame.empty() ? rest.data() : frame.data(), frame.size() + 8 + length + length % 2};
            rest = rest.subspan(8 + length + length % 2), previous = name;
        }
        return has_pixels_;
    }

private:
    static constexpr uint8_t kProfile = 0x20, kAlpha = 0x10, kExif = 0x08, kXmp = 0x04;

    bool read_chunk(std::string_view name, Bytes content, std::string_view previous) {
        const auto side = [&](size_t bit, int bits) {
            return int(little_endian<uint32_t>(&content[bit / 8 - 1]) >> (8 + bit % 8) & ((1u << bits) - 1));
        };
        if (name == "VP8X") {
            if (!previous.empty() || content.size() != 10 || content[0] & ~(kProfile | kAlpha | kExif | kXmp))
                return false;
            flags_ = content[0], has_alpha = content[0] & kAlpha;
            width = side(32, 24) + 1, height = side(56, 24) + 1;
            return true;
        }
        if (name == "VP8 ") return content.size() >= 11 && set_size(side(64, 14), side(48, 14));
        if (previous == "ALPH") return false;
        if (name == "VP8L") {
            if (content.size() < 6) return false;
            has_alpha |= bool(content[4] & 0x10);
            return set_size(side(22, 14) + 1, side(8, 14) + 1);
        }
        if (!flags_) return false;
        if (name == "ALPH") return *flags_ & kAlpha && !has_pixels_;
        if (name == "EXIF" && *flags_ & kExif && exif.empty()) exif = content;
        if (name == "XMP " && *flags_ & kXmp && xmp.empty()) xmp = content;
        return name != "ANIM" && name != "ANMF" && !(content.empty() && (name == "EXIF" || name == "XMP "));
    }

    bool set_size(int rows, int columns) {
        if (has_pixels_ || rows < 1 || columns < 1 || (flags_ && (rows != height || columns != width)))
            return false;
        height = rows, width = columns;
        return has_pixels_ = true;
    }

    std::optional<uint8_t> flags_;
    bool has_pixels_ = false;
};

class WebpDecoder final : public Decoder {
    bool is_sound() const override { return marks_.get(0) != 0; }

    bool parse(Bytes file, const Request& request) override {
        Structure webp;
        if (!libwebp() || !webp.read(file) || int64_t(webp.height) * webp.width > request.max_pixels)
            return false;
        const std::optional<Turn> turn = request.upright ? turn_of(webp.exif, webp.xmp) : Turn{};
        if (!turn || (webp.has_alpha && !request.channels)) return false;
        turn_ = *turn, stored_ = {webp.height, webp.width, 3}, size_ = webp.frame.size();
        std::ranges::copy(webp.frame, data_.reserve(size_));
        if (request.marks) marks_ = request.marks->of(file, 1, 1);
        return true;
    }

    std::optional<Image> decode_stored(Box box, Scratch& scratch) const override {
        // Chroma is at half resolution and interpolated, so a box starts on an even pixel and needs a margin.
        const int top = (box.top - 1) & ~1, left = (box.left - 1) & ~1;
        const Box whole = Box::whole(stored_);
        const Box decoded =
            is_sound() ? Box{top, left, box.bottom() + 2 - top, box.right() + 2 - left} & whole : whole;
        const Image image = scratch.fresh({decoded.height, decoded.width, 3});

        Libwebp::Config config;
        libwebp()->init_config(&config, Libwebp::kVersion);
        config.output.colourspace = Libwebp::kRgb;
        config.output.is_external_memory = true;
        config.output.rgb = {image.data, int(image.stride), image.row_bytes() * image.height};
        config.options.use_cropping = decoded != whole;
        config.options.top = decoded.top, config.options.height = decoded.height;
        config.options.left = decoded.left, config.options.width = decoded.width;
        if (libwebp()->decode(data_.data(), size_, &config) != Libwebp::kOk) return {};
        if (config.input.height != stored_.height || config.input.width != stored_.width) return {};
        marks_.set(0, 1);
        return image.part(box.moved(-decoded.top, -decoded.left));
    }

    size_t size_ = 0;
    FileMarks marks_;
};

}  // namespace
}  // namespace stoker::webp

std::unique_ptr<stoker::Decoder> stoker::new_webp_decoder() { return std::make_unique<webp::WebpDecoder>(); }
