"""Small random changes to valid inputs, which get much further into a parser than random bytes do."""

import copy
import json

_MARKS = r"""
    ' " \ \x \N{ % %00 %s { {0} {python} ${ $( ` # * [ [! ( ) / . .. ../ ~ ~nobody - -- : ; , @ = == < != ~= === .*
    0 -1 1e999 nan 3.10 3.12 12.9 git+ pypi: refs/heads/ .git .whl
"""
TEXTS = [
    *("", " ", "\n", "\r", "\0", "\ufeff", "\ud800", "é", "İ", "٣", "²", "\u2028", "\x1b[31m", "\U0001f600"),
    *_MARKS.split(),
    *("-r ", "http://", "https://[", "file:///", "; os_name == ", " or extra"),
    *("9" * 30, "9" * 5000, "a" * 300, "a" * 20_000, "(" * 2000),
]
VALUES = [None, True, False, 0, -1, 2**31, 2**63, -(2**64), 10**400, 1.5, 1e308, float("nan"), float("inf"), [], {}]


def mutate_text(rng, text):
    start = rng.randint(0, len(text))
    end = min(start + rng.choice([0, 0, 1, 3, 20, len(text)]), len(text))
    piece = text[start:end]
    new = rng.choice([rng.choice(TEXTS), rng.choice(TEXTS), "", piece.swapcase(), piece[:100] * rng.choice([2, 40])])
    return text[:start] + new + text[end:]


def mutate_bytes(rng, content):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        # Formats keep their sizes and offsets at either end.
        at = rng.choice([rng.randint(0, len(content)), rng.randint(0, 160), max(len(content) - rng.randint(0, 400), 0)])
        new = rng.choice([rng.randbytes(1), rng.randbytes(4), b"\0" * 4, b"\xff" * 4, b"\xff" * 8, b"\x0c", b"\x0e"])
        length = rng.choice([len(new)] * 6 + [0, 50, len(content)])
        content[at : at + length] = new
    return bytes(content)


def mutate_tree(rng, tree, keys=()):
    """Change one to three places in nested dicts and lists. New keys come from `keys`, or from the tree."""
    root = [copy.deepcopy(tree)]
    for _ in range(rng.choice([1, 1, 2, 3])):
        places = list(_places(root))
        parent, key = _pick(rng, root)
        other_parent, other_key = rng.choice(places)
        old, other = parent[key], copy.deepcopy(other_parent[other_key])
        move = rng.choice(["edit"] * 4 + ["value", "text", "other", "wrap", "repeat", "drop", "rename"])
        if move == "edit" and isinstance(old, str):
            parent[key] = mutate_text(rng, old)
        elif move in ("edit", "value"):
            parent[key] = copy.deepcopy(rng.choice(VALUES))
        elif move in ("text", "other"):
            parent[key] = rng.choice(TEXTS) if move == "text" else other
        elif move == "wrap":
            for _ in range(rng.choice([1, 1, 25, 90])):
                parent[key] = rng.choice([[parent[key]], {str(other_key): parent[key]}])
        elif move == "repeat" and len(repr(old)) < 2000:
            parent[key] = [copy.deepcopy(old) for _ in range(rng.choice([2, 70]))]
        elif parent is not root:
            del parent[key]
            if move == "rename" and isinstance(parent, dict):
                parent[rng.choice([mutate_text(rng, key), str(other_key), *rng.sample(keys, min(len(keys), 3))])] = old
    return root[0]


def as_toml_document(tree):
    """TOML has no null, so a date stands in for it."""
    pairs = tree.items() if isinstance(tree, dict) else [("tool", {"wheelyard": tree})]
    return "\n".join(f"{_as_toml(key)} = {_as_toml(value)}" for key, value in pairs)


def _as_toml(value):
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_as_toml(key)} = {_as_toml(each)}' for key, each in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_as_toml, value))}]"
    if value is None:
        return "2020-01-01"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str | bool) else str(value)


def _keys(node):
    return list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else []


def _places(node):
    for key in _keys(node):
        yield node, key
        yield from _places(node[key])


def _pick(rng, parent):
    """Walk down from the top, so that one long list does not get all the changes."""
    key = rng.choice(_keys(parent))
    while _keys(parent[key]) and rng.random() < 0.9:
        parent, key = parent[key], rng.choice(_keys(parent[key]))
    return parent, key
