"""A server is asked for only what a question needs, and answers it as its archive does."""

import pytest

from tests.support.machine import pdbaudit
from tests.support.site_case import SITES

pytestmark = pytest.mark.live

QUESTIONS = {
    "resource-leak": [
        ["blame", "db1", "/etc/hosts"],
        ["blame", "db1", "/etc/mysql/my.cnf"],
        ["blame", "db1", "/etc/mysql/conf.d/db2.cnf"],
        ["simulate", "--retire", "db2"],
        ["flows", "--exporter", "db1", "--receiver", "db2", "--show-values"],
        ["graph", "--by", "trusted.extensions.pp_role"],
    ],
    "wrapped-leak": [
        ["blame", "db1", "/etc/mysql/debian-start"],
        ["blame", "db1", "/etc/mysql/conf.d/id-db2.cnf"],
    ],
}


@pytest.mark.parametrize("site", QUESTIONS)
def test_the_server_and_its_archive_agree(lab, site):
    archive = SITES / site / "puppetdb.tgz"
    lab.load(archive)
    for question in QUESTIONS[site]:
        answers = []
        for source in (lab.connection_args, ["--from", archive]):
            result = pdbaudit(*question, *source)
            assert result.exit_code == 0, result.output
            answers.append(result.stdout)
        assert answers[0] == answers[1], question
