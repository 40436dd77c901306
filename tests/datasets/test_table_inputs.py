"""Tables as other programs hand them over, and the columns that are not plain numbers."""

import gzip
import pickle

import numpy as np
import pytest
import torch

from stoker.datasets import TableDataset, stratified_split
from stoker.io.tables import sources

arrow = pytest.importorskip("pyarrow")
pandas = pytest.importorskip("pandas")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

TREES = pandas.DataFrame(
    {"height": [1.5, None, 3.25, 4], "rings": [9, 8, 7, 6], "y": ["oak", "ash", "oak", "elm"]}
)


@pytest.fixture
def load(tmp_path):
    def load(text, target="y", **options):
        (tmp_path / "t.csv").write_text(text)
        return TableDataset(tmp_path / "t.csv", target, **options)

    return load


def assert_trees(source, **options):
    dataset = TableDataset(source, "y", missing=-1, **options)
    rows = sorted(
        zip(dataset.data.tolist(), dataset.targets.tolist(), strict=True), key=lambda row: -row[0][1]
    )
    assert rows == [([1.5, 9], 2), ([-1, 8], 0), ([3.25, 7], 2), ([4, 6], 1)]
    assert (dataset.feature_names, dataset.classes) == (["height", "rings"], ["ash", "elm", "oak"])


WRITERS = {
    "t.csv": {},
    "t.csv.gz": {},
    "t.csv.bz2": {"index_label": False},
    "t.csv.xz": {"na_rep": "NA", "quoting": 1},
    "t.zip": {"sep": ";", "decimal": ","},
    "t.txt": {"sep": " ", "index": False},
    "spaces.txt": {"sep": " "},
}


@pytest.mark.parametrize("name", WRITERS)
def test_what_pandas_writes_is_read(tmp_path, name):
    TREES.to_csv(tmp_path / name, **WRITERS[name])
    assert_trees(tmp_path / name)


@pytest.mark.parametrize("index", [None, pandas.Index([7, 3, 9, 1]), pandas.Index([*"abcd"], name="tag")])
def test_tables_with_types_leave_their_index_out(tmp_path, index):
    frame = TREES.astype({"y": "category", "rings": "Int64"})
    frame = frame if index is None else frame.set_index(index)
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_feather(tmp_path / "t.feather")
    for source in (
        frame,
        frame.astype(object),
        arrow.table(frame),
        *tmp_path.iterdir(),
        [frame[:1], frame[1:]],
    ):
        assert_trees(source)


def test_an_index_counts_where_it_is_asked_for(load):
    text = "Unnamed: 0,a,y\n4,1.5,oak\n"
    assert load(text, exclude="Unnamed: 0").data.tolist() == load(text, 2).data.tolist() == [[1.5]]
    assert load(text, features=[0, 1]).data.tolist() == [[4, 1.5]]
    assert TableDataset(TREES.set_index("rings"), "y", features=["rings"]).data.ravel().tolist() == [
        9,
        8,
        7,
        6,
    ]
    with pytest.warns(UserWarning, match="'index' looks like row numbers.*exclude="):
        TableDataset(TREES.dropna().reset_index(), "y")


def test_lists_and_folders_are_joined_by_the_names_of_their_columns(tmp_path):
    TREES[:1].to_csv(tmp_path / "0.csv")
    TREES[:0].to_csv(tmp_path / "1.csv")
    TREES[1:2][["y", "rings", "height"]].to_csv(tmp_path / "2.tsv", sep="\t", index=False)
    TREES[2:].to_parquet(tmp_path / "3.parquet")
    assert_trees(sorted(tmp_path.iterdir()))
    for litter in ("_SUCCESS", "README.txt", "._0.csv"):
        (tmp_path / litter).write_text("no table")
    assert_trees(tmp_path)
    with pytest.raises(ValueError, match=r"2\.tsv, row 2, column 'height': an empty cell"):
        TableDataset(tmp_path, "y")
    TREES.rename(columns={"rings": "age"}).to_csv(tmp_path / "4.csv")
    with pytest.raises(ValueError, match=r"4\.csv has the columns .*'age'"):
        TableDataset(tmp_path, "y")


def test_a_partitioned_folder_keeps_the_column_in_its_names(tmp_path):
    TREES.to_parquet(tmp_path, partition_cols=["y"])
    assert_trees(tmp_path)


def test_what_is_no_table_is_named(tmp_path, monkeypatch):
    with pytest.raises(FileNotFoundError, match=r"holds no \.csv"):
        TableDataset(tmp_path, "y")
    with pytest.raises(TypeError, match="pandas or Arrow table"):
        TableDataset(5, "y")
    (tmp_path / "t.gz").write_bytes(gzip.compress(bytes(2**22)))
    monkeypatch.setattr(sources, "MAX_UNPACKED", 0)
    with pytest.raises(ValueError, match="more than the limit"):
        TableDataset(tmp_path / "t.gz", "y")


@pytest.mark.parametrize(
    "text",
    [
        "31,clerk,single,yes\n45,nurse,married,no\n28,clerk,married,no\n",
        "A11 6 A34 good\nA12 48 A32 bad\nA14 12 A34 good\n",
        "p,x,s,t\ne,x,y,t\ne,b,s,f\n",
        "red,big,hot,yes\nblue,tiny,cold,no\ngreen,huge,warm,maybe\n",
        "rare,x,s,t\ne,b,y,f\ne,b,y,f\n",
        "unknown,2,a,yes\n1,0,b,no\n1,1,b,yes\n",
        "unknown,2.5,a,yes\n1,0,b,no\n1,1,b,no\n",
        "0,1,a,yes\n1,0,b,no\n1,1,b,no\n",
        "?,2.5,a,yes\n1,0,b,no\n1,1,b,no\n",
        "|1x3 Cross validator\n25, Private, 226802, <=50K.\n38, ?, 89814, >50K.\n28, Private, 3, >50K.\n\n",
        '18.0   8   307.0\t"chevelle malibu"\n15.0   8   350.0\t"skylark 320"\n9.0    4   98.00\t"pinto"\n',
    ],
)
def test_a_table_without_a_header_loses_no_row(load, text):
    with pytest.raises(ValueError, match="header=None"):
        load(text, -1, categorical=[0, 1, 2])
    assert load(text, -1, categorical=[0, 1, 2], header=None).data.shape == (3, 3)


@pytest.mark.parametrize(
    "text",
    [
        "a,b,y\n1,x,u\n2,z,v\n",
        "a,b,y\nTRUE,x,u\nFALSE,z,v\n",
        "0,1,y\n.5,2,u\n1,3,v\n",
        "a,2019,y\n1,2,u\n3,4,v\n",
    ],
)
def test_a_row_unlike_those_below_it_is_the_header(load, text):
    assert len(load(text, -1, categorical=[0, 1])) == 2


@pytest.mark.parametrize("delimiter", "\t,")
@pytest.mark.parametrize(
    "rows",
    [
        ['1|"so it began|ash', "2|plain|oak", '3|about 12"|oak'],
        ['1|"so it began|ash', "2|plain|oak", '3|"again|oak'],
        ['1|"so it began|ash', "2|plain|oak", "3|plain|oak"],
        ["1|plain|ash", '2|"so|oak', '3|plain|oak"'],
    ],
)
def test_a_stray_quote_swallows_no_row(load, rows, delimiter):
    text = "\n".join(["n|text|y", *rows]).replace("|", delimiter)
    with pytest.raises(ValueError, match="quoting=False"):
        load(text, exclude="text")
    assert load(text, exclude="text", quoting=False).data.ravel().tolist() == [1, 2, 3]


def test_cells_may_hold_line_breaks_and_the_quotes_of_r(load):
    assert len(load('n,text,y\n1,"two\nlines, ""quoted""",ash\n2,x,oak\n', exclude="text")) == 2
    assert len(load('n,text,y\n1,"a,ash\n2,b",oak\n', exclude="text", quoting=True)) == 1
    from_r = load('"n" "y"\n"1" 5 "12\\""\n"2" 6 "a \\"b\\" c"\n')
    assert from_r.classes == ['12"', 'a "b" c']


def test_the_stray_quotes_of_real_messages_lose_none(data):
    options = {"header": None, "categorical": 1}
    with pytest.raises(ValueError, match="quoting=False"):
        TableDataset(data / "text/sms_spam.tsv", 0, **options)
    with pytest.warns(UserWarning, match="nearly the same"):
        assert len(TableDataset(data / "text/sms_spam.tsv", 0, quoting=False, **options)) == 5574


def test_text_becomes_codes_that_other_data_can_share(load):
    train = load("soil,a,zip,y\nsand,.5,010,u\nclay,1,9,v\n,2,010,u\n", categorical=["soil", "zip"])
    assert train.categories == {"soil": ["", "clay", "sand"], "zip": ["9", "010"]}
    assert train.data.tolist() == [[2, 0.5, 1], [1, 1, 0], [0, 2, 1]]
    frame = pandas.DataFrame({"soil": ["Sand", None, "peat"], "a": 0, "zip": 9.0, "y": "v"})
    with pytest.warns(UserWarning, match="row 3.*'peat' is not in.*get the code 3"):
        validation = TableDataset(frame, "y", categorical=train.categories, classes=train.classes)
    assert validation.data.tolist() == [[2, 0, 0], [0, 0, 0], [3, 0, 0]]
    assert pickle.loads(pickle.dumps(validation)).categories == train.categories
    with pytest.raises(ValueError, match=r"'sand' is not a number.*categorical="):
        load("soil,y\nsand,u\n")


@pytest.mark.parametrize(
    ("cells", "options", "classes", "rows"),
    [
        (["2 0", "", "1"], {"kind": "labels"}, ["0", "1", "2"], [[1, 0, 1], [0, 0, 0], [0, 1, 0]]),
        (['"1,2"', "1"], {"separator": ","}, ["0", "1", "2"], [[0, 1, 1], [0, 1, 0]]),
        (["red oak|ash", "ash"], {"kind": "labels"}, ["ash", "red oak"], [[1, 1], [1, 0]]),
        (["Oak; ash"], {"kind": "labels", "classes": ["oak", "elm", "ash"]}, None, [[1, 0, 1]]),
        (["\"['a, b', 'c']\"", "[]"], {}, ["a, b", "c"], [[1, 1], [0, 0]]),
        (["[0 2]", "[]"], {"kind": "labels"}, ["0", "1", "2"], [[1, 0, 1], [0, 0, 0]]),
    ],
)
def test_several_labels_in_a_cell_give_multi_hot_rows(load, cells, options, classes, rows):
    dataset = load("a,y\n" + "".join(f"1,{cell}\n" for cell in cells), **options)
    torch.testing.assert_close(dataset.targets, torch.tensor(rows, dtype=torch.float32))
    assert dataset.classes == (classes or options["classes"])


def test_lists_in_a_frame_give_multi_hot_rows():
    frame = pandas.DataFrame({"a": 1, "y": [["b", "a c"], None, []], "z": [[1], [0, 1], []]})
    assert TableDataset(frame, "y", features=["a"]).targets.tolist() == [[1, 1], [0, 0], [0, 0]]
    assert TableDataset(frame, "z", features=["a"], kind="labels").targets.tolist() == [
        [0, 1],
        [1, 1],
        [0, 0],
    ]
    with pytest.raises(ValueError, match='kind="labels"'):
        TableDataset(frame, "z", features=["a"])


def test_what_may_be_several_labels_is_not_read_as_one_without_a_word(load):
    for cells in (["14 616", "734"], ['"1,2"', "3"], ["3 7 9", "3"]):
        with pytest.raises(ValueError, match='kind="labels"'):
            load("a,y\n" + "".join(f"1,{cell}\n" for cell in cells))
    assert load("a,y\n1,14 616\n", kind="value").targets.tolist() == [14616]
    assert load('a,y\n"0,25","1,5"\n').targets.tolist() == [1.5]
    for cells in (["haze primary", "haze", "primary"], ["a|b", "c"]):
        with pytest.warns(UserWarning, match='kind="labels"'):
            load("a,y\n" + "".join(f"1,{cell}\n" for cell in cells))
    assert load("a,y\n1,red oak\n1,oak\n").classes == ["oak", "red oak"]


@pytest.mark.parametrize(
    ("cells", "missing", "options", "expected"),
    [
        ("oak,,ash", "drop", {}, [1, 0]),
        ("oak,NA,ash", {"y": -100}, {}, [1, -100, 0]),
        ("1,,0", {"y": -1}, {}, [1, -1, 0]),
        ("1,,", {"y": 0}, {}, [1, 0, 0]),
        ("1,,0", {"y": np.nan}, {}, [1.0, np.nan, 0.0]),
        ("2020,,2010", {"y": -1}, {"kind": "class"}, [1, -1, 0]),
        ("2.5,?,1", {-1: "drop"}, {}, [2.5, 1.0]),
    ],
)
def test_blank_targets_are_filled_or_dropped_on_request(load, cells, missing, options, expected):
    text = "a,y\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(cells.split(",")))
    with pytest.raises(ValueError, match=r"row 3.*missing="):
        load(text, **options)
    dataset = load(text, missing=missing, **options)
    torch.testing.assert_close(dataset.targets, torch.tensor(expected), equal_nan=True)
    assert dataset.data.ravel().tolist() == ([0, 2] if len(expected) == 2 else [0, 1, 2])


def test_a_filler_for_the_features_makes_no_target_unnoticed(load):
    with pytest.warns(UserWarning, match="row 3.*is a target"):
        load("a,y\n,1.5\n2,\n", missing=0)
    with pytest.raises(ValueError, match="missing=-100"):
        load("a,y\n,oak\n2,\n", missing=0)
    with pytest.raises(ValueError, match="row 4, column 'a': 'x'"):
        load("a,y\n1,\n2,oak\nx,oak\n", missing="drop")


@pytest.mark.parametrize(("first", "wider"), [(2**24, torch.float64), (2**60, torch.int64)])
def test_large_ids_are_kept_or_give_a_warning(load, first, wider):
    ids = [first, first + 1, -first - 3]
    text = "id,y\n" + "".join(f"{id},{id}\n" for id in ids)
    for read in (
        lambda **more: load(text, **more),
        lambda **more: TableDataset({"id": ids, "y": ids}, "y", **more),
    ):
        with pytest.warns(UserWarning, match=f"'{first + 1}' is rounded in float32.*dtype={wider}"):
            read(kind="class")
        kept = read(dtype=wider, kind="class")
        assert kept.data.dtype == wider and kept.data.ravel().tolist() == ids
        assert [int(kept.classes[label]) for label in kept.targets] == ids
        assert read(categorical="id", kind="class").data.ravel().tolist() == [1, 2, 0]
    with pytest.raises(ValueError, match="no whole number"):
        load("a,y\n1.5,u\n", dtype=torch.int64)


def test_a_split_by_class_reads_no_single_row(load, monkeypatch):
    dataset = load("a,y\n" + "1,u\n2,v\n" * 5)
    monkeypatch.setattr(torch.Tensor, "clone", None)
    _, small = stratified_split(dataset, [8, 2])
    assert sorted(dataset.targets[small.indices].tolist()) == [0, 1]


def test_the_names_of_categorical_columns_show_the_header(load):
    assert load("a,b,y\nx,x,u\nx,z,v\n", -1, categorical=["a", "b"]).data.tolist() == [[0, 0], [0, 1]]


def test_a_number_that_is_both_a_name_and_a_position_is_no_guess():
    frame = pandas.DataFrame({1: [0.5, 1.5], 2: [2.5, 3.5], 3: [4.5, 5.5]})
    with pytest.raises(ValueError, match=r"column named 1.*'1'"):
        TableDataset(frame, 1)
    assert TableDataset(frame, "1").targets.tolist() == [0.5, 1.5]
    assert TableDataset(frame.set_axis(range(3), axis=1), np.int64(1)).targets.tolist() == [2.5, 3.5]


def test_a_column_that_is_left_out_proves_no_decimal_mark(load):
    text = "version;price;y\n1.5;1.234;a\n2.5;2.500;b\n"
    with pytest.raises(ValueError, match=r"'1\.234'.*decimal="):
        load(text, exclude="version")
    assert load(text, exclude="version", decimal=",").data.tolist() == [[1234], [2500]]


@pytest.mark.parametrize("name", ["Id", "row_id", "idx"])
def test_a_feature_that_counts_the_rows_gives_a_warning(load, name):
    with pytest.warns(UserWarning, match=f"{name}.*row numbers.*exclude="):
        load(f"{name},x,y\n" + "".join(f"{n},0.5,a\n" for n in range(1, 13)))
    load(f"{name},x,y\n" + "".join(f"{n % 5},0.5,a\n" for n in range(1, 13)))


@pytest.mark.parametrize("note", ["plain", '"two\nlines"'])
def test_both_parsers_quote_a_bad_cell_as_it_is_written(load, note):
    rows = "x,note,y\n" + "1.5,plain,a\n" * 150
    for cell in ("Inf", "1E39", "NA"):
        with pytest.raises(ValueError, match=f"row 152, column 'x': '{cell}'"):
            load(f"{rows}{cell},{note},a\n", exclude="note")
