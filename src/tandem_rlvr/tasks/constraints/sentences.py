"""Counting sentences. IFEval leaves that to a trained English splitter, so this rule is our own."""

import re
from itertools import pairwise

TITLE = r"Mrs?|Ms|Mx|Dr|Prof|St|Mt|Gen|Capt|Rev|Sen|vs|cf|approx|e\.g|i\.e|No(?=\. \d)|Fig(?=\. \d)"
# These may end a sentence or not, which only the next word shows.
SHORTENED = (
    r"(?<!\ba )(?<!\ban )(?<![Vv]itamin )(?<![Pp]lan )[A-Z]|(?:[A-Za-z]\.){1,4}[A-Za-z]|Ph\.D|Jr|Sr|Inc|Ltd|Co|etc"
)
OPENERS = (
    "A|An|The|This|That|These|Those|There|Then|I|It|Its|He|She|We|You|They|His|Her|Our|Your|Their|My|But|And|So|If|In"
    "|On|At|As|For|When|While|What|Why|How|However|Some|Many|Most|All|Each|Every|Now|Here|Please|Do|Nobody|No"
)
CLOSERS = "\"')\\]*_\u201d\u2019\u00bb\u300d\u300f\uff09"
# The full stops of Chinese and Japanese, of India's scripts, and of Arabic, Urdu, Armenian, Amharic and Burmese.
OTHER_STOPS = "\u3002\uff01\uff1f\u0964\u0965\u061f\u06d4\u0589\u1362\u104b"
MARKS = re.compile(
    rf"^[ \t*#]*+(?:\d{{1,3}}|[a-zA-Z]|[IVX]{{2,4}})\.(?=[ \t*]++\S)"  # the number of an item in a list
    rf"|\b(?:{TITLE})\."
    rf"|\b(?:{SHORTENED})\.(?![{CLOSERS}]*+(?:[ \t]*+(?:\n|\Z)| +(?:{OPENERS})\b(?!\.)))"
    rf"|(?:[.!?][\"\u201d\u2019)]|\.\.\.)(?= [a-z])"  # the sentence goes on after a quotation or a pause
    rf"|(?P<end>(?<![.!?])[.!?]++[{CLOSERS}]*+(?=\s|\Z)|[{OTHER_STOPS}]++[{CLOSERS}]*+)",
    re.MULTILINE,
)


def count_sentences(text: str) -> int:
    """Count the text's sentences. A sentence has a letter or a digit in it, so a row of full stops is not one."""
    edges = [0, *(mark.end() for mark in MARKS.finditer(text) if mark["end"]), len(text)]
    return sum(any(map(str.isalnum, text[start:end])) for start, end in pairwise(edges))
