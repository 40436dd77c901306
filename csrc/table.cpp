#include "table.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "numbers.h"

namespace stoker {
namespace {

constexpr double kBlank = std::numeric_limits<double>::quiet_NaN();
// The most digits that always fit 64 bits.
constexpr int kMostDigits = 19;
constexpr auto kPowersOfTen = [] {
    std::array<uint64_t, kMostDigits + 1> powers = {1};
    for (size_t n = 1; n < powers.size(); ++n) powers[n] = 10 * powers[n - 1];
    return powers;
}();

// The double nearest to the quotient.
double divide(uint64_t dividend, uint64_t divisor) {
    if ((dividend | divisor) >> 53 == 0) return double(int64_t(dividend)) / double(int64_t(divisor));
    if (dividend == 0) return 0;
    // A quotient of 61 or 62 bits, with a last bit that tells of a remainder, rounds as the true one does.
    const int top = std::countl_zero(dividend), bottom = std::countl_zero(divisor);
    const __uint128_t scaled = __uint128_t(dividend << top) << 61;
    const uint64_t quotient = uint64_t(scaled / (divisor << bottom));
    const bool is_inexact = quotient * (divisor << bottom) != uint64_t(scaled);
    const double scale = std::bit_cast<double>(uint64_t(1023 - 61 - top + bottom) << 52);
    return double(int64_t(quotient | is_inexact)) * scale;
}

// Appends eight letters to a number, if all are digits. Neighbours are joined to pairs, fours and eights.
bool append_eight_digits(const char* letters, uint64_t& number) {
    static_assert(std::endian::native == std::endian::little);
    uint64_t digits;
    std::memcpy(&digits, letters, 8);
    digits ^= 0x3030303030303030;
    if ((digits | (digits + 0x0606060606060606)) & 0xF0F0F0F0F0F0F0F0) return false;
    digits = (10 * digits + (digits >> 8)) & 0x00FF00FF00FF00FF;
    digits = (100 * digits + (digits >> 16)) & 0x0000FFFF0000FFFF;
    number = 100'000'000 * number + uint32_t(10'000 * digits + (digits >> 32));
    return true;
}

bool is_digit(char letter) { return static_cast<unsigned char>(letter - '0') < 10; }
bool ends_line(char letter) { return letter == '\n' || letter == '\r'; }

// Reads text that ends with a line break, at which every loop stops.
class Reader {
public:
    Reader(std::string_view text, const TableFormat& format)
        : at_(text.data()), end_(text.data() + text.size()), format_(format) {
        for (const char letter : {'\n', '\r', format.delimiter}) ends_cell_[uint8_t(letter)] = true;
    }

    bool read_rows(TableRows& rows, std::span<double> numbers, size_t capacity) {
        const std::vector<char> is_numeric(format_.is_numeric.begin(), format_.is_numeric.end());
        while (at_ != end_) {
            if (skip_empty_line()) {
                rows.skipped.push_back(int64_t(rows.count + rows.skipped.size()));
                continue;
            }
            if (rows.count == capacity) return false;
            size_t slot = rows.count++;
            auto texts = rows.texts.begin();
            for (size_t column = 0; column < is_numeric.size(); ++column) {
                if (column && *at_++ != format_.delimiter) return false;
                if (!(is_numeric[column] ? read_number(numbers[slot]) : read_text(*texts++))) return false;
                if (is_numeric[column]) slot += capacity;
            }
            if (!ends_line(*at_)) return false;
            skip_line_break();
        }
        return true;
    }

private:
    bool ends_cell(char letter) const { return ends_cell_[uint8_t(letter)]; }

    void skip_line_break() {
        if (*at_++ == '\r' && at_ != end_ && *at_ == '\n') ++at_;
    }

    bool skip_empty_line() {
        const char* at = at_;
        while (*at == format_.delimiter || *at == ' ') ++at;
        if (!ends_line(*at)) return false;
        at_ = at;
        skip_line_break();
        return true;
    }

    bool read_text(Texts& texts) {
        if (!append_cell(texts.letters)) return false;
        texts.offsets.push_back(int64_t(texts.letters.size()));
        return true;
    }

    bool append_cell(std::string& letters) {
        const char* at = at_;
        if (*at == '"' && format_.quoting) {
            do {  // A doubled quote stands for one.
                const char* start = at == at_ ? at + 1 : at;
                for (++at; *at != '"'; ++at) {
                    if (ends_line(*at)) return false;
                }
                letters.append(start, size_t(at++ - start));
            } while (*at == '"');
            while (*at == ' ' && !ends_cell(' ')) ++at;
        } else {
            while (!ends_cell(*at)) ++at;
            letters.append(at_, size_t(at - at_));
        }
        at_ = at;
        return ends_cell(*at);
    }

    bool read_number(double& value) {
        const char* at = at_;
        while (*at == ' ' && !ends_cell(' ')) ++at;
        const char* const start = at;
        const bool is_negative = *at == '-';
        const char* const digits = at += is_negative;
        uint64_t whole = 0;
        while (is_digit(*at)) whole = 10 * whole + uint64_t(*at++ - '0');
        ptrdiff_t count = at - digits, decimals = 0;
        if (*at == format_.decimal_mark && format_.decimal_mark) {
            const char* const fraction = ++at;
            if (count == 1 && whole == 0) count = 0;  // A leading zero takes no room.
            while (end_ - at >= 8 && append_eight_digits(at, whole)) at += 8;
            while (is_digit(*at)) whole = 10 * whole + uint64_t(*at++ - '0');
            count += decimals = at - fraction;
        }
        if (count > 0 && count <= kMostDigits && ends_cell(*at)) {
            // The sign is multiplied in, as a branch on it would be mispredicted half of the time.
            value = divide(whole, kPowersOfTen[size_t(decimals)]) * double(1 - 2 * is_negative);
            at_ = at;
            return true;
        }
        if (count > 0 && format_.decimal_mark == '.') {
            const auto [rest, error] = read_double(start, end_, value);
            if (error == std::errc() && ends_cell(*rest)) {
                at_ = rest;
                return true;
            }
        }
        if (ends_cell(*at_)) {
            value = kBlank;
            return true;
        }
        return read_unusual_number(value);
    }

    // In quotes, padded, blank, or long and with a decimal comma.
    bool read_unusual_number(double& value) {
        cell_.clear();
        if (!append_cell(cell_)) return false;
        cell_.erase(cell_.find_last_not_of(' ') + 1);
        cell_.erase(0, cell_.find_first_not_of(' '));
        for (char& letter : cell_) {
            if (letter == '.' && format_.decimal_mark != '.') return false;
            if (letter == format_.decimal_mark && letter) letter = '.';
            if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
        }
        if (std::ranges::find(format_.blanks, cell_) != format_.blanks.end()) {
            value = kBlank;
            return true;
        }
        const char* const end = cell_.data() + cell_.size();
        const auto [rest, error] = read_double(cell_.data(), end, value);
        return error == std::errc() && rest == end && std::isfinite(value);
    }

    const char* at_;
    const char* const end_;
    const TableFormat& format_;
    std::array<bool, 256> ends_cell_ = {};
    std::string cell_;
};

}  // namespace

size_t count_lines(std::string_view text) {
    // Counters of a byte let the compiler compare a whole vector at once.
    constexpr size_t kRun = 240;
    size_t feeds = 0, returns = 0;
    for (size_t start = 0; start < text.size(); start += kRun) {
        uint8_t run_feeds = 0, run_returns = 0;
        for (const char letter : text.substr(start, kRun)) {
            run_feeds += letter == '\n';
            run_returns += letter == '\r';
        }
        feeds += run_feeds;
        returns += run_returns;
    }
    return std::max(feeds, returns) + 1;
}

std::optional<TableRows> parse_table(std::string_view text, const TableFormat& format,
                                     std::span<double> numbers, size_t capacity) {
    TableRows rows;
    rows.texts.resize(size_t(std::ranges::count(format.is_numeric, false)));
    for (Texts& texts : rows.texts) texts.offsets.reserve(capacity + 1);
    const size_t whole_lines = text.find_last_of("\r\n") + 1;
    const std::string last_line =
        whole_lines < text.size() ? std::string(text.substr(whole_lines)) + '\n' : "";
    for (const std::string_view part : {text.substr(0, whole_lines), std::string_view(last_line)}) {
        if (!Reader(part, format).read_rows(rows, numbers, capacity)) return std::nullopt;
    }
    return rows;
}

}  // namespace stoker
