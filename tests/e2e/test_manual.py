# SPDX-License-Identifier: Apache-2.0
"""The manual's links lead somewhere, and the README leads to every page."""

import re

from harness import ROOT

README = ROOT / "README.md"
PAGES = sorted((ROOT / "docs").glob("*.md"))


def links(page):
    """The file and the anchor of each link within the project."""
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_has_a_target():
    broken = [
        f"{page.name}: {target.name}#{anchor}"
        for page in (README, *PAGES)
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    assert set(PAGES) <= {target for target, _ in links(README)}
