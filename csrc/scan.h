// The entropy-coded data of a JPEG that has one scan.
#pragma once

#include <span>
#include <vector>

#include "image.h"

namespace stoker {

class Scan {
public:
    // More than a decoder can run past the end within one MCU: 10 blocks of 64 codes of 27 bits.
    static constexpr size_t kPadding = 4096;

    // Strips the stuffed zeros and restart markers from what follows the scan's header. False unless the
    // restart markers are in order and the end-of-image marker follows, as it does not in a cut file.
    bool load(std::span<const uint8_t> rest_of_file);

    const uint8_t* bytes() const { return bytes_.data(); }
    // The offset at which each restart interval starts, and then the end of the last.
    const std::vector<size_t>& bounds() const { return bounds_; }

private:
    Buffer bytes_;
    std::vector<size_t> bounds_;
};

}  // namespace stoker
