"""Each fuzzer tries a few seeded inputs. `make fuzz` sets FUZZ_SECONDS for more, and FUZZ_SEED picks others."""

import itertools
import os
import random
import time
import traceback
from collections import Counter

import pytest
from hypothesis import settings

from wheelyard.core.errors import BuildFailedError, InputError

SECONDS = float(os.environ.get("FUZZ_SECONDS", 0))
SEED = os.environ.get("FUZZ_SEED", "0")

if SECONDS:
    settings.register_profile("fuzz", settings.get_profile("seeded"), max_examples=int(50 * SECONDS))
    settings.load_profile("fuzz")


@pytest.fixture
def fuzz():
    def run(make, read, count):
        """`read` gets what `make` makes of a random generator. It may return, or refuse the input with a message.

        Return how many inputs had each result, which is what `read` returned or the code of its refusal.
        """
        results, crashes, slowest, end = Counter(), {}, (0, 0), time.monotonic() + SECONDS
        for number in itertools.takewhile(lambda n: n < count or time.monotonic() < end, itertools.count()):
            given, started = make(random.Random(f"{SEED}/{number}")), time.process_time()
            try:
                results[read(given) or "accepted"] += 1
            except (InputError, BuildFailedError) as refusal:
                results[refusal.code] += 1
                if not (refusal.hint and 0 < len(refusal.message) < 3000):
                    crashes.setdefault(refusal.code, f"Input {number} is refused with {refusal.message!r:.300}")
            except Exception as error:
                place = (type(error), *traceback.extract_tb(error.__traceback__)[-1][:2])
                crashes.setdefault(place, f"Input {number}, {given!r:.600}\n{traceback.format_exc(-6)[-2500:]}")
            slowest = max(slowest, (time.process_time() - started, number))
        print(f"{results.total():,} inputs, the slowest {slowest[0]:.2f} s (input {slowest[1]}): {dict(results)}")
        if crashes:
            pytest.fail("\n".join([f"With FUZZ_SEED={SEED}:", *crashes.values()]), pytrace=False)
        return results

    return run
