"""IFEval's 25 kinds of instruction (Zhou et al. 2023), under its strict rule. Parameters have the set's own names."""

import json
import operator
import re
from collections.abc import Callable
from functools import cache
from typing import Any, Literal

from tandem_rlvr.tasks.constraints.sentences import count_sentences

Relation = Literal["less than", "at least"]
COMPARE = {"less than": operator.lt, "at least": operator.ge}
WORD_WITH_PARTS = re.compile(r"\w+(?:[-./]\w+)*")


@cache
def _detectors() -> Any:
    """Return the factory of language detectors.

    It is seeded and its languages are sorted, so that verdicts are repeatable.
    """
    from importlib.resources import files

    from langdetect import DetectorFactory

    factory = DetectorFactory()
    profiles = sorted((files("langdetect") / "profiles").iterdir(), key=lambda file: file.name)
    factory.load_json_profile([profile.read_text(encoding="utf-8") for profile in profiles])
    factory.set_seed(0)
    return factory


def languages() -> set[str]:
    return {name.partition("-")[0] for name in _detectors().get_lang_list()}


def response_language(text: str, language: str) -> bool:
    """Say whether the text is in this language. One without letters is not, though IFEval passes it as any language."""
    from langdetect import LangDetectException

    (detector := _detectors().create()).append(text)
    try:
        return detector.detect().partition("-")[0] == language.partition("-")[0]
    except LangDetectException:
        return False


def existence(text: str, keywords: list[str]) -> bool:
    return all(keyword.lower() in text.lower() for keyword in keywords)


def frequency(text: str, keyword: str, frequency: int, relation: Relation) -> bool:
    return COMPARE[relation](text.lower().count(keyword.strip().lower()), frequency)


def forbidden_words(text: str, forbidden_words: list[str]) -> bool:
    return not any(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text, re.IGNORECASE) for word in forbidden_words)


def letter_frequency(text: str, letter: str, let_frequency: int, let_relation: Relation) -> bool:
    return frequency(text, letter, let_frequency, let_relation)


def number_sentences(text: str, num_sentences: int, relation: Relation) -> bool:
    return COMPARE[relation](count_sentences(text), num_sentences)


def number_paragraphs(text: str, num_paragraphs: int) -> bool:
    return len(_parts(text, "***")) == num_paragraphs


def _parts(text: str, divider: str) -> list[str]:
    """Split the text at the divider. The list is empty if two dividers have nothing between them."""
    parts = [part.strip() for part in text.split(divider)]
    return list(filter(None, parts)) if all(parts[1:-1]) else []


def number_words(text: str, num_words: int, relation: Relation) -> bool:
    return COMPARE[relation](len(re.findall(r"\w+", text)), num_words)


def nth_paragraph_first_word(text: str, num_paragraphs: int, nth_paragraph: int, first_word: str) -> bool:
    paragraphs = list(filter(str.strip, text.split("\n\n")))
    if len(paragraphs) != num_paragraphs or not 0 < nth_paragraph <= num_paragraphs:
        return False
    word = paragraphs[nth_paragraph - 1].split()[0].lstrip("'\"")
    return re.split(r"""[.,?!'"]""", word)[0].lower() == first_word.lower()


def number_placeholders(text: str, num_placeholders: int) -> bool:
    return len(re.findall(r"\[[^\[\]\n]*\]", text)) >= num_placeholders


def postscript(text: str, postscript_marker: str) -> bool:
    marker = re.escape(postscript_marker.strip()).replace(r"\.", r"\.\s?").removesuffix(r"\s?")
    return bool(re.search(marker, text, re.IGNORECASE))


def number_bullet_lists(text: str, num_bullets: int) -> bool:
    return len(re.findall(r"^[^\S\n]*+(?:\*[^*]|-)", text, re.MULTILINE)) == num_bullets


def constrained_response(text: str) -> bool:
    return any(f"My answer is {word}." in text for word in ("yes", "no", "maybe"))


def number_highlighted_sections(text: str, num_highlights: int) -> bool:
    found = (part for stars in (r"\*", r"\*\*") for part in re.findall(rf"{stars}([^\n*]*){stars}", text))
    return len(list(filter(str.strip, found))) >= num_highlights


def multiple_sections(text: str, section_spliter: str, num_sections: int) -> bool:
    return len(re.findall(rf"{re.escape(section_spliter.strip())}\s?\d+", text)) >= num_sections


def json_format(text: str) -> bool:
    try:
        json.loads(re.sub(r"\A```(?:json)?|```\Z", "", text.strip(), flags=re.IGNORECASE))
    except (ValueError, RecursionError):
        return False
    return True


def title(text: str) -> bool:
    between = (line.partition("<<")[2].rpartition(">>")[0] for line in text.split("\n"))
    return any(words.strip("<> \t") for words in between)


def two_responses(text: str) -> bool:
    parts = _parts(text, "******")
    return len(parts) == 2 and parts[0] != parts[1]


def repeat_prompt(text: str, prompt_to_repeat: str) -> bool:
    return text.strip().lower().startswith(prompt_to_repeat.strip().lower())


def end_checker(text: str, end_phrase: str) -> bool:
    return text.strip().strip('"').lower().endswith(end_phrase.strip().lower())


def quotation(text: str) -> bool:
    return len(text := text.strip()) > 1 and text[0] == text[-1] == '"'


def capital_word_frequency(text: str, capital_frequency: int, capital_relation: Relation) -> bool:
    return COMPARE[capital_relation](sum(word.isupper() for word in WORD_WITH_PARTS.findall(text)), capital_frequency)


def english_capital(text: str) -> bool:
    return text.isupper() and response_language(text.lower(), "en")  # the detector skips most letters in capitals


def english_lowercase(text: str) -> bool:
    return text.islower() and response_language(text, "en")


def no_comma(text: str) -> bool:
    return "," not in text


FAMILIES: dict[str, list[Callable[..., bool]]] = {
    "keywords": [existence, frequency, forbidden_words, letter_frequency],
    "language": [response_language],
    "length_constraints": [number_sentences, number_paragraphs, number_words, nth_paragraph_first_word],
    "detectable_content": [number_placeholders, postscript],
    "detectable_format": [
        *(number_bullet_lists, constrained_response, number_highlighted_sections),
        *(multiple_sections, json_format, title),
    ],
    "combination": [two_responses, repeat_prompt],
    "startend": [end_checker, quotation],
    "change_case": [capital_word_frequency, english_capital, english_lowercase],
    "punctuation": [no_comma],
}
CHECKS = {f"{family}:{check.__name__}": check for family, checks in FAMILIES.items() for check in checks}
