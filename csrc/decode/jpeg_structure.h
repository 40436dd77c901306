// The segments of a JPEG file (ITU-T T.81, annex B).
#pragma once

#include <vector>

#include "decoder.h"
#include "huffman.h"

namespace stoker::jpeg {

inline int divide_up(int a, int b) { return (a + b - 1) / b; }

struct Component {
    int id;
    // Its blocks in one MCU, the unit in which the components are interleaved.
    int across, down;
    // The quantisation table, row by row.
    std::array<uint16_t, 64> steps;
};

struct Scan {
    struct Part {
        int component;
        // Places in `Structure::codes`, or -1 for a table that the scan does not use.
        int dc_code, ac_code;
    };

    std::vector<Part> parts;
    // The band of coefficients, in zigzag order, and the lowest bit of them that the scan brings.
    int first, last, shift;
    bool refines;
    // In MCUs. 0 for none.
    int restart_interval;
    // The offset in the data at which each restart interval starts, and then the end of the last.
    std::vector<uint32_t> bounds;
};

struct Structure {
    // More than a decoder can run past the end of a scan between two checks: 10 blocks of 64 codes of 31
    // bits.
    static constexpr size_t kPadding = 4096;

    int height = 0, width = 0;
    bool progressive = false, is_rgb = false;
    std::vector<Component> components;
    // The size of an MCU in blocks, and of the image in MCUs.
    int most_across = 0, most_down = 0, columns = 0, rows = 0;
    std::vector<HuffmanCode> codes;
    std::vector<Scan> scans;
    // These lie in the file.
    Bytes exif, xmp;

    // Reads the whole file, and puts the coded data of its scans into `data`, without stuffed zeros and
    // restart markers. Pillow raises on no file that is accepted, whatever damage its coded data holds.
    static std::optional<Structure> read(Bytes file, Buffer& data);
};

}  // namespace stoker::jpeg
