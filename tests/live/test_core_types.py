"""Puppet's own types accept and refuse the values that `core_types.toml` says they do."""

import json

import pytest

from tests.lab.programs import run
from tests.support.core_values import core_resources

pytestmark = pytest.mark.live

# It only makes each resource, as the agent does before it applies any. Null: no such type is here.
IS_REFUSED = """
modules, folder, examples = ARGV
Puppet.initialize_settings(["--confdir", folder, "--vardir", folder])
$LOAD_PATH.concat(Dir["#{modules}/{.,../vendor_modules}/*_core/lib"])
answers = JSON.parse(examples).map do |type, title, parameters|
  next unless Puppet::Type.type(type.downcase)
  Puppet::Resource.new(type, title, parameters: parameters).to_ral
  false
rescue Puppet::Error, ArgumentError
  true
end
puts answers.to_json
"""


def test_puppet_agrees_with_each_example(lab, tmp_path):
    examples = list(core_resources())
    arguments = lab.modules, tmp_path, json.dumps(examples)
    answers = json.loads(run(lab.ruby, "-rpuppet", "-rjson", "-e", IS_REFUSED, *arguments))

    judged = [pair for pair in zip(examples, answers, strict=True) if pair[1] is not None]
    assert {"Sshkey", "Host", "File", "User"} <= {example[0] for example, _ in judged}
    assert [example for example, is_refused in judged if example[3] != is_refused] == []
