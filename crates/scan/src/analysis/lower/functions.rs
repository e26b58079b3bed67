//! Whatever opens a scope: functions, classes and `with` statements.

use tree_sitter::Node;

use super::Lowering;
use super::calls::CLASS;
use super::syntax::{Role, children, field};
use crate::analysis::Language::{Go, Java, Python};
use crate::analysis::model::{Action, Atom, ScopeKind, Value, outwards};
use crate::analysis::names::Names;
use crate::analysis::sdks;

static SET_UP_FUNCTIONS: Names = Names::new(&[
    (Python, "{setUp,asyncSetUp}{,Class,Module} setup{,_method,_class,_module,_function}"),
    (Python, "pytest_{configure,sessionstart,runtest_setup}"),
    (Go, "TestMain init Setup{Test,Suite}"),
    (Java, "setUp"),
]);

impl<'a> Lowering<'a> {
    /// Notes that the current scope names what may be a fixture, a helper or a base class.
    pub(super) fn note_use(&mut self, name: &str) {
        let uses = &mut self.scopes[self.place.scope].uses;
        if name.chars().all(|c| c.is_alphanumeric() || c == '_') && !uses.contains(name) {
            uses.insert(name.into());
        }
    }

    /// Enters the scope of a definition, and lets its decorators act there.
    fn define(&mut self, node: Node<'a>, kind: ScopeKind, decorators: &[Node<'a>]) {
        let owner = self.owner();
        let name = field(node, &["name"]).map(|name| self.spelling(name));
        // A method hides no global.
        let is_method = self.scopes[owner].kind == ScopeKind::Container && self.scopes[owner].parent.is_some();
        if let Some(name) = name.filter(|_| kind == ScopeKind::Container) {
            self.declare(name, Value::named(&format!("{CLASS}{}", self.scopes.len())));
        } else if let Some(name) = name.filter(|_| !is_method && !node.kind().starts_with("method")) {
            self.declare(name, self.member(Value::default(), name));
        }
        self.enter(kind);
        self.place.statement = None;
        let (scope, first_event) = (self.place.scope, self.events.len());
        let modifiers = children(node).into_iter().filter(|child| child.kind() == "modifiers");
        for decorator in decorators.iter().copied().chain(modifiers) {
            self.evaluate(decorator);
        }
        for attribute in std::mem::take(&mut self.attributes) {
            let callee = self.evaluate(attribute);
            self.apply(attribute, callee, Vec::new());
        }
        let mut names: Vec<_> = name.into_iter().map(Into::into).collect();
        for event in &self.events[first_event..] {
            let is_automatic = event.option(&["autouse"]).and_then(Atom::name) == Some("True");
            if is_automatic
                || matches!(event.method(), "Before" | "BeforeEach" | "BeforeAll" | "BeforeClass" | "BeforeMethod")
            {
                self.scopes[scope].kind = ScopeKind::SetUp;
            }
            names.extend(
                event.option(&["name"]).and_then(Atom::text).filter(|_| event.method() == "fixture").map(Into::into),
            );
        }
        self.scopes[owner].definitions.extend(names.into_iter().map(|name| (name, scope)));
    }

    pub(super) fn function(&mut self, node: Node<'a>, decorators: &[Node<'a>]) {
        let is_set_up =
            field(node, &["name"]).is_some_and(|name| SET_UP_FUNCTIONS.has(self.language, self.spelling(name)));
        self.define(node, if is_set_up { ScopeKind::SetUp } else { ScopeKind::Function }, decorators);
        if let Some(list) = field(node, &["parameters", "parameter"]) {
            let parameters = if list.kind() == "identifier" { vec![list] } else { children(list) };
            parameters.into_iter().for_each(|parameter| self.parameter(parameter));
        }
        self.waiting.extend(field(node, &["body"]).map(|body| (body, self.place)));
    }

    fn parameter(&mut self, node: Node<'a>) {
        self.evaluate_field(node, &["value", "right"]);
        let name = field(node, &["name", "pattern", "left"])
            .or_else(|| node.named_child(0).filter(|_| self.language == Python));
        let name = name.unwrap_or(node);
        if name.kind() != "identifier" {
            return self.bind(name, Value::default(), true);
        }
        let spelling = self.spelling(name);
        self.declare(spelling, Value::named(&format!("${spelling}")));
        if self.language == Python {
            self.note_use(spelling);
            self.emit(Action::Request, name, spelling.into(), Vec::new(), Vec::new());
        }
    }

    pub(super) fn class(&mut self, node: Node<'a>, decorators: &[Node<'a>]) {
        self.define(node, ScopeKind::Container, decorators);
        for base in field(node, &["superclasses", "superclass"]).map(children).unwrap_or_default() {
            self.note_use(self.spelling(base));
            let base = self.evaluate(base);
            self.apply(node, base, Vec::new());
        }
        self.evaluate_field(node, &["body"]);
    }

    pub(super) fn decorated(&mut self, node: Node<'a>) {
        let nodes = children(node);
        let Some((&definition, decorators)) = nodes.split_last() else { return };
        match self.role(definition) {
            Role::Class => self.class(definition, decorators),
            _ => self.function(definition, decorators),
        }
    }

    /// A decorator is a call even without parentheses.
    pub(super) fn decorator(&mut self, node: Node<'a>) {
        for expression in children(node) {
            let value = self.evaluate(expression);
            if self.role(expression) != Role::Call {
                self.note_use(self.spelling(expression));
                self.apply(expression, value, Vec::new());
            }
        }
    }

    pub(super) fn with(&mut self, node: Node<'a>) {
        self.enter(ScopeKind::Guard);
        for item in children(node).into_iter().filter(|child| child.kind() == "with_clause").flat_map(children) {
            let is_bare = item.named_child(0).is_some_and(|it| !matches!(self.role(it), Role::Call | Role::Alias));
            let value = self.evaluate_children(item);
            if is_bare {
                self.apply(item, value, Vec::new());
            }
        }
        self.enter(ScopeKind::Block);
        self.evaluate_field(node, &["body"]);
    }

    /// The `with` statements around a fixture's `yield` last as long as the test.
    pub(super) fn suspend(&mut self, node: Node<'a>) {
        let owner = self.owner();
        let inner: Vec<_> = outwards(&self.scopes, self.place.scope).take_while(|&scope| scope != owner).collect();
        inner.into_iter().for_each(|scope| self.scopes[scope].kind = ScopeKind::Block);
        self.hand_back(node);
    }

    pub(super) fn hand_back(&mut self, node: Node<'a>) {
        let value = self.evaluate_children(node);
        if self.language == Python && value.atom.name().is_some_and(|path| sdks::named_in(path).next().is_some()) {
            self.clients.insert(self.owner(), value);
        }
    }

    /// Gives the current function's parameters the clients that fixtures of their names make.
    pub(super) fn take_clients(&mut self) {
        let (scopes, scope) = (&self.scopes, self.place.scope);
        for (name, value) in self.variables[scope].iter_mut().filter(|_| !self.clients.is_empty()) {
            let fixture = outwards(scopes, scope).find_map(|around| scopes[around].definitions.get(*name));
            if let Some(client) = fixture.and_then(|fixture| self.clients.get(fixture)) {
                *value = client.clone();
            }
        }
    }
}
