#include "exif.h"

namespace stoker {
namespace {

using namespace std::string_view_literals;

constexpr uint32_t kOrientationTag = 0x0112, kShort = 3, kLong = 4;
// The bytes of one value, by its type.
constexpr std::array<uint8_t, 17> kTypeSizes = {0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8};

// Reads the first directory of a TIFF structure. False where Pillow would stop early or take another value.
bool find_orientation(Bytes tiff, std::optional<uint32_t>& orientation) {
    const bool is_big = as_text(tiff).starts_with("MM\0*"sv);
    if (tiff.size() < 8 || !(is_big || as_text(tiff).starts_with("II*\0"sv))) return false;
    const auto u16 = [&](uint64_t at) {
        return (is_big ? big_endian<uint16_t> : little_endian<uint16_t>)(&tiff[at]);
    };
    const auto u32 = [&](uint64_t at) {
        return (is_big ? big_endian<uint32_t> : little_endian<uint32_t>)(&tiff[at]);
    };

    const uint64_t directory = u32(4);
    if (directory + 2 > tiff.size()) return false;
    const uint64_t end = directory + 2 + 12 * u16(directory);
    if (end > tiff.size()) return false;
    for (uint64_t entry = directory + 2; entry < end; entry += 12) {
        const uint32_t type = u16(entry + 2), count = u32(entry + 4);
        const uint64_t size = type < kTypeSizes.size() ? uint64_t(count) * kTypeSizes[type] : 0;
        if (size > 4 && u32(entry + 8) + size > tiff.size()) return false;
        if (u16(entry) != kOrientationTag) continue;
        if (count != 1 || (type != kShort && type != kLong)) return false;
        orientation = type == kShort ? u16(entry + 8) : u32(entry + 8);
    }
    return true;
}

uint32_t orientation_in_xmp(std::string_view xmp) {
    constexpr std::string_view kName = "tiff:Orientation";
    for (size_t at; (at = xmp.find(kName)) != xmp.npos;) {
        xmp.remove_prefix(at + kName.size());
        const size_t digit = xmp.starts_with("=\"") ? 2 : xmp.starts_with('>') ? 1 : xmp.size();
        if (digit < xmp.size() && '0' <= xmp[digit] && xmp[digit] <= '9') return uint32_t(xmp[digit] - '0');
    }
    return 1;
}

}  // namespace

std::optional<Turn> turn_of(Bytes exif, Bytes xmp) {
    while (as_text(exif).starts_with("Exif\0\0"sv)) exif = exif.subspan(6);
    std::optional<uint32_t> orientation;
    if (!exif.empty() && !find_orientation(exif, orientation)) return {};
    if (!orientation && Turn::of_orientation(orientation_in_xmp(as_text(xmp)))) return {};
    return Turn::of_orientation(orientation.value_or(1));
}

}  // namespace stoker
