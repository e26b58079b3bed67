//! The calls of Docker's API that the tests may make.

use http::Method;

use super::Refusal;
use super::fields::{self, Shape};

#[derive(Clone, Copy)]
pub enum Kind {
    /// Without a body, whatever the client sent.
    Plain,
    Json(&'static Shape),
    /// Files to copy into a container.
    Archive,
    Create,
    Connect,
    Pull,
    /// It may publish ports.
    Start,
    /// It may free some.
    Stop,
}

use Kind::{Archive, Connect, Create, Json, Plain, Pull, Start, Stop};

/// The methods, the path, the query's keys and the kind. `*` is a name, and `**` an image's, which may hold slashes.
#[rustfmt::skip]
const ROUTES: &[(&str, &str, &str, Kind)] = &[
    ("GET HEAD", "_ping", "", Plain),
    ("GET", "version", "", Plain),
    ("GET", "info", "", Plain),
    ("GET", "events", "since until filters", Plain),
    ("GET", "system/df", "type", Plain),
    ("GET", "containers/json", "all limit size filters since before", Plain),
    ("POST", "containers/create", "name platform", Create),
    ("POST", "containers/prune", "filters", Plain),
    ("GET", "containers/*/json", "size", Plain),
    ("GET", "containers/*/top", "", Plain),
    ("GET", "containers/*/logs", "follow stdout stderr since until timestamps tail details", Plain),
    ("GET", "containers/*/changes", "", Plain),
    ("GET", "containers/*/export", "", Plain),
    ("GET", "containers/*/stats", "stream one-shot", Plain),
    ("GET HEAD", "containers/*/archive", "path", Plain),
    ("PUT", "containers/*/archive", "path noOverwriteDirNonDir copyUIDGID", Archive),
    ("POST", "containers/*/start", "detachKeys", Start),
    ("POST", "containers/*/restart", "signal t", Start),
    ("POST", "containers/*/stop", "signal t", Stop),
    ("POST", "containers/*/kill", "signal", Stop),
    ("POST", "containers/*/pause", "", Plain),
    ("POST", "containers/*/unpause", "", Plain),
    ("POST", "containers/*/rename", "name", Plain),
    ("POST", "containers/*/resize", "h w", Plain),
    ("POST", "containers/*/wait", "condition", Plain),
    ("POST", "containers/*/attach", "detachKeys logs stream stdin stdout stderr", Plain),
    ("POST", "containers/*/exec", "", Json(&fields::EXEC)),
    ("DELETE", "containers/*", "v force link", Stop),
    ("POST", "exec/*/start", "", Json(&fields::EXEC_START)),
    ("POST", "exec/*/resize", "h w", Plain),
    ("GET", "exec/*/json", "", Plain),
    ("GET", "images/json", "all filters filter digests shared-size manifests", Plain),
    ("POST", "images/create", "fromImage tag", Pull),
    ("POST", "images/prune", "filters", Plain),
    ("GET", "images/**/json", "manifests platform", Plain),
    ("GET", "images/**/history", "", Plain),
    ("POST", "images/**/tag", "repo tag force", Plain),
    ("DELETE", "images/**", "force noprune", Plain),
    ("GET", "networks", "filters", Plain),
    ("POST", "networks/create", "", Json(&fields::NETWORK)),
    ("POST", "networks/prune", "filters", Plain),
    ("GET DELETE", "networks/*", "verbose scope", Plain),
    ("POST", "networks/*/connect", "", Connect),
    ("POST", "networks/*/disconnect", "", Json(&fields::DISCONNECT)),
    ("GET", "volumes", "filters", Plain),
    ("POST", "volumes/create", "", Json(&fields::VOLUME)),
    ("POST", "volumes/prune", "filters", Plain),
    ("GET DELETE", "volumes/*", "force", Plain),
];

pub struct Call {
    pub kind: Kind,
    /// With its slash, or empty.
    version: String,
    pattern: &'static str,
    /// What the pattern's stars stand for.
    pub name: String,
    query: Vec<(String, String)>,
}

impl Call {
    pub fn find(method: &Method, uri: &http::Uri) -> Result<Self, Refusal> {
        let path = percent_encoding::percent_decode_str(uri.path()).decode_utf8_lossy();
        let path = path.trim_matches('/');
        let is_version =
            |text: &str| text.strip_prefix('v').is_some_and(|it| it.split('.').all(|part| part.parse::<u8>().is_ok()));
        let (version, path) = match path.split_once('/') {
            Some((first, rest)) if is_version(first) => (format!("/{first}"), rest),
            _ => (String::new(), path),
        };
        let mut routes = ROUTES.iter().filter(|(methods, ..)| methods.split(' ').any(|it| it == method));
        let found = routes.find_map(|route| Some((route, name_in(path, route.1)?)));
        let (&(_, pattern, keys, kind), name) = found.ok_or_else(|| Refusal::Call(format!("{method} /{path}")))?;
        let query = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        let query = query.into_owned().filter(|(key, _)| keys.split_whitespace().any(|it| it == key)).collect();
        Ok(Self { kind, version, pattern, name: name.into(), query })
    }

    pub fn is_about_an_image(&self) -> bool {
        self.pattern.contains("**")
    }

    pub fn parameter(&self, key: &str) -> &str {
        self.query.iter().find(|(name, _)| name == key).map_or("", |(_, value)| value)
    }

    /// Written anew from the pattern.
    pub fn target(&self) -> String {
        let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.query).finish();
        format!("{}/{}?{query}", self.version, self.pattern.replace("**", "*").replace('*', &self.name))
    }
}

fn name_in<'a>(path: &'a str, pattern: &str) -> Option<&'a str> {
    let Some((start, end)) = pattern.split_once('*') else { return (path == pattern).then_some("") };
    let name = path.strip_prefix(start)?.strip_suffix(end.trim_start_matches('*'))?;
    // Docker lists a container's name with a slash before it, and clients hand that back.
    let name = name.strip_prefix('/').unwrap_or(name);
    (is_name(name) && (end.starts_with('*') || !name.contains('/'))).then_some(name)
}

/// Whether it can stand in a path, and mean nothing there but itself.
pub fn is_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-:@".contains(&byte);
    name.split('/').all(|part| !part.is_empty() && !part.starts_with('.') && part.bytes().all(is_plain))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(line: &str) -> Option<String> {
        let (method, uri) = line.split_once(' ').unwrap();
        Call::find(&method.parse().unwrap(), &uri.parse().unwrap()).ok().map(|call| call.target())
    }

    #[test]
    fn a_target_is_written_anew_with_the_listed_keys() {
        assert_eq!(target("GET /v1.41/containers/%77eb/top?ps_args=x").unwrap(), "/v1.41/containers/web/top?");
        assert_eq!(target("GET /images/a.example%2Fb:1/json").unwrap(), "/images/a.example/b:1/json?");
        assert_eq!(target("POST /containers/a/stop?x=1&t=1%262").unwrap(), "/containers/a/stop?t=1%262");
    }

    #[test]
    fn all_else_is_refused() {
        let lines = "POST /build,POST /images/load,POST /images/a/push,POST /containers/a/update,POST /swarm/init,\
            POST /plugins/pull,GET /containers/../json,GET /containers/a%2Fb/json,GET /images/a/../../x/json,\
            POST /containers/a%3Fx/start,POST /v1/v1/containers/create,PUT /containers/create,GET /debug/vars";
        lines.split(',').for_each(|line| assert_eq!(target(line), None, "{line}"));
    }
}
