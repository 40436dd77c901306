#include "jpeg_structure.h"

#include <utility>

#include "standard_codes.h"

namespace stoker::jpeg {
namespace {

using namespace std::string_view_literals;

enum Marker : uint8_t {
    kBaseline = 0xc0,
    kExtended = 0xc1,
    kProgressive = 0xc2,
    kHuffmanTables = 0xc4,
    kFirstRestart = 0xd0,
    kEndOfImage = 0xd9,
    kStartOfScan = 0xda,
    kQuantisationTables = 0xdb,
    kRestartInterval = 0xdd,
    kApplication = 0xe0,
    kComment = 0xfe,
};

// libjpeg's limits, and one that bounds the memory for tables. Encoders write about ten scans.
constexpr int kMaxSide = 65500, kMaxBlocksInMcu = 10, kMaxShift = 13;
constexpr size_t kMaxScans = 100, kMaxCodes = 8 * kMaxScans;

class Parser {
public:
    Parser(Bytes file, uint8_t* data) : rest_(file.subspan(2)), data_(data), end_of_data_(data) {
        for (auto& bits : lowest_bits_) bits.fill(kUnseen);
    }

    std::optional<Structure> run() {
        while (true) {
            while (rest_.size() > 2 && rest_[0] == 0xff && rest_[1] == 0xff) rest_ = rest_.subspan(1);
            if (rest_.size() < 2 || rest_[0] != 0xff) return {};
            const uint8_t marker = rest_[1];
            if (marker == kEndOfImage) break;
            const size_t length = rest_.size() < 4 ? 0 : big_endian<uint16_t>(&rest_[2]);
            if (length < 2 || 2 + length > rest_.size()) return {};
            const Bytes segment = rest_.subspan(4, length - 2);
            rest_ = rest_.subspan(2 + length);
            if (!read_segment(marker, segment)) return {};
        }
        // libjpeg smooths the blocks of a progressive file that lacks scans, in a way that depends on its
        // version.
        for (size_t c = 0; c < jpeg_.components.size(); ++c)
            if (std::ranges::max(lowest_bits_[c]) != 0) return {};
        if (jpeg_.scans.empty()) return {};
        std::memset(end_of_data_, 0, Structure::kPadding);
        return std::move(jpeg_);
    }

private:
    static constexpr int kUnseen = 16;

    bool read_segment(uint8_t marker, Bytes segment) {
        switch (marker) {
            case kBaseline:
            case kExtended:
            case kProgressive:
                jpeg_.progressive = marker == kProgressive;
                return read_frame(segment);
            case kHuffmanTables:
                return read_codes(segment);
            case kQuantisationTables:
                return read_steps(segment);
            case kRestartInterval:
                if (segment.size() == 2) restart_interval_ = big_endian<uint16_t>(segment.data());
                return segment.size() == 2;
            case kStartOfScan:
                return (!jpeg_.scans.empty() || settle_frame()) && read_scan(segment);
            default:
                return (marker & 0xf0) == kApplication ? read_application(marker & 15, segment)
                                                       : marker == kComment;
        }
    }

    bool read_application(int number, Bytes segment) {
        const std::string_view text = as_text(segment);
        if (number == 0 && text.starts_with("JFIF")) {
            if (text.size() < 14) return false;
            is_jfif_ |= text[4] == 0;
        } else if (number == 14 && text.starts_with("Adobe")) {
            if (text.size() < 12) return false;
            adobe_transform_ = segment[11];
        } else if (number == 2 && text.starts_with("ICC_PROFILE\0"sv)) {
            return text.size() >= 14;
        } else if (number == 1 && jpeg_.scans.empty()) {
            if (text.starts_with("Exif\0\0"sv) && jpeg_.exif.empty()) jpeg_.exif = segment;
            if (text.starts_with("http://ns.adobe.com/xap/1.0/\0"sv)) jpeg_.xmp = segment;
        }
        return true;
    }

    bool read_frame(Bytes segment) {
        if (!jpeg_.components.empty() || segment.size() < 6 || segment[0] != 8) return false;
        const size_t count = segment[5];
        if ((count != 1 && count != 3) || segment.size() != 6 + 3 * count) return false;
        jpeg_.height = big_endian<uint16_t>(&segment[1]), jpeg_.width = big_endian<uint16_t>(&segment[3]);
        if (std::min(jpeg_.height, jpeg_.width) < 1 || std::max(jpeg_.height, jpeg_.width) > kMaxSide)
            return false;
        int blocks = 0;
        for (size_t c = 0; c < count; ++c) {
            const uint8_t* entry = &segment[6 + 3 * c];
            int across = entry[1] >> 4, down = entry[1] & 15;
            if (std::min(across, down) < 1 || std::max(across, down) > 4 || entry[2] > 3) return false;
            if (count == 1) across = down = 1;
            for (const Component& other : jpeg_.components)
                if (other.id == entry[0]) return false;
            jpeg_.components.push_back({entry[0], across, down, {}});
            step_slots_[c] = entry[2];
            jpeg_.most_across = std::max(jpeg_.most_across, across),
            jpeg_.most_down = std::max(jpeg_.most_down, down);
            blocks += across * down;
        }
        for (const Component& component : jpeg_.components)
            if (jpeg_.most_across % component.across || jpeg_.most_down % component.down) return false;
        jpeg_.columns = divide_up(jpeg_.width, 8 * jpeg_.most_across);
        jpeg_.rows = divide_up(jpeg_.height, 8 * jpeg_.most_down);
        return blocks <= kMaxBlocksInMcu;
    }

    bool read_steps(Bytes segment) {
        while (!segment.empty()) {
            const size_t wide = segment[0] >> 4, slot = segment[0] & 15, size = 1 + (wide ? 128 : 64);
            if (wide > 1 || slot > 3 || segment.size() < size) return false;
            auto& steps = steps_[slot].emplace();
            for (int i = 0; i < 64; ++i)
                steps[kZigzag[i]] = wide ? big_endian<uint16_t>(&segment[1 + 2 * i]) : segment[1 + i];
            segment = segment.subspan(size);
        }
        return jpeg_.scans.empty();
    }

    bool read_codes(Bytes segment) {
        while (!segment.empty()) {
            const int is_ac = segment[0] >> 4, slot = segment[0] & 15;
            if (is_ac > 1 || slot > 3 || jpeg_.codes.size() == kMaxCodes) return false;
            code_slots_[is_ac][slot] = int(jpeg_.codes.size());
            const size_t size = jpeg_.codes.emplace_back().read(segment.subspan(1), !is_ac);
            if (!size) return false;
            segment = segment.subspan(1 + size);
        }
        return true;
    }

    // What holds once the first scan starts.
    bool settle_frame() {
        auto& components = jpeg_.components;
        for (size_t c = 0; c < components.size(); ++c) {
            if (!steps_[step_slots_[c]]) return false;
            components[c].steps = *steps_[step_slots_[c]];
        }
        if (components.size() == 3 && !is_jfif_)
            jpeg_.is_rgb = adobe_transform_ ? adobe_transform_ == 0
                                            : components[0].id == 'R' && components[1].id == 'G' &&
                                                  components[2].id == 'B';
        if (jpeg_.codes.empty() && !jpeg_.progressive) read_codes(kStandardCodes);
        return !components.empty();
    }

    bool read_scan(Bytes segment) {
        const size_t count = segment.empty() ? 0 : segment[0];
        if (count == 0 || segment.size() != 4 + 2 * count || jpeg_.scans.size() == kMaxScans) return false;
        const uint8_t* band = &segment[1 + 2 * count];
        const int shift_before = band[2] >> 4;
        Scan scan{{}, band[0], band[1], band[2] & 15, shift_before != 0, restart_interval_, {}};
        if (!jpeg_.progressive) {
            if (count != jpeg_.components.size()) return false;
            scan.first = scan.shift = 0, scan.last = 63, scan.refines = false;
        } else if (scan.first == 0 ? scan.last != 0
                                   : count != 1 || scan.last < scan.first || scan.last > 63) {
            return false;
        } else if (scan.shift > kMaxShift || (scan.refines && scan.shift != shift_before - 1)) {
            return false;
        }

        size_t c = 0;
        for (size_t i = 0; i < count; ++i, ++c) {
            while (c < jpeg_.components.size() && jpeg_.components[c].id != segment[1 + 2 * i]) ++c;
            const int dc_slot = segment[2 + 2 * i] >> 4, ac_slot = segment[2 + 2 * i] & 15;
            if (c == jpeg_.components.size() || dc_slot > 3 || ac_slot > 3) return false;
            const bool uses_dc = scan.first == 0 && !scan.refines, uses_ac = scan.last > 0;
            const auto dc = uses_dc ? code_slots_[0][dc_slot] : -1,
                       ac = uses_ac ? code_slots_[1][ac_slot] : -1;
            if (!dc || !ac) return false;
            scan.parts.push_back({int(c), *dc, *ac});
            // Each bit of each coefficient comes once, and in order.
            for (int k = scan.first; k <= scan.last; ++k)
                if (std::exchange(lowest_bits_[c][k], scan.shift) != (scan.refines ? shift_before : kUnseen))
                    return false;
        }
        return read_coded_data(jpeg_.scans.emplace_back(std::move(scan)).bounds);
    }

    // Stops at the first marker that is not the next restart marker.
    bool read_coded_data(std::vector<uint32_t>& bounds) {
        const uint8_t *from = rest_.data(), *const end = from + rest_.size();
        bounds.push_back(uint32_t(end_of_data_ - data_));
        while (true) {
            const size_t count = kernels().copy_stuffed(from, end, end_of_data_);
            end_of_data_ += count;
            bounds.push_back(uint32_t(end_of_data_ - data_));
            while (end - from > 2 && from[1] == 0xff) ++from;
            if (end - from < 2) return false;
            if (from[1] != kFirstRestart + (bounds.size() - 2) % 8) break;
            from += 2;
        }
        rest_ = {from, end};
        return true;
    }

    Bytes rest_;
    uint8_t *const data_, *end_of_data_;
    Structure jpeg_;
    std::array<std::optional<std::array<uint16_t, 64>>, 4> steps_;
    std::array<int, 3> step_slots_{};
    // For DC, then for AC.
    std::array<std::array<std::optional<int>, 4>, 2> code_slots_;
    std::array<std::array<int, 64>, 3> lowest_bits_;
    int restart_interval_ = 0;
    bool is_jfif_ = false;
    std::optional<int> adobe_transform_;
};

}  // namespace

std::optional<Structure> Structure::read(Bytes file, Buffer& data) {
    return Parser(file, data.reserve(file.size() + kPadding)).run();
}

}  // namespace stoker::jpeg
