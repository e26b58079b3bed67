"""The getting-started page, followed step by step under act."""

import re

import pytest
import yaml

from github.conftest import api  # noqa: F401
from github.test_action import act
from harness import BASE_SHA, BINARY, PROJECT

PAGE = (PROJECT / "docs/getting-started.md").read_text()


def blocks(language: str) -> list[str]:
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.S)


WORKFLOW, MENDED_STEP, POLICY, _APP_STEP = blocks("yaml")
SUITE, MOCKED_TEST = blocks("python")
MENDED_SUITE = re.sub(r"def test_charge.*?\n(?=\n\n)", MOCKED_TEST, SUITE, flags=re.S)
RED, GREEN = blocks("text")
JOB = yaml.safe_load(WORKFLOW)["jobs"]["tests"]
FIRST_STEP = JOB["steps"][-1]


@pytest.mark.parametrize(
    ("suite", "step", "policy", "log", "conclusion"),
    [
        pytest.param(SUITE, FIRST_STEP, None, RED, "failure", id="red"),
        pytest.param(MENDED_SUITE, yaml.safe_load(MENDED_STEP)[0], None, GREEN, "success", id="inputs"),
        pytest.param(MENDED_SUITE, FIRST_STEP, POLICY, GREEN, "success", id="merged policy"),
    ],
)
def test_each_stage_prints_what_the_page_shows(job, api, suite, step, policy, log, conclusion):  # noqa: F811
    job.commit(job.write("generated-tests/test_shop.py", suite))
    job.write(".vars", "REGION=eu\n")
    if policy:
        job.policy(policy)
        api.trees[BASE_SHA] = {".github/contain-tests.yml": policy}
    step = step | {"continue-on-error": True, "with": step["with"] | {"binary": str(BINARY)}}

    run = act(job, api, step, env=JOB["env"])

    printed = re.sub(r"\x1b\[[\d;]*m", "", run.text)
    assert [line for line in log.splitlines() if line not in printed] == [], run
    assert [(check["name"], check["conclusion"]) for check in api.checks] == [("contain-tests", conclusion)]
    assert {note["start_line"] for note in api.annotations} == ({10, 14, 17} if log == RED else set())
