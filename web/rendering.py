"""Templates, and the formats that they show values in."""

from datetime import datetime
from pathlib import Path
from urllib.parse import urlencode

import jinja2
from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from markupsafe import Markup, escape
from packaging.utils import parse_wheel_filename

from wheelyard import __version__
from wheelyard.core.channels import OF_WHEELHOUSE
from wheelyard.core.nvidia import where_to_get
from wheelyard.core.platforms import SPECS, spec_of_wheel
from wheelyard.core.records import DownloadStatus
from wheelyard.core.tags import is_sdist
from wheelyard.core.targets import cuda_of, minimum_driver
from wheelyard.core.toolchains import CudaArchitecture
from wheelyard.service.access.principals import Principal, Role
from wheelyard.service.catalogue.misfits import pythons_of, system_of
from wheelyard.service.database.tables import now
from wheelyard.web.target_names import build_name, is_for_wheelhouse, target_name, variant_name

_AGES = (("day", 86_400), ("hour", 3600), ("minute", 60))


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 10:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def age(moment: datetime) -> str:
    seconds = (now() - moment).total_seconds()
    for unit, length in _AGES:
        if count := int((abs(seconds) + 1) // length):
            amount = f"{count} {unit}{'s' * (count != 1)}"
            return f"{amount} ago" if seconds > 0 else f"in {amount}"
    return "just now"


def pythons_or_sdist(filename: str) -> str:
    return "sdist" if is_sdist(filename) else pythons_of(parse_wheel_filename(filename)[3])


def with_code(text: str) -> Markup:
    """Escape a message, and turn its `backticks` into <code> elements."""
    parts = text.split("`")
    if len(parts) % 2 == 0:
        return escape(text)
    return Markup().join(Markup("<code>%s</code>") % part if odd % 2 else part for odd, part in enumerate(parts))


def compute_capability(text: str) -> str:
    architecture = CudaArchitecture.parse(text)
    return architecture.dotted + " and newer (PTX)" * architecture.ptx


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "duration": duration,
    "age": age,
    "with_code": with_code,
    "variant_name": variant_name,
    "target_name": target_name,
    "build_name": build_name,
    "platform_title": lambda name: SPECS[name].title,
    "wheel_platform": spec_of_wheel,
    "minimum_driver": minimum_driver,
    "where_to_get": lambda library, variant: where_to_get(library, cuda_of(variant)),
    "compute_capability": compute_capability,
    "wheel_pythons": pythons_or_sdist,
    "wheel_system": lambda filename: system_of(
        [tag.platform for tag in parse_wheel_filename(filename)[3]], needed=True
    ),
}
_templates.tests |= {"for_wheelhouse": is_for_wheelhouse, "sdist": is_sdist}
_templates.globals |= {"Role": Role, "DownloadStatus": DownloadStatus, "now": now, "version": __version__}
_templates.globals |= {"platform_specs": list(SPECS.values()), "OF_WHEELHOUSE": OF_WHEELHOUSE}


def site_path(request: Request) -> str:
    """The path without a proxy's prefix."""
    path: str = request.scope["path"]
    return path.removeprefix(request.scope.get("root_path", ""))


def fragment(request: Request, name: str, /, **context: object) -> str:
    def link_with(**changes: object) -> str:
        """This page's query, with some values changed or, by None, removed."""
        merged = {**request.query_params, **changes}
        return "?" + urlencode({key: value for key, value in merged.items() if value not in (None, "")})

    return _templates.get_template(name).render(
        root=request.scope.get("root_path", ""),
        path=site_path(request),
        query=request.query_params,
        who=getattr(request.state, "principal", Principal()),
        link_with=link_with,
        **context,
    )


def render(request: Request, name: str, /, *, status: int = 200, **context: object) -> Response:
    return HTMLResponse(fragment(request, name, **context), status, {"Cache-Control": "no-store"})


def redirect(request: Request, path: str) -> Response:
    return RedirectResponse(request.scope.get("root_path", "") + path, 303)
