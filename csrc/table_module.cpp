// The Python interface of table.h.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cctype>

#include "table.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace stoker {
namespace {

using Bytes = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Numbers = nb::ndarray<double, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

std::string_view as_text(const Bytes& bytes) {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// Whether it could not be told from a part of a number, a quote or the end of a line.
bool is_reserved(char letter) {
    return std::isalnum(uint8_t(letter)) ||
           std::string_view("+-\"\r\n").find(letter) != std::string_view::npos;
}

nb::object parse(Bytes text, char delimiter, const std::string& decimal_mark, bool quoting,
                 std::vector<bool> is_numeric, std::vector<std::string> blanks, Numbers out) {
    if (is_numeric.empty() || out.shape(0) != size_t(std::ranges::count(is_numeric, true))) {
        throw nb::value_error("There must be columns, and out must have a row for each numeric one.");
    }
    const TableFormat format{delimiter, decimal_mark.c_str()[0], quoting, std::move(is_numeric),
                             std::move(blanks)};
    if (is_reserved(delimiter) || is_reserved(format.decimal_mark) || delimiter == format.decimal_mark)
        return nb::none();
    std::optional<TableRows> rows;
    {
        nb::gil_scoped_release released;
        rows = parse_table(as_text(text), format, {out.data(), out.size()}, out.shape(1));
    }
    if (!rows) return nb::none();
    nb::list columns;
    for (Texts& column : rows->texts) {
        const Texts texts = std::move(column);  // Freed as soon as it is copied.
        columns.append(nb::make_tuple(nb::bytes(texts.offsets.data(), texts.offsets.size() * sizeof(int64_t)),
                                      nb::bytes(texts.letters.data(), texts.letters.size())));
    }
    return nb::make_tuple(rows->count, columns, rows->skipped);
}

}  // namespace

void bind_table(nb::module_& m) {
    m.def("count_lines", [](Bytes text) { return count_lines(as_text(text)); }, "text"_a);
    m.def("parse_table", parse, "text"_a, "delimiter"_a, "decimal_mark"_a, "quoting"_a, "is_numeric"_a,
          "blanks"_a, "out"_a.noconvert());
}

}  // namespace stoker
