"""A tour in a temporary folder: the daemon, a range query, an ingest, and a late file."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

COMMAND = str(Path(sys.executable).with_name("dirscand"))


def write(day, *jobs):
    path = Path(f"logs/jobs-{day}.json")
    path.write_text("".join(json.dumps({"day": day, "job": job}) + "\n" for job in jobs))
    moment = datetime.fromisoformat(day).replace(hour=12, tzinfo=UTC).timestamp()
    os.utime(path, (moment, moment))


def show(story, command):
    print(f"\n# {story}\n$ dirscand {command}", flush=True)
    # Through a pipe, because printing to a terminal moves no mark.
    done = subprocess.run(
        [COMMAND, *shlex.split(command)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    print(done.stdout, end="")
    done.check_returncode()


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    os.environ |= {"DIRSCAND_STATE_DIR": "state", "DIRSCAND_CONFIG": os.devnull}
    os.mkdir("logs")
    write("2025-03-01", 1, 2)
    write("2025-03-02", 3)
    print("# Two days of logs are there. Start the daemon.\n$ dirscand daemon logs &")
    with subprocess.Popen([COMMAND, "daemon", "logs"], stderr=subprocess.PIPE, text=True) as daemon:
        try:
            print(next(line for line in daemon.stderr if "up to date" in line), end="")
            write("2025-03-03", 4)
            show("A third file is written, and the daemon notices.", "query logs --format table")
            show("A range query.", "query logs --start 2025-03-02 --end '2025-03-02 23:59:59' --timezone UTC")
            show("Ingest delivers all that is owed, and moves the mark.", "ingest logs")
            write("2024-12-24", 0)
            show("A file from last year arrives late. Only it is delivered.", "ingest logs")
            show("Now nothing is owed.", "ingest logs")
        finally:
            daemon.terminate()
