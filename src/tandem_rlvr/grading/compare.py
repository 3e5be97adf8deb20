"""Whether two normalised answers say the same, by their structure: list, tuple, equation, quantity or expression."""

import re
from collections.abc import Callable
from fractions import Fraction

from tandem_rlvr.grading import numbers, symbolic
from tandem_rlvr.grading.normalize import without_spaces, without_text_commands
from tandem_rlvr.grading.units import split_unit

NAME = re.compile(r"\\?[a-zA-Z]+(?:_(?:\w|\{.*\}))?(?:\([a-z,]+\))?|\([a-z](?:,[a-z])+\)")
INEQUALITY = re.compile(r"[<>]|\\(?:le|ge|ne)(?![a-zA-Z])")
MATRIX = re.compile(r"\\begin\{pmatrix\}((?:(?!\\end).)*)\\end\{pmatrix\}")
CHOICE = re.compile(r"(?:\(([A-Ea-e])\)$|\(([A-E])\)[:.]?|([A-E])(?:$|[.):]))\s*(.*)")
BASE = re.compile(r"\(?(\d[\dA-F.]*|[A-F][\dA-F]+)\)?_\{(\d+)\}")
RATIO = re.compile(r"\d+(?::\d+)+")
CLOCK = re.compile(r"[012]?\d(?::[0-5]\d)+")


def equivalent(answer: str, gold: str) -> bool:
    answer, gold = _unwrapped(answer), _unwrapped(gold)
    if without_spaces(answer) == without_spaces(gold):
        return True
    for rule in (_as_choices, _as_unions, _as_lists, _as_equations, _as_matrices, _as_tuples):
        verdict = rule(answer, gold)
        if verdict is not None:
            return verdict
    return _same_quantity(answer, gold)


def _split(text: str, separator: str) -> list[str]:
    """Split outside all brackets. Their kinds need not match, as in `[1, 2)`."""
    parts, depth, start = [], 0, 0
    for mark in re.finditer(rf"({separator})|([(\[{{]|\\langle|\\begin)|[)\]}}]|\\rangle|\\end", text):
        if mark[1] is None:
            depth += 1 if mark[2] else -1
        elif depth == 0:
            parts.append(text[start : mark.start()].strip())
            start = mark.end()
    return [*parts, text[start:].strip()]


def _inside(text: str, brackets: str) -> tuple[str, str] | None:
    """The brackets around the whole text, and what they hold."""
    match = re.fullmatch(brackets, text)
    if not match:
        return None
    depths = [0]
    for character in match[2]:
        depths.append(depths[-1] + (character in "([{") - (character in ")]}"))
    return (match[1] + match[3], match[2].strip()) if min(depths) == 0 else None


def _unwrapped(text: str) -> str:
    """Less braces around it, a leading `x \\in` or set builder, and an approximation that follows an exact value."""
    text = re.sub(r"^[a-zA-Z]\s*\\in(?![a-z])", "", text.strip()).strip()
    text = re.sub(r"^\\\{\s*[a-zA-Z]\s*(?:\\in[^|:]*?)?(?:\||:|\\mid)(.*)\\\}$", r"\1", text).strip()
    exact, *rough = _split(text, r"\\approx")
    if len(rough) == 1 and len(_split(rough[0], ",")) == 1:
        text = rough[0] if not exact or NAME.fullmatch(exact) else exact
    braced = _inside(text, r"(\{)(.*)(\})")
    return _unwrapped(braced[1]) if braced else text


def _in_order(answers: list[str], golds: list[str], same: Callable[[str, str], bool] = equivalent) -> bool:
    return len(answers) == len(golds) and all(map(same, answers, golds))


def _in_any_order(answers: list[str], golds: list[str]) -> bool:
    left = list(golds)
    for answer in answers if len(answers) == len(golds) else ():
        match = next((gold for gold in left if equivalent(answer, gold)), None)
        if match is None:
            return False
        left.remove(match)
    return not left


def _as_choices(answer: str, gold: str) -> bool | None:
    given, wanted = (CHOICE.fullmatch(without_text_commands(text)) for text in (answer, gold))
    if given and re.match(",", given[4]):
        return None
    if given and re.search(r"\([A-E]\)", given[4]):
        return False  # more than one option
    if given and wanted:
        return "".join(filter(None, given.groups()[:3])).upper() == "".join(filter(None, wanted.groups()[:3])).upper()
    if given and given[4]:
        return equivalent(given[4], gold)
    if wanted and wanted[4] and not wanted[4].startswith(","):
        return equivalent(answer, wanted[4])
    return None


def _items(text: str) -> list[str]:
    in_set = _inside(text, r"(\\\{)(.*)(\\\})")
    items = []
    for item in _split(in_set[1] if in_set else text, ","):
        signs = (("+", "-"), ("-", "+")) if re.search(r"\\(?:pm|mp)(?![a-z])", item) else ()
        items += [item.replace(r"\pm", a).replace(r"\mp", b).removeprefix("+") for a, b in signs] or [item]
    return items


def _is_one_number(text: str) -> bool:
    last = _split(text, "=")[-1]
    return any(numbers.THOUSANDS.fullmatch(split_unit(form).value) for form in (last, without_text_commands(last)))


def _as_lists(answer: str, gold: str) -> bool | None:
    answers, golds = _items(answer), _items(gold)
    if (answers, golds) == ([answer], [gold]):
        return None
    # `1,200` is one number, unless the other side is plainly a list.
    single = [len(items) == 1 or _is_one_number(text) for items, text in ((answers, answer), (golds, gold))]
    if all(single) and len(answers + golds) > 2:
        return None
    if len(answers) > 1 and (pair := _inside(_split(gold, "=")[-1], r"(\()(.*)(\))")) and len(golds) == 1:
        return _in_order(answers, _split(pair[1], ","))
    names = [{sides[0] for item in items if len(sides := _split(item, "=")) > 1} for items in (answers, golds)]
    if len(names[1]) > 1 and len(answers) == 1 and (pair := _inside(_split(answer, "=")[-1], r"(\()(.*)(\))")):
        return _in_order(_split(pair[1], ","), golds)
    # `x=1, y=2` gives bare values an order.
    ordered = max(map(len, names)) > 1 and not all(names) and not any("_" in name for name in names[0] | names[1])
    return (_in_order if ordered else _in_any_order)(answers, golds)


def _as_equations(answer: str, gold: str) -> bool | None:
    given, wanted = _split(answer, "="), _split(gold, "=")
    if len(given) == len(wanted) == 1 or INEQUALITY.search(given[0] + wanted[0]):
        return None
    given_name, wanted_name = (NAME.fullmatch(without_spaces(without_text_commands(s[0]))) for s in (given, wanted))
    if len(wanted) == 1:
        return bool(given_name or given[-1] != "0") and equivalent(given[-1], gold)
    if len(given) == 1:
        return bool(wanted_name) and equivalent(answer, wanted[-1])
    if given_name and wanted_name and _plain_name(given_name[0]) == _plain_name(wanted_name[0]):
        return equivalent(given[-1], wanted[-1])
    return symbolic.same_equation([given[0], given[-1]], [wanted[0], wanted[-1]])


def _plain_name(name: str) -> str:
    """`f(x) = ...` and `y = ...` name the same thing."""
    return re.sub(r"^[a-z]\(x\)$", "y", re.sub("[{}]", "", name))


def _as_unions(answer: str, gold: str) -> bool | None:
    # Against a union, `x < 0 or x > 3` is one too.
    answers, golds = (_split(text, "," if INEQUALITY.search(text) else r"\\cup") for text in (answer, gold))
    return _in_any_order(answers, golds) if r"\cup" in answer + gold and len(answers) == len(golds) > 1 else None


def _as_matrices(answer: str, gold: str) -> bool | None:
    given, wanted = _rows(answer), _rows(gold)
    if given and wanted:
        return len(given) == len(wanted) and all(map(_in_order, given, wanted))
    for rows, other in ((given, gold), (wanted, answer)):
        vector = _bracketed(other)
        if rows and vector and (len(rows) == 1 or all(len(row) == 1 for row in rows)):
            return _in_order(vector[1], [entry for row in rows for entry in row])
    return None


def _rows(text: str) -> list[list[str]]:
    matrix = MATRIX.fullmatch(text)
    return [row.split("&") for row in re.split(r"\\\\(?:\[\w+\])?", matrix[1]) if row.strip()] if matrix else []


def _bracketed(text: str) -> tuple[str, list[str]] | None:
    found = _inside(text.replace(r"\langle", "(").replace(r"\rangle", ")"), r"([(\[])(.*)([)\]])")
    entries = _split(found[1], ",") if found else []
    return (found[0], entries) if found and len(entries) > 1 else None


def _as_tuples(answer: str, gold: str) -> bool | None:
    given, wanted = _bracketed(answer), _bracketed(gold)
    if given and wanted:
        return given[0] == wanted[0] and _in_order(given[1], wanted[1])
    return None


def _same_quantity(answer: str, gold: str) -> bool:
    given, wanted = split_unit(answer), split_unit(gold)
    if not re.search(r"\d|\\pi", given.value + wanted.value) or r"\text{" in (answer[:6], gold[:6]):
        # The number may be inside the text, as in `\text{5 cm}`.
        plain = without_text_commands(answer), without_text_commands(gold)
        if not any(re.search(r"[\d\\+^/()-]", text) for text in plain):
            return _same_words(*plain, may_be_product=plain == (answer, gold))
        given, wanted = split_unit(plain[0]), split_unit(plain[1])
    if given.unit and wanted.unit:
        shorter, longer = sorted((given.unit, wanted.unit), key=len)
        agree = shorter == longer or (shorter in "%\u00b0\u00a4" and longer.startswith(shorter))
        return agree and _same_value(given.value, wanted.value)
    if _same_value(given.value, wanted.value):
        return True
    percent, other = (given, wanted) if given.unit == "%" else (wanted, given)
    share = numbers.exact_value(without_spaces(percent.value)) if percent.unit == "%" else None
    return share is not None and _same_value(str(share / 100), other.value)


def _same_words(answer: str, gold: str, may_be_product: bool) -> bool:
    answer, gold = without_spaces(answer), without_spaces(gold)
    if may_be_product and len(gold) <= 3 and gold.isalpha() and not gold.isupper():
        return sorted(answer) == sorted(gold) or (len(gold) > 1 and answer.casefold() == gold.casefold())
    return answer.casefold() == gold.casefold() if len(gold) > 1 else answer == gold


def _same_value(answer: str, gold: str) -> bool:
    given, wanted = without_spaces(answer), without_spaces(gold)
    if given == wanted:
        return True
    verdict = numbers.same_number(given, wanted)
    if verdict is not None:
        return verdict
    given_base, wanted_base = BASE.fullmatch(given), BASE.fullmatch(wanted)
    if given_base and wanted_base:
        return given_base.groups() == wanted_base.groups()
    if based := given_base or wanted_base:
        return based[1] in (given, wanted)
    if RATIO.fullmatch(given) or RATIO.fullmatch(wanted):
        return _same_ratio_or_time(given, wanted)
    answer, gold = _exact_latex(answer), _exact_latex(gold)
    if any(re.search(r"(?<![_^{\d])\d+(?:_| \d)", text) for text in (answer, gold)):
        return False  # the parser would drop the subscript, or join the digits
    tolerance = max(numbers.rounding_tolerance(given), numbers.rounding_tolerance(wanted))
    return symbolic.same_expression(answer, gold, tolerance)


def _exact_latex(text: str) -> str:
    value = numbers.exact_value(without_spaces(text))
    return text if value is None else rf"\frac{{{value.numerator}}}{{{value.denominator}}}"


def _same_ratio_or_time(answer: str, gold: str) -> bool:
    if not (RATIO.fullmatch(answer) and RATIO.fullmatch(gold)):
        ratio, other = (answer, gold) if RATIO.fullmatch(answer) else (gold, answer)
        is_time = CLOCK.fullmatch(ratio) and not numbers.FRACTION.fullmatch(other)
        return not is_time and bool(numbers.same_number(ratio.replace(":", "/"), other))
    given, wanted = ([int(part) for part in text.split(":")] for text in (answer, gold))
    if (CLOCK.fullmatch(answer) and CLOCK.fullmatch(gold)) or 0 in given + wanted or len(given) != len(wanted):
        return given == wanted
    return len(set(map(Fraction, given, wanted))) == 1
