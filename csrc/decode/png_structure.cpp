#include "png_structure.h"

#include "libraries.h"

namespace stoker::png {
namespace {

// Pillow's limits on one compressed text or profile, and on all text.
constexpr size_t kMaxText = 1 << 20, kMaxAllText = 64 << 20;

class Parser {
public:
    explicit Parser(uint8_t* data) : data_(data) {}

    std::optional<Structure> run(Bytes rest) {
        for (std::string_view previous; rest.size() >= 12;) {
            const size_t size = big_endian<uint32_t>(rest.data());
            if (size > rest.size() - 12) return {};
            const std::string_view name = as_text(rest.subspan(4, 4));
            const Bytes content = rest.subspan(8, size);
            if (previous.empty() != (name == "IHDR")) return {};
            if (name == "IDAT") {
                // Their checksums are not needed, since the stream has its own.
                if (has_pixels_ && previous != name) return {};
                std::ranges::copy(content, data_ + png_.compressed_size);
                png_.compressed_size += size, has_pixels_ = true;
            } else if (name == "IEND") {
                if (!has_pixels_ || (png_.kind == Kind::Palette && !has_palette_)) return {};
                return png_;
            } else if (libdeflate()->crc32(0, &rest[4], 4 + size) != big_endian<uint32_t>(&rest[8 + size]) ||
                       !read_chunk(name, content)) {
                return {};
            }
            rest = rest.subspan(12 + size), previous = name;
        }
        return {};
    }

private:
    bool read_chunk(std::string_view name, Bytes content) {
        if (name == "IHDR") return read_header(content);
        if (name == "PLTE") {
            if (has_pixels_ || has_palette_ || content.size() % 3 || content.size() > sizeof png_.palette)
                return false;
            std::memcpy(png_.palette.data(), content.data(), content.size());
            return has_palette_ = !content.empty();
        }
        if (name == "tRNS") {
            png_.has_transparency = true;
            return !has_pixels_ && (png_.kind == Kind::Palette ? content.size() <= 256
                                                               : content.size() == 2u * png_.samples());
        }
        if (name == "gAMA") return content.size() == 4;
        if (name == "cHRM") return content.size() == 32;
        if (name == "sRGB") return content.size() == 1;
        if (name == "pHYs") return content.size() == 9;
        if (name == "eXIf") return png_.exif = content, true;
        if (name == "tEXt" || name == "zTXt" || name == "iTXt" || name == "iCCP")
            return read_text(name, content);
        if (name == "acTL" || name == "fcTL" || name == "fdAT") return false;
        const auto is_letter = [](char c) { return 'a' <= (c | 32) && (c | 32) <= 'z'; };
        return std::ranges::all_of(name, is_letter) && name[0] >= 'a';  // A capital marks one that matters.
    }

    bool read_header(Bytes content) {
        if (content.size() != 13 || content[10] || content[11] || content[12]) return false;
        const uint32_t width = big_endian<uint32_t>(&content[0]), height = big_endian<uint32_t>(&content[4]);
        if (std::min(width, height) < 1 || std::max(width, height) > kMaxSide) return false;
        png_.height = int(height), png_.width = int(width), png_.depth = content[8],
        png_.kind = Kind(content[9]);
        if (png_.kind == Kind::Grey || png_.kind == Kind::Palette)
            return std::has_single_bit(content[8]) && png_.depth <= 8;
        return png_.samples() > 1 && png_.depth == 8;
    }

    bool read_text(std::string_view name, Bytes content) {
        const size_t end_of_key = as_text(content).find('\0');
        if (end_of_key == std::string_view::npos) return false;
        const std::string_view key = as_text(content.first(end_of_key));
        const Bytes value = content.subspan(end_of_key + 1);
        // Pillow keeps texts where it keeps these settings.
        if (key == "interlace" || key == "bbox" || key == "transparency" || key == "default_image")
            return false;
        if ((text_size_ += content.size()) > kMaxAllText) return false;

        const bool is_plain = name == "tEXt" || (name == "iTXt" && value.size() >= 2 && value[0] == 0);
        if (key == "XML:com.adobe.xmp" && is_plain && png_.xmp.empty())
            png_.xmp = value;
        else if (key == "XML:com.adobe.xmp" || key == "xmp" || key == "exif" ||
                 key == "Raw profile type exif")
            png_.has_other_metadata = true;
        if (is_plain) return true;
        if (name == "iTXt" || value.empty() || value[0] != 0) return false;
        size_t size = 0;
        Buffer text;
        return inflate(value.subspan(1), {text.reserve(kMaxText), kMaxText - 1}, &size) &&
               (text_size_ += size) <= kMaxAllText;
    }

    uint8_t* data_;
    Structure png_;
    bool has_pixels_ = false, has_palette_ = false;
    size_t text_size_ = 0;
};

}  // namespace

std::optional<Structure> Structure::read(Bytes file, Buffer& data) {
    return libdeflate() ? Parser(data.reserve(file.size())).run(file.subspan(8)) : std::nullopt;
}

bool inflate(Bytes in, std::span<uint8_t> out, size_t* written) {
    const Libdeflate& library = *libdeflate();
    const std::unique_ptr<void, void (*)(void*)> decompressor(library.alloc_decompressor(),
                                                              library.free_decompressor);
    if (!decompressor) throw std::bad_alloc();
    return library.zlib_decompress(decompressor.get(), in.data(), in.size(), out.data(), out.size(),
                                   written) == Libdeflate::kSuccess;
}

}  // namespace stoker::png
