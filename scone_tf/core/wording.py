"""The sentences that stand for classes before a text tower."""

import re
from typing import Any

from scone_tf.core.errors import BadSetting

DEFAULT_PHRASE = "this is a photo of {}."
MOST_CHARACTERS = 1000


def words_of(name: Any) -> str:
    """A folder's name as people say it: 'black footed albatross' for 001.Black_footedAlbatross."""
    text = re.sub(r"^\d+[._](?=\s*[^\W\d_])", "", str(name)[:MOST_CHARACTERS])
    text = re.sub("(?<=[a-z])(?=[A-Z])", " ", text)
    return " ".join(re.sub("[_/-]", " ", text).lower().split())


def check_phrase(phrase: Any) -> None:
    if not isinstance(phrase, str) or "{}" not in phrase or len(phrase) > MOST_CHARACTERS:
        raise BadSetting(
            f"`phrase` is {phrase!r:.80}. Give a short sentence with {{}} where the class goes, as "
            "in 'a satellite photo of {}'."
        )


def sentence(name: Any, phrase: str = DEFAULT_PHRASE, description: str = "") -> str:
    """A `description` takes the name's place."""
    return phrase.replace("{}", description or words_of(name))
