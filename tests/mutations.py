"""Random mutations of inputs. PRIORSVM_FUZZ sets the number of mutants of each kind."""

import os
import random

from priorsvm.exceptions import PriorSVMError

SEEDS = range(int(os.environ.get("PRIORSVM_FUZZ", 400)))
# fmt: off
PIECES = [*"()[]{}`'\",;.\n\t\0=<>*-+/#%\\ 0", "**", " not ", " in ", " and ", "1e999", "9" * 500,
          "lambda", "__import__", "log(", "é", "nan", "true", "[[", "\ufeff", "²", "class", "a"]
# fmt: on
def mutated(content, seed):
    chance = random.Random(seed)
    content = bytearray(content)
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(len(content) + 1)
        other = chance.randrange(len(content) + 1)
        options = [
            chance.choice(PIECES).encode(),
            b"",
            content[other : other + 12],
            chance.randbytes(1),
        ]
        content[at : at + chance.choice([0, 1, 1, 6])] = chance.choices(options, [6, 2, 2, 1])[0]
    return bytes(content)


def mutants(*originals):
    return [mutated(originals[seed % len(originals)], seed) for seed in SEEDS]


def attempt(read, *arguments):
    """What was read, or None if it was refused. Any foreign error fails the test."""
    try:
        return read(*arguments)
    except PriorSVMError:
        return None
