"""Every link in the manual leads somewhere, and so does every page that the code names."""

import re
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = ("*.md", "docs/*.md", "*/README.md", "tests/data/README.md")
CODE = ("runner/**/*.py", "runner/**/*.toml", "manifests/*", "examples/*.py", "benchmarks/**/*.py")


def files(patterns):
    found = (path for pattern in patterns for path in ROOT.glob(pattern))
    return [path for path in found if "/." not in f"/{path.relative_to(ROOT).as_posix()}"]


def read(page):
    """The page's links, and the anchors that GitHub gives its headings."""
    tokens = MarkdownIt().enable("table").parse(page.read_text("utf-8"))
    inner = [child for token in tokens for child in token.children or ()]
    links = [link for child in inner if (link := child.attrs.get("href") or child.attrs.get("src"))]
    headings = [tokens[at + 1] for at, token in enumerate(tokens) if token.type == "heading_open"]
    titles = ("".join(child.content for child in heading.children) for heading in headings)
    return links, {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_links_and_mentions_of_pages_resolve():
    pages = {page: read(page) for page in files(PAGES)}
    links = [(page, page.parent, link) for page, (own, _) in pages.items() for link in own]
    for file in files(CODE):
        named = re.findall(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?", file.read_text("utf-8"))
        links += [(file, ROOT, link) for link in named]

    broken = []
    for source, folder, link in links:
        path, _, anchor = link.partition("#")
        if not path.startswith(("http://", "https://")):
            target = (folder / path).resolve() if path else source
            if not target.exists() or (anchor and anchor not in pages[target][1]):
                broken.append(f"{source.relative_to(ROOT)}: {link}")
    assert len(links) > 50
    assert broken == []
