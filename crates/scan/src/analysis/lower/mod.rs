//! Lowers a syntax tree to the model, by evaluating every expression once.
//!
//! A function's body waits until the scope around it is done, so it sees constants that are defined below it.

mod bindings;
mod calls;
mod functions;
mod imports;
mod macros;
mod syntax;
mod texts;

use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use tree_sitter::{Node, Tree};

use super::model::{Action, Argument, Atom, Event, FILE_SCOPE, Model, Part, Scope, ScopeId, ScopeKind, Value};
use super::silence::Silences;
use super::{Language, Skipped};
use syntax::{Role, children, field};

pub const MAX_DEPTH: usize = 400;

pub fn lower(tree: &Tree, language: Language, source: &str) -> Result<Model, Skipped> {
    let mut lowering = Lowering {
        language: language.family(),
        source,
        events: Vec::new(),
        scopes: Vec::new(),
        variables: Vec::new(),
        waiting: VecDeque::new(),
        attributes: Vec::new(),
        clients: HashMap::new(),
        place: Place { scope: FILE_SCOPE, depth: 0, statement: None },
        is_too_deep: false,
    };
    lowering.new_scope(ScopeKind::Container, None);
    lowering.evaluate(tree.root_node());
    while let Some((body, place)) = lowering.waiting.pop_front() {
        lowering.place = place;
        lowering.take_clients();
        lowering.evaluate(body);
    }
    let Lowering { language, events, scopes, is_too_deep, .. } = lowering;
    if is_too_deep {
        return Err(Skipped::TooDeep);
    }
    Ok(Model { language, events, scopes, silences: Silences::find(tree.root_node(), source) })
}

#[derive(Clone, Copy)]
struct Place<'a> {
    scope: ScopeId,
    depth: usize,
    statement: Option<Node<'a>>,
}

struct Lowering<'a> {
    language: Language,
    source: &'a str,
    events: Vec<Event>,
    scopes: Vec<Scope>,
    /// One map for each scope.
    variables: Vec<HashMap<&'a str, Value>>,
    waiting: VecDeque<(Node<'a>, Place<'a>)>,
    /// The names of the attributes since the last definition.
    attributes: Vec<Node<'a>>,
    /// What each function returns or yields, if that is part of an SDK.
    clients: HashMap<ScopeId, Value>,
    place: Place<'a>,
    is_too_deep: bool,
}

impl<'a> Lowering<'a> {
    /// Every recursion goes through here. Whatever `work` changes about the place ends with it.
    fn deeper<T: Default>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.is_too_deep |= self.place.depth >= MAX_DEPTH;
        if self.is_too_deep {
            return T::default();
        }
        let outer = self.place;
        self.place.depth += 1;
        let result = work(self);
        self.place = outer;
        result
    }

    fn evaluate(&mut self, node: Node<'a>) -> Value {
        self.deeper(|this| {
            let kind = node.kind();
            if syntax::is_statement(kind) {
                this.place.statement = Some(node);
            } else if kind == "block" {
                this.place.statement = None;
            }
            match syntax::role(this.language, kind) {
                Role::Identifier => this.look_up(this.spelling(node)),
                Role::Member | Role::Index => this.access(node),
                Role::Call => this.call(node),
                Role::Text => this.literal(node),
                Role::Number => texts::text(this.spelling(node)),
                Role::Binary => this.binary(node),
                Role::Wrapper => this.evaluate_children(node),
                Role::Collection => this.collection(node),
                role => {
                    this.execute(role, node);
                    Value::default()
                }
            }
        })
    }

    fn execute(&mut self, role: Role, node: Node<'a>) {
        match role {
            Role::Assignment => self.assignment(node, None),
            Role::TypedDeclaration => self.typed_declaration(node),
            Role::Alias => self.alias(node),
            Role::Delete => self.delete(node),
            Role::Loop => self.repeat(node),
            Role::With => self.with(node),
            Role::Yield => self.suspend(node),
            Role::Return => self.hand_back(node),
            Role::Decorated => self.decorated(node),
            Role::Decorator => self.decorator(node),
            Role::Function => self.function(node, &[]),
            Role::Class => self.class(node, &[]),
            Role::Attribute => self.attributes.extend(node.named_child(0).and_then(|it| it.named_child(0))),
            Role::Import => self.import(node),
            Role::Ignored => {}
            _ => drop(self.evaluate_children(node)),
        }
    }

    /// Returns the value of the first.
    fn evaluate_children(&mut self, node: Node<'a>) -> Value {
        let mut first = None;
        for child in children(node) {
            let value = self.evaluate(child);
            first.get_or_insert(value);
        }
        first.unwrap_or_default()
    }

    fn evaluate_field(&mut self, node: Node<'a>, names: &[&str]) -> Value {
        field(node, names).map(|child| self.evaluate(child)).unwrap_or_default()
    }

    fn collection(&mut self, node: Node<'a>) -> Value {
        let mut collection = Value::of(Atom::Collection);
        for item in children(node) {
            collection.absorb(&self.argument(item));
        }
        collection
    }

    fn role(&self, node: Node) -> Role {
        syntax::role(self.language, node.kind())
    }

    fn spelling(&self, node: Node) -> &'a str {
        self.source.get(node.byte_range()).unwrap_or_default()
    }

    fn new_scope(&mut self, kind: ScopeKind, parent: Option<ScopeId>) -> ScopeId {
        self.scopes.push(Scope { kind, parent, uses: Default::default(), definitions: HashMap::new() });
        self.variables.push(HashMap::new());
        self.scopes.len() - 1
    }

    fn enter(&mut self, kind: ScopeKind) {
        self.place.scope = self.new_scope(kind, Some(self.place.scope));
    }

    fn emit(&mut self, action: Action, at: Node, path: Rc<str>, arguments: Vec<Argument>, receiver: Vec<Part>) {
        let whole = self.place.statement.unwrap_or(at);
        let body = field(whole, &["body", "consequence"]);
        let last = body.map_or(whole.end_position().row as u32 + 1, |body| {
            // Python's body starts on the line after the head.
            syntax::line(body) - u32::from(self.language == Language::Python)
        });
        let (line, statement) = (syntax::line(at), (syntax::line(whole), last));
        let (language, scope) = (self.language, self.place.scope);
        self.events.push(Event { language, action, path, arguments, receiver, scope, line, statement });
    }
}
