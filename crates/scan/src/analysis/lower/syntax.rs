//! The table from the grammars' node kinds to the few roles that matter here.

use tree_sitter::Node;

use crate::analysis::Language;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Identifier,
    Member,
    Index,
    Call,
    Text,
    Number,
    Binary,
    /// Has the value of its first child.
    Wrapper,
    Collection,
    Pair,
    Assignment,
    TypedDeclaration,
    Alias,
    Delete,
    Loop,
    With,
    Yield,
    Return,
    Decorated,
    Decorator,
    /// Rust's decorator, which stands beside its item.
    Attribute,
    Function,
    Class,
    Import,
    Ignored,
    Other,
}

#[rustfmt::skip]
pub fn role(language: Language, kind: &str) -> Role {
    match kind {
        "identifier" | "shorthand_property_identifier" | "type_identifier" | "package_identifier" | "this"
        | "meta_property" | "true" | "True" | "boolean_literal" => Role::Identifier,
        "attribute" | "member_expression" | "selector_expression" | "field_expression" | "field_access"
        | "scoped_identifier" | "scoped_type_identifier" | "qualified_type" => Role::Member,
        "subscript" | "subscript_expression" | "index_expression" => Role::Index,
        "call" | "call_expression" | "new_expression" | "object_creation_expression" | "method_invocation"
        | "composite_literal" | "macro_invocation" | "annotation" | "marker_annotation" => Role::Call,
        "string" | "concatenated_string" | "template_string" | "string_literal" | "raw_string_literal"
        | "interpreted_string_literal" => Role::Text,
        "integer" | "number" | "int_literal" | "integer_literal" | "decimal_integer_literal" => Role::Number,
        "binary_operator" | "binary_expression" => Role::Binary,
        "unary_expression" if language == Language::JavaScript => Role::Delete,
        "delete_statement" => Role::Delete,
        "parenthesized_expression" | "await" | "await_expression" | "as_expression" | "satisfies_expression"
        | "non_null_expression" | "reference_expression" | "try_expression" | "unary_expression"
        | "generic_function" | "generic_type" | "spread_element" | "list_splat" | "dictionary_splat"
        | "literal_element" | "interpolation" | "template_substitution" | "computed_property_name" => Role::Wrapper,
        "list" | "tuple" | "set" | "dictionary" | "array" | "object" | "array_expression" | "tuple_expression"
        | "literal_value" | "array_initializer" => Role::Collection,
        "pair" | "keyword_argument" | "keyed_element" | "element_value_pair" => Role::Pair,
        "assignment" | "augmented_assignment" | "named_expression" | "assignment_expression"
        | "augmented_assignment_expression" | "variable_declarator" | "field_definition" | "public_field_definition"
        | "short_var_declaration" | "assignment_statement" | "const_spec" | "var_spec" | "let_declaration"
        | "let_condition" | "const_item" | "static_item" | "resource" => Role::Assignment,
        "field_declaration" | "local_variable_declaration" if language == Language::Java => Role::TypedDeclaration,
        "as_pattern" => Role::Alias,
        "for_statement" | "for_in_statement" | "for_expression" | "enhanced_for_statement" => Role::Loop,
        "with_statement" if language == Language::Python => Role::With,
        "yield" => Role::Yield,
        "return_statement" if language == Language::Python => Role::Return,
        "decorated_definition" => Role::Decorated,
        "decorator" => Role::Decorator,
        "function_definition" | "lambda" | "function_declaration" | "function_expression" | "arrow_function"
        | "generator_function" | "generator_function_declaration" | "method_definition" | "func_literal"
        | "method_declaration" | "constructor_declaration" | "lambda_expression" | "function_item"
        | "closure_expression" => Role::Function,
        "class_definition" | "class_declaration" | "class" | "mod_item" | "impl_item" => Role::Class,
        "import_statement" | "import_from_statement" | "import_spec" | "use_declaration" => Role::Import,
        "import_declaration" if language == Language::Java => Role::Import,
        "attribute_item" => Role::Attribute,
        "inner_attribute_item" | "macro_definition" | "type_annotation" | "type_arguments"
        | "interface_declaration" | "type_alias_declaration" | "type_declaration" => Role::Ignored,
        _ => Role::Other,
    }
}

pub fn is_statement(kind: &str) -> bool {
    ["_statement", "_declaration", "_spec", "_item"].iter().any(|ending| kind.ends_with(ending)) && kind != "with_item"
}

/// The named children, without comments.
pub fn children(node: Node) -> Vec<Node> {
    if node.child_count() == 0 {
        return Vec::new();
    }
    // A stretch that does not parse counts as an extra too.
    node.named_children(&mut node.walk()).filter(|child| !child.is_extra() || child.is_error()).collect()
}

/// The first of these fields that the node has.
pub fn field<'tree>(node: Node<'tree>, names: &[&str]) -> Option<Node<'tree>> {
    names.iter().find_map(|name| node.child_by_field_name(name))
}

pub fn line(node: Node) -> u32 {
    node.start_position().row as u32 + 1
}
