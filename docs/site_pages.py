"""MkDocs hooks that put the README, changelog and examples on the site, so that links work there and in a clone."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent


def on_files(files, config):
    pages = {"index.md": (ROOT / "README.md").read_text().replace("](docs/", "](")}
    pages["CHANGELOG.md"] = (ROOT / "CHANGELOG.md").read_text()
    for example in (ROOT / "examples").glob("*.py"):
        pages[f"examples/{example.stem}.md"] = f"# {example.name}\n\n```python\n{example.read_text()}```\n"
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))
    return files


def on_page_markdown(markdown, **_):
    return re.sub(r"\]\(\.\./examples/(\w+)\.py\)", r"](examples/\1.md)", markdown)
