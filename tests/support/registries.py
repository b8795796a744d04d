"""A conda channel that can be solved against, and a registry of crates, each in a folder."""

import hashlib
import io
import json
import tarfile

from wheelyard.workers.sources.crates import index_folder_of, public_registry_host

REGISTRY = f"sparse+https://index.{public_registry_host()}/"


def make_channel(folder, *releases):
    """Each release is "NAME VERSION", and then what it depends on. The packages' files do not exist."""
    records = {}
    for name, version, *depends in map(str.split, releases):
        records[f"{name}-{version}-0.conda"] = {
            "name": name,
            "version": version,
            "build": "0",
            "build_number": 0,
            "depends": depends,
            "size": 1,
            "sha256": hashlib.sha256(f"{name} {version}".encode()).hexdigest(),
        }
    for subdir in ("linux-64", "win-64", "noarch"):
        (folder / subdir).mkdir(parents=True, exist_ok=True)
        listed = {} if subdir == "noarch" else records
        (folder / subdir / "repodata.json").write_text(
            json.dumps({"info": {"subdir": subdir}, "packages.conda": listed})
        )
    return folder.as_uri()


class CrateRegistry:
    """A sparse registry on a FileServer."""

    def __init__(self, server, name="crates"):
        self.folder, self.url = server.folder / name, f"{server.url}/{name}"
        self.folder.mkdir()
        (self.folder / "config.json").write_text(json.dumps({"dl": f"{self.url}/files/{{crate}}-{{version}}.crate"}))

    def file_of(self, name, version):
        return self.folder / "files" / f"{name}-{version}.crate"

    def add(self, name, version, code="", depends=()):
        """Returns the crate's entry for Cargo.lock."""
        manifest = f'[package]\nname = "{name}"\nversion = "{version}"\nedition = "2021"\n[dependencies]\n'
        manifest += "".join(f'{other} = "1"\n' for other in depends)
        (path := self.file_of(name, version)).parent.mkdir(exist_ok=True)
        with tarfile.open(path, "w:gz") as archive:
            for member, text in {"Cargo.toml": manifest, "src/lib.rs": code}.items():
                (info := tarfile.TarInfo(f"{name}-{version}/{member}")).size = len(text)
                archive.addfile(info, io.BytesIO(text.encode()))
        checksum = hashlib.sha256(path.read_bytes()).hexdigest()
        usual = {"req": "^1", "features": [], "optional": False, "default_features": True, "kind": "normal"}
        line = {"name": name, "vers": version, "cksum": checksum, "features": {}, "yanked": False}
        (page := self.folder / index_folder_of(name) / name).parent.mkdir(parents=True, exist_ok=True)
        with page.open("a") as file:
            print(json.dumps(line | {"deps": [{"name": other, **usual} for other in depends]}), file=file)
        return f'[[package]]\nname = "{name}"\nversion = "{version}"\nsource = "{REGISTRY}"\nchecksum = "{checksum}"\n'
