//! What the runner's Docker engine tells of its running containers.

use std::io;
use std::net::IpAddr;

use serde_json::Value;

use crate::engine::Client;
use crate::trace::OrTrace;

pub struct Running {
    pub addresses: Vec<IpAddr>,
    /// Whether it publishes the port that was asked about.
    pub has_port: bool,
    /// Absent if Docker did not give them.
    pub details: Option<Details>,
}

pub struct Details {
    pub name: String,
    pub image: String,
    pub variables: Vec<(String, String)>,
    pub arguments: Vec<String>,
}

/// With a port of the runner, only those that publish it or have the runner's network.
pub fn running(engine: &Client, port: Option<u16>) -> io::Result<Vec<Running>> {
    let get = |path: &str| engine.ask(&format!("GET /containers/{path}"), &Value::Null, "200");
    let (mut found, mut is_stuck) = (Vec::new(), false);
    for listed in items(&get("json")?) {
        let has_port = port.is_some_and(|port| items(&listed["Ports"]).any(|it| it["PublicPort"] == port));
        if port.is_some() && !has_port && listed["HostConfig"]["NetworkMode"] != "host" {
            continue;
        }
        let reply = if is_stuck {
            Err(io::ErrorKind::WouldBlock.into())
        } else {
            get(&format!("{}/json", text(&listed["Id"])))
        };
        is_stuck = reply.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        let networks = listed["NetworkSettings"]["Networks"].as_object().into_iter().flat_map(|it| it.values());
        let addresses = networks.flat_map(|network| [&network["IPAddress"], &network["GlobalIPv6Address"]]);
        let addresses = addresses.filter_map(|address| text(address).parse().ok()).collect();
        found.push(Running { addresses, has_port, details: reply.or_trace("inspect a container").map(details) });
    }
    Ok(found)
}

fn details(reply: Value) -> Details {
    let variables = items(&reply["Config"]["Env"]).filter_map(|entry| text(entry).split_once('='));
    Details {
        name: text(&reply["Name"]).trim_start_matches('/').into(),
        image: text(&reply["Config"]["Image"]).into(),
        variables: variables.map(|(name, value)| (name.into(), value.into())).collect(),
        arguments: items(&reply["Args"]).map(|word| text(word).into()).collect(),
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
