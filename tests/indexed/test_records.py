import gzip
import io
import json
import os
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from record_helpers import (
    WRITERS,
    as_lines,
    assert_same,
    make_rows,
    pa,
    pq,
    write_arrow,
    write_parquet,
    write_tar,
)

from stoker import DataLoader, collate, system, transforms
from stoker.datasets import RecordDataset
from stoker.datasets.indexed import index, json_lines

ROWS = make_rows(47)


@pytest.fixture(params=WRITERS)
def folder(request, tmp_path):
    (tmp_path / "data/inner").mkdir(parents=True)
    WRITERS[request.param](tmp_path / f"data/a.{request.param}", ROWS[:25])
    WRITERS[request.param](tmp_path / f"data/inner/b.{request.param}", ROWS[25:])
    return tmp_path / "data"


def test_every_format_gives_the_rows_that_were_written(folder):
    dataset = RecordDataset(folder)
    assert list(dataset) == ROWS
    assert dataset[-1] == dataset[np.int32(46)] == ROWS[-1]
    assert list(pickle.loads(pickle.dumps(dataset))) == ROWS
    chosen = RecordDataset(folder, ["text", "id"], lambda row: list(row.items()))
    assert list(chosen) == [[("text", row["text"]), ("id", row["id"])] for row in ROWS]


def test_batches_are_those_of_the_written_rows_however_few_blocks_are_kept(folder):
    order, pad = np.random.default_rng(0).permutation(47).tolist(), collate.Pad(-1)
    ours = DataLoader(RecordDataset(folder, buffer_size=1), 16, sampler=order, collate_fn=pad, num_workers=2)
    assert_same(list(ours), list(torch.utils.data.DataLoader(ROWS, 16, sampler=order, collate_fn=pad)))
    assert not ours.explain().usage.failures


def test_a_location_is_a_file_a_list_a_folder_or_a_pattern(tmp_path):
    for number in range(3):
        write_parquet(tmp_path / f"part-{number}.parquet", ROWS[10 * number : 10 * number + 10])
    (tmp_path / "_delta_log").mkdir()
    write_parquet(tmp_path / "_delta_log/0.parquet", [{"other": 1}])
    write_arrow(tmp_path / "cache-0af3.arrow", ROWS)
    (tmp_path / "dataset_info.json").write_text("{\n}")
    paths = sorted(tmp_path.glob("part-*"))
    for location in (
        tmp_path,
        paths,
        f"{tmp_path}/*.parquet",
        f"{tmp_path}/part-{{0..2}}.parquet",
        f"{tmp_path}/p*-[0-9].*",
    ):
        assert list(RecordDataset(location)) == ROWS[:30]
    assert list(RecordDataset(paths[1].rename(tmp_path / "000000_0"))) == ROWS[10:20]
    assert list(RecordDataset([tmp_path / "cache-0af3.arrow", paths[0]])) == ROWS + ROWS[:10]


def test_mistakes_in_the_location_and_the_columns_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="holds no file"):
        RecordDataset(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"No file is called or matches .*x\*"):
        RecordDataset(tmp_path / "x*")
    write_parquet(tmp_path / "a.parquet", ROWS)
    with pytest.raises(KeyError, match=r"a.parquet has no column 'txt', only \['id', 'text'"):
        RecordDataset(tmp_path, ["txt"])
    write_parquet(tmp_path / "b.parquet", [{"id": 47}])
    with pytest.raises(ValueError, match=r"b.parquet has \['id'\].*columns="):
        RecordDataset(tmp_path)
    assert [row["id"] for row in RecordDataset(tmp_path, "id")] == list(range(48))
    (tmp_path / "c.jsonl").write_text("\n")
    with pytest.raises(ValueError, match="several formats"):
        RecordDataset(tmp_path)
    with pytest.raises(ValueError, match="no rows"):
        RecordDataset(tmp_path / "c.jsonl")
    (tmp_path / "d.csv").write_text("a,b\n")
    with pytest.raises(ValueError, match="TableDataset reads CSV"):
        RecordDataset(tmp_path / "d.csv")
    (tmp_path / "e.parquet").write_bytes((tmp_path / "a.parquet").read_bytes()[:-20])
    with pytest.raises(ValueError, match=r"e\.parquet as Parquet"):
        RecordDataset(tmp_path / "e.parquet")


@pytest.mark.parametrize("kind", ["parquet", "file", "stream"])
def test_every_arrow_type_arrives_as_arrow_gives_it(tmp_path, kind):
    lists = [[1, 2], [], [3], [4, 5, 6], [7]]
    columns = {
        **{name: pa.array(range(5), name) for name in ("int8", "uint16", "uint64", "float32", "float64")},
        "flag": [True, False, True, True, False],
        "holes": [1, None, 3, 4, 5],
        "large": pa.array(["", "ä", "b", "", ""], pa.large_string()),
        "bytes": [b"", b"\0\1", b"a", b"b", b"c"],
        "kinds": pa.array(list("abacb")).dictionary_encode(),
        "lists": pa.array(lists, pa.large_list(pa.int16())),
        "empty": pa.array([[]] * 5, pa.list_(pa.int32())),
        "gaps": [[1, None], [2], [3], None, []],
        "fixed": pa.array([[n, 0.5] for n in range(5)], pa.list_(pa.float32(), 2)),
        "nested": [{"a": [row], "b": "x"} for row in lists],
        "when": pa.array(range(5), pa.timestamp("ms")),
    }
    table = pa.table(columns)
    if kind == "parquet":
        pq.write_table(table, tmp_path / "t", row_group_size=2)
    else:
        with getattr(pa.ipc, f"new_{kind}")(tmp_path / "t", table.schema) as writer:
            writer.write_table(table, 2)
    assert_same(list(RecordDataset(tmp_path / "t")), table.to_pylist())


def wipe(path, group, column):
    chunk = pq.read_metadata(path).row_group(group).column(column)
    with open(path, "r+b") as file:
        file.seek(chunk.dictionary_page_offset or chunk.data_page_offset)
        file.write(b"\xff" * chunk.total_compressed_size)


def test_only_the_wanted_columns_are_read(tmp_path):
    write_parquet(tmp_path / "a.parquet", ROWS)
    wipe(tmp_path / "a.parquet", 0, 1)
    assert [row["id"] for row in RecordDataset(tmp_path, ["id", "input_ids"])] == list(range(47))
    with pytest.raises(ValueError, match="row group 0"):
        RecordDataset(tmp_path)[0]


@pytest.mark.parametrize("executor", ["threads", "processes"])
def test_a_bad_row_group_is_named_and_follows_on_error(tmp_path, executor):
    write_parquet(tmp_path / "a.parquet", ROWS)
    wipe(tmp_path / "a.parquet", 2, 0)
    dataset = RecordDataset(tmp_path, ["id"])
    with pytest.raises(ValueError, match=r"row group 2 of .*a\.parquet"):
        list(DataLoader(dataset, 8))
    loader = DataLoader(dataset, 8, shuffle=True, on_error="skip", num_workers=2, executor=executor)
    assert sorted(n for batch in loader for n in batch["id"].tolist()) == [*range(20), *range(30, 47)]
    assert sorted(error.file for error in loader.errors) == [
        f"{tmp_path / 'a.parquet'}, row {n}" for n in range(20, 30)
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"id": 1', "not JSON"),
        (b'{"id": 1} {"id": 2}', "Extra data"),
        (b'{"id": "\xe9"}', "byte 9 is not UTF-8"),
        (b"17", "holds a int"),
        (b'{"ID": 1}', r"no 'id', only \['ID'\]"),
        (b'{"id":' + b"[" * 100_000, "recursion"),
    ],
    ids=range(6),
)
@pytest.mark.parametrize(("suffix", "pack"), [("jsonl", bytes), ("jsonl.gz", gzip.compress)])
def test_a_bad_line_is_named_and_follows_on_error(tmp_path, line, cause, suffix, pack):
    (tmp_path / f"a.{suffix}").write_bytes(pack(b'{"id": 0}\r\n\r\n' + line + b'\r\n{"id": 2}'))
    dataset = RecordDataset(tmp_path, ["id"])
    with pytest.raises(ValueError, match=rf"a\.{suffix}, line 3: .*{cause}"):
        list(DataLoader(dataset, 3))
    assert [batch["id"].tolist() for batch in DataLoader(dataset, 3, on_error="skip")] == [[0, 2]]


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(
            st.text('a é"{\n\r', max_size=5), st.sampled_from(["", "", "\n", " \t\n", "\r\n", "  ", "\ufeff"])
        ),
        min_size=1,
    ),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", "\n", "\n\n "]),
)
def test_json_lines_read_the_same_however_they_were_saved(tmp_path, monkeypatch, records, newline, ending):
    monkeypatch.setattr(json_lines, "_CHUNK", 16)
    lines = [before + json.dumps({"text": text + "\u2028"}, ensure_ascii=False) for text, before in records]
    (tmp_path / "a.jsonl").write_bytes((newline.join(lines) + ending).encode())
    assert list(RecordDataset(tmp_path)) == [{"text": text + "\u2028"} for text, _ in records]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'[{"a": 1}]', "JSON array"),
        (b'{\n "a": 1\n}', "indented"),
        ('{"a": 1}\n'.encode("utf-16"), "UTF-16"),
    ],
)
def test_other_json_is_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "a.json").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        RecordDataset(tmp_path)


def test_a_cut_compressed_file_is_named(tmp_path):
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(as_lines(ROWS))[:-30])
    with pytest.raises(OSError, match=r"a\.jsonl\.gz"):
        RecordDataset(tmp_path)


def test_the_index_is_built_once_and_again_when_it_is_out_of_date(tmp_path, capsys, monkeypatch):
    (data := tmp_path / "data").mkdir()
    (file := data / "a.jsonl").write_bytes(b'{"a": 1}\n{"a": 22}\n')

    def scans(*values):
        assert [row["a"] for row in RecordDataset(data, index_dir=tmp_path / "kept")] == list(values)
        return "Indexing" in capsys.readouterr().err

    assert scans(1, 22)
    assert not scans(1, 22)
    assert os.listdir(data) == ["a.jsonl"]
    before = file.stat()
    file.write_bytes(b'{"a": 11}\n{"a": 2}\n')
    if os.name == "posix":  # Wine keeps no time of change apart from this one.
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert scans(11, 2)
    (stored,) = tmp_path.glob("kept/*.index")
    for damaged in (b"", stored.read_bytes()[8:], stored.read_bytes()[:-3]):
        (tmp_path / "damaged").write_bytes(damaged)  # Windows cannot cut short a file that is mapped.
        system.replace_file(str(tmp_path / "damaged"), str(stored))
        assert scans(11, 2)
    monkeypatch.setattr(index, "VERSION", index.VERSION + 1)
    assert scans(11, 2)
    with pytest.raises(OSError, match="index_dir="):
        RecordDataset(data, index_dir=file / "inside")


def test_a_file_that_changes_under_the_dataset_is_an_error(tmp_path):
    write_parquet(tmp_path / "a.parquet", ROWS)
    dataset = RecordDataset(tmp_path)
    write_parquet(tmp_path / "a.parquet", ROWS[::-1][:40])
    with pytest.raises(OSError, match="has changed since"):
        dataset[0]


def photo(seed, kind="JPEG"):
    pixels, file = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8), io.BytesIO()
    Image.fromarray(pixels).resize((128, 96)).save(file, kind)
    return file.getvalue()


PHOTOS = [photo(seed) for seed in range(6)]


@pytest.mark.parametrize("layout", ["bytes", "struct", "paths", "tar"])
def test_an_image_column_arrives_as_images_and_takes_the_native_path(tmp_path, layout):
    if layout == "tar":
        write_tar(tmp_path / "a.tar", [(f"{n}.jpg", data) for n, data in enumerate(PHOTOS)])
    elif layout == "paths":
        for number, data in enumerate(PHOTOS):
            (tmp_path / f"{number}.jpg").write_bytes(data)
        marks = {"huggingface": json.dumps({"info": {"features": {"jpg": {"_type": "Image"}}}})}
        table = pa.table({"jpg": [{"bytes": None, "path": f"{n}.jpg"} for n in range(6)]}, metadata=marks)
        pq.write_table(table, tmp_path / "a.parquet")
    else:
        cells = PHOTOS if layout == "bytes" else [{"bytes": data, "path": None} for data in PHOTOS]
        write_parquet(tmp_path / "a.parquet", [{"jpg": cell, "blob": b"BM is no image"} for cell in cells])
        assert RecordDataset(tmp_path)[0]["blob"] == b"BM is no image"
    steps = transforms.Compose([transforms.CenterCrop(32), transforms.PILToTensor()])
    loader = DataLoader(RecordDataset(tmp_path, transform=lambda row: steps(row["jpg"].convert("RGB"))), 6)
    expected = [np.array(Image.open(io.BytesIO(data)).crop((48, 32, 80, 64))) for data in PHOTOS]
    assert np.array_equal(next(iter(loader)).permute(0, 2, 3, 1), expected)
    assert loader.explain().usage.native_images == 6


def test_a_bad_image_names_its_column_and_row(tmp_path):
    write_parquet(tmp_path / "a.parquet", [{"image": data} for data in (b"junk", photo(0, "PNG"), None)])
    dataset = RecordDataset(tmp_path)
    assert (dataset[1]["image"].format, dataset[2]["image"]) == ("PNG", None)
    with pytest.raises(ValueError, match=r"'image' of .*a\.parquet, row 0: it is in no known image format"):
        dataset[0]


MEMBERS = [member for n in range(9) for member in ((f"{n}.cls", b"%d" % n), (f"{n}.txt", b"text %d" % n))]


@pytest.mark.parametrize("compression", ["", "gz", "xz"])
def test_tar_shards_give_their_samples_in_any_order(tmp_path, compression):
    write_tar(tmp_path / f"a.tar.{compression}".rstrip("."), MEMBERS, f"w:{compression}")
    dataset = RecordDataset(tmp_path)
    assert [dataset[n] for n in (8, 0, 3)] == [
        {"__key__": str(n), "cls": n, "txt": f"text {n}"} for n in (8, 0, 3)
    ]
    assert list(RecordDataset(tmp_path, ["cls"])) == [{"cls": n} for n in range(9)]
    with pytest.raises(ValueError, match="sample 2: it has no 'jpg'"):
        RecordDataset(tmp_path, ["jpg"])[2]


def test_a_cut_shard_keeps_its_whole_samples_and_reports_the_loss(tmp_path):
    write_tar(tmp_path / "a.tar", MEMBERS)
    os.truncate(tmp_path / "a.tar", 5 * 2048 + 1024 + 100)
    loader = DataLoader(RecordDataset(tmp_path), 9, on_error="skip")
    assert [batch["cls"].tolist() for batch in loader] == [[0, 1, 2, 3, 4]]
    assert "cut short" in str(loader.errors[0].exception)


def test_reading_against_the_blocks_says_what_to_do(tmp_path):
    write_parquet(tmp_path / "a.parquet", [{"id": n} for n in range(4000)], block=100)
    dataset = RecordDataset(tmp_path, buffer_size=1)
    with pytest.warns(UserWarning, match=r"sampler=dataset\.sampler\(\)"):
        [dataset[n * 100 % 4000] for n in range(100)]


@pytest.mark.parametrize("names", [("train-00000", "test-00000"), ("train/part", "validation/part")])
def test_a_folder_of_several_splits_warns(tmp_path, names, recwarn):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write_parquet(tmp_path / f"{name}.parquet", ROWS)
        if name == names[0]:
            RecordDataset(tmp_path)
    RecordDataset(tmp_path / "**/*.parquet")
    assert not recwarn
    with pytest.warns(UserWarning, match=f"several splits, such as {names[0]}.parquet and {names[1]}"):
        RecordDataset(tmp_path)
