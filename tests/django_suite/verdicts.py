"""What each kind of failure means."""

import re

# Each pattern is searched for in "<test id> <exception>: <message>", and the first match decides.
# fmt: off
RULES = {
    "wrong": {  # Named only so that the report groups them. What nothing matches is wrong too.
        "OuterRef through a to-many relation":
            "ref_multiple_subquery_annotation Assert|test_subquery_exclude_outerref FieldError",
        "a to-many filter does not narrow a later annotate() or values()":
            "(chaining_annotation_filter_with_m2m|AggregateTestCase.test_annotation) Assert",
        "a related field with the name of a lookup": "test_lookup_collision Assert",
        "select_related() of a to-many FilteredRelation": "multilevel_reverse_fk_select_related A",
        "a key that is itself a relation":
            'Must be "Restaurant"|(rel_pk_subquery|with_parent_fk) F',
        "composite keys":
            r"^composite_pk\S*(_only Recursion|subquery ValueError|expression TypeError)",
        "__in a union of a model with Meta.ordering":
            "union_in_with_default_ordering DatabaseError",
        "a nested OuterRef crashes the refusal": "'OuterRef' object has no attribute 'split'",
        "a blocking read in an event loop raises only at times": "test_get_async_connection Assert",
    },
    "refused": {
        "filter on a FilteredRelation, as a plain FieldError":
            r"(^filtered_relation|filtered_relation )\S* ?FieldError: Cannot resolve keyword",
        "filter or order by an annotation, as a plain FieldError":
            r"FieldError: Unsupported lookup '(count|sum)__"
            r"|^ordering\S* FieldError: Cannot resolve",
        "ForeignObject, as a plain FieldError": "FieldError: The relation has multiple target",
        "filter or order by an annotation": "NotIndexed: No index holds|sorts by 'tags__count'",
        "comparison with F() or an expression": "NotIndexed: No index can compare",
        "an expression as a filter, such as Exists()": r"NotIndexed: No index answers (<|\w+\()",
        "ForeignObject": r"^composite_pk\S* NotIndexed: No kind of index answers '(user|comments)",
        "GenericRelation": r"^generic_relations\S* NotIndexed: No kind",
        "regex": r"NotIndexed: No kind of index answers '\w+__i?regex",
        "JSONField": r"NotIndexed: No kind of index answers '(json_field|value)|json\S* NotIndexed",
        "a text lookup on another type, or a custom lookup": "NotIndexed: No kind of index",
        "nulls_first or nulls_last": "NotIndexed: Indexes sort NULL",
        "order by a to-many path": "NotIndexed: .* which has several values",
        "order by an expression or at random": "NotIndexed: No index sorts",
        "an index would answer, but the harness declared none": "NotIndexed: .* Add ",
        "other": "NotIndexed: ",
    },
    "documented": {
        "a to-many filter gives each row once":
            r"(ManyToManyTests.test_selects|test_reverse_selects|ticket4464|ticket_10790_[4-7]|test_correct_lookup"
            r"|sum_distinct_aggregate|non_unique_queryset|AggregateTestCase.test_filtering) Assert",
        "ties break by primary key, so every order is total":
            r"(TotallyOrderedTests\S*|test_totally_ordered) AssertionError: True is not False",
        "Meta.ordering holds after annotate()": "test_annotated_default_ordering AssertionError",
        "explain() takes no options": r"explain\(\) has no options",
        "an inner QuerySet runs first, by itself": "test_in_different_database DatabaseOperation",
        "union() drops the order of its parts": "ordering_slicing_raises_db_error Assert",
        "to_queryset() keeps an order, which SQLite refuses in a union (--hand-off)":
            r"(^filtered_relation\S*|on_annotated_and_unannotated) DatabaseError: ORDER BY",
    },
    "artefact": {  # The test is about something other than the rows.
        "the same error or warning, in other words":
            r"(get_earliest_or_latest\S*|in_bulk_sliced_queryset|tickets_7698_10202|_raises_warning"
            r"(_async)?|infinite_loop|filter_with_dictionary|aggregate_in_order_by|lookup_errors"
            r"|wrong_alias|wrong_annotation|field_in_F_expression|by_m2m_aggregation_annotation)"
            r" AssertionError: .* not found in ",
        "invalid input is refused earlier, or with another type":
            "(isnull_non_boolean_value|exactly_two_values) ValueError|invalid_arguments FieldError"
            "|test_lookup_errors TypeError",
        "an invalid query raises nothing if it matches no row":
            r"(SelectRelatedValidationTests\S*|InvalidDeferTests\S*|reverse_related_validation\S*"
            r"|mixed_char_date_with_annotate|field_is_none_error) (Assert.* not raised|IndexError)",
        "the ORM refuses it, and the library answers":
            "(alias_sql_injection|without_chunks_error) AssertionError: ValueError not raised",
        "a deprecation warning is missing or repeated": r"RemovedInDjango\d+Warning",
        "mocks, private methods or the SQL's joins":
            "(empty_order_by_\\w+|emptyqs_customqs|iterator_chunk_size|test_filter_deferred"
            "|ordering_with_batch_size|insert_returning_multiple|ticket2306|ticket8439"
            r"|QuerySetCloningTests\S*|custom_transform_annotation) ",
    },
}
# fmt: on
WORST_FIRST = ["wrong", "refused", "documented", "artefact"]


def _judge_one(text):
    for verdict, causes in RULES.items():
        for cause, pattern in causes.items():
            if re.search(pattern, text, re.DOTALL):
                return verdict, cause
    return "wrong", "not explained"


def judge(name, errors):
    """Return the verdict and its cause. A test with subtests may have several errors."""
    found = [_judge_one(f"{name} {error['type']}: {error['message']}") for error in errors]
    return min(found, key=lambda one: WORST_FIRST.index(one[0]), default=("pass", ""))
