"""Learning a policy, and keeping a pull request or an option from widening it."""

import pytest

from harness import LINK_LOCAL, PRIVATE, PUBLIC

REFUSED = "ECONNREFUSED"


def levels(run, rule):
    return {found["subject"]: found["level"] for found in run.findings(rule)}


def test_an_expected_target_stays_blocked_and_is_a_notice(job, far):
    probe = job.probe(
        f"socket.getaddrinfo('a.ads.example', 1); answer([tcp('other.example', 80), tcp('{PUBLIC}', 80)])"
    )
    run = job.contain(
        probe, "--expect-net", "other.example:80", "--expect-net", "*.ads.example", "--expect-net", PUBLIC
    )
    assert (run.answer, run.code, far.seen) == ([REFUSED, REFUSED], 0, [])
    assert {found["level"] for found in run.report["findings"]} == {"notice"}
    assert len(run.report["findings"]) == 3
    assert job.contain(probe, "--expect-net", "other.example:443").code == 123


def test_audit_mode_lets_only_ordinary_traffic_pass(job, far):
    targets = [("api.payments.example", 80), (PUBLIC, 443), (LINK_LOCAL, 80), ("other.example", 80), (PRIVATE[0], 2375)]
    probe = job.probe(f"answer([tcp(*target) for target in {targets}] + [SECRET in repr(os.environ)])")
    run = job.contain(probe, "--mode", "audit", "--deny-net", "other.example")
    assert run.answer == ["pong", "pong", REFUSED, REFUSED, REFUSED, False]
    expected = dict(zip((f"{host}:{port}" for host, port in targets), ["warning"] * 2 + ["error"] * 3, strict=True))
    assert levels(run, "egress-denied") == expected
    assert not far.reached(LINK_LOCAL)
    assert "other.example" not in far.lookups
    suggested = job.tool("policy", "suggest", run.out).stdout
    assert [line.strip(' -"') for line in suggested.splitlines() if " - " in line] == [
        f"{PUBLIC}:443",
        "api.payments.example:80",
    ]


@pytest.mark.parametrize(("host", "preset"), [("api.payments.example", "none"), ("db", "private")])
def test_the_suggested_policy_passes_and_allows_no_more(job, host, preset):
    probe = job.probe(f"socket.getaddrinfo('unused.example', 1); answer(tcp('{host}', 80))")
    learning = job.contain(probe, "--mode", "audit")
    assert (learning.code, levels(learning, "dns-denied")) == (0, {"unused.example": "warning"})
    assert f"preset: {preset}" in job.policy(job.tool("policy", "suggest", learning.out).stdout).read_text()
    run = job.contain(probe, "--fail-on", "warning")
    assert (run.answer, run.code) == ("pong", 0)
    assert job.tool("policy", "explain", "api.payments.example:443").code == 1


def test_a_baseline_wins_and_each_widening_is_on_its_line(job, far):
    old = job.write(job.temp / "base.yml", f"version: 1\nnetwork:\n  allow: ['{PUBLIC}:80']\n  deny: [{PRIVATE[1]}]\n")
    job.policy(f"""\
        version: 1
        mode: audit
        network:
          allow:
            - {PUBLIC}
            - {PRIVATE[0]}:2375
            - {PRIVATE[0]}:80
        env:
          allow: ['*']
        fail-on: never
        """)
    targets = [(PUBLIC, 80), (PUBLIC, 443), (PRIVATE[0], 2375), (PRIVATE[1], 80)]
    probe = job.probe(f"answer([tcp(*target) for target in {targets}] + [SECRET in repr(os.environ)])")
    assert job.contain(probe).answer == ["pong"] * 4 + [True]
    run = job.contain(probe, "--baseline", old)
    assert (run.answer, run.code) == (["pong", REFUSED, REFUSED, REFUSED, False], 123)
    widened = {found["subject"]: (found["file"], found["line"]) for found in run.findings("policy-widened")}
    lines = {"audit": 2, PUBLIC: 5, f"{PRIVATE[0]}:2375": 6, "*": 9, "never": 10, PRIVATE[1]: None}
    assert widened == {subject: (".github/contain-tests.yml", line) for subject, line in lines.items()}
    assert "`allow-net` input" in run.findings("egress-denied")[0]["fix"]
    assert job.contain(probe, "--baseline", old, "--allow-net", f"{PUBLIC}:443").answer[1] == "pong"
    assert job.tool("policy", "check", "--baseline", old).code == 1


@pytest.mark.parametrize("stand_in", ["decoy: [PAYMENTS_*]", "set: {PAYMENTS_API_KEY: fake}"])
def test_removing_a_stand_in_does_not_uncover_the_real_value(job, stand_in):
    old = job.write(job.temp / "base.yml", f"version: 1\nenv:\n  allow: [PAYMENTS_*]\n  {stand_in}\n")
    job.policy("version: 1\nenv:\n  allow: [PAYMENTS_*]\n")
    probe = job.probe("answer(SECRET in os.environ['PAYMENTS_API_KEY'])")
    assert job.contain(probe).answer is True
    run = job.contain(probe, "--baseline", old)
    assert (run.answer, len(run.findings("policy-widened"))) == (False, 1)


def test_a_missing_baseline_stops_the_run(job):
    assert job.contain(["true"], "--baseline", job.temp / "absent.yml").outcome == (125, "error")


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("--allow-net", "other.example:443"),
        ("--allow-net", "secret.payments.example"),
        ("--allow-net", f"{PRIVATE[0]}:2375"),
        ("--mode", "audit"),
        ("--allow-env", "PAYMENTS_API_KEY"),
        ("--allow-read", "/srv"),
        ("--allow-write", "out"),
        ("--timeout", "11m"),
        ("--database", "DATABASE_URL"),
    ],
)
def test_a_request_beyond_the_ceiling_is_refused_by_name(job, ceiling, option, value):
    network = "network: {allow: ['*.payments.example'], deny: [secret.payments.example]}\n"
    ceiling(network + "files: {write: []}\ndatabases: []\nlimits: {timeout: 10m}\n")
    run = job.contain(["echo", "ran"], option, value)
    assert (run.code, "ran\n" in run.stdout) == (125, False)
    assert all(part in run.text for part in (option, value, "/etc/contain-tests/policy.yml"))


def test_defaults_are_lowered_to_the_ceiling_and_omitted_keys_are_free(job, ceiling):
    ceiling(f"network: {{preset: loopback, allow: [{PRIVATE[0]}, {PUBLIC}]}}\nlimits: {{timeout: 10m}}\n")
    probe = job.probe(f"answer([tcp(host, 80) for host in {[PRIVATE[0], PRIVATE[1], PUBLIC]}])")
    assert job.contain(probe, "--allow-write", "out", "--fail-on", "never").answer == ["pong", REFUSED, REFUSED]
    shown = job.tool("policy", "show", "--cpus", "1").stdout
    origins = {line.split("#")[0].strip(): line.split("# ")[1] for line in shown.splitlines() if "#" in line}
    assert origins["timeout: 10m"] == "/etc/contain-tests/policy.yml:3"
    assert (origins["cpus: 1"], origins["fail-on: error"]) == ("option", "default")


def test_a_broken_ceiling_stops_every_run(job, ceiling):
    ceiling("netwrk: {}\n")
    assert job.contain(["true"]).outcome == (125, "error")


def test_check_explain_and_diff_tell_clean_from_findings_from_trouble(job, far):
    old = job.write("old.yml", "version: 1\nnetwork:\n  allow: ['*.payments.example:443']\nlimits: {timeout: 5m}\n")
    new = job.write("new.yml", "version: 1\nnetwork:\n  allow: [api.payments.example:443]\nlimits: {timeout: 1m}\n")
    bad = job.write("bad.yml", "version: 1\nnetwork:\n  alow: []\n")
    cases = [
        (["check", old], 0, "is valid"),
        (["check", bad], 1, "bad.yml:3"),
        (["check", "absent.yml"], 2, "absent.yml"),
        (["diff", old, new], 0, "nothing"),
        (["diff", new, old], 1, "old.yml:3: network.allow has *.payments.example:443"),
        (["diff", old, bad], 2, "bad.yml:3"),
        (["explain", "--policy", old, "API.payments.example:443"], 0, "old.yml:3"),
        (["explain", "169.254.169.254:80", "--allow-net", "0.0.0.0/0"], 1, "metadata"),
        (["explain", "[fd00:ec2::254]:80"], 1, "metadata"),
        (["explain", "db.corp.internal:5432"], 0, "private"),
        (["explain", "no-port.example"], 2, "port"),
        (["suggest", "absent"], 2, "absent"),
    ]
    for words, code, text in cases:
        run = job.tool("policy", *words)
        assert (run.code, text in run.text) == (code, True), (words, run)
    # An internal name may be the runner's own, where a listener can be closed.
    assert {(arrival.protocol, arrival.data) for arrival in far.seen} == {("dns", b"db.corp.internal")}
