#include "entropy.h"

#ifdef STOKER_HAS_JPEGINT
#include <cstdio>

extern "C" {
#define JPEG_INTERNALS
#include <jpeglib.h>
}

namespace stoker {

void EntropyDecoder::take_over(jpeg_decompress_struct& info, const Scan& scan, Box box) {
    blocks_.clear();
    const JHUFF_TBL *built_dc[2] = {}, *built_ac[2] = {};
    const auto prepare = [](JHUFF_TBL** sources, int slot, auto& tables, const JHUFF_TBL** built, bool dc) {
        if (slot < 0 || slot > 1 || !sources[slot]) return false;
        if (built[slot]) return true;
        built[slot] = sources[slot];
        return tables[slot].build(sources[slot]->bits, sources[slot]->huffval, dc);
    };
    for (int b = 0; b < info.blocks_in_MCU; ++b) {
        const int component = info.MCU_membership[b];
        const int dc = info.cur_comp_info[component]->dc_tbl_no,
                  ac = info.cur_comp_info[component]->ac_tbl_no;
        if (!prepare(info.dc_huff_tbl_ptrs, dc, dc_tables_, built_dc, true) ||
            !prepare(info.ac_huff_tbl_ptrs, ac, ac_tables_, built_ac, false))
            return;
        blocks_.push_back({&dc_tables_[dc], &ac_tables_[ac], component});
    }

    const bool one_block = info.comps_in_scan == 1;
    const int mcu_width = 8 * (one_block ? 1 : info.max_h_samp_factor);
    const int mcu_height = 8 * (one_block ? 1 : info.max_v_samp_factor);
    const int top = box.top / mcu_height, left = box.left / mcu_width;
    wanted_ = {top, left, (box.bottom() - 1) / mcu_height + 1 - top,
               (box.right() - 1) / mcu_width + 1 - left};
    columns_ = int(info.MCUs_per_row);
    interval_ = info.restart_interval ? int(info.restart_interval) : columns_ * int(info.MCU_rows_in_scan);
    row_ = column_ = left_in_interval_ = 0;
    next_interval_ = 0;
    scan_ = &scan;

    info.client_data = this;
    info.entropy->decode_mcu = [](j_decompress_ptr info, JBLOCKROW* blocks) -> boolean {
        if (!static_cast<EntropyDecoder*>(info->client_data)->decode_mcu(blocks))
            info->err->error_exit(reinterpret_cast<j_common_ptr>(info));
        return TRUE;
    };
}

bool EntropyDecoder::decode_mcu(int16_t (**blocks)[64]) {
    const std::vector<size_t>& bounds = scan_->bounds();
    if (left_in_interval_ == 0) {
        if (next_interval_ + 1 >= bounds.size()) return false;
        position_ = 8 * bounds[next_interval_++];
        dc_ = {};
        left_in_interval_ = interval_;
        // Intervals are independent, so one that ends above the crop need not even be walked.
        interval_wanted_ = row_ + (column_ + interval_ - 1) / columns_ >= wanted_.top;
    }
    --left_in_interval_;
    const bool keep = blocks && wanted_.top <= row_ && wanted_.left <= column_ && column_ < wanted_.right();
    if (++column_ == columns_) column_ = 0, ++row_;
    if (!interval_wanted_) return true;

    for (size_t b = 0; b < blocks_.size(); ++b) {
        const auto [dc_table, ac_table, component] = blocks_[b];
        if (!(keep ? decode_block(scan_->bytes(), position_, *dc_table, *ac_table, dc_[component], *blocks[b])
                   : skip_block(scan_->bytes(), position_, *dc_table, *ac_table, dc_[component])))
            return false;
    }
    return position_ <= 8 * bounds[next_interval_];
}

}  // namespace stoker

#else
void stoker::EntropyDecoder::take_over(jpeg_decompress_struct&, const Scan&, Box) {}
#endif
