"""The record of where a compiler cache first saw each header."""

from wheelyard.workers.sidecars.first_places import FirstPlaces


def test_a_name_keeps_its_first_place(tmp_path):
    record = FirstPlaces(tmp_path / "record")
    assert record.including({"a.h": ["/one"]}) == {"a.h": ["/one"]}
    assert record.including({"a.h": ["/two"], "b.h": ["/two"]}) == {"a.h": ["/one"], "b.h": ["/two"]}


def test_a_name_that_two_machines_first_saw_in_different_places_has_none_on_either(tmp_path):
    one, other = FirstPlaces(tmp_path / "one"), FirstPlaces(tmp_path / "other")
    one.including({"a.h": ["/one"], "same.h": ["/include"]})
    other.including({"a.h": ["/other"], "same.h": ["/include"]})
    one.merge(other.export())
    other.merge(one.export())
    assert one.including({}) == other.including({}) == {"a.h": [], "same.h": ["/include"]}

    size = len(one.export())
    one.merge(other.export())
    assert len(one.export()) == size


def test_a_damaged_line_costs_only_its_own_names(tmp_path):
    (tmp_path / "record").write_bytes(b'{"a.h": ["/one"]}\n\xff\n[1]\n7\n{"b.h": ["/o')
    assert FirstPlaces(tmp_path / "record").including({"b.h": ["/two"]}) == {"a.h": ["/one"], "b.h": ["/two"]}
