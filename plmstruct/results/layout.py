"""One summary, laid out as text, HTML or LaTeX. Every cell is plain text and is escaped on the way out."""

import html
import re
import textwrap
import unicodedata
from dataclasses import dataclass

WIDTH = 78
_NARROWEST = 6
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
_PLAIN_ACCENTS = "\u0300\u0301\u0302\u0303\u0307\u0308\u030a\u030c\u0327"


def _latex_char(char: str) -> str:
    if char.isascii():
        return _LATEX.get(char, char)
    letter, *accents = list(unicodedata.normalize("NFD", char))
    if char in "ßæÆøØœŒłŁ" or (
        ord(char) < 0x180 and letter.isascii() and all(mark in _PLAIN_ACCENTS for mark in accents)
    ):
        return char
    if greek := _GREEK.fullmatch(unicodedata.name(char, "")):
        return f"$\\{greek[1].lower().replace('lamda', 'lambda')}$"
    # XeLaTeX and LuaLaTeX take any character; pdfLaTeX would stop at this one, so it gets the code point.
    return f"\\ifdefined\\Umathchar {char}\\else {{[}}U+{ord(char):04X}{{]}}\\fi{{}}"


def _one_line(text: str) -> str:
    """Control characters are spelled out, since labels that differ only by them would look alike."""
    return "".join(char if char.isprintable() else " " if char.isspace() else ascii(char)[1:-1] for char in text)


def _latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", "".join(map(_latex_char, _one_line(text))))


def _wrap(text: str, width: int, indent: str = "") -> list[str]:
    return textwrap.wrap(_one_line(text), width, subsequent_indent=indent, break_on_hyphens=False) or [""]


@dataclass(frozen=True)
class Table:
    """``align`` has a letter for each column: ``l`` for text, which may wrap, and ``r`` for numbers."""

    title: str
    header: list[str]
    rows: list[list[str]]
    align: str
    footer: str = ""

    def widths(self) -> list[int]:
        widths = [
            max(len(_one_line(cell)) for cell in column) for column in zip(*filter(None, [self.header, *self.rows]))
        ]
        text_columns = [j for j, side in enumerate(self.align) if side == "l"]
        while sum(widths) + 2 * (len(widths) - 1) > WIDTH and max(widths[j] for j in text_columns) > _NARROWEST:
            # A last column of text is a list, which wraps best.
            widths[max(text_columns, key=lambda j: widths[j] * (1 + (j == len(widths) - 1 and widths[j] > 9)))] -= 1
        return widths

    def as_text(self) -> list[str]:
        widths = self.widths()
        gap, extra = divmod(WIDTH - sum(widths), len(widths) - 1)
        widths[0] += extra

        def lines(row: list[str]) -> list[str]:
            cells = [_wrap(cell, width) for cell, width in zip(row, widths)]
            cells = [cell + [""] * (max(map(len, cells)) - len(cell)) for cell in cells]
            padded = [
                [f"{line:{'<' if side == 'l' else '>'}{width}}" for line in cell]
                for cell, side, width in zip(cells, self.align, widths)
            ]
            return [(" " * gap).join(parts).rstrip() for parts in zip(*padded)]

        head = [*lines(self.header), "-" * WIDTH] if self.header else []
        return [
            *filter(None, [self.title]),
            *head,
            *(line for row in self.rows for line in lines(row)),
            *(_wrap(self.footer, WIDTH) if self.footer else ()),
        ]

    def as_html(self) -> str:
        def line(row: list[str], tag: str) -> str:
            sides = ("left" if side == "l" else "right" for side in self.align)
            cells = (
                f'<{tag} style="text-align:{side};padding:0 .6em">{_html(cell)}</{tag}>'
                for cell, side in zip(row, sides)
            )
            return f"<tr>{''.join(cells)}</tr>\n" if row else ""

        caption = f'<caption style="text-align:left;font-weight:bold">{_html(self.title)}</caption>' * bool(self.title)
        body = line(self.header, "th") + "".join(line(row, "td") for row in self.rows)
        body += f'<tr><td colspan="{len(self.align)}" style="text-align:left">{_html(self.footer)}</td></tr>' * bool(
            self.footer
        )
        return f'<table class="simpletable" style="margin-bottom:1em">{caption}\n{body}</table>'

    def as_latex(self) -> str:
        def cell(text: str, width: int) -> str:
            lines = [_latex(line) for line in _wrap(text, width)]
            return lines[0] if len(lines) == 1 else r"\shortstack[l]{" + r"\\".join(lines) + "}"

        widths = self.widths()
        rows = [" & ".join(map(cell, row, widths)) + r" \\" for row in (self.header, *self.rows)]
        title = [f"\\multicolumn{{{len(self.align)}}}{{l}}{{\\textbf{{{_latex(self.title)}}}}} \\\\"] * bool(self.title)
        head = [rows[0], r"\hline"] if self.header else []
        return "\n".join(
            [
                f"\\begin{{tabular}}{{{self.align}}}",
                *title,
                r"\hline",
                *head,
                *rows[1:],
                *(
                    f"\\multicolumn{{{len(self.align)}}}{{l}}{{{_latex(line)}}} \\\\"
                    for line in _wrap(self.footer, WIDTH)
                    if line
                ),
                r"\hline",
                r"\end{tabular}\par\medskip",
            ]
        )


def _html(text: str) -> str:
    return html.escape(_one_line(text))


@dataclass(frozen=True, repr=False)
class Summary:
    title: str
    model: str
    tables: list[Table]
    notes: list[str]

    def as_text(self) -> str:
        rule = "=" * WIDTH
        lines = [self.title.center(WIDTH).rstrip(), rule, *_wrap(f"Model: {self.model}", WIDTH, "       "), rule]
        for table in self.tables:
            lines += [*table.as_text(), rule]
        lines += [line for j, note in enumerate(self.notes, 1) for line in _wrap(f"[{j}] {note}", WIDTH, "    ")]
        return "\n".join(lines)

    def as_html(self) -> str:
        notes = "".join(f"<li>{_html(note)}</li>" for note in self.notes)
        # The classes keep a notebook from typesetting names that hold dollar signs.
        parts = ['<div class="tex2jax_ignore mathjax_ignore">', f"<h3>{_html(self.title)}</h3>"]
        parts += [f"<p>Model: <code>{_html(self.model)}</code></p>", *(table.as_html() for table in self.tables)]
        return "\n".join([*parts, f"<ol>{notes}</ol>", "</div>"])

    def as_latex(self) -> str:
        """A fragment that needs no package."""
        parts = [
            r"\begin{center}\small",
            f"\\textbf{{{_latex(self.title)}}}\\par",
            _latex(self.model) + r"\par\medskip",
        ]
        parts += [table.as_latex() for table in self.tables] + [r"\end{center}"]
        return "\n".join(
            parts
            + [f"{{\\footnotesize\\noindent {_latex(f'[{j}] {note}')}\\par}}" for j, note in enumerate(self.notes, 1)]
        )

    __str__ = __repr__ = as_text
    _repr_html_ = as_html
