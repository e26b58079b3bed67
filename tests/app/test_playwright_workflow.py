"""workflows/playwright.yml under act, with Express and the system's Chromium."""

from app.published import run_workflow
from github.conftest import api  # noqa: F401
from harness import PUBLIC, SECRET, TOOLS

FILES = {
    "package.json": '{"private": true, "scripts": {"start": "node server.js"}}',
    "playwright.config.js": """
        module.exports = {
          use: { baseURL: "http://localhost:3000", launchOptions: { executablePath: "/usr/bin/chromium" } },
        };""",
    "server.js": """
        const app = require("express")();
        app.get("/", (_, answer) => answer.send("<form method=post action=/pay><button>Pay</button></form>"));
        app.post("/pay", async (_, answer) => {
          const headers = { authorization: process.env.PAYMENTS_API_KEY ?? "no key" };
          await fetch("http://api.payments.example/", { headers }).catch(() => console.log("unpaid", headers));
          answer.send("<h1>Thanks</h1>");
        });
        app.listen(process.env.PORT);""",
    "generated-tests/shop.spec.js": """
        const { test, expect } = require("@playwright/test");
        test("pays", async ({ page }) => {
          await page.goto("/");
          await page.getByRole("button").click();
          await expect(page.getByRole("heading")).toHaveText("Thanks");
        });""",
}


def test_the_browser_reaches_the_app_and_the_apps_call_is_refused(job, api, far):  # noqa: F811
    job.commit(*(job.write(name, text) for name, text in FILES.items()))
    run = run_workflow(job, api, "playwright.yml", install=f"cp -R {TOOLS}/web-node/node_modules .")
    assert run.report["tests"] == {"passed": 1, "failed": 0, "skipped": 0}, run
    loud = [(it["rule"], it["subject"]) for it in run.report["findings"] if it["level"] != "notice"]
    assert (loud, run.findings("process-left")) == ([("egress-denied", "api.payments.example:80")], [])
    assert [check["conclusion"] for check in api.checks] == ["failure"]
    assert "unpaid { authorization: 'no key' }" in run.stored("app.log")
    assert not far.reached(PUBLIC) and SECRET not in run.everything
