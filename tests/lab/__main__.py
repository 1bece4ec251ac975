"""Start or stop a lab, or recompile sites and rewrite their stored data."""

import argparse
import json
import sys
from pathlib import Path

from tests.lab import Lab, LabError, running_lab

SITES = Path(__file__).parents[1] / "sites"


def up(options):
    lab = Lab.up(
        options.folder,
        heap=options.heap,
        shared_buffers=options.shared_buffers,
        full_jit=options.full_jit,
    )
    print(f"export PDBAUDIT_TEST_LAB={lab.folder}")
    print(f"# {lab.url}, or: pdbaudit status", *lab.connection_args)


def down(options):
    Lab(options.folder).down()


def build(options):
    folders = options.sites or sorted(site.parent for site in SITES.glob("*/site"))
    with running_lab() as lab:
        for folder in folders:
            lab.reset()
            record = lab.compile(folder / "site")
            lab.export(folder / "puppetdb.tgz")
            # The demo has no expectations, and ships without the record.
            if (folder / "expected.toml").exists():
                text = json.dumps(record, indent=2, ensure_ascii=False)
                (folder / "truth.json").write_text(f"{text}\n", encoding="utf-8")
            print(f"{folder.name}: {len(record)} nodes", flush=True)
            for certname, known in record.items():
                if "error" in known:
                    print(f"  {certname} does not compile: {known['error']}")


def site_folder(name):
    for folder in (SITES / name, Path(name)):
        if (folder / "site/nodes.yaml").is_file():
            return folder
    raise argparse.ArgumentTypeError(f"no site/nodes.yaml in {name} or in tests/sites/{name}")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.lab", description=__doc__)
    commands = parser.add_subparsers(required=True)

    command = commands.add_parser("up", help="start a lab and leave it running")
    command.add_argument("folder", help="the user postgres must be able to reach it")
    command.add_argument("--heap", default="512m", help="PuppetDB's (default: %(default)s)")
    command.add_argument("--shared-buffers", default="128MB", help="default: %(default)s")
    command.add_argument("--full-jit", action="store_true", help="slower start, faster queries")
    command.set_defaults(job=up)

    command = commands.add_parser("down", help="stop a lab; its folder keeps the data")
    command.add_argument("folder")
    command.set_defaults(job=down)

    command = commands.add_parser("build", help="rewrite puppetdb.tgz and truth.json")
    command.add_argument(
        "sites", nargs="*", type=site_folder, help="names in tests/sites (default: all), or folders"
    )
    command.set_defaults(job=build)

    options = parser.parse_args()
    try:
        options.job(options)
    except LabError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
