"""A small stand-in for `../shared/data`, in its layout, from what scikit-learn and pydicom ship."""

import gzip
import json
import shutil
import struct
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw


def shipped(package, path):
    return Path(find_spec(package).origin).parent / path


def place(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def photos(rng):
    """Ever new parts of two real photos."""
    names = ("china.jpg", "flower.jpg")
    whole = [Image.open(shipped("sklearn", f"datasets/images/{name}")).convert("RGB") for name in names]
    while True:
        left, top, width, height = rng.integers([0, 0, 280, 240], [280, 120, 360, 300]).tolist()
        yield whole[rng.integers(2)].crop((left, top, left + width, top + height))


def random_box(rng, photo):
    left, top = rng.integers(0, [photo.width - 40, photo.height - 40]).tolist()
    width, height = rng.integers(30, [photo.width - left, photo.height - top]).tolist()
    return left, top, width, height


def write_photos(root, rng):
    for number, photo in zip(range(200), photos(rng), strict=False):
        photo = photo.convert("L") if number == 25 else photo
        photo.save(place(root / f"photos/n{number // 4:02}/{number}.JPEG"), progressive=number == 50)


def write_images(root, rng):
    photo, folder = next(photos(rng)).resize((128, 96)), place(root / "images/pillow/x").parent
    for suffix in ("jpg", "png", "gif"):
        photo.save(folder / f"hopper.{suffix}")
    photo.convert("L").save(folder / "hopper_gray.jpg")
    photo.convert("CMYK").save(folder / "cmyk.jpg")
    photo.save(folder / "two.mpo", save_all=True, append_images=[photo.rotate(180)])
    clear = Image.merge("RGBA", [*photo.split(), photo.convert("L")])
    clear.save(folder / "transparent.webp")
    clear.save(place(root / "images/image-rs/ball.png"), save_all=True, append_images=[clear.rotate(180)])
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x112] = orientation
        photo.save(folder / f"hopper_orientation_{orientation}.jpg", exif=exif)
        photo.save(place(root / f"images/exif-orientation/Portrait_{orientation}.jpg"), exif=exif)


def coco_object(rng, photo, is_crowd):
    x, y, width, height = random_box(rng, photo)
    outline = [[x, y, x + width, y + height / 2, x + width / 2, y + height]]
    if is_crowd:  # A crowd is stored as run lengths, here one column.
        before = x * photo.height + y
        counts = [before, height, photo.width * photo.height - before - height]
        outline = {"size": [photo.height, photo.width], "counts": counts}
    points = rng.integers([x, y, 0], [x + width, y + height, 3], (17, 3))
    return {
        "bbox": [float(n) for n in (x, y, width, height)],
        "area": width * height * 0.375,
        "category_id": int(rng.choice([1, 3, 7])),
        "iscrowd": int(is_crowd),
        "segmentation": outline,
        "keypoints": (points * (points[:, 2:] > 0)).ravel().tolist(),
    }


def write_coco(root, rng):
    categories = [{"id": 1, "name": "person"}, {"id": 3, "name": "car"}, {"id": 7, "name": "train"}]
    for split in ("train2017", "val2017"):
        images, objects = [], []
        for id, photo in zip(rng.permutation(900)[:10].tolist(), photos(rng), strict=False):
            photo.save(place(root / "coco" / split / (name := f"{id:012}.jpg")))
            images.append({"id": id, "file_name": name, "width": photo.width, "height": photo.height})
            objects += [coco_object(rng, photo, n == 4) | {"image_id": id} for n in range(rng.integers(2, 7))]
        kinds = {
            "person_keypoints": objects,
            "instances": [{key: each[key] for key in each if key != "keypoints"} for each in objects],
            "captions": [
                {"image_id": each["image_id"], "caption": f"At {each['bbox']}."} for each in objects
            ],
        }
        for kind, annotations in kinds.items():
            numbered = [each | {"id": id} for id, each in enumerate(annotations, 1)]
            content = {"images": images, "annotations": numbered}
            if kind != "captions":
                content["categories"] = categories
            place(root / f"coco/annotations/{kind}_{split}.json").write_text(json.dumps(content))


def write_voc(root, rng):
    root, names = root / "voc/VOCdevkit/VOC2012", [f"2007_{number:06}" for number in range(24)]
    for number, (name, photo) in enumerate(zip(names, photos(rng), strict=False)):
        mask, objects = Image.new("L", photo.size), ""
        for label, kind in [(8, "cat"), (12, "dog")][: 1 + number % 2]:
            x, y, width, height = random_box(rng, photo)
            ImageDraw.Draw(mask).ellipse((x, y, x + width, y + height), label, outline=255, width=3)
            corners = f"<xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + width}</xmax><ymax>{y + height}</ymax>"
            objects += (
                f"<object><name>{kind}</name><difficult>0</difficult><bndbox>{corners}</bndbox></object>"
            )
        if number % 3:
            mask.putpalette(rng.bytes(768))
        size = f"<size><width>{photo.width}</width><height>{photo.height}</height><depth>3</depth></size>"
        xml = f"<annotation><filename>{name}.jpg</filename>{size}{objects}</annotation>"
        place(root / f"Annotations/{name}.xml").write_text(xml)
        photo.save(place(root / f"JPEGImages/{name}.jpg"))
        mask.save(place(root / f"SegmentationClass/{name}.png"))
    for task in ("Main", "Segmentation"):
        place(root / f"ImageSets/{task}/trainval.txt").write_text("\n".join(names) + "\n")


def write_digits(root):
    """scikit-learn's handwritten digits, enlarged, as MNIST's test files."""
    rows = np.loadtxt(shipped("sklearn", "datasets/data/digits.csv.gz"), np.uint8, delimiter=",")
    digits = (rows[:, :64] * 15).reshape(-1, 8, 8).repeat(3, 1).repeat(3, 2)
    arrays = {"images-idx3": np.pad(digits, [(0, 0), (2, 2), (2, 2)]), "labels-idx1": rows[:, 64]}
    for name, array in arrays.items():
        header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
        place(root / f"mnist/t10k-{name}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes(), 1))


def write_iris(root):
    header, *rows = shipped("sklearn", "datasets/data/iris.csv").read_text().splitlines()
    species = header.split(",")[2:]
    lines = [f"{row[:-1]}{species[int(row[-1])]}\n" for row in rows]
    columns = "sepal_length,sepal_width,petal_length,petal_width,species\n"
    place(root / "tables/iris.csv").write_text(columns + "".join(lines))


def write_scans(root):
    encodings = [f"MR_small{ending}" for ending in ("", "_RLE", "_bigendian", "_implicit", "_jp2klossless")]
    colours = ["SC_rgb_jpeg_dcmtk", "SC_rgb_rle_2frame"]
    examples = [f"examples_{kind}" for kind in ("palette", "rgb_color", "ybr_color")]
    for name in ["CT_small", *encodings, *colours, *examples]:
        if (path := shipped("pydicom", f"data/test_files/{name}.dcm")).exists():  # 3.0.0 has no examples.
            shutil.copy(path, place(root / f"dicom/{name}.dcm"))


def write_sample_data(root):
    rng = np.random.default_rng(0)
    for write in (write_photos, write_images, write_coco, write_voc):
        write(root, rng)
    for write in (write_digits, write_iris, write_scans):
        write(root)
    return root
