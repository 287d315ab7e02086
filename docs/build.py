"""Builds the manual into site/, with the README, the changelog and the examples as pages of it.

The pages link to each other as files, so they can be read in a clone. This gathers them in one folder for Zensical.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
GATHERED = ROOT / "build" / "manual"
TOP_PAGES = {"README.md": "index.md", "CHANGELOG.md": "CHANGELOG.md", "CONTRIBUTING.md": "CONTRIBUTING.md"}


def with_flat_links(page):
    text = re.sub(r"\]\((\.\./|docs/)", "](", page.read_text())
    return re.sub(r"\]\(examples/(\w+)\.py\)", r"](examples/\1.md)", text)


def gather():
    shutil.rmtree(GATHERED, ignore_errors=True)
    shutil.copytree(ROOT / "docs", GATHERED, ignore=shutil.ignore_patterns("*.py", "__pycache__"))
    for page in (ROOT / "docs").glob("*.md"):
        (GATHERED / page.name).write_text(with_flat_links(page))
    for name, new_name in TOP_PAGES.items():
        (GATHERED / new_name).write_text(with_flat_links(ROOT / name))
    (GATHERED / "examples").mkdir()
    for example in (ROOT / "examples").glob("*.py"):
        page = f"# {example.name}\n\n```python\n{example.read_text()}```\n"
        (GATHERED / "examples" / f"{example.stem}.md").write_text(page)


if __name__ == "__main__":
    gather()
    sys.exit(subprocess.run([sys.executable, "-m", "zensical", "build", "--clean", "--strict"], cwd=ROOT).returncode)
