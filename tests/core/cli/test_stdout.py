"""Stdout contains only the command's result, whatever a plugin prints."""

import json
import os
import subprocess
import sys
import tomllib

import pytest
from click.testing import CliRunner

import fslkit
from fslkit.api.progress import display_progress
from fslkit.cli import main
from helpers import fsl, write_classes

PLUGIN = """
import atexit, ctypes, os, subprocess, sys, threading, time
import fslkit

def print_everywhere(stage):
    print(f"noise from print at {stage}")
    print("noise from __stdout__", file=sys.__stdout__)
    sys.stdout.buffer.write(b"noise from buffer\\n")
    os.write(1, b"noise from descriptor\\n")
    ctypes.CDLL(None).puts(b"noise from C")
    subprocess.run(["echo", "noise from child"])

def print_after_main_thread():
    threading.main_thread().join()
    print("noise from thread")

print_everywhere("import")
atexit.register(print_everywhere, "exit")
threading.Thread(target=print_after_main_thread).start()

@fslkit.hookimpl
def fsl_event(event):
    if isinstance(event, fslkit.Started):
        print_everywhere("event")
"""
PYTHON_ONLY_PLUGIN = """
import fslkit

@fslkit.hookimpl
def fsl_loss():
    print("noise from hook")

@fslkit.hookimpl
def fsl_event(event):
    print("noise from event")
"""


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    def install_plugin(source):
        directory = tmp_path / "site" / "noisy-1.0.dist-info"
        directory.mkdir(parents=True)
        (directory / "METADATA").write_text("Name: noisy\nVersion: 1.0\n")
        (directory / "entry_points.txt").write_text("[fslkit]\nnoisy = noisy\n")
        (directory.parent / "noisy.py").write_text(source)
        monkeypatch.syspath_prepend(directory.parent)
        monkeypatch.setenv("PYTHONPATH", str(directory.parent), os.pathsep)

    yield install_plugin
    sys.modules.pop("noisy", None)


def run_python(*arguments):
    process = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process


def test_every_kind_of_print_goes_to_stderr(install_plugin):
    install_plugin(PLUGIN)
    process = run_python("-m", "fslkit", "plugins", "--json")
    assert json.loads(process.stdout)["faults"] == []
    sources = ["print at import", "print at exit", "__stdout__", "buffer", "descriptor", "C", "child", "thread"]
    assert [source for source in sources if f"noise from {source}" not in process.stderr] == []


def test_worker_prints_go_to_stderr(install_plugin, tiny):
    install_plugin(PLUGIN.replace("threading.Thread(", "# "))
    arguments = ["ablate", tiny, "--vary", "train.episodes=1", "--seeds", 1, "--jobs", 2, "--device", "cpu", "--json"]
    process = run_python("-m", "fslkit", *arguments)
    assert len(json.loads(process.stdout)["arms"]) == 1
    assert "noise from print at event" in process.stderr


def test_stdout_is_restored_for_host_program():
    source = "import os; from fslkit.cli import main; main(['--version'], standalone_mode=False); os.write(1, b'after')"
    lines = run_python("-c", source).stdout.splitlines()
    assert ("version" in lines[0], lines[1:]) == (True, ["after"])


def test_command_results_parse(install_plugin, tiny):
    install_plugin(PYTHON_ONLY_PLUGIN)
    for parse, *arguments in [
        (tomllib.loads, "check", tiny),
        (json.loads, "schema"),
        (json.loads, "recipes", "--json"),
        (json.loads, "run", tiny, "--out", "run", "--json"),
        (json.loads, "evaluate", "run", "--json"),
    ]:
        result = fsl(*arguments)
        assert parse(result.stdout)
        assert "noise from hook" in result.stderr


def test_photo_command_results_parse(install_plugin, tiny, tmp_path):
    fslkit.run(tiny, ["train.episodes=1"], out="run", progress=False)
    examples = write_classes(tmp_path / "examples", classes=2, each=3, seed=5)
    install_plugin(PYTHON_ONLY_PLUGIN)
    assert len(json.loads(fsl("fit", examples, "--from", "run", "--out", "model", "--json").stdout)["classes"]) == 2
    result = fsl("predict", "model", examples)
    assert (len(result.stdout.splitlines()), "noise from event" in result.stderr) == (7, True)


@pytest.mark.parametrize(
    ("command_line", "expected"), [("fsl run quick", "quickstart"), ("fsl plugins softm", "softmax")]
)
def test_completions_exclude_plugin_output(install_plugin, command_line, expected):
    install_plugin(PYTHON_ONLY_PLUGIN)
    env = {"_FSL_COMPLETE": "bash_complete", "COMP_WORDS": command_line, "COMP_CWORD": "2"}
    assert CliRunner().invoke(main, prog_name="fsl", env=env).stdout.split() == [f"plain,{expected}"]


def test_tracker_prints_to_stdout_in_python(install_plugin, tiny, capsys):
    install_plugin(PYTHON_ONLY_PLUGIN)
    fslkit.run(tiny, ["train.episodes=1"], progress=False, device="cpu")
    assert "noise from event" in capsys.readouterr().out


def test_progress_bars_do_not_capture_redirected_stdout(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")  # rich then treats stderr as a terminal
    with display_progress(True):
        print("row")
    assert capsys.readouterr().out == "row\n"


def test_json_flag_before_cache_subcommand_applies(empty_cache):
    assert json.loads(fsl("cache", "--json", "clear").stdout)
