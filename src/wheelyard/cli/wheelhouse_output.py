"""What the commands print about a wheelhouse. Its report has the rest."""

import textwrap
from collections.abc import Iterator

import typer

from wheelyard.cli.output import print_json, print_problem, safe_text, styled_severity, styled_status
from wheelyard.core.addresses import local_path_of
from wheelyard.core.platforms import SPECS
from wheelyard.core.wheelhouses import Origin, Package, PackageState, Wheelhouse
from wheelyard.wheels.wheelhouse_report import counts_of, reasons_of, title_of


def print_wheelhouse(wheelhouse: Wheelhouse, *, as_json: bool) -> None:
    if as_json:
        print_json(wheelhouse.model_dump(mode="json"))
    else:
        for line in _lines(wheelhouse):
            typer.echo(safe_text(line))
    if wheelhouse.error:
        print_problem(wheelhouse.error)


def _lines(wheelhouse: Wheelhouse) -> Iterator[str]:
    yield f"{title_of(wheelhouse)}: {styled_status(wheelhouse.status)}"
    tools = [each for each in wheelhouse.packages if not each.is_installed]
    for packages, noun in ((wheelhouse.installed, "package"), (tools, "build requirement")):
        if packages:
            yield f"  {counts_of(packages, noun)}"
    for package in wheelhouse.packages:
        yield from _package_lines(package)
    for finding in wheelhouse.findings:
        # The error repeats it.
        if not (wheelhouse.error and finding.message == wheelhouse.error.message):
            yield f"  {styled_severity(finding.severity)} [{finding.code}]: {finding.message}"
    for label, url in (("Report", wheelhouse.report_url), ("Archive", wheelhouse.archive_url)):
        if url:
            yield f"{label}: {local_path_of(url) or url}"
    if wheelhouse.install_command:
        is_packed = wheelhouse.archive_url and not wheelhouse.requirements_url
        spec = SPECS.get(wheelhouse.platform)
        where = f" on {spec.title}" if spec and spec.is_cross_compiled else ""
        yield f"To install it{where}{', unpack it and run' if is_packed else ''}:\n  {wheelhouse.install_command}"


def _package_lines(package: Package) -> Iterator[str]:
    if package.state is PackageState.FAILED:
        yield f"  {typer.style('failed', fg='red')} {package}"
        for label, text in reasons_of(package):
            yield f"    {label:7}{textwrap.indent(text, ' ' * 11).strip()}"
    elif package.state is PackageState.HELD:
        yield f"  {typer.style('held back', fg='yellow')} {package}. {package.error.message if package.error else ''}"
    elif package.state is PackageState.READY and package.is_installed and not package.reused:
        if package.origin is Origin.BUILT:
            yield f"  {typer.style('built', fg='cyan')} {package}. {package.why}"
        elif package.why:
            yield f"  {typer.style(package.origin, fg='yellow')} {package}. {package.why}"
