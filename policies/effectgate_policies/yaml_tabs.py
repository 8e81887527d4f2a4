"""Makes ruamel.yaml accept tabs where YAML 1.2 allows them.

A tab may separate the parts of a line, and may appear in a blank or comment line. A tab that
indents is still refused, because its width is unknown.
"""

from typing import Any

from ruamel.yaml.scanner import Scanner

_LINE_END = "\0\r\n"


class TabScanner(Scanner):
    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        while self.reader.peek() == "\t":
            length = self._blanks()
            has_content = self.reader.peek(length) not in f"#{_LINE_END}"
            if has_content and self._is_indenting():
                return
            self.reader.forward(length)
            if has_content:
                # A nested block that began here would be indented by the tab.
                self.allow_simple_key = False
            super().scan_to_next_token()

    def scan_plain_spaces(self, indent: Any, start_mark: Any) -> Any:
        length = self._blanks()
        if length:
            blanks = self.reader.prefix(length)
            self.reader.forward(length)
            if self.reader.peek() not in "\r\n\x85\u2028\u2029":
                return [blanks]
        return super().scan_plain_spaces(indent, start_mark)

    def scan_block_scalar_indicators(self, start_mark: Any) -> Any:
        length = self._blanks("+-123456789")
        if self.reader.peek(length) != "\t":
            return super().scan_block_scalar_indicators(start_mark)
        written = self.reader.prefix(length)
        self.reader.forward(length)
        digits = written.strip("+-")
        chomping = True if "+" in written else False if "-" in written else None
        return chomping, int(digits) if digits.isdigit() else None

    def scan_block_scalar_ignored_line(self, start_mark: Any) -> Any:
        self.reader.forward(self._blanks())
        return super().scan_block_scalar_ignored_line(start_mark)

    def _blanks(self, characters: str = " \t") -> int:
        length = 0
        while self.reader.peek(length) in characters:
            length += 1
        return length

    def _is_indenting(self) -> bool:
        end = self.reader.pointer
        return not self.reader.buffer[end - self.reader.column : end].strip(" \t")
