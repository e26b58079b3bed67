"""The getting-started page, followed step by step under act."""

import re

import pytest
import yaml

from github.conftest import api  # noqa: F401
from github.test_action import act
from harness import BASE_SHA, BINARY, PROJECT, SECRET

PAGE = (PROJECT / "docs/getting-started.md").read_text()


def blocks(language: str) -> list[str]:
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.S)


WORKFLOW, MENDED_STEP, POLICY, _APP_STEP = blocks("yaml")
[SUITE], [RECORD] = blocks("python"), blocks("sh")
RED, GREEN = blocks("text")
JOB = yaml.safe_load(WORKFLOW)["jobs"]["tests"]
FIRST_STEP = JOB["steps"][-1]


def record(job, bank):
    """As on a laptop, which has none of the runner's variables."""
    key = f"sk_test_{SECRET}4711"
    laptop = {name: None for name in job.env if name not in ("HOME", "LANG")}
    run = job.bare(["sh", "-c", RECORD], env=laptop | {"PATH": f"{BINARY.parent}:{job.env['PATH']}", "STRIPE_KEY": key})
    assert (run.code, [request["headers"]["authorization"] for request in bank.heard()]) == (0, [f"Bearer {key}"]), run
    saved = (job.workspace / "recordings/api.stripe.com.har").read_text()
    assert "tok_visa" in saved and "sk_test_" not in saved
    job.commit("recordings")


@pytest.mark.parametrize(
    ("step", "policy", "log", "conclusion"),
    [
        pytest.param(FIRST_STEP, None, RED, "failure", id="red"),
        pytest.param(yaml.safe_load(MENDED_STEP)[0], None, GREEN, "success", id="inputs"),
        pytest.param(FIRST_STEP, POLICY, GREEN, "success", id="merged policy"),
    ],
)
def test_each_stage_prints_what_the_page_shows(job, far, bank, api, step, policy, log, conclusion):  # noqa: F811
    far.names["api.stripe.com"] = bank.address
    job.commit(job.write("generated-tests/test_shop.py", SUITE))
    if log == GREEN:
        record(job, bank)
    far.forget()
    job.write(".vars", "REGION=eu\n")
    if policy:
        job.policy(policy)
        api.trees[BASE_SHA] = {".github/contain-tests.yml": policy}
    step = step | {"continue-on-error": True, "with": step["with"] | {"binary": str(BINARY)}}

    run = act(job, api, step, env=JOB["env"])

    printed = re.sub(r"\x1b\[[\d;]*m", "", run.text)
    assert [line for line in log.splitlines() if line not in printed] == [], run
    assert [(check["name"], check["conclusion"]) for check in api.checks] == [("contain-tests", conclusion)]
    assert {note["start_line"] for note in api.annotations} == ({9, 13} if log == RED else set())
    assert (len(bank.heard()), "api.stripe.com" in far.lookups) == (int(log == GREEN), False)
