"""Which nodes open a scope and which declare a name, for each language.

A selector is a node type, which matches all its children, or `type.field`, which matches the child in that field.
"""

from dataclasses import dataclass
from enum import Enum, auto


class Visibility(Enum):
    # In the whole of the innermost scope.
    SCOPE = auto()
    # In the whole of the innermost function.
    FUNCTION = auto()
    # From the name itself to the end of the scope.
    FROM_NAME = auto()
    # From the end of the declaring node, so that its initializer sees the outer binding.
    AFTER_DECLARATION = auto()


@dataclass(frozen=True)
class ScopeRules:
    # Node types.
    functions: frozenset[str]
    blocks: frozenset[str]
    classes: frozenset[str]
    # Selectors of names and patterns that declare a variable.
    declarations: dict[str, Visibility]
    # Selectors through which a declaration reaches the names in a pattern.
    patterns: frozenset[str]
    # Selectors of identifiers that are not variables.
    labels: frozenset[str]
    # Selectors of children that belong to the enclosing scope, such as a default value.
    outer: frozenset[str]
    # Whether a second declaration in one scope makes a new binding.
    redeclaration_shadows: bool = False
    # Whether a method can use its class's members without a receiver.
    has_implicit_receiver: bool = False
    # Node types that can be a variable.
    variable_types: frozenset[str] = frozenset(["identifier"])
    # Whether the grammar lacks fields for some members and argument names, so that adjacent tokens decide.
    has_unmarked_labels: bool = False
    # Whether the grammar parses the interpolation `$name` as string text.
    has_unparsed_interpolations: bool = False


def _parse_selectors(selectors: str) -> frozenset[str]:
    return frozenset(selectors.split())


def _map_visibility(**selectors: str) -> dict[str, Visibility]:
    return {selector: Visibility[name.upper()] for name, text in selectors.items() for selector in text.split()}


_PYTHON = ScopeRules(
    functions=_parse_selectors("function_definition lambda"),
    blocks=_parse_selectors("list_comprehension set_comprehension dictionary_comprehension generator_expression"),
    classes=_parse_selectors("class_definition"),
    declarations=_map_visibility(
        scope="""parameters lambda_parameters assignment.left augmented_assignment.left for_statement.left
        for_in_clause.left as_pattern_target function_definition.name class_definition.name aliased_import.alias
        import_statement.name import_from_statement.name case_pattern splat_pattern""",
        function="named_expression.name",
    ),
    patterns=_parse_selectors(
        """default_parameter.name typed_default_parameter.name typed_parameter list_splat_pattern
        dictionary_splat_pattern pattern_list tuple_pattern list_pattern tuple list list_splat parenthesized_expression
        dotted_name keyword_pattern union_pattern"""
    ),
    labels=_parse_selectors("attribute.attribute keyword_argument.name"),
    outer=_parse_selectors(
        """function_definition.name function_definition.return_type default_parameter.value typed_parameter.type
        typed_default_parameter.value typed_default_parameter.type class_definition.name
        class_definition.superclasses"""
    ),
)

_JAVASCRIPT = ScopeRules(
    functions=_parse_selectors(
        """function_declaration function_expression generator_function generator_function_declaration arrow_function
        method_definition function_signature method_signature abstract_method_signature call_signature
        construct_signature function_type constructor_type class_static_block"""
    ),
    blocks=_parse_selectors("statement_block for_statement for_in_statement catch_clause switch_body class"),
    classes=_parse_selectors(""),
    declarations=_map_visibility(
        scope="""formal_parameters arrow_function.parameter variable_declarator.name catch_clause.parameter
        for_in_statement.left function_declaration.name generator_function_declaration.name function_signature.name
        function_expression.name generator_function.name class_declaration.name class.name import_clause
        namespace_import import_specifier"""
    ),
    patterns=_parse_selectors(
        """required_parameter.pattern optional_parameter.pattern object_pattern array_pattern rest_pattern
        pair_pattern.value assignment_pattern.left object_assignment_pattern.left"""
    ),
    labels=_parse_selectors(
        "export_specifier.alias required_parameter.name optional_parameter.name index_signature.name"
    ),
    outer=_parse_selectors("function_declaration.name generator_function_declaration.name function_signature.name"),
)

_GO = ScopeRules(
    functions=_parse_selectors("function_declaration method_declaration func_literal function_type method_elem"),
    blocks=_parse_selectors(
        """block if_statement for_statement expression_switch_statement type_switch_statement expression_case type_case
        default_case communication_case"""
    ),
    classes=_parse_selectors(""),
    declarations=_map_visibility(
        scope="parameter_declaration.name variadic_parameter_declaration.name function_declaration.name",
        after_declaration="""short_var_declaration.left var_spec.name const_spec.name range_clause.left
        receive_statement.left type_switch_statement.alias""",
    ),
    patterns=_parse_selectors("expression_list"),
    labels=_parse_selectors(""),
    outer=_parse_selectors("function_declaration.name"),
)

_RUST = ScopeRules(
    functions=_parse_selectors("function_item function_signature_item closure_expression function_type"),
    blocks=_parse_selectors("block if_expression while_expression for_expression match_arm token_tree"),
    classes=_parse_selectors("declaration_list"),
    declarations=_map_visibility(
        scope="""parameter.pattern closure_parameters for_expression.pattern match_arm.pattern function_item.name
        function_signature_item.name const_item.name static_item.name""",
        after_declaration="let_declaration.pattern let_condition.pattern",
    ),
    patterns=_parse_selectors(
        """tuple_pattern tuple_struct_pattern struct_pattern field_pattern slice_pattern ref_pattern mut_pattern
        reference_pattern captured_pattern or_pattern match_pattern"""
    ),
    labels=_parse_selectors("scoped_identifier scoped_type_identifier macro_invocation.macro lifetime label attribute"),
    outer=_parse_selectors(
        "function_item.name function_signature_item.name if_expression.alternative for_expression.value"
    ),
    redeclaration_shadows=True,
)

_JAVA = ScopeRules(
    functions=_parse_selectors("method_declaration constructor_declaration lambda_expression"),
    blocks=_parse_selectors(
        """block for_statement enhanced_for_statement catch_clause try_with_resources_statement switch_block
        switch_rule"""
    ),
    classes=_parse_selectors("class_body interface_body enum_body record_declaration"),
    declarations=_map_visibility(
        scope="""formal_parameter.name catch_formal_parameter.name lambda_expression.parameters inferred_parameters
        enhanced_for_statement.name""",
        from_name="""variable_declarator.name resource.name instanceof_expression.name type_pattern
        record_pattern_component""",
    ),
    patterns=_parse_selectors(""),
    labels=_parse_selectors(
        """field_access.field method_invocation.name method_declaration.name scoped_identifier element_value_pair.key
        annotation.name marker_annotation.name labeled_statement break_statement continue_statement"""
    ),
    outer=_parse_selectors("enhanced_for_statement.value"),
    redeclaration_shadows=True,
    has_implicit_receiver=True,
)

_C = ScopeRules(
    functions=_parse_selectors("function_definition lambda_expression"),
    blocks=_parse_selectors(
        """compound_statement for_statement for_range_loop if_statement while_statement switch_statement catch_clause
        parameter_list"""
    ),
    classes=_parse_selectors("field_declaration_list declaration_list"),
    declarations=_map_visibility(
        from_name="""declaration.declarator parameter_declaration.declarator optional_parameter_declaration.declarator
        variadic_parameter_declaration.declarator for_range_loop.declarator lambda_capture_initializer.left"""
    ),
    patterns=_parse_selectors(
        """init_declarator.declarator pointer_declarator.declarator array_declarator.declarator reference_declarator
        function_declarator.declarator parenthesized_declarator structured_binding_declarator variadic_declarator"""
    ),
    labels=_parse_selectors("qualified_identifier.name"),
    outer=_parse_selectors("for_range_loop.right lambda_capture_initializer.right"),
    has_implicit_receiver=True,
)

_CSHARP = ScopeRules(
    functions=_parse_selectors(
        """method_declaration constructor_declaration operator_declaration conversion_operator_declaration
        indexer_declaration delegate_declaration local_function_statement lambda_expression
        anonymous_method_expression accessor_declaration"""
    ),
    blocks=_parse_selectors(
        """block for_statement foreach_statement while_statement using_statement catch_clause switch_body
        switch_expression_arm query_expression"""
    ),
    classes=_parse_selectors(
        "class_declaration struct_declaration interface_declaration record_declaration enum_declaration"
    ),
    declarations=_map_visibility(
        scope="""parameter.name parameter_list.name lambda_expression.parameters foreach_statement.left
        catch_declaration.name""",
        from_name="""variable_declarator.name declaration_expression.name declaration_pattern.name
        recursive_pattern.name var_pattern.name parenthesized_variable_designation.name tuple_pattern.name
        from_clause.name""",
    ),
    patterns=_parse_selectors(""),
    labels=_parse_selectors(
        """qualified_name generic_name type_argument_list base_list using_directive attribute.name tuple_element
        variable_declaration.type parameter.type object_creation_expression.type cast_expression.type array_type
        property_declaration.name local_function_statement.name labeled_statement goto_statement"""
    ),
    outer=_parse_selectors("foreach_statement.right"),
    has_implicit_receiver=True,
    variable_types=_parse_selectors("identifier implicit_parameter"),
    has_unmarked_labels=True,
)

_KOTLIN = ScopeRules(
    functions=_parse_selectors(
        "function_declaration secondary_constructor anonymous_function lambda_literal setter function_type"
    ),
    blocks=_parse_selectors("block for_statement catch_block when_expression"),
    classes=_parse_selectors("class_declaration class_body enum_class_body"),
    declarations=_map_visibility(scope="parameter catch_block setter", after_declaration="variable_declaration"),
    patterns=_parse_selectors(""),
    labels=_parse_selectors("user_type qualified_identifier import function_declaration.name class_declaration.name"),
    outer=_parse_selectors(""),
    redeclaration_shadows=True,
    has_implicit_receiver=True,
    has_unmarked_labels=True,
    has_unparsed_interpolations=True,
)

_LUA = ScopeRules(
    functions=_parse_selectors("function_declaration function_definition"),
    blocks=_parse_selectors("block for_statement repeat_statement"),
    classes=_parse_selectors(""),
    declarations=_map_visibility(
        scope="parameters", after_declaration="variable_declaration for_generic_clause for_numeric_clause.name"
    ),
    patterns=_parse_selectors("variable_list assignment_statement"),
    labels=_parse_selectors("goto_statement label_statement attribute"),
    outer=_parse_selectors("function_declaration.name"),
    redeclaration_shadows=True,
    has_unmarked_labels=True,
)

_PHP = ScopeRules(
    functions=_parse_selectors("function_definition method_declaration anonymous_function arrow_function"),
    blocks=_parse_selectors(""),
    classes=_parse_selectors(""),
    declarations=_map_visibility(
        scope="""simple_parameter.name variadic_parameter.name property_promotion_parameter.name catch_clause.name
        assignment_expression.left reference_assignment_expression.left static_variable_declaration.name
        foreach_statement"""
    ),
    patterns=_parse_selectors("list_literal pair by_ref"),
    labels=_parse_selectors("property_element.name scoped_property_access_expression.name"),
    outer=_parse_selectors(""),
    variable_types=_parse_selectors("variable_name"),
)

RULES_BY_LANGUAGE = {
    "python": _PYTHON,
    "javascript": _JAVASCRIPT,
    "typescript": _JAVASCRIPT,
    "tsx": _JAVASCRIPT,
    "go": _GO,
    "rust": _RUST,
    "java": _JAVA,
    "c": _C,
    "cpp": _C,
    "csharp": _CSHARP,
    "kotlin": _KOTLIN,
    "lua": _LUA,
    "php": _PHP,
}
