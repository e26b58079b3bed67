"""Doctor's whole proof of the microVM. It takes nine boots, so it runs only when this file is named."""

import json

from harness.microvm import MICROVM


def test_doctor_proves_each_control_in_a_microvm(job):
    run = job.tool("doctor", "--format", "json", *MICROVM, "--allow-emulation")
    diagnosis = json.loads(run.stdout)
    unproven = [(check["control"], check["status"]) for check in diagnosis["checks"] if check["status"] != "proven"]
    assert unproven == [("kernel-audit", "unavailable")], diagnosis
    assert [(tried["works"], tried["images"]) for tried in diagnosis["backends"] if tried["backend"] == "microvm"] == [
        (True, True)
    ]
