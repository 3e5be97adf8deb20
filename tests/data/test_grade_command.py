import json
import select
import subprocess

import pytest

from tandem_rlvr.cli import main
from tests.support.commands import BIN, write_lines

ROWS = [{"response": "caf\u00e9 \\boxed{2}", "gold": 2}, {"response": r"\boxed{3}", "gold": "2"}]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def verdicts(path, capsys):
    main(["grade", str(path)])
    return [json.loads(line)["correct"] for line in capsys.readouterr().out.splitlines()]


def test_a_verdict_comes_before_the_input_ends():
    with subprocess.Popen(
        [BIN / "tandem", "grade", "-"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as process:
        process.stdin.write(LINES.splitlines(keepends=True)[0].encode())
        assert select.select([process.stdout], [], [], 30)[0]
        assert json.loads(process.stdout.readline())["correct"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize(
    "text", [LINES, "\n" + LINES.replace("\n", "\r\n"), json.dumps(ROWS, indent=1), json.dumps({"data": ROWS})]
)
def test_a_file_as_people_save_it(tmp_path, capsys, text, encoding):
    (tmp_path / "a.json").write_bytes(text.encode(encoding))
    assert verdicts(tmp_path / "a.json", capsys) == [True, False]


def test_a_line_past_the_limit_is_refused(tmp_path):
    write_lines(tmp_path / "a.jsonl", [ROWS[0], {"response": "a" * (16 << 20), "gold": 1}])
    with pytest.raises(SystemExit, match="line 2: over the limit of 16,777,216 characters"):
        main(["grade", str(tmp_path / "a.jsonl")])


def test_enormous_golds(tmp_path, capsys):
    digits = "7" * 5000
    lines = [
        f'{{"response": "\\\\boxed{{{digits}}}", "gold": {digits}}}',
        json.dumps({"response": r"\boxed{5}", "gold": "#### " * 20_000 + "5"}),
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    assert verdicts(tmp_path / "a.jsonl", capsys) == [True, True]
