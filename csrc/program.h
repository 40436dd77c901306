// A list of operations on one image, of which only the pixels that reach the result are computed.
#pragma once

#include <optional>
#include <span>

#include "geometry.h"

namespace stoker {

// An instruction is an Op and its arguments, as kInstructionSize doubles.
enum class Op {
    Skip,
    Window,            // top, left, height, width, Border, red, green, blue
    Resize,            // height, width, Filter, Style
    Flip,              // across, down
    Warp,              // six of the matrix, Filter, red, green, blue, height, width (0: as before)
    Brightness,        // factor
    Contrast,          // factor
    Saturation,        // factor
    Sharpness,         // factor
    Hue,               // shift
    Grey,              // channels
    Posterize,         // bits
    Solarize,          // threshold
    Autocontrast,      //
    Equalize,          //
    Transpose,         //
    Blur,              // radius across, radius down
    LookUp,            // number of the table
    Permute,           // the channel that red, green and blue each come from
    TensorBlend,       // factor, the level that a factor of 0 gives
    TensorSaturation,  // factor
    TensorHue,         // turns, whether by way of HSV
    TensorGrey,        //
    Count,
};
inline constexpr size_t kInstructionSize = 13;

// Throws unless the core can hold an image of this shape.
Shape checked_shape(int64_t height, int64_t width, int64_t channels);

class Program {
public:
    // Checks the instructions, and works back from the result to the part of the source that it depends on.
    void load(std::span<const double> instructions, std::span<const uint8_t> tables, Shape source);
    Shape result() const { return result_; }
    Box needed() const { return needed_; }
    // `image` is the part of the source under needed(), once it is turned.
    Image run(Image image, Scratch& scratch, Turn turn = {}) const;

private:
    struct Stage {
        Op op;
        std::array<double, kInstructionSize - 1> arguments;
        Shape in, out;
        // The part of the input that the stage is given, and the part of its output that it hands on.
        Box given, wanted;
        std::optional<Resampler> resampler;
        const uint8_t* table;

        int whole_number(int index, int least, int most) const;
        template <class Enum>
        Enum choice(int index, Enum last) const {
            return Enum(whole_number(index, 0, int(last)));
        }
        Colour colour(int index) const;
        double number(int index, double least, double most) const;
        double factor() const { return number(0, 0, 1e6); }
        Box window_box() const;
        // Such a stage is given just what it hands on.
        bool only_crops() const {
            return op == Op::Window && wanted.moved(window_box().top, window_box().left) == given;
        }

        Shape output_shape() const;
        Box input_for_wanted();
        Image run(const Image& image, Scratch& scratch) const;
    };

    std::vector<Stage> stages_;
    Shape result_{};
    Box needed_{};
};

}  // namespace stoker
