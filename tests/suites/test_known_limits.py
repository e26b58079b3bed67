"""The limits that the manual states are real, and their ways round work."""

from harness import HOME


def test_a_rename_between_mounts_fails_and_a_move_works(job, contain):
    probe = job.probe("""
        import shutil
        write("/tmp/a")
        answer([attempt(os.rename, "/tmp/a", "a"), attempt(shutil.move, "/tmp/a", "a")])""")
    assert contain(probe).answer == ["EXDEV", "a"]


def test_without_privilege_an_existing_folder_can_only_be_moved(job):
    job.write("data/a", "a")
    probe = job.probe("import shutil; answer([attempt(os.rename, 'data', 'b'), attempt(shutil.move, 'data', 'b')])")
    assert job.contain(probe, "--elevate", "never").answer == ["EXDEV", "b"]


def test_a_listener_inside_is_out_of_the_runners_reach(job):
    listen = job.probe("""
        import time
        server = socket.create_server(("127.0.0.1", 8742))
        print("listening", flush=True)
        time.sleep(60)""")
    call = job.probe("answer(socket.socket().connect_ex(('127.0.0.1', 8742)) == 0)")
    for start, reached in [(job.launch, False), (job.start, True)]:
        run = start(listen).wait_for("listening")
        assert job.bare(call).answer is reached
        run.process.terminate()
        run.wait()


def test_multipath_tcp_is_absent_as_on_a_kernel_without_it(job):
    run = job.contain(job.probe("answer(attempt(socket.socket, socket.AF_INET, socket.SOCK_STREAM, 262))"))
    assert (run.answer, run.report["findings"]) == ("EPROTONOSUPPORT", [])


def test_chromiums_own_sandbox_cannot_start(job):
    command = [
        "chromium",
        "--headless",
        "--disable-gpu",
        f"--user-data-dir={HOME}/profile",
        "--dump-dom",
        "about:blank",
    ]
    run = job.contain(command)
    assert run.outcome == (1, "failed"), run
    assert "--no-sandbox" in run.text, run
