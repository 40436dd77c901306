// The Python interface. Arguments are checked and turned into plain views, and then the GIL is released.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <chrono>
#include <utility>
#include <variant>

#include "blur.h"
#include "decode/file.h"
#include "decode/libraries.h"
#include "output.h"
#include "pixels.h"
#include "program.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace stoker {
namespace {

using ByteArray = nb::ndarray<const uint8_t, nb::device::cpu>;
using Indices = nb::ndarray<const int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Programs =
    nb::ndarray<const double, nb::shape<-1, -1, kInstructionSize>, nb::c_contig, nb::device::cpu>;
using Destination = nb::ndarray<nb::ndim<4>, nb::c_contig, nb::device::cpu>;
template <class Float>
using Floats = nb::ndarray<Float, nb::ndim<3>, nb::c_contig, nb::device::cpu>;

struct Clock {
    std::chrono::steady_clock::time_point last = std::chrono::steady_clock::now();
    double lap() {
        const auto before = std::exchange(last, std::chrono::steady_clock::now());
        return std::chrono::duration<double>(last - before).count();
    }
};

// Marks in an array's memory.
struct MarksInArray {
    using Memory = nb::ndarray<uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

    Memory memory;
    Marks marks;

    explicit MarksInArray(const Memory& array) : memory(array), marks({array.data(), array.size()}) {}
};

struct File {
    std::unique_ptr<Decoder> decoder;
    // The decoder points into their memory.
    nb::object marks;
    double read_seconds;
};

Bytes bytes_of(const nb::bytes& bytes) { return {static_cast<const uint8_t*>(bytes.data()), bytes.size()}; }

// A Pillow RGB image, lent through the Arrow C data interface as a list of four bytes a pixel.
struct Lent {
    struct ArrowArray {
        int64_t length, null_count, offset, n_buffers, n_children;
        const void** buffers;
        ArrowArray** children;
        ArrowArray* dictionary;
        void (*release)(ArrowArray*);
    };

    nb::capsule owner;
    Pixels pixels;

    Lent(nb::capsule capsule, int64_t height, int64_t width) : owner(capsule) {
        const Shape shape = checked_shape(height, width, 3);
        const auto* list = static_cast<const ArrowArray*>(PyCapsule_GetPointer(capsule.ptr(), "arrow_array"));
        if (!list) throw nb::python_error();
        const ArrowArray* bytes = list->release && list->n_children == 1 ? list->children[0] : nullptr;
        if (!bytes || bytes->length != 4 * height * width || bytes->n_buffers != 2 || !bytes->buffers[1] ||
            list->offset || bytes->offset)
            throw nb::value_error("the Arrow array does not hold four bytes a pixel");
        const auto* data = static_cast<const uint8_t*>(bytes->buffers[1]);
        pixels = {shape, data, 4 * width, 4, 1, data + bytes->length};
    }
};

// The image whose rows run along `axis` of the array.
Pixels pixels_of(const ByteArray& array, size_t axis) {
    const bool has_channels = array.ndim() == axis + 3;
    if (!has_channels && array.ndim() != axis + 2) throw nb::value_error("an image is HW or HWC");
    const Shape shape =
        checked_shape(array.shape(axis), array.shape(axis + 1), has_channels ? array.shape(axis + 2) : 1);
    const uint8_t* end = array.data() + 1;
    for (size_t i = 0; i < array.ndim(); ++i)
        end += std::max<int64_t>(array.stride(i), 0) * std::max<int64_t>(array.shape(i) - 1, 0);
    return {shape,
            array.data(),
            array.stride(axis),
            array.stride(axis + 1),
            has_channels ? array.stride(axis + 2) : 1,
            end};
}

Scratch& this_threads_scratch() {
    thread_local Scratch scratch;
    return scratch;
}

// Runs program i on an image, and writes the result as sample i of the destination.
class Renderer {
public:
    Renderer(size_t count, const Programs& programs, const Output& output, const Destination& out,
             std::span<const uint8_t> tables = {})
        : count_(count),
          programs_(programs.data()),
          program_size_(programs.shape(1) * kInstructionSize),
          tables_(tables),
          output_(output),
          out_(static_cast<uint8_t*>(out.data())),
          shape_(output.channels_last() ? checked_shape(out.shape(1), out.shape(2), out.shape(3))
                                        : checked_shape(out.shape(2), out.shape(3), out.shape(1))) {
        if (programs.shape(0) != count || out.shape(0) != count)
            throw nb::value_error("each image needs one program and one place in the destination");
        if (int(out.itemsize()) != output.item_size() || shape_.channels != output.channels() ||
            uintptr_t(out_) % out.itemsize())
            throw nb::value_error("the destination does not suit the output");
    }
    ~Renderer() { scratch_.shrink(); }

    // Returns the part of the source that `finish` needs.
    Box start(size_t i, Shape source) {
        program_.load({programs_ + i * program_size_, program_size_}, tables_, source);
        if (program_.result() != shape_)
            throw nb::value_error("a result differs in shape from the destination");
        scratch_.restart();
        return program_.needed();
    }
    void finish(size_t i, const Image& part, Turn turn = {}) {
        const size_t bytes = size_t(shape_.height) * shape_.width * shape_.channels * output_.item_size();
        output_.write(program_.run(part, scratch_, turn), out_ + i * bytes, count_ * bytes > kCacheBytes);
    }
    Scratch& scratch() { return scratch_; }

private:
    // About one core's share of the last-level cache.
    static constexpr size_t kCacheBytes = 4 << 20;

    size_t count_;
    const double* programs_;
    size_t program_size_;
    std::span<const uint8_t> tables_;
    const Output& output_;
    uint8_t* out_;
    Shape shape_;
    Program program_;
    Scratch& scratch_ = this_threads_scratch();
};

// A path or content, whether it is a path, the channels, whether upright, and the draft's width and height.
using PlainRequest = std::tuple<nb::bytes, bool, int, bool, int, int>;

nb::list open_files(const std::vector<PlainRequest>& plain, int64_t max_pixels, size_t budget,
                    MarksInArray* marks) {
    std::vector<std::tuple<Bytes, bool, Request>> requests;
    for (const auto& [source, is_path, channels, upright, width, height] : plain) {
        if (channels != 0 && channels != 1 && channels != 3) throw nb::value_error("channels is 0, 1 or 3");
        if (std::min(width, height) < 1 && (width || height))
            throw nb::value_error("a draft has at least one pixel");
        requests.emplace_back(bytes_of(source), is_path,
                              Request{channels, upright, width, height, std::min(max_pixels, kMaxPixels),
                                      marks ? &marks->marks : nullptr});
    }
    std::vector<File> files;
    {
        nb::gil_scoped_release released;
        Clock clock;
        Scratch& scratch = this_threads_scratch();
        for (size_t i = 0, held = 0; i < requests.size() && held <= budget; ++i) {
            const auto& [source, is_path, request] = requests[i];
            scratch.restart();
            auto decoder = Decoder::open(
                is_path ? read_image_file(std::string(as_text(source)), scratch) : source, request);
            held += decoder ? decoder->held_bytes() : 0;
            files.push_back({std::move(decoder), {}, clock.lap()});
        }
        scratch.shrink();
    }
    nb::list opened;
    for (File& file : files) {
        if (marks) file.marks = nb::find(marks);
        opened.append(file.decoder ? nb::cast(std::move(file)) : nb::none());
    }
    return opened;
}

auto render(const nb::tuple& images, const Programs& programs, const Output& output, const Destination& out,
            const nb::bytes& tables) {
    Renderer renderer(images.size(), programs, output, out, bytes_of(tables));
    std::vector<ByteArray> arrays;
    std::vector<std::variant<const Decoder*, Pixels>> sources;
    for (nb::handle image : images) {
        if (nb::isinstance<File>(image)) {
            sources.push_back(nb::cast<const File&>(image).decoder.get());
        } else if (nb::isinstance<Lent>(image)) {
            sources.push_back(nb::cast<const Lent&>(image).pixels);
        } else if (nb::try_cast(image, arrays.emplace_back(), false) && arrays.back().is_valid()) {
            sources.push_back(pixels_of(arrays.back(), 0));
        } else {
            throw nb::type_error("an image is a File, a Lent or an array of uint8");
        }
    }

    std::vector<size_t> declined;
    std::vector<double> decode_seconds(sources.size()), transform_seconds(sources.size());
    nb::gil_scoped_release released;
    Clock clock;
    for (size_t i = 0; i < sources.size(); ++i) {
        std::optional<Image> part;
        Turn turn;
        if (const Pixels* pixels = std::get_if<Pixels>(&sources[i])) {
            part = pixels->read(renderer.start(i, pixels->shape), renderer.scratch());
        } else {
            const Decoder& decoder = *std::get<const Decoder*>(sources[i]);
            part = decoder.decode(renderer.start(i, decoder.shape()), renderer.scratch());
            turn = decoder.turn();
            decode_seconds[i] = clock.lap();
        }
        part ? renderer.finish(i, *part, turn) : declined.push_back(i);
        transform_seconds[i] = clock.lap();
    }
    return std::tuple(declined, decode_seconds, transform_seconds);
}

void render_rows(const ByteArray& array, const Indices& indices, const Programs& programs,
                 const Output& output, const Destination& out) {
    const size_t count = indices.shape(0);
    Renderer renderer(count, programs, output, out);
    const Pixels first = pixels_of(array, 1);
    const int64_t length = array.shape(0);
    std::vector<Pixels> images(count, first);
    for (size_t i = 0; i < count; ++i) {
        const int64_t index = indices(i);
        if (index < -length || index >= length)
            throw nb::index_error(
                nb::str("Index {} is out of range for {} images.").format(index, length).c_str());
        images[i].data += (index < 0 ? index + length : index) * array.stride(0);
    }

    nb::gil_scoped_release released;
    const size_t prefetched = std::clamp<int64_t>(array.stride(0), 0, 4096);
    for (size_t i = 0; i < count; ++i) {
        if (i + 1 < count) prefetch(images[i + 1].data, prefetched);
        renderer.finish(i, images[i].read(renderer.start(i, first.shape), renderer.scratch()));
    }
}

// Both arrays are (images, channels, pixels) or, for interleaved channels, (images, 1, pixels * channels).
void normalize(const Floats<const float>& values, const std::vector<float>& mean,
               const std::vector<float>& deviation, const Floats<float>& out) {
    const size_t channels = mean.size(), planes = values.shape(1), count = values.shape(2);
    if (!channels || deviation.size() != channels ||
        (planes != channels && (planes != 1 || kNormalizePeriod % channels)))
        throw nb::value_error("each channel needs a mean and a deviation");
    if (!std::equal(values.shape_ptr(), values.shape_ptr() + 3, out.shape_ptr()))
        throw nb::value_error("the destination differs in shape");
    nb::gil_scoped_release released;
    std::array<float, kNormalizePeriod> means, deviations;
    for (size_t plane = 0; plane < values.shape(0) * planes; ++plane) {
        for (size_t i = 0; i < kNormalizePeriod; ++i) {
            const size_t channel = (planes == 1 ? i : plane) % channels;
            means[i] = mean[channel], deviations[i] = deviation[channel];
        }
        kernels().normalize(values.data() + plane * count, means.data(), deviations.data(),
                            out.data() + plane * count, count);
    }
}

// `find` gives the address of a function by its name, or 0.
template <auto bind>
bool bind_library(const std::function<uintptr_t(const char*)>& find) {
    return bind([&](const char* name) { return reinterpret_cast<void*>(find(name)); });
}

std::tuple<int, int, int> as_tuple(Shape shape) { return {shape.height, shape.width, shape.channels}; }

}  // namespace
}  // namespace stoker

namespace stoker {
void bind_table(nb::module_& m);
void bind_tokens(nb::module_& m);
}  // namespace stoker

NB_MODULE(_native, m) {
    using namespace stoker;
    bind_table(m);
    bind_tokens(m);
    m.attr("MAX_BLUR_RADIUS") = kMaxBlurRadius;
    m.attr("INSTRUCTION_SIZE") = kInstructionSize;

    nb::class_<MarksInArray>(m, "Marks")
        .def(nb::init<const MarksInArray::Memory&>(), "memory"_a.noconvert())
        .def_prop_ro("used_bytes", [](const MarksInArray& self) { return self.marks.used_bytes(); });
    nb::class_<File>(m, "File")
        .def_prop_ro("shape", [](const File& file) { return as_tuple(file.decoder->shape()); })
        .def_prop_ro("format", [](const File& file) { return name_of(file.decoder->format()); })
        .def_prop_ro("is_sound", [](const File& file) { return file.decoder->is_sound(); })
        .def_prop_ro("has_palette", [](const File& file) { return file.decoder->has_palette(); })
        .def_prop_ro("has_transparency", [](const File& file) { return file.decoder->has_transparency(); })
        .def_ro("read_seconds", &File::read_seconds);
    nb::class_<Lent>(m, "Lent")
        .def(nb::init<nb::capsule, int64_t, int64_t>(), "capsule"_a, "height"_a, "width"_a)
        .def_prop_ro("shape", [](const Lent& lent) { return as_tuple(lent.pixels.shape); });
    nb::class_<Output>(m, "Output")
        .def(
            "__init__",
            [](Output* self, const nb::bytes& table, int item_size, bool channels_last,
               const std::vector<float>& mean, const std::vector<float>& deviation) {
                new (self)
                    Output(bytes_of(table), int(mean.size()), item_size, channels_last, mean, deviation);
            },
            "table"_a, "item_size"_a, "channels_last"_a, "mean"_a, "deviation"_a)
        .def_prop_ro("uses_arithmetic", &Output::uses_arithmetic);

    m.def("bind_libdeflate", bind_library<bind_libdeflate>, "find"_a);
    m.def("bind_libwebp", bind_library<bind_libwebp>, "find"_a);
    m.def("open_files", open_files, "requests"_a, "max_pixels"_a, "budget"_a, "marks"_a = nb::none());
    m.def("render", render, "images"_a, "programs"_a, "output"_a, "out"_a.noconvert(),
          "tables"_a = nb::bytes(""));
    m.def("normalize", normalize, "values"_a.noconvert(), "mean"_a, "deviation"_a, "out"_a.noconvert());
    m.def("render_rows", render_rows, "array"_a.noconvert(), "indices"_a, "programs"_a, "output"_a,
          "out"_a.noconvert());

    m.def("use_kernels", use_kernels, "name"_a);
    m.def("available_kernels", [] {
        std::vector<std::string_view> names;
        for (const Kernels* set : available_kernels()) names.push_back(set->name);
        return names;
    });
    // Threads may still hold images when the interpreter exits.
    nb::set_leak_warnings(false);
}
