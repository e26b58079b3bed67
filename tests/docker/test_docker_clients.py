"""The usual clients, unchanged."""

from harness import NEWEST_NODE, TOOLS

PYTHON = """
    import urllib.request, pytest
    from docker.errors import APIError
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.network import Network
    from testcontainers.core.wait_strategies import HttpWaitStrategy

    def test_web():
        with Network() as network:
            web = DockerContainer("lab/busybox:1", command="httpd -f -p 80 -h /www", ports=[80], network=network)
            with web.with_network_aliases("web").waiting_for(HttpWaitStrategy(80)):
                url = f"http://{web.get_container_host_ip()}:{web.get_exposed_port(80)}/"
                assert urllib.request.urlopen(url).read() == b"from the image\\n"
                assert web.exec(["wget", "-qO-", "http://web/"]).output == b"from the image\\n"

    def test_other_image():
        with pytest.raises(APIError, match="contain-tests refuses"):
            DockerContainer("redis:7").start()
"""

NODE = """
    const { GenericContainer } = require(process.argv[2]);
    (async () => {
      const web = await new GenericContainer("lab/busybox:1").withCommand(["httpd", "-f", "-p", "80", "-h", "/www"])
        .withCopyContentToContainer([{ content: "copied in", target: "/www/copy" }]).withExposedPorts(80).start();
      console.log("node got", await (await fetch(`http://${web.getHost()}:${web.getMappedPort(80)}/copy`)).text());
      console.log("node ran", (await web.exec(["cat", "/www/index.html"])).output);
      await web.stop();
    })();
"""

COMPOSE = """
    services:
      web:
        image: lab/busybox:1
        command: httpd -f -p 80 -h /site
        ports: ["127.0.0.1:80:80"]
        volumes: ["./site:/site:ro", "data:/data"]
        mem_limit: 100m
        stop_signal: SIGKILL
        healthcheck: {test: [CMD, wget, -qO-, "http://127.0.0.1/"], interval: 200ms, retries: 100}
      client:
        image: lab/busybox:1
        command: sh -c 'wget -qO /out/got http://web/'
        volumes: [{type: bind, source: ./out, target: /out, bind: {create_host_path: true}}]
        depends_on: {web: {condition: service_healthy}}
    volumes:
      data:
"""


def test_testcontainers_for_python(job, docker):
    job.write("test_web.py", PYTHON)
    run = job.contain([TOOLS / "testcontainers/bin/pytest", "-q"], *docker)
    assert "2 passed" in run.stdout and run.outcome == (123, "violated"), run
    [finding] = run.findings("docker-denied")
    assert (finding["subject"], finding["test"]) == ("redis:7", "test_web.py::test_other_image")
    assert "Add redis:7 to docker.images" in finding["fix"]


def test_testcontainers_for_node(job, docker):
    job.write("web.cjs", NODE)
    library = TOOLS / "testcontainers-node/node_modules/testcontainers"
    run = job.contain([NEWEST_NODE / "node", "web.cjs", library], *docker)
    assert run.code == 0 and "node got copied in" in run.stdout and "node ran from the image" in run.stdout, run


def test_compose(job, docker):
    job.write("compose.yaml", COMPOSE)
    job.write("site/index.html", "from the workspace\n")
    script = """docker-compose up -d web && docker-compose run --rm -T client && curl -sS http://localhost/ &&
        docker-compose down -v && test -z "$(docker ps -aq)" """
    run = job.contain(["sh", "-c", script], *docker, "--allow-write", "out")
    assert run.code == 0 and "from the workspace" in run.stdout, run
    assert (job.workspace / "out/got").read_text() == "from the workspace\n"
