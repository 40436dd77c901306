// The last step of every program: bytes become the numbers of the batch.
#pragma once

#include <span>

#include "kernels.h"

namespace stoker {

class Output {
public:
    // `table` holds, for each channel, the 256 results of `item_size` bytes each, and defines the output.
    // `mean` and `deviation` say how float32 results probably came about. Arithmetic replaces the table
    // only where it gives every entry bit for bit.
    Output(std::span<const uint8_t> table, int channels, int item_size, bool channels_last,
           std::span<const float> mean, std::span<const float> deviation);

    int channels() const { return channels_; }
    int item_size() const { return item_size_; }
    bool channels_last() const { return channels_last_; }
    bool uses_arithmetic() const { return !scalings_.empty(); }
    // A destination that `exceeds_cache` is not first read into it, where that can be avoided.
    void write(Image image, uint8_t* out, bool exceeds_cache = false) const;

private:
    template <class Item>
    void look_up(const Image& image, Item* out) const;

    std::vector<uint8_t> table_;
    int channels_, item_size_;
    bool channels_last_, copies_bytes_;
    std::vector<Scaling> scalings_;
};

}  // namespace stoker
