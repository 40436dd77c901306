// Puts the decoder of huffman.h in the place of libjpeg's, which keeps the rest of the work.
#pragma once

#include "huffman.h"
#include "scan.h"

struct jpeg_decompress_struct;

namespace stoker {

class EntropyDecoder {
public:
    // Call this after jpeg_start_decompress, on a sequential JPEG of one scan. Only the MCUs that touch
    // `box` get their coefficients. Leaves libjpeg's decoder in place where this one cannot serve.
    void take_over(jpeg_decompress_struct& info, const Scan& scan, Box box);
    // False at damaged data. `blocks` is null for an MCU that libjpeg skips.
    bool decode_mcu(int16_t (**blocks)[64]);

private:
    struct Block {
        const HuffmanTable *dc_table, *ac_table;
        int component;
    };

    std::array<HuffmanTable, 2> dc_tables_, ac_tables_;
    std::vector<Block> blocks_;
    const Scan* scan_;
    // In MCUs.
    Box wanted_;
    int columns_, row_, column_, interval_, left_in_interval_;
    size_t next_interval_, position_;
    bool interval_wanted_;
    std::array<int16_t, 4> dc_;
};

}  // namespace stoker
