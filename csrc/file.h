#pragma once

#include <span>
#include <string>

#include "image.h"

namespace stoker {

// Reads a JPEG file into `buffer`. Empty for any other file and on any error, which Pillow will meet again.
std::span<const uint8_t> read_jpeg_file(const std::string& path, Buffer& buffer);

}  // namespace stoker
