"""Which Rust a project gets, and how its crates are locked and supplied."""

import json
import tomllib

import pytest

from support.projects import commit, make_sdist, scripted_project, write
from support.registries import CrateRegistry, make_channel
from support.scripted import Pipeline
from wheelyard.core.files import remove_tree, sha256_of
from wheelyard.recipes.model import Recipe

pytestmark = pytest.mark.slow

PACKAGE = '[package]\nname = "demo"\nversion = "1.0.0"\n'
OWN_ENTRY = '[[package]]\nname = "demo"\nversion = "1.0.0"\n'


@pytest.fixture
def registry(server):
    return CrateRegistry(server)


@pytest.fixture
def pipeline(tmp_path, server, registry):
    releases = [f"rust {version} gcc_impl_linux-64" for version in ("1.80.0", "1.80.1", "1.85.0", "1.90.0")]
    channel = make_channel(tmp_path / "channel", *releases, "gcc_impl_linux-64 99")
    server.add_wheel("maturin", "1.0")
    pipeline = Pipeline(tmp_path, server.index, conda_channel=channel, crate_index=registry.url)
    write(scripted_project(pipeline.project, requires=["maturin"]), {"Cargo.toml": PACKAGE, "Cargo.lock": OWN_ENTRY})
    return pipeline


@pytest.fixture
def with_crate(pipeline, registry):
    write(pipeline.project, {"Cargo.lock": OWN_ENTRY + registry.add("answer", "1.2.0", "// 42")})


def rust_of(pipeline):
    [layer] = [layer for layer in pipeline.lock_file.inputs.toolchain if layer.role == "rust"]
    return [f"{package.name} {package.version}" for package in layer.packages]


def test_a_project_that_requires_maturin_gets_the_newest_rust_and_no_second_c_compiler(pipeline):
    assert pipeline.run().added == ["rust"]
    assert rust_of(pipeline) == ["rust 1.90.0"]


def test_a_cargo_toml_alone_adds_no_rust(pipeline):
    scripted_project(pipeline.project)
    assert pipeline.run().added == []


@pytest.mark.parametrize(
    ("name", "text", "version", "findings"),
    [
        ("rust-toolchain.toml", '[toolchain]\nchannel = "1.80.0"', "1.80.0", []),
        ("rust-toolchain.toml", '\ufeff[toolchain]\r\nchannel = "1.80"\r\n', "1.80.1", []),
        ("rust-toolchain", "1.85.0\n", "1.85.0", []),
        ("rust-toolchain", "stable\n", "1.90.0", []),
        ("rust-toolchain.toml", '[toolchain]\nchannel = "1.85.1"', "1.85.0", ["other-rust"]),
        ("rust-toolchain.toml", '[toolchain]\nchannel = "nightly-2026-01-01"', "1.90.0", ["other-rust"]),
    ],
)
def test_the_toolchain_file_chooses_the_version(pipeline, name, text, version, findings):
    write(pipeline.project, {name: text})
    assert list(pipeline.run().findings) == findings
    assert rust_of(pipeline) == [f"rust {version}"]


def test_the_recipe_s_version_wins_over_the_toolchain_file(pipeline):
    write(pipeline.project, {"rust-toolchain": "1.85.0", "wheelyard.toml": 'packages = ["rust=1.80"]'})
    pipeline.run()
    assert rust_of(pipeline) == ["rust 1.80.1"]


def test_a_rust_version_that_the_channel_lacks_is_refused_before_the_build(pipeline):
    inherited = f'{PACKAGE}rust-version.workspace = true\n[workspace.package]\nrust-version = "1.99"\n'
    write(pipeline.project, {"Cargo.toml": inherited})
    result = pipeline.run()
    assert "rust>=1.99" in result.error.message
    assert result.steps("failed") == ["preflight"]


def test_a_crate_is_locked_by_its_hash(pipeline, registry, with_crate):
    pipeline.run()
    [crate] = pipeline.lock_file.inputs.dependencies.crates
    assert crate.sha256 == sha256_of(registry.file_of("answer", "1.2.0"))


def test_the_build_gets_the_crates_and_no_network(pipeline, with_crate):
    pipeline.run()
    [build] = pipeline.sandbox.ran("build")
    assert (build.folder("/crates") / "answer-1.2.0/src/lib.rs").read_text() == "// 42"
    assert not build.job.network


def test_a_crate_is_in_the_sbom_and_the_provenance(pipeline, with_crate):
    pipeline.run()
    [delivery] = pipeline.host.deliveries
    statement, sbom = map(json.loads, delivery.describe(delivery.wheels[0]))
    assert [component["purl"] for component in sbom["components"]] == ["pkg:cargo/answer@1.2.0"]
    inputs = statement["predicate"]["buildDefinition"]["resolvedDependencies"]
    assert "pkg:cargo/answer@1.2.0" in [each.get("uri") for each in inputs]


def test_a_changed_crate_is_refused(pipeline, registry, with_crate):
    registry.add("answer", "1.2.0", "// 43")
    result = pipeline.run()
    assert result.error.code == "hash-mismatch"
    assert "answer-1.2.0" in result.error.message
    assert pipeline.sandbox.ran("build") == []


def test_a_hash_in_cargo_lock_does_not_give_a_cached_file_that_the_registry_lacks(pipeline, registry, with_crate):
    pipeline.resources.downloader.store.add([registry.file_of("answer", "1.2.0").read_bytes()])
    registry.file_of("answer", "1.2.0").unlink()
    assert pipeline.run().error.code == "download-refused"


def test_a_second_build_asks_the_registry_nothing(pipeline, server, with_crate):
    pipeline.run()
    server.requests.clear()
    pipeline.run(reuse=False)
    assert [path for path, _ in server.requests if path.startswith("/crates")] == []


def test_a_rebuild_fetches_the_crates_of_the_lock(pipeline, with_crate):
    pipeline.run()
    remove_tree(pipeline.resources.settings.cache / "crates")
    pipeline.rebuild(pipeline.lock_file)
    assert (pipeline.sandbox.ran("build")[-1].folder("/crates") / "answer-1.2.0").is_dir()


def test_a_member_uses_the_cargo_lock_of_its_workspace(pipeline, registry):
    files = {"Cargo.toml": '[workspace]\nmembers = ["python"]', "python/Cargo.toml": PACKAGE}
    write(pipeline.project, files | {"Cargo.lock": OWN_ENTRY + registry.add("a", "1.0.0")})
    scripted_project(pipeline.project / "python", requires=["maturin"])
    pipeline.write_recipe('package-dir = "python"')
    pipeline.run()
    assert [crate.name for crate in pipeline.lock_file.inputs.crates] == ["a"]


def test_crates_that_the_project_has_vendored_are_not_fetched(pipeline, with_crate):
    config = '[source.crates-io]\nreplace-with = "ours"\n[source.ours]\ndirectory = "vendor"'
    write(pipeline.project, {".cargo/config.toml": config})
    pipeline.run()
    assert pipeline.lock_file.inputs.crates == []


def test_a_mirror_that_the_project_names_leads_to_the_locked_crates(pipeline, with_crate):
    config = '[source.crates-io]\nreplace-with = "near"\n[source.near]\nregistry = "sparse+https://near.test/"'
    write(pipeline.project, {".cargo/config.toml": config})
    seen = []
    pipeline.sandbox.content = lambda ran: seen.append((ran.folder("/.cargo") / "config.toml").read_text()) or ""
    pipeline.run()
    assert tomllib.loads(seen[0])["source"]["near"] == {"replace-with": "wheelyard"}


def test_another_registry_is_refused_with_what_to_do(pipeline):
    entry = '[[package]]\nname = "a"\nversion = "1.0.0"\nsource = "sparse+https://own.test/"\n'
    write(pipeline.project, {"Cargo.lock": OWN_ENTRY + entry})
    assert "cargo vendor" in pipeline.run().error.hint


def git_entry(url, pinned):
    return f'[[package]]\nname = "a"\nversion = "1.0.0"\nsource = "git+{url}?branch=main#{pinned}"\n'


def test_a_git_crate_is_locked_at_the_commit_of_cargo_lock(pipeline, tmp_path):
    repository = write(tmp_path / "a", {"inner/Cargo.toml": '[package]\nname = "a"\nversion = "1.0.0"'})
    pinned = commit(repository)
    commit(repository, "Later")
    write(pipeline.project, {"Cargo.lock": OWN_ENTRY + git_entry(repository.as_uri(), pinned)})
    pipeline.run()
    [crates] = pipeline.lock_file.inputs.git_crates
    assert crates.source.commit == pinned
    assert crates.folders == ("inner",)


def test_a_git_crate_on_a_host_that_is_not_allowed_is_refused(pipeline):
    write(pipeline.project, {"Cargo.lock": OWN_ENTRY + git_entry("https://elsewhere.test/a", "a" * 40)})
    write(pipeline.project, {"Cargo.toml": PACKAGE + '[dependencies]\na.git = "https://elsewhere.test/a.git"'})
    assert pipeline.run().error.code == "address-not-allowed"


def test_with_download_hosts_cargo_is_left_what_cannot_be_pinned(pipeline, registry):
    other = '[[package]]\nname = "b"\nversion = "1.0.0"\nsource = "sparse+https://own.test/"\n'
    entries = OWN_ENTRY + registry.add("answer", "1.2.0") + other + git_entry("https://elsewhere.test/a", "a" * 40)
    manifest = PACKAGE + '[dependencies]\na.git = "https://elsewhere.test/a.git"'
    write(pipeline.project, {"Cargo.lock": entries, "Cargo.toml": manifest})
    assert pipeline.run(recipe=Recipe.model_validate({"download-hosts": ["own.test"]})).error is None
    lock = pipeline.lock_file.inputs
    assert ([crate.name for crate in lock.crates], list(lock.git_crates)) == (["answer"], [])


def test_a_git_crate_that_no_manifest_names_may_be_out_of_reach(pipeline):
    write(pipeline.project, {"Cargo.lock": OWN_ENTRY + git_entry("https://elsewhere.test/a", "a" * 40)})
    assert pipeline.run().error is None


def test_two_crates_never_share_a_folder(pipeline, registry):
    entries = OWN_ENTRY
    for name, version in (("a", "1-2.0"), ("a-1", "2.0")):
        entries += registry.add(name, version)
        (file := registry.file_of(name, version)).rename(file.with_name(sha256_of(file)))
    write(pipeline.project, {"Cargo.lock": entries})
    (registry.folder / "config.json").write_text(json.dumps({"dl": f"{registry.url}/files/{{sha256-checksum}}"}))
    assert pipeline.run().error.code == "bad-cargo-lock"


def test_a_requirement_that_needs_rust_gets_it_and_its_crates(pipeline, server, registry, with_crate):
    make_sdist(pipeline.project, server.folder / "simple/demo")
    remove_tree(pipeline.project)
    scripted_project(pipeline.project, name="app", requires=["demo"])
    assert pipeline.run().added == ["rust"]
    [pin] = pipeline.lock_file.inputs.source_pins
    assert [crate.name for crate in pin.dependencies.crates] == ["answer"]
