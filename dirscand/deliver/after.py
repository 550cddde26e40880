"""Run the consumer's `after` program, once records have arrived. It is owed until it succeeds."""

import sys

from dirscand.config.consumer import Consumer
from dirscand.ledger.ledger import Ledger
from dirscand.programs import run_program
from dirscand.waits import waiting_for


def run_after(consumer: Consumer, ledger: Ledger) -> str | None:
    """Returns why it failed, if it did."""
    if not (consumer.after and ledger.meta.owes_after):
        return None
    output = sys.stderr.fileno() if consumer.to.kind == "stdout" and not consumer.exec else None
    with waiting_for("the program of `after`", is_trouble=False):
        failure = run_program(consumer.after, consumer.timeout, output=output)
    if not failure:
        ledger.meta.owes_after = 0
    return failure and f"after: {failure}"
