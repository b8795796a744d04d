from xml.etree import ElementTree

import pytest

from benchmarks.chart import draw_chart
from benchmarks.measuring import Row
from benchmarks.saved_rows import SavedRows

MET, MISSED = Row("C & <C++>", 1, 4, 0.3), Row("Rust", 3, 4, 0.5)


def save(saved, case, *rows, ended=True):
    saved.begin(case)
    for row in rows:
        saved.add(case, row)
    if ended:
        saved.end(case)


def test_only_whole_cases_of_this_commit_are_resumed(tmp_path):
    earlier, saved = (SavedRows(tmp_path / "dist/speed.jsonl", commit) for commit in ("a", "b"))
    assert saved.finished(of_any_commit=True) == {}
    save(earlier, "old", MISSED)
    save(saved, "whole", MET, MISSED)
    save(saved, "whole", MISSED, ended=False)
    save(saved, "stopped", MET, ended=False)
    assert saved.finished(of_any_commit=False) == {"whole": [MET, MISSED]}
    assert saved.finished(of_any_commit=True) == {"old": [MISSED], "whole": [MET, MISSED]}
    save(saved, "stopped", MISSED)
    assert saved.finished(of_any_commit=False)["stopped"] == [MISSED]


def test_the_chart_has_a_bar_for_each_target_and_marks_a_miss():
    met, missed = ElementTree.fromstring(draw_chart([MET, Row("No target", 1, 1, None), MISSED])).findall("{*}g")
    assert [text.text for text in met.findall("{*}text")] == ["C & <C++>", "0.25"]
    bars = [each.find("{*}rect").attrib for each in (met, missed)]
    assert float(bars[1]["width"]) == pytest.approx(3 * float(bars[0]["width"]), abs=0.3)
    assert bars[0]["fill"] != bars[1]["fill"]
    assert str(MISSED) == "| Rust | 3 s | 4 s | 0.75 | 0.5, missed |"
