#include "file.h"

#include <fcntl.h>
#include <sys/stat.h>

#ifdef _WIN32
#include <io.h>

#include <filesystem>
#else
#include <unistd.h>
#endif

namespace stoker {
namespace {

int open_for_reading(const std::string& path) {
#ifdef _WIN32
    const std::filesystem::path wide(std::u8string(path.begin(), path.end()));
    return _wopen(wide.c_str(), O_RDONLY | O_BINARY | O_NOINHERIT);
#else
    return open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);  // A named pipe would block.
#endif
}

struct Descriptor {
    int number;
    ~Descriptor() {
        if (number >= 0) close(number);
    }
};

}  // namespace

Bytes read_image_file(const std::string& path, Scratch& scratch) {
    if (path.find('\0') != path.npos) return {};
    const Descriptor file{open_for_reading(path)};
    struct stat status;
    if (file.number < 0 || fstat(file.number, &status) != 0) return {};
    const size_t size = size_t(status.st_size);
    if ((status.st_mode & S_IFMT) != S_IFREG || size > kMaxFileBytes) return {};

    // Most photos take one call, and a large file of another format is not read twice.
    constexpr size_t kFirstRead = 256 << 10;
    uint8_t* content = scratch.bytes(size);
    for (size_t done = 0; done < size;) {
        const auto count =
            read(file.number, content + done, unsigned(done ? size - done : std::min(size, kFirstRead)));
        if (count <= 0) return {};
        done += size_t(count);
        if (!format_of({content, done})) return {};
    }
    return {content, size};
}

}  // namespace stoker
