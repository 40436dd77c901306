#pragma once

#include <string>

#include "decoder.h"

namespace stoker {

// Reads a file of a format that the core decodes into scratch memory. Empty for any other file and on any
// error, which Pillow will meet again.
Bytes read_image_file(const std::string& path, Scratch& scratch);

}  // namespace stoker
