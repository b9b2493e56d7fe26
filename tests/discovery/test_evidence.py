import pickle

import pytest
from scipy.stats import chi2, chi2_contingency
from scipy.stats.contingency import association

from causalsweep.core.errors import InputError
from causalsweep.tasks.discovery import dependence
from causalsweep.tasks.discovery.dependence import associations, largest_p_values
from causalsweep.tasks.discovery.evidence import ABSENT, Column


@pytest.fixture
def own(build, tmp_path):
    (tmp_path / "graph.csv").write_text("source,target\ndose,level\nlevel,cured\n")

    def own(key, text, **keys):
        (tmp_path / "data.csv").write_bytes(text.encode())
        return build(graphs=[{"source": "graph.csv", key: "data.csv"}], **keys)[0]

    return own


def test_only_axes_that_change_the_prompt_are_crossed(build):
    axes = {"sample_size": [20, 40], "dropped": [0, 0.5], "noise": [0, 0.3], "digits": [1, 3]}
    series = build(evidence=["none", "rows", "summary"], **axes)
    assert len({one.case(0).description for one in series}) == len(series) == 1 + 8 + 16
    copy = pickle.loads(pickle.dumps(series[-1]))
    assert copy.case(0).description == series[-1].case(0).description
    assert "from 20 observational records" in copy.case(0).description


def test_a_pair_alone_gets_scipys_p_value():
    records = {"a": Column(("n", "y"), [0] * 30 + [1] * 20)}
    records["b"] = Column(("n", "y"), [0] * 20 + [1] * 10 + [0] * 5 + [1] * 15)
    expected = chi2_contingency([[20, 10], [5, 15]], correction=False).pvalue
    assert largest_p_values(records) == {("a", "b"): pytest.approx(expected)}


def test_strata_are_summed_and_unknown_values_left_out():
    strata = [[[20, 4], [9, 3], [2, 1]], [[3, 9], [2, 12], [5, 20]]]
    rows = [
        (a, b, given)
        for given, table in enumerate(strata)
        for a, counts in enumerate(table)
        for b, count in enumerate(counts)
        for _ in range(count)
    ]
    columns = zip(*rows, (ABSENT, 0, 1), (2, ABSENT, 0), strict=True)
    records = {
        name: Column(("x", "y", "z"), values) for name, values in zip("abc", columns, strict=True)
    }
    records["constant"] = Column(("x",), [0] * (len(rows) + 2))
    statistic = sum(chi2_contingency(table).statistic for table in strata)
    p_values, strengths = largest_p_values(records), associations(records)
    assert p_values["a", "b"] == pytest.approx(chi2.sf(statistic, 4))
    assert strengths["a", "b"] == pytest.approx(association([[23, 13], [11, 15], [7, 21]]))
    assert (p_values["a", "constant"], strengths["a", "constant"]) == (1, 0)


@pytest.mark.parametrize("usual", [0, 9])
def test_a_number_that_is_mostly_at_one_end_of_its_scale_still_varies(usual):
    scores = [*range(10), *[usual] * 30]
    records = {
        "score": Column(tuple(map(float, range(10))), scores),
        "usual": Column(("no", "yes"), [int(score == usual) for score in scores]),
    }
    assert associations(records) == {("score", "usual"): pytest.approx(1)}


def test_levels_and_digits_share_tests_made_before_any_call(build, monkeypatch):
    tested = []
    monkeypatch.setattr(
        dependence, "largest_p_values", lambda data: tested.append(data) or largest_p_values(data)
    )
    series = build(evidence="ci_tests", metadata=["L0", "L1", "L2"], digits=[1, 3])
    assert len(tested) == 1
    assert len({one.case(0).description for one in series}) == 6
    assert len(tested) == 1


def test_conditioning_separates_a_chain(own, build):
    series = build(graphs=["graph.csv"], evidence="ci_tests", sample_size=3000)[0]
    lines = series.case(0).description.splitlines()[-3:]
    assert [line.endswith("0.000") for line in lines] == ["level" in line for line in lines]


def test_a_large_graph_brings_figures_with_each_question(build):
    case = build(sizes=41, density=0.05, evidence="summary", sample_size=20)[0].case(0)
    a, b = case.nodes[:2]
    assert " & " not in case.description
    assert [line.split(":")[0] for line in case.figures([(b, a), (a, b)])] == [f"{a} & {b}"]


def test_own_records_as_people_save_them(own):
    clean = own("data", "dose,level,cured\nlow,1.5,yes\nhigh,2.25,\n", evidence="rows")
    messy = "\ufeffTrial\r\n\r\nid;Cured;Level;Dose\r\n1;yes;1,5;low\r\n2;NA;2,25;high\r\n3;<NA>;-;"
    assert own("data", messy, evidence="rows").digest == clean.digest
    assert clean.labels["sample_size"] == 2 and "2.25" in clean.case(0).description
    coded = own("data", messy, evidence="rows", metadata="L0").case(0).description
    assert not any(word in coded for word in ("dose", "yes", "high"))


def test_own_tests_show_the_largest_p_value_in_display_order(own):
    text = "node_i,node_j,p_value\n{},0.2\n{},0.6\n"
    one = own("ci_tests", text.format("dose,cured", "cured,dose"), evidence="ci_tests")
    a, b = (node for node in one.case(0).nodes if node != "level")
    assert one.case(0).description.endswith(f"{a} & {b}: 0.600")


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("data", "dose,levle,cured\n1,2,3\n", "no column for 'level'"),
        ("data", "dose,level,cured\n1,2.5,3\n1,oops,3\n", "line 3 has 'oops'"),
        ("ci_tests", "node_i,node_j,p_value\ndose,curd,0.1\n", "line 2.*mean 'cured'"),
        ("ci_tests", "node_i,node_j,p_value\ndose,cured,7\n", "from 0 to 1"),
    ],
)
def test_bad_files_are_refused(own, key, text, message):
    with pytest.raises(InputError, match=message):
        own(key, text, evidence="ci_tests")


def test_what_is_too_large_is_refused_before_any_case(build):
    with pytest.raises(InputError, match="Set sample_size to 31,250"):
        build(evidence="rows", sample_size=10**9)
    with pytest.raises(InputError, match="Set sample_size to 2,019"):
        build(graphs=["andes"], evidence="ci_tests", sample_size=5000)
    with pytest.raises(InputError, match="Lower `density`"):
        build(sizes=40, density=0.9, evidence="rows")


def test_latent_nodes_are_not_shown(build, tmp_path):
    (tmp_path / "g.dagitty").write_text("dag { m [latent]; a -> m; m -> b; b <-> c }")
    truth = build(graphs=["g.dagitty"], evidence="rows")[0].case(0).truth
    assert (sorted(truth.nodes), truth.edges) == (["a", "b", "c"], {("a", "b")})
    assert truth.kind_of(("b", "c")) == "confounded"
