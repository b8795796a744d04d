"""Describes what other programs can rely on: names, types and defaults, and no wording.

Run as `python -m compatibility.interface CHECKOUT` by the Python that has that checkout installed. It prints
{part: {subject: [fact, ...]}}. A later version may add subjects and facts, and may lose none.

The part "required" is the other way round: it lists what a caller must send, which may not grow.
"""

import dataclasses
import importlib
import json
import os
import re
import subprocess
import sys
import tempfile
import typing
from collections import defaultdict
from pathlib import Path
from unittest import mock

REQUIRED = "required"
_TOKEN = "test-admin-token"
_ADMIN = {"Authorization": f"Bearer {_TOKEN}"}


def describe(python, checkout):
    """In a process of its own, so that it can be another version's and reads none of this machine's settings."""
    with tempfile.TemporaryDirectory() as home:
        environment = {"PATH": os.environ["PATH"], "HOME": home, "PYTHONPATH": str(Path(__file__).parents[1])}
        command = [python, "-B", "-m", "compatibility.interface", checkout]
        result = subprocess.run(command, env=environment, cwd=home, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def render(part):
    """JSON with one subject to a line."""
    lines = [f" {json.dumps(subject)}: {json.dumps(facts)}" for subject, facts in part.items()]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _load(name, *modules):
    """Modules are not public and may move. Give the newest place first, and keep the older for older releases."""
    for module in modules[:-1]:
        try:
            return getattr(importlib.import_module(module), name)
        except ModuleNotFoundError:
            continue
    return getattr(importlib.import_module(modules[-1]), name)


def _plain(value):
    if dataclasses.is_dataclass(value):
        return dataclasses.astuple(value)
    if isinstance(value, set | frozenset):
        return sorted(value)
    return str(value).replace(str(Path.home()), "~")


def _shown(value):
    return json.dumps(value, default=_plain).replace('"', "'")


def _target(schema):
    return schema["$ref"].rpartition("/")[2]


def _alternatives(schema):
    return [each for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key, [])]


def _kinds(schema):
    """What a JSON Schema allows, with a fact for each alternative so that more may be added."""
    if not isinstance(schema, dict):
        return
    if "$ref" in schema:
        yield _target(schema)
    for alternative in _alternatives(schema):
        yield from _kinds(alternative)
    types = schema.get("type", [])
    yield from [types] if isinstance(types, str) else types
    if "format" in schema:
        yield f"format {schema['format']}"
    yield from (f"value {_shown(value)}" for value in schema.get("enum", []))
    if "const" in schema:
        yield f"value {_shown(schema['const'])}"
    yield from (f"array of {kind}" for kind in _kinds(schema.get("items")))
    yield from (f"object of {kind}" for kind in _kinds(schema.get("additionalProperties")))


def _facts(schema):
    return [*_kinds(schema), *([f"default {_shown(schema['default'])}"] if "default" in schema else [])]


def _schemas_within(value, schemas):
    """The names of the schemas that `value` refers to, directly or not."""
    found, pending = set(), [value]
    while pending:
        for name in set(re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(pending.pop()))) - found:
            found.add(name)
            pending.append(schemas[name])
    return found


def _api(document, required):
    found, schemas = defaultdict(list), document["components"]["schemas"]
    operations = {
        f"{method.upper()} {path}": operation
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    }
    for route, operation in operations.items():
        found[route] = [f"operation id {operation['operationId']}", f"role {operation.get('x-role', 'none')}"]
        required[route] = []
        for parameter in operation.get("parameters", []):
            name = f"{parameter['in']} parameter {parameter['name']}"
            found[f"{route}, {name}"] = _facts(parameter["schema"])
            required[route] += [name] if parameter.get("required") else []
        body = operation.get("requestBody", {})
        required[route] += ["body"] if body.get("required") else []
        messages = {f"answer {status}": answer for status, answer in operation["responses"].items()}
        messages |= {"body": body} if body else {}
        for name, message in messages.items():
            found[route].append(name)
            for media_type, content in message.get("content", {}).items():
                kinds = " ".join(_kinds(content.get("schema")))
                found[route].append(f"{name} is {media_type} {kinds}".strip())

    sent = _schemas_within([each.get("requestBody") for each in operations.values()], schemas)
    answered = _schemas_within([each["responses"] for each in operations.values()], schemas)
    for name, schema in schemas.items():
        found[name] = _facts(schema)
        if name in sent:
            required[name] = schema.get("required", [])
        for field, described in schema.get("properties", {}).items():
            facts = found[f"{name}.{field}"] = _facts(described)
            if name in answered and field in schema.get("required", []):
                facts.append("always there")
            if name in answered and name not in sent and "null" not in facts:
                facts.append("never null")
    return found


def _other_routes(app, document):
    """The dashboard, the package index and the files. The names of their path parameters are not public."""
    from fastapi.routing import iter_route_contexts

    found = defaultdict(list)
    for route in iter_route_contexts(app.routes):
        for method in route.methods or ["GET"]:
            if method.lower() not in document["paths"].get(route.path_format, {}):
                found[re.sub(r"\{\w+\}", "{}", route.path_format)].append(method)
    return found


def _commands(command, name, found, required):
    found[name], required[name] = [], []
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for parameter in command.params:
        is_argument = parameter in arguments
        spellings = [f"argument {arguments.index(parameter) + 1}"] if is_argument else parameter.opts
        kind = parameter.type_descriptor.annotation
        facts = ["flag" if getattr(parameter, "is_flag", False) else f"takes {kind.__name__}"]
        # A flag that became repeatable still takes what it did.
        facts += [f"takes {each.__name__}" for each in typing.get_args(kind)]
        facts += [] if parameter.required else [f"default {_shown(parameter.default)}"]
        facts += ["repeatable"] if parameter.multiple or parameter.nargs == -1 else []
        facts += [f"variable {parameter.envvar}"] if parameter.envvar else []
        for spelling in [*spellings, *parameter.secondary_opts]:
            found[f"{name} {spelling}"] = facts
        required[name] += spellings[:1] if parameter.required else []
    for word, below in getattr(command, "commands", {}).items():
        _commands(below, f"{name} {word}", found, required)
    return found


def _recipe_keys(schema, definitions, path, found, required):
    """By the key as it is typed, since the names of the schema's definitions never appear in a recipe."""
    if "$ref" in schema:
        schema = definitions[_target(schema)]
    for inner in [*_alternatives(schema), *filter(None, [schema.get("items")])]:
        _recipe_keys(inner, definitions, path, found, required)
    if "properties" in schema:
        required[f"recipe table {path.rstrip('.')}".strip()] = schema.get("required", [])
    for key, described in schema.get("properties", {}).items():
        facts = [fact for fact in _facts(described) if not fact.startswith("default {'")]
        found[path + key] = [re.sub(rf"\b({'|'.join(definitions)})$", "table", fact) for fact in facts]
        _recipe_keys(described, definitions, f"{path}{key}.", found, required)
    return found


def _settings(settings_class, package):
    found = {}
    for name, field in settings_class.model_fields.items():
        facts = [f"default {_shown(field.get_default(call_default_factory=True))}"]
        if typing.get_origin(field.annotation) is typing.Literal:
            facts += [f"value {_shown(value)}" for value in typing.get_args(field.annotation)]
        facts += [f"read from {alias}" for alias in getattr(field.validation_alias, "choices", ())]
        found[f"{settings_class.model_config['env_prefix']}{name.upper()}"] = facts
    for folder, _, files in os.walk(package, followlinks=True):  # a few are read where they are used
        for file in (file for file in files if file.endswith(".py")):
            for name in re.findall(r'(?:environ\.get\(|envvar=)"(WHEELYARD_\w+)"', Path(folder, file).read_text()):
                found.setdefault(name, [])
    return found


def _messages(client):
    """What the server hands to Celery and Redis when a build is queued, and when one changes."""
    with (
        mock.patch("celery.Celery.send_task", autospec=True) as send_task,
        mock.patch("redis.Redis.publish") as publish,
    ):
        client.post("/api/v1/projects", json={"name": "demo", "source": "pypi:demo==1.0"}).raise_for_status()
        client.post("/api/v1/builds", json={"project": "demo", "python": "3.12"}).raise_for_status()
        _load("Broker", "wheelyard.service.broker")(client.app.state.service.settings).announce(1)
    (celery, task), options = send_task.call_args
    queues = {queue.alias or queue.name: queue.exchange for queue in celery.conf.task_queues}
    return {
        f"task {task}": [f"sent to exchange {options['exchange']}"],
        **{f"queue {name}": [f"{exchange.type} exchange {exchange.name}"] for name, exchange in queues.items()},
        f"Redis channel {publish.call_args.args[0]}": [],
    }


def _metrics(text):
    found = {name: [kind] for name, kind in re.findall(r"^# TYPE (wheelyard_\w+) (\w+)$", text, re.MULTILINE)}
    for name, facts in found.items():
        for labels in re.findall(rf"^{name}\{{(.*)\}}", text, re.MULTILINE):
            facts += [f"label {label}" for label in re.findall(r'(\w+)="', labels)]
    return found


def _compose(path):
    import yaml

    document = yaml.safe_load(path.read_text())
    found = {f"volume {name}": [] for name in document["volumes"]}
    for name, service in document["services"].items():
        facts = [f"profile {profile}" for profile in service.get("profiles", [])] or ["starts by default"]
        facts += [f"mounts {volume}" for volume in service.get("volumes", [])]
        found[f"service {name}"] = facts
    found["variables"] = [*document["services"]["api"]["environment"], *re.findall(r"\$\{(\w+)", path.read_text())]
    return found


def _describe_this_version(checkout):
    import typer.main
    from fastapi.testclient import TestClient

    import wheelyard

    package = Path(wheelyard.__file__).parent
    assert package.is_relative_to(checkout.resolve()), f"this Python has {package} installed, and not {checkout}"
    settings_class = _load("Settings", "wheelyard.core.settings", "wheelyard.service.settings")
    service = _load("open_service", "wheelyard.service.context")(settings_class(admin_token=_TOKEN))
    app = _load("create_app", "wheelyard.web.app")(service)
    client = TestClient(app, base_url="http://localhost", headers=_ADMIN)
    document, recipe = client.get("/openapi.json").json(), client.get("/api/v1/recipes/schema.json").json()
    command = typer.main.get_command(_load("app", "wheelyard.cli.main"))
    recipes_page, makefile = (checkout / "docs/recipes.md").read_text(), (checkout / "Makefile").read_text()

    required = {}
    parts = {
        "api": _api(document, required),
        "other-routes": _other_routes(app, document),
        "commands": _commands(command, "wheelyard", {}, required),
        "recipe-keys": _recipe_keys(recipe, recipe["$defs"], "", {}, required),
        "ready-recipes": {each["name"]: [] for each in client.get("/api/v1/recipes").json()["recipes"]},
        # Only a build shows that one is filled in, which test_placeholders.py checks.
        "placeholders": {name: [] for name in re.findall(r"`(\{\w+\})`", recipes_page)},
        "settings": _settings(settings_class, package),
        "messages": _messages(client),
        "metrics": _metrics(client.get("/metrics").text),
        "make-targets": {name: [] for name in re.findall(r"^([a-z][\w-]*):", makefile, re.MULTILINE)},
        "compose": _compose(checkout / "docker-compose.yml"),
        REQUIRED: required,
    }
    return {name: {subject: sorted(set(part[subject])) for subject in sorted(part)} for name, part in parts.items()}


if __name__ == "__main__":
    print(json.dumps(_describe_this_version(Path(sys.argv[1]))))
