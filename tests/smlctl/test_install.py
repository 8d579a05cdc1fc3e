# SPDX-License-Identifier: Apache-2.0
"""What `make install` stages: the units, the library, the manual and the completion."""

import os
import re
import subprocess

import pytest
from fake_host import BUILD, SOURCE


def run(*command, **variables):
    environment = {**os.environ, **variables}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install(stage, prefix):
    run(
        "make",
        "-C",
        SOURCE,
        f"BUILD={os.environ.get('BUILD', BUILD.name)}",
        "install",
        f"DESTDIR={stage}",
        f"PREFIX={prefix}",
    )


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    stage = tmp_path_factory.mktemp("stage")
    install(stage, "/usr/local")
    return stage / "usr/local"


def test_units_run_the_installed_programs(prefix):
    units = sorted(prefix.glob("lib/systemd/system/*"))
    assert len(units) == 4
    for unit in units:
        program = re.search(r"^ExecStart=/usr/local/(\S+)", unit.read_text(), re.M)[1]
        assert os.access(prefix / program, os.X_OK)


def test_the_unit_scores_3_or_lower(prefix):
    unit = prefix / "lib/systemd/system/smld.service"
    report = run("systemd-analyze", "security", "--offline=true", "--no-pager", unit)
    assert float(re.search(r"exposure level for \S+: ([\d.]+)", report)[1]) <= 3.0


def test_an_edited_configuration_survives(prefix):
    stage = prefix.parents[1]
    config = stage / "etc/sml/smld.conf"
    assert config.read_text() == (SOURCE / "conf/smld.conf").read_text()
    config.write_text("# mine\n")
    install(stage, "/usr/local")
    assert config.read_text() == "# mine\n"


def test_a_private_prefix_holds_everything(tmp_path):
    install(tmp_path, "/opt/sml")
    assert [path.name for path in tmp_path.iterdir()] == ["opt"]
    assert "sml-perf" in run(tmp_path / "opt/sml/bin/sml-perf", "--version")


def test_a_program_builds_with_pkg_config(prefix, tmp_path):
    flags = run(
        *("pkg-config", "--cflags", "--libs", "smlclient"),
        PKG_CONFIG_LIBDIR=prefix / "lib/pkgconfig",
        PKG_CONFIG_SYSROOT_DIR=prefix.parents[1],
    )
    # A sanitized library leaves the sanitizers' symbols to the program.
    flags += " -Wl,--allow-shlib-undefined"
    run("cc", SOURCE / "examples/hello.c", "-o", tmp_path / "hello", *flags.split())
    assert b"libsmlclient.so.0" in (tmp_path / "hello").read_bytes()


@pytest.mark.parametrize(
    ("page", "words"),
    [
        ("man1/sml-local.1", "ranks\\-per\\-host"),
        ("man1/sml-perf.1", "minbytes"),
        ("man5/smld.conf.5", "port.udp_port"),
        ("man8/smlctl.8", "no\\-iommu"),
    ],
)
def test_manual_pages_have_their_reference(prefix, page, words):
    text = (prefix / "share/man" / page).read_text()
    assert words in text
    assert not re.search("@[A-Z]+@", text)


@pytest.mark.parametrize(
    ("line", "choices"),
    [
        ("smlctl tear", ["teardown"]),
        ("smlctl --socket s setup --no", ["--no-iommu"]),
        ("smlctl --socket = s setup --no", ["--no-iommu"]),
        ("smlctl setup --address eth", []),
        ("sml-local --ranks", ["--ranks-per-host"]),
    ],
)
def test_completion(prefix, line, choices):
    script = """
        . "$1"; shift; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _sml_complete "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}"
    """
    file = prefix / "share/bash-completion/completions" / line.split()[0]
    path = f"{prefix}/bin:{os.environ['PATH']}"
    assert run("bash", "-c", script, "-", file, *line.split(), PATH=path).split() == choices
