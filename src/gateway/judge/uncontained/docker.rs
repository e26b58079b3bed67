//! What the runner's Docker engine tells of its running containers.

use std::io;
use std::net::IpAddr;

use serde_json::Value;

use crate::engine::Client;

pub struct Running {
    pub name: String,
    pub image: String,
    pub addresses: Vec<IpAddr>,
    /// Whether it publishes the port that was asked about.
    pub has_port: bool,
    pub variables: Vec<(String, String)>,
    pub arguments: Vec<String>,
}

/// With a port of the runner, only those that publish it or have the runner's network.
pub fn running(engine: &Client, port: Option<u16>) -> io::Result<Vec<Running>> {
    let get = |path: &str| engine.ask(&format!("GET /containers/{path}"), &Value::Null, "200");
    let mut found = Vec::new();
    for listed in items(&get("json")?) {
        let has_port = port.is_some_and(|port| items(&listed["Ports"]).any(|it| it["PublicPort"] == port));
        if port.is_some() && !has_port && listed["HostConfig"]["NetworkMode"] != "host" {
            continue;
        }
        let details = match get(&format!("{}/json", text(&listed["Id"]))) {
            // It has ended meanwhile.
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            details => details?,
        };
        let networks = listed["NetworkSettings"]["Networks"].as_object().into_iter().flat_map(|it| it.values());
        let addresses = networks.flat_map(|network| [&network["IPAddress"], &network["GlobalIPv6Address"]]);
        let variables = items(&details["Config"]["Env"]).filter_map(|entry| text(entry).split_once('='));
        found.push(Running {
            name: text(&details["Name"]).trim_start_matches('/').into(),
            image: text(&details["Config"]["Image"]).into(),
            addresses: addresses.filter_map(|address| text(address).parse().ok()).collect(),
            has_port,
            variables: variables.map(|(name, value)| (name.into(), value.into())).collect(),
            arguments: items(&details["Args"]).map(|word| text(word).into()).collect(),
        });
    }
    Ok(found)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
