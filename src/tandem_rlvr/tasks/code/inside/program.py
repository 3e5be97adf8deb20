"""Running the program. It could forge anything that this process reports, so its results are judged elsewhere."""

import atexit
import builtins
import gc
import io
import json
import os
import sys
from contextlib import suppress
from types import ModuleType
from typing import Any, NoReturn

from .exchange import SETUP_MODULE
from .link import Link

FILE = "solution.py"
STREAMS = {"/dev/stdin": 0, "/dev/stdout": 1, "/dev/stderr": 2}


def run(job: dict[str, Any], report: int, *pipes: int) -> NoReturn:
    module = ModuleType("__main__" if job["kind"] == "script" else "solution")
    vars(module).update(__file__=FILE, __builtins__=builtins)
    sys.modules[module.__name__] = module
    try:
        if job["kind"] == "script":
            _run_script(job, module)
        elif job["kind"] == "call":
            _load(job, module)
            _report(report, _call(module, job["function"], job["arguments"]))
        else:
            classes = _load_setup(job, module)
            _load(job, module)
            Link(pipes[0], pipes[1], classes, names=vars(module)).serve()
    except BaseException as error:
        error.__traceback__, message = None, described(error)  # frees what filled the memory
        _report(report, json.dumps({"error": message, "memory": isinstance(error, MemoryError)}))
        os._exit(1)
    os._exit(0)


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:300].removesuffix(": ")


def open_file(file: Any, *arguments: Any, **keywords: Any) -> Any:
    """Open a file as `open` does.

    A path such as /dev/stdin leads through /proc, which the sandbox lacks, so it is mapped.
    """
    stream = STREAMS.get(file) if isinstance(file, str) else None
    return io.open(file if stream is None else os.dup(stream), *arguments, **keywords)  # noqa: UP020


def _load(job: dict[str, Any], module: ModuleType) -> None:
    for source in filter(None, (job["prelude"], job["code"])):
        exec(compile(source, FILE, "exec"), vars(module))


def _load_setup(job: dict[str, Any], program: ModuleType) -> dict[str, type]:
    """Give the program the shared part of the tests' setup, and return the classes that this defines."""
    module = sys.modules[SETUP_MODULE] = ModuleType(SETUP_MODULE)
    for statement in job["shared_setup"]:
        with suppress(NameError):  # it rests on a part that is not shared
            exec(statement, vars(module))
    names = {name: value for name, value in vars(module).items() if not name.startswith("__")}
    vars(program).update({name: value for name, value in names.items() if name not in job["entry_points"]})
    return {
        name: value for name, value in names.items() if isinstance(value, type) and value.__module__ == SETUP_MODULE
    }


def _run_script(job: dict[str, Any], module: ModuleType) -> None:
    """Run the program as a script.

    It ends as under the interpreter, but without the slow unloading of the server's modules.
    """
    try:
        _load(job, module)
    except SystemExit as ending:
        if ending.code:
            raise
    if threading := sys.modules.get("threading"):
        threading._shutdown()
    atexit._run_exitfuncs()
    _flush()
    vars(module).clear()  # closes the files that it opened on descriptor 1
    gc.collect()
    _flush()


def _flush() -> None:
    for stream in (sys.stdout, sys.__stdout__):
        with suppress(ValueError, AttributeError):  # the program closed or replaced it
            stream.flush()  # type: ignore[union-attr]


def _call(module: ModuleType, name: str, arguments: str) -> str:
    names = vars(module)
    if hasattr(names.get("Solution"), name):
        function = getattr(names["Solution"](), name)
    elif (function := names.get(name)) is None:
        raise NameError(f"the program defines no {name}")
    result = function(*json.loads(arguments))
    try:
        return json.dumps({"result": result}, default=_from_numpy, separators=(",", ":"))
    except (TypeError, ValueError):
        return json.dumps({"opaque": type(result).__name__})


def _from_numpy(value: Any) -> Any:
    if type(value).__module__ != "numpy" or not hasattr(value, "tolist"):
        raise TypeError(type(value).__name__)
    return value.tolist()


def _report(descriptor: int, text: str) -> None:
    os.write(descriptor, text.encode())
