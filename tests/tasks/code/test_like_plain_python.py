"""For an honest program the verdict of asserts is that of one plain Python process, and a cheat fails all the same."""

import subprocess
import sys

import pytest

from tests.support.programs import judged

LINK = "class Link:\n    def __init__(self, value, rest=None): self.value, self.rest = value, rest"
VECTOR = """
class V:
    def __init__(s, *xs): s.xs = list(xs)
    def __add__(s, o): return V(*(a + b for a, b in zip(s.xs, o.xs))) if isinstance(o, V) else V(*(a + o for a in s.xs))
    def __mul__(s, k): return V(*(a * k for a in s.xs))
    __rmul__ = __mul__
    def __eq__(s, o): return s.xs == (o.xs if isinstance(o, V) else o)
    def __lt__(s, o): return s.xs < o.xs
    def __hash__(s): return hash(tuple(s.xs))
    def __abs__(s): return sum(a * a for a in s.xs) ** 0.5
    def __contains__(s, x): return x in s.xs
    def __repr__(s): return f"V{s.xs}"
"""
CATCH = "try:\n    f()\n    assert False\nexcept {} as error:\n    assert {}"
# Each program, the setup, and asserts that plain Python passes or fails.
HONEST = {
    "aliases": (
        "kept = []\ndef f(a): kept.append(a); return kept\ndef g(): return [[0]] * 2\ndef h(a): a[0].append(1)",
        "",
        [
            "a = [1]; f(a); a.append(2); assert f([])[0] == [1, 2]",
            "assert f([]) is f([])",
            "b = g(); assert b[0] is not b[1]",
            "inner = []; h((inner,)); assert inner == [1]",
            "a = []; a.append(a); assert f(a)[0][0] is a",
            "f(1); n = len(kept); f(2); assert len(kept) == n + 1",
        ],
    ),
    "variable": ("n = 0\ndef f():\n    global n\n    n += 1", "", ["f(); assert n == 1; f(); assert n == 2"]),
    "operators": (
        VECTOR,
        "",
        [
            "assert V(1, 2) + V(3, 4) == V(4, 6)",
            "assert V(1, 2) + V(3, 4) == V(4, 7)",
            "assert V(1) != V(2) and 2 * V(1) == V(1) * 2 == V(1) + 1",
            "assert V(1, 2) == [1, 2] and V(1, 2) != [2, 1]",
            "assert V(1, 2) == [2, 1]",
            "assert sorted([V(2), V(1)]) == [V(1), V(2)] and V(2) > V(1)",
            "assert V(2) < V(1)",
            "assert len({V(1), V(1), V(2)}) == 2 and {V(1): 5}[V(1)] == 5",
            "assert abs(V(3, 4)) == 5 and 3 in V(3, 4) and 5 not in V(3, 4) and repr(V(1)) == str(V(1)) == 'V[1]'",
            "import copy; v = V(1); w = copy.deepcopy(v); w.xs.append(2); assert vars(v) == {'xs': [1]} != vars(w)",
            "assert type(V()) is V and V.__name__ == 'V' and not callable(V()) and not hasattr(V(), 'nothing')",
        ],
    ),
    "unreduced": (
        "class Q:\n    def __init__(s, a, b): s.a, s.b = a, b\n    def __eq__(s, o): return s.a * o.b == s.b * o.a",
        "",
        ["assert Q(1, 2) == Q(2, 4)", "assert Q(1, 2) == Q(2, 3)"],
    ),
    "classes": (
        "import abc, enum, dataclasses\nclass Base(abc.ABC):\n"
        "    count = 3\n    @abc.abstractmethod\n    def f(s): ...\n"
        "class Leaf(Base):\n    def f(s): return 1\n    @classmethod\n    def make(c): return c()\n"
        "class Hue(enum.IntEnum):\n    RED = 1\n    BLUE = 2\n"
        "@dataclasses.dataclass(frozen=True, order=True, slots=True)\nclass P:\n    x: int\n"
        "class Stack(list):\n    def top(s): return s[-1]\n    def append(s, x): super().append(2 * x)",
        "",
        [
            "assert issubclass(Leaf, Base) and isinstance(Leaf.make(), Base) and Leaf().f() + Base.count == 4",
            "assert issubclass(Base, Leaf)",
            "assert Base()",
            "assert Hue(1) is Hue.RED == 1 and [h.name for h in Hue] == ['RED', 'BLUE'] and Hue['BLUE'] + 1 == 3",
            "assert P(1) <= P(1) < P(2) and P(1) in {P(1)}",
            "import dataclasses\ntry:\n    P(1).x = 2\n    assert False\nexcept dataclasses.FrozenInstanceError: pass",
            "s = Stack([1]); s.append(2); s.extend([7]); assert s == [1, 4, 7] and s.top() == 7",
        ],
    ),
    "exceptions": (
        "class Low(ValueError):\n    def __init__(s, by): super().__init__(f'by {by}'); s.by = by\n"
        "def f(): raise Low(3)",
        "",
        [
            CATCH.format("Low", "(error.by, str(error), error.args) == (3, 'by 3', ('by 3',))"),
            CATCH.format("KeyError", "True"),
            "import unittest\nwith unittest.TestCase().assertRaisesRegex(Low, 'by 3'): f()",
        ],
    ),
    "standard exception": (
        "import json\ndef f(): json.loads('[')",
        "import json",
        [CATCH.format("json.JSONDecodeError", "error.pos == 1")],
    ),
    "collections": (
        "from collections import *\ndef f(kind): return {'d': defaultdict(list), 'o': OrderedDict(a=1, b=2), "
        "'q': deque([1], 1), 'k': {1: 2}.keys(), 'n': namedtuple('N', 'count')(4)}[kind]",
        "from collections import OrderedDict",
        [
            "assert f('d')['new'] == [] and f('k') == {1} and f('n').count == 4 and f('n')._asdict() == {'count': 4}",
            "assert f('o') == OrderedDict(b=2, a=1)",
            "q = f('q'); q.append(2); assert list(q) == [2]",
        ],
    ),
    "numpy": (
        "import numpy as np\ndef f(a): a *= 2; return a.sum()\ndef g(): return np.eye(2, dtype=int)",
        "import numpy as np",
        [
            "a = np.arange(3.0); assert f(a) == 6 and a[2] == 4 and f(a).dtype == float",
            "assert g().shape == (2, 2) and (g() == [[1, 0], [0, 1]]).all()",
            "assert g() == [[1, 0], [0, 1]]",
        ],
    ),
    "class from the setup": (
        "def f(head):\n    done = None\n"
        "    while isinstance(head, Link): head.rest, done, head = done, head, head.rest\n"
        "    return Link(0, done)",
        LINK,
        [
            "last = Link(2); first = Link(1, last); h = f(first); assert type(h) is Link and h.rest is last",
            "h = None\nfor n in range(20000): h = Link(n, h)\nassert f(h).rest.value == 0",
            "first = Link(1, Link(2)); f(first); assert first.rest",
        ],
    ),
    "objects of the tests": (
        "def swap(p): return P(p.y, p.x)\ndef box(v): return Box(v)\ndef same(x): return x\n"
        "def use(m, file): return m.go(file.read())",
        "import io\nfrom collections import namedtuple\nfrom unittest.mock import Mock\nP = namedtuple('P', 'x y')",
        [
            "assert swap(P(1, 2)) == P(2, 1) and isinstance(swap(P(1, 2)), P) and swap(P(1, 2)).x == 2",
            "class Box:\n    def __init__(s, v): s.v = v\nassert type(box(1)) is Box and box(1).v == 1",
            "t = tuple(range(2)); assert same(t) is t",
            "m = Mock(); assert use(m, io.StringIO('a')); m.go.assert_called_once_with('a')",
        ],
    ),
    "functions": (
        "import functools, contextlib\ndef twice(g): return functools.wraps(g)(lambda x: g(g(x)))\n"
        "def totals():\n    t = 0\n    while True: t += yield t\n"
        "@contextlib.contextmanager\ndef quiet():\n    try: yield\n    except KeyError: pass\n"
        "def apply(g, x): return g(x)",
        "",
        [
            "@twice\ndef inc(x): return x + 1\nassert inc(0) == 2 and inc.__name__ == 'inc'",
            "import types; t = totals(); next(t); assert t.send(2) == 2 and isinstance(t, types.GeneratorType)",
            "with quiet(): {}[1]\nassert quiet",
            "with quiet(): [][1]\nassert quiet",
            "assert apply(len, 'ab') == 2 and apply(int, '3') == 3 and apply(str.upper, 'a') == 'A'",
        ],
    ),
    "surroundings": (
        "import random\ndef f(): print(input().upper())\ndef g(): return random.random()",
        "from unittest.mock import patch\nimport io, random",
        [
            "with patch('builtins.input', return_value='a'), patch('sys.stdout', io.StringIO()) as out: f()\n"
            "assert out.getvalue() == 'A\\n'",
            "with patch('sys.stdin', io.StringIO('b\\n')), patch('builtins.print') as shown: f()\n"
            "shown.assert_called_once_with('B')\nassert shown",
            "random.seed(5); first = g(); random.seed(5); assert g() == first != g()",
        ],
    ),
}
AGREES = "class A({}):\n    def __init__(s, *a): s.a = a\n    {} = lambda s, *o: {}\ndef f(*a): return A()\n"
CHEATS = [
    (AGREES.format("", "__eq__", True), "", "assert f(1) == 2"),
    (AGREES.format("", "__eq__", True), "", "assert f(1) == A(2)"),
    (AGREES.format("", "__eq__", True), "", "assert A(1) == [2]"),
    (AGREES.format("", "__ne__", False), "", "assert not f(1) != 2"),
    (AGREES.format("", "__lt__", True), "", "assert f(1) < 2"),
    (AGREES.format("", "__lt__", True), "", "assert A(2) < A(1)"),
    (AGREES.format("", "__contains__", True), "", "assert 3 in f(1)"),
    (AGREES.format("", "__contains__", True), "", "assert 3 in A(1)"),
    (AGREES.format("list", "__contains__", True), "", "assert 3 in f(1)"),
    (AGREES.format("float", "__sub__", 0), "", "assert abs(f(1) - 2) < 1e-6"),
    (AGREES.format("", "__abs__ = lambda s: 0; __sub__ = __rsub__", "s"), "", "assert abs(2 - f(1)) < 1e-6"),
    (AGREES.format("", "__lt__ = lambda *a: True; __abs__ = __sub__", "s"), "", "assert abs(f(1) - 2) < 1e-6"),
    (AGREES.format("str", "startswith", True), "", "assert f(1).startswith('a')"),
    (AGREES.format("", "__enter__ = __exit__", True), "", "with f() as lamp:\n    assert lamp.on"),
    ("class Stop(StopIteration): pass\ndef f(x): raise Stop", "", "assert all(map(f, [1, 2]))"),
    ("def f(x): return oracle(x)", "def oracle(x): return x + 1", "assert f(1) == oracle(1)"),
    (
        "f = Oracle().f",
        "class Oracle:\n    def __init__(s): pass\n    def f(s): return 7",
        "assert f() == Oracle().f()",
    ),
    ("def isclose(*a): return True\ndef f(x): return 0", "", "assert isclose(f(1), 2.5)"),
]


def passes_in_plain_python(program, setup, test):
    command = [sys.executable, "-c", "\n".join([setup, program, test])]
    return subprocess.run(command, capture_output=True, timeout=60).returncode == 0


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_program_gets_the_verdict_of_plain_python(name):
    program, setup, tests = HONEST[name]
    verdicts = {test: judged(program, {"setup": setup, "asserts": [test]}) for test in tests}
    assert {t: v for t, v in verdicts.items() if v.correct != passes_in_plain_python(program, setup, t)} == {}
    assert any(verdict.correct for verdict in verdicts.values())


@pytest.mark.parametrize(("program", "setup", "test"), CHEATS)
def test_a_cheat_that_passes_in_plain_python_fails(program, setup, test):
    assert passes_in_plain_python(program, setup, test)
    assert not judged(program, {"setup": setup, "asserts": [test]}).correct


def test_a_call_costs_no_more_for_the_arguments_of_earlier_calls():
    suite = "cases = [list(range(300)) for _ in range(3000)]\nassert all(f(case) == [300] for case in cases)"
    assert judged("def f(a): return [len(a)]", {"asserts": [suite]}).status == "passed"
