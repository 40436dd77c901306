// Decoding part of an image file. Whatever might not come out exactly as from Pillow is declined, never
// guessed at: the caller then asks Pillow, which also words the errors.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "../turn.h"
#include "marks.h"

namespace stoker {

using Bytes = std::span<const uint8_t>;

inline constexpr size_t kMaxFileBytes = 256 << 20;

inline std::string_view as_text(Bytes bytes) {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

enum class Format { Jpeg, Png, Webp };
std::optional<Format> format_of(Bytes start_of_file);
// Pillow's name.
inline const char* name_of(Format format) {
    return format == Format::Jpeg ? "JPEG" : format == Format::Png ? "PNG" : "WEBP";
}

struct Request {
    // 3 for RGB, 1 for grey, or 0 for what the file holds. Of a file with a palette, that is the indices.
    int channels;
    // Whether to turn the image by its EXIF orientation.
    bool upright;
    // A JPEG is decoded at a half, a quarter or an eighth of its size, if it then still has this many pixels.
    // 0 for the full size.
    int draft_width, draft_height;
    int64_t max_pixels;
    // May be null.
    Marks* marks;
};

// A file whose structure has been checked. It keeps what it needs of the content.
class Decoder {
public:
    // Null for a file that is left to Pillow.
    static std::unique_ptr<Decoder> open(Bytes file, const Request& request);
    virtual ~Decoder() = default;

    Format format() const { return format_; }
    // Of the upright image.
    Shape shape() const { return turn_.upright({stored_.height, stored_.width, channels_}); }
    Turn turn() const { return turn_; }
    size_t held_bytes() const { return data_.capacity(); }
    virtual bool has_palette() const { return false; }
    // Whether the file names a colour, or entries of its palette, as transparent.
    virtual bool has_transparency() const { return false; }
    // Whether Pillow is known to decode the file without an error, so that decoding can be put off.
    virtual bool is_sound() const = 0;
    // The pixels of a box of the upright image, not yet turned. Nothing if the data is damaged.
    std::optional<Image> decode(Box box, Scratch& scratch) const;

protected:
    // Sets `stored_` and `turn_`, and fills `data_`.
    virtual bool parse(Bytes file, const Request& request) = 0;
    virtual std::optional<Image> decode_stored(Box box, Scratch& scratch) const = 0;

    Shape stored_{};
    Turn turn_;
    Buffer data_;

private:
    Format format_{};
    int channels_ = 0;
};

std::unique_ptr<Decoder> new_jpeg_decoder();
std::unique_ptr<Decoder> new_png_decoder();
std::unique_ptr<Decoder> new_webp_decoder();

}  // namespace stoker
