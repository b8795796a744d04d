"""Where a project uploads to. twine is slow to import, so it is imported when it is needed."""

from urllib.parse import urlsplit

from wheelyard.core.addresses import host_of
from wheelyard.core.errors import InputError
from wheelyard.service.database.tables import ProjectRow


def public_indexes() -> dict[str, tuple[str, str]]:
    """Return the upload URL and the simple index of PyPI and of TestPyPI, by the names that twine gives them."""
    from twine import repository, utils

    return {
        "pypi": (utils.DEFAULT_REPOSITORY, f"{repository.WAREHOUSE_WEB}simple/"),
        "testpypi": (utils.TEST_REPOSITORY, f"{repository.TEST_WAREHOUSE}simple/"),
    }


def public_index_of(upload_url: str) -> str | None:
    """Return the simple index of this upload URL if it is PyPI's or TestPyPI's."""
    return next((simple for upload, simple in public_indexes().values() if upload == upload_url), None)


def check_upload_settings(row: ProjectRow, earlier_url: str | None, fields: set[str]) -> None:
    """Normalise the settings of a changed project. `fields` names those that the change gave."""
    if "upload_url" in fields:
        row.upload_url = _upload_url(row.upload_url)
    if "upload_index_url" in fields:
        row.upload_index_url = _http_url("upload_index_url", row.upload_index_url)
    if row.upload_url != earlier_url:
        # These were given for the earlier index, and must not reach another.
        row.sqlmodel_update(dict.fromkeys({"upload_token", "upload_username", "upload_index_url"} - fields))
    row.upload_username = row.upload_username or None
    if row.upload_url is None:
        row.auto_upload &= "auto_upload" in fields
        if row.upload_token or row.upload_username or row.upload_index_url or row.auto_upload:
            raise InputError(
                "no-upload-url",
                "The project has no upload_url, which the other upload settings need.",
                "Give upload_url as well: the index's upload URL, `pypi` or `testpypi`.",
            )


def _upload_url(text: str | None) -> str | None:
    text = (text or "").strip()
    for name, (upload, simple) in public_indexes().items() if text else ():
        if text.lower() == name or host_of(text) in (host_of(upload), host_of(simple)):
            return upload
    return _http_url("upload_url", text)


def _http_url(field: str, text: str | None) -> str | None:
    if not (text := (text or "").strip()):
        return None
    try:
        parts = urlsplit(text)
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    # Libraries disagree about the host of a URL with a backslash.
    if not is_valid or any(each.isspace() or each == "\\" for each in text):
        raise InputError("bad-upload-url", f"{field} is not a valid URL.", "Give an http or https URL.")
    if "@" in parts.netloc or "?" in text or "#" in text:
        raise InputError(
            "credentials-in-upload-url",
            f"{field} contains credentials, a query or a fragment, which everyone who can read the project would see.",
            "Leave them out, and give upload_username and upload_token.",
        )
    return text
