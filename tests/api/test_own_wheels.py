import pytest

from support.projects import make_wheel
from wheelyard.core.targets import Target
from wheelyard.service.catalogue.own_wheels import usable_variants
from wheelyard.workers.daemon.own_wheels import OwnWheels

pytestmark = pytest.mark.slow

CPU = Target("3.12")


def versions(site, name="demo", target=CPU, **options):
    files = OwnWheels(site.service, target, **options)(name)
    return files if files is None else [str(file.version) for file in files]


def test_an_owned_name_gives_its_listed_wheels_as_pins(site, tmp_path):
    [old] = site.publish(make_wheel(tmp_path, "My_Lib", "1.0", requires_python=">=3.9"))["wheels"]
    site.publish(make_wheel(tmp_path, "My_Lib", "1.1"))
    site.publish(make_wheel(tmp_path, "My_Lib", "2.0"), channel="branch/dev")
    site.publish(make_wheel(tmp_path, "My_Lib", "3.0"), rejection="It does not import.")
    assert site.admin.post(f"/api/v1/wheels/{old['id']}/yank", json={}).is_success

    first, second = OwnWheels(site.service, CPU)("my.LIB")
    assert (first.pin.name, first.pin.sha256, first.pin.built_here) == ("my-lib", old["sha256"], True)
    assert (first.yanked, first.requires_python, second.yanked) == (True, ">=3.9", False)
    assert versions(site, "my-lib", channel_of=lambda _: "branch/dev") == ["2.0"]
    assert versions(site, "my-lib", channel_of=lambda _: "branch/other") == []
    assert versions(site, "other") is None


def test_a_project_owns_its_own_name_until_it_publishes(site, tmp_path):
    site.add_project("Acme_.Tools")
    site.add_project("public", "pypi:public==1.0")
    assert [versions(site, name) for name in ("acme-tools", "acme-more-tools", "public")] == [[], None, None]
    site.publish(make_wheel(tmp_path, "acme", "1.0"), project="Acme_.Tools")
    assert [versions(site, name) for name in ("acme-tools", "acme")] == [None, ["1.0"]]


def test_a_build_gets_the_closest_variant(site, tmp_path):
    target = Target.of("3.12", "12.8", against=("torch==2.11",))
    assert list(usable_variants(target)) == ["cu128-torch2.11", "cu128", "cpu-torch2.11", "cpu"]
    for version, variant in (("3", "cpu"), ("4", "cu129"), ("5", "cpu-torch2.10")):
        site.publish(make_wheel(tmp_path, "demo", version), variant=variant)
    assert versions(site, target=target) == ["3"]
    site.publish(make_wheel(tmp_path, "demo", "2"), variant="cu128")
    assert (versions(site, target=target), versions(site)) == (["2"], ["3"])
