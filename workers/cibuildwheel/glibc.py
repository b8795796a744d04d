"""Chooses the glibc for the manylinux level that a project asks for, so that the wheel runs on no fewer systems."""

import re
from collections.abc import Mapping

from wheelyard.core.platforms import PlatformSpec
from wheelyard.core.toolchains import DEFAULT_GLIBC, GLIBCS
from wheelyard.workers.cibuildwheel.notes import Notes
from wheelyard.workers.cibuildwheel.options import Options

_LEVEL = re.compile(r"manylinux[_-]?(?:2[_.-](?P<minor>[0-9]{1,2})|(?P<year>2010|2014|1))(?![0-9])", re.IGNORECASE)
_OF_PYPA = re.compile(r"(?:[\w.]+/pypa/)?manylinux(?:[0-9]+|_2_[0-9]+)(?:_[a-z]\w+)?(?:[:@].*)?")
_LEGACY_LEVELS = {"1": 5, "2010": 12, "2014": 17}
_OURS = {int(glibc.partition(".")[2]): glibc for glibc in GLIBCS}


def image_key_of(platform: PlatformSpec) -> str:
    return f"{platform.cibuildwheel_identifier.replace('_', '-', 1)}-image"


def level_in(name: str) -> int | None:
    """Return the minor version of glibc in the name of an image or a platform tag."""
    found = _LEVEL.search(name)
    return (_LEGACY_LEVELS[found["year"]] if found["year"] else int(found["minor"])) if found else None


def choose_glibc(options: Options, platform: PlatformSpec, tags: Mapping[str, str], notes: Notes) -> str:
    """`tags` has the platform tag that the repair is told to give, by the option that tells it."""
    image = options.script(image_key := image_key_of(platform))
    asked = {key: level for key, name in {image_key: image, **tags}.items() if (level := level_in(name)) is not None}
    key = min(asked, key=asked.__getitem__, default=image_key)
    wanted = asked.get(key, int(DEFAULT_GLIBC.partition(".")[2]))
    minor = max((each for each in _OURS if each <= wanted), default=min(_OURS))
    if image and not _OF_PYPA.fullmatch(image):
        notes.warn(
            image_key,
            f"is ignored: only an admin's recipe can name an image, with `image`. The build uses glibc "
            f"{_OURS[minor]}; a recipe's `glibc` can choose {' or '.join(GLIBCS)}.",
        )
    if minor > wanted:
        notes.warn(
            key,
            f"asks for glibc 2.{wanted}, but the oldest that Wheelyard builds on is {_OURS[minor]}. So the wheel may "
            "run on fewer systems; its tags say on which. "
            f'If that is enough, ask for "manylinux_2_{minor}". Otherwise keep cibuildwheel.',
        )
    elif minor < wanted:
        notes.inform(
            key,
            f"asks for glibc 2.{wanted}. The wheel is built on {_OURS[minor]}, so it runs on those systems and older "
            f"ones. A recipe's `glibc` can choose {' or '.join(GLIBCS)}.",
        )
    return _OURS[minor]
