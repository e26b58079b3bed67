//! What the list of fields cannot say of a new container: its networks, its mounts, and what it must do without.

use std::io;

use serde_json::{Value, json};

use super::fields::is_among;
use super::filter::Objection;
use super::mounts::Mounts;
use super::{Order, Refusal, daemon};

const BIND_OPTIONS: &str = "ro rw z Z nocopy cached delegated consistent private rprivate";
const TMPFS_OPTIONS: &str =
    "ro rw exec noexec suid nosuid nodev noatime relatime size=* mode=* uid=* gid=* nr_inodes=* nr_blocks=*";
/// Docker's own list, and what else tells uid 0 of the runner's memory.
const MASKED: &str = "/proc/asound /proc/acpi /proc/interrupts /proc/kcore /proc/keys /proc/latency_stats \
    /proc/timer_list /proc/timer_stats /proc/sched_debug /proc/scsi /sys/firmware /sys/devices/virtual/powercap \
    /proc/vmallocinfo /proc/kpageflags /proc/kpagecount /proc/kpagecgroup /proc/slabinfo";

pub struct Rules {
    mounts: Mounts,
    host_network: String,
    /// The machine's uid 0 may change the modes of these with no capability, for the whole machine.
    owned_in_proc: Option<Vec<String>>,
}

impl Rules {
    pub async fn new(order: &Order) -> io::Result<Self> {
        let host_network = daemon::get("/networks/host").await?["Id"].as_str().unwrap_or_default().into();
        let shared = std::fs::read_dir("/proc")?.flatten().filter(|it| it.file_type().is_ok_and(|it| !it.is_symlink()));
        let names = shared.filter_map(|it| it.file_name().into_string().ok()).filter(|it| it.parse::<u32>().is_err());
        let owned_in_proc = order.is_real_root.then(|| names.map(|name| format!("/proc/{name}")).collect());
        Ok(Self { mounts: Mounts::new(&order.workspace)?, host_network, owned_in_proc })
    }

    /// Docker takes the start of an id for a name.
    pub fn check_network(&self, name: &str) -> Result<(), Refusal> {
        let is_host = name == "host" || (!name.is_empty() && self.host_network.starts_with(name));
        if is_host { Err(Refusal::Setting("NetworkMode=host".into())) } else { Ok(()) }
    }

    /// Takes a body that has been rebuilt.
    pub fn apply(&self, container: &mut Value) -> Result<(), Objection> {
        let endpoints = container["NetworkingConfig"]["EndpointsConfig"].as_object();
        let networks = endpoints.into_iter().flat_map(|it| it.keys().map(String::as_str));
        networks.chain(container["HostConfig"]["NetworkMode"].as_str()).try_for_each(|it| self.check_network(it))?;
        let host = &mut container["HostConfig"];
        for options in host["Tmpfs"].as_object().into_iter().flat_map(|it| it.values()) {
            check_options("Tmpfs", options.as_str().unwrap_or_default(), TMPFS_OPTIONS)?;
        }
        for bind in items(host, "Binds") {
            *bind = self.rebuild_bind(bind.as_str().unwrap_or_default())?.into();
        }
        for mount in items(host, "Mounts").filter(|mount| mount["Type"] == "bind") {
            let may_create = mount["BindOptions"]["CreateMountpoint"] == true;
            mount["Source"] = self.mounts.pin(mount["Source"].as_str().unwrap_or_default(), may_create)?.into();
        }
        // The tests have no raw sockets either.
        let dropped = host["CapDrop"].take();
        let dropped = dropped.as_array().cloned().unwrap_or_else(|| Vec::from_iter(dropped.as_str().map(Value::from)));
        host["CapDrop"] = dropped.into_iter().chain([json!("NET_RAW")]).collect();
        if let Some(owned) = &self.owned_in_proc {
            host["ReadonlyPaths"] = json!(owned);
            host["MaskedPaths"] = MASKED.split_whitespace().collect();
        }
        Ok(())
    }

    /// `SOURCE:TARGET[:OPTIONS]`, where a source that is no path names a volume.
    fn rebuild_bind(&self, bind: &str) -> Result<String, Objection> {
        let Some((source, rest)) = bind.split_once(':') else { return Ok(bind.into()) };
        check_options("Binds", rest.split_once(':').map_or("", |(_, options)| options), BIND_OPTIONS)?;
        let is_volume = super::routes::is_name(source) && !source.contains('/');
        Ok(format!("{}:{rest}", if is_volume { source.into() } else { self.mounts.pin(source, true)? }))
    }
}

fn items<'a>(fields: &'a mut Value, name: &str) -> impl Iterator<Item = &'a mut Value> {
    fields.get_mut(name).and_then(Value::as_array_mut).into_iter().flatten()
}

fn check_options(field: &str, options: &str, allowed: &str) -> Result<(), Refusal> {
    let other = options.split(',').find(|option| !option.is_empty() && !is_among(option, allowed));
    other.map_or(Ok(()), |option| Err(Refusal::Setting(format!("{field}={option}"))))
}
