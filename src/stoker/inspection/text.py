"""Users' text on its way to a terminal or a picture."""

import unicodedata


def printable(text: str) -> str:
    """Spell out what a terminal would obey or could not encode, such as escapes and undecodable bytes."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def drawable(text: str) -> str:
    """Without accents, since Pillow's own font would draw a box for the whole letter."""
    letters = unicodedata.normalize("NFD", printable(text))
    return unicodedata.normalize("NFC", "".join(c for c in letters if not unicodedata.combining(c)))


def shortened(text: str, length: int) -> str:
    return printable(text if len(text) <= length else f"{text[: length - 3]}...")


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
