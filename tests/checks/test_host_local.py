import pytest

LEAK = [("host-local", "n1", "n1", "n2"), ("host-local", "n2", "n2", "n1")]


def texts(template):
    return [template.replace("N", number) for number in "12"]


@pytest.mark.parametrize(
    "template",
    [
        "[B]\nloc = rN\n",
        "[B]\r\nloc = rN\r\n",
        "  [ B ]  ; this host\n\tloc=rN",
        "[client]\nname: hostN\n",
        "server_id = N\n",
        "server-id=N\n",
        "[local]\nbind 192.0.2.N\n",
        '[a.b]\n"key" = "N"\n',
        "export SERVER_ID=N\n",
        "broker.id=N\n",
        "node.name: hostN\n",
        "router_id hostN\n",
    ],
)
def test_text_about_one_host_is_a_leak(fleet, template):
    fleet.sharing(texts(template))
    assert fleet.alarms() == LEAK


@pytest.mark.parametrize(
    "template",
    [
        "[A/N]\nport = N\n",
        "[B]\nloc = the same\n",
        "[B]\n# loc = rN\n",
        "[hosts]\nhostN = 192.0.2.N\n",
        "[Peer]\nEndpoint = hostN\n",
        "[[probe]]\nhost = 'hostN'\n",
        "[[inputs.ping]]\n[inputs.ping.tags]\nhost = 'N'\n",
        "[Unit]\nAfter=hostN.service\n",
        "[pool]\nserver = aN\nserver = bN\n",
        "[pool]\nserver[] = aN\n",
        "server = hostN\n",
        "server.N=hostN:2888\n",
        "node {\n  nodeid: N\n}\n",
        "- name: hostN\n  node_id: N\n",
        "[serverN]\nserver_id = N\n",
        "[realms]\nRN = {\n kdc = hostN\n}\n",
        "NodeName=hostN CPUs=4\n",
    ],
)
def test_text_that_is_meant_to_be_joined_is_not(fleet, template):
    fleet.sharing(texts(template))
    assert fleet.alarms() == []


def test_keys_below_one_shared_header_are_a_list(fleet):
    fleet.sharing(texts("seed = hostN\n"), local="[cluster]\n")
    assert fleet.alarms() == []


def test_an_id_below_its_own_hosts_header_is_no_clash(fleet):
    hosts = fleet.sharing(texts("server_id = N\n"))
    for host in hosts:
        host.find("Concat::Fragment", host.name)["parameters"]["order"] = "10"
    headers = [
        host.export(
            "Concat::Fragment",
            f"n{number - 1}~header",
            line=9,
            target="/etc/app.conf",
            content=f"[{host.name}]\n",
        )
        for number, host in enumerate(hosts, 1)
    ]
    for host in hosts:
        host.collect(headers)
    assert fleet.alarms() == []


def test_a_myid_file_holds_the_value_alone(fleet):
    fleet.sharing(["1\n", "2\n"], path="/var/lib/zookeeper/myid")
    assert fleet.alarms() == LEAK


@pytest.mark.parametrize("policy", ['repeatable_sections = ["b"]', 'repeatable_keys = ["lo*"]'])
def test_the_policy_can_say_what_repeats(fleet, policy):
    fleet.sharing(texts("[B]\nloc = rN\n"))
    assert fleet.alarms(policy=policy) == []


def test_a_clash_among_other_hosts_alone_is_info(fleet):
    exports = [
        fleet.host(name).export("Concat::Fragment", name, target="/f", content=f"[B]\nloc={name}\n")
        for name in ("a", "b")
    ]
    taker = fleet.host("taker")
    taker.concat("/f")
    taker.collect(exports)
    assert {(row["check"], row["severity"]) for row in fleet.rows("leaks")} == {
        ("host-local", "info")
    }


def test_mixed_text_is_split_and_its_export_kept(fleet):
    fleet.sharing(texts("[B]\nloc = rN\n[A/N]\nport = 1\n"))
    fix = fleet.rows("leaks")[0]["fix"]
    assert fix.startswith("Split")
    assert "@@" not in fix


def test_values_appear_only_on_request(fleet):
    fleet.sharing(texts("[B]\nloc = rack-N\n"))
    for output_format in ("table", "csv", "json"):
        assert "rack-1" not in fleet.run("leaks", "--format", output_format).output
        assert "rack-1" in fleet.run("leaks", "--format", output_format, "--show-values").stdout


def test_text_behind_a_source_is_listed_as_not_checked(fleet):
    export = fleet.host("a").export("Concat::Fragment", "a", target="/f", source="/srv/a")
    taker = fleet.host("taker")
    taker.concat("/f")
    taker.collect([export])
    assert "source =>" in fleet.run("leaks").stdout
