"""The log of a run: one line of JSON for each outcome, written as soon as it is known."""

import json
from pathlib import Path
from typing import NamedTuple

PASSED, PASSED_WITHOUT_LAUNCH, SKIPPED = "passed", "passed without a launch", "skipped"
TIME_OUT, NOT_COLLECTED = "time-out", "not collected"
NOT_FAILURES = (PASSED, PASSED_WITHOUT_LAUNCH, SKIPPED)


class Outcome(NamedTuple):
    case: str  # or a file that could not be collected
    kind: str  # one of the above, or the cause of a failure
    message: str = ""
    report: str = ""  # of a failure: the traceback, and then stderr, where Triton's passes write their errors


def function_of(case: str) -> str:
    return case.partition("[")[0]


def append(log: Path, outcome: Outcome) -> None:
    with log.open("a") as file:
        print(json.dumps(outcome._asdict()), file=file)


def read(log: Path) -> dict[str, Outcome]:
    """A case can have several outcomes, as with subtests. Its first failure stands, and otherwise its last outcome."""
    by_case: dict[str, Outcome] = {}
    for line in log.read_text().splitlines() if log.exists() else []:
        outcome = Outcome(**json.loads(line))
        if outcome.case not in by_case or by_case[outcome.case].kind in NOT_FAILURES:
            by_case[outcome.case] = outcome
    return by_case
