"""One summary, laid out as text, HTML or LaTeX. Every cell is plain text and is escaped on the way out."""

import html
import re
import textwrap
import unicodedata
from dataclasses import dataclass
from itertools import zip_longest

WIDTH = 78
_MIN_COLUMN_WIDTH = 6
_LATEX = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"$\sim$",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    '"': r'\texttt{"}',
    "`": r"\textasciigrave{}",
}
_GREEK = re.compile(r"GREEK SMALL LETTER (?!OMICRON)([A-Z]+)")
# Decomposed, the Latin letters that every engine can set: each is plain, or has one of the common accents.
_LATIN = re.compile("[ßæÆøØœŒłŁ]|[a-zA-Z][\u0300-\u0303\u0307\u0308\u030a\u030c\u0327]")


def _latex_char(char: str) -> str:
    if char.isascii():
        return _LATEX.get(char, char)
    if char < "\u0180" and _LATIN.fullmatch(unicodedata.normalize("NFD", char)):
        return char
    greek = _GREEK.fullmatch(unicodedata.name(char, ""))
    if greek:
        return f"$\\{greek[1].lower().replace('lamda', 'lambda')}$"
    # XeLaTeX and LuaLaTeX take any character; pdfLaTeX would stop at this one, so it gets the code point.
    return f"\\ifdefined\\Umathchar {char}\\else {{[}}U+{ord(char):04X}{{]}}\\fi{{}}"


def _one_line(text: str) -> str:
    """Control characters are spelled out, since labels that differ only by them would look alike."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in re.sub(r"\s", " ", text))


def _html(text: str) -> str:
    return html.escape(_one_line(text))


def _latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", "".join(map(_latex_char, _one_line(text))))  # two hyphens would make a dash


def _wrap(text: str, width: int = WIDTH, indent: str = "") -> list[str]:
    return textwrap.wrap(_one_line(text), width, subsequent_indent=indent, break_on_hyphens=False)


def _longest_word(text: str) -> int:
    return max(map(len, _one_line(text).split(" ")))


@dataclass(frozen=True)
class Table:
    """``align`` has a letter for each column: ``l`` for text, which may wrap, and ``r`` for numbers.

    The title, the header and the footer may be empty.
    """

    title: str
    header: list[str]
    rows: list[list[str]]
    align: str
    footer: str = ""

    def _widths(self) -> list[int]:
        """Those of the longest cells, with the widest columns of text narrowed until the table fits the page."""
        rows = [self.header, *self.rows] if self.header else self.rows
        widths = [max(len(_one_line(cell)) for cell in column) for column in zip(*rows)]
        words = [max(map(_longest_word, column)) for column in zip(*rows)]
        text = [j for j, side in enumerate(self.align) if side == "l"]
        for _ in range(sum(widths) + 2 * (len(widths) - 1) - WIDTH):
            # Cells wrap between words for as long as they can, and a last column of text is a list, which wraps best.
            j = max(text, key=lambda j: (widths[j] > words[j], widths[j] > words[j] and j == len(words) - 1, widths[j]))
            widths[j] = max(widths[j] - 1, min(widths[j], _MIN_COLUMN_WIDTH))
        return widths

    def as_text(self) -> list[str]:
        widths = self._widths()
        gap, spare = divmod(WIDTH - sum(widths), len(widths) - 1)
        widths[0] += spare
        template = (" " * gap).join(f"{{:{'<' if side == 'l' else '>'}{n}}}" for side, n in zip(self.align, widths))

        def lines_of(row: list[str]) -> list[str]:
            """A cell with a word that is too long for its column gets lines of its own: before the row, or after it."""
            fits = [_longest_word(cell) <= width for cell, width in zip(row, widths)]
            cells = [_wrap(cell, width) if fit else [] for cell, width, fit in zip(row, widths, fits)]
            apart = [[] if fit else _wrap(cell) for cell, fit in zip(row, fits)]
            lines = [template.format(*line).rstrip() for line in zip_longest(*cells, fillvalue="")]
            return [*apart[0], *lines, *(line.rjust(WIDTH) for own in apart[1:] for line in own)]

        lines = _wrap(self.title)
        if self.header:
            lines += [*lines_of(self.header), "-" * WIDTH]
        for row in self.rows:
            lines += lines_of(row)
        return lines + _wrap(self.footer)

    def as_html(self) -> str:
        styles = [f"text-align:{'left' if side == 'l' else 'right'};padding:0 .6em" for side in self.align]

        def line_of(row: list[str], tag: str) -> str:
            cells = "".join(f'<{tag} style="{style}">{_html(cell)}</{tag}>' for cell, style in zip(row, styles))
            return f"<tr>{cells}</tr>"

        lines = ['<table class="simpletable" style="margin-bottom:1em">']
        if self.title:
            lines.append(f'<caption style="text-align:left;font-weight:bold">{_html(self.title)}</caption>')
        if self.header:
            lines.append(line_of(self.header, "th"))
        lines += [line_of(row, "td") for row in self.rows]
        if self.footer:
            lines.append(f'<tr><td colspan="{len(self.align)}" style="text-align:left">{_html(self.footer)}</td></tr>')
        return "\n".join([*lines, "</table>"])

    def as_latex(self) -> str:
        widths = self._widths()

        def cell(text: str, width: int) -> str:
            lines = r"\\".join(map(_latex, _wrap(text, max(width, _longest_word(text)))))
            return rf"\shortstack[l]{{{lines}}}" if len(_one_line(text)) > width else lines

        def line_of(row: list[str]) -> str:
            return " & ".join(map(cell, row, widths)) + r" \\"

        across = rf"\multicolumn{{{len(self.align)}}}{{l}}"
        lines = [rf"\begin{{tabular}}{{{self.align}}}"]
        if self.title:
            lines.append(rf"{across}{{\textbf{{{_latex(self.title)}}}}} \\")
        if self.header:
            lines += [r"\hline", line_of(self.header)]
        lines += [r"\hline", *map(line_of, self.rows)]
        lines += [rf"{across}{{{_latex(line)}}} \\" for line in _wrap(self.footer)]
        return "\n".join([*lines, r"\hline", r"\end{tabular}\par\medskip"])


@dataclass(frozen=True, repr=False)
class Summary:
    """A title, the model's formula, tables, and numbered notes."""

    title: str
    model: str
    tables: list[Table]
    notes: list[str]

    def as_text(self) -> str:
        rule = "=" * WIDTH
        lines = [self.title.center(WIDTH).rstrip(), rule, *_wrap(f"Model: {self.model}", indent="       "), rule]
        for table in self.tables:
            lines += [*table.as_text(), rule]
        for number, note in enumerate(self.notes, 1):
            lines += _wrap(f"[{number}] {note}", indent="    ")
        return "\n".join(lines)

    def as_html(self) -> str:
        tables = "\n".join(table.as_html() for table in self.tables)
        notes = "".join(f"<li>{_html(note)}</li>" for note in self.notes)
        # The classes keep a notebook from typesetting names that hold dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">\n<h3>{_html(self.title)}</h3>\n'
            f"<p>Model: <code>{_html(self.model)}</code></p>\n{tables}\n<ol>{notes}</ol>\n</div>"
        )

    def as_latex(self) -> str:
        """A fragment that needs no package."""
        lines = [r"\begin{center}\small", rf"\textbf{{{_latex(self.title)}}}\par", rf"{_latex(self.model)}\par\medskip"]
        lines += [table.as_latex() for table in self.tables]
        lines.append(r"\end{center}")
        for number, note in enumerate(self.notes, 1):
            lines.append(rf"{{\footnotesize\noindent {{[}}{number}{{]}} {_latex(note)}\par}}")
        return "\n".join(lines)

    __str__ = __repr__ = as_text
    _repr_html_ = as_html
