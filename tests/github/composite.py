"""Runs action.yml's steps in a job's container, as the runner does. act would need Docker for that."""

import re
import shutil

import yaml

from github.launcher import ACTION, copy_source
from github.results import outputs
from harness import PROJECT

TOKEN_OR_NAME = re.compile(r"'[^']*'|[a-z]+(?:\.[\w-]+)+")


def install():
    copy_source(ACTION)
    shutil.copytree(PROJECT / "dist", ACTION / "dist", ignore=shutil.ignore_patterns("checksums.txt"))


def evaluate(expression, context):
    python = TOKEN_OR_NAME.sub(lambda it: it[0] if it[0][0] == "'" else repr(context.get(it[0], "")), expression)
    return eval(python.replace("&&", "and").replace("||", "or"), {"always": lambda: True})


def use(job, container, cancel_at=None, **inputs):
    """Returns each step's run, by its name. The steps that use the cache are left out, as if it were empty.

    Once the tests print `cancel_at`, it goes on without them, as a cancelled job does.
    """
    action, runs = yaml.safe_load((PROJECT / "action.yml").read_text()), {}
    given = {name.replace("_", "-"): value for name, value in inputs.items()}
    given = {"github-token": job.env["GITHUB_TOKEN"], "caller": '[null, "use", {}]'} | given
    context = {f"inputs.{name}": given.get(name, it.get("default", "")) for name, it in action["inputs"].items()}
    context["runner.os"] = "Linux"
    for step in filter(lambda step: "run" in step, action["runs"]["steps"]):
        condition = step.get("if", "True")
        if not evaluate(condition, context) or (any(run.code for run in runs.values()) and "always" not in condition):
            continue
        job.write(job.env["GITHUB_OUTPUT"], "")
        script = job.write(job.temp / f"step-{len(runs)}.sh", step["run"].encode())
        env = {name: evaluate(text.strip("${} "), context) for name, text in step.get("env", {}).items()}
        words = [script if word == "{0}" else word for word in step["shell"].split()]
        runs[step["name"]] = run = container.start(words, {"GITHUB_TOKEN": None, "GITHUB_ACTION_PATH": ACTION} | env)
        if cancel_at and step.get("id") == "run":
            run.wait_for(cancel_at)
            context["steps.run.outcome"] = "cancelled"
            continue
        run.wait()
        context[f"steps.{step.get('id')}.outcome"] = "failure" if run.code else "success"
        context |= {f"steps.{step.get('id')}.outputs.{name}": value for name, value in outputs(job).items()}
    return runs
