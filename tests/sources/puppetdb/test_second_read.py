"""An audit reads the server again if a replaced catalog could have caused a finding."""

import json

from tests.support.machine import pdbaudit


def findings(*source):
    result = pdbaudit("audit", *source, "--format", "json")
    assert result.exit_code == 1, result.stderr
    return json.loads(result.stdout)["findings"]


def test_findings_on_replaced_catalogs_are_confirmed_by_a_second_read(replay):
    recording = replay("exceptions")

    def replace_all_once(query, body):
        if not query.startswith("catalogs") or recording.queries.count(query) == 1:
            return body
        return json.dumps([row | {"hash": "another"} for row in json.loads(body)])

    recording.change = replace_all_once
    assert findings(*recording.source) == findings("--from", recording.archive)
    assert len([query for query in recording.queries if query.startswith("nodes")]) == 2
