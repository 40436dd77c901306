// The rows of a plain CSV file. Anything unusual is refused, and left to a general parser.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace stoker {

struct TableFormat {
    char delimiter;
    // Zero where numbers may have no fraction.
    char decimal_mark;
    bool quoting;
    // For each column, whether it holds numbers or text.
    std::vector<bool> is_numeric;
    // What a numeric cell may say in place of a number, in lower case. These and nothing become NaN.
    std::vector<std::string> blanks;
};

// As Arrow lays out a column of large strings.
struct Texts {
    std::vector<int64_t> offsets = {0};
    std::string letters;
};

struct TableRows {
    size_t count = 0;
    std::vector<Texts> texts;
    // The lines, counted from 0, that have only delimiters and spaces.
    std::vector<int64_t> skipped;
};

size_t count_lines(std::string_view text);

// `numbers` has room for `capacity` values of each numeric column, one column after the other. Gives nothing
// for a row of another width, a numeric cell with other text, a stray quote or a line break inside a cell.
std::optional<TableRows> parse_table(std::string_view text, const TableFormat& format,
                                     std::span<double> numbers, size_t capacity);

}  // namespace stoker
