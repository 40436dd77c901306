import csv
import io
import unicodedata

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from torch.utils.data import default_collate

from stoker.datasets import TableDataset
from stoker.fastpaths import find_fusion

arrow = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")

CLEAN = "leaf_length,width,species\n5.1,3,oak\n4.9,1.25,ash\n-0.5,2,oak\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
R_TABLE = '"leaf_length" "width" "species"\n"1" 5.1 3 "oak"\n"2" 4.9 1.25 "ash"\n"3" -0.5 2 "oak"\n'
FORMS = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "tabs": CLEAN.replace(",", "\t").rstrip(),
    "decimal commas": GERMAN,
    "quoted decimal commas": '"' + GERMAN.rstrip().replace(";", '","').replace("\n", '"\n"') + '"',
    "delimiter line": "sep=;\n" + GERMAN,
    "title": "Trees, 2024;;\n;;\n" + GERMAN + ";;\n;;\n",
    "long preamble": 'Exported,today\nBy,"a\nb"\nTarget,species\nUnit,cm\n\n' + CLEAN,
    "empty rows": CLEAN.replace("ash\n", "ash\n\n   \n,\n,,\n"),
    "spaces and quotes": CLEAN.replace(",", " , ").replace("oak", '"oak"'),
    "padding": CLEAN.replace("ash", "\u00a0ash\0"),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "names in words": CLEAN.replace("leaf_length", "Leaf Length").replace("species", "SPECIES "),
    "row labels": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.split())),
    "row labels, saved twice": "".join(
        f"{n - 1 if n else ''},{n or 'Unnamed: 0'},{line}\n" for n, line in enumerate(CLEAN.split())
    ),
    "two levels of row labels": "".join(
        f"{'a,1' if n else ','},{line}\n" for n, line in enumerate(CLEAN.split())
    ),
    "R's write.table": R_TABLE,
    "R's write.table with tabs and no quotes": R_TABLE.replace(" ", "\t").replace('"', ""),
    "R's write.table with commas": R_TABLE.replace(" ", ","),
    "R's write.table with decimal commas": R_TABLE.replace(".", ","),
    "lined up with spaces": "leaf_length width species\n  5.1  3    oak \n  4.9  1.25 ash\n -0.5  2    oak\n",
    "lined up with tabs": CLEAN.replace(",", "\t").replace("3", "3\t"),
    "numpy.savetxt": "# " + CLEAN.replace(",", " "),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "exponents and minus signs": CLEAN.replace("5.1", "5.10E+00").replace("-", "\N{MINUS SIGN}"),
}


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "trees.csv"

    def load(text, target="species", **options):
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return TableDataset(path, target, **options)

    return load


def assert_trees(dataset):
    torch.testing.assert_close(dataset.data, torch.tensor([[5.1, 3], [4.9, 1.25], [-0.5, 2]]), rtol=0, atol=0)
    torch.testing.assert_close(dataset.targets, torch.tensor([1, 0, 1]))
    assert dataset.classes == ["ash", "oak"]


def test_iris(sample_data):
    iris = TableDataset(sample_data / "tables/iris.csv", target="species")
    expected = np.loadtxt(
        sample_data / "tables/iris.csv", np.float32, delimiter=",", skiprows=1, usecols=range(4)
    )
    assert np.array_equal(iris.data, expected)
    assert iris.targets.tolist() == [0] * 50 + [1] * 50 + [2] * 50
    assert iris.class_to_idx == {"setosa": 0, "versicolor": 1, "virginica": 2}


@pytest.mark.parametrize("target", ["species", -1])
@pytest.mark.parametrize("form", FORMS)
def test_every_way_of_saving_a_table_gives_the_same_tensors(load, form, target):
    assert_trees(load(FORMS[form], target))


def test_options_settle_what_the_file_leaves_open(load):
    assert_trees(load(CLEAN.encode("utf-16"), encoding="utf-16"))
    assert_trees(load(CLEAN.partition("\n")[2], 2, header=None))
    assert_trees(load("a,b,c\n" + CLEAN, -1, header=2))
    assert_trees(load(CLEAN.replace(",", " "), delimiter=" "))


def test_parquet_gives_the_same_tensors(load):
    def save(**changes):
        species = arrow.array(["oak", "ash", "oak"]).dictionary_encode()
        columns = {
            "a": [5.1, 4.9, -0.5],
            "b": [3, 1.25, 2],
            "species": species,
            "__index_level_0__": [4, 5, 9],
        }
        parquet.write_table(arrow.table(columns | changes), file := io.BytesIO())
        return file.getvalue()

    assert_trees(load(save()))
    assert load(save(species=[True, False, True])).classes == ["false", "true"]
    with pytest.raises(ValueError, match="row 2, column 'b': an empty cell"):
        load(save(b=[1, None, 2]))
    with pytest.raises(ValueError, match=r"column 'b'.*list"):
        load(save(b=[[1], [2], [3]]))
    with pytest.raises(ValueError, match="as Parquet"):
        load(save()[:-20])


@pytest.mark.filterwarnings("ignore:.*is rounded in float32")
@settings(max_examples=40)
@given(
    arrays(np.float32, (4, 3), elements=st.floats(allow_nan=False, allow_infinity=False, width=32)),
    st.sampled_from(",;\t|"),
    st.sampled_from(".,"),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_numbers_survive_any_dialect(load, values, delimiter, mark, quoting):
    values[0, 0] = 0.5
    writer = csv.writer(file := io.StringIO(), delimiter=delimiter, quoting=quoting)
    writer.writerow(["a", "b", "c", "species"])
    writer.writerows([*(str(value).replace(".", mark) for value in row), 'a, "b"; c'] for row in values)
    dataset = load(file.getvalue())
    assert np.array_equal(dataset.data, values)
    assert dataset.classes == ['a, "b"; c']


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("4.9", ""), "row 3, column 'leaf_length': an empty cell"),
        ("Title\n\n" + CLEAN.replace("4.9", " \n\nca. 5"), "row 7, column 'leaf_length': 'ca. 5'"),
        (CLEAN.replace("4.9", "NaN"), "row 3, .*'NaN' is not a number"),
        (CLEAN.replace("4.9", "1e40"), "row 3, .*too large"),
        (CLEAN.replace("ash", ""), "row 3, column 'species': an empty cell"),
        (CLEAN.replace("ash", "#REF!"), "row 3, .*is no class"),
        (CLEAN.replace("ash", "Oak"), "row 3, .*'Oak' is nearly the same as row 2"),
        (CLEAN + "9.5,6.25,Total\n", "row 5, .*totals"),
        (CLEAN.replace("oak", "1"), "row 3, .*'ash' is not a number"),
        (CLEAN.replace("4.9", "4,9"), "row 3 has 4 cells"),
        (CLEAN.replace("ash", '"ash'), "quote that opens in row 3"),
        ("a,species\n1,5,oak\n2,5,ash\n", "header has 2 cells, but row 2 has 3"),
        (GERMAN.replace("4,9", "4.9"), "mixes decimal points .*row 3.*decimal commas .*row 2"),
        ("a;species\n7;oak\n1.234;ash\n", "row 3, .*'1.234' may have.*decimal="),
        ('a,species\n"1,234",oak\n', "row 2, .*'1,234' may have.*decimal="),
        (CLEAN.replace("species", "kind"), "no column 'species'.*'kind'"),
        (CLEAN.replace("width", "species"), "2 columns named"),
        (CLEAN.replace("oak", "ché").encode("cp1252"), "encoding="),
        (CLEAN.partition("\n")[0], "no rows"),
        ("", "empty"),
        (b"PK\x03\x04", "workbook"),
    ],
    ids=range(21),
)
def test_a_bad_table_is_named_with_row_and_column(load, text, message):
    with pytest.raises(ValueError, match=rf"trees\.csv.*{message}"):
        load(text)


def test_a_cell_that_repeats_the_targets_name_is_not_taken_for_the_header(load):
    assert load(",a,species\n0,1,genus\n1,2,species\n2,3,genus\n").targets.tolist() == [0, 1, 0]


def test_a_first_row_of_data_is_not_taken_for_the_header(load):
    with pytest.raises(ValueError, match="header=None"):
        load(CLEAN.partition("\n")[2], -1)


@pytest.mark.parametrize(
    ("cells", "decimal", "values"),
    [
        ("1.234 7", ",", [1234, 7]),
        ("1.234 7", ".", [1.234, 7]),
        ("1.234 0,5", None, [1234, 0.5]),
        ("1,234 1,234.5", None, [1234, 1234.5]),
        ("1\u00a0234,5 1'000", None, [1234.5, 1000]),
        ("TRUE false", None, [1, 0]),
    ],
)
def test_numbers_are_read_where_a_cell_or_the_user_settles_the_mark(load, cells, decimal, values):
    text = "a;species\n" + "".join(f"{cell};oak\n" for cell in cells.split(" "))
    assert load(text, decimal=decimal).data.ravel().tolist() == pytest.approx(values)


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        ("2 0 2.0", {}, [2, 0, 2]),
        ("2 0 2", {"kind": "value"}, [2.0, 0.0, 2.0]),
        ("2 0.5 2", {}, [2.0, 0.5, 2.0]),
        ("250000 90000 1", {}, [250000.0, 90000.0, 1.0]),
        ("1 -1 1", {"kind": "class"}, [1, 0, 1]),
        ("1 2 x", {"kind": "class"}, [0, 1, 2]),
        ("a A b", {}, [1, 0, 2]),
        ("oak OAK NA", {"classes": ["yew", "oak", "NA"]}, [1, 1, 2]),
        ("3 1 3.0", {"classes": [1, 2, 3]}, [2, 0, 2]),
        ("thé x " + unicodedata.normalize("NFD", "thé"), {}, [0, 1, 0]),
    ],
)
def test_targets_are_classes_or_values(load, cells, options, expected):
    text = "a,species\n" + "".join(f"1,{cell}\n" for cell in cells.split())
    torch.testing.assert_close(load(text, **options).targets, torch.tensor(expected))


def test_columns_can_be_chosen_and_gaps_filled(load):
    text = "id,a,b,y,z\nx1,1,,0,1\nx2,n/a,4,1,1\n"
    dataset = load(text, ["y", "z"], exclude="id", missing=-1)
    assert (dataset.data.tolist(), dataset.targets.tolist()) == ([[1, -1], [-1, 4]], [[0, 1], [1, 1]])
    assert load(text, "y", features=["z", "A"], missing=0).feature_names == ["z", "a"]


def test_a_batch_is_one_gather_and_transforms_cannot_alter_the_table(load):
    dataset = load(CLEAN)
    batch = find_fusion(dataset).batch(np.array([2, 0]))
    torch.testing.assert_close(batch, default_collate([dataset[2], dataset[0]]))
    dataset.transform = torch.Tensor.zero_
    assert not dataset[0][0].any()
    assert_trees(dataset)
