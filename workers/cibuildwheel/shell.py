"""Splits a shell script into commands, well enough to tell what it would do on Linux. Nothing is run."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

_SUBSTITUTION = r"\$\((?:[^()]|\((?:[^()]|\([^()]*+\))*+\))*+\)"
_DOUBLE_QUOTED = rf'"(?:\\.|{_SUBSTITUTION}|[^"\\])*+"'
_TOKEN = re.compile(
    r"(?P<blank>[ \t\r]+|\\\n|#[^\n]*)"
    r"""|(?<!<)<<-?[ \t]*["'\\]?(?P<document>[A-Za-z_]\w*)["']?"""
    r"|(?P<redirect>[0-9]?(?:[<>]&|>>|<<<|[<>])|&>>?)"
    r"|(?P<operator>&&|\|\||;;|[;|&()\n])"
    rf"""|(?P<word>(?:'[^']*'|{_DOUBLE_QUOTED}|`[^`]*`|{_SUBSTITUTION}|\\[^\n]|[^\s;&|()<>'"`\\])++)""",
    re.DOTALL,
)
_QUOTING = re.compile(rf"""'([^']*)'|({_DOUBLE_QUOTED})|\\(.)""", re.DOTALL)
_OTHER_SYSTEMS = "darwin|mac_?os|osx|windows|win32|mingw|msys|cygwin|musl|emscripten"
# By the name that `uname -m` prints. The other spellings are Debian's and macOS's, so they tell only what is ruled out.
_PROCESSORS = {
    "x86_64": "x86_64|amd64",
    "aarch64": "aarch64|arm64",
    "ppc64le": "ppc64",
    "s390x": "s390",
    "i686": "i686",
}
_LONGEST_CONDITION = 1000
_TESTS = {"[", "[[", "test", "command", "which", "type", "hash"}


@dataclass(frozen=True)
class Command:
    """A simple command. Its words still have their quotes."""

    words: tuple[str, ...]
    writes: tuple[str, ...] = ()
    # It may not run, or the script may go on when it fails.
    is_optional: bool = False


@dataclass(frozen=True)
class Statement:
    """What stands between two of `&&`, `;` and a line end at the top level. Commands for other systems are left out."""

    start: int
    end: int
    commands: tuple[Command, ...]


def statements(script: str, machine: str) -> list[Statement]:
    """`machine` is what `uname -m` prints where the script runs."""
    return _Parser(script, machine).parse()


def words_of(text: str) -> list[str]:
    return [token[0] for token in _tokens(text) if token.lastgroup == "word"]


def unquoted(word: str) -> str:
    return _QUOTING.sub(lambda found: found[1] or found[3] or (found[2] or "")[1:-1].replace('\\"', '"'), word)


def substitutions(word: str) -> list[str]:
    """Return the scripts inside a word's `$(...)`."""
    return [] if word.startswith("'") else [text[2:-1] for text in re.findall(_SUBSTITUTION, word)]


def _tokens(script: str) -> Iterator[re.Match[str]]:
    position, documents = 0, deque[str]()
    while token := _TOKEN.search(script, position):
        position = token.end()
        if token.lastgroup == "document":
            documents.append(token["document"])
        elif documents and token[0] == "\n":
            # Go on at the line end after the here-document, which so stays with its command.
            while documents:
                closing = re.compile(rf"^\t*{documents.popleft()}$", re.MULTILINE).search(script, position)
                position = closing.end() if closing else len(script)
        elif token.lastgroup != "blank":
            yield token


def _holds(condition: str, machine: str) -> bool | None:
    """Decide a condition that asks for an operating system or a processor. Return None for any other."""
    for operator, deciding in ((r"\|+", True), ("&&", False)):
        if len(parts := re.split(operator, condition)) > 1:
            verdicts = {_holds(part, machine) for part in parts}
            return deciding if deciding in verdicts else None if None in verdicts else not deciding
    others = "|".join(spellings for name, spellings in _PROCESSORS.items() if name != machine)
    is_ours = bool(re.search(rf"(?i)(?<!musl)linux(?![\w-]{{0,10}}(?:{others}))|{machine}", condition))
    is_other = bool(re.search(rf"(?i)(?<![a-z])(?:{_OTHER_SYSTEMS}|{others})", condition))
    return None if is_ours == is_other else is_ours != bool(re.search(r"!|-z ", condition))


@dataclass
class _Block:
    opener: str
    is_optional: bool
    is_in_dead_block: bool
    condition_start: int
    is_dead: bool = False
    # An earlier branch is known to be taken.
    is_settled: bool = False
    wants_pattern: bool = False

    def enter_branch(self, verdict: bool | None) -> None:
        self.is_dead = self.is_in_dead_block or self.is_settled or verdict is False
        self.is_settled |= verdict is True


@dataclass
class _Parser:
    script: str
    machine: str
    found: list[Statement] = field(default_factory=list)
    blocks: list[_Block] = field(default_factory=list)
    commands: list[Command] = field(default_factory=list)
    words: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    start: int | None = None
    previous: str = ""
    # After `test ... &&`: whether the test holds, or None if that is not known.
    guard: bool | None = True

    def parse(self) -> list[Statement]:
        redirect = ""
        for token in _tokens(self.script):
            if self.start is None and token[0] not in ("\n", ";", "&&"):
                self.start = token.start()
            if self.blocks and self.blocks[-1].wants_pattern and token[0] != "esac":
                self._pattern(token)
            elif token.lastgroup == "operator":
                self._operator(token)
            elif token.lastgroup == "word" and not redirect:
                self._word(token)
            elif ">" in redirect:
                self.writes.append(token[0])
            redirect = token["redirect"] or ""
            if token[0] != "\n":
                self.previous = token[0]
        self._end_command()
        self._end_statement(len(self.script))
        return self.found

    def _word(self, token: re.Match[str]) -> None:
        word, block = token[0], self.blocks[-1] if self.blocks else None
        if self.words[:1] == ["function"] and word == "{":
            self.words = []
            self._open(token, is_optional=True)
        elif block and block.opener == "case" and self.words[:1] == ["case"] and word == "in":
            self.words, block.wants_pattern, block.condition_start = [], True, token.end()
        elif block and block.opener == "[[" and word == "]]":
            self.blocks.pop()
        elif self.words:
            self.words.append(word)
        elif word in ("if", "while", "until", "for", "case", "[[", "{"):
            self._open(token, is_optional=word != "{" or self.previous == ")")
            self.words += [word] if word in ("for", "case", "[[") else []
        elif block and word in ("fi", "done", "esac", "}"):
            self.blocks.pop()
        elif block and word in ("then", "elif", "else"):
            block.enter_branch(self._verdict(block, token) if word == "then" else None)
            block.condition_start = token.end()
        elif word not in ("do", "!", "time"):
            self.words.append(word)

    def _pattern(self, token: re.Match[str]) -> None:
        if token[0] == ")":
            block = self.blocks[-1]
            block.enter_branch(self._verdict(block, token))
            block.wants_pattern = False

    def _verdict(self, block: _Block, end: re.Match[str]) -> bool | None:
        is_short = end.start() - block.condition_start < _LONGEST_CONDITION
        return _holds(self.script[block.condition_start : end.start()], self.machine) if is_short else None

    def _operator(self, token: re.Match[str]) -> None:
        operator, block = token[0], self.blocks[-1] if self.blocks else None
        if (block and block.opener == "[[") or (operator == "\n" and self.previous in ("&&", "||", "|")):
            self.words += [operator] if self.words else []
            return
        test = " ".join(self.words) if self.words and self.words[0] in _TESTS else None
        self._end_command(may_fail=operator == "||")
        if operator == "(":
            self._open(token, is_optional=False)
        elif block and operator == ")" and block.opener == "(":
            self.blocks.pop()
        elif block and operator == ";;":
            block.wants_pattern, block.condition_start = True, token.end()
        elif operator == "||":
            self.guard = None
        elif operator == "&&" and test and self.guard is not False:
            self.guard = _holds(test, self.machine)
        elif operator in (";", "\n"):
            self.guard = True
        if operator in ("&&", ";", "\n") and not self.blocks:
            self._end_statement(token.start())

    def _open(self, token: re.Match[str], *, is_optional: bool) -> None:
        is_dead = bool(self.blocks) and self.blocks[-1].is_dead
        is_optional |= bool(self.blocks) and self.blocks[-1].is_optional
        self.blocks.append(_Block(token[0], is_optional, is_dead, token.end(), is_dead))

    def _end_command(self, *, may_fail: bool = False) -> None:
        block = self.blocks[-1] if self.blocks else None
        if self.words and self.guard is not False and not (block and block.is_dead):
            is_optional = may_fail or self.guard is None or bool(block and block.is_optional)
            self.commands.append(Command(tuple(self.words), tuple(self.writes), is_optional))
        self.words, self.writes = [], []

    def _end_statement(self, end: int) -> None:
        if self.start is not None:
            self.found.append(Statement(self.start, end, tuple(self.commands)))
        self.start, self.commands = None, []
