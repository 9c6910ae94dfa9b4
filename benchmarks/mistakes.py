"""Seeded typing mistakes."""

import re
from string import ascii_lowercase

# One letter for another that may sound the same.
SOUNDS = {"a": "eo", "e": "ai", "i": "ey", "o": "au", "u": "o", "y": "i", "c": "ks", "k": "c"}
SOUNDS |= {"s": "cz", "z": "s", "g": "j", "j": "g", "m": "n", "n": "m"}


def slips(text):
    """Every way to drop one letter, and every way to swap two."""
    letters = [at for at, char in enumerate(text) if char.isalpha()]
    dropped = [text[:at] + text[at + 1 :] for at in letters]
    swapped = [
        text[:n] + text[n + 1] + text[n] + text[n + 2 :] for n in letters if n + 1 in letters
    ]
    return dropped + [slip for slip in swapped if slip.lower() != text.lower()]


def by_finger(rng, word):
    at, letter = rng.randrange(len(word)), rng.choice(ascii_lowercase)
    head, tail = word[:at], word[at:]
    return head + rng.choice([tail[1:], letter + tail, letter + tail[1:], tail[1::-1] + tail[2:]])


def by_sound(rng, word):
    at = rng.randrange(len(word))
    return word[:at] + rng.choice(SOUNDS.get(word[at], word[at])) + word[at + 1 :]


def by_doubling(rng, word):
    if doubled := [found.start() for found in re.finditer(r"(.)\1", word)]:
        at = rng.choice(doubled)
        return word[:at] + word[at + 1 :]
    at = rng.randrange(1, len(word))
    return word[:at] + word[at] + word[at:]


def mistyped(rng, word, mistakes=1):
    """Each mistake is by finger, by sound or by doubling, with the odds 2:1:1."""
    seen = [word]
    while len(seen) <= mistakes:
        typed = rng.choice([by_finger, by_finger, by_sound, by_doubling])(rng, seen[-1])
        seen += [typed] * (typed not in seen)
    return seen[-1]
