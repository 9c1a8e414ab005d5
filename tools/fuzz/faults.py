"""Changes one operation of a random kernel, as a mistake in it or in the compiler would."""

import re
from collections.abc import Callable, Iterator

from tools.fuzz.generator import FP8, RandomKernel, Value

Named = dict[str, Value]

_ASSIGNMENT = re.compile(r"( *(v\d+) = )(.*)")
_NAME = re.compile(r"\bv\d+\b")
_NARROWER = {
    "float64": ["float32"],
    "float32": ["float16", "bfloat16"],
    "float16": ["bfloat16"],
    "bfloat16": ["float8e5"],
}
_NARROWER |= {f"{sign}int{2 * bits}": [f"{sign}int{bits}"] for sign in ("", "u") for bits in (8, 16, 32)}
_BITS = dict.fromkeys(FP8, 8) | {"float16": 16, "bfloat16": 16, "float32": 32, "float64": 64}


def _without_last(value: Value, axis: int) -> str:
    index = f"tl.arange(0, {value.shape[axis]})[{'None, :' if axis else ':, None'}]"
    terms = f"{value}.to(tl.float32)" if value.type in FP8 else value
    return f"tl.where({index} == {value.shape[axis] - 1}, 0, {terms}).to(tl.{value.type})"


def _dropped_terms(text: str, result: Value, named: Named) -> Iterator[str]:
    if match := re.match(r"tl\.(?:sum|cumsum)\((v\d+), (\d)", text):
        yield text.replace(match[1], _without_last(named[match[1]], int(match[2])), 1)
    elif match := re.match(r"tl\.dot\((v\d+), v\d+, (\w+)", text):
        yield text.replace(match[1], _without_last(named[match[1]], 1), 1)
        if match[2] != "None":
            yield text.replace(f"{match[2]}, out", "None, out")
    elif match := re.match(r"\(tl\.fma\((v\d+), (v\d+), v\d+\)", text):
        yield text.replace(match[0], f"({match[1]} * {match[2]}")
    elif match := re.search(r" [-+] (v\d+|[12]|\(i // 2 \+ i % 3\)\.to\(tl\.\w+\))\)", text):
        yield text.replace(match[0], ")", 1)


def _wrong_roundings(text: str, result: Value, named: Named) -> Iterator[str]:
    truncated = f'.to(tl.{result.type}, fp_downcast_rounding="rtz")'
    if match := re.fullmatch(r"(v\d+)\.to\(tl\.\w+\)", text):
        source = named[match[1]]
        if source.is_float and not result.is_float:
            yield f"tl.floor({source}.to(tl.float64) + 0.5).to(tl.{result.type})"
        elif result.is_float and _BITS.get(source.type, 64) >= _BITS[result.type] < 64:
            yield f"{source}.to(tl.{'float32' if _BITS.get(source.type, 64) < 32 else 'float64'}){truncated}"
    elif match := re.match(r"tl\.(floor|ceil)\(", text):
        yield text.replace(match[1], "ceil" if match[1] == "floor" else "floor")
    elif result.is_float and _BITS[result.type] in (16, 32) and re.match(r"\(.*\)\.to\(tl\.\w+\)$", text):
        yield _NAME.sub(r"\g<0>.to(tl.float64)", text.rpartition(".to(")[0]) + truncated


def _narrower_types(text: str, result: Value, named: Named) -> Iterator[str]:
    for name in dict.fromkeys(_NAME.findall(text)):
        for kind in _NARROWER.get(named[name].type, ()):
            yield re.sub(rf"\b{name}\b", f"{name}.to(tl.{kind}).to(tl.{named[name].type})", text, count=1)
            if text.startswith(("tl.sum", "tl.cumsum")) and result.is_float:
                yield text.replace(name, f"{name}.to(tl.{kind})", 1)


KINDS: dict[str, Callable[[str, Value, Named], Iterator[str]]] = {
    "a dropped term": _dropped_terms,
    "a wrong rounding mode": _wrong_roundings,
    "a narrower type": _narrower_types,
}


def faulty_sources(kernel: RandomKernel, kind: str) -> Iterator[str]:
    """Only operations that lead to a result are changed."""
    used: set[str] = set()
    for number, line in reversed(list(enumerate(kernel.lines))):
        match = _ASSIGNMENT.fullmatch(line)
        if match is None or match[2] in used:
            used.update(_NAME.findall(line))
        if match and match[2] in used:
            for text in KINDS[kind](match[3], kernel.named[match[2]], kernel.named):
                yield kernel.source([*kernel.lines[:number], match[1] + text, *kernel.lines[number + 1 :]])
