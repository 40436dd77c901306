"""Pascal VOC's XML, as the challenge and the labelling tools write it."""

import codecs
import math
import re
from typing import Any, NamedTuple, NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

#: The largest annotation file, in bytes, and its deepest nesting.
MAX_BYTES = 2**26
MAX_DEPTH = 64

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_DECLARED = re.compile(rb"""\s*<\?xml[^>]*?encoding\s*=\s*["']([\w.:-]+)""")
#: What Windows really writes under these names. A declaration that reads as ASCII is not in UTF-16.
_ENCODINGS = {
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
    "utf-16": "utf-8",
}


class VocObject(NamedTuple):
    name: str
    box: tuple[float, ...]
    difficult: bool


def parse_xml(path: str) -> Element:
    """Parse a file, refusing entity definitions: a few lines of them can expand to gigabytes."""
    builder = TreeBuilder()
    depth = 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        depth += 1
        if depth > MAX_DEPTH:
            raise ValueError(f"its elements nest deeper than the limit of {MAX_DEPTH}")
        builder.start(tag, attributes)

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag)

    def refuse_entity(*_: object) -> NoReturn:
        raise ValueError("it defines XML entities, which annotations may not")

    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler, parser.EntityDeclHandler = builder.data, refuse_entity
    with open(path, "rb") as file:
        try:
            if file.seek(0, 2) > MAX_BYTES:
                raise ValueError(f"it is larger than the limit of {MAX_BYTES} bytes")
            file.seek(0)
            parser.Parse(_as_text(file.read()).lstrip(), True)
        except (expat.ExpatError, LookupError, ValueError) as error:
            raise ValueError(
                f"Cannot read {path}: {error}. Repair the file, as XML in UTF-8 or the encoding it declares."
            ) from error
    return builder.close()


def _as_text(data: bytes) -> str:
    """expat knows few encodings, and none of East Asia's."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16")
    if b"\0" in data[:2]:
        return data.decode("utf-16-le" if data[0] else "utf-16-be")
    name = codecs.lookup(declared[1].decode()).name if (declared := _DECLARED.match(data)) else "utf-8-sig"
    return data.decode(_ENCODINGS.get(name, name))


def as_nested_dict(element: Element) -> dict[str, Any]:
    """Tags become keys and repeated tags lists. An annotation's objects are a list however few they are."""
    if not len(element):
        return {element.tag: element.text.strip()} if element.text else {}
    groups: dict[str, list[Any]] = {}
    for child in element:
        for tag, value in as_nested_dict(child).items():
            groups.setdefault(tag, []).append(value)
    fields = {tag: values if len(values) > 1 else values[0] for tag, values in groups.items()}
    if element.tag == "annotation":
        fields["object"] = groups.get("object", [])
    return {element.tag: fields}


def objects_in(annotation: Element, path: str) -> list[VocObject]:
    if annotation.tag != "annotation":
        raise ValueError(
            f"{path} starts with <{annotation.tag}>, not <annotation>. Export the labels as Pascal VOC."
        )
    # Some tools put the objects into a list, or spell the tag with a capital.
    elements = (element for element in annotation.iter() if element.tag.lower() == "object")
    return [_parse_object(element, f"{path}, object {number}") for number, element in enumerate(elements, 1)]


def stated_size(annotation: Element) -> tuple[int, int] | None:
    """The image's height and width as the labelling tool saw them, where it wrote them down."""
    height, width = (_number(annotation.findtext(f"size/{side}")) for side in ("height", "width"))
    return (round(height), round(width)) if height and width else None


def _parse_object(element: Element, where: str) -> VocObject:
    name = element.findtext("name", "").strip()
    if not name:
        raise ValueError(f"{where} has no <name>. Give it a class, or remove it.")
    if len(element.findall("bndbox")) > 1:
        raise ValueError(f"{where} ({name}) has several <bndbox>. Give each an <object> of its own.")
    box = []
    for corner in _CORNERS:
        text = element.findtext(f"bndbox/{corner}")
        if (value := _number(text)) is None:
            found = "missing" if text is None else f"{text[:40]!r}, which is not a number"
            raise ValueError(f"{where} ({name}): <{corner}> of <bndbox> is {found}. Repair the box.")
        box.append(value)
    # Some tools keep the corners in the order that the mouse visited them.
    (left, right), (top, bottom) = sorted(box[::2]), sorted(box[1::2])
    flag = element.findtext("difficult", "").strip().lower()
    difficult = flag in ("true", "yes") or bool(_number(flag))
    return VocObject(name, (left, top, right, bottom), difficult)


def _number(text: str | None) -> float | None:
    try:
        value = float(text or "")
    except ValueError:
        return None
    return value if math.isfinite(value) else None
