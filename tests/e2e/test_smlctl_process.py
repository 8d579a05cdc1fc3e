# SPDX-License-Identifier: Apache-2.0
"""smlctl with the streams and signal settings that other programs may hand it."""

import json
import signal
import subprocess

from harness import BIN


def test_top_ends_when_its_output_fails(make_cluster):
    host = make_cluster(hosts=1).hosts[0]
    top = host.run(["sh", "-c", "exec smlctl top --json -i 0.01 >/dev/full"])
    assert top.poll() == 1
    assert "cannot write the output" in top.output


def test_an_ignored_sigchld_hides_no_failed_program(tmp_path):
    config = tmp_path / "smld.conf"
    config.write_text(f'socket = "{tmp_path}/absent"; colour = "blue";\n')
    result = subprocess.run(
        [BIN / "smlctl", "doctor", "--json", "--config", config],
        env={"PATH": str(BIN)},
        preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN),
        stdout=subprocess.PIPE,
        timeout=60,
        check=False,
    )
    causes = {row["check"]: row["cause"] for row in json.loads(result.stdout)["findings"]}
    assert "colour" in causes["config"]
