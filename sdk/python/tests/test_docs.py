"""Runs the code in the guides. A block's first line names its file, and blocks of one name are joined."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
# The progress bar needs a browser, so tests/on_call/watch.rs runs it.
TEXTS = {
    str(path.relative_to(ROOT)): path.read_text()
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if path.name != "progress-bar.md"
}
CASES = [(page, code) for page, text in TEXTS.items() for code in ("python", "js") if f"```{code}\n" in text]
APPS = {"tasks.py": f"{sys.executable} -m evenhand tasks:app", "tasks.js": "npx evenhand-node ./tasks.js"}


def run(command, folder, **variables):
    ran = subprocess.run(
        command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, timeout=120
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def write_files(page, language, folder):
    files = {}
    for block in re.findall(rf"^```{language}\n(.*?)^```", TEXTS[page], re.M | re.S):
        name = re.match(r"(?:#|//) (\S+\.(?:py|c?js))\n", block)
        assert name, f"this block names no file:\n{block}"
        files[name[1]] = files.get(name[1], "") + block
    for name, text in files.items():
        (folder / name).write_text(text)
    return files


@pytest.mark.parametrize(("page", "language"), CASES)
def test_the_code_runs_and_prints_what_its_comments_say(page, language, tmp_path, eventually):
    files, log = write_files(page, language, tmp_path), tmp_path / "log"
    if "tasks.js" in files:
        (tmp_path / "package.json").write_text('{"type": "module"}')
        packed = run(["npm", "pack", "--silent", ROOT / "sdk/node"], tmp_path).strip()
        run(["npm", "install", "--offline", "--no-audit", packed], tmp_path)
    (app,) = [command for name, command in APPS.items() if name in files]
    with open(log, "w") as output:
        dev = subprocess.Popen(
            ["evenhand", "dev", "--listen", "127.0.0.1:0", "--app", app], cwd=tmp_path, stderr=output
        )
    try:
        eventually(lambda: "the worker is ready" in log.read_text() or dev.poll() is not None)
        assert dev.poll() is None, log.read_text()
        url = re.search(r"listening on (\S+),", log.read_text())[1]
        for command in re.findall(r"^evenhand quota .*", TEXTS[page], re.M):
            run(command.split(), tmp_path, EVENHAND_URL=url)
        for name, text in files.items():
            program = [sys.executable] if name.endswith(".py") else ["node"]
            program += (
                ["-m", "pytest"] if name.startswith("test_") else ["--test"] if ".test." in name else []
            )
            printed = run([*program, name], tmp_path, EVENHAND_URL=url)
            assert re.findall(r"(?:#|//) prints (.*)", text) == printed.splitlines() or "test" in name
    finally:
        dev.terminate()
        dev.wait()


@pytest.mark.parametrize("example", ["fastapi", "django"])
def test_the_web_examples_pass_their_own_tests(example):
    run([sys.executable, "-B", "-m", "pytest", "-p", "no:cacheprovider"], ROOT / "examples" / example)
