"""The query language's brackets and quotation marks. What the forms mean is in `expressions`."""

import re
from typing import NamedTuple

from rankloom._errors import InputError

MAX_CHARACTERS = 1_000_000
MAX_DEPTH = 64
MAX_CLAUSES = 10_000
MAX_K = 10_000  # results of a search, or of an `nn` clause

_QUOTED = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_TOKEN = re.compile(rf'[()]|(?:{_QUOTED}|[^\s()"]++)++|"', re.DOTALL)
_PAIR = re.compile(rf'({_QUOTED}|[^:"]+):({_QUOTED}|[^"]+)', re.DOTALL)
_MOST_TOKENS = 10 * MAX_CLAUSES
_SHOWN_AROUND = 40


class Atom(NamedTuple):
    position: int
    text: str  # as written, with any quotation marks

    @property
    def value(self) -> str:
        return _unquote(self.text)

    def pair(self) -> tuple[str, str] | None:
        """The two sides of `field:value`."""
        match = _PAIR.fullmatch(self.text)
        return match and (_unquote(match[1]), _unquote(match[2]))


class Form(NamedTuple):
    position: int  # of its opening bracket
    items: list["Atom | Form"]


def quote(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def read_form(source: str) -> Form:
    """The one form that `source` holds."""
    if len(source) > MAX_CHARACTERS:
        raise InputError(f"The expression has {len(source):,} characters; the limit is {MAX_CHARACTERS:,}.")
    top = Form(0, [])
    stack, clauses = [top], 0
    for number, token in enumerate(_TOKEN.finditer(source)):
        text, position = token[0], token.start()
        if text == '"':
            raise error_at(source, position, "this quotation mark is never closed.")
        if stack[-1] is top and text == ")":
            raise error_at(source, position, "this bracket closes nothing. Remove it.")
        if stack[-1] is top and top.items:
            raise error_at(source, position, "the expression has already ended. Join clauses with (and …).")
        if text == "(":
            clauses += 1
            if len(stack) > MAX_DEPTH:
                raise error_at(source, position, f"clauses nest deeper than the limit of {MAX_DEPTH}.")
            stack[-1].items.append(form := Form(position, []))
            stack.append(form)
        elif text == ")":
            stack.pop()
        elif stack[-1] is top:
            raise error_at(source, position, "expected a clause in brackets, such as (term brand:acme).")
        else:
            stack[-1].items.append(Atom(position, text))
        if clauses > MAX_CLAUSES or number > _MOST_TOKENS:
            raise error_at(source, position, f"the expression is past the limit of {MAX_CLAUSES:,} clauses.")
    if len(stack) > 1:
        raise error_at(source, stack[-1].position, "this bracket is never closed.")
    if not top.items or not isinstance(whole := top.items[0], Form):
        raise InputError("The expression is empty. Write a clause such as (term brand:acme).")
    return whole


def error_at(source: str, position: int, message: str) -> InputError:
    start = max(0, position - _SHOWN_AROUND)
    shown = "".join(each if each.isprintable() else " " for each in source[start : position + _SHOWN_AROUND])
    pointer = " " * (position - start) + "^"
    return InputError(f"In the expression, at character {position + 1}: {message}\n  {shown}\n  {pointer}")


def _unquote(text: str) -> str:
    if not re.fullmatch(_QUOTED, text, re.DOTALL):
        return text
    return re.sub(r"\\(.)", r"\1", text[1:-1], flags=re.DOTALL)
