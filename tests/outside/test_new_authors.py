import json
import re
import shutil
from pathlib import Path

from fslkit.registry.hooks import SLOTS

RUN_DEMOS_SCRIPT = f"""
import fslkit
for slot in {SLOTS}:
    run = fslkit.run(f"my_{{slot}}_demo", ["train.episodes=10", "evaluate.episodes=20"], progress=False)
    print(run.metadata["versions"]["fsl-plugin-my-" + slot.replace("_", "-")])
"""


def test_scaffolds_install_pass_their_tests_and_run(environment):
    environment("\n".join(f"fsl new-plugin fsl-plugin-my-{slot} --slot {slot}" for slot in SLOTS))
    environment("pip install ./fsl-plugin-my-*")
    assert re.search(r"\d+ passed in", environment("pytest -q fsl-plugin-my-*/tests"))
    Path("run_demos.py").write_text(RUN_DEMOS_SCRIPT)
    assert environment("python run_demos.py").split() == ["0.1.0"] * len(SLOTS)


def test_example_is_built_installed_used_and_removed(environment):
    shutil.copytree(environment.checkout / "examples/fsl-plugin-supcon", "source")
    environment("python -m build --no-isolation -o dist source; pip install dist/*.whl; pytest -q source/tests")
    arguments = "supcon_quickstart --set train.episodes=60 --set evaluate.episodes=30 --json --quiet"
    run = json.loads(environment(f"fsl run {arguments} --out run"))
    assert run["results"][0]["accuracy"] > run["before"][0]["accuracy"] + 0.1
    arms = json.loads(environment(f"fsl ablate {arguments} --vary loss=softmax,supcon --seeds 1"))["arms"]
    assert arms[1]["results"][0]["difference"]["verdict"] == "one seed cannot tell"
    environment("pip uninstall --yes fsl-plugin-supcon")
    assert "supcon" not in environment("fsl plugins; fsl recipes")
    assert "pip install fsl-plugin-supcon==0.1.0" in environment("fsl evaluate run", expected_status=1)


def test_tutorial_runs(environment):
    """A code block whose first line is a path is written to that path. Every other block is executed."""
    page = (environment.checkout / "docs/tutorial.md").read_text()
    output = ""
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if file_name := re.match(r"# (\S+\.(?:py|toml))\n", code):
            Path(file_name[1]).write_text(code)
        else:
            assert language == "sh"
            output += environment(code)
    for expected in re.findall(r"prints `(.*?)`", page):
        assert expected in output
    assert "passed" in output
