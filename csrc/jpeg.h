// Decoding part of a JPEG. Whatever might not come out exactly as from Pillow is declined, never guessed
// at: the caller then asks Pillow, which also words the errors.
#pragma once

#include <optional>
#include <span>

#include "image.h"

namespace stoker {

bool decodes_jpeg();

struct JpegRequest {
    // 1 or 3, or 0 for the file's own number.
    int channels;
    // Whether to decline a file whose metadata may ask for it to be turned.
    bool upright;
    int64_t max_pixels;
};

std::optional<Shape> inspect_jpeg(std::span<const uint8_t> file, JpegRequest request);

// Whether the file has one scan, tables that libjpeg accepts and its end. Pillow raises on no such file,
// whatever damage its scan holds, so decoding can be put off.
bool is_complete_jpeg(std::span<const uint8_t> file);

// `shape` is what inspect_jpeg said.
std::optional<Image> decode_jpeg(std::span<const uint8_t> file, Shape shape, Box box, Scratch& scratch);

}  // namespace stoker
