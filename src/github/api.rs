//! The REST client. octocrab's own retries repeat writes blindly, so the bounded ones here replace them.

use std::cell::Cell;
use std::error::Error;
use std::thread;
use std::time::{Duration, Instant};

use http::{HeaderMap, Method, StatusCode, Uri};
use octocrab::Octocrab;
use serde_json::Value;
use tokio::runtime::Runtime;
use url::{Position, Url};

use super::context;

const ATTEMPTS: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// What GitHub asks for when a rate limit names no time.
const RATE_LIMIT_PAUSE: Duration = Duration::from_secs(60);
/// For all pauses together.
const PATIENCE: Duration = Duration::from_secs(90);
/// For all requests together: a cancelled job has five minutes left, and the fallback comes after this.
const TIME_ALLOWED: Duration = Duration::from_secs(200);
const MOST_REDIRECTS: usize = 5;
const PAGE_SIZE: usize = 100;
const MOST_PAGES: usize = 100;
const COMPLAINT_CHARACTERS: usize = 600;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// GitHub said no, and would say so again.
    #[error("{}", answered(*.status, .message))]
    Refused { status: StatusCode, message: String },
    #[error("{0}")]
    Unavailable(String),
}

impl Failure {
    pub fn is(&self, wanted: StatusCode) -> bool {
        matches!(self, Self::Refused { status, .. } if *status == wanted)
    }
}

/// Why one attempt gave no answer to use.
enum Setback {
    Final(Failure),
    Passing { cause: String, pause: Option<Duration>, may_have_landed: bool },
}

pub struct Api {
    client: Octocrab,
    base: String,
    runtime: Runtime,
    deadline: Instant,
    patience: Cell<Duration>,
    /// Set once a rate limit outlasts our patience: nothing more may be sent.
    barred: Cell<bool>,
}

impl Api {
    pub fn from_environment() -> Result<Self, String> {
        Self::new(&context::api_url(), &context::token().ok_or("GITHUB_TOKEN is not set")?)
    }

    fn new(base: &str, token: &str) -> Result<Self, String> {
        // octocrab panics on a token that cannot be a header.
        if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("GITHUB_TOKEN holds characters that no token has".into());
        }
        let base = (base.parse::<Uri>().ok())
            .filter(|base| matches!(base.scheme_str(), Some("http" | "https")) && base.query().is_none())
            .ok_or("GITHUB_API_URL is not an http or https address")?;
        let shown = base.to_string().trim_end_matches('/').to_owned();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(|e| cause_of(&e))?;
        let client = {
            let _inside = runtime.enter();
            let transport = transport(&base)?;
            (Octocrab::builder().personal_token(token.to_owned()).base_uri(base))
                .and_then(|builder| builder.build_with_reqwest(transport))
                .map_err(|error| cause_of(&error))?
        };
        let deadline = Instant::now() + TIME_ALLOWED;
        Ok(Self { client, base: shown, runtime, deadline, patience: Cell::new(PATIENCE), barred: Cell::new(false) })
    }

    pub fn get(&self, route: &str) -> Result<Value, Failure> {
        self.persist(Method::GET, route, None, || Ok(None))
    }

    /// Writes at most once. After an attempt whose fate is unknown, `landed` looks for its effect, and what it finds
    /// stands in for the answer. If it cannot look, the write is not repeated.
    pub fn write(
        &self,
        method: Method,
        route: &str,
        body: &Value,
        landed: impl Fn() -> Result<Option<Value>, Failure>,
    ) -> Result<Value, Failure> {
        self.persist(method, route, Some(body), landed)
    }

    /// Pages through the list at `pointer` in the answers, up to the first item that is `wanted`.
    pub fn find(
        &self,
        route: &str,
        pointer: &str,
        mut wanted: impl FnMut(&Value) -> Result<bool, Failure>,
    ) -> Result<Option<Value>, Failure> {
        let joint = if route.contains('?') { '&' } else { '?' };
        for page in 1..=MOST_PAGES {
            let answer = self.get(&format!("{route}{joint}per_page={PAGE_SIZE}&page={page}"))?;
            let items = answer.pointer(pointer).and_then(Value::as_array).ok_or_else(|| lacks("list"))?;
            for item in items {
                if wanted(item)? {
                    return Ok(Some(item.clone()));
                }
            }
            if items.len() < PAGE_SIZE {
                return Ok(None);
            }
        }
        Err(Failure::Unavailable(format!("there are more than {} items to look through", PAGE_SIZE * MOST_PAGES)))
    }

    fn persist(
        &self,
        method: Method,
        route: &str,
        body: Option<&Value>,
        landed: impl Fn() -> Result<Option<Value>, Failure>,
    ) -> Result<Value, Failure> {
        let mut attempt = 0;
        loop {
            let (cause, asked, may_have_landed) = match self.attempt(&method, route, body) {
                Ok(answer) => return Ok(answer),
                Err(Setback::Final(failure)) => return Err(failure),
                Err(Setback::Passing { cause, pause, may_have_landed }) => (cause, pause, may_have_landed),
            };
            let pause = asked.unwrap_or(FIRST_PAUSE * 2u32.pow(attempt));
            attempt += 1;
            let must_look = may_have_landed && body.is_some();
            // The pause comes before the look too, so that a slow write has time to show.
            if (must_look || attempt < ATTEMPTS) && !self.pause(pause) {
                self.barred.set(asked.is_some());
                let seconds = pause.as_secs();
                return Err(Failure::Unavailable(format!("{cause}, and {seconds} s more is too long to wait")));
            }
            if must_look && let Some(found) = landed()? {
                return Ok(found);
            }
            if attempt == ATTEMPTS {
                self.barred.set(asked.is_some());
                return Err(Failure::Unavailable(format!("{cause} ({ATTEMPTS} attempts)")));
            }
        }
    }

    /// Sleeps, unless that would take more time than is left.
    fn pause(&self, length: Duration) -> bool {
        let left = self.patience.get().checked_sub(length).filter(|_| Instant::now() + length < self.deadline);
        let Some(left) = left else { return false };
        self.patience.set(left);
        thread::sleep(length);
        true
    }

    /// A renamed repository answers with a redirect, and GitHub wants the same request again at the new address.
    fn attempt(&self, method: &Method, route: &str, body: Option<&Value>) -> Result<Value, Setback> {
        let mut route = route.to_owned();
        for _ in 0..=MOST_REDIRECTS {
            let (status, headers, text) = self.exchange(method, &route, body)?;
            let location = headers.get(http::header::LOCATION).and_then(|location| location.to_str().ok());
            let Some(location) = location.filter(|_| matches!(status.as_u16(), 301 | 302 | 307 | 308)) else {
                return judge(status, &headers, &text, jiff::Timestamp::now().as_second());
            };
            route = redirected(&self.base, &route, location).ok_or_else(|| {
                let message = "a redirect that leaves GITHUB_API_URL, where the token does not follow".into();
                Setback::Final(Failure::Refused { status, message })
            })?;
        }
        Err(Setback::Final(Failure::Unavailable(format!("GitHub redirected more than {MOST_REDIRECTS} times"))))
    }

    fn exchange(
        &self,
        method: &Method,
        route: &str,
        body: Option<&Value>,
    ) -> Result<(StatusCode, HeaderMap, String), Setback> {
        if self.barred.get() {
            return Err(Setback::Final(Failure::Unavailable("GitHub asked for a pause".into())));
        }
        if Instant::now() > self.deadline {
            return Err(Setback::Final(Failure::Unavailable("GitHub's API is too slow".into())));
        }
        let exchange = async {
            let request = self.client.build_request(http::Request::builder().method(method).uri(route), body)?;
            let response = self.client.execute(request).await?;
            let (status, headers) = (response.status(), response.headers().clone());
            Ok::<_, octocrab::Error>((status, headers, self.client.body_to_string(response).await?))
        };
        let outcome = self.runtime.block_on(exchange);
        match &outcome {
            Ok((status, ..)) => tracing::debug!("{method} {}{route}: {status}", self.base),
            Err(error) => tracing::debug!("{method} {}{route}: no answer: {}", self.base, cause_of(error)),
        }
        outcome.map_err(|error| Setback::Passing {
            cause: format!("no answer from GitHub: {}", cause_of(&error)),
            pause: None,
            may_have_landed: !chain(&error).filter_map(|e| e.downcast_ref()).any(reqwest::Error::is_connect),
        })
    }
}

/// The route that `location` names, if it lies under `base`: the same scheme, host, port and leading path.
fn redirected(base: &str, route: &str, location: &str) -> Option<String> {
    let target = Url::parse(&format!("{base}{route}")).ok()?.join(location).ok()?;
    let root = Url::parse(&format!("{base}/")).ok()?;
    target[..Position::AfterQuery].strip_prefix(root.as_str()).map(|rest| format!("/{rest}"))
}

/// Honours the proxy variables and the system's certificate store. Slim images have none, and get Mozilla's.
fn transport(base: &Uri) -> Result<reqwest::Client, String> {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but aws-lc is a far larger C build")]
    let provider = rustls::crypto::ring::default_provider();
    // This fails only if a provider is installed already.
    let _ = provider.clone().install_default();
    let builder = || {
        reqwest::Client::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT)
            // Its own way with redirects can turn a write into a read that looks like success.
            .redirect(reqwest::redirect::Policy::none())
            // A kept connection that went stale would leave a write's fate unknown.
            .pool_max_idle_per_host(0)
    };
    match builder().build() {
        Ok(client) => Ok(client),
        Err(_) if base.scheme_str() == Some("http") => builder().tls_certs_only([]).build().map_err(|e| cause_of(&e)),
        Err(_) if ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().all(|name| std::env::var_os(name).is_none()) => {
            let roots = rustls::RootCertStore { roots: webpki_roots::TLS_SERVER_ROOTS.into() };
            let tls =
                rustls::ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
            let tls = tls.map_err(|error| cause_of(&error))?.with_root_certificates(roots).with_no_client_auth();
            builder().tls_backend_preconfigured(tls).build().map_err(|error| cause_of(&error))
        }
        Err(error) => Err(format!("{}; install ca-certificates, or set SSL_CERT_FILE", cause_of(&error))),
    }
}

fn judge(status: StatusCode, headers: &HeaderMap, text: &str, now: i64) -> Result<Value, Setback> {
    let answer = serde_json::from_str::<Value>(text).ok();
    if status.is_success() {
        let cause = "GitHub's answer is not JSON".into();
        return answer.ok_or(Setback::Passing { cause, pause: None, may_have_landed: true });
    }
    let message = answer.as_ref().map(complaint).unwrap_or_default();
    let number = |name: &str| headers.get(name)?.to_str().ok()?.trim().parse::<i64>().ok();
    let used_up = number("x-ratelimit-remaining") == Some(0);
    let until_reset = number("x-ratelimit-reset").filter(|_| used_up).map(|reset| reset.saturating_sub(now));
    let asked = number("retry-after").or(until_reset).map(|seconds| Duration::from_secs(seconds.max(1).unsigned_abs()));
    let limited = status == StatusCode::TOO_MANY_REQUESTS
        || status == StatusCode::FORBIDDEN
            && (asked.is_some() || used_up || message.to_lowercase().contains("rate limit"));
    Err(if limited {
        let cause = "GitHub's rate limit is reached".into();
        Setback::Passing { cause, pause: asked.or(Some(RATE_LIMIT_PAUSE)), may_have_landed: false }
    } else if status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT {
        Setback::Passing { cause: answered(status, &message), pause: asked, may_have_landed: true }
    } else {
        Setback::Final(Failure::Refused { status, message })
    })
}

/// The answer's message, and its `errors`: each is a sentence, or an object that names a field.
fn complaint(answer: &Value) -> String {
    let describe = |error: &Value| match error.as_str() {
        Some(text) => text.to_owned(),
        None => ["resource", "field", "code", "message"]
            .iter()
            .filter_map(|key| error[key].as_str())
            .collect::<Vec<_>>()
            .join(" "),
    };
    let mut errors: Vec<_> = answer["errors"].as_array().into_iter().flatten().map(describe).collect();
    errors.dedup();
    let message = answer["message"].as_str().unwrap_or_default();
    let whole = if errors.is_empty() { message.to_owned() } else { format!("{message}: {}", errors.join("; ")) };
    whole.chars().take(COMPLAINT_CHARACTERS).collect()
}

pub fn in_url(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
}

pub fn lacks(what: &str) -> Failure {
    Failure::Unavailable(format!("GitHub's answer has no {what}"))
}

fn answered(status: StatusCode, message: &str) -> String {
    if message.is_empty() {
        format!("GitHub answered {status}")
    } else {
        format!("GitHub answered {status} ({message})")
    }
}

fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// The innermost cause: the layers above it only repeat the address.
fn cause_of(error: &(dyn Error + 'static)) -> String {
    chain(error).last().map(ToString::to_string).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pause_after(status: u16, headers: &[(&'static str, &str)], text: &str) -> Option<u64> {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        match judge(StatusCode::from_u16(status).unwrap(), &headers, text, 1000) {
            Err(Setback::Passing { pause, may_have_landed: false, .. }) => pause.map(|pause| pause.as_secs()),
            Err(Setback::Final(_)) => None,
            _ => panic!("neither a rate limit nor a refusal"),
        }
    }

    #[test]
    fn a_redirect_is_followed_only_within_the_api() {
        let follow = |location| redirected("https://ghes.example/api/v3", "/repos/o/r/pulls?page=1", location);
        for same in ["https://GHES.example:443/api/v3/repositories/7?page=1#x", "/api/v3/repositories/7?page=1"] {
            assert_eq!(follow(same).as_deref(), Some("/repositories/7?page=1"));
        }
        for other in [
            "http://ghes.example/api/v3/x",
            "https://ghes.example:8443/api/v3/x",
            "https://ghes.example@other.example/api/v3/x",
            "//other.example/api/v3/x",
            "/api/v3/../../login",
            "/api/v30/x",
        ] {
            assert_eq!(follow(other), None, "{other}");
        }
        assert_eq!(redirected("https://api.example", "/a", "https://api.example.other.example/a"), None);
        assert_eq!(redirected("https://api.example", "/a", "https://api.example/b").as_deref(), Some("/b"));
    }

    #[test]
    fn rate_limits_are_told_from_refusals() {
        let (used_up, reset) = (("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1030"));
        assert_eq!(pause_after(403, &[("retry-after", "7"), used_up, reset], ""), Some(7));
        assert_eq!(pause_after(403, &[used_up, reset], ""), Some(30));
        assert_eq!(pause_after(403, &[used_up, ("x-ratelimit-reset", "-5")], ""), Some(1));
        assert_eq!(pause_after(403, &[], r#"{"message": "You have exceeded a secondary rate limit"}"#), Some(60));
        assert_eq!(pause_after(429, &[("retry-after", "soon")], ""), Some(60));
        assert_eq!(pause_after(403, &[("x-ratelimit-remaining", "900"), reset], ""), None);
    }
}
