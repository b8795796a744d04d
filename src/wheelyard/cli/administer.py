"""`wheelyard project`, `token` and `fleet`."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from wheelyard.cli import removal
from wheelyard.cli.connection import AsJson, Token, Url, administer
from wheelyard.cli.output import hosts_allowed, print_json, print_log_line
from wheelyard.cli.paths import read_text_file
from wheelyard.cli.rebuild import parse_hosts
from wheelyard.cli.recipe import recipe_text
from wheelyard.cli.schedule import Schedule, print_schedule, show_schedule
from wheelyard.client.api import path_segment
from wheelyard.core.addresses import LocalPath, parse_project_source

_WHERE = "Acts on the server at WHEELYARD_URL or, if that is not set, on this machine's data folder."

project = typer.Typer(no_args_is_help=True, help=f"Add, list, change and remove projects. {_WHERE}")
token = typer.Typer(no_args_is_help=True, help=f"Create, list and revoke tokens. {_WHERE}")
fleet = typer.Typer(no_args_is_help=True, help=f"List, drain and resume workers. {_WHERE}")

Recipe = Annotated[Path | None, typer.Option(help="A recipe file or a ready recipe's name, to store on the project.")]
AllowHost = Annotated[
    list[str] | None,
    typer.Option(metavar="HOST[:PORT]", help="Add a host to the recipe's `download-hosts`; repeatable."),
]
Pythons = Annotated[list[str] | None, typer.Option(help="A Python version to build by default; repeatable.")]
Branches = Annotated[list[str] | None, typer.Option(help="A branch, or a glob, whose pushes are built.")]
Tags = Annotated[list[str] | None, typer.Option(help="A tag, or a glob, whose pushes are built.")]
SecretFile = Annotated[Path | None, typer.Option(help="A file with the push webhook's secret.")]
TokenFile = Annotated[Path | None, typer.Option(help="A file with a token for a private https repository.")]
KeyFile = Annotated[Path | None, typer.Option(help="A private key for an ssh repository.")]


@project.command("add")
def add_project(
    name: str,
    source: str,
    recipe: Recipe = None,
    allow_host: AllowHost = None,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Register a project, so that its source can be built."""
    body = {"name": name, "source": _source_for(url, source), "recipe": recipe_text(recipe) if recipe else None}
    hosts = parse_hosts(allow_host)
    added = administer(url, token).call("POST", "/projects", {**body, **({"allow_hosts": hosts} if hosts else {})})
    _show(added, as_json, f"Added the project {name}." + f" {hosts_allowed(name, hosts)}" * bool(hosts))


@project.command("set")
def change_project(
    name: str,
    source: Annotated[str | None, typer.Option(help="A new git URL, folder, sdist or pypi:NAME==VERSION.")] = None,
    recipe: Recipe = None,
    allow_host: AllowHost = None,
    python: Pythons = None,
    platform: Annotated[list[str] | None, typer.Option(help="A platform to build for by default; repeatable.")] = None,
    push_branch: Branches = None,
    push_tag: Tags = None,
    schedule: Schedule = None,
    verify: Annotated[
        str | None, typer.Option(help="Which builds to verify after publishing: releases, all or none.")
    ] = None,
    sdist: Annotated[bool | None, typer.Option(help="Make an sdist for each pushed tag.")] = None,
    require_reproducible: Annotated[bool | None, typer.Option(help="Publish only reproducible wheels.")] = None,
    webhook_secret_file: SecretFile = None,
    pull_requests: Annotated[bool | None, typer.Option(help="Build pull requests.")] = None,
    forge_token_file: Annotated[Path | None, typer.Option(help="A file with a token for commit statuses.")] = None,
    git_token_file: TokenFile = None,
    ssh_key_file: KeyFile = None,
    releases: Annotated[
        str | None, typer.Option(help="Publish a release's files as `each` passes, when `whole`, or when `approved`.")
    ] = None,
    upload_url: Annotated[
        str | None, typer.Option(help="An index's upload URL, pypi or testpypi. Changing it clears the token.")
    ] = None,
    upload_token_file: Annotated[Path | None, typer.Option(help="A file with that index's token or password.")] = None,
    upload_username: Annotated[str | None, typer.Option(help="That index's user.", show_default="__token__")] = None,
    upload_index_url: Annotated[
        str | None, typer.Option(help="Where pip reads that index, if not at simple/ under the upload URL.")
    ] = None,
    upload_variant: Annotated[
        list[str] | None, typer.Option(help="A variant to upload, such as cpu, or all; repeatable.")
    ] = None,
    auto_upload: Annotated[bool | None, typer.Option(help="Upload each release when it is published.")] = None,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Change the given settings of a project. The others keep their values."""
    hosts = parse_hosts(allow_host)
    files = {"token": git_token_file, "ssh_key": ssh_key_file}
    body = {
        "source": source and _source_for(url, source),
        "recipe": recipe_text(recipe) if recipe else None,
        "allow_hosts": hosts or None,
        "pythons": python or None,
        "platforms": platform or None,
        "push_branches": push_branch or None,
        "push_tags": push_tag or None,
        "sdist": sdist,
        "schedule": schedule,
        "verify": verify,
        "require_reproducible": require_reproducible,
        "webhook_secret": read_text_file(webhook_secret_file).strip() if webhook_secret_file else None,
        "releases": releases,
        "upload_url": upload_url,
        "upload_token": read_text_file(upload_token_file).strip() if upload_token_file else None,
        "upload_username": upload_username,
        "upload_index_url": upload_index_url,
        "upload_variants": [] if upload_variant == ["all"] else upload_variant or None,
        "auto_upload": auto_upload,
        "pull_requests": pull_requests,
        "forge_token": read_text_file(forge_token_file).strip() if forge_token_file else None,
        "credential": {kind: read_text_file(path).strip() for kind, path in files.items() if path} or None,
    }
    given = {field: value for field, value in body.items() if value is not None}
    changed = administer(url, token).call("PATCH", f"/projects/{path_segment(name)}", given)
    if upload_url and not changed["has_upload_token"]:
        print_log_line("The project has no token for this upload URL. If it needs one, give --upload-token-file.")
    names = dict.fromkeys("recipe" if field == "allow_hosts" else field for field in given)
    _show(
        changed, as_json, f"Changed {', '.join(names) or 'nothing'}." + f" {hosts_allowed(name, hosts)}" * bool(hosts)
    )
    if schedule is not None and not as_json:
        print_schedule(administer(url, token), name)


project.command("schedule")(show_schedule)
project.command("remove")(removal.remove_project)
project.command("reserved-names")(removal.list_reserved_names)
project.command("free-name")(removal.free_name)


@project.command("list")
def list_projects(as_json: AsJson = False, url: Url = None, token: Token = None) -> None:
    """Print each project and its source."""
    answer = administer(url, token).call("GET", "/projects")
    _show(answer, as_json, table(answer["projects"], ("name", "source")))


@token.command("create")
def create_token(
    name: str,
    role: Annotated[str, typer.Option(help="read, build or admin.")] = "build",
    project: Annotated[list[str] | None, typer.Option(help="Limit the token to this project; repeatable.")] = None,
    days: Annotated[float | None, typer.Option(help="Days until it expires.", show_default="never")] = None,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Print a new token. It cannot be shown again."""
    names = [each for text in project or [] for each in text.split(",")]
    # One name is sent as a string, which earlier servers need.
    body = {
        "name": name,
        "role": role,
        "project": names[0] if len(names) == 1 else names or None,
        "expires_in_days": days,
    }
    issued = administer(url, token).call("POST", "/tokens", body)
    _show(issued, as_json, issued["token"])


@token.command("list")
def list_tokens(as_json: AsJson = False, url: Url = None, token: Token = None) -> None:
    """Print each token's name, role, projects and expiry."""
    answer = administer(url, token).call("GET", "/tokens")
    shown = [each | {"project": ",".join(each.get("projects") or []) or each["project"]} for each in answer["tokens"]]
    _show(answer, as_json, table(shown, ("name", "role", "project", "active", "expires_at")))


@token.command("revoke")
def revoke_token(name: str, as_json: AsJson = False, url: Url = None, token: Token = None) -> None:
    """Revoke a token, and sign out the dashboard sessions that used it."""
    _show(administer(url, token).call("DELETE", f"/tokens/{path_segment(name)}"), as_json, f"Revoked {name}.")


@fleet.command("list")
def list_workers(as_json: AsJson = False, url: Url = None, token: Token = None) -> None:
    """Print each worker's state and resources."""
    answer = administer(url, token).call("GET", "/workers")
    sizes = ("memory", "disk_free")
    shown = [worker | {name: f"{worker[name] / 2**30:.0f} GiB" for name in sizes} for worker in answer["workers"]]
    columns = ("name", "sandbox", "running", "slots", "cores", *sizes, "gpu", "draining", "trouble")
    _show(answer, as_json, table(shown, columns))


@fleet.command()
def drain(
    name: str,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until the worker's running builds have ended.")] = False,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Let a worker finish its running builds, and give it no new ones."""
    client = administer(url, token)
    worker = client.call("POST", f"/workers/{path_segment(name)}/drain")
    while wait and worker["running"]:
        time.sleep(1)
        workers = client.call("GET", "/workers")["workers"]
        worker = next((each for each in workers if each["name"] == name), worker | {"running": 0})
    _show(worker, as_json, f"{name} is draining, and has {worker['running']} build(s) left.")


@fleet.command()
def resume(name: str, as_json: AsJson = False, url: Url = None, token: Token = None) -> None:
    """Let a drained worker take builds again."""
    _show(administer(url, token).call("POST", f"/workers/{path_segment(name)}/resume"), as_json, f"Resumed {name}.")


def _source_for(url: str | None, source: str) -> str:
    """Make a local path absolute, unless the request goes to a server, which has its own file system."""
    address = None if url else parse_project_source(source)
    return str(address.path.resolve()) if isinstance(address, LocalPath) else source


def _show(answer: object, as_json: bool, text: str) -> None:
    if as_json:
        print_json(answer)
    else:
        typer.echo(text)


def table(records: Sequence[Mapping[str, Any]], columns: Sequence[str]) -> str:
    rows = [[column.upper() for column in columns]]
    rows += [["-" if record[column] is None else str(record[column]) for column in columns] for record in records]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
