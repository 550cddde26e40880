"""The manual's examples run, and nothing is missing from it."""

import ast
import gzip
import json
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import duckdb
import pytest
import typer

from dirscand.cli.app import build
from dirscand.config.configuration import TOP_CHECKS
from dirscand.config.consumer import CONSUMER_CHECKS
from dirscand.config.handlers import HANDLER_CHECKS
from dirscand.config.source import SOURCE_CHECKS
from tests.support import COMMAND, PROJECT, lines

# Each imports only from those before it. Names and the state folder are needed by nearly everything.
LAYERS = [
    *(
        "storage",
        "state.folder",
        "state.locks",
        "state.names",
        "dating",
        "identity.names",
        "config",
        "database",
        "index",
        "crawl",
    ),
    *(
        "watch",
        "state",
        "records",
        "readers",
        "ledger",
        "sinks",
        "identity",
        "deliver",
        "report",
        "daemon",
        "scanner",
        "ingesting",
        "cli",
    ),
]


def page(name):
    return (PROJECT / name).read_text()


def commands(command=None, words=()):
    command = command or typer.main.get_command(build())
    yield " ".join(["dirscand", *words]), command
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(child, (*words, name))


def follow(site, text, **replacements):
    """Do as the text says, with its absolute paths moved into the site. Returns what was printed."""
    text = re.sub(r"""(?<=[ "])(/lustre|/var/log|/srv)/""", rf"{site.root}\1/", text)
    for old, new in replacements.items():
        text = text.replace(old, new)
    env = site.env | {"PATH": f"{Path(COMMAND).parent}:{site.folder}:{site.env['PATH']}"}
    printed = ""
    for language, code in re.findall(r"```(toml|sh|python)\n(.*?)```", text, re.S):
        if language == "toml":
            site.config.write_text(code)
            continue
        program = ["sh", "-ec"] if language == "sh" else [sys.executable, "-c"]
        done = subprocess.run([*program, code], env=env, cwd=site.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        printed += done.stdout
    return printed


def recipe(word):
    (found,) = (part for part in page("docs/recipes.md").split("\n## ") if word in part.partition("\n")[0])
    return found


@pytest.mark.parametrize("name", ["README.md", "docs/python.md"])
def test_examples(site, name):
    site.write("var/log/app/a.json", lines(1, 2))
    assert "{'id': 2}" in follow(site, page(name))


def test_pcp_recipe(site):
    for day in ("2021/01/01", time.strftime("%Y/%m/%d")):
        for name in ("a.index", "a.meta", "a.0.xz", "live.index", "live.meta"):
            site.write(f"lustre/pcp/node1/{day}/{name}", "x", mtime=1)
    site.write(f"lustre/pcp/node1/{day}/live.0", "x")
    site.write("../summarize", '#!/bin/sh\necho "summarized $1"').chmod(0o755)
    assert re.findall("summarized .*/node1/(.*)", follow(site, recipe("PCP"))) == [f"{day}/a.index"]


def test_hints_recipe(site, needs):
    needs("rsync")
    site.write("srv/node1/a.json")
    (site.root / "lustre/logs").mkdir(parents=True)
    assert follow(site, recipe("Hints")) == f"{site.root}/lustre/logs/a.json\n"


@pytest.mark.parametrize("db", ["mysql"], indirect=True)
def test_slurm_recipe(site, db):
    site.write("var/log/sacct/2025-03-01.log", '7|ann|4|RUNNING|a|"b\n')
    site.write("var/log/sacct/2025-03-03.log", '7|ann|4|COMPLETED|a|"b\n')
    assert "gap of 1 day" in follow(site, recipe("Slurm"), **{"mysql://loader@db.example.org/hpc": db.url})
    assert db.sql("select job_id, ncpus, state, job_name from jobs") == [("7", 4, "COMPLETED", 'a|"b')]


@pytest.mark.parametrize("db", ["mysql"], indirect=True)
def test_xdmod_recipe(site, db, xdmod):
    def count():
        return db.sql("select count(*) from staging_storage_usage")[0][0]

    layout = json.loads((xdmod / "config/staging_storage_usage.table.json").read_text())["table_definition"]
    parts = [
        f"{own['name']} {own['type']} {'' if own['nullable'] else 'not null'}"
        f" {'default ' + own['default'] if 'default' in own else ''} {own.get('extra', '')}"
        for own in layout["columns"]
    ]
    for index in layout["indexes"]:
        kind = "primary key" if index["name"] == "PRIMARY" else "unique" if "is_unique" in index else "key"
        parts.append(f"{kind} ({', '.join(index['columns'])})")
    db.sql(f"create table staging_storage_usage ({', '.join(parts)})")
    before = db.sql("describe staging_storage_usage")
    root = shutil.copytree(xdmod / "data/storage", site.root / "srv/storage")
    site.write("../aggregate-storage", "#!/bin/sh\necho aggregated").chmod(0o755)
    site.env["PATH"] += f":{site.folder}"
    printed = follow(site, page("docs/xdmod.md"), **{"mysql://xdmod@localhost/mod_shredder": db.url})
    assert (count(), printed) == (3537, "aggregated\n")

    db.sql("delete from staging_storage_usage where resource_name = 'recex' and dt like '2018-12-29%'")
    assert "recex/data-2018-12-29.json" in site.run("verify", "--consumer", "xdmod", status=3).stdout
    site.run("reload", "--consumer", "xdmod", "--day", "2018-12-29")
    assert count() == 3537

    site.config.write_text(site.config.read_text().replace(str(root), str(site.folder / "moved")))
    shutil.copytree(root, site.folder / "moved")
    shutil.rmtree(root)
    assert site.run("ingest", "--consumer", "xdmod").stdout == ""
    shutil.rmtree(site.state)
    site.run("marks", "rebuild", "--consumer", "xdmod")
    assert site.run("ingest", "--consumer", "xdmod").stdout == ""
    site.run("verify", "--consumer", "xdmod")
    assert count() == 3537 and db.sql("describe staging_storage_usage") == before


def test_nginx_recipe(site):
    line = '10.0.0.1 - - [01/Jul/2021:03:17:06 +0000] "GET / HTTP/1.1" 200 1 "-" "curl/8.0"\n'
    site.write("srv/nginx/web1/access.log", line)
    site.write("srv/nginx/web2/access.log.2.gz", gzip.compress(line.encode()), mtime=time.time() - 7200)
    printed = follow(site, recipe("nginx"))
    assert re.search("web2 is silent.*send the alert", printed, re.S)
    assert duckdb.sql(f"select status from '{site.folder}/lake/*.parquet'").fetchall() == [("200",)] * 2


def test_vendor_recipe(site):
    site.write("srv/vendor/a.csv", "\ufeffPrice list\r\n\r\nsku;price\r\n007;1,50\r\n", mtime=1)
    site.write("srv/vendor/b.csv", "sku,price,note\n008,2,new\n")
    follow(site, recipe("vendor"))
    assert site.sql("select sku, price, note from prices", "vendor.db") == [
        ("007", "1,50", None),
        ("008", "2", "new"),
    ]


def test_every_command_and_option_is_documented_and_has_an_example():
    manual = page("docs/commands.md")
    flags = {"--" + key.replace("_", "-") for key in SOURCE_CHECKS}
    everything = dict(commands())
    for name, command in everything.items():
        assert name in manual
        options = {
            option for parameter in command.params for option in parameter.opts if option.startswith("-")
        }
        assert {option for option in options - flags if f"`{option}`" not in manual} == set()
        words = shlex.split(re.search("Example: (.*)", command.help)[1].partition(" | ")[0])
        shown = everything.get(" ".join(words[:3])) or everything[" ".join(words[:2])]
        assert {word for word in words if word.startswith("--")} <= {o for p in shown.params for o in p.opts}
    assert flags - {"--name", "--type"} <= {
        option for p in everything["dirscand ingest"].params for option in p.opts
    }


def test_every_key_is_documented():
    manual = page("docs/configuration.md") + page("docs/readers.md")
    keys = {*TOP_CHECKS, *SOURCE_CHECKS, *HANDLER_CHECKS, *CONSUMER_CHECKS}
    assert {key for key in keys if f"`{key}`" not in manual} == set()


def test_links_lead_somewhere():
    for path in (PROJECT / "README.md", *(PROJECT / "docs").iterdir()):
        for target, anchor in re.findall(r"\]\(([\w/.]+)(?:#([\w-]+))?\)", path.read_text()):
            headings = re.findall(r"^#+ (.*)", (path.parent / target).read_text(), re.M)
            assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_sample_configuration_is_valid_with_all_its_lines(site):
    sample = re.sub(r"^# (?=\[|\w+ = )", "", page("systemd/dirscand.toml"), flags=re.M)
    site.config.write_text(sample.replace("/var/log/app", str(site.root)).replace('group = "dirscand"', ""))
    assert "consumer archive" in site.run("check").stdout


def layer_of(module):
    """Modules that are in no layer, such as `errors`, come before all."""
    named = [layer for layer in LAYERS if f"{module}.".startswith(f"dirscand.{layer}.")]
    return LAYERS.index(max(named, key=len)) if named else -1


def test_imports_point_one_way():
    for path in (PROJECT / "dirscand").rglob("[!_]*.py"):
        own = layer_of(".".join(path.relative_to(PROJECT).with_suffix("").parts))
        nodes = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        assert [node.module for node in nodes if layer_of(node.module) > own] == [], path


def test_only_storage_touches_a_sources_files():
    calls = re.compile(
        r"\bos\.(l?stat|scandir|listdir|open|pread|readlink)\(|(?<![.\w])open\(|stamp\w*\[-?\d*:"
    )
    for package in ("crawl", "identity", "deliver", "ledger"):
        for path in (PROJECT / "dirscand" / package).glob("*.py"):
            if path.name == "health.py":  # it opens its own notes in the state folder, and /proc
                continue
            lines_that_do = [line for line in path.read_text().splitlines() if calls.search(line)]
            assert [
                line for line in lines_that_do if "state.path" not in line and ".stamp[:2]" not in line
            ] == [], path
