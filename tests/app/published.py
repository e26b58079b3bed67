"""Runs one of the workflows in workflows/ under act."""

import yaml

from github.test_action import act
from harness import BINARY, PROJECT


def run_workflow(job, api, name, install="true", env=None):
    """The lab has no network, so `install` stands for the steps that download, and a copy for the upload."""
    [given] = yaml.safe_load((PROJECT / "workflows" / name).read_text())["jobs"].values()
    *_, step, upload = given["steps"]
    step["with"]["binary"] = str(BINARY)
    uploaded = job.temp / "artifact"
    copy = f"mkdir {uploaded}; cp -R {' '.join(upload['with']['path'].splitlines())} {uploaded}"
    steps = [{"run": install}, step | {"continue-on-error": True}, {"if": upload["if"], "run": copy}]
    run = act(
        job, api, *steps, env=given.get("env", {}) | {"PAYMENTS_API_KEY": "${{ secrets.PAYMENTS }}"} | (env or {})
    )
    [log] = uploaded.glob("*/app.log")
    run.out = log.parent
    return run
