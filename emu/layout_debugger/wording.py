"""Results in words, from their JSON. The terminal and the page show the same text."""

from collections.abc import Container, Iterator
from typing import Any

Facts = dict[str, Any]

_MISPLACED_SHOWN = 8
_PLACES_SHOWN = 4
_MOVES = {
    "nothing": "nothing moves",
    "registers": "elements move between a lane's registers",
    "lanes": "elements move between a wave's lanes",
    "waves": "elements leave their wave",
}


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def describe_places(places: list[Facts]) -> str:
    def one(place: Facts) -> str:
        if "bank" in place:
            offset = f"offset {place['offset']}, " if "offset" in place else ""
            return f"{offset}LDS byte {place['address']}, bank {place['bank']}"
        register = place["register"] if "bit" in place else f"register {place['register']}"
        part = f" from bit {place['bit']}" if place.get("bit") else ""
        return f"wave {place['wave']}, lane {place['lane']}, {register}{part}"

    more = len(places) - _PLACES_SHOWN
    return "; ".join(map(one, places[:_PLACES_SHOWN])) + (f"; and {more} more" if more > 0 else "")


def _conflicts(cost: Facts) -> str:
    words = "no bank conflicts"
    if cost["bank_conflicts"]:
        words = f"{counted(cost['bank_conflicts'], 'bank conflict')}, up to {cost['worst_conflict']}-way"
    return words


def _assumption(cost: Facts) -> str:
    return f" (lane groups assumed for {', '.join(cost['assumed'])})" if cost["assumed"] else ""


def _instructions(counts: dict[str, int], movers: Container[str]) -> str:
    """Of many, only the `movers` are named, which are those that move data."""
    moving = [name for name in counts if name in movers]
    others = sum(times for name, times in counts.items() if name not in moving)
    shown = moving if len(counts) > 3 else list(counts)
    parts = [f"{counts[name]:,} {name}" for name in shown]
    if len(shown) < len(counts):
        parts.append(counted(others, "other"))
    return ", ".join(parts) or "none"


def describe_cost(cost: Facts, brief: bool = False) -> str:
    executed = sum(cost["instructions"].values())
    parts = [counted(executed, "instruction")] if executed or not brief else []
    if cost["barriers"]:
        parts.append(counted(cost["barriers"], "barrier"))
    if cost["lds_bytes"] and not brief:
        parts.append(f"{cost['lds_bytes']:,} bytes of LDS")
    if cost["lds_passes"]:
        marked = " (assumed lane groups)" if brief and cost["assumed"] else _assumption(cost)
        parts += [counted(cost["lds_passes"], "LDS pass", "LDS passes"), _conflicts(cost) + marked]
    return ", ".join(parts)


def describe_conversion(facts: Facts, movers: Container[str]) -> Iterator[str]:
    tile = f"{'x'.join(map(str, facts['shape']))} {facts['dtype']} on {facts['target']}"
    wrong = facts["misplaced_count"]
    yield (
        f"verified: every element of {tile} arrived"
        if facts["verified"]
        else f"WRONG: {counted(wrong, 'misplaced element')} in {tile}"
    )
    yield f"  moves: {facts['moves']}"
    yield f"  instructions of each wave: {_instructions(facts['instructions'], movers)}"
    uses_lds = facts["worst_conflict"]
    conflicts = f", {_conflicts(facts)}{_assumption(facts)}" if uses_lds else ""
    yield f"  LDS: {facts['lds_bytes']:,} bytes, {counted(facts['barriers'], 'barrier')}{conflicts}"
    for row in facts["misplaced"][:_MISPLACED_SHOWN]:
        instead = f"element {row['instead']}" if row["instead"] else "no element"
        yield f"  element {row['element']} belongs in {describe_places([row['belongs']])}, which holds {instead}"
        yield f"    it went to {describe_places(row['went'])}" if row["went"] else "    it went to no other place"
    if wrong > _MISPLACED_SHOWN:
        yield f"  and {wrong - _MISPLACED_SHOWN:,} more"


def describe_path(hops: list[Facts]) -> Iterator[str]:
    for hop in hops:
        yield f"  {hop['instruction']}"
        yield f"    -> {describe_places(hop['places'])}"


def describe_transfer(facts: Facts, movers: Container[str]) -> list[str]:
    tile = f" of {'x'.join(map(str, facts['shape']))} {facts['dtype']}" if facts["shape"] else ""
    moves = f"; {_MOVES[facts['moves']]}" if facts["moves"] else ""
    lines = [f"{facts['kind']}{tile}, cost {facts['cost']['total']:,}{moves}"]
    for line in facts["lines"]:
        lines += [f"  at {line['line']}", f"      {line['text']}"]
    outside = "global memory, or nowhere" if facts["kind"] == "round trip" else None
    ends = {"from": facts["source"] or outside, "via": facts["shared"], "to": facts["destination"] or outside}
    lines += [f"  {word:4} {layout}" for word, layout in ends.items() if layout]
    if facts["cost"]["total"]:
        lines += [f"  runs {_instructions(facts['cost']['instructions'], movers)}", f"  {describe_cost(facts['cost'])}"]
    return lines


def describe_kernel(facts: Facts, movers: Container[str]) -> Iterator[str]:
    launches = counted(facts["launches"], "launch", "launches")
    yield f"kernel {facts['kernel']} on {facts['target']}, {launches}: {describe_cost(facts['cost'], brief=True)}"
    if facts["transfers"] is None:
        yield "  its instructions could not be matched with its TTGIR, so there are only costs by line"
    elif not facts["transfers"]:
        yield "  no layout conversions, and no use of LDS"
    for transfer in facts["transfers"] or ():
        yield from (f"  {line}" for line in describe_transfer(transfer, movers))
    if facts["lines"]:
        yield "  LDS by line"
    for line in facts["lines"]:
        cost = line["cost"]
        passes = f"{counted(cost['lds_passes'], 'pass', 'passes')}, {_conflicts(cost)}{_assumption(cost)}"
        yield f"    {line['line'] or 'unknown line'}: {passes if cost['lds_passes'] else 'only asynchronous transfers'}"
