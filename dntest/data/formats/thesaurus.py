"""Synonyms, from WordNet's database files or from a table of the user's."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from dntest.core.errors import DntestError
from dntest.data.formats.csv_io import read_csv, read_text
from dntest.data.texts import WORD

PARTS_OF_SPEECH = ("adj", "adv", "noun", "verb")


class Thesaurus:
    def __init__(self, entries: dict[str, list[str]]) -> None:
        self._entries = entries

    def of(self, word: str) -> list[str]:
        """Return a word's synonyms, capitalised as the word is."""
        found = self._entries.get(word.lower(), [])
        if len(word) > 1 and word.isupper():
            return [one.upper() for one in found]
        return [one[0].upper() + one[1:] for one in found] if word[0].isupper() else found


def read_thesaurus(path: str) -> Thesaurus:
    entries: dict[str, dict[str, None]] = defaultdict(dict)
    for word, synonym in _wordnet(Path(path)) if Path(path).is_dir() else _table(Path(path)):
        # A phrase would shift every later word, and so inflate the count of changed words.
        if synonym.lower() != word.lower() and WORD.fullmatch(synonym):
            entries[word.lower()][synonym] = None
    if not entries:
        raise DntestError(f"{path} gives no word a synonym. Each must be a single word.")
    return Thesaurus({word: list(found) for word, found in entries.items()})


def _table(path: Path) -> Iterator[tuple[str, str]]:
    remedy = "A table of synonyms has the columns 'word' and 'synonyms'."
    sheet = read_csv(path, ["word"], remedy)
    if sheet.column("synonym") is None:
        raise DntestError(f"{path} has no column called 'synonyms'. {remedy}")
    for word, cell in zip(sheet.values("word").values(), sheet.values("synonym").values(), strict=True):
        yield from ((word, synonym.strip()) for synonym in re.split("[,;|]", cell))


def _wordnet(folder: Path) -> Iterator[tuple[str, str]]:
    """Yield (word, synonym) pairs for every sense, commonest first. Proper nouns and stop words are left out."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    for part in PARTS_OF_SPEECH:
        if not ((folder / f"data.{part}").is_file() and (folder / f"index.{part}").is_file()):
            raise DntestError(f"{folder} lacks WordNet's data.{part} or index.{part}. Name the folder that has them.")
        senses = {}
        for fields in _records(folder / f"data.{part}"):
            words = (word.partition("(")[0] for word in fields[4 : 4 + 2 * int(fields[3], 16) : 2])
            senses[fields[0]] = [word for word in words if word.isalpha() and word.islower()]
        for word, _, count, *rest in _records(folder / f"index.{part}"):
            if word not in ENGLISH_STOP_WORDS:
                own = (senses[sense] for sense in rest[-int(count) :])
                yield from ((word, synonym) for sense in own if word in sense for synonym in sense)


def _records(path: Path) -> Iterator[list[str]]:
    return (line.partition("|")[0].split() for line in read_text(path).splitlines() if line[:1].strip())
