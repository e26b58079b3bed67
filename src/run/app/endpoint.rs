//! What `--wait-for` names.

use std::fmt;
use std::str::FromStr;

use policy::Target;
use url::{Position, Url};

const FORMS: &str = "write a URL such as http://localhost:8080/health, or a host and a port such as localhost:8080";

#[derive(Clone, Debug)]
pub struct Endpoint {
    pub target: Target,
    /// Absent if it is enough that the port is open.
    pub url: Option<Url>,
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if !text.contains("://") {
            return Ok(Self { target: text.parse().map_err(|_| FORMS)?, url: None });
        }
        let url = Url::parse(text).map_err(|error| format!("{error}; {FORMS}"))?;
        let address = url.host_str().zip(url.port_or_known_default()).map(|(host, port)| format!("{host}:{port}"));
        let target = address.filter(|_| matches!(url.scheme(), "http" | "https")).and_then(|it| it.parse().ok());
        Ok(Self { target: target.ok_or(FORMS)?, url: Some(url) })
    }
}

/// Leaves out what may hold a secret.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.url {
            Some(url) => write!(f, "{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPath]),
            None => self.target.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_and_ports_are_read_as_people_type_them() {
        let read = |text: &str| text.parse::<Endpoint>().map(|it| format!("{} {it}", it.target));
        assert_eq!(read(" HTTPS://u:p@LocalHost/up?key=1\r").unwrap(), "localhost:443 https://localhost/up");
        assert_eq!(read("http://[::1]:8080").unwrap(), "[::1]:8080 http://[::1]:8080/");
        assert_eq!(read("127.0.0.1:80").unwrap(), "127.0.0.1:80 127.0.0.1:80");
        for text in ["8080", "localhost", "localhost:8080/health", "ftp://localhost", "http://", ""] {
            assert!(read(text).unwrap_err().contains("write a URL"), "{text}");
        }
    }
}
