#include "scan.h"

namespace stoker {

bool Scan::load(std::span<const uint8_t> rest_of_file) {
    constexpr uint8_t kFirstRestart = 0xd0, kEndOfImage = 0xd9;
    const uint8_t *from = rest_of_file.data(), *const end = from + rest_of_file.size();
    uint8_t* const start = bytes_.reserve(rest_of_file.size() + kPadding);
    uint8_t* to = start;
    bounds_.assign(1, 0);
    while (end - from >= 2) {
        const auto* escape = static_cast<const uint8_t*>(std::memchr(from, 0xff, end - from - 1));
        if (!escape) break;
        to = std::copy(from, escape, to);
        from = escape + 2;
        const uint8_t code = escape[1];
        if (code == 0) {
            *to++ = 0xff;
        } else if (code == kFirstRestart + (bounds_.size() - 1) % 8) {
            bounds_.push_back(to - start);
        } else {
            bounds_.push_back(to - start);
            std::memset(to, 0, kPadding);
            return code == kEndOfImage;
        }
    }
    return false;
}

}  // namespace stoker
