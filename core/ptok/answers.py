"""Reads the answer out of a model's text: a letter, an option's text, or a count.

The cascade follows IPT's section 7.2: answer tags, \\boxed{}, "the answer is", bold, and last the
plain text.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from string import ascii_uppercase

_UNITS = re.split(
    " ",
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen",
)
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_NUMBERS = {word: n for n, word in enumerate(_UNITS)} | {"none": 0, "no": 0, "a single": 1}
for _ten, _word in enumerate(_TENS, 2):
    _NUMBERS[_word] = 10 * _ten
    _NUMBERS |= {f"{_word}{s}{_UNITS[n]}": 10 * _ten + n for n in range(1, 10) for s in "- "}
_WORDS = "|".join(sorted(_NUMBERS, key=len, reverse=True))
# Not part of a decimal, and not the "no" of "No, there are two."
_NUMBER = rf"(?<![\w.])(\d{{1,3}}(?:,\d{{3}})+|\d{{1,9}}|(?!no,)(?:{_WORDS}))(?!\w|\.\d)"
_HEDGE = r"(?:(?:only|just|exactly|about|actually|in total|a total of) )*"
_COUNT_PHRASES = (
    rf"\b(?:total|count|number)(?: of [\w ]+?)?(?: is| of|:) {_HEDGE}{_NUMBER}",
    rf"{_NUMBER}(?: \w+){{0,2}} (?:in total|in all|altogether)",
    rf"\b(?:there (?:are|is|appears? to be)|I (?:can )?(?:see|count)) {_HEDGE}{_NUMBER}",
    rf"(?:\b(?:so|therefore|thus|hence),?|\d =) {_HEDGE}{_NUMBER}",
)
_CONCLUSION = r"\b(?:therefore|thus|hence|so,)(?=([^.\n]*))"
_STATEMENTS = (
    r"<answer>(.*?)(?:</answer>|$)",
    r"\\boxed\{(?:\\text\w*\{)?([^{}]*)",
    r"\b(?:answer|(?:correct|best|right) (?:option|choice))\b"
    r"(?:[^.:\n]{0,40}?\b(?:is|would be)\b\W*?|\**:)[\s:*]*(?=([^\n]+))",
)


def _matches(pattern: str, text: str) -> list[str]:
    """The last match first: a conclusion comes after the reasoning."""
    return re.findall(pattern, text, re.I | re.S)[::-1]


def _statements(text: str) -> Iterator[str]:
    """What the text marks as its answer, the most explicit first."""
    for pattern in _STATEMENTS:
        yield from (found.strip() for found in _matches(pattern, text))


def _bold(text: str) -> list[str]:
    return _matches(r"\*\*([^*\n]+)\*\*", text)


def _value(number: str) -> str:
    return str(_NUMBERS[number.lower()] if number[0].isalpha() else int(number.replace(",", "")))


def _count(text: str) -> str | None:
    for statement in _statements(text):
        if found := re.search(_NUMBER, statement, re.I):
            return _value(found[1])
    for bold in _bold(text):
        if found := re.match(_NUMBER, bold, re.I):
            return _value(found[1])
    for pattern in _COUNT_PHRASES:
        numbers = [_value(number) for number in _matches(pattern, text)]
        # "There are 3 cats. There is no dog": a passing "no" does not undo a count.
        if numbers:
            return next((n for n in numbers if n != "0"), "0")
    if found := re.match(rf"\W*{_NUMBER}", text, re.I) or re.search(_NUMBER, text, re.I):
        return _value(found[1])
    return "0" if re.search(r"(?i)(?:n't|\bnot|cannot) (?:\w+ ){0,3}any\b", text) else None


def _named_options(text: str, choices: Sequence[str]) -> list[tuple[int, str]]:
    """(where, letter) for each time that an option's own text appears, in order."""
    spans = []
    for letter, choice in zip(ascii_uppercase, choices, strict=False):
        if choice.strip() and choice != letter:
            words = [re.escape(name.strip().rstrip(".")) for name in choice.split(" | ")]
            words += [word for word, n in _NUMBERS.items() if str(n) == choice]
            for found in re.finditer(rf"(?<!\w)(?:{'|'.join(words)})(?!\w)", text, re.I):
                spans.append((found.start(), found.end(), letter))
    # "front" inside "front left" is no mention of its own.
    inner = {s for s in spans for t in spans if s[:2] != t[:2] and t[0] <= s[0] and s[1] <= t[1]}
    return sorted((start, letter) for start, _, letter in set(spans) - inner)


def _letter(text: str, choices: Sequence[str]) -> str | None:
    letters = f"[{ascii_uppercase[: len(choices)]}]"
    # "A chair" and "I think" name no option; "A is closer" and "point A lies" do.
    word = r"(?:(?<!oint )(?<!ption )[AI] (?!is\b|and\b|or\b|appears\b|seems\b|because\b)[a-z])"
    bare = rf"(?<![\w'-])(?!{word})({letters})(?![\w'-])"
    bracketed = rf"[(\[<]({letters})[)\]>]"

    # What is only denied, or compared with, is not the answer.
    name = rf"(?:(?:[Pp]oint|[Oo]ption) )?\(?{letters}(?![\w'-])\)?"
    text = re.sub(
        rf"\b(?:than|not|compared (?:to|with)|unlike) {name}(?: (?:and|or) {name})*", "", text
    )
    text = re.sub(rf"(?<!\w){name} is (?:not|wrong|incorrect)\b", "", text)

    def alone(piece: str) -> str | None:
        """The option that a piece of text opens with, or consists of."""
        found = re.match(rf"\W*?(?:{bracketed}|({letters})\W*$|({letters})[.):]\s)", piece)
        found = found or re.fullmatch(rf"\W*({letters})\W*", piece, re.I)
        return found[found.lastindex or 0].upper() if found else None

    for statement in _statements(text):
        mentions = [(found.start(), found[1]) for found in re.finditer(bare, statement)]
        mentions += _named_options(statement, choices)
        if letter := alone(statement) or min(mentions, default=(0, None))[1]:
            return letter
    bold = {alone(re.sub(r"(?i)^(point|option) ", "", piece)) for piece in _bold(text)} - {None}
    if len(bold) == 1:  # where several options are bold, it is only emphasis
        return bold.pop()
    text = text.replace("**", "")
    if len(marked := set(re.findall(bracketed, text))) == 1:
        return marked.pop()
    # A conclusion such as "Therefore, point B is closer than point A" names its option first.
    for conclusion in _matches(_CONCLUSION, text):
        if named := _named_options(conclusion, choices):
            return named[0][1]
        if found := re.search(bare, conclusion):
            return found[1]
    if named := _named_options(text, choices):
        return named[0][1]
    if len(marked) < len(choices) and (letter := alone(text)):
        return letter
    claims = re.findall(
        rf"{bare}\)?(?:, [^.]*?,)? (?:is|appears|seems)[^.]{{0,30}}?\b(\w+(?:er|est))\b", text
    )
    claims += [
        (letter, word)
        for word, letter in re.findall(
            rf"\b(\w+(?:er|est))\b[^.,]{{0,40}}? is (?:[Pp]oint )?\(?{bare}", text
        )
    ]
    if claims and len({claim[1] for claim in claims}) == 1:
        letter, word = claims[0]
        # Of two points, where the options ask for the closer one.
        opposed = len(choices) == 2 and "closer" in choices[0] and word in ("farther", "further")
        return "BA"["AB".index(letter)] if opposed else letter
    return next(reversed(re.findall(bare, text)), None)


def _option_by_name(text: str, choices: Sequence[str]) -> str | None:
    for piece in (*_statements(text), *_bold(text), *_matches(_CONCLUSION, text), text):
        if named := _named_options(piece, choices):
            return named[0][1]
    return None


def _clean(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("</s>", "").strip()


def read_answer(text: str, choices: Sequence[str] = (), *, count: bool = False) -> str | None:
    """A letter where there are `choices`, digits with `count`, and otherwise the stated answer or
    the whole text. None if there is nothing to read."""
    text = _clean(text)
    if choices:
        return _letter(text, choices)
    if count:
        return _count(text)
    return next(_statements(text), text).strip(" *.\n") or None


def is_right(
    text: str, answer: str, choices: Sequence[str] = (), lettered: bool = True
) -> bool | None:
    """Compare a model's text with the true answer. None if the text gives no answer.

    Unless `lettered`, the model saw no letters, so it has to name an option. " | " separates an
    option's names.
    """
    if choices and not lettered:
        named = _option_by_name(_clean(text), choices)
        return None if named is None else named == read_answer(answer, choices)
    if not choices and re.fullmatch(r"\(?[A-Z]\)?", answer.strip()):
        # A letter, with no options to go by.
        choices = ascii_uppercase[: max(8, ord(answer.strip(" ()")) - ord("A") + 1)]
    count = not choices and answer.strip().isdecimal()
    given = read_answer(text, choices, count=count)
    truth = read_answer(answer, choices, count=count) or answer
    return None if given is None else given.casefold() == truth.casefold()
