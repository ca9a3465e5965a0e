"""The manual names only pages, headings and options that exist, and its first page works as written."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from onnx2c_edge.cli import main

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", "examples/README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
OTHER_TOOLS = {
    "apt-get": "--no-install-recommends",
    "chromium": "--headless --hide-scrollbars --screenshot --window-size",
    "cmake": "--build --target --toolchain",
    "cppcheck": "--addon --enable --platform --std",
    "gcc": "--coverage --gc-sections --specs",
    "mypy": "--strict",
}
FLAG = r"(?<![\w-])--[a-z][a-z0-9-]*"


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("name", [*PAGES, "CHANGELOG.md", "tests/README.md"])
def test_links_resolve(name):
    page = ROOT / name
    links = re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', re.sub(r"`[^`\n]*`", "", prose(page)))
    assert [link for link in links if not resolves(page, link)] == []


def test_the_source_names_only_pages_that_exist():
    folders = ("benchmarks", "cmake", "examples", "fuzz", "onnx2c_edge", "profiles", "runtime_c", "tests")
    kinds = (".c", ".cmake", ".h", ".j2", ".py", ".toml")
    files = [file for folder in folders for file in (ROOT / folder).rglob("*") if file.suffix in kinds]
    broken = []
    for file in files:
        links = re.findall(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?", file.read_text("utf-8"))
        broken += [(file.name, link) for link in links if not resolves(ROOT / "README.md", link)]
    assert broken == []


def test_the_manual_stays_short():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    assert sum(len(page.read_text("utf-8").split()) for page in pages) <= 27_000


def test_getting_started_works_as_written(tmp_path, monkeypatch):
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/getting-started.md").read_text("utf-8"), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    for language, text in blocks:
        if language == "sh":
            result = CliRunner().invoke(main, shlex.split(text)[1:], catch_exceptions=False)
            assert result.exit_code == 0, result.output
        else:
            Path("firmware.c").write_text(text)
            subprocess.run(["gcc", "-std=c99", "-Wall", "-Werror", "-I", "out", "-c", "firmware.c"], check=True)
    assert "Verified" in result.output and Path("firmware.o").exists()


def test_the_readme_lists_every_page():
    readme = prose(ROOT / "README.md")
    assert [name for name in PAGES[1:] if f"]({name}) |" not in readme] == []


def test_options_exist_and_each_has_its_row():
    commands = [main, *main.commands.values()]
    ours = {"--help", *(flag for each in commands for option in each.params for flag in option.opts)}
    scripts = "".join(
        file.read_text("utf-8") for part in ("benchmarks", "fuzz") for file in ROOT.glob(f"{part}/**/*.py")
    )
    known = ours | set(re.findall(rf'(?:option|add_argument)\(\s*"({FLAG})"', scripts))
    known |= set(" ".join(OTHER_TOOLS.values()).split())
    named = {name: set(re.findall(FLAG, (ROOT / name).read_text("utf-8"))) for name in PAGES}
    assert {name: flags - known for name, flags in named.items() if flags - known} == {}
    assert {flag for flag in ours if flag.startswith("--")} - named["docs/cli.md"] <= {"--help", "--output"}
