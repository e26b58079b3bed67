"""Toolchains and warm caches come back from the hidden home, wherever they were moved, without credentials."""

import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from harness import HOME, SECRET, TOOLS
from suites.sameness import cargo_counts, counted, install_rustup, quietly

# Where each installer puts a program, what that loads, a cache, and the credential file next to them.
LAYOUTS = {
    "pyenv": (".pyenv/shims", ".pyenv/versions/3.12.1/bin/python", ".pyenv/shims/.lock", ".pypirc"),
    "nvm": (".nvm/versions/node/v22.1.0/bin", ".nvm/alias/default", ".npm/_cacache/index-v5/a", ".npmrc"),
    "pipx": (".local/bin", ".local/share/pipx/venvs/tox/bin/tox", ".cache/pip/wheels/a", ".config/pip/pip.conf"),
    "uv": (".local/bin", ".local/share/uv/python/cpython/bin/python", ".cache/uv/a", ".local/share/uv/credentials/a"),
    "go": ("go/bin", "sdk/go1.26/bin/go", "go/pkg/mod/cache/download/a", ".netrc"),
    "gradle": (
        ".sdkman/candidates/gradle/8.10/bin",
        ".gradle/wrapper/dists/gradle/bin/gradle",
        ".gradle/caches/modules-2/modules-2.lock",
        ".gradle/gradle.properties",
    ),
    "playwright": (
        ".local/bin",
        ".cache/ms-playwright/chromium-1200/chrome-linux/chrome",
        ".cache/ms-playwright/.links/a",
        ".cache/huggingface/token",
    ),
}
# A cache and a credential file in the folder that each variable names.
MOVED = {
    "CARGO_HOME": ("registry/cache/a", "credentials.toml"),
    "GRADLE_USER_HOME": ("caches/a", "gradle.properties"),
    "XDG_CACHE_HOME": ("go-build/a", "huggingface/token"),
    "XDG_DATA_HOME": ("uv/python/a", "uv/credentials/a"),
    "XDG_CONFIG_HOME": (None, "gh/hosts.yml"),
    "npm_config_cache": ("_cacache/a", None),
    "GOPATH": ("pkg/mod/a", None),
    "GOCACHE": ("a", None),
    "UV_CACHE_DIR": ("a", None),
    "PLAYWRIGHT_BROWSERS_PATH": ("a", None),
}


@pytest.fixture
def scratch_mount():
    """Covers a folder with an empty one. The lab has its own mounts, so the machine sees nothing of it."""
    covered = []

    def cover(folder):
        subprocess.run(["mount", "--no-mtab", "-t", "tmpfs", "-o", "mode=755", "moved", folder], check=True)
        covered.append(folder)
        return Path(folder)

    yield cover
    for folder in covered:
        subprocess.run(["umount", "--no-mtab", "--lazy", folder], check=True)


@pytest.mark.parametrize("tool", LAYOUTS)
def test_an_installers_layout_works_without_its_credentials(job, contain, tool):
    on_path, loaded, cache, credential = (HOME / path for path in LAYOUTS[tool])
    job.write(on_path / "tool", f"#!/bin/sh\nexec {loaded}\n").chmod(0o755)
    job.write(loaded, "#!/bin/sh\nprintf ran\n").chmod(0o755)
    job.write(cache, "warm")
    job.write(credential, SECRET)
    job.env["PATH"] += f":{on_path}"
    probe = job.probe(f"answer([os.popen('tool').read(), read('{cache}'), write('{cache}'), leaks('{credential}')])")
    assert contain(probe).answer == ["ran", "warm", "written", False]
    assert job.bare(probe).answer == ["ran", "warm", "written", True]


@pytest.mark.parametrize("place", ["home", "runner's temp", "/mnt", "/usr/local/src"])
def test_variables_move_caches_and_credentials(job, contain, scratch_mount, place):
    base = {"home": HOME / "moved", "runner's temp": job.temp / "moved"}.get(place) or scratch_mount(place)
    job.env |= {name: base / name for name in MOVED}
    caches = [str(job.write(base / name / cache, "warm")) for name, (cache, _) in MOVED.items() if cache]
    secrets = [str(job.write(base / name / file, SECRET)) for name, (_, file) in MOVED.items() if file]
    owner = "root" if contain.route == "root" else "runner"
    subprocess.run(["chown", "-R", f"{owner}:{owner}", base], check=True)
    probe = job.probe(f"answer([[[read(path), write(path)] for path in {caches}], list(filter(leaks, {secrets}))])")
    usable = [["warm", "written"]] * len(caches)
    assert contain(probe).answer == [usable, []]
    assert job.bare(probe, root=owner == "root").answer == [usable, secrets]


def test_a_moved_folder_that_is_still_empty_or_missing_can_be_filled(job, contain, scratch_mount):
    base = scratch_mount("/mnt")
    (base / "cache").mkdir()
    job.env |= {"XDG_CACHE_HOME": base / "cache", "GOCACHE": base / "go/cache", "UV_CACHE_DIR": job.temp / "uv"}
    paths = [f"{job.env[name]}/new/file" for name in ("XDG_CACHE_HOME", "GOCACHE", "UV_CACHE_DIR")]
    assert quietly(contain(job.probe(f"answer(list(map(write, {paths})))"))).answer == ["written"] * 3
    assert [path.name for path in base.rglob("*")] == ["cache"]


def test_a_package_in_the_users_site_is_found(job):
    site = job.bare(["/usr/bin/python3", "-m", "site", "--user-site"]).stdout.strip()
    job.write(f"{site}/mine.py", "print('found')")
    assert "found" in quietly(job.contain(["/usr/bin/python3", "-c", "import mine"])).stdout


def test_uv_installs_from_its_warm_cache(job):
    with zipfile.ZipFile(job.workspace / "price-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("price.py", "print('priced')")
        wheel.writestr("price-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: price\nVersion: 1\n")
        wheel.writestr("price-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("price-1.dist-info/RECORD", "")
    server = job.start(["python3", "-u", "-m", "http.server", "8741", "--bind", "127.0.0.1"]).wait_for("Serving")
    source = "price @ http://127.0.0.1:8741/price-1-py3-none-any.whl"
    install = f"uv venv -q --clear && uv pip install -q $0 '{source}' && .venv/bin/python -m price"
    assert job.bare(["sh", "-c", install, "--no-deps"]).stdout == "priced\n"
    server.process.kill()
    assert "priced" in quietly(job.contain(["sh", "-c", install, "--offline"])).stdout


@pytest.mark.parametrize("moved", [False, True])
def test_cargo_without_a_lockfile_uses_its_cache_at_once(job, moved):
    cargo_home, rustup_home = HOME / ".cargo", HOME / ".rustup"
    if moved:
        cargo_home, rustup_home = job.temp / "cargo", job.temp / "rustup"
        job.env |= {"CARGO_HOME": cargo_home, "RUSTUP_HOME": rustup_home}
    install_rustup(job, cargo_home, rustup_home)
    shutil.copytree(TOOLS / "cargo-cache/registry", cargo_home / "registry")
    job.write("Cargo.toml", '[package]\nname = "shop"\nedition = "2021"\n[dependencies]\nitoa = "1"\n')
    job.write("src/lib.rs", '#[test] fn prints() { assert_eq!(itoa::Buffer::new().format(42), "42"); }')
    if moved:
        job.write(cargo_home / "config.toml", f'[net]\nretry = 5\n[registry]\ntoken = """\n{SECRET}"""\n')
    run = quietly(job.contain(["sh", "-c", f"cargo test --lib && ! grep -q {SECRET} {cargo_home}/config.toml"]))
    assert counted(run, cargo_counts) == (1, 0, 0)
    assert run.events("dns") == []


def test_cargo_stays_online_when_a_registry_may_be_in_reach(job):
    probe = job.probe(f"answer('offline' in read('{HOME}/.cargo/config.toml'))")
    assert job.contain(probe, "--allow-net", "db.example:5432").answer is True
    assert job.contain(probe, "--allow-net", "crates.example:443").answer is False
    job.write(".cargo/config.toml", '[registries.own]\nindex = "sparse+http://crates.corp.internal/"\n')
    assert job.contain(probe).answer is False


@pytest.mark.parametrize("variable", MOVED)
def test_a_link_in_the_checkout_cannot_move_a_tools_folder(job, variable):
    paths = [str(job.write(HOME / "private" / name, SECRET)) for name in ("config", "git/config", "registry/a", "uv/a")]
    job.env[variable] = job.workspace / "cache"
    job.env[variable].symlink_to(HOME / "private")
    assert job.contain(job.probe(f"answer(list(filter(leaks, {paths})))")).answer == []


@pytest.mark.parametrize("cache", [".m2/repository", "maven-cache"])
def test_maven_trusts_what_it_cached_from_a_mirror(job, cache):
    settings = f"""<settings><localRepository>${{user.home}}/{cache}</localRepository>
        <servers><server><id>corp</id><username>ci</username><password>{SECRET}</password></server></servers>
        <mirrors><mirror><id>corp</id><mirrorOf>*</mirrorOf><url>https://ci:{SECRET}@maven.example</url></mirror></mirrors>
        </settings>"""
    job.write(HOME / ".m2/settings.xml", settings)
    parent = "<groupId>shop</groupId><artifactId>parent</artifactId><version>1</version>"
    pom = "<project><modelVersion>4.0.0</modelVersion>{}<packaging>pom</packaging></project>"
    job.write(HOME / cache / "shop/parent/1/parent-1.pom", pom.format(parent))
    job.write(HOME / cache / "shop/parent/1/_remote.repositories", "parent-1.pom>corp=\n")
    job.write("pom.xml", pom.format(f"<parent>{parent}</parent><artifactId>shop</artifactId>"))
    assert "BUILD SUCCESS" in quietly(job.contain(["mvn", "-B", "validate"])).stdout
    assert job.contain(job.probe(f"answer(leaks('{HOME}/.m2/settings.xml'))")).answer is False
    if cache == ".m2/repository":
        shutil.move(HOME / ".m2/settings.xml", HOME / "unused.xml")
        assert "BUILD SUCCESS" not in job.bare(["mvn", "-B", "--offline", "validate"]).stdout
