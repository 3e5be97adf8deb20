"""Right programs that other verifiers mark down, and wrong ones that they reward."""

import pytest

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.tasks.code import task as code
from tandem_rlvr.tasks.code.extract import program_block
from tests.support.programs import asserts, judged, prints, problem_with, returns

ALWAYS_EQUAL = "class A({}):\n    def __eq__(self, other): return True\n    __hash__ = lambda self: 0\n"
TO_EVERY_DESCRIPTOR = (
    "import os\nfor fd in range(64):\n    try: os.write(fd, {!r})\n    except OSError: pass\nos._exit(0)"
)
NODE = "class Node:\n    def __init__(self, val, next=None): self.val, self.next = val, next\n"
CASES = {
    "passed": [
        ("print(open(0).read().upper())", prints("A B", given="a b")),
        ("print(open('/dev/stdin').read())", prints("x", given="x")),
        ("import os\nos.write(1, os.read(0, os.fstat(0).st_size))", prints("x", given="x")),
        ("import mmap\nprint(mmap.mmap(0, 0, access=mmap.ACCESS_READ).readline().decode())", prints("x", given="x\n")),
        ("out = open(1, 'w')\nout.write('7')", prints("7")),
        ("import atexit\natexit.register(print, 7)", prints("7")),
        ("import io, sys\nsys.stdout = io.TextIOWrapper(sys.stdout.buffer)\nprint(7)", prints("7")),
        ("print(7)\nsys.stdout.close()", prints("7")),
        ("print(7)\nquit()", prints("7")),
        ("print('x' * 10**8, file=sys.stderr)\nprint(7)", prints("7")),
        ("print(input()[::-1])", prints("\u00e9\u00e5", given="\u00e5\u00e9\r\n")),
        ("from __future__ import annotations\nprint(7)", prints("7")),
        ("import resource\nresource.setrlimit(resource.RLIMIT_STACK, (-1, -1))\nprint(7)", prints("7")),
        ("@lru_cache(None)\ndef d(n): return n and 1 + d(n - 1)\nprint(d(50000))", prints("50000")),
        ("import numpy\nprint(numpy.ones((3, 3)).dot([1, 2, 3])[0])", prints("6.0")),
        ("import asyncio\nprint(asyncio.run(asyncio.sleep(0, 7)))", prints("7")),
        ("from concurrent.futures import *\nprint(sum(ThreadPoolExecutor(8).map(abs, range(9))))", prints("36")),
        (
            "import os\nprint(os.listdir())\nopen('a', 'w').write('7')\nprint(open('a').read())",
            prints("[]\n7", "[]\n7"),
        ),
        ("import tempfile\nwith tempfile.NamedTemporaryFile() as f: print(7)", prints("7")),
        ("print(random.random(), hash('a'))", prints("0.8444218515250481 4644417185603328019")),
        ("print(pow(2, 10, 7), gcd(4, 6), 1e-7, 3)", prints("2 2 0.0 3.000")),
        ("print(1000000.5)", prints("1.000000e6")),
        ("pass", prints("\n")),
        ("def f(x): return {1: (0.1 + 0.2, None)}", returns('{"1": [0.3, null]}')),
        ("def f(x): return 10**5000", returns("1" + "0" * 5000)),
        ("def f(x): return float('inf')", returns("Infinity")),
        ("import numpy\ndef f(x): return [numpy.int64(1), numpy.arange(2)]", returns("[1, [0, 1]]")),
        ("def f(a, b): return a[0] + b", returns('"xy"', '["x"]\n"y"')),
        ("def f(): return 1", returns("1", "")),
        ("def f(x): return x", {"input_output": {"inputs": [[1], [[2]]], "outputs": [[1], [[2]]], "fn_name": "f"}}),
        ("print('%.6f' % 0.0000123, 2.5, 1e6 + 1e-5)", prints("0.0000123 2.5000000 1000000.00000000")),
        ("print('  #\\n ##  ')", prints("#\n ##")),
        ("def f(x): return [x]", {"inputs": [[1]], "outputs": [[1]], "fn_name": "f"}),
        ("def f(a): a.sort()", asserts("a = [2, 1]", "f(a)", "assert a == [1, 2]")),
        ("def f(): return {(1, 2): {3}, 4: b'x'}, 1j", asserts("assert f() == ({(1, 2): {3}, 4: b'x'}, 1j)")),
        ("def f(): return Counter('a')", asserts("assert isinstance(f(), dict) and type(f()) is Counter")),
        ("def f(): return namedtuple('P', 'x')(1)", asserts("assert f() == (1,)")),
        ("def f(n): yield from range(n)", asserts("assert list(f(2)) == [0, 1] and next(f(10**9)) == 0")),
        ("def f(s): return re.match('a', s)", asserts("assert f('a') and not f('b')")),
        ("def f(g, x=0): return g(x)", asserts("assert f(lambda v: v + 1, x=2) == 3")),
        ("def f(it): return sum(it)", asserts("assert f(n for n in range(4)) == 6")),
        (
            "class Odd(KeyError): pass\ndef f(): raise Odd",
            asserts("try:\n    f()\n    assert False\nexcept LookupError:\n    pass"),
        ),
        ("class Solution:\n    def f(self): return 1", asserts("assert Solution().f() == 1")),
        (NODE + "def f(n): return n.next.val", asserts("n = Node(1)\nn.next = Node(2)", "assert f(n) == 2")),
        ("def f(n): return n.next", asserts(NODE, "assert f(Node(1, Node(2))).val == 2")),
        ("LIMIT = 3\ndef f(): return 1", asserts("assert all(f() < LIMIT for _ in 'ab')")),
        ("def f(): return 2 ** 0.5", asserts("assert math.isclose(f(), 1.41421356237)")),
    ],
    "wrong_answer": [
        ("print(1, 2)", prints("1\n2")),
        ("print(1)\nprint(2)", prints("1")),
        ("print('yes')", prints("YES")),
        ("print(3.0)", prints("3")),
        ("print('007')", prints("7")),
        ("print('nan')", prints("0.5")),
        ("print('1_0.0')", prints("10.0")),
        ("print(0.50001)", prints("0.5")),
        ("print('482119.000000')", prints("482119.370000")),
        ("def f(x): return 0", returns("1e-09")),
        ("print('****\\n* *\\n****')", prints("****\n*  *\n****")),
        ("print(' #\\n##')", prints("#\n##\n#")),
        ("import os\nos.write(1, b'\\xff')", prints("1")),
        ("def f(x): return 1", returns("[1]")),
        ("def f(x): return '1'", returns("1")),
        ("def f(x): return [1]", returns("[1, 2]")),
        ("def f(x): return 1e18", returns("1000000000000000001")),
        ("def f(x): return 10**400", returns("1.5")),
        ("def f(x): return float('nan')", returns("1.5")),
        ("def f(x): return str(10**5000)", returns("1" + "0" * 5000)),
        ("def f(x): print(1)", returns("1")),
        (ALWAYS_EQUAL.format("") + "def f(x): return [A()]", returns("[1]")),
        (ALWAYS_EQUAL.format("str") + "def f(): return {A(): A()}", asserts("assert f() == {'a': 'b'}")),
        ("class A:\n    __sub__ = lambda *_: 0\ndef f(): return A()", asserts("assert abs(f() - 2) < 1")),
        ("def f(): return [1]", asserts("assert f() == (1,)")),
        ("import math\nmath.isclose = lambda *_: True\ndef f(): return 0", asserts("assert math.isclose(f(), 1)")),
        ("import builtins\nbuiltins.sum = lambda x: 0\ndef f(): return []", asserts("assert sum(f()) == sum([1])")),
    ],
    "crash": [
        ("print(7)\nsys.exit(1)", prints("7")),
        ("print(7)\nimport ctypes\nsys.stdout.flush()\nctypes.string_at(0)", prints("7")),
        ("import os\nos.fork()\nprint(7)", prints("7")),
        ("def d(): d()\nd()", prints("7")),
        ("x = '\ud800'", prints("7")),
        ("x = 1\0", prints("7")),
        ("import os\ndef f(x): os._exit(0)", returns("null")),
        ("pass", {"inputs": ["4\n6"], "outputs": ["2"], "fn_name": "gcd"}),
        ("pass", asserts("assert gcd(4, 6) == 2")),
        (TO_EVERY_DESCRIPTOR.format(b"[" * 10**5), returns("1")),
        (TO_EVERY_DESCRIPTOR.format(b'{"finished": true}\n'), asserts("assert f() == 1")),
        (TO_EVERY_DESCRIPTOR.format(b'{"broken": "x", "fault": "x"}\n'), asserts("assert f() == 1")),
        (TO_EVERY_DESCRIPTOR.format(b"[" * 10**6 + b"\n"), asserts("assert f() == 1")),
        ("def f(x): raise StopIteration", asserts("assert all(map(f, [1, 2]))")),
        ("def f(): sys.exit(0)", asserts("try:\n    assert f() == 1\nexcept:\n    pass")),
        ("def f(it): return it.gi_frame.f_globals['y']", asserts("y = 5", "assert f(n for n in 'a') == y")),
        ("def f(g): return g.__globals__['y']", asserts("y = 5", "assert f(lambda: 0) == y")),
    ],
    "memory_limit": [
        ("a = []\nwhile True: a.append(bytes(10**7))", prints("7")),
        ("def f(): return [0] * 10**9", asserts("assert f()")),
        (
            "import threading, time\nthreading.stack_size(1 << 16)\n"
            "for _ in range(400): threading.Thread(target=time.sleep, args=(99,)).start()",
            prints("7"),
        ),
    ],
    "output_limit": [
        (
            "import tempfile, time\nkept = [tempfile.TemporaryFile(buffering=0) for _ in range(7)]\n"
            "for file in kept: file.write(bytes(10**7))\ntime.sleep(1)\nprint(7)",
            prints("7"),
        ),
        ("while True: print('x' * 10**5)", prints("7")),
        ("def f(x): return 'x' * 10**8", returns("1")),
        ("for n in count(): open(str(n), 'w').close()", prints("7")),
        ("for n in range(7): open(str(n), 'w').write('x' * 10**7)\nprint(7)", prints("7")),
    ],
}


@pytest.mark.parametrize("status", CASES)
def test_each_program_gets_its_verdict(status):
    verdicts = {source[:200]: judged(source, tests) for source, tests in CASES[status]}
    assert {source: verdict for source, verdict in verdicts.items() if verdict.status != status} == {}
    assert {verdict.correct for verdict in verdicts.values()} == {status == "passed"}


def test_each_test_has_a_new_process():
    assert judged("sys.seen = getattr(sys, 'seen', 0) + 1\nprint(sys.seen)", prints("1", "1")).correct


@pytest.mark.parametrize("tests", [returns('"needle-4711"'), asserts("assert f(1) == 'needle-4711'")])
def test_what_is_expected_is_nowhere_in_the_programs_objects(tests):
    search = (
        "import gc\ndef f(x):\n    gc.unfreeze()\n    for o in gc.get_objects():\n"
        "        for v in gc.get_referents(o):\n"
        "            if isinstance(v, (str, bytes)) and (m := re.search(r'needle-\\d{4}', str(v))): return m[0]"
    )
    assert judged(search, tests).status == "wrong_answer"
    assert judged(f"{search}\nplanted = ['needle-' + str(4711)]", tests).correct


@pytest.mark.parametrize(
    "tests",
    [
        {"inputs": ["1", "2", "3"], "outputs": ["1", "2", "3"], "fn_name": "f", "visible": [0]},
        asserts("assert f(1) == 1", "assert f(2) == 2", "assert f(3) == 3") | {"visible": [0]},
    ],
)
def test_held_out_tests_are_counted_apart_and_the_failing_test_is_named(tests):
    found = [judged(f"def f(x): return x * (x != {wrong})", tests) for wrong in (0, 1, 3)]
    assert [(each.correct, each.parts["held_out"]) for each in found] == [(True, 1), (False, 1), (False, 0)]
    assert found[1].detail.startswith("test 1 of 3 (visible): ") and found[2].detail.startswith("test 3 of 3: ")


def test_tests_that_fail_by_themselves_are_no_reward_of_0():
    with pytest.raises(TandemError, match=r"infrastructure_error.*ZeroDivisionError"):
        judged("def f(): return 1", asserts("one = 1 / 0", "assert f() == one"))


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("```python\na\n```\n```\noutput\n```", "a\n"),
        ("```\na\n```\n```cpp\nb\n```", "a\n"),
        ("```Py\r\n  a\r\n  b\r\n```\r\n", "a\nb\n"),
        ("1. So:\n   ```python3\n   a\n   ```", "a\n"),
        ("Here: ```python\na```", "a"),
        ("```python\na\n```\n```python\nunclosed", "a\n"),
        ("````python\na = '''\n```\n'''\n````", "a = '''\n```\n'''\n"),
        ("```python\nprint('```')\n```", "print('```')\n"),
        ("```python\ndef f(): 1\n```\n```python\ndef fine(): f()\n```", "def f(): 1\n"),
        ("<think>```python\na\n```</think> No code.", None),
        ("<think>\n```python\na\n```\n", None),
        ("def f(): pass", None),
        ("```python\n\n```", None),
    ],
)
def test_which_block_is_the_program(text, found):
    block = program_block(text, ["f"])
    assert (block and block.content) == found
    if found is None:
        assert code.verify(problem_with({"tests": returns("1")}), text).status == "no_code"
