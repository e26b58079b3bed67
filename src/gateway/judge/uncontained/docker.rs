//! What the runner's Docker engine tells of its running containers.

use std::io;
use std::net::IpAddr;

use serde_json::Value;

use crate::engine::Client;
use crate::trace::OrTrace;

pub struct Running {
    pub name: String,
    pub image: String,
    /// Those of the runner that lead to it.
    pub ports: Vec<u16>,
    pub addresses: Vec<IpAddr>,
    pub is_in_runners_network: bool,
    pub variables: Vec<(String, String)>,
}

pub fn running(engine: &Client) -> io::Result<Vec<Running>> {
    let get = |path: &str| engine.ask(&format!("GET /containers/{path}"), &Value::Null, "200");
    let inspect = |listed: &Value| {
        // One that has ended meanwhile is unknown.
        let details = get(&format!("{}/json", listed["Id"].as_str()?)).or_trace("inspect a container")?;
        let networks = listed["NetworkSettings"]["Networks"].as_object().into_iter().flat_map(|it| it.values());
        let addresses = networks.flat_map(|network| [&network["IPAddress"], &network["GlobalIPv6Address"]]);
        let variables = items(&details["Config"]["Env"]).filter_map(|entry| entry.as_str()?.split_once('='));
        Some(Running {
            name: details["Name"].as_str()?.trim_start_matches('/').into(),
            image: details["Config"]["Image"].as_str()?.into(),
            ports: items(&listed["Ports"]).filter_map(|port| port["PublicPort"].as_u64()?.try_into().ok()).collect(),
            addresses: addresses.filter_map(|address| address.as_str()?.parse().ok()).collect(),
            is_in_runners_network: listed["HostConfig"]["NetworkMode"] == "host",
            variables: variables.map(|(name, value)| (name.into(), value.into())).collect(),
        })
    };
    Ok(items(&get("json")?).filter_map(inspect).collect())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
