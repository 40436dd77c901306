// libwebp and libdeflate, bound at run time to the copies that Stoker's Python dependencies bring. So every
// way of installing has them, the build needs neither, and WebP is decoded by the very code that Pillow uses.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace stoker {

// Gives the address of a library's function, or null.
using FindFunction = std::function<void*(const char* name)>;

// libdeflate's interface, unchanged since 1.0.
struct Libdeflate {
    static constexpr int kSuccess = 0;

    void* (*alloc_decompressor)();
    void (*free_decompressor)(void* decompressor);
    // With `written` null, anything but a full `out` is an error.
    int (*zlib_decompress)(void* decompressor, const void* in, size_t in_size, void* out, size_t out_size,
                           size_t* written);
    uint32_t (*crc32)(uint32_t crc, const void* bytes, size_t size);
};

// Version 2 of libwebp's decoding interface. A library with another refuses to fill a `Config`.
struct Libwebp {
    static constexpr int kVersion = 0x0208, kOk = 0, kRgb = 0;

    struct Config {
        struct {
            int width, height, has_alpha, has_animation, format;
            uint32_t reserved[5];
        } input;
        struct {
            int colourspace, width, height, is_external_memory;
            union {
                struct {
                    uint8_t* pixels;
                    int stride;
                    size_t size;
                } rgb;
                struct {
                    uint8_t* planes[4];
                    int strides[4];
                    size_t sizes[4];
                } yuv;
            };
            uint32_t reserved[4];
            uint8_t* private_memory;
        } output;
        struct {
            int bypass_filtering, no_fancy_upsampling, use_cropping, left, top, width, height;
            uint32_t unused[12];
        } options;
    };

    int (*init_config)(Config* config, int version);
    int (*decode)(const uint8_t* file, size_t size, Config* config);
};

// False if the library lacks a function. Its format is then left to Pillow.
bool bind_libdeflate(const FindFunction& find);
bool bind_libwebp(const FindFunction& find);

// Null until bound.
const Libdeflate* libdeflate();
const Libwebp* libwebp();

}  // namespace stoker
