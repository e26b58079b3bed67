//! One HTTP rule: methods, an origin and a pattern of paths.

use std::fmt;
use std::str::FromStr;

use url::Url;

use super::RequestPath;
use crate::error::Invalid;
use crate::host::url_target;
use crate::network::reached;
use crate::{NetRule, Target};

const FORM: &str = "write methods and a URL, as in `GET,HEAD https://api.example.com/v1/**`";
const LONGEST: usize = 2048;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpRule {
    /// Empty for every method.
    methods: Vec<String>,
    scheme: String,
    pub(crate) hosts: NetRule,
    /// The host, and the port unless it is the scheme's own.
    authority: String,
    path: RequestPath,
}

#[derive(Clone, Copy)]
pub struct HttpRequest<'a> {
    pub method: &'a str,
    /// `ws` or `wss` for an upgrade to WebSocket.
    pub scheme: &'a str,
    pub target: &'a Target,
    pub path: &'a RequestPath,
}

impl HttpRule {
    pub fn matches(&self, request: &HttpRequest<'_>) -> bool {
        self.scheme == request.scheme
            && self.hosts.matches(&reached(&request.target.host), request.target.port)
            && self.has_method(request.method)
            && self.path.covers(request.path)
    }

    pub(super) fn covers(&self, other: &Self) -> bool {
        let has_methods = self.methods.is_empty()
            || (!other.methods.is_empty() && other.methods.iter().all(|method| self.has_method(method)));
        has_methods && self.scheme == other.scheme && self.hosts.covers(&other.hosts) && self.path.covers(&other.path)
    }

    fn has_method(&self, method: &str) -> bool {
        self.methods.is_empty() || self.methods.iter().any(|own| own == method)
    }
}

impl FromStr for HttpRule {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.len() > LONGEST {
            return Err(Invalid::new(format!("a rule is longer than {LONGEST} bytes"), "shorten it with `*`"));
        }
        let (methods, address) = text
            .rsplit_once(char::is_whitespace)
            .ok_or_else(|| Invalid::value(text, "needs a method and a URL", FORM))?;
        let url = Url::parse(address).ok().filter(|url| ["http", "https", "ws", "wss"].contains(&url.scheme()));
        let url = url.ok_or_else(|| Invalid::value(address, "is no http, https, ws or wss URL", FORM))?;
        let problem = if !url.username().is_empty() || url.password().is_some() {
            Some(("holds credentials", "remove them"))
        } else if url.query().is_some() || url.fragment().is_some() {
            Some(("has a query or a fragment, and neither is matched", "end it at the path"))
        } else {
            address.contains(['{', '}']).then_some(("holds braces", "write `*` for one part of a path"))
        };
        if let Some((complaint, fix)) = problem {
            return Err(Invalid::value(address, complaint, fix));
        }
        let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default());
        Ok(Self {
            methods: parse_methods(methods)?,
            scheme: url.scheme().into(),
            hosts: format!("{host}:{port}").parse()?,
            authority: url.authority().into(),
            path: RequestPath::pattern(url.path()),
        })
    }
}

/// Where a request goes that is given as `METHOD URL`, or as its URL.
pub fn request_target(request: &str) -> Option<Target> {
    url_target(&Url::parse(request.rsplit(' ').next()?).ok()?)
}

fn parse_methods(text: &str) -> Result<Vec<String>, Invalid> {
    let mut methods = Vec::from_iter(text.split(',').map(|method| method.trim().to_ascii_uppercase()));
    let is_method = |it: &String| !it.is_empty() && it.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'-');
    match methods.iter().find(|method| ["ANY", "ALL", "CONNECT"].contains(&method.as_str())) {
        _ if methods == ["*"] => Ok(Vec::new()),
        Some(word) => Err(Invalid::value(word, "is no method that a rule can open", "name others, or write `*`")),
        None if methods.iter().all(is_method) => {
            methods.sort();
            methods.dedup();
            Ok(methods)
        }
        None => Err(Invalid::value(text, "is no list of methods", FORM)),
    }
}

impl fmt::Display for HttpRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let methods = if self.methods.is_empty() { "*".into() } else { self.methods.join(",") };
        write!(f, "{methods} {}://{}{}", self.scheme, self.authority, self.path.as_str())
    }
}
