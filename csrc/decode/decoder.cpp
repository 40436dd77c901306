#include "decoder.h"

#include "../colour.h"

namespace stoker {

std::optional<Format> format_of(Bytes start_of_file) {
    const std::string_view start = as_text(start_of_file);
    if (start.starts_with("\xff\xd8\xff")) return Format::Jpeg;
    if (start.starts_with("\x89PNG\r\n\x1a\n")) return Format::Png;
    if (start.size() >= 12 && start.starts_with("RIFF") && start.substr(8, 4) == "WEBP") return Format::Webp;
    return {};
}

std::unique_ptr<Decoder> Decoder::open(Bytes file, const Request& request) {
    const std::optional<Format> format = format_of(file);
    if (!format || file.size() > kMaxFileBytes) return nullptr;
    auto decoder = format == Format::Jpeg  ? new_jpeg_decoder()
                   : format == Format::Png ? new_png_decoder()
                                           : new_webp_decoder();
    if (!decoder->parse(file, request)) return nullptr;
    decoder->format_ = *format;
    decoder->channels_ = request.channels ? request.channels : decoder->stored_.channels;
    return decoder;
}

std::optional<Image> Decoder::decode(Box box, Scratch& scratch) const {
    const std::optional<Image> image = decode_stored(turn_.stored(box, shape()), scratch);
    return image && image->channels != channels_ ? colour::grey(*image, channels_, scratch) : image;
}

}  // namespace stoker
