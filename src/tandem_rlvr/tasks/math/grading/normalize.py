"""Rewriting an answer's LaTeX so that notation which means the same looks the same."""

import re

from tandem_rlvr.tasks.math.grading.arguments import with_braced_arguments
from tandem_rlvr.tasks.math.grading.characters import as_latex
from tandem_rlvr.tasks.math.grading.notations import NOTATIONS

END = r"(?![a-zA-Z])"
FUNCTIONS = "arcsin|arccos|arctan|sinh|cosh|tanh|sin|cos|tan|log|ln|exp|sqrt|pi"
OR, AND = "or|OR|\u6216\u8005?|\u0438\u043b\u0438", "and|AND|\u4e14|\u548c|\u0438"
SEPARATOR = rf",|\\(?:lor|land){END}"
ORDINAL = "(?:st|nd|rd|th)"
REALS = r"(-\\infty,\\infty)"
# Nobody writes 30 as `3e+1`, or 0.2 as `2e-1`, so there the letter is Euler's number.
WITH_EULER = r"(?!1e)\d+e(?:\+[1-9]|-[12])(?!\d)"


def _text_cut_at_connectives(text: re.Match[str]) -> str:
    parts = re.split(rf"((?<![^\s,])(?:{OR}|{AND})(?![^\s,])|[\u6216\u4e14]\u8005?|,(?!\d{{3}}))", text[1])
    return " ".join(part if odd % 2 else rf"\text{{{part}}}" for odd, part in enumerate(parts) if part.strip()) or " "


def _wide_space(space: re.Match[str]) -> str:
    """Replace a wide space by a comma, as it separates two answers, unless the text on one side needs the other
    side.
    """
    before, after = space.string[: space.start()].rstrip(), space.string[space.end() :].lstrip()
    operator = r"[-+=<>,:/]|\\(?:times|cdot|approx|cup|[lg]e|ne|lor|land)"
    joined = re.search(rf"(?:^|{operator}|\([A-J]\) ?\}}?|[(\[{{&])$", before) or re.match(
        rf"$|(?!-\S)(?:{operator})|\\text\{{[^\d{{}}]*\}}(?:\^\S+)?\s*$|[)\]}}&.]|\\\\", after
    )
    return " " if joined else ","


def _lines_as_list(lines: re.Match[str]) -> str:
    return ",".join(filter(str.strip, re.split(r"\\\\(?:\[\w+\])?", lines[1].replace("&", " "))))


REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        # Delimiters, sizes and fonts
        (r"\\\$", "\u00a4"),  # a currency sign, kept apart from the dollars that open math mode
        (r"\$|(?<!\\)\\[()\[\]]", " "),
        (r"\\left\s*\\\{\s*(\\begin\{(?:array|aligned|matrix)\}.*?)\\right\.", r"\1"),
        (r"\\(?:left|right)\.", " "),
        (rf"\\(?:text)?color(?:box)?\s*\{{(?:[a-zA-Z]+|#\w+)\}}|\\(?:boxed|fbox|[lL]arge){END}", ""),
        (r"\\(?:[lr]?vert)(?![a-zA-Z])", "|"),
        (r"\\lbrace(?![a-zA-Z])", r"\\{"),
        (r"\\rbrace(?![a-zA-Z])", r"\\}"),
        (rf"\\(?:left|right|[bB]igg?[lr]?|displaystyle|textstyle|rm|bf){END}", ""),
        (rf"\\(?:[dtcs]|nice)(frac|binom){END}", r"\\\1"),
        (r"\\(?:mathrm|text|mathit|operatorname)\s*\{\s*([ei])\s*\}", r" \1"),
        (rf"\\(?:operatorname|mathrm|text)\s*\{{({FUNCTIONS})\}}", r"\\\1 "),
        (r"\\(?:mathbf|boldsymbol|bm|mathit|underline)\s*\{([^{}]*)\}", r" \1 "),
        (rf"\\(?:mathbf|boldsymbol|bm|mathit|underline){END}", ""),
        (r"\\(?:textbf|textit|textrm|textnormal|textsf|texttt|mathrm|mbox|text|operatorname)\s*\{", r"\\text{"),
        (r"\\begin\{(?:aligned|gathered|cases)\}(.*?)\\end\{[a-z]+\}", _lines_as_list),
        (r"^\s*\\begin\{(?:array\}\{[lcr]*|matrix)\}([^=]*=.*)\\end\{[a-z]+\}", _lines_as_list),
        (r"\\(begin|end)\{[bp]?(?:small)?matrix\}", r"\\\1{pmatrix}"),
        (r"[(\[]\s*\\begin\{array\}\{[lcr]*\}(.*?)\\end\{array\}\s*[)\]]", r"\\begin{pmatrix}\1\\end{pmatrix}"),
        # Words that only present the answer
        (r"(?i)^\s*(\\text\{)?\s*(?:the )?(?:final )?(?:answer|ans|\u7b54\u6848)(?: is:?|\s*:|(?=\s*\}\s*:))", r"\1"),
        (r"^\s*\\text\{\s*\}\s*:", ""),
        (r"^\s*(\\text\{)?\s*(?:[Oo]ption|[Cc]hoice)(?=[ }]+\(?[A-J]\b)", r"\1"),
        (rf"(?<=\d)(?:\^\{{(?:\\text\{{\s*{ORDINAL}\s*\}}|{ORDINAL})\}}|\^?\\text\{{\s*{ORDINAL}\s*\}})", ""),
        (r"^(\\text\{)?(\d*1st|\d*2nd|\d*3rd|\d+th)(?(1)\})$", lambda m: m[2][:-2]),
        # Thousands separators that can be nothing else, then spacing
        (r"(?<![\d.])(0|\d{4,})\{,\}(?=\d)", r"\1."),
        (r"(?<=\d)(?:\{,\}|,\\!|\\,|\\ |\\thinspace)\s*(?=\d{3}(?!\d))", ""),
        (r"(?<![\d.,^_])(\d{1,3})((?: \d{3})+)(?![\d/])", lambda m: m[1] + m[2].replace(" ", "")),
        (r"(?<!\\)\{(\d{1,3}(?:,\d{3})+)\}", lambda m: "{" + m[1].replace(",", "") + "}"),
        (r"(?<=\d)\{,\}(?=\d)", "."),
        (r"\{([,:])\}", r"\1"),
        # Omega is a unit if it is set off from its number. In `2\Omega` it is as likely a variable.
        (r"(?<=\d)\s*(?:\\[,;: ]|~)\s*([kM]?)\s*\\Omega\s*$", r"\\text{\1\\Omega}"),
        (r"(?<=\d)\s*(?:\\[,;: ]|~)?\s*\\text\{\s*([kMm])\s*\}\s*\\Omega\s*$", r"\\text{\1\\Omega}"),
        (r"^(\s*(?:\d{2,}|\d*\.\d+))\s*\\Omega\s*$", r"\1\\text{\\Omega}"),
        (r"(?<!\\)\\[,;:! ]|~|\\text\{\s*\}|(?<![_^])\{\s*\}(?=\s*(?:[_^]|$))", " "),
        # One spelling for each symbol
        (rf"\\(le|ge|ne)q(?:slant)?{END}", r"\\\1"),
        (r"<=", r"\\le "),
        (r">=", r"\\ge "),
        (rf"\\lt{END}", "<"),
        (rf"\\gt{END}", ">"),
        (rf"\\varnothing{END}|\\\{{\s*\\\}}", r"\\emptyset "),
        (r"\\mathbb\s*(?:\{R\}|R)\^\{?\+\}?", r"(0,\\infty)"),
        (r"\\mathbb\s*(?:\{R\}|R)", REALS),
        (r"(?i)^\s*(\\text\{)?\s*(?:all|any) real(?:s| numbers?)?\.?\s*(?(1)\})\s*x?$", REALS),
        (
            r"(?i)^\s*(\\text\{)?\s*(?:no (?:real )?solutions?|(?:the )?empty set|\u65e0\u89e3)\.?\s*(?(1)\})\s*$",
            r"\\emptyset",
        ),
        (rf"\\backslash{END}", r"\\setminus"),
        (r"\^\s*(?:\{\s*\\prime\s*\}|\\prime)", "'"),
        (r"\+\s*\\infty", r"\\infty"),
        (rf"\^\s*\{{\s*\\circ\s*\}}|\^\s*\\circ{END}|\\(?:text)?degree{END}", "\u00b0"),
        (rf"(?<=\d)\s*\^\s*(?:\{{\s*(?:o|\\text\{{o\}})\s*\}}|o{END})", "\u00b0"),
        (r"\\text\{\s*\\?%\s*\}|\\%|\\text\{\s*percent\s*\}|\bpercent\b", "%"),
        *NOTATIONS,
        # What parts one answer from the next
        (r"\\text\{([^{}]*)\}", _text_cut_at_connectives),
        (rf"\\vee{END}|\s(?:{OR})\s|\u6216\u8005?", r" \\lor "),
        (rf"\\wedge{END}|\s(?:{AND})\s|\u4e14", r" \\land "),
        (r"(?<!\\);", ","),
        (rf"(?:(?<!\\)\\q?quad{END}\s*)+", _wide_space),
        (r"^(?!.*\\begin)(.*\\\\.*)$", _lines_as_list),
        (r"(=[^=,]*\d)\s+(?=[a-zA-Z](?:_\{?\w\}?)?\s*=)", r"\1,"),
        (r",\s*(,|\\lor|\\land)", r" \1"),
        # Python and plain text
        (r"\b(?:np|math)\.", ""),
        (r"\*\*", "^"),
        (r"\*", r"\\cdot "),
        (rf"(?<![a-zA-Z\\{{])({FUNCTIONS}){END}", r"\\\1"),
        (r"(?<=\d)\.(?=\s*/)", ""),
        (rf"(?<![a-zA-Z^_\d.])(?!{WITH_EULER})(\d+\.?\d*|\.\d+)[eE]\+?(-?\d+)(?![\d.^a-zA-Z])", r"\1\\times 10^{\2}"),
        # Arguments without braces
        (r"(\\sqrt(?:\[\d+\])?)\s*\(([^()]*)\)", r"\1{\2}"),
        (r"(\\sqrt(?:\[\d+\])?)\s+(-?\d+(?:\.\d+)?)", r"\1{\2}"),
        (r"(?s).+", lambda whole: with_braced_arguments(whole[0])),
        (r"\\log_(\d)(\d+)(?=\s*(?:$|[-+=,)}]))", r"\\log_{\1} \2"),  # with nothing after it, the base is one digit
        (r"([_^])\s*(-?\d+)", r"\1{\2}"),
        (r"\^\s*\(([^()]*)\)", r"^{\1}"),
        (r"\s+", " "),
    ]
]


def normalize(answer: str) -> str:
    if answer.isascii() and answer.removeprefix("-").isdigit():  # as most answers are, and no rule changes those
        return answer
    text = " ".join(as_latex(answer).split())
    for pattern, replacement in REWRITES:
        text = pattern.sub(replacement, text)  # type: ignore[call-overload]
    return text.strip().rstrip(".,").strip()


def without_spaces(text: str) -> str:
    """Remove the text's spaces, except between digits, since `6 1/8` is not `61/8`."""
    return re.sub(r"(?<!\d) | (?!\d)", "", text)


def without_text_commands(text: str) -> str:
    return re.sub(r"\\text\{([^{}]*)\}", r"\1", text).strip()
