"""Speaks as the compiler's worker does, and gives each node what its environment's plan.json says.

A node's plan is a catalog, with perhaps a type that it `collects` and a title that it `refuses`.
It may have a query that it `queries`, that it `needs_a_row`, and an error that it `then_fails` on.
It `writes` the query's rows to a file.
It tells what it `used` as its trace, and the strings that it `looked_up` in Hiera.
Or it is `hang`, `crash`, or the text of an error.
"""

import json
import os
import sys
import time
from pathlib import Path


def say(word, value):
    print(word, json.dumps(value), flush=True)


def ask(via, asks):
    """Asks from the first line of site.pp, in the class taker."""
    place = ["/etc/puppetlabs/code/environments/production/manifests/site.pp", 1]
    where = {"container": ["Class", "Taker"], "place": place, "code": "ask()"}
    if via == "query":
        where["wrappers"] = [["/etc/puppetlabs/code/modules/lookups/functions/peers.pp", 3]]
    say("question", {"via": via, "asks": json.dumps(asks), **where})
    say(via, asks)
    return json.loads(input()).get("rows", [])


def compile_node(plan):
    if plan == "hang":
        time.sleep(600)
    if plan == "crash":
        sys.exit(1)
    if isinstance(plan, str):
        return "error", plan
    resources = list(plan["resources"])
    rows = ask("query", plan["queries"]) if plan.get("queries") else []
    if not rows and plan.get("needs_a_row"):
        return "error", "there is no first row"
    if path := plan.get("writes"):
        file = {"type": "File", "title": path, "parameters": {"content": json.dumps(rows)}}
        resources.append(file | {"exported": False, "file": "site.pp"})
    if plan.get("then_fails"):
        return "error", plan["then_fails"]
    if type_ := plan.get("collects"):
        for _, title, parameters in ask("collector", [type_, plan.get("condition")]):
            if title == plan.get("refuses"):
                return "error", f"{title} has no such parameter"
            copy = {"type": type_, "title": title, "parameters": parameters}
            resources.append(copy | {"exported": False, "tags": []})
    if "used" in plan:
        say("used", plan["used"])
    if strings := plan.get("looked_up"):
        say("looked-up", [strings, list(range(len(strings)))])
    return "catalog", {"resources": resources, "edges": plan["edges"]}


def serve(environment, *arguments):
    settings = dict(each.removeprefix("--").partition("=")[::2] for each in arguments)
    plans = json.loads(Path(settings["environmentpath"], environment, "plan.json").read_text())
    say("ready", "7")
    for line in sys.stdin:
        certname = json.loads(line)["certname"]
        with Path(settings["diary"]).open("a") as diary:
            entry = {"node": certname, "process": os.getpid(), "variables": dict(os.environ)}
            diary.write(json.dumps(entry) + "\n")
        word, result = compile_node(plans[certname])
        say(word, [result, result] if word == "error" else result)


if sys.argv[1] == "-e":
    print(json.dumps({"command": [sys.executable], "variables": {}, "files": []}))
else:
    serve(*sys.argv[2:])
