import io

import pytest

from support.commands import ROOT
from support.mutation import mutate_bytes, mutate_text
from wheelyard.core.limits import LONGEST_LINE
from wheelyard.recipes.plans import Plan
from wheelyard.recipes.reading import parse_recipe
from wheelyard.workers.diagnosis.fixes import diagnosis_of
from wheelyard.workers.diagnosis.rulebook import rules
from wheelyard.workers.diagnosis.scanning import first_error
from wheelyard.workers.diagnosis.text import read_log
from wheelyard.workers.runtime.lines import LineSplitter, as_lines

pytestmark = pytest.mark.slow

LOGS = [path.read_text() for path in sorted(ROOT.glob("tests/logs/*.log"))]


def make_log(rng):
    examples = [rule.example for rule in rng.sample(rules(), rng.choice([1, 1, 3]))]
    lines = rng.choice(LOGS).split("\n")[-20:] if rng.random() < 0.2 else [*examples, "make: *** [all] Error 2"]
    for position in rng.choices(range(len(lines)), k=rng.choice([1, 2, 4])):
        lines[position] = mutate_text(rng, lines[position])
    text = rng.choice(["\n", "\n", "\r\n", "\r"]).join(lines)
    content = text.encode(rng.choice(["utf-8"] * 5 + ["utf-8-sig", "utf-16", "gbk"]), "replace")
    return mutate_bytes(rng, content) if rng.random() < 0.1 else content


def use_log(content):
    stored = []
    with LineSplitter(lambda text: stored.extend(as_lines(text))) as splitter:
        splitter.feed(content[:100])
        splitter.feed(content[100:])
    assert all(len(line) <= LONGEST_LINE and not set(line) & set("\r\n\0") for line in stored)
    if (sighting := first_error(read_log(io.BytesIO(content)))) is None:
        return "no error"
    for found in (diagnosis_of(sighting), diagnosis_of(sighting, Plan(cuda="12.9"), in_test=len(content) % 2)):
        assert 1 <= found.line <= content.count(b"\n") + content.count(b"\r") + 1
        assert len(found.model_dump_json()) < 20_000
        parse_recipe(found.recipe or "")
    return "unknown" if found.cause == "unknown" else "diagnosed"


def test_any_log_is_stored_and_gets_a_valid_diagnosis_or_none(fuzz):
    assert fuzz(make_log, use_log, 100).keys() >= {"diagnosed", "unknown"}
