//! `unmocked-network`: a client or a socket aimed at a host that the policy denies.

use policy::Key;
use policy::finding::{Finding, PolicyFix, Rule};

use super::Suspect;
use crate::analysis::Context;
use crate::analysis::Language::{Go, Java, JavaScript, Python, Rust};
use crate::analysis::mocks::Mocked;
use crate::analysis::model::{Atom, Event, HOLE, Value};
use crate::analysis::names::Names;

/// Calls that send to a URL among their arguments, or under their client's base URL.
static REQUESTS: Names = Names::new(&[
    (
        Python,
        "{requests,requests.Session,requests.session,httpx,httpx.Client,httpx.AsyncClient,aiohttp,\
            aiohttp.ClientSession,\
        urllib3,urllib3.PoolManager}.{get,post,put,patch,delete,head,options,request,stream,send,ws_connect}",
    ),
    (Python, "urllib.request.{urlopen,urlretrieve,build_opener.open} websockets.connect websocket.create_connection"),
    (Python, "{psycopg,psycopg2,asyncpg}.connect pymongo.MongoClient redis.{,Redis.}from_url $page.goto"),
    (JavaScript, "fetch {node-fetch,cross-fetch,undici.fetch,undici.request} WebSocket ws{,.WebSocket} EventSource"),
    (
        JavaScript,
        "{axios,axios.create,got,got.extend,ky,ky.create,superagent,needle}{,.get,.post,.put,.patch,.delete,\
            .head,.request}",
    ),
    (JavaScript, "http{,s}.{get,request} http2.connect XMLHttpRequest.open {,_.}page.goto cy.{visit,request}"),
    (Go, "net/http.{,DefaultClient.,Client.}{Get,Post,PostForm,Head,Do} resty.New*.{Get,Post,Put,Patch,Delete}"),
    (Go, "websocket.{,DefaultDialer.}Dial"),
    (Rust, "reqwest.{,blocking.}get reqwest.{,blocking.}Client*.send"),
    (Rust, "ureq.*.{call,send,send_*} {isahc,surf}.{get,post} *tungstenite.connect*"),
    (Java, "<text>.{openConnection,openStream,getContent} HttpClient{,.*}.send{,Async} OkHttpClient{,.*}.newCall"),
    (Java, "RestTemplate.{exchange,put,delete,*ForObject,*ForEntity} HttpClients.*.execute Jsoup.connect"),
    (Java, "RestAssured.{,*.}{get,post,put,patch,delete} {WebClient,RestClient}.*.uri"),
]);
/// Values that hold the URL of a request.
static PREPARED: Names = Names::new(&[
    (Python, "{urllib.request,httpx,requests}.Request{,.prepare}"),
    (JavaScript, "Request"),
    (Go, "net/http.NewRequest{,WithContext}"),
    (Java, "HttpRequest.newBuilder* Request.Builder* Http{Get,Post,Put,Patch,Delete}"),
]);
/// Calls that connect to a host and a port.
static SOCKETS: Names = Names::new(&[
    (Python, "socket.{create_connection,socket.connect,socket.connect_ex} asyncio.open_connection"),
    (
        Python,
        "http.client.HTTP{,S}Connection smtplib.SMTP{,_SSL} ftplib.FTP{,_TLS} imaplib.IMAP4{,_SSL} telnetlib.Telnet",
    ),
    (Python, "{psycopg,psycopg2,asyncpg,pymysql}.connect redis.Redis grpc.{in,}secure_channel"),
    (JavaScript, "{net,tls}.{connect,createConnection} net.Socket.connect http{,s}.{get,request}"),
    (Go, "{net,net.Dialer,crypto/tls}.Dial{,Timeout,Context} net/smtp.{Dial,SendMail} grpc.Dial"),
    (Rust, "{,*.}TcpStream.connect"),
    (Java, "Socket{,.connect}"),
]);
/// With one of these options, the client decides where a request really goes.
const REROUTING: &str = "transport Transport app mounts adapter dispatcher agent lookup socketPath createConnection \
    proxy proxies resolve resolve_to_addrs dns_resolver";

/// The options that hold a URL. A Rust builder's options go by the methods that set them.
const URL_OPTIONS: &[&str] = &["url", "uri", "dsn", "get", "post", "put", "patch", "delete", "head", "request"];

pub struct Target {
    pub host: String,
    pub port: Option<u16>,
}

impl Target {
    /// `verb` stands before the target in the message.
    pub fn finding(self, verb: &str) -> Finding {
        let Self { host, port } = self;
        let bracketed = if host.contains(':') { format!("[{host}]") } else { host.clone() };
        let rule = port.map_or_else(|| bracketed.clone(), |port| format!("{bracketed}:{port}"));
        Finding::new(Rule::UnmockedNetwork, host, format!("This code {verb} {rule}, which the policy denies"))
            .with_policy_fix(PolicyFix::add(Key::NetworkAllow, &rule), "Mock this call, or add {value} to {key}.")
    }
}

pub fn is_request(event: &Event) -> bool {
    // `axios.create(options)` and the client that it returns have the same path, but only a client has options.
    REQUESTS.matches(event) && (!matches!(event.method(), "create" | "extend") || !event.receiver.is_empty())
}

pub fn check(event: &Event, context: &Context) -> Option<Suspect> {
    let by_url = is_request(event).then(|| url_target(event)).flatten();
    let Target { host, port } = by_url.or_else(|| SOCKETS.matches(event).then(|| socket_target(event)).flatten())?;
    if event.option(&REROUTING.split_whitespace().collect::<Vec<_>>()).is_some() || !(context.is_denied)(&host, port) {
        return None;
    }
    Some(Suspect { finding: Target { host, port }.finding("connects to"), excuses: vec![Mocked::Network] })
}

fn url_target(event: &Event) -> Option<Target> {
    let is_prepared = |value: &&Value| value.atom.name().is_some_and(|name| PREPARED.has(event.language, name));
    let method_first = matches!(event.method(), "request" | "stream" | "open") && event.language != JavaScript
        || &*event.path == "XMLHttpRequest.open";
    let leading: Vec<_> = event.positional().take(1 + usize::from(method_first)).collect();
    let direct = leading.iter().map(|value| &value.atom).chain(event.option(URL_OPTIONS));
    let prepared = leading.iter().copied().filter(is_prepared).flat_map(Value::atoms);
    let mut texts = direct.chain(prepared).filter_map(Atom::text);
    if let Some(url) = texts.find(|text| text.contains("://")) {
        let is_refused = url.starts_with("http:") && event.option(&["https_only"]).and_then(Atom::name) == Some("true");
        return parse_url(url).filter(|_| !is_refused);
    }
    let own = event.receiver.first().map(|part| &part.atom).filter(|_| event.language == Java);
    let is_route = leading.last().and_then(|value| value.text()).is_some_and(|route| !route.starts_with(HOLE));
    parse_url(event.option(&["base_url", "baseURL", "prefixUrl"]).filter(|_| is_route).or(own)?.text()?)
}

fn socket_target(event: &Event) -> Option<Target> {
    let is_address =
        |value: &&Value| value.text().is_some() || value.atom == Atom::Collection || event.language == Java;
    let values = event.positional().filter(is_address).take(2);
    let atoms = values.flat_map(|value| {
        let parts = value.parts.iter().filter(|part| part.key.is_none()).map(|part| &part.atom);
        value.text().map(|_| &value.atom).into_iter().chain(parts)
    });
    let texts: Vec<_> = atoms.filter_map(Atom::text).collect();
    let option = |keys| event.option(keys).and_then(Atom::text);
    let is_host = |text: &&str| text.contains(['.', ':']) && !text.contains('/');
    let is_local_socket = texts.first().is_some_and(|network| network.starts_with("unix"));
    let host =
        option(&["hostname", "host"]).or_else(|| texts.iter().copied().find(is_host)).filter(|_| !is_local_socket)?;
    let port = option(&["port"]).into_iter().chain(texts.iter().copied()).find_map(|text| text.parse().ok());
    // Without a port, a bare text may as well be the path of a socket.
    let is_usual_port = matches!(event.method(), "get" | "request") || event.method().starts_with(char::is_uppercase);
    let target = parse_authority(host, port)?;
    (target.port.is_some() || is_usual_port || option(&["host"]).is_some() || host.ends_with(HOLE)).then_some(target)
}

pub fn parse_url(url: &str) -> Option<Target> {
    let (scheme, rest) = url.trim_start().split_once("://")?;
    let port = match scheme.to_ascii_lowercase().as_str() {
        "http" | "ws" => 80,
        "https" | "wss" => 443,
        "ftp" => 21,
        "postgres" | "postgresql" => 5432,
        "redis" | "rediss" => 6379,
        "mongodb" | "mongodb+srv" => 27017,
        _ => return None,
    };
    let authority = rest.split(['/', '?', '#']).next()?;
    parse_authority(authority.rsplit('@').next()?, Some(port))
}

fn parse_authority(authority: &str, usual_port: Option<u16>) -> Option<Target> {
    let (host, port) = match authority.strip_prefix('[') {
        Some(rest) => rest.split_once(']').map(|(host, rest)| (host, rest.strip_prefix(':')))?,
        None if authority.parse::<std::net::Ipv6Addr>().is_ok() => (authority, None),
        None => authority.split_once(':').map_or((authority, None), |(host, port)| (host, Some(port))),
    };
    let port = match port.map(|port| port.trim_end_matches(HOLE)) {
        None => usual_port,
        Some("") => None,
        Some("http") => Some(80),
        Some("https") => Some(443),
        Some(port) => Some(port.parse().ok()?),
    };
    // What follows a whole name, as in `BASE + route`, is a path.
    let whole = host.trim_end_matches(HOLE);
    let host = if whole.contains('.') && whole.ends_with(char::is_alphabetic) { whole } else { host };
    let is_label =
        |label: &str| !label.is_empty() && label.chars().all(|c| c.is_alphanumeric() || matches!(c, '-' | '_'));
    let is_name = host.len() < 254 && host.strip_suffix('.').unwrap_or(host).split('.').all(is_label);
    (is_name || host.parse::<std::net::Ipv6Addr>().is_ok()).then(|| Target { host: host.to_lowercase(), port })
}
