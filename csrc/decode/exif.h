#pragma once

#include "decoder.h"

namespace stoker {

// The turn that Pillow's `exif_transpose` finds in a file's EXIF or, failing that, its XMP. Either may be
// empty. Nothing if the EXIF is malformed.
std::optional<Turn> turn_of(Bytes exif, Bytes xmp);

}  // namespace stoker
