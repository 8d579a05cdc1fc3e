# SPDX-License-Identifier: Apache-2.0
"""Set-up and teardown keep whatever the user wrote in the configuration."""

import pytest
from fake_host import CONFIG, SPARE

STYLES = {
    "empty": "",
    "one line": "port={dscp=8,vlan=3};lcores:{spin_us=5}",
    "no final newline": 'log_level = "debug"; # why',
    "windows": "\ufeff# é\r\nport: {\r\n\tdscp = 8;\r\n};\r\n",
    "lone CR": "# one\rport: { # two\r\tdscp = 8;\r};\r",
    "no-break spaces": "\ufeff\ufeffport\xa0:\xa0{\xa0dscp\xa0=\xa08\xa0;\xa0};\n"
    '# "\nhost_name = "a\xa0b";\xa0\n',
    "look-alikes": '/* port: { mtu = 1; */ host_name = "port: { \\" }#";\n'
    "control: { port = 7000; }; // port: {\nport: { # device = 1; }\n dscp = 8 /* } */ }\n",
    "unset values": 'port: { device = ""; address = ""; }; lcores: { cpus = []; };\n',
}


def is_subsequence(part, whole):
    remaining = iter(whole)
    return all(character in remaining for character in part)


@pytest.mark.parametrize("style", STYLES)
def test_every_byte_survives(host, smlctl, style):
    host.write(CONFIG, STYLES[style])
    result = smlctl("setup", "eth1", "--json")
    assert (result["device"], result["address"], result["mtu"]) == (SPARE, "10.1.0.1/24", 9000)
    assert is_subsequence(STYLES[style], host.read(CONFIG))
    smlctl("teardown")
    assert host.read(CONFIG) == STYLES[style]


@pytest.mark.parametrize("style", STYLES)
def test_later_edits_survive(host, smlctl, style):
    host.write(CONFIG, STYLES[style])
    smlctl("setup", "eth1")
    host.write(CONFIG, host.read(CONFIG).replace("9000", "4000") + "# mine\n")
    assert smlctl("setup", "eth1", "--json")["mtu"] == 4000
    smlctl("teardown")
    text = host.read(CONFIG)
    assert "mtu = 4000;" in text
    assert is_subsequence(STYLES[style] + "# mine\n", text)
    assert SPARE not in text
    assert "10.1.0.1" not in text
    assert smlctl("setup", "eth1", "--json")["mtu"] == 4000


@pytest.mark.parametrize("text", ["", "lcores: {\n};\n", "# one\r\nport: {};\r\n"])
def test_teardown_removes_only_the_sections_that_setup_added(host, smlctl, text):
    host.write(CONFIG, text)
    smlctl("setup", "eth1")
    host.write(CONFIG, host.read(CONFIG) + "# mine\n")
    smlctl("teardown")
    assert "".join(host.read(CONFIG).split()) == "".join(text.split()) + "#mine"


def test_an_added_section_stays_for_the_users_comment(host, smlctl):
    host.write(CONFIG, "")
    smlctl("setup", "eth1")
    host.write(CONFIG, host.read(CONFIG).replace("lcores: {", "lcores: { # mine"))
    smlctl("teardown")
    assert host.read(CONFIG) == "lcores: { # mine\n};\n"


def test_the_file_outranks_the_nic_and_an_option_the_file(host, smlctl):
    text = 'port: { address = "10.7.0.1/24"; mtu = 4000; }; lcores: { count = 2; };\n'
    host.write(CONFIG, text)
    result = smlctl("setup", "eth1", "--mtu", "2000", "--json")
    assert (result["address"], result["mtu"]) == ("10.7.0.1/24", 2000)
    assert "cpus = [13, 15];" in host.read(CONFIG)
    host.write(CONFIG, host.read(CONFIG) + "# mine\n")
    smlctl("teardown")
    assert "mtu = 4000;" in host.read(CONFIG)


def test_another_device_is_replaced_only_by_force(host, smlctl):
    text = 'port: { device = "0000:05:00.0"; address = "10.7.0.1/24"; gateway = "10.7.0.2"; };\n'
    host.write(CONFIG, text)
    assert "--instance" in smlctl("setup", "eth1", status=4)
    assert smlctl("setup", "eth1", "--force", "--json")["address"] == "10.1.0.1/24"
    smlctl("teardown")
    assert host.read(CONFIG) == text


def test_a_link_and_its_mode_are_kept(host, smlctl):
    host.write("/etc/managed.conf", "")
    host.path("/etc/managed.conf").chmod(0o604)
    host.link(CONFIG, "/etc/managed.conf")
    smlctl("setup", "eth1")
    assert SPARE in host.read("/etc/managed.conf")
    assert host.path(CONFIG).stat().st_mode & 0o777 == 0o604


@pytest.mark.parametrize(
    ("text", "cause"),
    [("port: {\nmtu = ;", "line 2"), ("prot: {};", "prot"), ("port = 5;", "port"), ("\0", "read")],
)
def test_a_broken_file_is_left_alone(host, smlctl, text, cause):
    host.write(CONFIG, text)
    before = host.snapshot()
    assert cause in smlctl("setup", "eth1", status=1)
    assert host.snapshot() == before


def test_an_aggregators_budget_takes_no_hugepages_of_its_own(host, smlctl):
    host.write(CONFIG, "")
    smlctl("setup", "eth1")
    pages = host.hugepages(1)
    host.write(CONFIG, host.read(CONFIG) + "aggregator: { serve = true; budget_mib = 4096; };\n")
    smlctl("setup", "eth1")
    assert host.hugepages(1) == pages
