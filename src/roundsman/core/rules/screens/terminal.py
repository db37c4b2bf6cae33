"""Plays raw terminal output and gives the lines that a person would see.

A capture does not say how large its terminal was, which an ordinary emulator must know. This one grows to fit.
"""

import re

MOST_CHARACTERS = 256 * 1024
_HEIGHT = 500
_WIDTH = 2000

WIDE = re.compile("[\u1100-\u115f\u2e80-\ua4cf\uac00-\ud7a3\uf900-\ufaff\uff00-\uff60\U0001f300-\U0001faff]")
"""Characters that take two columns."""

# Colours, titles, links, modes and character sets: none of them moves text.
_INERT = re.compile(
    r"\x1b(?:\[[0-9;:]{0,80}m|[\]P_^X][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[()*+#%].|[=>\\]|\[\?(?:25|2004|2026)[hl])"
)
_INVISIBLE = re.compile(
    r"[\x00-\x07\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f-\x9f\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe0f\ufeff]"
)
_TOKEN = re.compile(r"([^\x1b\r\n\b\t]{1,500})|\x1b\[([0-?]{0,40})[ -/]?([@-~]|\Z)|(\x1b[^\x1b\n]?|[\r\n\b\t])")
_SECOND_COLUMN = "\x00"
_ALTERNATE_SCREEN = ("?1049", "?1047", "?47")


def render(text: str) -> list[str]:
    """The lines that the end of `text` leaves on a terminal."""
    text = text.rstrip()[-MOST_CHARACTERS:]
    text = _INVISIBLE.sub("", _INERT.sub("", text)).replace("\r\n", "\n").replace("\xa0", " ")
    if not any(control in text for control in "\x1b\r\b"):
        return text.rstrip().expandtabs().split("\n")
    terminal = _Terminal()
    for printed, arguments, command, control in _TOKEN.findall(WIDE.sub(rf"\g<0>{_SECOND_COLUMN}", text)):
        if printed:
            terminal.write(printed)
        elif control:
            terminal.control(control)
        elif command:
            terminal.command(command, arguments)
    return "\n".join(terminal.lines).replace(_SECOND_COLUMN, "").rstrip().split("\n")


class _Terminal:
    def __init__(self) -> None:
        self.lines = [""]
        self.row = self.column = 0
        self.saved = (0, 0)
        self.top, self.bottom = 0, _HEIGHT - 1
        self.main_screen = [""]

    def write(self, text: str) -> None:
        if self.column + len(text) > _WIDTH:
            self.control("\n")
        line, end = self.lines[self.row], self.column + len(text)
        self.lines[self.row] = line[: self.column].ljust(self.column) + text + line[end:]
        self.column = end

    def control(self, code: str) -> None:
        match code:
            case "\n" | "\x1bE" | "\x1bD" if self.row == self.bottom:
                self._scroll(self.top, 1)
                self.column = 0
            case "\n" | "\x1bE" | "\x1bD":
                self._move(self.row + 1, 0)
            case "\r" | "\b" | "\t":
                self._move(self.row, {"\r": 0, "\b": self.column - 1, "\t": self.column // 8 * 8 + 8}[code])
            case "\x1bM" if self.row == self.top:
                self._scroll(self.top, -1)
            case "\x1bM":
                self._move(self.row - 1, self.column)
            case "\x1b7":
                self.saved = (self.row, self.column)
            case "\x1b8":
                self._move(*self.saved)
            case "\x1bc":
                self.lines, self.row, self.column = [""], 0, 0

    def command(self, letter: str, arguments: str) -> None:
        if arguments.startswith(("?", ">", "<", "=")):
            if arguments in _ALTERNATE_SCREEN:
                self._switch_screen(letter)
            return
        first, second, *_ = (min(int(part), _WIDTH) if part.isdigit() else 0 for part in f"{arguments};".split(";"))
        count, row, column = first or 1, self.row, self.column
        if letter in "ABCDEFGHdf":
            down = {
                "A": row - count,
                "F": row - count,
                "B": row + count,
                "E": row + count,
                "C": row,
                "D": row,
                "G": row,
            }
            along = {"C": column + count, "D": column - count, "E": 0, "F": 0, "G": count - 1}
            self._move(down.get(letter, count - 1), along.get(letter, second - 1 if letter in "Hf" else column))
        elif letter in "JKXP@":
            self._erase(letter, first)
        elif letter in "LMST":
            self._scroll(row if letter in "LM" else self.top, count if letter in "MS" else -count)
        elif letter in "su":
            self.control("\x1b7" if letter == "s" else "\x1b8")
        elif letter == "r" and count < min(second or _HEIGHT, _HEIGHT):
            self.top, self.bottom = count - 1, min(second or _HEIGHT, _HEIGHT) - 1
            self._move(0, 0)

    def _move(self, row: int, column: int) -> None:
        self.row, self.column = max(0, min(row, _HEIGHT - 1)), max(0, min(column, _WIDTH))
        self.lines += [""] * (self.row + 1 - len(self.lines))

    def _erase(self, letter: str, number: int) -> None:
        line, column, count = self.lines[self.row], self.column, number or 1
        if letter in "XP@":
            rest = line[column if letter == "@" else column + count :]
            self.lines[self.row] = (line[:column] + ("" if letter == "P" else " " * count) + rest)[:_WIDTH]
        elif number < 3:
            self.lines[self.row] = (line[:column], " " * (column + 1) + line[column + 1 :], "")[number]
            if letter == "J" and number != 1:
                del self.lines[self.row + 1 :]
            if letter == "J" and number != 0:
                self.lines[: self.row] = [""] * self.row

    def _scroll(self, top: int, up: int) -> None:
        region = self.lines[top : self.bottom + 1]
        height = self.bottom + 1 - top
        blank = [""] * min(abs(up), height)
        self.lines[top : self.bottom + 1] = (region[up:] + blank if up > 0 else blank + region)[: max(height, 0)]
        del self.lines[_HEIGHT:]
        self._move(self.row, self.column)

    def _switch_screen(self, letter: str) -> None:
        if letter == "h":
            self.main_screen, self.lines = self.lines, [""]
        elif letter == "l":
            self.lines, self.main_screen = self.main_screen, [""]
        self._move(len(self.lines) - 1, 0)
