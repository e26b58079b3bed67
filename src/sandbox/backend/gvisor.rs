//! gVisor: a second kernel, in user space, between the tests and the runner's.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::identities::{IdMaps, unchanged};
use super::programs::{self, Search};
use super::{Runtime, STATE, VIEW, unusable};
use crate::sandbox::channel::Route;
use crate::sandbox::failure::Failure;
use crate::sandbox::plan::{Caller, Plan};

const HOW_TO_INSTALL: &str = "Install runsc 2022-12 or later, with `sudo apt-get install runsc` or as \
    https://gvisor.dev/docs/user_guide/install/ says. --runtime names one that is not on the PATH.";
const NOBODY: u32 = 65_534;

/// Releases from December 2022 on all take these, and choose their own best platform.
const FLAGS: [&str; 4] = [
    // Its network is the sandbox's namespace, behind the gateway.
    "--network=host",
    // It starts in our cgroups, and stays there.
    "--ignore-cgroups",
    // Writes must reach our overlays, to be counted and kept.
    "--overlay2=none",
    // The view holds no socket but those that the policy allows.
    "--host-uds=open",
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Runsc {
    program: PathBuf,
}

impl Runsc {
    pub fn find(named: Option<&Path>, search: &Search<'_>) -> Result<Self, Failure> {
        let found = search.find(named.unwrap_or("runsc".as_ref())).and_then(|program| {
            match programs::identify(&program)?.as_str() {
                "runsc" => Ok(Self { program }),
                _ => Err(format!("{} is another program", program.display())),
            }
        });
        found.map_err(|cause| unusable("runsc", cause, HOW_TO_INSTALL))
    }
}

/// runsc must be root in its namespace. Where a second id can be had, that root is nobody and the tests keep their uid.
fn uid_inside(route: Route, caller: &Caller) -> u32 {
    if route == Route::Sudo && caller.uid != NOBODY { caller.uid } else { 0 }
}

impl Runtime for Runsc {
    fn name(&self) -> &'static str {
        "runsc"
    }

    fn how_to_install(&self) -> &'static str {
        HOW_TO_INSTALL
    }

    fn has_own_kernel(&self) -> bool {
        true
    }

    fn id_maps(&self, route: Route, caller: &Caller) -> io::Result<IdMaps> {
        let users = match uid_inside(route, caller) {
            0 => format!("0 {} 1\n", caller.uid),
            uid => format!("0 {NOBODY} 1\n{uid} {uid} 1\n"),
        };
        Ok(IdMaps { users, groups: unchanged("gid_map")? })
    }

    fn command(&self, route: Route, plan: &Plan, first: &[String]) -> io::Result<Command> {
        let namespaces = ["pid", "ipc", "mount", "uts"].map(|kind| json!({ "type": kind }));
        let shared_memory = ["nosuid", "nodev", "mode=1777", &format!("size={}", plan.caps.memory.value)];
        let bundle = json!({
            "ociVersion": "1.0.2",
            "hostname": rustix::system::uname().nodename().to_string_lossy(),
            // What is read-only is so in the view.
            "root": { "path": VIEW, "readonly": false },
            "process": {
                "args": ([first, &["0".into()]].concat()),
                "cwd": "/",
                "user": { "uid": uid_inside(route, &plan.caller), "gid": plan.caller.gid },
                "capabilities": {},
                "noNewPrivileges": true,
            },
            "mounts": [
                { "destination": "/proc", "type": "proc", "source": "proc" },
                { "destination": "/dev/shm", "type": "tmpfs", "source": "shm", "options": shared_memory },
                // Or runsc would put an empty one in memory, out of the disk cap's sight.
                { "destination": "/tmp", "type": "bind", "source": format!("{VIEW}/tmp"), "options": ["rbind"] },
            ],
            "linux": { "namespaces": namespaces },
        });
        std::fs::write(format!("{STATE}/config.json"), bundle.to_string())?;
        let mut command = Command::new(&self.program);
        command.env_clear().arg(format!("--root={STATE}/runsc")).args(FLAGS);
        // Nothing else can change the view, so its files may be cached.
        command.args(["--file-access-mounts=exclusive", "run", "--bundle", STATE, "contain-tests"]);
        Ok(command)
    }
}
