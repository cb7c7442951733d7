"""The manual's snippets, run in the order of its pages, with the toy model in place of a real one."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
REAL_MODEL = re.compile(r"HuggingFaceTB/SmolLM2-[\w.]+-Instruct")


def snippets(language):
    return [code for page in PAGES for code in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


def test_every_python_snippet_and_hab_command_runs(hab, toy_model, problems_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copyfile(problems_file, "problems.jsonl")
    Path("test.jsonl").write_text('{"question": "Ana has 5 coins. How many coins does Ana have now?", "answer": "5"}')
    Path("gsm8k_train.jsonl").symlink_to("problems.jsonl")
    Path("gsm8k_test.jsonl").symlink_to("test.jsonl")
    Path("examples").symlink_to(ROOT / "examples")
    programs = snippets("python")
    Path("grader.py").write_text(next(code for code in programs if code.startswith("def grade")))
    lines = "".join(snippets("bash")).replace("\\\n", "").splitlines()
    commands = [line for line in lines if line.startswith("hab ")]
    assert len(commands) > 5 < len(programs)
    for line in commands:
        words = shlex.split(REAL_MODEL.sub(toy_model, line), comments=True)[1:]
        status, _, error = hab(*words, *(["--model", toy_model] if "--config" in words else []))
        assert status == 0, (line, error)
    # The last of them trains into the folder that the others load.
    for code in sorted(programs, key=lambda code: "BudgetTrainer(" in code):
        Path("snippet.py").write_text(REAL_MODEL.sub(toy_model, code))
        runpy.run_path("snippet.py")


def test_every_link_leads_to_a_file_and_a_heading():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
            assert anchor in ["", *(re.sub(r"[^\w -]", "", text).replace(" ", "-").lower() for text in headings)], page
