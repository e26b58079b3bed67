//! Answers every DNS query from the sandbox. A name that is neither allowed nor internal never leaves.

mod classify;
mod names;
mod resolver;
mod settings;

use std::cell::RefCell;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::rc::Rc;

use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Flow, Gateway, packet};
use crate::audit::{Decision, Event};
use crate::finding::{Finding, Rule};
use crate::policy::{Name, Preset};
use classify::Kind;
use names::Names;
use resolver::Resolver;
pub use settings::Settings;

const PLACEHOLDER_TTL: u32 = 60;
const MOST_FORWARDED_AT_ONCE: usize = 512;
/// Far above any real query, and it bounds what a flood of connections can make us hold.
const LARGEST_QUERY: usize = 2048;

pub struct Server {
    pub names: RefCell<Names>,
    pub resolver: Resolver,
    /// Each query that waits for the runner's resolver holds a clone.
    forwarded: Rc<()>,
}

impl Server {
    pub fn new(settings: Settings) -> Self {
        Self { names: RefCell::default(), resolver: Resolver::new(settings), forwarded: Rc::default() }
    }
}

enum Answer {
    Addresses(Vec<IpAddr>),
    Code(ResponseCode),
    Forward,
}

/// Just what a reply needs, so that nothing else in a query is kept or passed on.
struct Question {
    reply: Message,
    query: Query,
    largest_reply: usize,
}

impl Question {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let mut message = Message::from_vec(bytes.get(..bytes.len().min(LARGEST_QUERY))?).ok()?;
        let mut reply = Message::response(message.metadata.id, OpCode::Query);
        reply.metadata.recursion_desired = message.metadata.recursion_desired;
        reply.metadata.recursion_available = true;
        let is_query = message.metadata.message_type == MessageType::Query && message.metadata.op_code == OpCode::Query;
        let largest_reply = message.max_payload().into();
        let query = message.queries.drain(..).next().filter(|_| is_query)?;
        reply.add_query(query.clone());
        Some(Self { reply, query, largest_reply })
    }

    fn encode(&self) -> Vec<u8> {
        let whole = self.reply.to_vec().ok().filter(|bytes| bytes.len() <= self.largest_reply);
        whole.or_else(|| self.reply.truncate().to_vec().ok()).unwrap_or_default()
    }
}

impl Gateway {
    pub(super) fn serve_dns_datagram(self: &Rc<Self>, flow: Flow, payload: &[u8]) {
        let Some(question) = Question::parse(payload) else {
            self.log_unreadable_query();
            return self.inject(flow, &packet::datagram_refusal(flow));
        };
        let answer = self.answer(&question.query);
        let (gateway, held) = (self.clone(), self.dns.forwarded.clone());
        if Rc::strong_count(&held) > MOST_FORWARDED_AT_ONCE {
            return self.count_overflow();
        }
        tokio::task::spawn_local(async move {
            let reply = gateway.reply(question, answer).await;
            gateway.inject(flow, &packet::datagram_reply(flow, &reply));
            drop(held);
        });
    }

    pub(super) async fn serve_dns_stream(&self, mut client: TcpStream) -> io::Result<()> {
        loop {
            let length = usize::from(client.read_u16().await?);
            let mut query = vec![0; length.min(LARGEST_QUERY)];
            client.read_exact(&mut query).await?;
            let Some(question) = Question::parse(&query).filter(|_| length <= LARGEST_QUERY) else {
                self.log_unreadable_query();
                return Ok(());
            };
            let answer = self.answer(&question.query);
            let reply = self.reply(Question { largest_reply: u16::MAX.into(), ..question }, answer).await;
            client.write_all(&[&(reply.len() as u16).to_be_bytes()[..], &reply].concat()).await?;
        }
    }

    fn log_unreadable_query(&self) {
        self.audit.event(&Event::Dns { name: "", r#type: "unreadable", decision: Decision::Denied });
    }

    async fn reply(&self, mut question: Question, answer: Answer) -> Vec<u8> {
        let Question { reply, query, .. } = &mut question;
        match answer {
            Answer::Code(code) => reply.metadata.response_code = code,
            Answer::Addresses(addresses) => {
                let records =
                    addresses.into_iter().map(RData::from).filter(|data| data.record_type() == query.query_type);
                reply.add_answers(records.map(|data| Record::from_rdata(query.name.clone(), PLACEHOLDER_TTL, data)));
            }
            Answer::Forward => match Box::pin(self.dns.resolver.ask(query.name.clone(), query.query_type)).await {
                Some(upstream) => {
                    reply.metadata.response_code = upstream.metadata.response_code;
                    (reply.answers, reply.authorities) = (upstream.answers, upstream.authorities);
                }
                None => reply.metadata.response_code = ResponseCode::ServFail,
            },
        }
        question.encode()
    }

    /// Decides and records; it sends nothing.
    fn answer(&self, query: &Query) -> Answer {
        let spelt = query.name.to_ascii();
        let spelt = spelt.strip_suffix('.').unwrap_or(&spelt);
        // Before the case is lost, or a secret in the name would no longer be recognised.
        let shown = self.audit.redact(spelt).to_ascii_lowercase();
        let (answer, decision) = self.answer_for(&spelt.to_ascii_lowercase(), &shown, query.query_type);
        self.audit.event(&Event::Dns { name: &shown, r#type: &query.query_type.to_string(), decision });
        answer
    }

    fn answer_for(&self, text: &str, shown: &str, kind: RecordType) -> (Answer, Decision) {
        let no_such_name = Answer::Code(ResponseCode::NXDomain);
        let name = Name::parse(text).ok().filter(|name| name.as_str() == text);
        let has_rule = name.as_ref().is_some_and(|name| self.policy.mentions_name(name));
        match (classify::kind(text, &self.dns.resolver.settings), name) {
            (Kind::Loopback, _) => {
                (Answer::Addresses(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]), Decision::Local)
            }
            (Kind::Nonexistent, _) => (no_such_name, Decision::Local),
            (Kind::Internal, Some(_)) if !has_rule && *self.policy.preset == Preset::Private => {
                (Answer::Forward, Decision::Allowed)
            }
            // The resolver goes on to ask for the name as the test wrote it.
            (Kind::Searched(written), _) if !has_rule => {
                let shown = shown.strip_suffix(&text[written.len()..]).unwrap_or(shown);
                match Name::parse(written) {
                    Ok(name) if self.policy.allows_name(&name) => (no_such_name, Decision::Local),
                    Ok(name) => {
                        self.placeholders(name, shown, false, None);
                        (no_such_name, Decision::Denied)
                    }
                    Err(_) => self.refuse_odd_name(shown),
                }
            }
            (_, Some(name)) => {
                let allowed = self.policy.allows_name(&name);
                // Service records of these kinds hint at real addresses, which stay closed.
                let is_about_addresses =
                    matches!(kind, RecordType::A | RecordType::AAAA | RecordType::HTTPS | RecordType::SVCB);
                let answer = if allowed && !is_about_addresses {
                    Answer::Forward
                } else {
                    self.placeholders(name, shown, allowed, Some(kind))
                };
                (answer, if allowed { Decision::Allowed } else { Decision::Denied })
            }
            (Kind::Internal, None) => (no_such_name, Decision::Local),
            (_, None) => self.refuse_odd_name(shown),
        }
    }

    fn placeholders(&self, name: Name, shown: &str, allowed: bool, kind: Option<RecordType>) -> Answer {
        match self.dns.names.borrow_mut().look_up(name, shown, allowed, kind) {
            Some(addresses) => Answer::Addresses(addresses.into()),
            None if allowed => {
                self.count_overflow();
                Answer::Code(ResponseCode::ServFail)
            }
            None => self.refuse_odd_name(shown).0,
        }
    }

    /// For a name that cannot have a placeholder, so that no connection can follow.
    fn refuse_odd_name(&self, shown: &str) -> (Answer, Decision) {
        self.report_lookup(shown, 1);
        (Answer::Code(ResponseCode::NXDomain), Decision::Denied)
    }

    pub(super) fn report_unused_lookups(&self) {
        self.dns.names.borrow().denied_and_unused().for_each(|(shown, count)| self.report_lookup(shown, count));
    }

    fn report_lookup(&self, name: &str, count: u64) {
        let finding = Finding::new(Rule::DnsDenied, name, format!("A test looked up {name}"));
        self.audit.finding(Finding {
            count,
            ..finding.with_fix(format!("Mock this lookup, or add {name} to network.allow."))
        });
    }
}
