"""`%%tool --runtime` in a real kernel."""

import threading

import pytest

from tests.kernels import kernel_in, shown
from tests.workers.support import eventually, has_ended, pid_in


@pytest.fixture(scope="module")
def folder(tmp_path_factory, manifest):
    folder = tmp_path_factory.mktemp("notebook")
    (folder / "tools.toml").write_text(manifest)
    return folder


@pytest.fixture(scope="module")
def kernel(folder):
    with kernel_in(folder) as kernel:
        kernel.run("%load_ext notebook_tools\nfrom notebook_tools import *")
        yield kernel


PRICE = '''%%tool --runtime py-llm_312 --inject discounts --factory library=load --action read
import sys
import onlythere
from dataclasses import dataclass

@dataclass
class Price:
    amount: float
    python: str

def load() -> onlythere.__class__:
    return onlythere

def price(net: float, discounts: set, library: onlythere.__class__) -> Price:
    """A price with tax."""
    print("pricing with", library.VERSION)
    return Price(with_tax(net) - sum(discounts), sys.version[:4])
'''


def test_a_cell_uses_earlier_helpers_and_packages_that_the_kernel_lacks(kernel):
    kernel.run("RATE = 0.5\nFEES = []\ndiscounts = {1}\ndef with_tax(net):\n    return net * (1 + RATE) - sum(FEES)")
    card = kernel.run(PRICE)
    assert "A price with tax." in card and "py-llm_312" in card
    assert kernel.run("print(price.call(net=10) == Price(14, '3.12'))") == "pricing with 1.0\nTrue\n"
    assert "'amount': 12.0" in kernel.run("discounts.add(2)\n(await price.ainvoke({'net': 10})).value")
    assert "(12.0, 17)" in kernel.run("before = price(10)\nRATE = 1\nbefore.amount, price(10).amount")
    assert "'amount': 13" in kernel.run("price(10)\nFEES.append(4)\nprice.invoke({'net': 10}).value")
    kernel.run("price.publish()")
    assert '"amount":13' in kernel.run("!notebook-tools call price '{{\"net\": 10}}'")


def test_a_rerun_updates_the_same_tool_and_a_failed_one_changes_nothing(kernel):
    cell = "%%tool --runtime newer\nimport os, onlythere\ndef which(a: int, b: int = 0): return {}, b, os.getpid()"
    kernel.run(cell.format("'first'"))
    pid = int(kernel.run("held = which.updateNonLlmKwargs([InjectedArg('b', 7)])\nheld(1)[2]"))
    kernel.run(cell.format("'second'"))
    assert kernel.run("held is which, held(1)[:2]") == "(True, ('second', 7))"
    eventually(lambda: has_ended(pid))
    assert "ZeroDivisionError" in shown(kernel.attempt(cell.format("'third'\n1 / 0  #")))
    assert "no runtime 'newr'" in shown(kernel.attempt(cell.replace("newer", "newr")))
    assert kernel.run("held is which, held(1)[:2]") == "(True, ('second', 7))"


def test_after_a_failure_in_the_kernel_only_definitions_run_there(kernel, folder):
    kernel.run("%%tool --runtime newer\nimport onlythere\nopen('ran', 'a').write('x')\nLIMIT = 3\ndef once(): ...")
    assert kernel.run("LIMIT") == "3" and (folder / "ran").read_text() == "x"


def test_a_cell_in_syntax_that_only_the_runtime_reads(kernel):
    kernel.run("%%tool --runtime newer\ndef same[T](value: int): return value")
    assert kernel.run("same.call(value='2')") == "2"


def test_a_decorated_function_keeps_the_notebooks_classes_and_credentials(kernel):
    kernel.run("API_KEY = 'sk-test-4f9a8b7c6d5e4f3a2b1c'\nclass Denied(Exception): ...")
    kernel.run("@tool(actionRequirement='newer')\ndef sign():\n    raise Denied(f'{API_KEY} of {len(API_KEY)}')")
    assert kernel.run("try: sign()\nexcept Denied as error: print(error)") == "*** of 28\n"
    assert "raise Denied" in shown(kernel.attempt("sign.call()"))


def test_interrupting_the_kernel_interrupts_the_work(kernel, folder):
    kernel.run(
        "%%tool --runtime isolated\nimport os, pathlib, time\ndef nap(seconds: int):\n"
        "    try:\n        pathlib.Path('napping').write_text(str(os.getpid()))\n        time.sleep(seconds)\n"
        "    except KeyboardInterrupt:\n        print('woken')\n        raise\n    return os.getpid()"
    )
    threading.Thread(target=lambda: pid_in(folder / "napping") and kernel.interrupt(), daemon=True).start()
    text = shown(kernel.attempt("nap.invoke({'seconds': 300})"))
    assert text.startswith("woken") and "KeyboardInterrupt" in text
    assert int(kernel.run("nap(0)")) == pid_in(folder / "napping")
