#include "jpeg.h"

#ifdef STOKER_HAS_JPEG
#include <csetjmp>
#include <cstdio>
#include <string_view>

// jpeglib.h needs <cstdio> first.
#include <jpeglib.h>

#include "entropy.h"

namespace stoker {
namespace {

class Decompressor {
public:
    jpeg_decompress_struct info{};

    Decompressor() {
        info.err = jpeg_std_error(&errors_.manager);
        errors_.manager.error_exit = [](j_common_ptr info) {
            std::longjmp(reinterpret_cast<Errors*>(info->err)->escape, 1);
        };
        // Negative levels are warnings of damage, which libjpeg would paint over.
        errors_.manager.emit_message = [](j_common_ptr info, int level) {
            if (level < 0) info->err->error_exit(info);
        };
    }
    Decompressor(const Decompressor&) = delete;
    ~Decompressor() { jpeg_destroy_decompress(&info); }

    // Errors leave `work` by longjmp, so it may hold nothing that has a destructor.
    template <class Work>
    [[gnu::noinline]] bool attempt(Work work) {
        if (setjmp(errors_.escape)) return false;
        return work();
    }

    bool read_header(std::span<const uint8_t> file, bool keep_metadata) {
        return attempt([&] {
            jpeg_create_decompress(&info);
            jpeg_mem_src(&info, file.data(), file.size());
            if (keep_metadata) jpeg_save_markers(&info, JPEG_APP0 + 1, 0xffff);
            return jpeg_read_header(&info, TRUE) == JPEG_HEADER_OK;
        });
    }

private:
    struct Errors {
        jpeg_error_mgr manager;
        std::jmp_buf escape;
    } errors_;
};

// Grey, or colour whose chroma is at full or half resolution. Versions of libjpeg differ on the rest.
bool is_ordinary(const jpeg_decompress_struct& info) {
    if (info.data_precision != 8 || info.arith_code) return false;
    if (info.num_components != 1 && info.num_components != 3) return false;
    for (int c = 0; c < info.num_components; ++c) {
        const int most = c == 0 ? 2 : 1;
        if (info.comp_info[c].h_samp_factor > most || info.comp_info[c].v_samp_factor > most) return false;
    }
    return true;
}

// Looks for EXIF's orientation tag in both byte orders, and for XMP's. A false alarm costs only time.
bool may_be_turned(const jpeg_decompress_struct& info) {
    using namespace std::string_view_literals;
    for (auto marker = info.marker_list; marker; marker = marker->next) {
        const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
        if (data.find("tiff:Orientation") != data.npos) return true;
        if (!data.starts_with("Exif\0\0"sv)) continue;
        const bool big_endian = data.substr(6).starts_with("MM");
        const auto upright = big_endian ? "\x01\x12\0\3\0\0\0\1\0\1"sv : "\x12\x01\3\0\1\0\0\0\1\0"sv;
        const auto tag = upright.substr(0, 2);
        for (size_t at = data.find(tag); at != data.npos; at = data.find(tag, at + 1)) {
            const bool has_type = at + 3 < data.size() && data[at + (big_endian ? 2 : 3)] == 0;
            if (has_type && !data.substr(at).starts_with(upright)) return true;
        }
    }
    return false;
}

// libjpeg smooths the blocks of a progressive file that lacks scans, in a way that depends on its version.
bool lacks_scans(const jpeg_decompress_struct& info) {
    for (int c = 0; info.progressive_mode && c < info.num_components; ++c)
        for (const int missing_bits : info.coef_bits[c])
            if (missing_bits != 0) return true;
    return false;
}

// Chroma at half resolution is interpolated, so the pixels of a box depend on some beyond it.
Box with_chroma_margin(const jpeg_decompress_struct& info, Box box) {
    const int across = info.max_h_samp_factor > 1 ? 4 : 0, down = info.max_v_samp_factor > 1 ? 2 : 0;
    return Box{box.top - down, box.left - across, box.height + 2 * down, box.width + 2 * across} &
           Box{0, 0, int(info.image_height), int(info.image_width)};
}

}  // namespace

bool decodes_jpeg() { return true; }

std::optional<Shape> inspect_jpeg(std::span<const uint8_t> file, JpegRequest request) {
    Decompressor jpeg;
    const jpeg_decompress_struct& info = jpeg.info;
    if (!jpeg.read_header(file, request.upright) || !is_ordinary(info) || may_be_turned(info)) return {};
    if (int64_t(info.image_height) * info.image_width > request.max_pixels) return {};
    // Pillow's grey of a colour file is not the file's luma.
    if (request.channels == 1 && info.num_components != 1) return {};
    return Shape{int(info.image_height), int(info.image_width),
                 request.channels ? request.channels : info.num_components};
}

bool is_complete_jpeg(std::span<const uint8_t> file) {
    Decompressor jpeg;
    jpeg_decompress_struct& info = jpeg.info;
    return jpeg.read_header(file, false) && !jpeg_has_multiple_scans(&info) &&
           Scan().load({info.src->next_input_byte, info.src->bytes_in_buffer}) &&
           jpeg.attempt([&] { return jpeg_start_decompress(&info); });
}

std::optional<Image> decode_jpeg(std::span<const uint8_t> file, Shape shape, Box box, Scratch& scratch) {
    Decompressor jpeg;
    jpeg_decompress_struct& info = jpeg.info;
    if (!jpeg.read_header(file, false)) return {};
    info.out_color_space = shape.channels == 3 ? JCS_RGB : JCS_GRAYSCALE;

    // Decoding stops at the box's last row, so a cut below it has to be found beforehand. A file of many
    // scans needs no such care: libjpeg reads all of it first.
    Scan scan;
    const bool one_scan = !jpeg_has_multiple_scans(&info);
    if (one_scan && !scan.load({info.src->next_input_byte, info.src->bytes_in_buffer})) return {};

    const Box decoded = with_chroma_margin(info, box);
    JDIMENSION left = decoded.left, width = decoded.width;
    if (!jpeg.attempt([&] {
            jpeg_start_decompress(&info);
            jpeg_crop_scanline(&info, &left, &width);  // Moves `left` back to the edge of a block.
            return !lacks_scans(info);
        }))
        return {};

    const auto entropy = std::unique_ptr<EntropyDecoder>(new EntropyDecoder);
    if (one_scan) entropy->take_over(info, scan, decoded);

    // libjpeg-turbo bypasses the cache when it stores to aligned rows, and the pixels are needed at once.
    const size_t stride = (size_t(width) * shape.channels + 31) / 32 * 32;
    const Image image = {{box.height, int(width), shape.channels},
                         scratch.bytes(stride * box.height + 1) + 1,
                         ptrdiff_t(stride)};
    std::vector<JSAMPROW> rows(box.height);
    for (int y = 0; y < box.height; ++y) rows[y] = image.row(y);
    if (!jpeg.attempt([&] {
            if (jpeg_skip_scanlines(&info, box.top) != JDIMENSION(box.top)) return false;
            for (int y = 0, count; y < box.height; y += count)
                if (!(count = int(jpeg_read_scanlines(&info, &rows[y], box.height - y)))) return false;
            return true;
        }))
        return {};
    return image.part({0, box.left - int(left), box.height, box.width});
}

}  // namespace stoker

#else

namespace stoker {
bool decodes_jpeg() { return false; }
std::optional<Shape> inspect_jpeg(std::span<const uint8_t>, JpegRequest) { return {}; }
bool is_complete_jpeg(std::span<const uint8_t>) { return false; }
std::optional<Image> decode_jpeg(std::span<const uint8_t>, Shape, Box, Scratch&) { return {}; }
}  // namespace stoker

#endif
