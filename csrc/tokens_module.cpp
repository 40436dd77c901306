// Tokens of any integer type, copied into the int64 tensors of a batch.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <string_view>

namespace nb = nanobind;
using namespace nb::literals;

namespace stoker {
namespace {

using Batch = nb::ndarray<int64_t, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
using Table = nb::ndarray<const int64_t, nb::shape<-1, 3>, nb::c_contig, nb::device::cpu>;

template <typename T>
void widen(const char* from, int64_t count, int64_t* __restrict to) {
    for (int64_t n = 0; n < count; ++n) {
        T token;
        std::memcpy(&token, from + n * sizeof(T), sizeof(T));  // It may be unaligned.
        to[n] = int64_t(token);
    }
}

// A flat buffer of integers of any width.
class Tokens {
public:
    Tokens() = default;
    Tokens(const Tokens&) = delete;
    ~Tokens() { PyBuffer_Release(&buffer_); }

    void open(nb::handle object) {
        if (PyObject_GetBuffer(object.ptr(), &buffer_, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT))
            throw nb::python_error();
        std::string_view format = buffer_.format;
        if (format.find_first_of("@=<") == 0) format.remove_prefix(1);
        if (format.size() != 1 || format.find_first_of("bBhHiIlLqQ") != 0)
            throw nb::type_error("Tokens must be little-endian integers.");
        const bool is_signed = format[0] >= 'a';
        switch (buffer_.itemsize) {
            case 1: widen_ = is_signed ? widen<int8_t> : widen<uint8_t>; break;
            case 2: widen_ = is_signed ? widen<int16_t> : widen<uint16_t>; break;
            case 4: widen_ = is_signed ? widen<int32_t> : widen<uint32_t>; break;
            default: widen_ = widen<int64_t>;
        }
    }

    int64_t size() const { return buffer_.len / buffer_.itemsize; }

    void copy(int64_t start, int64_t count, int64_t* to) const {
        widen_(static_cast<const char*>(buffer_.buf) + start * buffer_.itemsize, count, to);
    }

private:
    Py_buffer buffer_{};
    void (*widen_)(const char*, int64_t, int64_t*) = nullptr;
};

void check_shapes(const Batch& tokens, const Batch& labels, const Batch& positions) {
    for (const Batch* other : {&labels, &positions}) {
        if (other->shape(0) != tokens.shape(0) || other->shape(1) != tokens.shape(1))
            throw nb::value_error("The tokens, the labels and the positions must have one shape.");
    }
}

void mark_documents(Batch tokens, int64_t end, int64_t ignored, Batch labels, Batch positions) {
    check_shapes(tokens, labels, positions);
    nb::gil_scoped_release released;
    const int64_t *const all = tokens.data(), *start = all;
    std::copy_n(all, tokens.size(), labels.data());
    for (size_t row = 1; row <= tokens.shape(0); ++row) {
        for (const int64_t* const row_end = all + row * tokens.shape(1); start < row_end;) {
            const int64_t* const stop = std::find(start, row_end - 1, end) + 1;
            labels.data()[start - all] = ignored;
            std::iota(positions.data() + (start - all), positions.data() + (stop - all), int64_t(0));
            start = stop;
        }
    }
}

void pack_rows(nb::handle own_tokens, nb::handle own_labels, Table pieces, int64_t pad, int64_t ignored,
               Batch tokens, Batch labels, Batch positions) {
    check_shapes(tokens, labels, positions);
    Tokens token_source, label_source;
    token_source.open(own_tokens);
    label_source.open(own_labels);
    const int64_t rows = tokens.shape(0), length = tokens.shape(1), count = pieces.shape(0);
    int64_t left = std::min(token_source.size(), label_source.size()), document = 0, filled = 0;
    const auto table = pieces.view();
    nb::gil_scoped_release released;
    for (int64_t n = 0; n < count; ++n) {
        const int64_t row = table(n, 0), start = table(n, 1), total = table(n, 2);
        const bool exists = row >= 0 && row < rows && start >= 0 && start < total && total <= left;
        const int64_t size = exists ? std::min(total - start, length) : 0;
        if (!exists || size > length - filled || !size)
            throw nb::value_error("A piece lies outside its document or its row.");
        const auto mark = [&](int64_t stop) {
            labels.data()[row * length + filled] = ignored;
            std::iota(positions.data() + row * length + filled, positions.data() + row * length + stop,
                      int64_t(0));
        };
        token_source.copy(document + start, size, tokens.data() + row * length + filled);
        label_source.copy(document + start, size, labels.data() + row * length + filled);
        mark(filled + size);
        filled += size, document += total, left -= total;
        if (n + 1 < count && table(n + 1, 0) == row) continue;
        if (filled < length) {
            std::fill_n(tokens.data() + row * length + filled, length - filled, pad);
            std::fill_n(labels.data() + row * length + filled, length - filled, ignored);
            mark(length);
        }
        filled = 0;
    }
}

}  // namespace

void bind_tokens(nb::module_& m) {
    m.def("mark_documents", mark_documents, "tokens"_a.noconvert(), "end"_a, "ignored"_a,
          "labels"_a.noconvert(), "positions"_a.noconvert());
    m.def("pack_rows", pack_rows, "own_tokens"_a, "own_labels"_a, "pieces"_a, "pad"_a, "ignored"_a,
          "tokens"_a.noconvert(), "labels"_a.noconvert(), "positions"_a.noconvert());
}

}  // namespace stoker
