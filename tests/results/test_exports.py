"""`log --format otlp` and `falco`. The trace is read with OpenTelemetry's own protobuf classes."""

import json
import shutil
import subprocess
from datetime import datetime

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from harness.job import BINARY, PROJECT

FIXTURE = PROJECT / "tests/fixtures/reports/schema-1"
TESTS = """\
    import os, time
    def test_charge():
        time.sleep(0.5)
        os.system("curl -s http://api.payments.example/")
    def test_innocent():
        pass
"""


def export(form, *words):
    command = [BINARY, "log", *words, "--format", form]
    return subprocess.run(command, capture_output=True, check=False)


def traces(*words):
    data = export("otlp", *words).stdout
    request = ExportTraceServiceRequest.FromString(data)
    size = request.ByteSize()
    request.DiscardUnknownFields()
    assert request.ByteSize() == size
    return [list(resource.scope_spans[0].spans) for resource in request.resource_spans]


def attributes(owner):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in owner.attributes}


def test_a_run_is_a_trace_with_a_span_for_each_test(job):
    job.write("test_a.py", TESTS)
    [spans] = traces(job.contain(["pytest"]).out)
    root, named = spans[0], {span.name: span for span in reversed(spans)}
    charge, innocent = named["test_a.py::test_charge"], named["test_a.py::test_innocent"]
    assert (root.parent_span_id, root.status.message) == (b"", "violated")
    assert {span.trace_id for span in spans} == {root.trace_id}
    assert (len(root.trace_id), len({span.span_id for span in spans})) == (16, len(spans))
    assert charge.parent_span_id == innocent.parent_span_id == root.span_id
    assert root.start_time_unix_nano < charge.start_time_unix_nano < charge.end_time_unix_nano - 2e8
    assert charge.end_time_unix_nano <= root.end_time_unix_nano
    assert (charge.status.code, innocent.status.code) == (Status.STATUS_CODE_ERROR, Status.STATUS_CODE_UNSET)
    assert attributes(innocent)["test.case.result.status"] == "pass"

    connection = named["connect api.payments.example:80"]
    assert (connection.parent_span_id, connection.kind) == (charge.span_id, Span.SPAN_KIND_CLIENT)
    assert any(span.name.endswith("/curl") and span.parent_span_id == charge.span_id for span in spans), list(named)
    [denial] = [event for event in charge.events if event.name == "egress-denied"]
    assert (denial.time_unix_nano, attributes(denial)["code.line.number"]) == (connection.start_time_unix_nano, 4)


def test_a_schema_1_folder_is_exported_and_narrowed():
    [spans] = traces(FIXTURE, "--test", "test_charge")
    names = ["tests/test_pay.py::test_charge", "connect 127.0.0.1:8080", "connect other.example:80"]
    assert [span.name for span in spans[1:]] == names
    assert spans[1].end_time_unix_nano - spans[1].start_time_unix_nano == 400_000_000
    assert spans[0].trace_id == traces(FIXTURE)[0][0].trace_id


def test_falcos_lines_hold_the_findings_and_the_events_in_order():
    lines = [json.loads(line) for line in export("falco", FIXTURE).stdout.splitlines()]
    keys = {"time", "rule", "priority", "output", "output_fields", "source", "tags", "hostname"}
    assert all(set(line) == keys for line in lines)
    times = [datetime.fromisoformat(line["time"]) for line in lines]
    assert times == sorted(times)
    findings = json.loads((FIXTURE / "report.json").read_text())["findings"]
    alerts = [(line["rule"], line["priority"].lower()) for line in lines if line["tags"] == ["finding"]]
    assert sorted(alerts) == sorted((finding["rule"], finding["level"]) for finding in findings)
    [denied] = [line for line in lines if line["output_fields"].get("fd.name") == "other.example:80"]
    assert denied["output"] == "07:00:00.400000000: Informational denied other.example:80"


def test_a_damaged_log_is_named_and_the_rest_exported(job):
    folder = shutil.copytree(FIXTURE, job.temp / "damaged")
    with (folder / "events.jsonl").open("a") as events:
        events.write('{"time":')
    done = export("falco", folder)
    assert (done.returncode, done.stdout) == (0, export("falco", FIXTURE).stdout)
    assert b"1 of the lines in events.jsonl cannot be read" in done.stderr
