"""Rewriting an answer's LaTeX so that notation which means the same looks the same."""

import re

from tandem_rlvr.grading.extract import final_answer

UNICODE = str.maketrans(
    {
        "\u2212": "-", "\u2013": "-", "\u00d7": r"\times ", "\u00b7": r"\cdot ", "\u00f7": r"\div ",
        "\u03c0": r"\pi ", "\u221a": r"\sqrt ", "\u221e": r"\infty ", "\u00b0": r"^\circ ", "\u00b1": r"\pm ",
        "\u2264": r"\le ", "\u2265": r"\ge ", "\u2260": r"\ne ", "\u222a": r"\cup ", "\u2208": r"\in ",
        "\u00b2": "^2", "\u00b3": "^3", "\u00bd": r"\frac12", "\u00bc": r"\frac14", "\u00be": r"\frac34",
        "\u2248": r"\approx ", "\u2205": r"\emptyset ", "\uff0c": ",", "\u00a0": " ", "\u202f": " ", "\u2009": " ",
    }
)  # fmt: skip
END = r"(?![a-zA-Z])"
ARGUMENT = r"\s*(\d|[a-zA-Z]|\\[a-zA-Z]+)"
FUNCTIONS = "arcsin|arccos|arctan|sinh|cosh|tanh|sin|cos|tan|log|ln|exp|sqrt|pi"

REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        # Delimiters, sizes and fonts
        (r"\\\$", "\u00a4"),  # a currency sign, kept apart from the dollars that open math mode
        (r"\$|(?<!\\)\\[()\[\]]", " "),
        (r"\\(?:left|right)\.", " "),
        (rf"\\(?:left|right|[bB]igg?[lr]?|displaystyle|textstyle|rm|bf){END}", ""),
        (rf"\\[dtc](frac|binom){END}", r"\\\1"),
        (r"\\(?:mathrm|text|mathit|operatorname)\s*\{\s*([ei])\s*\}", r" \1"),
        (rf"\\(?:operatorname|mathrm|text)\s*\{{({FUNCTIONS})\}}", r"\\\1 "),
        (r"\\(?:mathbf|boldsymbol|bm|mathit|underline)\s*\{([^{}]*)\}", r" \1 "),
        (r"\\(?:textbf|textit|textrm|textnormal|textsf|texttt|mathrm|mbox|text|operatorname)\s*\{", r"\\text{"),
        (r"\\(?:begin|end)\{(?:aligned|gathered)\}", " "),
        (r"\\(begin|end)\{[bp]?(?:small)?matrix\}", r"\\\1{pmatrix}"),
        (r"[(\[]\s*\\begin\{array\}\{[lcr]*\}(.*?)\\end\{array\}\s*[)\]]", r"\\begin{pmatrix}\1\\end{pmatrix}"),
        # Thousands separators that can be nothing else, then spacing
        (r"(?<=\d)(?:\{,\}|,\\!|\\,|\\ |\\thinspace)\s*(?=\d{3}(?!\d))", ""),
        (r"(?<![\d.,^_])(\d{1,3})((?: \d{3})+)(?![\d/])", lambda m: m[1] + m[2].replace(" ", "")),
        (r"(?<!\\)\{(\d{1,3}(?:,\d{3})+)\}", lambda m: "{" + m[1].replace(",", "") + "}"),
        (r"(?<=\d)\{,\}(?=\d)", "."),
        (r"\{([,:])\}", r"\1"),
        (rf"(?<!\\)\\(?:[,;:! ]|q?quad{END})|~|\\text\{{\s*\}}|\{{\s*\}}(?=\^)", " "),
        # One spelling for each symbol
        (rf"\\(le|ge|ne)q(?:slant)?{END}", r"\\\1"),
        (r"<=", r"\\le "),
        (r">=", r"\\ge "),
        (rf"\\lt{END}", "<"),
        (rf"\\gt{END}", ">"),
        (rf"\\varnothing{END}|\\\{{\s*\\\}}", r"\\emptyset "),
        (r"\\mathbb\s*\{R\}", r"(-\\infty,\\infty)"),
        (r"\+\s*\\infty", r"\\infty"),
        (rf"\^\s*\{{\s*\\circ\s*\}}|\^\s*\\circ{END}|\\(?:text)?degree{END}", "\u00b0"),
        (r"\\text\{\s*\\?%\s*\}|\\%|\\text\{\s*percent\s*\}|\bpercent\b", "%"),
        (r"\\text\{\s*,?\s*(?:or|and)\s*\}|\s(?:or|and)\s|(?<!\\);", ","),
        (r",\s*,", ","),
        # Python and plain text
        (r"\b(?:np|math)\.", ""),
        (r"\*\*", "^"),
        (r"\*", r"\\cdot "),
        (rf"(?<![a-zA-Z\\{{])({FUNCTIONS}){END}", r"\\\1"),
        (r"(?<=\d)\.(?=\s*/)", ""),
        (r"(?<![a-zA-Z^_\d.])(\d+\.?\d*|\.\d+)[eE]\+?(-?\d+)(?![\d.^a-zA-Z])", r"\1\\times 10^{\2}"),
        # Arguments without braces
        (r"\\sqrt\s*\(([^()]*)\)", r"\\sqrt{\1}"),
        (r"\\sqrt\s+(\d+)", r"\\sqrt{\1}"),
        (rf"\\sqrt{END}{ARGUMENT}", r"\\sqrt{\1}"),
        (rf"\\frac{END}{ARGUMENT}", r"\\frac{\1}"),
        (rf"(\\frac\s*\{{[^{{}}]*\}}){ARGUMENT}", r"\1{\2}"),
        (r"([_^])\s*(-?\d+)", r"\1{\2}"),
        (r"\^\s*\(([^()]*)\)", r"^{\1}"),
        (r"\s+", " "),
    ]
]


def normalize(answer: str) -> str:
    text = (final_answer(answer) or answer).translate(UNICODE)
    for pattern, replacement in REWRITES:
        text = pattern.sub(replacement, text)  # type: ignore[call-overload]
    return text.strip().rstrip(".,").strip()


def without_spaces(text: str) -> str:
    """A space between digits stays: `6 1/8` is not `61/8`."""
    return re.sub(r"(?<!\d) | (?!\d)", "", text)


def without_text_commands(text: str) -> str:
    return re.sub(r"\\text\{([^{}]*)\}", r"\1", text).strip()
