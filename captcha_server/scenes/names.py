"""The objects' names, and the question about each one in every language.

questions.csv has a column for each language. Its first row is the sentence, and each later row is an object
in the grammatical form that fills the sentence's {}. Asterisks enclose what is bold.
The sentences and names are model-translated, and not checked by speakers.
"""

import csv
from pathlib import Path

with Path(__file__).with_name("questions.csv").open(encoding="utf-8", newline="") as file:
    PHRASES = {row.pop("name"): row for row in csv.DictReader(file)}
SENTENCES = PHRASES.pop("sentence")
OBJECTS: tuple[str, ...] = tuple(PHRASES)


def questions(name: str) -> dict[str, str]:
    """The whole question about an object by language, with its one bold part between asterisks."""
    return {
        language: sentence.format(PHRASES[name][language]).replace("* *", " ").replace("**", "")
        for language, sentence in SENTENCES.items()
    }
