"""Runs torch's databases of operators and modules on the emulated device. A case is one of them in one type.

Each result must have the device, type, shape and strides of a fake `cuda` tensor. Values and gradients must be the
CPU's; in half precision, they must be close to those computed in float64. The exit status is 1 if a difference is not
among the known ones.
"""

import logging
import os
import random
import re
import sys
import warnings
from collections import Counter

import click
import torch

import emu
from tools.torch_device.cases import module_cases, operator_cases
from tools.torch_device.comparison import compare
from tools.torch_device.exceptions import reason_for


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--target", default="sm90", help="An AMD target takes torch's lists for ROCm.")
@click.option("--cases", "case_count", type=click.IntRange(1), help="Run only so many cases, chosen by the seed.")
@click.option("--samples", type=click.IntRange(1), help="Make only so many calls for each case, chosen by the seed.")
@click.option("--seed", default=0)
@click.option("-k", "pattern", default="", help="Only the cases that this regular expression finds, as `add[int8]`.")
def main(target: str, case_count: int | None, samples: int | None, seed: int, pattern: str) -> None:
    logging.disable(logging.ERROR)  # torch logs each call that fake tensors cannot make
    with emu.device(target), warnings.catch_warnings(action="ignore"):
        os.environ["PYTORCH_TEST_WITH_ROCM"] = "1" if torch.version.hip else "0"
        cases = [case for case in (*operator_cases(), *module_cases()) if re.search(pattern, str(case))]
    warnings.simplefilter("ignore")
    if case_count is not None and case_count < len(cases):
        cases = random.Random(seed).sample(cases, case_count)
    totals, known = Counter[str](), Counter[str]()
    for case in cases:
        outcome = compare(case, target, samples, seed)
        reasons = {kind: reason_for(case.name, kind) for kind in outcome.faults}
        known.update(set(filter(None, reasons.values())))
        for kind, message in outcome.faults.items():
            if reasons[kind] is None:
                click.echo(f"{case}: {kind}: {message}")
        verdict = "differ" if None in reasons.values() else "known" if reasons else "agree"
        totals.update({verdict: 1, "calls": outcome.calls})
        totals.update(without_fake=outcome.without_fake, without_values=outcome.without_values)
    for reason, count in known.most_common():
        click.echo(f"known, {count} cases: {reason}")
    click.echo(
        f"{len(cases)} cases: {totals['agree']} agree, {totals['known']} have known differences, "
        f"{totals['differ']} have others. Of {totals['calls']} calls, {totals['without_fake']} have no fake result, "
        f"and {totals['without_values']} no values to compare."
    )
    sys.exit(1 if totals["differ"] else 0)


main()
