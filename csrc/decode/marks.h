// What decoding a file has found out, kept for the next time in memory that processes share without a lock.
//
// A file's record is found by a 128-bit hash of its whole content, so a file that has changed is another
// file. Records are only ever added. A mark is one word that makes sense alone, is 0 until it is known, and
// gets the same value from whoever writes it. So neither a race nor a writer's death can do harm.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>

namespace stoker {

// The marks of one file. Those beyond its end are never known.
class FileMarks {
public:
    FileMarks() = default;
    FileMarks(std::span<std::atomic<uint64_t>> words, uint32_t spacing) : words_(words), spacing_(spacing) {}

    // Mark i belongs to place i * spacing of the file. 0 for a file without a record.
    uint32_t spacing() const { return spacing_; }
    uint64_t get(size_t i) const { return i < words_.size() ? words_[i].load(std::memory_order_relaxed) : 0; }
    void set(size_t i, uint64_t mark) const {
        // Writing what is there already would take the cache line from the other workers.
        if (i < words_.size() && get(i) != mark) words_[i].store(mark, std::memory_order_relaxed);
    }

private:
    std::span<std::atomic<uint64_t>> words_;
    uint32_t spacing_ = 0;
};

class Marks {
public:
    // `memory` starts as zeros. Whatever it holds later, nothing outside it is touched.
    explicit Marks(std::span<uint8_t> memory);

    size_t used_bytes() const;
    // Whether there is still room to be generous. Marks that lie further apart save more for their size.
    bool is_roomy() const;
    // The file's record. A new one gets `count` marks at this spacing, if they fit.
    FileMarks of(std::span<const uint8_t> file, size_t count, uint32_t spacing);

private:
    FileMarks marks_at(uint64_t record) const;

    std::span<std::atomic<uint64_t>> words_;
};

}  // namespace stoker
