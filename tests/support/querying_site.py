"""A site whose query only --compile can see, with a stand-in for Puppet's Ruby."""

import json
import sys
from pathlib import Path

from tests.support.machine import pdbaudit

MAIN_MANIFEST = "environments/production/manifests/site.pp"
_STAND_IN = Path(__file__).with_name("stand_in_ruby.py")


class QueryingSite:
    """The class taker on `lb` asks, through a function, for the nodes with the fact role = web."""

    def __init__(self, fleet):
        self.fleet, self.failing = fleet, ()
        self.web = [fleet.host(name, facts={"role": "web", "dc": name}) for name in ("a", "b")]
        self.lb = fleet.host("lb", facts={"dc": "a"})
        self.lb.include("taker")
        fleet.main_manifest("class taker { lookups::peers() }")

    def run(self, *args):
        fleet, source = self.fleet, self.fleet.write()
        if "--compile" not in args:
            return pdbaudit(*args, *source)
        plans = {h.name: {"resources": h.resources, "edges": h.edges} for h in fleet.hosts}
        plans["lb"]["queries"] = 'inventory[certname, facts.dc] { facts.role = "web" }'
        plans |= dict.fromkeys(self.failing, "a gem is missing")
        (fleet.code() / "environments/production/plan.json").write_text(json.dumps(plans))
        ruby = fleet.folder / "ruby"
        ruby.write_text(f'#!/bin/sh\nexec "{sys.executable}" -IS "{_STAND_IN}" "$@"\n')
        ruby.chmod(0o755)
        compiler = "--ruby", ruby, "--no-sandbox", "--setting", f"diary={fleet.folder / 'diary'}"
        return pdbaudit(*args, *source, *compiler)
