import pytest

from notebook_tools import ToolError
from notebook_tools.safety import scan

RULE = '[[rules]]\nid = "ours"\nweight = 15\nmessage = "Not here"\n'


@pytest.mark.parametrize(
    ("matcher", "stopped", "passed", "language"),
    [
        ('commands = ["deploy"]\narguments = "prod"', "env A=1 ./deploy prod", "deploy test; echo deploy prod", "bash"),
        ('calls = ["billing.refund*"]', "from billing import refund_all as r\nr()", "billing.total()", "python"),
        ('imports = ["legacy", "legacy.*"]', "from legacy.db import x", "import legacy2", "python"),
        ('path = "^raw/"\naccess = ["write"]', "cd raw; echo > a", "cat raw/a", "bash"),
        ("sql = 'salaries'\nunless = 'count'", "c.execute('select * from salaries')", "print('salaries')", "python"),
    ],
)
def test_a_project_adds_its_own_rules(tmp_path, matcher, stopped, passed, language):
    assert not scan(stopped, language).stopped
    (tmp_path / "safety.toml").write_bytes(("\ufeff" + RULE + matcher).replace("\n", "\r\n").encode())
    report = scan(stopped, language)
    assert (report.level, report.findings[0].rule) == ("dangerous", "ours")
    assert not scan(passed, language).stopped


def test_a_light_rule_cannot_hide_a_built_in_one(tmp_path):
    (tmp_path / "safety.toml").write_text(RULE.replace("15", "0") + 'path = "."')
    assert scan("rm -rf /", "bash").level == "dangerous"


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (RULE + 'command = ["x"]', "unknown key 'command'"),
        (RULE, "say what it matches"),
        (RULE + 'path = "("', "path is not a regular expression"),
        (RULE + 'path = "x"\naccess = ["eat"]', "access takes"),
        (RULE + "calls = 3", "calls must be a list"),
        (RULE.replace("15", '"high"') + 'path = "x"', "weight must be"),
        (RULE.replace("ours", "wipe-system") + 'path = "x"', "id is taken"),
        ("[[rule]]\nid = 'x'", r"only \[\[rules\]\]"),
        ("[[rules", "Cannot read"),
    ],
)
def test_a_faulty_rule_is_an_error_and_not_a_rule_that_never_matches(tmp_path, text, problem):
    (tmp_path / "safety.toml").write_text(text)
    with pytest.raises(ToolError, match=problem):
        scan("ls", "bash")
