// std::from_chars for doubles, which Apple's C++ library lacks before macOS 26.
#pragma once

#include <charconv>
#include <version>

#ifndef __cpp_lib_to_chars
#include <algorithm>
#include <cerrno>
#include <clocale>
#include <cmath>
#include <cstdlib>
#include <string>
#include <string_view>
#ifdef __APPLE__
#include <xlocale.h>
#endif
#endif

namespace stoker {

inline std::from_chars_result read_double(const char* first, const char* last, double& value) {
#ifdef __cpp_lib_to_chars
    return std::from_chars(first, last, value);
#else
    // strtod would also take leading blanks, a plus and hexadecimal numbers, and needs a final zero byte.
    constexpr std::string_view kAllowed = "0123456789.-+eEinfatyINFATY";
    const auto is_foreign = [&](char c) { return kAllowed.find(c) == kAllowed.npos; };
    const std::string text(first, std::find_if(first, last, is_foreign));
    static const locale_t plain = newlocale(LC_ALL_MASK, "C", nullptr);
    char* rest;
    errno = 0;
    const double number = strtod_l(text.c_str(), &rest, plain);
    if (rest == text.c_str() || text[0] == '+') return {first, std::errc::invalid_argument};
    const char* const end = first + (rest - text.c_str());
    if (errno == ERANGE && (number == 0 || std::isinf(number))) return {end, std::errc::result_out_of_range};
    value = number;
    return {end, std::errc()};
#endif
}

}  // namespace stoker
