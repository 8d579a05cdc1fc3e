# SPDX-License-Identifier: Apache-2.0
"""Each example alert fires for a host that has its fault, and not for one that only comes close."""

import json
import re
import shutil
import subprocess

import pytest

from harness import ROOT

ALERTS = ROOT / "monitoring" / "sml-alerts.yml"
MINUTES = 70  # above the longest `for`

# For each metric of an alert: (first value, rise a minute) on the sick host, and on the well one.
SERIES = {
    "SmlDaemonDown": {"up": ((0, 0), (1, 0))},
    "SmlLinkDown": {"sml_port_link_up": ((0, 0), (1, 0))},
    "SmlAddressConflict": {"sml_port_address_conflict": ((1, 0), (0, 0))},
    "SmlLinkFlapping": {"sml_port_link_changes_total": ((0, 0.4), (9, 0.2))},
    "SmlPacketLoss": {
        "sml_peer_retransmits_total": ((0, 60), (0, 40)),
        "sml_peer_tx_packets_total": ((0, 10_000), (0, 10_000)),
    },
    "SmlNicDrops": {
        "sml_nic_missed_total": ((0, 20), (0, 5)),
        "sml_rx_packets_total": ((0, 10_000), (0, 10_000)),
    },
    "SmlLcoreSaturated": {"sml_lcore_busy_seconds_total": ((0, 57), (0, 50))},
    "SmlBuffersNearlyLent": {
        "sml_pool_lent_buffers": ((740, 0), (600, 0)),
        "sml_pool_lendable_buffers": ((1000, 0), (1000, 0)),
    },
    "SmlGroupFailed": {"sml_groups_failed_total": ((0, 1), (3, 0))},
    "SmlLeftDraining": {"sml_draining": ((1, 0), (1, 0)), "sml_groups": ((0, 0), (1, 0))},
    "SmlJobStalled": {"sml_rank_call_seconds": ((0, 60), (200, 0))},
}


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
@pytest.mark.parametrize("alert", re.findall(r"- alert: (\w+)", ALERTS.read_text()))
def test_an_alert_fires_for_the_sick_host_alone(alert, tmp_path):
    series = [
        {"series": f'{name}{{job="sml",instance="{host}"}}', "values": f"{first}+{rise}x{MINUTES}"}
        for name, hosts in SERIES[alert].items()
        for host, (first, rise) in zip(("sick", "well"), hosts, strict=True)
    ]
    firing = {
        "expr": 'count by (alertname, instance) (ALERTS{alertstate="firing"})',
        "eval_time": f"{MINUTES}m",
        "exp_samples": [{"labels": f'{{alertname="{alert}",instance="sick"}}', "value": 1}],
    }
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [firing]}
    file = tmp_path / "test.yml"
    file.write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": [test]}))
    subprocess.run(["promtool", "test", "rules", file], check=True)
