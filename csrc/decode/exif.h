#pragma once

#include "decoder.h"

namespace stoker {

// The turn that Pillow's `exif_transpose` finds in a file's EXIF. Nothing if the EXIF is malformed, or if
// only the XMP asks for a turn, on which versions of Pillow differ. Either may be empty.
std::optional<Turn> turn_of(Bytes exif, Bytes xmp);

}  // namespace stoker
