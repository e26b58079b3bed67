//! Each ecosystem's usual ways to mock.

use super::Mocked;
use crate::analysis::Language::{Go, Java, JavaScript, Python, Rust};
use crate::analysis::model::{Action, Atom, ENVIRONMENT, Event, HOLE, MAX_PARTS, Value};
use crate::analysis::names::Names;

/// The first argument names the variable.
static SETS_VARIABLE: Names = Names::new(&[
    (Python, "*.{setenv,delenv} os.{putenv,unsetenv} <environment>.{set,pop,setdefault}"),
    (JavaScript, "{,*.}vi.stubEnv <environment>.set"),
    (Go, "*.{Setenv,Unsetenv}"),
    (Rust, "env.{set_var,remove_var} temp_env.with_var{,_unset} *.set_env"),
    (
        Java,
        "{Set,Clear}EnvironmentVariable {,*.}withEnvironmentVariable{,.and} EnvironmentVariables{,Rule}{,.set,.and}",
    ),
]);
/// The arguments hold the variables.
static SETS_VARIABLES: Names = Names::new(&[
    (Python, "<environment>.{update,clear}"),
    (JavaScript, "mocked-env"),
    (Go, "os.Clearenv"),
    (Rust, "temp_env.{,async_}with_vars{,_unset}"),
]);
/// The first one or two arguments say what is replaced.
pub static PATCHES: Names = Names::new(&[
    (Python, "{,*.}patch{,.object,.dict,.multiple} *.{setattr,setitem,delitem}"),
    (JavaScript, "{,*.}{jest,vi}.{mock,doMock,spyOn,stubGlobal,replaceProperty,unstable_mockModule}"),
    (JavaScript, "{sinon,sandbox}{,.*}.{stub,replace,mock} {,*.}mock.{method,module} Object.{assign,defineProperty}"),
    (Java, "{,*.}mock{Static,Construction}"),
]);
static NETWORK_MOCKS: Names = Names::new(&[
    (Python, "{responses,respx,requests_mock,httpretty,aioresponses,vcr,pook,mocket,betamax,moto,pytest_socket}.*"),
    (Python, "pytest.mark.{vcr,respx,httpx_mock,block_network,disable_socket} *.use_cassette requests.*.mount"),
    (JavaScript, "nock{,.*} {msw,msw/node}.* {fetch-mock,jest-fetch-mock,vitest-fetch-mock,axios-mock-adapter}{,.*}"),
    (JavaScript, "fetchMock.* undici.{MockAgent,setGlobalDispatcher} @pollyjs/core.Polly moxios.install"),
    (JavaScript, "{.,@/,~/}*{mock,msw}*.listen fetch.mock* axios.*.mock*"),
    (Go, "httpmock.Activate* gock.{New,Intercept*} recorder.New*"),
    (Java, "MockRestServiceServer.* HoverflyRule.* HoverflySimulate"),
]);
static FILE_MOCKS: Names =
    Names::new(&[(Python, "pyfakefs.* *.setUpPyfakefs"), (JavaScript, "mock-fs"), (Java, "Jimfs.newFileSystem")]);
static THROWAWAY_DATABASES: Names = Names::new(&[
    (Python, "testcontainers.* testing.{postgresql,mysqld}.*"),
    (JavaScript, "{pg-mem,testcontainers,@testcontainers/*,@electric-sql/pglite}.*"),
    (Go, "{sqlmock,pgxmock}.New* testcontainers*.*"),
    (Rust, "*.open_in_memory sqlx.test testcontainers*.*"),
    (Java, "{PostgreSQL,MySQL,MariaDB}Container Testcontainers DataJpaTest EmbeddedDatabaseBuilder"),
]);

/// Words in what a patch replaces.
const NETWORK_WORDS: &str = "requests httpx aiohttp urllib urllib3 urlopen socket http https net tls smtplib fetch \
    axios got undici superagent ky ws DefaultTransport DefaultClient Transport HttpClient URL getaddrinfo";
const FILE_WORDS: &str = "open fs shutil pathlib Path remove unlink makedirs mkdir rmtree Files";
const DATABASE_WORDS: &str =
    "psycopg psycopg2 pymysql asyncpg sqlite3 create_engine pg mysql mysql2 knex DriverManager";

pub fn mocks(event: &Event) -> Vec<Mocked> {
    match event.action {
        Action::Request => Vec::new(),
        Action::Assign if &*event.path == ENVIRONMENT => match event.positional().next() {
            Some(value) if value.holds_environment() => keys(value),
            _ => vec![Mocked::Environment],
        },
        Action::Assign => replaced(&event.path).filter(|_| is_library_member(event)).into_iter().collect(),
        Action::Call if SETS_VARIABLE.matches(event) => vec![variable(event.argument(0, &["name", "key"]))],
        Action::Call if SETS_VARIABLES.matches(event) => variables(event, 0),
        Action::Call if PATCHES.matches(event) => patched(event),
        Action::Call if NETWORK_MOCKS.matches(event) => vec![Mocked::Network],
        Action::Call if FILE_MOCKS.matches(event) => vec![Mocked::Files],
        Action::Call if THROWAWAY_DATABASES.matches(event) || opens_scratch_database(event) => vec![Mocked::Database],
        Action::Call => temporary_table(event).into_iter().collect(),
    }
}

/// Whether nothing undoes this change, so that a read before it only saves the old value.
pub fn follows_saving(event: &Event) -> bool {
    event.path.starts_with(ENVIRONMENT) || event.path.starts_with("env.") || event.path.starts_with("os.")
}

/// The pytest fixtures that an event asks for.
pub fn fixtures(event: &Event) -> Vec<&str> {
    match (event.action, event.method()) {
        (Action::Request, name) => vec![name],
        (Action::Call, "usefixtures" | "getfixturevalue") => event.positional().filter_map(Value::text).collect(),
        _ => Vec::new(),
    }
}

pub fn plugin_fixture(name: &str) -> Option<Mocked> {
    match name {
        "httpx_mock" | "respx_mock" | "requests_mock" | "responses" | "mocked_responses" | "aioresponses" | "vcr"
        | "vcr_cassette" | "betamax_session" | "socket_disabled" => Some(Mocked::Network),
        "fs" | "fs_class" | "fs_module" | "fs_session" => Some(Mocked::Files),
        _ => None,
    }
}

fn is_library_member(event: &Event) -> bool {
    let is_transport =
        matches!(event.method(), "Transport" | "DefaultTransport" | "DefaultClient" | "fetch" | "adapter");
    is_transport || matches!(event.language, Python | JavaScript) && event.path.matches('.').count() == 1
}

/// A name that is not known may be any. A proxy of the test's own receives the requests.
fn variable(name: Option<&Value>) -> Mocked {
    let name = name.and_then(Value::text).filter(|name| !name.contains(HOLE));
    match name {
        Some(name) if ["http_proxy", "https_proxy"].iter().any(|it| it.eq_ignore_ascii_case(name)) => Mocked::Network,
        Some(name) => Mocked::Variable(name.into()),
        None => Mocked::Environment,
    }
}

fn temporary_table(event: &Event) -> Option<Mocked> {
    let mut words = event.positional().find_map(Value::text)?.split_whitespace().map(str::to_lowercase);
    if words.next()? != "create" || !words.next()?.starts_with("temp") {
        return None;
    }
    let name = words.find(|word| !matches!(word.as_str(), "table" | "if" | "not" | "exists"))?;
    Some(Mocked::Table(name.split('(').next()?.to_owned()))
}

fn keys(value: &Value) -> Vec<Mocked> {
    let names = value.parts.iter().filter_map(|part| part.key.as_deref().or(part.atom.text()));
    names.map(|name| Mocked::Variable(name.into())).collect()
}

/// The variables that a call sets, by keywords or by the argument at `position`.
fn variables(event: &Event, position: usize) -> Vec<Mocked> {
    let keywords: Vec<_> = event.arguments.iter().filter_map(|it| it.key.clone()).map(Mocked::Variable).collect();
    match event.argument(position, &["values"]) {
        _ if event.option(&["clear"]).and_then(Atom::name).is_some_and(|it| it.eq_ignore_ascii_case("true")) => {
            vec![Mocked::Environment]
        }
        Some(value) if value.text().is_some() => vec![variable(Some(value))],
        Some(value) if value.atom == Atom::Collection && value.parts.len() < MAX_PARTS => {
            [keys(value), keywords].concat()
        }
        Some(value) if value.atom.is_environment() => keywords,
        None if event.method() != "clear" && event.method() != "Clearenv" => keywords,
        _ => vec![Mocked::Environment],
    }
}

fn patched(event: &Event) -> Vec<Mocked> {
    let Some(first) = event.argument(0, &["target", "in_dict"]) else { return Vec::new() };
    let object = first.text().or(first.atom.name()).unwrap_or_default();
    if object == ENVIRONMENT || object.ends_with("os.environ") && event.method() == "dict" {
        return if event.method() == "object" { vec![Mocked::Environment] } else { variables(event, 1) };
    }
    // `client.patch("/route")` and `requests.patch(url)` are requests.
    if object.starts_with('/')
        || object.contains("://")
        || event.path.starts_with("Object.") && first.atom.name().is_none()
    {
        return Vec::new();
    }
    let member = event.positional().nth(1).and_then(Value::text).filter(|_| first.text().is_none());
    let target = member.map_or_else(|| object.to_owned(), |member| format!("{object}.{member}"));
    if ["environ", "environ.get", "getenv", "process.env"].iter().any(|ending| target.ends_with(ending)) {
        return vec![Mocked::Environment];
    }
    if ["Path.home", "expanduser", "os.homedir"].iter().any(|ending| target.ends_with(ending)) {
        return vec![Mocked::Variable("HOME".into())];
    }
    replaced(&target).into_iter().collect()
}

fn replaced(target: &str) -> Option<Mocked> {
    let has =
        |words: &str| target.split(['.', '/', ':', '-']).any(|word| words.split_whitespace().any(|it| it == word));
    [(NETWORK_WORDS, Mocked::Network), (FILE_WORDS, Mocked::Files), (DATABASE_WORDS, Mocked::Database)]
        .into_iter()
        .find_map(|(words, mocked)| has(words).then_some(mocked))
}

/// A database in memory, or SQLite in a temporary folder.
fn opens_scratch_database(event: &Event) -> bool {
    event.positional().take(2).any(|value| match &value.atom {
        Atom::Text(text) => {
            &**text == "sqlite://" || [":memory:", "mode=memory", ":mem:"].iter().any(|mark| text.contains(mark))
        }
        Atom::Name(name) => event.path.contains("sqlite") && (name.contains("tmp") || name.contains("temp")),
        Atom::Unknown | Atom::Collection => false,
    })
}
