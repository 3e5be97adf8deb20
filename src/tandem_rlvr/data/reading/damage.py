"""Recognising the damage that JSON, spreadsheets and wrong encodings do to a problem or an answer."""

import re

# In JSON, a single backslash makes a control character of a LaTeX command's first letter.
ESCAPES = {"\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}
COMMANDS = (
    "\b[a-z]+|\f(?:rac|orall|lat|box|rown)|\n(?:eq|abla|otin|[lg]eq|subseteq|ewline)"
    "|\r(?:ight[a-z]*|angle|floor|ceil|brace|vert|ho)"
    "|\t(?:imes|ext[a-z]*|heta|frac|binom|riangle[a-z]*|ilde|herefore|anh)"
)
SHORT_COMMANDS = "\n(?:u|e|i|eg|ot|mid)|\rm|\t(?:an|au|o|op)"  # may as well be white space and a word
LOST_BACKSLASH = re.compile(f"(?:({COMMANDS})|({SHORT_COMMANDS})(?![).]))(?![a-zA-Z])|(\\\\[$]|[$]+)")
MAY_HAVE_LOST_ONE = re.compile(f"[{''.join(ESCAPES)}][a-z]")

MONTH = "jan|feb|m[a\u00e4]r|mrz|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz]|ene|abr|ago|dic|f[e\u00e9]v|avr|juin"
DATE = re.compile(
    rf"\d\d?(?:[-/]|\. ?)(?:{MONTH})[a-z]?\.?(?:[- ]\d{{2,4}})?|(?:{MONTH})[a-z]?\.?-\d\d|\d\d?\u6708\d\d?\u65e5"
    r"|(?:\d\d?([-/.])\d\d?\1(?:19|20)\d\d|(?:19|20)\d\d([-/.])\d\d?\2\d\d?|\d\d?/\d\d?/\d\d)(?:[ T]0?0:00(?::00)?)?",
    re.IGNORECASE,
)
ASKS_FOR_A_DATE = re.compile(r"\b(?:dates?|birthday|calendar|(?:what|which) day)\b|\u65e5\u671f", re.IGNORECASE)
SPREADSHEET_ERROR = re.compile(r"#(?:[A-Z][A-Z/0]+[!?]|N/A)|Err:\d{3}|#{5,}")
# As Excel shows a long integer, and as a float is printed that was one.
ROUNDED_INTEGER = re.compile(r"-?\d[.,](?:\d{4,5}E\+(?:1[1-9]|[2-9]\d)|\d{9,16}[eE]\+(?:1[5-9]|[2-9]\d))")
# UTF-8, or another script's code page, read as Western text; and the sign for a character that was lost.
GARBLED = re.compile(
    "[\u00c2\u00c3\u00ce\u00cf][\u00a0-\u00bf\u20ac]|\u00e2[\u20ac\u02c6\u2030]|[\u00a1-\u00ff]{4}|\ufffd"
)
HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")


def with_backslashes(text: str, is_formula: bool = False) -> str:
    """Restore the LaTeX commands that JSON turned into control characters.

    Outside a formula, a command is restored only where the character can be nothing else.
    """
    if not MAY_HAVE_LOST_ONE.search(text):
        return text
    inline = False

    def restore(found: re.Match[str]) -> str:
        nonlocal inline
        inline ^= found[3] == "$"
        before = text[max(0, found.start() - 2) : found.start()]
        after_a_space = not found[0].startswith("\n") and re.fullmatch(r"|\S ", before)
        in_formula = (is_formula or inline) and not re.search(r"(?:\\\\|[.:;\n]) ?$", before)
        is_command = found[1] or (found[2] and (in_formula or after_a_space))
        return f"\\{ESCAPES[found[0][0]]}{found[0][1:]}" if is_command else found[0]

    return LOST_BACKSLASH.sub(restore, text)


def doubts_about(answer: str, statement: str) -> list[str]:
    """Return each reason to think that the answer is not the one that was typed."""
    doubts = []
    if DATE.fullmatch(answer) and not ASKS_FOR_A_DATE.search(statement):
        doubts.append(f"the answer {answer} looks like a fraction that a spreadsheet turned into a date.")
    if SPREADSHEET_ERROR.fullmatch(answer):
        doubts.append(f"the answer is lost, as it holds the spreadsheet error {answer}.")
    if ROUNDED_INTEGER.fullmatch(answer):
        doubts.append(rf"the answer {answer} looks like a long integer that was rounded. Write it out, or use \times.")
    if answer.endswith("?") and " " in answer:
        doubts.append(f"the answer {answer!r:.60} is a question. Quote cells that hold the delimiter.")
    if garbled := GARBLED.search(statement) or GARBLED.search(answer):
        doubts.append(f"its text is garbled, as in {garbled[0]!r}. Save the file as UTF-8, or give --encoding.")
    return doubts
