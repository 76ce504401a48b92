"""The line of each key and array entry of a valid TOML text, which tomllib does not keep."""

import tomllib
from collections import Counter, deque

from kernel_kiln.project.config_errors import Key
from kernel_kiln.project.syntax import TOKEN


def key_lines(text: str) -> dict[Key, int]:
    return _KeyScanner(text).lines


class _KeyScanner:
    """A small TOML parser that reads no values, and notes the line of each key."""

    def __init__(self, text: str) -> None:
        self.lines: dict[Key, int] = {}
        self._tokens: deque[tuple[str, int]] = deque()
        self._repeats: Counter[Key] = Counter()
        line = 1
        for word in TOKEN.findall(text + "\n"):
            if not word.startswith("#"):
                self._tokens.append((word, line))
            line += word.count("\n")
        table: Key = ()
        while self._tokens:
            if self._take("["):
                table = self._header()
            elif not self._take("\n", "]"):
                self._value(self._key(table))

    def _take(self, *words: str) -> bool:
        is_next = self._tokens[0][0] in words
        if is_next:
            self._tokens.popleft()
        return is_next

    def _header(self) -> Key:
        is_array, line = self._take("["), self._tokens[0][1]
        key = self._key(())
        if is_array:
            self._repeats[key] += 1
            key = (*key, self._repeats[key] - 1)
        self.lines[key] = line
        return key

    def _key(self, key: Key) -> Key:
        while not self._take("=", "]"):
            word, line = self._tokens.popleft()
            if word != ".":
                # Below a [[table]], a name belongs to its latest entry.
                if key in self._repeats:
                    key = (*key, self._repeats[key] - 1)
                key = (*key, tomllib.loads(f"k={word}")["k"] if word[0] in "\"'" else word)
                self.lines.setdefault(key, line)
        return key

    def _value(self, key: Key) -> None:
        self.lines.setdefault(key, self._tokens[0][1])
        if self._take("["):
            index = 0
            while not self._take("]"):
                if not self._take(",", "\n"):
                    self._value((*key, index))
                    index += 1
        elif self._take("{"):
            while not self._take("}"):
                if not self._take(",", "\n"):
                    self._value(self._key(key))
        else:
            while self._tokens[0][0] not in (",", "]", "}", "\n"):
                self._tokens.popleft()
