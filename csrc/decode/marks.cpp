#include "marks.h"

#include <algorithm>
#include <array>
#include <stdexcept>

#include "../compiler.h"

namespace stoker {
namespace {

static_assert(std::atomic<uint64_t>::is_always_lock_free && sizeof(std::atomic<uint64_t>) == 8);

// The first word counts the words of all records. Then come the roots of binary trees, which are searched by
// one bit of the hash a level.
constexpr size_t kUsed = 0, kRoots = 512, kFirstRecord = 1 + kRoots;
// The words of a record. The last holds the spacing above the number of marks, which follow.
constexpr size_t kLinks = 0, kHash = 2, kLayout = 4, kHeader = 5;

using Hash = std::array<uint64_t, 2>;

Hash hash_of(std::span<const uint8_t> file) {
    // The first hexadecimal digits of pi.
    constexpr std::array<uint64_t, 4> kSalts = {0x243f6a8885a308d3, 0x13198a2e03707344, 0xa4093822299f31d0,
                                                0x082efa98ec4e6c89};
    // The sum keeps a factor of zero from wiping out the other.
    const auto mix = [](uint64_t a, uint64_t b) { return folded_product(a, b) + (a ^ std::rotl(b, 29)); };
    std::array<uint64_t, 4> lanes = {kSalts[1], kSalts[2], kSalts[3], kSalts[0]};
    const auto absorb = [&](const uint8_t* bytes) {
        for (size_t i = 0; i < lanes.size(); ++i)
            lanes[i] = mix(little_endian<uint64_t>(bytes + 16 * i) ^ kSalts[i],
                           little_endian<uint64_t>(bytes + 16 * i + 8) ^ lanes[i]);
    };
    const size_t whole = file.size() / 64 * 64;
    for (size_t at = 0; at < whole; at += 64) absorb(&file[at]);
    std::array<uint8_t, 64> rest{};
    std::copy(file.begin() + whole, file.end(), rest.begin());
    absorb(rest.data());
    return {mix(mix(lanes[0], lanes[1]), mix(lanes[2], lanes[3]) ^ file.size()),
            mix(mix(lanes[0], lanes[2]), mix(lanes[3], lanes[1]) ^ file.size())};
}

}  // namespace

Marks::Marks(std::span<uint8_t> memory)
    : words_(reinterpret_cast<std::atomic<uint64_t>*>(memory.data()), memory.size() / 8) {
    if (uintptr_t(memory.data()) % 8 || words_.size() < kFirstRecord + kHeader)
        throw std::invalid_argument("marks need a few KB of memory, aligned to 8 bytes");
}

size_t Marks::used_bytes() const {
    return 8 * std::min<uint64_t>(kFirstRecord + words_[kUsed], words_.size());
}

bool Marks::is_roomy() const { return used_bytes() < words_.size_bytes() / 8; }

FileMarks Marks::marks_at(uint64_t record) const {
    const uint64_t layout = words_[record + kLayout];
    if (uint32_t(layout) > words_.size() - record - kHeader) return {};
    return {words_.subspan(record + kHeader, uint32_t(layout)), uint32_t(layout >> 32)};
}

FileMarks Marks::of(std::span<const uint8_t> file, size_t count, uint32_t spacing) {
    const Hash hash = hash_of(file);
    const auto fits = [&](uint64_t record, size_t marks) {
        return record <= words_.size() && kHeader + marks <= words_.size() - record;
    };
    uint64_t fresh = 0;
    size_t link = 1 + hash[1] % kRoots;
    for (int level = 0; level < 64; ++level) {
        uint64_t record = words_[link];
        if (!record) {
            if (!fresh) {
                if (!fits(kFirstRecord + words_[kUsed], count)) return {};
                fresh = kFirstRecord + words_[kUsed].fetch_add(kHeader + count);
                if (!fits(fresh, count)) return {};
                words_[fresh + kHash] = hash[0], words_[fresh + kHash + 1] = hash[1];
                words_[fresh + kLayout] = uint64_t(spacing) << 32 | count;
            }
            if (words_[link].compare_exchange_strong(record, fresh)) return marks_at(fresh);
        }
        if (!fits(record, 0)) return {};
        if (words_[record + kHash] == hash[0] && words_[record + kHash + 1] == hash[1])
            return marks_at(record);
        link = record + kLinks + (hash[0] >> level & 1);
    }
    return {};
}

}  // namespace stoker
