//! The egress policy as a cluster's manifest. What a format cannot say is left closed if it can be, and warned of.

mod addresses;
mod cilium;
mod kubernetes;
mod names;
mod pods;
mod ports;

#[cfg(test)]
mod tests;

use std::fmt::Display;

use serde_json::json;

pub use self::pods::Pods;
use super::{Host, HttpPolicy, Key, Mode, NetworkPolicy};

#[derive(Clone, Copy)]
pub enum Format {
    Kubernetes,
    Cilium,
}

pub struct Export {
    pub manifest: String,
    pub warnings: Vec<String>,
}

pub fn export(mut network: NetworkPolicy, format: Format, pods: &Pods) -> Result<Export, String> {
    let mut warnings = vec![
        "only the network rules are exported: variables, files and limits are not contained, and nothing is reported"
            .to_owned(),
    ];
    warnings.append(&mut network.warnings);
    network.deny.append(&mut network.drop);
    if std::mem::take(&mut network.mode).value == Mode::Audit {
        warnings.push("audit mode cannot be expressed, so the manifest enforces".into());
    }
    for rule in network.allow.iter().map(|rule| &rule.value) {
        if matches!(rule.only_host(), Some(Host::Address(address)) if address.is_loopback()) {
            warnings.push(format!("{rule} is left out: a pod's own loopback is always open, and it has no runner's"));
        } else if rule.ports() == (ports::DNS..=ports::DNS) {
            warnings.push(format!("{rule} is left out: lookups go to the cluster's DNS alone"));
        }
    }
    for rule in network.deny.iter().map(|rule| &rule.value) {
        if matches!(rule.only_host(), Some(Host::Address(address)) if address.is_loopback()) {
            warnings.push(format!("the deny rule {rule} cannot be expressed: a pod's own loopback is always open"));
        }
    }
    warnings.extend(about_http(&network.http));
    let allowed = addresses::allowed(&network, &mut warnings);
    let (version, kind, spec) = match format {
        Format::Kubernetes => {
            ("networking.k8s.io/v1", "NetworkPolicy", kubernetes::spec(&network, &allowed, pods, &mut warnings))
        }
        Format::Cilium => {
            ("cilium.io/v2", "CiliumNetworkPolicy", cilium::spec(&network, &allowed, pods, &mut warnings))
        }
    };
    let manifest = json!({"apiVersion": version, "kind": kind, "metadata": pods.metadata(), "spec": spec});
    let manifest = serde_saphyr::to_string(&manifest).map_err(|error| format!("cannot write the manifest: {error}"))?;
    Ok(Export { manifest, warnings })
}

/// All of these need the gateway to decrypt, so none opens anything in a cluster.
fn about_http(http: &HttpPolicy) -> Vec<String> {
    let left_out =
        |key: Key, value: &dyn Display, why: &str| format!("{value} of {} cannot be enforced: {why}", key.path());
    let closed = "the manifest judges no method or path, so the rule opens nothing";
    let rules = http.rules.iter().map(|rule| left_out(Key::NetworkHttp, &rule.value, closed));
    let stubs =
        http.stubs.iter().map(|stub| left_out(Key::NetworkStubs, &stub.value, "a cluster redirects no request"));
    let replays = "a cluster answers no request";
    let recordings = http.recordings.iter().map(|folder| left_out(Key::NetworkRecordings, &folder.display(), replays));
    let keys = http.injections.iter().map(|key| left_out(Key::EnvInject, &key.value, "a cluster adds no key"));
    rules.chain(stubs).chain(recordings).chain(keys).collect()
}
