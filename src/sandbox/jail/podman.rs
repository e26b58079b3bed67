//! Rootless Podman, with the runner's system folders or the user's image.
//!
//! It gets a store, a configuration and a `/run` of its own, so nothing of the runner's adds a mount or a hook, and
//! nothing is left behind.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use protocol::{Caller, Cause, Failure, Plan, RUNTIME_STATE as STATE, RUNTIME_VIEW as VIEW, Route};

use super::Runtime;
use super::identities::Subordinate;
use crate::sandbox::programs::{self, SYSTEM_PATH, Search};

const HOW_TO_INSTALL: &str = "Install podman 4.3 or later and an OCI runtime, as with `sudo apt-get install podman runc \
    uidmap`. --runtime names another OCI runtime.";
const NOBODY: (u32, u32) = (65_534, 1);

const CONFIGURATION: &str = r#"
[containers]
default_sysctls = []
pids_limit = 0
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
hooks_dir = []
lock_type = "file"
"#;

#[rustfmt::skip]
const RUN_FLAGS: &[&str] = &[
    "--cap-drop=all", "--security-opt=no-new-privileges", "--read-only", "--read-only-tmpfs=false",
    // "The host" is the sandbox: its network namespace, behind the gateway, and its cgroups.
    "--network=host", "--cgroupns=host", "--ulimit=host",
    // The view has these files already, and they carry no label.
    "--no-hosts", "--dns=none", "--passwd=false", "--ipc=none", "--security-opt=label=disable",
    "--log-driver=none", "--sdnotify=ignore", "--systemd=false", "--preserve-fds=1", "--workdir=/",
];

/// With no capability, uid 0 may still change the modes of `/proc`'s entries, and read these.
const FOR_ROOT: [&str; 2] = [
    "--security-opt=proc-opts=ro",
    "--security-opt=mask=/proc/vmallocinfo:/proc/kpageflags:/proc/kpagecount:/proc/kpagecgroup:/proc/slabinfo",
];

pub struct Podman {
    program: PathBuf,
    oci_runtime: PathBuf,
    /// Others leave cgroups alone only when they find them read-only.
    is_crun: bool,
    subordinate: Option<Subordinate>,
}

impl Podman {
    pub fn find(named: Option<&Path>, caller: &Caller, search: &Search<'_>) -> Result<Self, Failure> {
        let unusable = |cause| protocol::Runtime::unusable("podman", cause, HOW_TO_INSTALL);
        let program = search.find("podman".as_ref()).map_err(unusable)?;
        let usual = || search.find("runc".as_ref()).or_else(|why| search.find("crun".as_ref()).map_err(|_| why));
        let oci_runtime = named.map_or_else(usual, |named| search.find(named)).map_err(unusable)?;
        let kind = programs::identify(&oci_runtime).map_err(unusable)?;
        if kind == "runsc" {
            return Err(Failure::new(Cause::Other, "--runtime: runsc does not run under podman; use --backend gvisor"));
        }
        Ok(Self { program, oci_runtime, is_crun: kind == "crun", subordinate: Subordinate::of(caller) })
    }

    fn arguments(&self, &Caller { uid, gid, .. }: &Caller, first: &[String]) -> Vec<OsString> {
        let mut words = Vec::from(["root", "runroot", "tmpdir"].map(|folder| format!("--{folder}={STATE}/{folder}")));
        words.extend(["--default-mounts-file=/dev/null", "--storage-driver=vfs", "run"].map(String::from));
        words.extend(RUN_FLAGS.iter().map(ToString::to_string));
        words.push(format!("--user={uid}:{gid}"));
        words.push(format!("--hostname={}", rustix::system::uname().nodename().to_string_lossy()));
        words.extend(self.is_crun.then(|| "--cgroups=disabled".into()));
        if uid == 0 {
            words.extend(FOR_ROOT.map(String::from));
        } else {
            // The tests keep their ids, and the container's root is a spare one.
            words.extend([format!("--uidmap={uid}:0:1"), format!("--gidmap={gid}:0:1"), "--uidmap=0:1:1".into()]);
            words.extend((gid != 0).then(|| "--gidmap=0:1:1".into()));
        }
        // The view's devices are read-only, and its `/sys` is the sandbox's.
        words.extend(["/dev", "/sys"].map(|it| format!("--mount=type=bind,source={VIEW}{it},destination={it},ro")));
        words.extend([&["--rootfs".into(), VIEW.into()], first, &["3".into()]].concat());
        ["--runtime".into(), self.oci_runtime.clone().into()]
            .into_iter()
            .chain(words.into_iter().map(From::from))
            .collect()
    }
}

fn environment(caller: &Caller) -> Vec<(String, String)> {
    let variables = [
        ("PATH", SYSTEM_PATH.into()),
        ("CONTAINERS_CONF", format!("{STATE}/containers.conf")),
        ("CONTAINERS_STORAGE_CONF", format!("{STATE}/storage.conf")),
        // As under `podman unshare`: it is in its user namespace already.
        ("_CONTAINERS_USERNS_CONFIGURED", "done".into()),
        ("_CONTAINERS_ROOTLESS_UID", caller.uid.to_string()),
        ("_CONTAINERS_ROOTLESS_GID", caller.gid.to_string()),
    ];
    let folders = ["HOME", "XDG_RUNTIME_DIR", "TMPDIR"].map(|name| (name, STATE.into()));
    variables.into_iter().chain(folders).map(|(name, value)| (name.into(), value)).collect()
}

impl Runtime for Podman {
    fn placeholders(&self) -> &'static [&'static str] {
        &["/run/.containerenv", "/etc/hostname", "/etc/mtab"]
    }

    fn extra_ids(&self) -> Result<Option<&Subordinate>, Failure> {
        let text = "podman needs subordinate ids: `sudo usermod --add-subuids 100000-165535 --add-subgids \
            100000-165535 USER` gives some";
        self.subordinate.as_ref().map(Some).ok_or_else(|| Failure::new(Cause::Privilege, text))
    }

    fn describe(&self, _: Route, Plan { caller, .. }: &Plan, first: &[String]) -> protocol::Runtime {
        let spare = Subordinate { users: vec![NOBODY], groups: vec![NOBODY] };
        let maps = self.subordinate.as_ref().unwrap_or(&spare).maps(caller);
        let [uid_map, gid_map] = maps.map(|map| (caller.uid != 0).then_some(map));
        let storage = format!("[storage]\ndriver = 'vfs'\ngraphroot = '{STATE}/root'\nrunroot = '{STATE}/runroot'\n");
        protocol::Runtime {
            name: "podman".into(),
            how_to_install: HOW_TO_INSTALL.into(),
            uid_map,
            gid_map,
            files: vec![("containers.conf".into(), CONFIGURATION.into()), ("storage.conf".into(), storage)],
            program: self.program.clone(),
            arguments: self.arguments(caller, first),
            environment: environment(caller),
            ..protocol::Runtime::default()
        }
    }
}
