"""The parts of a URL, which may be one of fsspec's chains, and what of it is secret."""

import re
from urllib.parse import unquote

# Not the colons of an IPv6 address.
_CHAIN = re.compile(r"::(?![0-9a-fA-F:.]*\])")
# The second form is a password with a slash in it, which makes no valid URL but must not show either.
_PASSWORD = re.compile(r"(://[^/:\[]*):([^/]*|(?!\d*/)[^@]*)@")
_HIDDEN = "***"


def is_local(url: str) -> bool:
    return "://" not in url


def is_http(url: str) -> bool:
    return url[:8].lower().startswith(("http://", "https://"))


def _links(url: str) -> list[str]:
    return [url] if is_http(url) else _CHAIN.split(url)


def without_password(url: str) -> str:
    return "::".join(_PASSWORD.sub(r"\1@", link, count=1) for link in _links(url))


def shown(url: str) -> str:
    """A URL as it may go into a log, without its password and without the query, which may be a signature."""
    if is_local(url):
        return url
    links = [_PASSWORD.sub(rf"\1:{_HIDDEN}@", link, count=1) for link in _links(url)]
    return "::".join(link.partition("?")[0] if is_http(link) else link for link in links)


def check_password(url: str) -> None:
    """A parser would take part of such a password for the port, and show it in its error."""
    for link in _links(url):
        if (match := _PASSWORD.search(link)) and re.match(r"\d*[^\d/?#][^/?#]*[/?#]", match[2]):
            raise ValueError(
                f"The password in {shown(url)} holds / or ? or #. Write those as %2F, %3F and %23."
            )


def scrubbed(text: str, url: str) -> str:
    """Another library's message, without the secrets of `url`."""
    for link in _links(url):
        if (match := _PASSWORD.search(link)) and match[2]:
            text = text.replace(match[2], _HIDDEN).replace(unquote(match[2]), _HIDDEN)
        if is_http(link) and (query := link.partition("?")[2]):
            text = text.replace(query, _HIDDEN)
    return text


def around_path(url: str) -> tuple[str, str]:
    """The URL up to the end of the path that names the file, and the query or the links that follow it."""
    links = _links(url)
    last = next((n for n, link in enumerate(links) if not (is_local(link) or link.endswith("cache://"))), 0)
    front = "::".join(links[: last + 1])
    if is_http(links[last]):
        front = front.partition("?")[0]
    return front, url[len(front) :]


def name_of(url: str) -> str:
    """What to look at for a file's suffix."""
    return url if is_local(url) else around_path(url)[0]


def is_pattern(url: str) -> bool:
    return not is_http(url) and "*" in name_of(without_password(url))


def joined(folder: str, path: str) -> str:
    front, rest = around_path(folder)
    return f"{front}{'' if front.endswith('/') else '/'}{path}{rest}"


def beside(url: str, path: str) -> str:
    front, rest = around_path(url)
    return f"{front[: front.rindex('/') + 1]}{path}{rest}"
