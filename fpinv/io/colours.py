"""Which of some files or channels are the red, the green and the blue ones, as far as their names tell."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

WORDS = {"red": 0, "r": 0, "green": 1, "g": 1, "blue": 2, "b": 2}
TOKEN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
LIGHT_NM = range(350, 1101)
LEAST_GAP_NM = 20  # between two colours; closer numbers only count something


def by_colour(names: Sequence[str]) -> list[list[int]] | None:
    """The indices of the red names, of the green and of the blue, by a word or by a wavelength. Others are left out."""
    if len(names) < 3:
        return None
    tokens = [[token.lower() for token in TOKEN.findall(name)] for name in names]
    counts = [Counter(token for token in each if token in WORDS or _is_wavelength(token)) for each in tokens]
    # What nearly all the names have tells nothing, as the r of r3_c4_g does.
    common = Counter({word: sorted(count[word] for count in counts)[len(names) // 5] for word in WORDS})
    telling = [count - common for count in counts]
    numbers = Counter(token for count in telling for token in count if token not in WORDS)
    meanings = [{word: WORDS[word] for word in WORDS if word[1:]}, WORDS]
    if wavelengths := _three_colours(numbers, len(names)):
        meanings.append({token: colour for colour, token in enumerate(wavelengths)})
    for meaning in meanings:
        colours = [{meaning[token] for token in count if token in meaning} for count in telling]
        groups = [[index for index, found in enumerate(colours) if found == {colour}] for colour in range(3)]
        if all(groups):
            return groups
    return None


def _is_wavelength(token: str) -> bool:
    return token.isdigit() and len(token) <= 4 and token[0] != "0" and int(token) in LIGHT_NM


def _three_colours(numbers: Counter[str], names: int) -> list[str]:
    """The three commonest numbers that not all the names have, the longest first, if they may be colours."""
    commonest = [token for token, count in numbers.most_common() if count < names][:3]
    commonest.sort(key=int, reverse=True)
    apart = all(int(longer) - int(shorter) >= LEAST_GAP_NM for longer, shorter in pairwise(commonest))
    return commonest if len(commonest) == 3 and apart else []
