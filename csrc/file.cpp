#include "file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace stoker {
namespace {

constexpr off_t kMaxFileBytes = 256 << 20;

struct Descriptor {
    int number;
    ~Descriptor() {
        if (number >= 0) close(number);
    }
};

}  // namespace

std::span<const uint8_t> read_jpeg_file(const std::string& path, Buffer& buffer) {
    if (path.find('\0') != path.npos) return {};
    const Descriptor file{open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    struct stat status;
    if (file.number < 0 || fstat(file.number, &status) != 0) return {};
    if (!S_ISREG(status.st_mode) || status.st_size > kMaxFileBytes) return {};

    uint8_t start[2];
    if (pread(file.number, start, 2, 0) != 2 || start[0] != 0xff || start[1] != 0xd8) return {};
    const size_t size = size_t(status.st_size);
    uint8_t* content = buffer.reserve(size);
    for (size_t done = 0; done < size;) {
        const ssize_t count = read(file.number, content + done, size - done);
        if (count <= 0) return {};
        done += size_t(count);
    }
    return {content, size};
}

}  // namespace stoker
