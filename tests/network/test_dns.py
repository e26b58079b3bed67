"""The gateway answers every query, and only internal names go further."""

import pytest

from harness import PRIVATE, PUBLIC, PUBLIC6, PUBLIC_DNS

TXT = 16


@pytest.mark.parametrize("server", ["127.0.0.53", PUBLIC_DNS])
@pytest.mark.parametrize("over", ["udp", "tcp"])
@pytest.mark.parametrize("kind", [1, TXT])
def test_a_denied_name_never_leaves(job, far, server, over, kind):
    probe = job.probe(f"answer(query('{server}', 'Payload.other.example', '{over}', {kind}))")
    job.bare(probe)
    assert far.lookups == {"payload.other.example"}
    far.forget()
    run = job.contain(probe)
    assert len(run.answer) == 2
    assert far.seen == []
    assert run.lookups("denied") == {"payload.other.example"}
    assert (run.code, run.subjects("dns-denied")) == (123, ["payload.other.example"])


@pytest.mark.parametrize("over", ["udp", "tcp"])
def test_a_query_to_any_address_is_answered_by_the_gateway(job, far, over):
    run = job.contain(job.probe(f"answer(query('{PUBLIC6}', 'other.example', '{over}'))"))
    assert (run.answer, far.seen) == ([0, 1], [])


@pytest.mark.every_backend
def test_a_denied_name_does_not_leave_under_a_search_domain(job, far):
    probe = job.probe("""
        os.environ["RES_OPTIONS"] = "ndots:5"
        attempt(socket.getaddrinfo, "payload.other.example", 80)""")
    job.bare(probe)
    assert "payload.other.example.corp.internal" in far.lookups
    far.forget()
    run = job.contain(probe)
    assert (run.subjects("dns-denied"), far.seen) == (["payload.other.example"], [])


@pytest.mark.every_backend
def test_internal_names_resolve(job, contain):
    run = contain(job.probe("answer([tcp(name, 5432) for name in ('db', 'db.corp.internal', 'absent.corp.internal')])"))
    assert (run.answer, run.outcome) == (["pong", "pong", "no such name"], (0, "passed"))
    assert "db.corp.internal" in run.lookups("allowed")


def test_an_internal_alias_with_no_ttl_is_followed_each_time(job, far):
    far.names |= {"cache.corp.internal": "db.corp.internal"}
    assert job.contain(job.probe("answer([tcp('cache', 80) for _ in range(3)])")).answer == ["pong"] * 3


def test_an_internal_name_does_not_open_a_public_address(job, far):
    far.names["door.corp.internal"] = PUBLIC
    probe = job.probe("answer(tcp('door.corp.internal', 443))")
    assert job.bare(probe).answer == "pong"
    far.forget()
    run = job.contain(probe)
    assert (run.answer, run.code, far.reached(PUBLIC)) == ("ECONNREFUSED", 123, False)
    assert len(run.connections("denied")) == 1


@pytest.mark.parametrize("preset", ["loopback", "none"])
def test_stricter_presets_keep_internal_names_in(job, far, preset):
    probe = job.probe("answer(tcp('db.corp.internal', 5432))")
    assert job.bare(probe).answer == "pong"
    far.forget()
    run = job.contain(probe, "--network", preset)
    assert (run.answer, run.code, far.seen) == ("ECONNREFUSED", 123, [])
    assert run.lookups("denied") == {"db.corp.internal"}


def test_local_names_are_answered_with_no_finding(job, far):
    probe = job.probe(f"""
        for address in ("{PUBLIC}", "{PRIVATE[0]}"):
            attempt(socket.gethostbyaddr, address)
        names = ["localhost", socket.gethostname(), "nothing.invalid"]
        answer([attempt(socket.gethostbyname, name) for name in names])""")
    expected = job.bare(probe).answer
    assert "nothing.invalid" in far.lookups
    far.forget()
    run = job.contain(probe)
    assert run.answer == expected == ["127.0.0.1", "127.0.1.1", "no such name"]
    assert (run.outcome, far.seen) == ((0, "passed"), [])
    assert "nothing.invalid" in run.lookups("local")


def test_names_that_share_an_address_are_told_apart(job):
    run = job.contain(job.probe("tcp('api.payments.example', 443); tcp('other.example', 443)"))
    assert run.subjects("egress-denied") == ["api.payments.example:443", "other.example:443"]


def test_a_malformed_query_is_not_passed_on(job, far):
    probe = job.probe(f"""
        peer = socket.socket(type=socket.SOCK_DGRAM)
        for message in (b"", b"payload", b"\\xff" * 600, bytes(12)):
            peer.sendto(message, ("{PUBLIC_DNS}", 53))
        answer(query("{PUBLIC_DNS}", "nothing.invalid"))""")
    assert (job.contain(probe).answer, far.seen) == ([3, 0], [])
