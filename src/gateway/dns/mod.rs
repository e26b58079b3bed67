//! Answers every DNS query from the sandbox. A name that is neither allowed nor internal never leaves.

mod allowed;
mod lookup;
mod searches;

use std::cell::RefCell;
use std::io;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use hickory_proto::op::ResponseCode;
use hickory_proto::rr::{RData, Record};
use policy::{Name, Reason};
use sys::sockets::Transport;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use wire::dns::{LARGEST_QUERY, Question};

use super::Flow;
use super::entrance::Replies;
use super::judge::{Attempt, Judge};
use super::proxy::Proxies;
use super::resolver::Resolver;
use crate::secrets::Decoys;
use searches::Searches;

const TTL: u32 = 60;
const MOST_FORWARDED_AT_ONCE: usize = 512;

pub struct Server {
    judge: Rc<Judge>,
    resolver: Rc<Resolver>,
    proxies: Rc<Proxies>,
    replies: Rc<dyn Replies>,
    decoys: Option<Arc<Decoys>>,
    searches: RefCell<Searches>,
    /// Each query that waits for the runner's resolver holds a clone.
    forwarded: Rc<()>,
}

enum Answer {
    Addresses(Vec<IpAddr>),
    Code(ResponseCode),
    /// The addresses of this allowed name, which may be shown so.
    Resolve(Name, String),
    Forward,
}

impl Server {
    pub fn new(
        judge: Rc<Judge>,
        resolver: Rc<Resolver>,
        proxies: Rc<Proxies>,
        replies: Rc<dyn Replies>,
        decoys: Option<Arc<Decoys>>,
    ) -> Self {
        Self { judge, resolver, proxies, replies, decoys, searches: RefCell::default(), forwarded: Rc::default() }
    }

    pub fn serve_datagram(self: &Rc<Self>, flow: Flow, payload: &[u8]) {
        let Some(question) = Question::parse(payload) else {
            self.refuse_other_protocol(Transport::Udp, flow);
            return self.replies.refuse(flow);
        };
        let answer = self.answer(Transport::Udp, flow, &question.query);
        let (server, held) = (self.clone(), self.forwarded.clone());
        if Rc::strong_count(&held) > MOST_FORWARDED_AT_ONCE {
            return self.judge.count_overflow("DNS", "too many queries at once");
        }
        tokio::task::spawn_local(async move {
            let reply = server.reply(question, answer).await;
            server.replies.reply(flow, &reply);
            drop(held);
        });
    }

    pub async fn serve_stream(&self, flow: Flow, mut client: TcpStream) -> io::Result<()> {
        loop {
            let length = match client.read_u16().await {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
                length => usize::from(length?),
            };
            let mut query = vec![0; length.min(LARGEST_QUERY)];
            client.read_exact(&mut query).await?;
            let Some(question) = Question::parse(&query).filter(|_| length <= LARGEST_QUERY) else {
                self.refuse_other_protocol(Transport::Tcp, flow);
                return Ok(());
            };
            let (answer, held) = (self.answer(Transport::Tcp, flow, &question.query), self.forwarded.clone());
            if Rc::strong_count(&held) > MOST_FORWARDED_AT_ONCE {
                self.judge.count_overflow("DNS", "too many queries at once");
                return Ok(());
            }
            let reply = self.reply(Question { largest_reply: u16::MAX.into(), ..question }, answer).await;
            client.write_all(&[&(reply.len() as u16).to_be_bytes()[..], &reply].concat()).await?;
        }
    }

    fn refuse_other_protocol(&self, transport: Transport, flow: Flow) {
        let attempt = Attempt {
            is_listener_checked: false,
            transport,
            flow,
            target: flow.to.into(),
            shown: flow.to.to_string(),
            is_fallback: false,
            culprit: None,
        };
        self.judge.deny(&attempt, &Reason::Closed("a port that carries DNS only".into()));
    }

    async fn reply(&self, mut question: Question, answer: Answer) -> Vec<u8> {
        let Question { reply, query, .. } = &mut question;
        let mut give = |addresses: Vec<IpAddr>| {
            let records = addresses.into_iter().map(RData::from).filter(|data| data.record_type() == query.query_type);
            reply.add_answers(records.map(|data| Record::from_rdata(query.name.clone(), TTL, data)));
        };
        match answer {
            Answer::Code(code) => reply.metadata.response_code = code,
            Answer::Addresses(addresses) => give(addresses),
            Answer::Resolve(name, shown) => match Box::pin(self.addresses_of(name, &shown, query.query_type)).await {
                Ok(addresses) => give(addresses),
                Err(code) => reply.metadata.response_code = code,
            },
            Answer::Forward => match Box::pin(self.resolver.ask(query.name.clone(), query.query_type)).await {
                Some(upstream) => {
                    reply.metadata.response_code = upstream.metadata.response_code;
                    (reply.answers, reply.authorities) = (upstream.answers, upstream.authorities);
                }
                None => reply.metadata.response_code = ResponseCode::ServFail,
            },
        }
        question.encode()
    }
}
