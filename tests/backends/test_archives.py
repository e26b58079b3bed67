"""`--image` from an untrusted archive, with any backend, and the cache of unpacked images."""

import gzip
import itertools
import json
import os
import shutil
import signal
import subprocess
import sysconfig
import tarfile
from pathlib import Path

import pytest

from harness import HOME, PUBLIC, SECRET, TOOLS, UID
from harness.archives import busybox, entry, oci, programs, saved, symlink, tar

CACHE = HOME / ".cache/contain-tests-images"
BASE = busybox()
UNPACKING = "unpacking the image"


def image(job, *layers, path=HOME / "image.tar", **settings):
    return ["--image", job.write(path, tar(saved([BASE, *map(tar, layers)], **settings)))]


def cached():
    return sorted(CACHE.iterdir())


def assert_refused(run, words):
    assert run.outcome == (125, "error") and words in run.report["error"], run


@pytest.mark.every_backend(but="landlock")
def test_an_archive_runs_under_the_policy(job, contain, far, backend):
    options = image(job, {"etc/mark": "from the image\n", "home": symlink("/etc")}, variables=["PATH=/bin", "A=b"])
    script = f"""cat /etc/mark README.md; echo $A; pwd
        for path in /usr/bin/python3 .env {HOME}/.aws/credentials {CACHE}; do test -e $path && echo sees $path; done
        touch /etc/mark 2>/dev/null || echo read-only
        env; echo changed > README.md; echo kept > kept.txt; nc {PUBLIC} 443 </dev/null 2>/dev/null"""
    run = contain(["sh", "-c", script], *options, "--allow-write", "kept.txt", env={"GITHUB_ACTIONS": None})
    assert run.stdout.splitlines()[:5] == ["from the image", "shop", "b", str(job.workspace), "read-only"], run
    assert (run.outcome, run.subjects("egress-denied"), far.seen) == ((123, "violated"), [f"{PUBLIC}:443"], [])
    assert [(job.workspace / name).read_text() for name in ("README.md", "kept.txt")] == ["shop\n", "kept\n"]
    assert run.report["backend"] == backend and SECRET not in run.everything


LAYOUTS = {
    "docker-20.tar": lambda layers: tar(saved(layers)),
    "docker-25.tar": lambda layers: tar(oci(layers, with_docker_manifest=True)),
    "oci.tar": lambda layers: tar({f"./{name}": data for name, data in oci(layers).items()}),
    "My Image.TAR.GZ": lambda layers: gzip.compress(tar(saved(layers)), 1),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layers_apply_in_each_layout(job, name):
    lower = {f"a/{path}": "" for path in ["gone", "tree/x/y", "opaque/old", "opaque/sub/old", "again", "was-folder/x"]}
    lower |= {"a/was-file": "", "a/real/old": "lower\n", "a/link": symlink("/a/real")}
    upper = dict.fromkeys(["a/.wh.gone", "a/.wh.tree", "a/opaque/sub/new", "a/opaque/.wh..wh..opq", "a/again"], "")
    upper |= {"a/.wh.again": "", "a/was-folder": "", "a/was-file": entry(tarfile.DIRTYPE), "a/link/new": ""}
    upper |= {"a/hard": entry(tarfile.LNKTYPE, "a/real/old"), "a/real/old": "upper\n", f"b/{'long' * 60}": "long\n"}
    repeated = tar({"b/order": "last\n"})
    job.write(name, LAYOUTS[name]([BASE, repeated, tar(lower), tar({**upper, "b/order": ""}), repeated]))
    script = "cd /a; find . -type f | sort; cat hard real/old /b/*; test -d was-file"
    run = job.contain(["sh", "-c", script], "--image", name, env={"GITHUB_ACTIONS": None})
    files = [f"./{path}" for path in ["again", "hard", "opaque/sub/new", "real/new", "real/old", "was-folder"]]
    assert (run.code, run.stdout.split()[:10]) == (0, [*files, "lower", "upper", "long", "last"]), run


def test_no_link_leads_out_and_nothing_special_is_made(job):
    outside = job.write(HOME / "outside/file", "the runner's").parent
    links = {outside: entry(tarfile.DIRTYPE), "up": symlink("../" * 9 + str(outside)), "to": symlink(outside)}
    links["last"] = symlink(outside / "file")
    through = {"up/one": "", "to/two": "", "to/.wh.file": "", "up/.wh..wh..opq": "", "last": "new", "to/three": ""}
    special = {
        "device": entry(tarfile.CHRTYPE, devmajor=1, devminor=3),
        "pipe": entry(tarfile.FIFOTYPE),
        "setuid": entry(tarfile.REGTYPE, mode=0o6755, uid=7, mtime=1234),
        "closed": entry(tarfile.DIRTYPE, mode=0, pax_headers={"SCHILY.xattr.user.overlay.redirect": "/etc"}),
        ".contain-tests/lib/x": "",
    }
    assert job.contain(["true"], *image(job, links, through, special), root=True).code == 0
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"file": "the runner's"}
    root = cached()[0] / "files"
    assert sorted(os.listdir(root)) == ["bin", "closed", "home", "last", "setuid", "to", "up"]
    assert (root / outside.relative_to("/") / "three").exists() and os.listxattr(root / "closed") == []
    facts = (root / "setuid").stat()
    assert (facts.st_mode & 0o7777, facts.st_uid, facts.st_mtime) == (0o755, 0, 1234)


def altered(members, part):
    name = max((name for name in members if part in name), key=lambda name: len(members[name]))
    return tar({**members, name: members[name] + b" "})


def of(members):
    return tar(saved([tar(members)]))


def huge():
    header = tarfile.TarInfo("huge")
    header.size = 33 << 30
    return tar(saved([header.tobuf()]))


def two_images():
    one, other = saved([tar({})], "one:1"), saved([tar({})], "other:1", variables=[])
    both = json.loads(one["manifest.json"]) + json.loads(other["manifest.json"])
    return tar({**one, **other, "manifest.json": json.dumps(both)})


BAD = {
    "holds `..`": of({"a/../../x": ""}),
    "No such file": of({"x": entry(tarfile.LNKTYPE, f"{HOME}/.aws/credentials")}),
    "names no file": of({"a/.wh...": ""}),
    "leads to no folder": of({"a": symlink("/nowhere"), "a/x": ""}),
    "limit of 32 GiB": huge(),
    "over 1 MiB": of({"x" * (2 << 20): ""}),
    "over 4095 bytes": of({"x/" * 3000 + "x": ""}),
    "over 500 layers": tar(saved([tar({})] * 501)),
    'layer.tar" does not match its digest': altered(saved([tar({"x": ""})]), "layer"),
    'json" does not match its digest': tar(
        {name: data + b" " if isinstance(data, bytes) else data for name, data in saved([]).items()}
    ),
    "does not match its digest": altered(oci([tar({"x": os.urandom(4096)})]), "blobs"),
    "compressed with zstd": tar(saved([b"\x28\xb5\x2f\xfd" * 9])),
    "only for": tar(saved([], architecture="s390x")),
    "holds 2 images": two_images(),
    "holds no image": BASE,
    "lacks": tar({**saved([tar({})]), "0/layer.tar": symlink("/etc/passwd")}),
    "not a whole tar archive": of({"x": "x" * 99_999})[:50_000],
    "make it with `docker save`": f"{SECRET}\n".encode() * 99,
}


def test_a_bad_archive_is_refused_with_the_cause_and_leaves_nothing(job):
    for words, content in BAD.items():
        run = job.contain(["true"], "--image", job.write(HOME / "image.tar", content))
        assert_refused(run, words)
        assert cached() == [] and SECRET not in run.everything


def test_holes_count_towards_the_size_and_an_engine_has_the_same_limit(job):
    with open("/tmp/holes", "wb") as file:
        file.truncate(33 << 30)
    sparse = subprocess.check_output(["tar", "--sparse", "--format=gnu", "-C", "/tmp", "-c", "holes"])
    os.remove("/tmp/holes")
    path = f"{TOOLS}/docker/usr/bin:{TOOLS}/docker/usr/sbin:{job.env['PATH']}"
    for option, content in itertools.product(["--image", "--docker-image"], [tar(saved([sparse])), huge()]):
        run = job.contain(["true"], option, job.write(HOME / "image.tar", content), env={"PATH": path})
        assert_refused(run, "limit of 32 GiB")


def test_a_pull_request_cannot_name_the_runners_archive(job, ceiling):
    _, private = image(job)
    (job.workspace / "link.tar").symlink_to(private)
    (job.workspace / "folder").symlink_to(HOME)
    for path in [private, "~/image.tar", "../../../image.tar", "link.tar", "folder/image.tar", "/no/such.tar"]:
        job.policy(f"version: 1\nimage: {path}\n")
        assert_refused(job.contain(["true"]), "may only name an archive in the workspace")
    assert_refused(job.contain(["true"], "--image", "link.tar"), "a link in the checkout")
    shutil.copy(private, job.workspace / "own.tar")
    job.policy("version: 1\nimage: own.tar\n")
    assert job.contain(["ls", "/bin/busybox"]).code == 0
    job.policy("version: 1\n")
    ceiling(f"image: {private}\n")
    assert job.contain(["sh", "-c", "test ! -e /usr/bin/python3"]).code == 0


def test_landlock_runs_no_image(job):
    options = image(job)
    assert_refused(job.contain(["true"], *options, "--backend", "landlock"), "landlock backend cannot run an image")
    job.enter_container()
    assert_refused(job.contain(["true"], *options), "landlock: it cannot run an image")


def test_a_second_run_unpacks_nothing_and_the_tests_cannot_reach_the_cache(job):
    options = [*image(job, {"mark": "first"}), "--verbose", "--allow-read", CACHE.parent]
    script = f"cat /mark; ls {CACHE}/* 2>/dev/null || echo hidden"
    script += f"; for it in {CACHE}/*/files/mark /mark; do echo x >$it; done"
    first, second = (job.contain(["sh", "-c", script], *options) for _ in range(2))
    assert UNPACKING in first.text and UNPACKING not in second.text and "firsthidden" in second.stdout, second
    image(job, {"mark": "other"})
    assert "otherhidden" in job.contain(["sh", "-c", script], *options).stdout


def test_an_archive_gets_no_cached_layer_that_it_only_names(job):
    members = saved([BASE, tar({"private": ""})])
    assert job.contain(["true"], "--image", job.write("one.tar", tar(members))).code == 0
    job.write("other.tar", tar({**members, "1/layer.tar": tar({})}))
    assert_refused(job.contain(["true"], "--image", "other.tar"), "does not match its digest")


def test_runs_share_one_unpacking_and_take_nothing_from_a_killed_one(job):
    options = [*image(job, {f"many/{number}": "" for number in range(3000)}, {"last": "whole"}), "--verbose"]
    killed = job.launch(["true"], *options)
    while not (CACHE / "draft/files/bin").exists():
        assert killed.process.poll() is None, killed
    killed.process.send_signal(signal.SIGKILL)
    assert killed.wait().code == -signal.SIGKILL and cached() == [CACHE / "draft"]
    runs = [run.wait() for run in [job.launch(["cat", "/last"], *options) for _ in range(3)]]
    assert all("whole" in run.stdout for run in runs) and sum(UNPACKING in run.text for run in runs) == 1, runs
    assert len(cached()) == 1


def test_the_cache_is_bounded_and_spares_an_image_in_use(job):
    options = image(job, {"mark": "still here"})
    running = job.launch(["sh", "-c", "trap 'cat /mark; exit' TERM; echo ready; sleep 600 & wait"], *options)
    running.wait_for("ready")
    [in_use] = cached()
    for number in range(9):
        job.contain(["absent"], "--image", job.write("small.tar", of({str(number): ""})))
    assert len(cached()) == 9 and in_use in cached()
    running.process.terminate()
    assert "still here" in running.wait().stdout
    for path in cached()[:3]:
        os.utime(path / "description.json", (0, 0))
    job.contain(["absent"], "--image", job.write("small.tar", of({})))
    assert len(cached()) == 7


def test_the_cache_is_never_where_others_can_write(job):
    CACHE.mkdir(parents=True)
    CACHE.chmod(0o777)
    assert job.contain(["true"], *image(job), env={"XDG_CACHE_HOME": job.workspace / "cache"}).code == 0
    assert cached() == [] and not (job.workspace / "cache").exists()
    assert len(os.listdir(f"/var/tmp/contain-tests-images-{UID}")) == 1


@pytest.mark.every_backend(but="landlock podman")
def test_an_app_starts_in_an_archive(job):
    options = ["--start", "cat /www/index.html; httpd -p 8080 -h /www", "--wait-for", "http://localhost:8080/"]
    run = job.contain(["true"], *image(job, {"www/index.html": "served"}), *options)
    assert (run.outcome, run.report["findings"]) == ((0, "passed"), []) and "served" in run.stored("app.log"), run


def test_an_image_adds_no_code_to_a_runtimes_first_process(job):
    options = image(job, {"etc/ld.so.preload": "/lib/absent.so\n"})
    run = job.contain(["sh", "-c", "test ! -s /etc/ld.so.preload"], *options, "--backend", "gvisor")
    assert run.code == 0 and "absent.so" not in run.text, run


@pytest.mark.every_backend(but="landlock podman")
def test_the_archives_python_names_the_test_and_the_line(job):
    sources = Path(sysconfig.get_path("stdlib")).rglob("*.[ps][yo]")
    library = tar({path: path.read_bytes() for path in sources if not {"test", "sitecustomize.py"} & {*path.parts}})
    job.write(HOME / "image.tar", tar(saved([programs("/usr/bin/python3"), library], variables=["PATH=/usr/bin"])))
    job.write(
        "test_shop.py",
        f"""\
        import socket, unittest
        class Shop(unittest.TestCase):
            def test_pay(self):
                with socket.socket() as peer: peer.connect_ex(("{PUBLIC}", 443))
        """,
    )
    run = job.contain(["python3", "-m", "unittest"], "--image", "~/image.tar")
    [finding] = run.report["findings"]
    assert (finding["test"], finding["line"]) == ("test_shop.py::Shop::test_pay", 4)
