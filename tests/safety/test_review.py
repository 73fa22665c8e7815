import pytest

from notebook_tools import NativePy
from notebook_tools.safety import review


@pytest.mark.parametrize(
    ("body", "family"),
    [
        ("return sales.loc[sales.region == x, 'amount'].sum()", "read"),
        ("return open(x).read()  # never os.remove it", "read"),
        ("return df.to_csv() + df.to_json(orient='records') + x.replace('a', 'b')", "read"),
        ("return db.execute('SELECT * FROM t WHERE a = ?', (x,)).fetchall()", "read"),
        ("sys.stdout.write(x); items.remove(x)", "read"),
        ("buffer = io.BytesIO(); fig.savefig(buffer); image.save(buffer); df.to_csv(buffer)", "read"),
        ("return Image.open(x).size, zipfile.ZipFile(x).open('a.txt').read()", "read"),
        ("return imaplib.IMAP4_SSL(x).list()", "read_personal"),
        ("open(x, 'a').write('1')", "write_or_delete"),
        ("Path(x).write_text('1')", "write_or_delete"),
        ("(folder / x).open('w')", "write_or_delete"),
        ("target.open('w')", "write_or_delete"),
        ("df.to_parquet(x)", "write_or_delete"),
        ("image.save(x)", "write_or_delete"),
        ("os.remove(x)", "write_or_delete"),
        ("db.execute('INSERT INTO t VALUES (?)', (x,))", "write_or_delete"),
        ("db.execute('UPDATE t SET a = 1 WHERE b = ?', (x,))", "write_or_delete"),
        ("requests.post(URL, json={'text': x})", "send_external"),
        ("return httpx.get(x).text", "send_external"),
        ("smtplib.SMTP(HOST).send_message(x)", "send_external"),
        ("subprocess.run(['ls', x])", "execute_code"),
        ("open('log', 'w'); return eval(x)", "execute_code"),
    ],
)
def test_a_family_is_suggested(body, family):
    result = review(f"def tool(x):\n    {body}", "read")
    assert result.suggested == family
    assert bool(result.warnings) == (family not in ("read", "read_personal"))


def test_a_read_tool_that_does_more_is_warned_of_each_thing():
    source = "%%tool --action read\nimport os, requests\ndef tool(x):\n    os.remove('a.csv')\n    requests.post(x)"
    assert review(source, "read").warnings == [
        "Declared read, but it uses the network on line 5. Makes a network request: requests.post",
        "Declared read, but it writes or deletes on line 4. Deletes files: a.csv",
    ]
    assert review(source, "send_external").warnings == review(source).warnings == []


def test_source_that_cannot_be_read_gets_no_suggestion():
    assert review("def tool(:", "read").suggested is None


def test_an_authors_own_tool_is_never_blocked():
    source = "def calculate(expression: str):\n    'Work out a sum.'\n    return eval(expression)"
    assert review(source, "read").warnings
    tool = NativePy.createFromPySrc(source, "calculate", spec=NativePy.Spec(action="read"))
    assert tool.invoke({"expression": "1 + 1"}).value == 2
