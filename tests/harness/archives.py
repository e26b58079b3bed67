"""Images as `docker save` and the OCI tools write them."""

import gzip
import hashlib
import io
import json
import platform
import re
import subprocess
import tarfile
from pathlib import Path

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
APPLETS = "sh cat ls find sort stat id touch env nc wget httpd sleep true"


def entry(kind, link="", **fields):
    return {"type": kind, "linkname": link, **fields}


def symlink(target):
    return entry(tarfile.SYMTYPE, str(target))


def tar(members):
    """Each is text, bytes or an `entry`, by its name."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, member in members.items():
            fields = dict(member) if isinstance(member, dict) else {"data": member}
            data = fields.pop("data", b"")
            data = data.encode() if isinstance(data, str) else data
            header = tarfile.TarInfo(str(name))
            for field, value in {"mode": 0o755, "size": len(data), **fields}.items():
                setattr(header, field, value)
            archive.addfile(header, io.BytesIO(data))
    return buffer.getvalue()


def busybox():
    """It needs no C library."""
    links = {f"bin/{name}": symlink("busybox") for name in APPLETS.split()}
    return tar({"bin/busybox": Path("/bin/busybox").read_bytes(), **links})


def programs(*paths):
    """With their libraries."""
    libraries = re.findall(r"\s(/\S+) \(", subprocess.check_output(["ldd", *paths], text=True))
    return tar({path: Path(path).read_bytes() for path in [*paths, *libraries]})


def digest(data):
    return hashlib.sha256(data).hexdigest()


def configuration(layers, variables=("PATH=/bin",), architecture=ARCHITECTURE):
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{digest(layer)}" for layer in layers]}
    described = {"architecture": architecture, "os": "linux", "config": {"Env": variables}, "rootfs": rootfs}
    return json.dumps(described).encode()


def saved(layers, name="tests:1", **settings):
    """The members that Docker wrote until version 25. A repeated layer is a link."""
    config, members = configuration(layers, **settings), {}
    for number, layer in enumerate(layers):
        first = layers.index(layer)
        members[f"{number}/layer.tar"] = layer if first == number else symlink(f"../{first}/layer.tar")
    manifest = [{"Config": f"{digest(config)}.json", "RepoTags": [name], "Layers": list(members)}]
    return {**members, f"{digest(config)}.json": config, "manifest.json": json.dumps(manifest)}


def oci(layers, with_docker_manifest=False):
    """The members of an index of several platforms, of which only this machine's was fetched."""
    members = {"oci-layout": '{"imageLayoutVersion": "1.0.0"}'}

    def blob(content, **more):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        members[f"blobs/sha256/{digest(data)}"] = data
        return {"digest": f"sha256:{digest(data)}", "size": len(data), **more}

    config, blobs = blob(configuration(layers)), [blob(gzip.compress(layer, 1, mtime=0)) for layer in layers]
    platforms = [
        {"digest": f"sha256:{'0' * 64}", "platform": {"os": "linux", "architecture": "s390x"}},
        blob({"config": config, "layers": blobs}, platform={"os": "linux", "architecture": ARCHITECTURE}),
        blob({"config": blob({}), "layers": []}, platform={"os": "unknown", "architecture": "unknown"}),
    ]
    members["index.json"] = json.dumps({"schemaVersion": 2, "manifests": [blob({"manifests": platforms})]})
    if with_docker_manifest:
        config, *blobs = ("blobs/" + it["digest"].replace(":", "/") for it in [config, *blobs])
        members["manifest.json"] = json.dumps([{"Config": config, "RepoTags": None, "Layers": blobs}])
    return members
