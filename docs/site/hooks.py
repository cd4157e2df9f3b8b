"""MkDocs hooks: lay the site out as the repository is, and fill in the API reference."""

import ast
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page
from pygments.formatters import HtmlFormatter

ROOT = Path(__file__).parents[2]
OUTSIDE_DOCS = ("README.md", "CONTRIBUTING.md", "CHANGELOG.md", "CITATION.cff", "examples/*.*")
SECTIONS = {
    "core": "Grids, sightlines and errors",
    "io": "Reading and writing",
    "simulation": "Snapshots and gravity",
    "mock": "Mocks",
    "survey": "Mock surveys",
    "tomography": "Maps",
    "structure": "Structures",
    "stats": "Statistics",
    "report": "Figures and reports",
    "workflows": "Whole jobs",
}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Give each page its path in the repository, so that one relative link works in both places."""
    manual = [file for file in files if file.src_dir == config.docs_dir]
    paths = [Path(config.docs_dir, file.src_uri) for file in manual]
    paths += [path for pattern in OUTSIDE_DOCS for path in ROOT.glob(pattern)]
    paths.remove(Path(__file__))
    for file in manual:
        files.remove(file)
    for path in paths:
        if path.parent.name != "__pycache__":
            name = path.relative_to(ROOT).as_posix()
            files.append(File(name, str(ROOT), config.site_dir, config.use_directory_urls))
    colours = HtmlFormatter().get_style_defs(".highlight")
    files.append(File.generated(config, "docs/site/code.css", content=colours))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Add an entry for every public name to the API page."""
    if page.file.src_uri != "docs/api.md":
        return markdown
    entries: dict[str, list[str]] = {package: [] for package in SECTIONS}
    for line in ast.parse((ROOT / "src/lyamap/__init__.pyi").read_text()).body:
        package = line.module.split(".")[0]
        for alias in line.names:
            entries.setdefault(package, []).append(f"::: lyamap.{line.module}.{alias.name}")
    blocks = [markdown]
    for package, names in entries.items():
        blocks += [f"## {SECTIONS.get(package, package.capitalize())}", *names]
    return "\n\n".join(blocks)
