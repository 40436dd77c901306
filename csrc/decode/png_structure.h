// The chunks of a PNG file.
#pragma once

#include "decoder.h"

namespace stoker::png {

enum class Kind { Grey = 0, Rgb = 2, Palette = 3, GreyAlpha = 4, RgbAlpha = 6 };

struct Structure {
    int height = 0, width = 0, depth = 0;
    Kind kind{};
    // Black where the file has no entry.
    std::array<Colour, 256> palette{};
    bool has_transparency = false;
    size_t compressed_size = 0;
    // These lie in the file.
    Bytes exif, xmp;
    // Whether a text chunk may hold an orientation that the two above do not show.
    bool has_other_metadata = false;

    // Of one pixel.
    int samples() const {
        return kind == Kind::RgbAlpha ? 4 : kind == Kind::Rgb ? 3 : kind == Kind::GreyAlpha ? 2 : 1;
    }
    size_t bytes_of(int pixels) const { return (size_t(pixels) * samples() * depth + 7) / 8; }

    // Joins the compressed pixels in `data`. Declines 16 bits, interlacing, animation, and any chunk that
    // Pillow would raise on.
    static std::optional<Structure> read(Bytes file, Buffer& data);
};

// Fills `out` from a zlib stream. False unless the stream is sound and, with `written` null, has that size.
bool inflate(Bytes in, std::span<uint8_t> out, size_t* written = nullptr);

}  // namespace stoker::png
