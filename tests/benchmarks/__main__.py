"""Run the benchmarks and print a Markdown table: `python -m tests.benchmarks [TOPIC ...]`."""

import os
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

HERE = Path(__file__).resolve().parent
TOPICS = sorted(file.stem.removeprefix("bench_") for file in HERE.glob("bench_*.py"))


def run_here(topic):
    table = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)  # what the contenders print stays out of the table
    for row in import_module(f"tests.benchmarks.bench_{topic}").rows():
        print("|", " | ".join(row.cells()), "|", file=table, flush=True)


def main(topics):
    if unknown := set(topics) - set(TOPICS):
        sys.exit(f"There is no benchmark {min(unknown)!r}. The topics are: {', '.join(TOPICS)}.")
    print("| Job | Ours | Peers, best first | Ratio | Target |\n|---|---|---|---|---|", flush=True)
    failed = []
    for topic in topics or TOPICS:  # each in a new process and an empty project, so that none warms another
        with tempfile.TemporaryDirectory() as folder:
            settings = {
                "PYTHONDONTWRITEBYTECODE": "",  # time starts as users have them, with bytecode cached
                "PYTHONPATH": str(HERE.parents[1]),
                "NOTEBOOK_TOOLS_HOME": f"{folder}/.home",
                "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
            }
            command = [sys.executable, "-m", "tests.benchmarks", "--here", topic]
            if subprocess.run(command, cwd=folder, env=os.environ | settings).returncode:
                failed.append(topic)
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}.")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--here"]:
        run_here(sys.argv[2])
    else:
        main(sys.argv[1:])
