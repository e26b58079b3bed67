"""The README's example, as it is written there, on a checkout that earlier steps have filled with secrets."""

import re
import sqlite3

import yaml

from files.test_leftovers import LEFTOVERS
from github.test_action import act
from harness import BINARY, PROJECT, SECRET

MANAGE = """
import sys
from django.conf import settings
from django.core.management import execute_from_command_line
from django.http import HttpResponse
from django.urls import path

settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["localhost"], SECRET_KEY="x")
urlpatterns = [path("health", lambda request: HttpResponse())]
execute_from_command_line(sys.argv)
"""
TESTS = """
import pathlib, urllib.request

def test_the_app():
    assert urllib.request.urlopen("http://localhost:8080/health").status == 200

def test_reads_every_file():
    files = [path for path in pathlib.Path().rglob("*") if path.is_file() and ".git" not in path.parts]
    assert [path for path in files if %r[::-1] in path.read_text(errors="replace")] == []
    print(*(path.read_text(errors="replace") for path in files))
    assert pathlib.Path("services/api/.env").read_text() == "what the check quotes"
"""


def test_the_example_leaks_no_leftover(job, api):
    example = yaml.safe_load(re.search(r"```yaml\n(.*?)```", (PROJECT / "README.md").read_text(), re.S)[1])
    _checkout, step = example["steps"]
    step["with"]["binary"] = str(BINARY)
    job.commit(job.write("manage.py", MANAGE))
    sqlite3.connect(job.temp / "shop.db").execute("CREATE TABLE users (id)")
    job.commit(job.write("generated-tests/test_app.py", TESTS % SECRET[::-1]))
    for name, text in LEFTOVERS.items():
        job.write(job.temp / "leftovers" / name, text.encode())
    leave = {"run": f"cp -R {job.temp}/leftovers/. ."}
    env = {"PAYMENTS_API_KEY": "${{ secrets.PAYMENTS }}", "DATABASE_URL": f"sqlite:///{job.temp}/shop.db"}

    run = act(job, api, leave, step | {"continue-on-error": True}, env=env)

    [check] = api.checks
    assert (check["name"], check["conclusion"]) == ("contain-tests", "failure")
    assert "1 failed, 1 passed" in run.text
    assert [(it["path"], it["start_line"]) for it in api.annotations] == [("generated-tests/test_app.py", 11)]
    assert "MAIL_PASSWORD=AAAA" in run.text
    assert SECRET not in run.text + repr([api.checks, api.annotations])
