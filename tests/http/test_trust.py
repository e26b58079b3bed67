"""Clients trust the run's authority with no set-up, and go on trusting what they did."""

import shutil
import subprocess
from pathlib import Path

import certifi
import pytest

from backends.conftest import store  # noqa: F401
from harness import SECRET, archives
from harness.job import HOME

STRIPE, BANK = "https://api.stripe.com/v1/charges", "https://api.bank.example/v1/me"
SYSTEM = Path("/etc/ssl/certs/ca-certificates.crt")
FETCH = "fetch(process.argv[1]).then((reply) => reply.text()).then(console.log)"
URLLIB = "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1]).read())"
JAVA = """\
    import java.net.URI;
    import java.net.http.*;
    class Get {
        public static void main(String[] urls) throws Exception {
            for (String url : urls) {
                var request = HttpRequest.newBuilder(URI.create(url)).build();
                var client = HttpClient.newHttpClient();
                System.out.println(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
                URI.create(url).toURL().openStream().transferTo(System.out);
            }
        }
    }"""


@pytest.fixture
def stubbed(stub):
    return ["--stub-net", f"api.stripe.com={stub.url}"]


def script(**lines):
    """Runs each line, and prints the names of those that show no answer of the stub."""
    return [
        "sh",
        "-c",
        "".join(f"({line}) | grep -q ch_1 || echo untrusting: {name}\n" for name, line in lines.items()),
    ]


def assert_all_trusted(run):
    assert (run.code, "untrusting" in run.stdout, run.findings("egress-denied")) == (0, False, []), run


@pytest.mark.every_backend
def test_the_systems_store_serves_with_no_variable(contain, stubbed):
    before = SYSTEM.read_bytes(), sorted(SYSTEM.parent.iterdir())
    clients = script(
        curl=f"env -i curl -sS {STRIPE}",
        wget=f"env -i wget -qO- {STRIPE}",
        python=f"env -i /usr/bin/python3 -S -c '{URLLIB}' {STRIPE}",
        by_hash=f"env -i SSL_CERT_FILE=/absent /usr/bin/python3 -S -c '{URLLIB}' {STRIPE}",
    )
    assert_all_trusted(contain(clients, *stubbed))
    assert before == (SYSTEM.read_bytes(), sorted(SYSTEM.parent.iterdir()))


def test_pythons_clients(job, stubbed):
    probe = job.probe(f"""
        import certifi, httpx, requests, ssl, stripe, urllib.request
        alone = requests.Session()
        alone.trust_env = False
        strict = ssl.create_default_context()
        strict.verify_flags |= ssl.VERIFY_X509_STRICT
        replies = [alone.get("{STRIPE}"), requests.get("{STRIPE}", verify=certifi.where()), httpx.get("{STRIPE}")]
        ids = [reply.json()["id"] for reply in replies]
        ids.append(json.load(urllib.request.urlopen("{STRIPE}", context=strict))["id"])
        answer([*ids, stripe.Charge.create(amount=1, api_key="fake").id])""")
    run = job.contain(probe, *stubbed)
    assert (run.code, run.answer) == (0, ["ch_1"] * 5), run


def test_a_bundle_that_is_installed_during_the_run(job, stubbed):
    job.write("wheel/roots.pem", Path(certifi.where()).read_bytes())
    context = 'ssl.create_default_context(cafile="new/roots.pem")'
    use = f'import ssl, urllib.request as u; print(u.urlopen("{STRIPE}", context={context}).read())'
    bundled = (
        f'require("https").get("{STRIPE}", {{ca: fs.readFileSync("new/roots.pem")}}, (it) => it.pipe(process.stdout))'
    )
    install = "python3 -m venv --without-pip new && cp wheel/roots.pem new"
    assert_all_trusted(
        job.contain(
            script(python=f"{install} && env -i new/bin/python -c '{use}'", node=f"node -e '{bundled}'"), *stubbed
        )
    )


def test_node_and_its_children_with_no_variables(job, stubbed, bank):
    job.write("get.cjs", f'fetch("{STRIPE}").then((reply) => reply.text()).then(console.log)')
    job.write("own.pem", bank.authority.read_text())
    job.write("both.cjs", f'fetch("{BANK}").then(() => require("./get.cjs"))')
    how = '{env: {}, stdio: "inherit"}'
    clients = script(
        fetch="node get.cjs",
        https=f"""node -e 'https.get("{STRIPE}", (it) => it.pipe(process.stdout))'""",
        cleared='env -i PATH="$PATH" node get.cjs',
        replaced="NODE_EXTRA_CA_CERTS=own.pem node both.cjs",
        spawn=f"""node -e 'child_process.spawn(process.execPath, ["get.cjs"], {how})'""",
        sync=f"""node -e 'child_process.execFileSync(process.execPath, ["get.cjs"], {how})'""",
        from_python="""python3 -c 'import subprocess; subprocess.run(["node", "get.cjs"], env={})'""",
    )
    assert_all_trusted(job.contain(clients, *stubbed, "--allow-net", "api.bank.example"))


def test_ruby_and_a_gems_bundle(job, stubbed):
    bundle = job.write("vendor/bundle/ruby/3.1.0/gems/stripe-15.0.0/lib/data/ca-certificates.crt", SYSTEM.read_bytes())
    with_bundle = (
        f'Net::HTTP.start("api.stripe.com", use_ssl: true, ca_file: "{bundle}") {{ |http| puts http.get("/").body }}'
    )
    clients = script(
        ruby=f"""ruby -rnet/http -e 'puts Net::HTTP.get(URI("{STRIPE}"))'""",
        gem=f"ruby -rnet/http -e '{with_bundle}'",
    )
    assert_all_trusted(job.contain(clients, *stubbed))


def test_git_go_and_rusts_native_roots(job, stub, stubbed):
    clients = """
        git ls-remote https://api.stripe.com/git
        GOPROXY=https://api.stripe.com/go go list -m shop.example/shop@latest
        echo shop | uv pip compile --native-tls --index-url https://api.stripe.com/rust -"""
    run = job.contain(["sh", "-c", clients], *stubbed)
    assert {path.split("/")[1] for _, path, _, _ in stub.heard} == {"git", "go", "rust"}, run


def test_an_address_is_trusted_too(job, stub):
    url = "https://198.51.100.77/"
    clients = script(curl=f"curl -sS {url}", wget=f"wget -qO- {url}", node=f"node -e '{FETCH}' {url}")
    assert_all_trusted(job.contain(clients, "--stub-net", f"198.51.100.77={stub.url}"))


def test_the_jdks_truststore(job, stubbed):
    job.write("Get.java", JAVA)
    run = job.contain(["env", "-i", shutil.which("java"), "Get.java", STRIPE], *stubbed)
    assert (run.code, run.stdout.count("ch_1"), "Picked up" in run.text) == (0, 2, False), run


@pytest.mark.parametrize("kind", ["JKS", "PKCS12"])
def test_the_jobs_own_truststore(job, stubbed, bank, kind):
    job.write("Get.java", JAVA)
    own = job.workspace / "own.store"
    keytool = [
        "keytool",
        "-importcert",
        "-noprompt",
        "-storetype",
        kind,
        "-storepass",
        "letmein",
        "-file",
        bank.authority,
    ]
    subprocess.run([*keytool, "-keystore", own], check=True, capture_output=True)
    options = "JDK_JAVA_OPTIONS=-Djavax.net.ssl.trustStore=own.store -Djavax.net.ssl.trustStorePassword=letmein"
    command = ["sh", "-c", f"cp own.store copy && java Get.java {STRIPE} {BANK}"]
    run = job.contain(command, *stubbed, "--env", options, "--allow-net", "api.bank.example", "--allow-write", "copy")
    assert (run.code, run.stdout.count("ch_1"), bank.lines()) == (0, 2, ["GET /v1/me"] * 2), run
    assert (job.workspace / "copy").read_bytes() == own.read_bytes()


def test_chromium(job, stubbed):
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--user-data-dir=/tmp/profile"]
    run = job.contain(["chromium", *flags, "--dump-dom", STRIPE], *stubbed)
    assert "ch_1" in run.stdout, run


def test_the_jobs_own_authorities_stay_trusted(job, stubbed, bank):
    own = job.write("certs/ca.pem", b"\xef\xbb\xbf" + bank.authority.read_bytes().replace(b"\n", b"\r\n").rstrip())
    folder = job.write(HOME / "authorities/lab.pem", bank.authority.read_text()).parent
    subprocess.run(["openssl", "rehash", folder], check=True)
    job.env |= dict.fromkeys(["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"], own) | {
        "SSL_CERT_DIR": folder
    }
    clients = {
        "curl": "curl -fsS --max-time 20",
        "node": f"node -e '{FETCH}'",
        "requests": "python3 -c 'import requests, sys; print(requests.get(sys.argv[1]).text)'",
        "folder": f"SSL_CERT_FILE=/absent python3 -c '{URLLIB}'",
    }
    both = script(**{name: f"{client} {BANK} && {client} {STRIPE}" for name, client in clients.items()})
    assert_all_trusted(job.contain(both, *stubbed, "--allow-net", "api.bank.example"))
    assert len(bank.heard()) == len(clients)


def test_a_key_beside_the_jobs_certificate_is_not_copied(job, stubbed, bank):
    key = bank.authority.with_suffix(".key").read_text()
    job.env["CURL_CA_BUNDLE"] = job.write("both.pem", f"{bank.authority.read_text()}{key}{SECRET}\n")
    run = job.contain(
        ["sh", "-c", 'grep -c "BEGIN CERT" $CURL_CA_BUNDLE; grep -c -e KEY -e "$0" $CURL_CA_BUNDLE', SECRET[:6]],
        *stubbed,
    )
    assert "\n2\n0\n" in run.stdout, run


@pytest.mark.parametrize(
    "client",
    [
        ["python3", "-c", f"import requests; requests.get('{STRIPE}', verify='pin.pem')"],
        ["node", "-e", f"https.get('{STRIPE}', {{ca: fs.readFileSync('pin.pem')}})"],
    ],
    ids=["python", "node"],
)
def test_a_tests_own_authority_still_fails(job, stub, stubbed, bank, client):
    pin = job.write("pin.pem", bank.authority.read_text())
    run = job.contain(client, *stubbed, env={"REQUESTS_CA_BUNDLE": pin, "NODE_EXTRA_CA_CERTS": pin})
    assert run.code != 0 and stub.heard == [] and "pins another" in run.findings("egress-denied")[0]["message"]


def test_a_changed_bundle_stays_in_the_sandbox(contain, job, stubbed):
    real = Path(certifi.where()).read_bytes()
    bundle = job.write(".venv/lib/python3.12/site-packages/certifi/cacert.pem", real)
    job.commit(bundle)
    steps = f"curl -sS --capath /var/tmp --cacert {bundle} {STRIPE}"
    steps += f" && touch {bundle.parent}/new && mkdir dist && cp {bundle} dist"
    run = contain(["sh", "-c", steps], *stubbed, "--allow-write", "dist", "--allow-write", ".venv")
    assert (run.code, run.findings("workspace-modified")) == (0, []), run
    assert bundle.read_bytes() == (job.workspace / "dist/cacert.pem").read_bytes() == real
    assert "cacert" not in str([run.report["notes"], run.report["hidden_files"]])


def test_a_run_with_no_authority_sees_no_change(job):
    bundles = f"cat {SYSTEM} {certifi.where()} /etc/ssl/certs/java/cacerts | cksum"
    bundles += "; ls /etc/ssl/certs ~/.pki 2>&1 | cksum; env | grep -c CERT"
    outside = job.bare(["sh", "-c", bundles]).stdout
    assert len(outside.split()) == 5 and outside in job.contain(["sh", "-c", bundles]).stdout


@pytest.mark.parametrize("driver", ["vfs", "overlay"])
def test_an_images_own_stores(job, store, stubbed, bank, driver):  # noqa: F811
    image = store.folder / "image"
    job.write(image / "usr/share/roots.pem", bank.authority.read_text())
    (image / "etc/ssl/certs").mkdir(parents=True)
    (image / "etc/ssl/certs/ca-certificates.crt").symlink_to("/usr/share/roots.pem")
    job.write(image / "usr/local/lib/python3.12/site-packages/certifi/cacert.pem", bank.authority.read_text())
    options = store.add("localhost/tests:1", "/usr/bin/curl", driver=driver)
    packaged = "--capath /var/tmp --cacert /usr/local/lib/python3.12/site-packages/certifi/cacert.pem"
    clients = script(system=f"curl -sS {BANK} {STRIPE}", packaged=f"curl -sS {packaged} {STRIPE}")
    assert_all_trusted(job.contain(clients, *options, *stubbed, "--allow-net", "api.bank.example"))
    assert len(bank.heard()) == 1


def test_an_archives_own_store(job, stubbed, bank):
    roots = {"usr/share/roots.pem": bank.authority.read_text(), SYSTEM: archives.symlink("/usr/share/roots.pem")}
    layers = [archives.busybox(), archives.programs("/usr/bin/curl"), archives.tar(roots)]
    image = job.write("image.tar", archives.tar(archives.saved(layers, variables=[])))
    clients = script(system=f"curl -sS {BANK} {STRIPE}")
    assert_all_trusted(job.contain(clients, "--image", image, *stubbed, "--allow-net", "api.bank.example"))
    assert len(bank.heard()) == 1
