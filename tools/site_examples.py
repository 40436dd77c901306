"""A MkDocs hook that puts the programs of examples/ on one page of the site, which cannot link to them."""

import re
from pathlib import Path

from mkdocs.structure.files import File

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


def on_files(files, config):
    page = "# Example programs\n\nEach is a whole program, from the folder `examples` of the source.\n"
    for path in sorted(EXAMPLES.glob("*.py")):
        page += f"\n## {path.stem}\n\n```python\n{path.read_text(encoding='utf-8')}```\n"
    files.append(File.generated(config, "examples.md", content=page))
    return files


def on_page_markdown(markdown, **_):
    markdown = re.sub(r"\]\(\.\./examples/(\w+)\.py\)", r"](examples.md#\1)", markdown)
    return markdown.replace("](../examples)", "](examples.md)")
