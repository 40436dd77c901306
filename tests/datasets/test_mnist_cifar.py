import gzip
import hashlib
import http.server
import io
import os
import pickle
import re
import socket
import struct
import tarfile
import threading

import numpy as np
import pytest
import torch
import torchvision
from torch.utils.data import default_collate

from stoker import datasets, transforms
from stoker.datasets import voc
from stoker.datasets.download import untar
from stoker.fastpaths import find_fusion
from stoker.io.pickles import load_plain_dict

pytestmark = pytest.mark.filterwarnings("ignore:.*align should be passed")


def md5(content):
    return hashlib.md5(content).hexdigest()


def idx(array):
    return struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


def mnist_files():
    rng = np.random.default_rng(0)
    files = {}
    for split, count in (("train", 12), ("t10k", 5)):
        files[f"{split}-images-idx3-ubyte"] = idx(rng.integers(256, size=(count, 28, 28), dtype=np.uint8))
        files[f"{split}-labels-idx1-ubyte"] = idx(rng.integers(10, size=count, dtype=np.uint8))
    return files


def cifar_files(name):
    """Small files under the official names, and the class attributes that describe them."""
    cls, rng = getattr(torchvision.datasets, name), np.random.default_rng(0)
    key = "labels" if name == "CIFAR10" else "fine_labels"
    files = {cls.meta["filename"]: pickle.dumps({cls.meta["key"]: list("abcdefghij")}, 2)}
    for file, _ in cls.train_list + cls.test_list:
        batch = {
            "data": rng.integers(256, size=(4, 3072), dtype=np.uint8),
            key: rng.integers(10, size=4).tolist(),
        }
        files[file] = pickle.dumps(batch, 2)
    attributes = {
        "train_list": [[file, md5(files[file])] for file, _ in cls.train_list],
        "test_list": [[file, md5(files[file])] for file, _ in cls.test_list],
        "meta": {**cls.meta, "md5": md5(files[cls.meta["filename"]])},
    }
    return {f"{cls.base_folder}/{file}": content for file, content in files.items()}, attributes


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def tar(files, mode="w"):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
                archive.addfile(member)
            else:
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def both(name, root):
    if "MNIST" in name:
        write(root / name / "raw", mnist_files())
        return getattr(datasets, name), getattr(torchvision.datasets, name)
    files, attributes = cifar_files(name)
    write(root, files)
    return [type(name, (getattr(module, name),), attributes) for module in (datasets, torchvision.datasets)]


def assert_alike(ours, theirs):
    assert (len(ours), ours.classes, ours.class_to_idx) == (len(theirs), theirs.classes, theirs.class_to_idx)
    for name in ("data", "targets"):
        assert type(getattr(ours, name)) is type(getattr(theirs, name))
        torch.testing.assert_close(getattr(ours, name), getattr(theirs, name))
    for index in (0, 3, -1):
        assert ours[index] == theirs[index]
        assert type(ours[index][1]) is int


@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize("name", ["MNIST", "FashionMNIST", "CIFAR10", "CIFAR100"])
def test_the_official_layout_reads_as_in_torchvision(tmp_path, name, train):
    ours, theirs = both(name, tmp_path)
    assert_alike(ours(tmp_path, train), theirs(tmp_path, train))


@pytest.mark.parametrize("name", ["MNIST", "FashionMNIST", "CIFAR10", "CIFAR100"])
def test_addresses_and_checksums_are_torchvisions(name):
    for field in (
        ("mirrors", "resources") if "MNIST" in name else ("url", "tgz_md5", "train_list", "test_list", "meta")
    ):
        ours, theirs = (getattr(getattr(module, name), field) for module in (datasets, torchvision.datasets))
        assert set(ours) == set(theirs) if field == "mirrors" else np.array_equal(ours, theirs)


def test_real_digits_are_read_from_a_bare_folder_of_archives(sample_data, tmp_path):
    real = {path.stem: gzip.decompress(path.read_bytes()) for path in (sample_data / "mnist").glob("t10k*")}
    write(tmp_path / "MNIST/raw", mnist_files() | real)
    assert_alike(datasets.MNIST(sample_data / "mnist", False), torchvision.datasets.MNIST(tmp_path, False))
    with pytest.raises(RuntimeError, match=r"train-images.*download=True"):
        datasets.MNIST(sample_data / "mnist")


@pytest.mark.parametrize("name", ["MNIST", "CIFAR10"])
def test_whole_batches_are_fused_and_follow_edits_to_the_data(tmp_path, name):
    ours, theirs = both(name, tmp_path)
    ours, theirs = ours(tmp_path, True, transforms.ToTensor()), theirs(tmp_path, True, transforms.ToTensor())
    for dataset in (ours, theirs):
        dataset.data, dataset.targets = dataset.data[2:], dataset.targets[2:]
    batch = find_fusion(ours).batch(np.array([7, 0, 3]))
    torch.testing.assert_close(batch, default_collate([theirs[i] for i in (7, 0, 3)]), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (struct.pack(">4I", 0x803, 2**32 - 1, 2**16, 2**16), "limit"),
        (struct.pack(">4I", 0x803, 10**7, 28, 28), "length"),
        (idx(np.zeros((5, 28, 28), np.uint8)) + b"more", "length"),
        (idx(np.zeros((4, 28, 28), np.uint8)), "4 images.*5 labels"),
        (b"<html>404 not found</html>", "IDX"),
        (b"", "download it again"),
    ],
    ids=range(6),
)
def test_a_damaged_idx_file_is_named(tmp_path, content, cause):
    write(tmp_path, mnist_files() | {"t10k-images-idx3-ubyte": content})
    with pytest.raises(ValueError, match=f"t10k-images.*{cause}"):
        datasets.MNIST(tmp_path, train=False)


def test_the_former_names_of_mnists_arrays_follow_the_present_ones(tmp_path):
    for name, content in mnist_files().items():
        (tmp_path / name).write_bytes(content)
    digits = datasets.MNIST(tmp_path)
    digits.targets = digits.targets + 1
    assert digits.train_data is digits.test_data is digits.data
    assert digits.train_labels is digits.test_labels is digits.targets


def test_a_pickle_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    ours, _ = both("CIFAR10", tmp_path)
    write(tmp_path, {"cifar-10-batches-py/test_batch": pickle.dumps({"data": Trap()})})
    with pytest.raises(ValueError, match=r"test_batch.*mkdir"):
        ours(tmp_path, train=False)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    "content",
    [b"\x80\x02}r\xff\xff\xff\x7f.", b"\x80\x04\x8e" + b"\x0f" * 8, pickle.dumps({"a": np.array([None])})],
    ids=["memo", "length", "objects"],
)
def test_absurd_pickles_are_refused(content):
    with pytest.raises(ValueError, match="Cannot read batch"):
        load_plain_dict(content, "batch")


def test_arrays_are_read_from_python_2_and_every_later_protocol():
    python2 = (
        b"\x80\x02}U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01K\x01"
        b"K\x02\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
        b"\x89T\x02\x00\x00\x00\x01\xfetbs."
    )
    for content in (python2, *(pickle.dumps({b"data": np.uint8([[1, 254]])}, n) for n in range(2, 6))):
        assert load_plain_dict(content, "batch")["data"].tolist() == [[1, 254]]


def test_an_altered_cifar_file_is_read_with_a_warning(tmp_path):
    ours, _ = both("CIFAR10", tmp_path)
    folder = tmp_path / ours.base_folder
    (folder / "data_batch_1").replace(folder / "test_batch")
    with pytest.warns(UserWarning, match="test_batch differs"):
        assert len(ours(tmp_path, train=False)) == 4


@pytest.fixture
def server(monkeypatch):
    """Serves `files` under /good/, halves of them under /cut/, and zeros under /wrong/."""
    pytest.importorskip("pooch")

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            _, mirror, name = self.path.split("/")
            content = server.files[name]
            bodies = {"good": content, "cut": content[: len(content) // 2], "wrong": bytes(len(content))}
            if mirror not in bodies:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(bodies[mirror])

        def log_message(self, *_):
            pass

    def only_loopback(host, *arguments, resolve=socket.getaddrinfo):
        assert host == "127.0.0.1"
        return resolve(host, *arguments)

    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests = {}, []
        server.mirrors = lambda *names: [f"http://127.0.0.1:{server.server_port}/{name}/" for name in names]
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def served_mnist(server, *mirrors):
    server.files = {f"{name}.gz": gzip.compress(content) for name, content in mnist_files().items()}
    resources = [(name, md5(content)) for name, content in server.files.items()]
    return type("MNIST", (datasets.MNIST,), {"mirrors": server.mirrors(*mirrors), "resources": resources})


def test_a_download_tries_each_mirror_shows_progress_and_happens_once(server, tmp_path, capsys):
    cls = served_mnist(server, "gone", "cut", "wrong", "good")
    assert_alike(cls(tmp_path, download=True), torchvision.datasets.MNIST(tmp_path))
    assert re.search(r"Downloading train-images\S*: 100%", capsys.readouterr().err)
    cls(tmp_path, download=True)
    assert len(server.requests) == 16


def test_a_failed_download_names_each_mirror_and_leaves_nothing(server, tmp_path):
    with pytest.raises(RuntimeError, match=r"(?s)/gone/.*404.*/cut/.*/wrong/.*checksum"):
        served_mnist(server, "gone", "cut", "wrong")(tmp_path, download=True)
    assert not os.listdir(tmp_path / "MNIST/raw")


def test_downloading_cifar_mends_a_damaged_copy(server, tmp_path):
    files, attributes = cifar_files("CIFAR10")
    server.files[datasets.CIFAR10.filename] = archive = tar(files, "w:gz")
    attributes |= {"tgz_md5": md5(archive), "url": server.mirrors("good")[0] + datasets.CIFAR10.filename}
    cls = type("CIFAR10", (datasets.CIFAR10,), attributes)
    write(tmp_path, {cls.filename: archive[:100]})
    original = cls(tmp_path, download=True)
    write(tmp_path, {"cifar-10-batches-py/data_batch_2": b"damaged"})
    assert np.array_equal(cls(tmp_path, download=True).data, original.data)
    assert len(server.requests) == 1


def test_the_two_archives_of_voc_2007_share_a_folder(server, tmp_path, monkeypatch):
    for split in ("train", "test"):
        names = [f"ImageSets/Main/{split}.txt", f"JPEGImages/{split}.jpg"]
        server.files[split] = tar({f"VOCdevkit/VOC2007/{name}": split.encode() for name in names})
    monkeypatch.setitem(voc._TRAINVAL, "2007", ("train", md5(server.files["train"])))
    monkeypatch.setattr(voc, "_TEST_2007", ("test", md5(server.files["test"])))
    monkeypatch.setattr(voc, "_HOME", server.mirrors("gone")[0])
    monkeypatch.setattr(datasets.VOCDetection, "mirrors", server.mirrors("good"))
    parts = [
        datasets.VOCDetection(tmp_path, "2007", split, download=True) for split in ("train", "test", "test")
    ]
    assert all(os.path.isfile(part.images[0]) for part in parts)
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    "archive",
    [
        tar({"set/a": b"1", "../../escaped": b"1"}),
        tar({"set/a": b"1", "link": "../..", "link/escaped": b"1"}),
        tar({"set/a": b"1", "set/b": bytes(5000)})[:3000],
    ],
    ids=["dots", "link", "cut"],
)
def test_a_bad_archive_unpacks_nothing(tmp_path, archive):
    write(tmp_path, {"root/set.tar": archive})
    with pytest.raises(RuntimeError, match=r"Cannot unpack .*set\.tar"):
        untar(tmp_path / "root/set.tar")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["root", "set.tar"]
