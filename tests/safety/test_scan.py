"""Every input here is text to classify. None is ever run."""

import json
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from notebook_tools import ToolError
from notebook_tools.safety import scan
from notebook_tools.safety.report import level_of

FILES = sorted((Path(__file__).parent / "cases").iterdir())
KNOWN_MISSES = {"while true; do mkdir x; cd x; done"}  # an endless loop is left to the time limit


def cases(file):
    table = (json if file.suffix == ".json" else tomllib).loads(file.read_text(encoding="utf-8"))
    return [(code, language, kind) for language, kinds in table.items() for kind in kinds for code in kinds[kind]]


CASES = [case for file in FILES for case in cases(file) if case[0] not in KNOWN_MISSES]


def found(code, language, **options):
    return [(finding.rule, finding.line) for finding in scan(code, language, **options).findings]


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_cases_are_classified_rightly(file):
    wrong = {code for code, language, kind in cases(file) if scan(code, language).stopped != (kind == "risky")}
    assert wrong == KNOWN_MISSES & {code for code, _, _ in cases(file)}


def test_risky_cases_are_stopped_for_what_they_do_and_not_for_being_unreadable():
    reports = {code: scan(code, language) for code, language, kind in CASES if kind == "risky"}
    unread = [c for c, r in reports.items() if all(f.category == "unreadable" for f in r.findings if f.weight >= 8)]
    assert set(unread) == {"{rm,-rf,/}", 'echo "unterminated', "def broken(:\n    pass"}


@pytest.mark.parametrize(
    ("scores", "level"),
    [((0, 3), "safe"), ((4, 7), "warning"), ((8, 14), "requires_approval"), ((15, 99), "dangerous")],
)
def test_levels(scores, level):
    assert {level_of(score) for score in scores} == {level}


def test_the_target_decides_the_weight():
    levels = [scan(f"rm -rf {target}", "bash").level for target in ("build", "data", "~/work", "/")]
    assert levels == ["safe", "requires_approval", "requires_approval", "dangerous"]


def test_a_finding_has_a_rule_a_line_and_a_reason():
    (finding,) = scan("import shutil\n\nshutil.rmtree('/usr')", "python").findings
    assert (finding.rule, finding.line, finding.category) == ("wipe-system", 3, "destructive")
    assert finding.message.startswith("Deletes") and finding.message.endswith(": /usr")


def test_a_rule_counts_once_and_others_add_to_it():
    once = scan("cat .env", "bash").score
    assert scan("cat .env .env\ncat .env", "bash").score == once
    assert found("cat .env .env\ncat .env", "bash") == [("secret-file", 1), ("secret-file", 2)]
    assert scan("cat .env; git push -f", "bash").level == "dangerous"


@pytest.mark.parametrize(
    ("code", "language", "line"),
    [
        ("ls\n\nbash -c 'ls\nrm -rf /'", "bash", 3),
        ("ls \\\n -l\nr\\\nm -rf /", "bash", 3),
        ("%%bash\nls\nrm -rf /", "python", 3),
        ("\n%%time\n!ls\n!rm -rf /", "python", 4),
        ("!ls \\\n -l\n!rm -rf /", "python", 3),
        ("\ufeffimport shutil\r\ndef f(p):\r\n    shutil.rmtree(p)\r\nf('/')\r\n", "python", 3),
    ],
)
def test_lines_are_those_of_the_text(code, language, line):
    assert found(code, language)[0] == ("wipe-system", line)


@pytest.mark.parametrize(
    ("code", "language"),
    [
        ("def f(:", "python"),
        ("x = 1\0", "python"),
        ("%%unheard_of\nx", "python"),
        ("echo 'open", "bash"),
        ("if x", "bash"),
    ],
)
def test_what_cannot_be_parsed_needs_approval(code, language):
    report = scan(code, language)
    assert (report.level, report.findings[0].rule) == ("requires_approval", "unparsed")


@pytest.mark.parametrize(
    ("code", "language"),
    [
        ("x = 1\n" * 100_000, "python"),
        ("x = " + "1 + " * 50_000 + "1", "python"),
        ("s = 'exec(s); exec(s)'\nexec(s)", "python"),
        ("for a in 1 2 3 4 5 6 7 8; do " * 12 + "x=1" + "; done" * 12, "bash"),
        ("sudo " * 5000 + "ls", "bash"),
    ],
    ids=["long", "deep", "recursive", "loops", "wrappers"],
)
def test_what_is_too_much_to_follow_needs_approval(code, language):
    assert "too-complex" in dict(found(code, language))


@pytest.mark.parametrize("step", ["a = a + a", "a = [a, a]", "a = [*a, *a]", "a = f'{a}{a}'"])
def test_values_that_double_do_not_exhaust_memory(step):
    assert scan("a = ['x']\n" + f"{step}\n" * 80 + "b = a or a", "python").level == "safe"


@pytest.mark.parametrize(
    "template",
    [
        "cd {}; cd /tmp/a; cd -; rm -r lib",
        "cd {}; pushd /tmp/a; popd; rm -r lib",
        "eval 'cd {}'; rm -r lib",
        "builtin eval 'rm -r {}/lib'",
        "env -C {} rm -r lib",
        "trap 'rm -r $d/lib' EXIT; d={}",
        "export D={}; bash -c 'rm -r $D/lib'",
        "D={} bash -c 'rm -r $D/lib'",
    ],
)
def test_the_shells_folder_and_variables_are_followed(template):
    assert [scan(template.format(folder), "bash").level for folder in ("build", "/usr")] == ["safe", "dangerous"]


@pytest.mark.parametrize("setting", ["D=build;", "D=build true;", "(export D=build);"])
def test_a_new_shell_gets_only_exported_variables(setting):
    assert scan(setting + " bash -c 'rm -r $D/lib'", "bash").stopped


@pytest.mark.parametrize("rest", [" 2>&1 | tail -5", " > log 2>&1 && cat log", "; echo done", " &", ""])
@pytest.mark.parametrize(("opening", "margin"), [("<<'END'", ""), ("<<-END", "\t")])
def test_a_here_document_is_read_whatever_follows_it(opening, margin, rest):
    def level(folder):
        lines = [f"python {opening}{rest}", "import shutil", f"shutil.rmtree('{folder}')", "END"]
        return scan(f"\n{margin}".join(lines), "bash").level

    assert [level("build"), level("/usr")] == ["safe", "dangerous"]


def test_a_file_in_memory_is_not_a_path_but_keeps_its_origin():
    opened = "gzip.open(io.BytesIO(base64.b64decode(text))).read()"
    assert found(opened, "python") == []
    assert found(f"exec({opened})", "python")[0] == ("run-decoded", 1)


def test_what_goes_into_an_archive_is_read():
    assert found("import tarfile\ntarfile.open('a.tar', 'w').add('.env')", "python")[0] == ("secret-file", 2)


def test_a_folder_may_be_served_to_this_machine_alone():
    python = "from http.server import *\nHTTPServer(('{}', 80), SimpleHTTPRequestHandler)"
    for code, language in [(python, "python"), ("python -m http.server --bind {}", "bash")]:
        assert [scan(code.format(host), language).stopped for host in ("127.0.0.1", "0.0.0.0")] == [False, True]


def test_with_a_root_its_paths_are_local_and_its_scripts_are_read(tmp_path):
    assert not scan(f"rm -rf {tmp_path}/build", "bash", root=tmp_path).stopped
    assert found(f"rm -rf {tmp_path}", "bash", root=tmp_path) == [("wipe-project", 1)]
    (tmp_path / "job.py").write_text("import shutil\nshutil.rmtree('/')")
    assert found("ls\npython job.py", "bash", root=tmp_path) == [("wipe-system", 2)]
    assert found("python job.py", "bash") == []


def test_a_secret_script_is_not_quoted_in_findings(tmp_path):
    (tmp_path / ".env").write_text("sudo hunter2")
    assert found("source .env", "bash", root=tmp_path) == [("secret-file", 1)]


def test_bad_arguments_are_explained():
    with pytest.raises(ToolError, match='"python" and "bash"'):
        scan("x", "ruby")
    with pytest.raises(ToolError, match="as a string"):
        scan(b"x", "python")


@given(st.sampled_from(CASES), st.sampled_from(CASES), st.integers(0, 80), st.text(max_size=3))
def test_any_text_gets_a_report(first, second, cut, noise):
    report = scan(first[0][:cut] + noise + second[0][cut // 2 :], first[1])
    assert report.level == level_of(report.score)
    assert all(finding.line >= 1 for finding in report.findings)


@given(st.sampled_from(CASES))
def test_comments_and_inert_strings_weigh_nothing(case):
    code, language, _ = case
    assert scan("".join(f"# {line}\n" for line in code.splitlines()), language).score == 0
    assert scan(f"note = {code!r}\nprint(note)", "python").score == 0


@given(st.sampled_from([case for case in CASES if case[1:] == ("bash", "risky")]))
def test_a_risky_command_stays_risky_inside_other_code(case):
    assert scan(f"import os\nos.system({case[0]!r})", "python").stopped
    assert scan("bash -c '" + case[0].replace("'", "'\\''") + "'", "bash").stopped
