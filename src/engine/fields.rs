//! The fields that a request's body may have. The engine's JSON reader ignores letter case and takes the last of two
//! keys, so it only ever gets a body that was written anew from these lists.

use serde_json::{Map, Value};

use super::Refusal;

pub enum Shape {
    /// A text, number or switch, or a list of them.
    Plain,
    /// The same, but only empty or one of these words. A word that ends in `*` is a start.
    Among(&'static str),
    /// Left out.
    Ignored,
    List(&'static Shape),
    /// With keys of the client's choice, among these words.
    Table(&'static str, &'static Shape),
    /// Each row has names, and their shape. Any other field is refused unless it is empty.
    Fields(&'static [(&'static str, Shape)]),
    /// The same, but other fields are left out. Clients put their own options there, and Docker ignores them too.
    Loose(&'static [(&'static str, Shape)]),
}

use Shape::{Among, Fields, Ignored, List, Loose, Plain, Table};

const NEVER: Shape = Among("");
const LABELS: Shape = Table("*", &Plain);
const SET: Shape = Table("*", &Loose(&[]));

/// Those that a container has anyway, for clients that drop all and add some back.
const CAPABILITIES: &str = "CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE SETFCAP SETGID SETPCAP SETUID \
    SYS_CHROOT AUDIT_WRITE CAP_CHOWN CAP_DAC_OVERRIDE CAP_FOWNER CAP_FSETID CAP_KILL CAP_MKNOD CAP_NET_BIND_SERVICE \
    CAP_SETFCAP CAP_SETGID CAP_SETPCAP CAP_SETUID CAP_SYS_CHROOT CAP_AUDIT_WRITE";

const MOUNT: Shape = Fields(&[
    ("Type", Among("bind volume tmpfs")),
    ("Source Target ReadOnly Consistency", Plain),
    ("BindOptions", Fields(&[("Propagation", Among("private rprivate")), ("CreateMountpoint", Plain)])),
    ("VolumeOptions", Fields(&[("NoCopy Subpath", Plain), ("Labels", LABELS)])),
    ("TmpfsOptions", Fields(&[("SizeBytes Mode", Plain)])),
]);

const HOST: Shape = Fields(&[
    (
        "AutoRemove Binds CapDrop ConsoleSize Dns DnsOptions DnsSearch ExtraHosts GroupAdd Init Links NetworkMode \
         PublishAllPorts ReadonlyRootfs ShmSize VolumesFrom",
        Plain,
    ),
    // The engine has no cgroups to apply these with. The run's caps hold for all containers together.
    (
        "BlkioWeight CpuPeriod CpuQuota CpuShares CpusetCpus CpusetMems KernelMemory Memory MemoryReservation \
         MemorySwap MemorySwappiness NanoCpus OomKillDisable OomScoreAdj PidsLimit ContainerIDFile",
        Ignored,
    ),
    ("CapAdd", Among(CAPABILITIES)),
    ("CgroupnsMode", Among("private")),
    ("IpcMode", Among("none private shareable container:*")),
    ("PidMode", Among("container:*")),
    ("UTSMode UsernsMode", NEVER),
    ("Isolation", Among("default")),
    ("Runtime", Among("runc")),
    ("SecurityOpt", Among("no-new-privileges*")),
    ("VolumeDriver", Among("local")),
    ("LogConfig", Fields(&[("Type", Among("json-file local none")), ("Config", LABELS)])),
    ("Mounts", List(&MOUNT)),
    // Every port shows at all of the tests' addresses.
    ("PortBindings", Table("*", &List(&Fields(&[("HostPort", Plain), ("HostIp", Ignored)])))),
    ("RestartPolicy", Fields(&[("Name MaximumRetryCount", Plain)])),
    ("Sysctls", Table("net.*", &Plain)),
    ("Tmpfs", LABELS),
    ("Ulimits", List(&Fields(&[("Name Soft Hard", Plain)]))),
]);

const ENDPOINT: Shape = Loose(&[
    ("Aliases GwPriority Links MacAddress", Plain),
    ("IPAMConfig", Fields(&[("IPv4Address IPv6Address", Plain)])),
    ("DriverOpts", NEVER),
]);

pub const CONTAINER: Shape = Loose(&[
    (
        "ArgsEscaped AttachStderr AttachStdin AttachStdout Cmd Domainname Entrypoint Env Hostname Image MacAddress \
         NetworkDisabled OpenStdin Shell StdinOnce StopSignal StopTimeout Tty User WorkingDir",
        Plain,
    ),
    ("ExposedPorts Volumes", SET),
    ("Labels", LABELS),
    ("Healthcheck", Fields(&[("Test Interval Timeout Retries StartPeriod StartInterval", Plain)])),
    ("HostConfig", HOST),
    ("NetworkingConfig", Loose(&[("EndpointsConfig", Table("*", &ENDPOINT))])),
    ("Privileged", NEVER),
]);

pub const EXEC: Shape = Loose(&[
    ("AttachStderr AttachStdin AttachStdout Cmd ConsoleSize Detach DetachKeys Env Tty User WorkingDir", Plain),
    ("Privileged", NEVER),
]);

pub const EXEC_START: Shape = Loose(&[("ConsoleSize Detach Tty", Plain)]);

pub const NETWORK: Shape = Loose(&[
    ("Attachable CheckDuplicate EnableIPv4 EnableIPv6 Internal Name", Plain),
    ("Driver", Among("bridge")),
    ("Labels", LABELS),
    ("Options", Table("com.docker.network.bridge.enable_icc com.docker.network.driver.mtu", &Plain)),
    (
        "IPAM",
        Fields(&[
            ("Driver", Among("default")),
            ("Config", List(&Fields(&[("Subnet IPRange Gateway", Plain), ("AuxiliaryAddresses", LABELS)]))),
        ]),
    ),
    ("ConfigFrom ConfigOnly Ingress", NEVER),
]);

pub const CONNECT: Shape = Loose(&[("Container", Plain), ("EndpointConfig", ENDPOINT)]);
pub const DISCONNECT: Shape = Loose(&[("Container Force", Plain)]);

/// A volume's options could name any folder of the engine's.
pub const VOLUME: Shape =
    Loose(&[("Name", Plain), ("Driver", Among("local")), ("Labels", LABELS), ("DriverOpts ClusterVolumeSpec", NEVER)]);

pub fn is_among(text: &str, words: &str) -> bool {
    words.split_whitespace().any(|word| word.strip_suffix('*').map_or(word == text, |start| text.starts_with(start)))
}

/// Clients send every field that they know, most of them empty.
fn is_empty(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().all(is_empty),
        Value::Object(fields) => fields.values().all(is_empty),
        _ => value.is_null() || *value == false || *value == 0 || *value == "",
    }
}

impl Shape {
    /// `name` is the field's, for a refusal. What is to be left out comes back as null.
    pub fn rebuild(&self, name: &str, value: &Value) -> Result<Value, Refusal> {
        let is_scalar = |value: &Value| !value.is_array() && !value.is_object();
        match (self, value) {
            (Ignored, _) | (_, Value::Null) => Ok(Value::Null),
            (Plain, Value::Array(items)) if items.iter().all(is_scalar) => Ok(value.clone()),
            (Plain, _) if is_scalar(value) => Ok(value.clone()),
            (Among(_), _) if is_empty(value) => Ok(Value::Null),
            (Among(words), Value::String(text)) if is_among(text, words) => Ok(value.clone()),
            // Docker takes a capability in any case.
            (Among(CAPABILITIES), Value::String(text)) if is_among(&text.to_ascii_uppercase(), CAPABILITIES) => {
                Ok(text.to_ascii_uppercase().into())
            }
            (Among(_), Value::String(text)) => Err(Refusal::Setting(format!("{name}={text}"))),
            (Among(_), Value::Array(items)) => items.iter().map(|item| self.rebuild(name, item)).collect(),
            (List(shape), Value::Array(items)) => items.iter().map(|item| shape.rebuild(name, item)).collect(),
            (Table(keys, shape), Value::Object(entries)) => {
                let entry = |(key, value): (&String, _)| match is_among(key, keys) {
                    true => Ok((key.clone(), shape.rebuild(name, value)?)),
                    false => Err(Refusal::Setting(format!("{name}={key}"))),
                };
                entries.iter().map(entry).collect()
            }
            (Fields(rows) | Loose(rows), Value::Object(fields)) => self.rebuild_fields(rows, fields),
            _ if is_empty(value) => Ok(Value::Null),
            _ => Err(Refusal::Setting(name.into())),
        }
    }

    fn rebuild_fields(&self, rows: &[(&str, Shape)], fields: &Map<String, Value>) -> Result<Value, Refusal> {
        let mut rebuilt = Map::new();
        for (key, value) in fields {
            let mut known = rows.iter().flat_map(|(names, shape)| names.split_whitespace().map(move |it| (it, shape)));
            let (name, value) = match known.find(|(name, _)| name.eq_ignore_ascii_case(key)) {
                Some((name, shape)) => (name, shape.rebuild(name, value)?),
                None if matches!(self, Loose(_)) || is_empty(value) => continue,
                None => return Err(Refusal::Setting(key.clone())),
            };
            rebuilt.extend((!value.is_null()).then(|| (name.into(), value)));
        }
        Ok(rebuilt.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_listed_fields_come_out_and_under_their_own_spelling() {
        let sent = json!({"image": "a", "Binds": ["/:/x"], "ExposedPorts": {"80/tcp": {"x": 1}}, "Entrypoint": [""],
            "hostconfig": {"Privileged": false, "Devices": [], "Memory": 5, "capadd": ["chown"]}});
        let rebuilt = json!({"Image": "a", "ExposedPorts": {"80/tcp": {}}, "Entrypoint": [""],
            "HostConfig": {"CapAdd": ["CHOWN"]}});
        assert_eq!(CONTAINER.rebuild("", &sent), Ok(rebuilt));
    }

    #[test]
    fn a_refusal_names_the_field() {
        let cases = [
            (json!({"Privileged": false, "privileged": true}), "privileged"),
            (json!({"CapAdd": ["CHOWN", "SYS_ADMIN"]}), "CapAdd=SYS_ADMIN"),
            (json!({"Devices": [{"PathOnHost": "/dev/sda"}]}), "Devices"),
            (json!({"Sysctls": {"kernel.x": "1"}}), "Sysctls=kernel.x"),
            (json!({"Mounts": [{"VolumeOptions": {"DriverConfig": {"Name": "local"}}}]}), "DriverConfig"),
            (json!({"Binds": [{"a": 1}]}), "Binds"),
            (json!({"FromALaterRelease": 1}), "FromALaterRelease"),
        ];
        for (host, name) in cases {
            assert_eq!(CONTAINER.rebuild("", &json!({"HostConfig": host})), Err(Refusal::Setting(name.into())));
        }
    }
}
