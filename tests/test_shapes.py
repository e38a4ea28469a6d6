"""The domain and its proofs, against brute force."""

import itertools

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from exportpipe.shapes import sampling, smt
from exportpipe.shapes.cover import Guard, cover
from exportpipe.shapes.domain import Dim, Domain
from exportpipe.shapes.expr import apply, const, name
from exportpipe.shapes.intervals import bounds
from exportpipe.shapes.ledger import Ledger
from exportpipe.shapes.parse import ExpressionError, parse_condition, parse_size
from exportpipe.shapes.solving import solve_for_dims

NAMES = ("a", "b", "c")
sizes = st.recursive(
    st.sampled_from(NAMES).map(name) | st.integers(-6, 12).map(const),
    lambda inner: st.builds(apply, st.sampled_from(["+", "-", "*", "//", "%", "min", "max"]), inner, inner),
    max_leaves=5,
)
comparisons = st.builds(apply, st.sampled_from(["==", "!=", "<", "<=", ">", ">="]), sizes, sizes)
conditions = comparisons | st.builds(apply, st.sampled_from(["and", "or"]), comparisons, comparisons)


@st.composite
def domains(draw):
    dims = []
    for dim in NAMES:
        low = draw(st.integers(0, 6))
        dims.append(Dim(dim, low, low + draw(st.integers(3, 9)), draw(st.sampled_from([1, 1, 2, 3]))))
    return Domain(tuple(dims), tuple(draw(st.lists(conditions, max_size=2))))


def brute_force(domain):
    axes = [[s for s in range(dim.min, dim.max + 1) if s % dim.multiple_of == 0] for dim in domain.dims]
    points = (dict(zip(domain.names, point, strict=True)) for point in itertools.product(*axes))
    return [point for point in points if all(relation.evaluate(point) for relation in domain.relations)]


def test_a_domain_may_have_more_dims_than_an_array_has_axes():
    fixed = [Dim(f"d{number}", 2, 2) for number in range(90)]
    domain = Domain((*fixed, Dim("a", 1, 9)), (apply("==", apply("%", name("a"), name("d7")), const(0)),))
    assert [point["a"] for point in domain.points()] == [2, 4, 6, 8]


@settings(max_examples=300)
@given(domains(), conditions)
def test_finding_counting_and_proving_agree_with_brute_force(domain, condition):
    legal = brute_force(domain)
    hits = [point for point in legal if condition.evaluate(point)]
    assert domain.count() == len(legal)
    assert sorted(tuple(p.values()) for p in domain.points()) == [tuple(p.values()) for p in legal]
    assert domain.find(condition) in (hits or [None])
    assert domain.proves(condition) == (hits == legal)


@given(domains(), conditions)
def test_z3_agrees_with_brute_force(domain, condition):
    hits = [point for point in brute_force(domain) if condition.evaluate(point)]
    decided, point = smt.solve([*domain.relations, condition], {dim.name: dim.sizes for dim in domain.dims})
    assert not decided or point in (hits or [None])


@given(domains(), sizes)
def test_extents_are_exact_and_intervals_enclose_them(domain, size):
    values = [size.evaluate(point) for point in brute_force(domain)]
    assume(values)
    low, high = bounds(size, {dim.name: (dim.min, dim.max) for dim in domain.dims})
    assert domain.extent(size) == (min(values), max(values))
    assert low <= min(values) and max(values) <= high


@given(domains())
def test_every_picked_point_is_legal(domain):
    legal = brute_force(domain)
    assume(legal)
    picked = [sampling.example(domain), sampling.typical(domain), *sampling.corners(domain)]
    picked += [*sampling.near_zero(domain), *itertools.islice(sampling.interior(domain, 0), 5)]
    assert all(point in legal for point in picked)


@given(domains(), st.lists(conditions, max_size=3))
def test_a_cover_puts_each_point_in_the_one_cell_that_answers_as_it_does(domain, questions):
    legal = brute_force(domain)
    assume(legal)

    def attempt(region, point, cause):
        ledger = Ledger(region, point, lambda: None)
        return [bool(ledger.decide(question)) for question in questions], ledger.guards

    cells = cover(domain, legal[0], attempt, lambda *_: True).cells
    for point in legal:
        answers = [cell.result for cell in cells if cell.region.violation(point) is None]
        assert answers == [[bool(question.evaluate(point)) for question in questions]]


def test_a_guard_that_cannot_be_expressed_leaves_a_gap():
    found = cover(Domain((Dim("a", 1, 9),)), {"a": 3}, lambda *_: (None, [Guard(None, "sin(a) > 0")]), lambda *_: True)
    assert [gap.cause.text for gap in found.gaps] == ["sin(a) > 0"]


@given(conditions, st.tuples(*[st.integers(0, 9)] * 3))
def test_printing_keeps_the_meaning_and_is_pythons(condition, values):
    point = dict(zip(NAMES, values, strict=True))
    assert parse_condition(str(condition)).evaluate(point) == condition.evaluate(point)
    if all(term.args[1].evaluate(point) for term in condition.walk() if term.op in ("//", "%")):
        assert eval(str(condition), {}, point) == condition.evaluate(point)


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("a == 31337 and b == 777", {"a": 31337, "b": 777}),
        ("a * b == 31337 * 7919 and a > b", {"a": 31337, "b": 7919}),
        ("(a * b) % a != 0", None),
        ("(2 * a + 4 * b) % 2 == 1", None),
        ("a * a * a * a * a < 0", None),
    ],
)
def test_a_domain_of_a_billion_is_decided(condition, expected):
    assert Domain((Dim("a", 1, 40_000), Dim("b", 1, 40_000))).find(parse_condition(condition)) == expected


def test_samples_are_the_same_on_every_machine():
    points = itertools.islice(sampling.interior(Domain((Dim("n", 5000, 300_000, 3),)), 0), 4)
    assert [point["n"] for point in points] == [182625, 133458, 129069, 10122]


def test_twenty_dims_do_not_mean_a_million_corners():
    assert len(sampling.corners(Domain(tuple(Dim(f"d{i}", 1, 9) for i in range(20))))) == 42


def test_dims_are_recovered_from_derived_sizes():
    domain = Domain((Dim("k", 1, 9), Dim("n", 0, 99)), (parse_condition("n == k // 2"),))
    assert solve_for_dims(domain, {parse_size("20 - (3 * k + 1)"): 4}) == {"k": 5, "n": 2}


@settings(max_examples=400)
@given(st.text(alphabet="ab 019+-*/%()<>=!,.[]_'\\\0minxordt", max_size=30) | st.text(max_size=20))
def test_the_parser_gives_an_expression_or_its_own_error(text):
    for parse in (parse_size, parse_condition):
        try:
            expr = parse(text)
        except ExpressionError:
            continue
        assert isinstance(expr.evaluate(dict.fromkeys(expr.names, 3)), int)


@pytest.mark.parametrize(
    "text", ["__import__('os')", "2 ** 99", "a.b", "1.5", "(" * 400 + "1" + ")" * 400, "1+" * 400 + "1"]
)
def test_what_is_not_integer_arithmetic_is_refused(text):
    with pytest.raises(ExpressionError):
        parse_size(text)
