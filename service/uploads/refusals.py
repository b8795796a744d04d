"""Finds what an index would refuse, from a file's name and metadata alone."""

import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

from packaging.metadata import Metadata, parse_email
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from wheelyard.core.errors import ServiceError
from wheelyard.core.records import Finding
from wheelyard.service.database.tables import WheelRow
from wheelyard.storage.store import ArtifactStore

# Of the platforms that Wheelyard builds for, PyPI refuses only a Linux that names no C library.
_PLAIN_LINUX = "linux_"
_USUAL_SIZE_LIMIT = 100 << 20
_LONGEST_SUMMARY = 512
_LONGEST_URL_LABEL = 32
_LONGEST_QUOTE = 300


def check_files(store: ArtifactStore, files: Sequence[WheelRow], *, is_public: bool) -> list[Finding]:
    """`is_public` adds the rules of PyPI and TestPyPI. What is wrong with several files is said once."""
    findings = list(_shared_names(files))
    affected: defaultdict[Finding, list[str]] = defaultdict(list)
    for file in files:
        of_name = _public_file_rules(file) if is_public else ()
        try:
            of_metadata = _metadata_findings(store, file.metadata_sha256, is_public)
        except ServiceError as error:  # the release's page must still open, and twine reads the file itself
            of_metadata = (Finding.warning("metadata-unread", f"Its metadata could not be checked. {error.message}"),)
        for finding in (*of_name, *of_metadata):
            affected[finding].append(file.filename)
    for finding, names in affected.items():
        subject = names[0] + f" and {len(names) - 1} more" * (len(names) > 1)
        findings.append(finding.model_copy(update={"message": f"{subject}: {finding.message}"}))
    return findings


def _shared_names(files: Sequence[WheelRow]) -> Iterator[Finding]:
    variants: defaultdict[str, list[str]] = defaultdict(list)
    for file in files:
        variants[file.filename].append(file.variant)
    if name := next((name for name in variants if len(variants[name]) > 1), None):
        yield Finding.error(
            "same-file-name",
            f"{name}: The variants {' and '.join(variants[name])} have different files of this name, and an index "
            "holds only one. Choose a variant in the project's upload_variants.",
        )


def _public_file_rules(file: WheelRow) -> Iterator[Finding]:
    if local := Version(file.version).local:
        fix = "Leave its variant out of the project's upload_variants" if file.against else "Remove it"
        yield Finding.error("local-version", f"PyPI refuses the local version +{local}. {fix}.")
    if file.is_sdist:
        usual = f"{canonicalize_name(file.distribution).replace('-', '_')}-{Version(file.version)}.tar.gz"
        if file.filename != usual:
            yield Finding.error("sdist-name", f"PyPI needs the name {usual}. Use a newer build backend.")
    else:
        for platform in sorted({tag.platform for tag in parse_wheel_filename(file.filename)[3]}):
            if platform.startswith(_PLAIN_LINUX):
                yield Finding.error("platform-tag", f"PyPI refuses the platform tag {platform}. It needs manylinux.")
    if file.size > _USUAL_SIZE_LIMIT:
        yield Finding.warning("large-file", "PyPI refuses a file over 100 MiB, unless the project's limit is higher.")


@lru_cache(maxsize=1024)
def _metadata_findings(store: ArtifactStore, sha256: str, is_public: bool) -> tuple[Finding, ...]:
    raw, unparsed = parse_email(b"".join(store.read(sha256)))
    # setuptools wrote this field before there was a standard for it, and twine leaves it out.
    if raw.get("metadata_version") in ("1.0", "1.1", "1.2", "2.1", "2.2", "2.3"):
        raw.pop("license_files", None)
    faults = [f"the field {name!r} is unknown or malformed" for name in unparsed]
    try:
        metadata = Metadata.from_raw(raw)
    except ExceptionGroup as group:
        faults += sorted(map(str, group.exceptions))
    if faults:
        return (Finding.error("bad-metadata", f"Its metadata is invalid: {'; '.join(faults)[:_LONGEST_QUOTE]}."),)
    return tuple(_public_metadata_rules(metadata)) if is_public else ()


def _public_metadata_rules(metadata: Metadata) -> Iterator[Finding]:
    from readme_renderer import rst
    from trove_classifiers import classifiers

    for requirement in metadata.requires_dist or ():
        if requirement.url:
            yield Finding.error("direct-dependency", f"PyPI refuses a dependency on a URL, as for {requirement.name}.")
    if len(metadata.summary or "") > _LONGEST_SUMMARY:
        yield Finding.error("bad-metadata", f"PyPI refuses a summary of over {_LONGEST_SUMMARY} characters.")
    if any(len(label) > _LONGEST_URL_LABEL for label in metadata.project_urls or ()):
        message = f"PyPI refuses a project URL whose label has over {_LONGEST_URL_LABEL} characters."
        yield Finding.error("bad-metadata", message)
    for classifier in (each[:_LONGEST_QUOTE] for each in metadata.classifiers or ()):
        if classifier.startswith("Private ::"):
            yield Finding.error("private-classifier", f"PyPI refuses a project with the classifier {classifier!r}.")
        elif classifier not in classifiers:  # PyPI's list may be newer than ours
            yield Finding.warning("unknown-classifier", f"PyPI may refuse the unknown classifier {classifier!r}.")
    # Only reStructuredText, the default, can fail to render.
    is_rst = (metadata.description_content_type or "text/x-rst").lower().startswith("text/x-rst")
    if is_rst and metadata.description and rst.render(metadata.description, stream=(errors := io.StringIO())) is None:
        first = errors.getvalue().partition("\n")[0].replace("<string>:", "line ")[:_LONGEST_QUOTE]
        yield Finding.error(
            "bad-description",
            f"PyPI refuses a description that is not valid reStructuredText ({first}). "
            "Correct it, or declare it as text/markdown.",
        )
