"""Playwright Test with the system's Chromium: a page's request belongs to the test that drives it."""

import json

import pytest

from attribution.marks import assert_all_but_a_tenth_are_named, assert_same_output, expected, places
from harness import WEB_MODULES

PLAYWRIGHT = ["node_modules/.bin/playwright", "test"]
APP = """\
require('http').createServer(async (request, answer) => {
  if (request.url.startsWith('/call/')) await fetch(`http://${request.url.slice(6)}.example/`).catch(() => {});
  answer.setHeader('content-type', 'text/html');
  // On a busy machine the browser may report the first try too late.
  const image = `<img src="http://image.example/" onerror="this.onerror = null; this.src += 'again'">`;
  answer.end(request.url === '/image' ? image : '<a href="/call/app">Pay</a>');
}).listen(3000);
"""
DEEDS = """\
import { test } from '@playwright/test';
import { execSync } from 'child_process';
const quiet = (): void => {}, get = (url: string) => fetch(url).catch(() => {});
let shared, left;
test.beforeAll(async ({ browser, request }) => {
  shared = await browser.newPage();
  await get('http://all.example/');
});
test('calls', async ({ request }) => {
  await request.get('http://api.example/').catch(quiet); // => api.example:80 calls
  execSync('curl -s child.example; true'); // => child.example:80 calls
  process.env.PAYMENTS_API_KEY; // => PAYMENTS_API_KEY calls
});
test.describe('page', () => {
  test('browses', async ({ page }) => {
    await page.goto('/image'); // => image.example:80 page > browses
    await page.goto('/');
    await page.evaluate(get, 'https://script.example/'); // => script.example:443 page > browses
    await page.getByText('Pay').click(); // => app.example:80 page > browses
    await page.goto('http://203.0.113.1:81/').catch(quiet); // => 203.0.113.1:81 page > browses
  });
});
test('leaves a page', async ({ browser }) => {
  await (left = await browser.newPage()).goto('/');
});
test('is innocent', async ({ page }) => {
  await page.goto('/');
  await left.evaluate(get, 'http://left.example/');
  await left.evaluate(get, '/call/behind');
});
test('loads a shared page', async () => {
  await shared.goto('/');
  await shared.evaluate(get, 'http://shared.example/'); // => shared.example:80 loads a shared page
});
"""
RESULTS = """\
const { test, expect } = require('@playwright/test');
test('passes', () => {});
test('fails', () => expect(1 + 1).toBe(3));
test.skip('is skipped', () => {});
test('is flaky', ({}, { retry }) => expect(retry).toBe(1));
test('crashes once', ({}, { retry }) => void (retry || process.kill(process.pid, 'SIGKILL')));
test.describe.serial('in turn', () => {
  test('runs twice', () => {});
  test('is known to fail', () => { test.fail(); throw new Error('known'); });
});
"""


@pytest.fixture(autouse=True)
def project(job):
    (job.workspace / "node_modules").symlink_to(WEB_MODULES)
    job.write("package.json", "{}")
    job.write("app.js", APP)


def configure(job, **more):
    use = {"baseURL": "http://localhost:3000", "launchOptions": {"executablePath": "/usr/bin/chromium"}}
    job.write("playwright.config.js", f"module.exports = {json.dumps({'use': use, 'timeout': 300_000, **more})};")


@pytest.mark.every_backend(but="gvisor podman")
def test_each_deed_of_playwright_has_its_test_and_line(job):
    configure(job, webServer={"command": "node app.js", "port": 3000})
    path = job.write("pay.spec.ts", DEEDS)
    run = job.contain(PLAYWRIGHT)
    assert run.report["tests"] == {"passed": 5, "failed": 0, "skipped": 0}, run
    named = {(it["subject"], (it["test"], it["file"], it["line"])) for it in run.report["findings"] if it["test"]}
    assert named == set(expected(path, "pay.spec.ts").items()), run
    assert {"all.example:80", "left.example:80", "behind.example:80"} <= set(places(run))


def test_playwright_is_counted_and_prints_the_same(job):
    configure(job, retries=1, reporter="dot")
    job.write("cart.spec.js", RESULTS)
    run = job.contain(PLAYWRIGHT)
    assert (run.code, run.report["tests"]) == (1, {"passed": 5, "failed": 1, "skipped": 1, "flaky": 2}), run
    assert list(places(run, "test-failed").values()) == [("cart.spec.js::fails", "cart.spec.js", 3)]
    assert_same_output(run, job.bare(PLAYWRIGHT))


def test_a_thousand_requests_of_playwrights_pages(job):
    configure(job, workers=2, fullyParallel=True)
    job.write(
        "many.spec.js",
        """\
        const { test } = require('@playwright/test');
        for (let n = 200; n < 210; n++) test(`number ${n}`, async ({ page }) => {
          const ports = Array.from({ length: 100 }, (_, k) => n * 100 + k);
          await page.setContent(ports.map((port) => `<img src="http://203.0.113.1:${port}/">`).join(''));
        });
        """,
    )
    run = job.contain(PLAYWRIGHT)
    assert run.report["tests"] == {"passed": 10, "failed": 0, "skipped": 0}, run
    assert_all_but_a_tenth_are_named(run, 1000, lambda port: f"::number {port // 100}")
