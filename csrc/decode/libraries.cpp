#include "libraries.h"

#include <atomic>

namespace stoker {
namespace {

// A binding is never freed, since another thread may be decoding through it.
std::atomic<const Libdeflate*> bound_libdeflate;
std::atomic<const Libwebp*> bound_libwebp;

template <class Function>
bool look_up(const FindFunction& find, const char* name, Function*& function) {
    function = reinterpret_cast<Function*>(find(name));
    return function != nullptr;
}

}  // namespace

bool bind_libdeflate(const FindFunction& find) {
    Libdeflate library;
    const bool found = look_up(find, "libdeflate_alloc_decompressor", library.alloc_decompressor) &&
                       look_up(find, "libdeflate_free_decompressor", library.free_decompressor) &&
                       look_up(find, "libdeflate_zlib_decompress", library.zlib_decompress) &&
                       look_up(find, "libdeflate_crc32", library.crc32);
    if (found) bound_libdeflate = new Libdeflate(library);
    return found;
}

bool bind_libwebp(const FindFunction& find) {
    Libwebp library;
    Libwebp::Config config;
    const bool found = look_up(find, "WebPInitDecoderConfigInternal", library.init_config) &&
                       look_up(find, "WebPDecode", library.decode) &&
                       library.init_config(&config, Libwebp::kVersion);
    if (found) bound_libwebp = new Libwebp(library);
    return found;
}

const Libdeflate* libdeflate() { return bound_libdeflate; }
const Libwebp* libwebp() { return bound_libwebp; }

}  // namespace stoker
